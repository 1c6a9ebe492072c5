"""Print a module as text that the Triton it came from can parse."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.ir.core import AttrSlot, Module, Op, Region

_INDENT = "  "


def print_module(module: Module) -> str:
    aliases = "".join(f"{name} = {text}\n" for name, text in module.aliases.items())
    return f"{aliases}{print_op(module.op)}\n"


def print_op(op: Op) -> str:
    return "".join(_op(op, ""))


def _op(op: Op, indent: str) -> Iterator[str]:
    for piece in op.spelling:
        if isinstance(piece, str):
            yield piece
        elif isinstance(piece, AttrSlot):
            if op.spelt_attrs:
                keyword = f" {piece.keyword}" if piece.keyword else ""
                yield f"{keyword} {{{', '.join(op.spelt_attrs.values())}}}"
        else:
            yield from _region(piece, indent)


def _region(region: Region, indent: str) -> Iterator[str]:
    yield " {\n"
    for block in region.blocks:
        if block.spelling:
            yield f"{indent}{block.spelling}\n"
        for op in block.ops:
            if op.spelling:
                yield indent + _INDENT
                yield from _op(op, indent + _INDENT)
                yield "\n"
    yield indent + "}"

"""Give values other types, and make the types and layouts to give them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ttsolve.ir.attributes import Attribute, Dense, DialectAttr
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import MemDescType, PointerType, TensorDescType, TensorType, Type, is_integer


def retype(value: Value, type_: Type) -> None:
    """Change one value's type, and with it the literal of a constant. Its users are not told."""
    if value.op and value.op.name == "arith.constant":
        _convert_literal(value.op, type_)
    value.type = type_


def map_types(root: Op, convert: Callable[[Type], Type]) -> None:
    """Retype the results and block arguments of an op and of all inside it."""
    for value in root.values_inside():
        retype(value, convert(value.type))


def _convert_literal(op: Op, new: Type) -> None:
    old, literal = op.result.type, op.attrs["value"]
    numbers = literal.values if isinstance(literal, Dense) else (literal,)
    is_splat = len(set(numbers)) == 1
    if not is_splat and old.elements != new.elements:
        raise ValueError(f"{op} has {old.elements} elements that differ, not {new.elements}")
    reads_alike = old.shape == new.shape or (old.shape and new.shape and len(numbers) == 1)
    if old.scalar != new.scalar or not reads_alike:
        numbers = tuple(map(int if is_integer(new) else float, numbers[: 1 if is_splat else None]))
        op.set_attr("value", Dense(numbers) if new.shape else numbers[0])
        op.template = ()


def with_shape(type_: Type, shape: Sequence[int]) -> Type:
    """A tensor or buffer of another shape. A view keeps the shape of its whole."""
    if isinstance(type_, MemDescType) and type_.alloc_shape == type_.shape:
        return replace(type_, shape=tuple(shape), alloc_shape=tuple(shape))
    if isinstance(type_, TensorType | MemDescType):
        return replace(type_, shape=tuple(shape))
    raise ValueError(f"{type_} has no shape")


def map_layouts(type_: Type, convert: Callable[[DialectAttr], DialectAttr]) -> Type:
    """The type with each layout converted: a parent before the slice or operand that has it."""

    def visit(layout: DialectAttr) -> DialectAttr:
        inner = {k: visit(v) for k, v in layout.params.items() if isinstance(v, DialectAttr)}
        return convert(with_params(layout, **inner) if inner else layout)

    if isinstance(type_, TensorType | MemDescType) and type_.encoding:
        return replace(type_, encoding=visit(type_.encoding))
    if isinstance(type_, TensorDescType) and type_.block.encoding:
        return replace(type_, block=replace(type_.block, encoding=visit(type_.block.encoding)))
    if isinstance(type_, PointerType):
        return replace(type_, pointee=map_layouts(type_.pointee, convert))
    return type_


def with_params(layout: DialectAttr, **changes: Attribute) -> DialectAttr:
    """A layout with other parameters, such as `warpsPerCTA=(4, 1)`. `None` removes one."""
    params = {key: one for key, one in {**layout.params, **changes}.items() if one is not None}
    _, opened, before = layout.text.partition("<")
    spelt = {key: _parameter(key, one) for key, one in params.items() if key != "pads"}
    parts = list(spelt.values())
    if before.startswith(("{", "[")):
        trailing = re.findall(r"(\w+) *=", before.rpartition("}")[2])
        parts = [spelt.pop(key) for key in trailing if key in spelt]
        pads = ", ".join(f"{interval}:+{padding}" for interval, padding in params.get("pads", ()))
        parts.insert(0, f"{pads and f'[{pads}] '}{{{', '.join(spelt.values())}}}")
    inside = f"<{', '.join(parts)}>" if opened or parts else ""
    return DialectAttr(layout.kind, params, f"#{layout.kind}{inside}")


def _parameter(key: str, value: Attribute) -> str:
    return _spelt(value) if key.isdigit() else f"{key} = {_spelt(value)}"


def _spelt(value: Attribute) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(_parameter(*pair) for pair in value.items())}}}"
    return str(value).lower() if isinstance(value, bool) else str(value)

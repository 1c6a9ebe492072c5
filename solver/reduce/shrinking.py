"""Make a module smaller, one edit at a time, for as long as it shows a fault."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.ir import ops
from ttsolve.ir.core import Function, Module, Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder, clone
from ttsolve.ir.rewrite.dead_code import remove_dead_code
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module, print_op
from ttsolve.ir.types import TOKEN

KEPT = "ttsolve.kept"
"""An op with this attribute stays although nothing uses it."""
Change = Callable[[Op], None]
Edit = Callable[[Module, Op], Iterator[Change]]
"""The changes to try at one op. Each is given that op in a copy of the module."""

_COMBINING = ("tt.reduce", "tt.scan")
_LARGEST_HINT = 2**30
_ALIAS = re.compile(r"[#!][\w$]+")


def shrink(module: Module, shows_fault: Callable[[Module], bool], tried: Sequence[Edit]) -> Module:
    """From the last op to the first, so that one change can make all before it dead."""
    rejected: set[str] = set()

    def attempt(change: Change, from_end: int) -> Module | None:
        smaller = changed(module, lambda copy: change([*copy.op.walk()][-from_end]))
        if not smaller or _size(smaller) >= _size(module):
            return None
        if (text := print_module(smaller)) not in rejected and shows_fault(smaller):
            return smaller
        rejected.add(text)
        return None

    before = None
    while module is not before:
        before = module
        for edit in tried:
            from_end = 1
            while from_end <= len(listed := [*module.op.walk()]):
                attempts = (attempt(each, from_end) for each in edit(module, listed[-from_end]))
                smaller = next(filter(None, attempts), None)
                module, from_end = smaller or module, from_end + (not smaller)
    return module


def changed(module: Module, change: Callable[[Module], None] = lambda copy: None) -> Module | None:
    """A changed copy without locations, dead code or idle arguments; `None` if it is not valid."""
    copy = Module(clone(module.op), module.aliases)
    try:
        change(copy)
        _prune(copy)
        body = print_op(copy.op)
        return parse_module(print_module(Module(copy.op, _aliases_in(body, module.aliases))))
    except (InputError, ValueError):
        return None


def _prune(module: Module) -> None:
    kept = {op for op in module.op.walk() if KEPT in op.attrs}
    for function in module.functions:
        remove_dead_code(function, kept)
    called = {op.attrs["callee"] for op in module.op.walk() if op.name == "tt.call"}
    for function in module.functions:
        if function.name not in called:
            function.args[:] = [argument for argument in function.args if argument.users]
    located: list[Op | Value] = [*module.op.walk(), *module.op.values_inside()]
    for each in located:
        each.loc = ""


def _aliases_in(text: str, aliases: dict[str, str]) -> dict[str, str]:
    used = set(_ALIAS.findall(text))
    for name in reversed(aliases):
        used.update(_ALIAS.findall(aliases[name]) if name in used else ())
    return {name: spelt for name, spelt in aliases.items() if name in used}


def _size(module: Module) -> tuple[int, int, int]:
    values = [*module.op.values_inside()]
    attributes = sum(len(each.spelt_attrs) for each in (*module.op.walk(), *values))
    return op_count(module), len(values), attributes


def op_count(module: Module) -> int:
    """Those inside its functions, terminators included."""
    return sum(1 for function in module.functions for _ in function.walk())


def erasing(module: Module, op: Op) -> Iterator[Change]:
    """A store, a loop, a function or any other op whose results are not used."""
    is_called = op.name == "tt.func" and any(
        call.attrs.get("callee") == op.attrs["sym_name"] for call in module.op.walk()
    )
    is_needed = op.users or op.name in ops.TERMINATORS or is_called or not op.parent
    if not is_needed and not any(KEPT in inner.attrs for inner in op.walk()):
        yield edits.erase


def bypassing(module: Module, op: Op) -> Iterator[Change]:
    """An operand takes the place of a result, or of what a loop carries. Tokens stay."""
    for which, value in enumerate(_given_by(op)):
        if op.name == "scf.for":
            places = [3 + which % len(op.results)]
        else:
            places = [at for at, operand in enumerate(op.operands) if operand.type == value.type]
        yield from (
            partial(_bypass, which, at) for at in places if value.users and value.type != TOKEN
        )


def _given_by(op: Op) -> list[Value]:
    return [*op.results, *(op.body.args[1:] if op.name == "scf.for" else ())]


def _bypass(which: int, at: int, op: Op) -> None:
    edits.replace_uses(_given_by(op)[which], op.operands[at])


def inlining(module: Module, op: Op) -> Iterator[Change]:
    """One branch takes the place of an `if`, or one iteration that of a loop."""
    if op.name in ("scf.for", "scf.if"):
        yield from (partial(_inline, at) for at, one in enumerate(op.regions) if one.blocks)


def _inline(at: int, op: Op) -> None:
    block, builder = op.regions[at].blocks[0], Builder.before(op)
    for argument, start in zip(block.args, [op.operands[0], *op.operands[3:]], strict=False):
        edits.replace_uses(argument, start)
    for result, value in zip(op.results, block.terminator.operands, strict=True):
        edits.replace_uses(result, value)
    for inner in block.ops[:-1]:
        builder.move(inner)
    edits.erase(op)


def dropping_attributes(module: Module, op: Op) -> Iterator[Change]:
    """Hints and the like, which have a dialect's prefix."""
    names = (name for name in op.spelt_attrs if name.startswith(("tt.", "loop.")))
    yield from (partial(Op.set_attr, name=name, value=None) for name in names)


def cutting(claims_of: Callable[[Module], AxisClaims], may_cut: Callable[[Value], bool]) -> Edit:
    """A new argument takes the place of a result, with hints of what was claimed about that."""
    claims = lru_cache(maxsize=1)(claims_of)

    def cut(which: int, info: AxisInfo, op: Op) -> None:
        value = op.results[which]
        edits.replace_uses(value, argument_like(value, info, Function(op.function)))

    def edit(module: Module, op: Op) -> Iterator[Change]:
        stays = op.name == "arith.constant" or (op.parent and op.parent.name in _COMBINING)
        for which, value in enumerate(() if stays else op.results):
            if value.users and may_cut(value):
                yield partial(cut, which, claims(module).of(value))

    return edit


def argument_like(value: Value, info: AxisInfo, function: Function) -> Value:
    argument = edits.add_argument(function.op.body, value.type)
    argument.name = re.sub(r"^%(?=\d)", "%v", value.name).replace("#", "_")
    for name in FIELDS:
        figures = [min(figure, _LARGEST_HINT) for figure in getattr(info, name)]
        spelt = f"dense<{figures}> : tensor<{info.rank}xi32>"
        if max(figures) > 1:
            scalar = f"{figures[0]} : i32"
            argument.spelt_attrs[f"tt.{name}"] = f"tt.{name} = {spelt if figures[1:] else scalar}"
    return argument


def comment(*lines: str) -> str:
    """The names of files and kernels in them may hold anything."""
    return "".join(f"// {' '.join(line.split())}".rstrip() + "\n" for line in lines)

"""The ops, shapes and operand facts that an audit goes through."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ttsolve.heuristics.axis import Axis, AxisInfo
from ttsolve.heuristics.axis.constants import as_stored
from ttsolve.heuristics.axis.dataflow import JOIN
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.heuristics.axis.versions import AxisSwitches
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.text.inherent import PREDICATES

"""Stands for every place where control flow joins."""
_POINTER = "!tt.ptr<i32>"
_CONSTANTS = (0, 1, 2, 3, 4, -1, -4)
_SCALES = tuple(2**n for n in range(3, 15))
"""A rule is Python, and needs numbers. So each power of two stands in turn for a large one."""
_SMALL_BOUNDS = (
    "scalars and tensors of up to 16 elements, mostly of 8 bits, with every run and equal group, "
    f"divisors up to 8 and the constants {', '.join(map(str, _CONSTANTS))}"
)
_LARGE_BOUNDS = (
    f"for each power of two n from {_SCALES[0]} to {_SCALES[-1]}, lines of 4n elements of 32 bits, "
    "with runs and equal groups of n or 2n, divisors n or 2n and the constants n - 1, n and -n"
)


class _Type(NamedTuple):
    shape: tuple[int, ...]
    element: str
    scale: int = 0
    """If set, its facts are only those near this size."""

    def __str__(self) -> str:
        sizes = "".join(f"{size}x" for size in self.shape)
        return f"tensor<{sizes}{self.element}>" if sizes else self.element

    def facts(self, switches: AxisSwitches) -> Iterator[AxisInfo]:
        """Combinations of figures that some tensor of this type has, plainest first."""
        n = self.scale
        numbers: Sequence[int] = (0, 1) if self.element == "i1" else _CONSTANTS
        if not n:
            yield from map(switches.settle, self._every_combination())
        elif self.element == "i1":
            yield from (AxisInfo.from_axes([Axis(1, 1, group)]) for group in (n, 2 * n))
        else:
            axes = Axis(n, n), Axis(2 * n, 2 * n), Axis(2 * n, n), Axis(1, n, 2 * n), Axis(1, 1, n)
            yield from (switches.settle(AxisInfo.from_axes([axis])) for axis in axes)
            numbers = (n - 1, n, -n)
        for number in numbers if self.element[0] == "i" and switches.mature else ():
            stored = as_stored(number, int(self.element[1:]), switches)
            equal = (Axis(1, switches.divisor_of(stored), size) for size in self.shape or (1,))
            yield AxisInfo.from_axes(equal, stored)

    def _every_combination(self) -> Iterator[AxisInfo]:
        shape, is_integer = self.shape or (1,), self.element[0] == "i"
        divisors: Sequence[int] = (
            (1,) if self.element == "i1" else (1, 2, 4, 8) if is_integer else (4, 8, 16)
        )
        if len(shape) > 1:
            divisors = (1, 4)
        for axes in itertools.product(*(self._axes(size, divisors) for size in shape)):
            has_run = any(axis.contiguity > 1 for axis in axes)
            everywhere = max(axis.common_divisor for axis in axes)
            if not (has_run and everywhere > 1) and sum(a.contiguity > 1 for a in axes) < 2:
                yield AxisInfo.from_axes(axes)

    def _axes(self, size: int, divisors: Sequence[int]) -> list[Axis]:
        groups = [group for group in (2, 4, 8) if group <= size]
        patterns = [(1, 1), *((1, group) for group in groups)]
        patterns += [(group, 1) for group in groups if self.element != "i1"]
        return [Axis(run, divisor, equal) for run, equal in patterns for divisor in divisors]


class AuditedOp(NamedTuple):
    """One op, whose result is `%v` and whose operands are `%a`, `%b` and `%c`."""

    spelling: str
    operands: tuple[_Type, ...]

    def facts(self, switches: AxisSwitches) -> Iterator[tuple[AxisInfo, ...]]:
        return itertools.product(*(dict.fromkeys(each.facts(switches)) for each in self.operands))

    def text(self, facts: Sequence[AxisInfo] = ()) -> str:
        """A function in which hints and constants give the operands these facts."""
        arguments, body = ["%taken: i1"] * self.spelling.count("%taken"), []
        for name, type_, info in itertools.zip_longest(
            "abc"[: len(self.operands)], self.operands, facts
        ):
            if info and info.constant is not None:
                bits = int(type_.element[1:])
                number = info.constant % 2**bits
                literal = (
                    ("false", "true")[number]
                    if bits == 1
                    else number - (number >> (bits - 1) << bits)
                )
                literal = f"dense<{literal}>" if type_.shape else literal
                typed = "" if type_ == ((), "i1") else f" : {type_}"
                body.append(f"%{name} = arith.constant {literal}{typed}")
            else:
                hints = ", ".join(
                    f"tt.{field} = dense<{list(getattr(info, field))}> : tensor<{info.rank}xi32>"
                    for field in FIELDS
                    if info and max(getattr(info, field)) > 1
                )
                arguments.append(f"%{name}: {type_}" + (f" {{{hints}}}" if hints else ""))
        lines = "".join(f"    {line}\n" for line in (*body, f"%v = {self.spelling}", "tt.return"))
        return f"module {{\n  tt.func public @f({', '.join(arguments)}) {{\n{lines}  }}\n}}\n"


def _line(element: str = "i8", size: int = 4) -> _Type:
    return _Type((size,), element)


def _tile(*shape: int) -> _Type:
    return _Type(shape, "i8")


def _converts(name: str, old: _Type, new: _Type, attrs: str = "") -> AuditedOp:
    arrow = "to" if name.startswith("arith.") else "->"
    return AuditedOp(f"{name} %a{attrs} : {old} {arrow} {new}", (old,))


def _binary(head: str) -> list[AuditedOp]:
    return [AuditedOp(f"{head} %a, %b : {type_}", (type_, type_)) for type_ in (_line(), _tile())]


def _large_forms(scale: int) -> Iterator[AuditedOp]:
    mask, short, line, long, pointers = (
        _Type((4 * scale,), element, scale) for element in ("i1", "i16", "i32", "i64", _POINTER)
    )
    for head in (*sorted(opcodes.BINARY), *(f"arith.cmpi {each}," for each in PREDICATES)):
        yield AuditedOp(f"{head} %a, %b : {line}", (line, line))
    yield AuditedOp(f"tt.addptr %a, %b : {pointers}, {line}", (pointers, line))
    yield AuditedOp(f"arith.select %a, %b, %c : {mask}, {line}", (mask, line, line))
    yield from (_converts(name, line, long) for name in ("arith.extsi", "arith.extui"))
    yield _converts("arith.trunci", line, short)


def bounds_of(name: str) -> list[str]:
    """What the cases of an op cover, in words."""
    large = any(each.scale for form in FORMS[name] for each in form.operands)
    return [_SMALL_BOUNDS, *[_LARGE_BOUNDS] * large]


def _forms() -> dict[str, list[AuditedOp]]:
    line, mask, pointers, words = _line(), _line("i1"), _line(_POINTER), _line("i32")
    forms = {name: _binary(name) for name in sorted(opcodes.BINARY)}
    forms["arith.cmpi"] = [form for each in PREDICATES for form in _binary(f"arith.cmpi {each},")]
    forms["tt.addptr"] = [AuditedOp(f"tt.addptr %a, %b : {pointers}, {line}", (pointers, line))]
    forms["arith.select"] = [
        AuditedOp(f"arith.select %a, %b, %c : {test}, {line}", (test, line, line))
        for test in (_Type((), "i1"), mask)
    ]
    branches = " else ".join(f"{{ scf.yield %{name} : {line} }}" for name in "ab")
    forms[JOIN] = [AuditedOp(f"scf.if %taken -> ({line}) {branches}", (line, line))]
    forms["tt.load"] = [
        AuditedOp(f"tt.load {', '.join(['%a', '%b', '%c'][: len(types)])} : {pointers}", types)
        for types in ((pointers,), (pointers, mask), (pointers, mask, words))
    ]
    conversions = [
        *(
            (name, old, _line("i16"), "")
            for name in ("arith.extsi", "arith.extui")
            for old in (line, mask)
        ),
        ("arith.trunci", _line("i16", 8), _line("i8", 8), ""),
        ("tt.ptr_to_int", pointers, _line("i64"), ""),
        ("tt.int_to_ptr", _line("i64"), pointers, ""),
        *(("tt.bitcast", pointers, _line(f"!tt.ptr<{new}>"), "") for new in ("f32", "i8", "i64")),
        ("tt.splat", _tile(), _tile(2, 4), ""),
        ("tt.expand_dims", line, _tile(1, 4), " {axis = 0 : i32}"),
        ("tt.expand_dims", _tile(2, 4), _tile(2, 1, 4), " {axis = 1 : i32}"),
        ("tt.broadcast", _tile(1, 4), _tile(4, 4), ""),
        ("tt.trans", _tile(2, 4), _tile(4, 2), " {order = array<i32: 1, 0>}"),
        ("tt.reshape", _tile(8), _tile(2, 4), ""),
        ("tt.reshape", _tile(8), _tile(1, 4, 2), ""),
        ("tt.reshape", _tile(4, 2), _tile(8), ""),
        ("tt.reshape", _tile(2, 4), _tile(4, 2), ""),
    ]
    for name, *rest in conversions:
        forms.setdefault(name, []).append(_converts(name, *rest))  # type: ignore[arg-type]
    forms["tt.make_range"] = [
        AuditedOp(f"tt.make_range {{start = {start} : i32, end = {start + 4} : i32}} : {words}", ())
        for start in range(9)
    ]
    forms["arith.constant"] = [
        AuditedOp(f"arith.constant dense<{n}> : {line}", ()) for n in _CONSTANTS
    ]
    for form in (form for scale in _SCALES for form in _large_forms(scale)):
        forms[form.spelling.split()[0]].append(form)
    return forms


FORMS = _forms()

"""The claims that the `expected-remark` lines of Triton's alignment tests make."""

from __future__ import annotations

import re
from dataclasses import replace

from ttsolve.heuristics.axis.info import AxisInfo
from ttsolve.heuristics.axis.widths import AxisClaims
from ttsolve.ir.analysis.program.statements import extents
from ttsolve.ir.core import Module, Op, Value
from ttsolve.ir.layouts.parameters import is_power_of_two

REMARKS = "expected-remark lines"
_FIGURES = re.compile(r"\b(contiguity|divisibility|constancy) = \[([^\]]*)\]")
_CONSTANT = re.compile(r"\bconstant_value = (-?\d{1,40})")
_LIST = re.compile(r"\s*[1-9]\d{0,39}\s*(,\s*[1-9]\d{0,39}\s*)*")


def remarked_claims(module: Module, by_rules: AxisClaims) -> dict[Value, AxisInfo]:
    """Of an op's results, a remark is about one that the rules say it of, or else the next.

    Raises `InputError`.
    """
    found = {}
    for op in module.op.walk() if module.remarks else ():
        texts = module.remarks.get(op.line, ()) if op.results else ()
        texts = [text for text in texts if _FIGURES.search(text) or _CONSTANT.search(text)]
        left = [value for value in op.results if value.type.bits]
        for text in texts[: len(left)]:
            value = next((each for each in left if _agrees(text, by_rules.of(each))), left[0])
            found[value] = _claim(text, op, value, by_rules.of(value))
            left.remove(value)
    return found


def _agrees(text: str, info: AxisInfo) -> bool:
    return all(int(number) == info.constant for number in _CONSTANT.findall(text)) and all(
        figures.replace(" ", "") == ",".join(map(str, getattr(info, name)))
        for name, figures in _FIGURES.findall(text)
    )


def _claim(text: str, op: Op, value: Value, by_rules: AxisInfo) -> AxisInfo:
    fields, nothing = {}, AxisInfo.nothing(value.type)
    for name, figures in _FIGURES.findall(text):
        if not _LIST.fullmatch(figures) or figures.count(",") + 1 != nothing.rank:
            raise op.error(f"the {name} in its remark needs {nothing.rank} positive figures")
        fields[name] = tuple(map(int, figures.split(",")))
        if fields[name] != getattr(by_rules, name):  # which hints can make anything
            _require_checkable(op, value, name, fields[name])
    if "divisibility" in fields:  # it speaks of the first element of each of Triton's runs
        fields.setdefault("contiguity", by_rules.contiguity)
    constant = _CONSTANT.search(text)
    number, bits = int(constant[1]) if constant else None, value.type.bits
    if number and number != by_rules.constant and not -(2**bits) <= 2 * number < 2 ** (bits + 1):
        raise op.error(f"the constant_value in its remark does not fit {bits} bits")
    return replace(nothing, **fields, constant=number)


def _require_checkable(op: Op, value: Value, name: str, figures: tuple[int, ...]) -> None:
    """Any other figure would be cut to one that says less."""
    shape = extents(value.type)
    if not all(map(is_power_of_two, figures)):
        raise op.error(f"the {name} in its remark must be a power of two for each axis")
    if name != "divisibility" and any(n > size for n, size in zip(figures, shape, strict=True)):
        raise op.error(f"the {name} in its remark cannot exceed its shape {list(shape)}")

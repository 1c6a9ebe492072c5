"""The claims that the `expected-remark` lines of Triton's alignment tests make."""

from __future__ import annotations

import re
from dataclasses import replace

from ttsolve.heuristics.axis.info import AxisInfo
from ttsolve.heuristics.axis.widths import AxisClaims
from ttsolve.ir.core import Module, Op, Value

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
            found[value] = _claim(text, op, by_rules.of(value), AxisInfo.nothing(value.type))
            left.remove(value)
    return found


def _agrees(text: str, info: AxisInfo) -> bool:
    return all(int(number) == info.constant for number in _CONSTANT.findall(text)) and all(
        figures.replace(" ", "") == ",".join(map(str, getattr(info, name)))
        for name, figures in _FIGURES.findall(text)
    )


def _claim(text: str, op: Op, by_rules: AxisInfo, nothing: AxisInfo) -> AxisInfo:
    fields = {}
    for name, figures in _FIGURES.findall(text):
        if not _LIST.fullmatch(figures) or figures.count(",") + 1 != nothing.rank:
            raise op.error(f"the {name} in its remark needs {nothing.rank} positive figures")
        fields[name] = tuple(map(int, figures.split(",")))
    if "divisibility" in fields:  # it speaks of the first element of each of Triton's runs
        fields.setdefault("contiguity", by_rules.contiguity)
    constant = _CONSTANT.search(text)
    return replace(nothing, **fields, constant=int(constant[1]) if constant else None)

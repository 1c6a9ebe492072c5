"""Why a kernel's figures may not be those of what was compiled."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ttsolve.compiler import installed
from ttsolve.gate.verdict import Check, Outcome
from ttsolve.heuristics.rules import NEWEST, rules_for_version
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import ops
from ttsolve.ir.core import Op
from ttsolve.ir.types import PointerType, ScalarType, TensorDescType
from ttsolve.options import Options

_LOOPS = ("scf.for", "scf.while")


class Doubt(NamedTuple):
    check: Check
    analyses: tuple[str, ...] = ()
    """Those whose figures may lack something, so that a fall in them proves nothing."""


def doubts_about(kernel: Kernel, options: Options, only: Collection[str]) -> Iterator[Doubt]:
    yield from _unknown_ops(kernel, only)
    if message := _other_triton(kernel, options):
        is_sure = bool(kernel.metadata.triton_version)
        outcome = Outcome.SKIPPED if is_sure else Outcome.REPORTED
        yield Doubt(Check("version", "truth", outcome, message))
    recorded = kernel.metadata.num_stages
    if "schedule" in only and kernel.is_final and recorded not in (None, kernel.num_stages):
        message = (
            f"it was built with {recorded}, so --num-stages {kernel.num_stages} judges the cycles "
            "of another schedule than this build's"
        )
        yield Doubt(Check("num_stages", "truth", Outcome.SKIPPED, message))


def _unknown_ops(kernel: Kernel, only: Collection[str]) -> Iterator[Doubt]:
    """Those of the functions that it may call too."""
    unknown: dict[str, list[Op]] = {}
    for function in (kernel.function, *kernel.function.called()):
        for op in function.walk():
            if not ops.is_known(op.name):
                unknown.setdefault(op.name, []).append(op)
    for name, found in unknown.items():
        harms = {key: harm for op in found for key, harm in _harms(op).items() if key in only}
        message = f"ttsolve does not know {name} ({found[0].source})"
        if harms:
            message += f", which may {' or '.join(harms.values())}"
        outcome = Outcome.SKIPPED if harms else Outcome.REPORTED
        yield Doubt(Check("unknown op", "truth", outcome, message), tuple(harms))


def _harms(op: Op) -> dict[str, str]:
    """For each analysis that the op could mislead, how."""
    types = [value.type for value in (*op.operands, *op.results)]
    has_tiles = bool(op.regions) or not all(isinstance(one, ScalarType) for one in types)
    in_a_loop = any(outer.name in _LOOPS for outer in op.ancestors())
    addresses = any(isinstance(one.scalar, PointerType | TensorDescType) for one in types)
    harms = {
        "memory": has_tiles and "take memory that is not counted",
        "schedule": (has_tiles or in_a_loop or not types) and "change the schedule and its cycles",
        "axis": addresses and "make an access that is not checked",
    }
    return {analysis: harm for analysis, harm in harms.items() if harm}


def _other_triton(kernel: Kernel, options: Options) -> str | None:
    built_by = kernel.metadata.triton_version if kernel.rules_from != "installed" else None
    here = installed.triton_version() if options.use_triton else None
    copied = f"so ttsolve's copy of the rules of {kernel.rules} stands in for it"
    if not built_by:
        if here and kernel.rules_from == "syntax" and kernel.rules != installed.triton_rules():
            return f"this is spelt as by Triton {kernel.rules}, but {here} is installed, {copied}"
        return None
    if rules_for_version(built_by) != kernel.rules:
        return f"built by Triton {built_by}, but judged by the rules of {kernel.rules}"
    if here and installed.release(here) != installed.release(built_by):
        advice = "install that one, or choose the copy with --no-triton"
        return f"built by Triton {built_by}, but {here} is installed, {copied}; {advice}"
    if not here and _release(built_by) > _release(NEWEST):
        return f"built by Triton {built_by}, which is newer than ttsolve knows, {copied}"
    return None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]

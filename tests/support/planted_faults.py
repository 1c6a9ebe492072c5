"""Damage final IR in one place at a time, and ask the race checker about each copy."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ttsolve.ir.core import Function, Op
from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.schedule.races import findings_of, rings_of
from ttsolve.solver.schedule.races.actions import Action, action_of
from ttsolve.solver.schedule.races.flow import Flow
from ttsolve.solver.schedule.races.views import takes_slot

DROPPED = {
    Action.WAIT: "drop an mbarrier wait",
    Action.FENCE: "drop a fence",
    Action.EXPECT: "drop an expectation of bytes",
    Action.ARRIVE: "drop an arrival",
    Action.WARP_ARRIVE: "drop an arrival",
    Action.COPY_ARRIVE: "drop an arrival",
    Action.MMA_COMMIT: "drop an arrival",
    Action.INIT: "drop an initialisation",
}
RAISED = {
    Action.COPY_WAIT: "leave one more group of copies pending",
    Action.WGMMA_WAIT: "leave one more wgmma pending",
    Action.TMA_STORE_WAIT: "leave one more TMA store pending",
}
_Edits = dict[int, str]


def with_operand(lines: list[str], op: Op, operation: str, constant: int) -> str:
    """The op's line, with its second operand put through an operation first."""
    name, new = op.operands[1].name, f"%planted{op.line}"
    head, tail = lines[op.line - 1].split(op.operands[0].name, 1)
    tail = re.sub(re.escape(name) + r"(?![\w#])", new, tail, count=1)
    made = f"{new}_by = arith.constant {constant} : i32 {new} = {operation} {name}, {new}_by : i32"
    return f"{made}\n{head}{op.operands[0].name}{tail}"


def planted(lines: list[str], function: Function) -> Iterator[tuple[str, _Edits]]:
    for op in function.walk():
        action, line = action_of(op), lines[op.line - 1]
        if action in DROPPED:
            yield DROPPED[action], {op.line: ""}
        if action in RAISED:
            more = re.sub(r"(num|pendings) = (\d+)", lambda m: f"{m[1]} = {int(m[2]) + 1}", line)
            yield RAISED[action], {op.line: more}
        if action is Action.WAIT:
            yield "flip a phase", {op.line: with_operand(lines, op, "arith.xori", 1)}
    flow = Flow(function)
    for ring in rings_of(function, findings=()):
        picks = [op for op in function.walk() if takes_slot(op)]
        picks = [op for op in picks if ring.alloc in flow.allocs(op.operands[0])]
        if ring.slots > 1:
            fewer = {
                op.line: with_operand(lines, op, "arith.remui", ring.slots - 1) for op in picks
            }
            yield "shorten a ring", fewer


def verdict(function: Function, rules: str | None) -> str:
    findings = findings_of(function, rules)
    return "clean" if not findings else "fault" if findings[0].decided else "undecided"


def mutants(text: str, rules: str | None) -> Iterator[tuple[str, int, str]]:
    """What was planted, on which line, and the verdict."""
    lines = text.split("\n")
    for label, edits in planted(lines, parse_module(text).functions[0]):
        damaged = "\n".join(edits.get(number, line) for number, line in enumerate(lines, 1))
        yield label, min(edits), verdict(parse_module(damaged).functions[0], rules)

"""The ways to give latencies to the loads of a kernel's only loop."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from ttsolve.ir.core import Function, Op
from ttsolve.ir.ops import LOADS, nested_operands
from ttsolve.ir.rewrite.loop_plan import LoopPlan, annotate, loops_of
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module


def function_of(text: str) -> Function:
    (module,) = parse_modules(text, "kernel")
    return module.functions[0]


def loop_of(function: Function) -> Op:
    (loop,) = loops_of(function)
    return loop


def loads_of(loop: Op) -> list[Op]:
    return [op for op in loop.body.ops if op.name in LOADS]


def stage_count(loop: Op, latencies: tuple[int, ...]) -> int:
    """Latencies add up along a chain of loads, each of which needs the one before."""
    own = dict(zip(loads_of(loop), latencies, strict=True))
    ready: dict[Op | None, int] = {}
    for op in loop.body.ops:
        start = max((ready.get(value.op, 0) for value in nested_operands(op)), default=0)
        ready[op] = start + own.get(op, 0)
    return max(ready.values()) + 1


def assignments(loop: Op, max_stages: int) -> Iterator[tuple[int, ...]]:
    choices = product(range(max_stages), repeat=len(loads_of(loop)))
    return (each for each in choices if stage_count(loop, each) <= max_stages)


def with_latencies(text: str, latencies: tuple[int, ...]) -> str:
    (module,) = parse_modules(text, "kernel")
    function = module.functions[0]
    loop = loop_of(function)
    positions = map(loop.body.ops.index, loads_of(loop))
    annotate(function, [LoopPlan(0, dict(zip(positions, latencies, strict=True)))])
    return print_module(module)

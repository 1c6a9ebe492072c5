"""When a kernel does not fit: the least changes to its constexprs, warps and stages that do."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from ttsolve.compiler.child import TritonFailed, limited_to
from ttsolve.compiler.recipe import DescriptorAxis, Recipe
from ttsolve.compiler.trial import Build, Trial, trial_from_ttir, unscheduled
from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.inputs.kernel import Kernel, kernels_of
from ttsolve.ir import ops
from ttsolve.ir.analysis.dimensions import Dimensions
from ttsolve.ir.core import Function, Op
from ttsolve.ir.errors import InputError
from ttsolve.ir.layouts.parameters import is_power_of_two
from ttsolve.ir.target import OnChipMemory
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.solver.budget import Budget
from ttsolve.solver.memory.advice import Advice, Resize
from ttsolve.solver.memory.halving import halvings
from ttsolve.solver.memory.shrinking import Steps, least_changes

_MOST_ADVICE = 3
_SLOWEST_SHOWN = 2
"""Times the cycles of the best advice."""
_MOST_WARPS = 16


def advise(kernel: Kernel, buffers: FunctionBuffers, options: Options) -> tuple[Advice, ...]:
    """Confirmed by Triton where the kernel's source is at hand, and else estimated from its IR."""
    limit = OnChipMemory(kernel.smem_limit, kernel.gpu.tmem_columns)
    found: list[Advice] = []
    if kernel.recipe and kernel.build and not options.scratch_size:
        found = _Variants(kernel, kernel.recipe, kernel.build, options).fitting(limit)
    found = found or [*_fewer_stages(kernel, limit, options), *halvings(buffers, limit)]
    return tuple(found[:_MOST_ADVICE])


def _fewer_stages(kernel: Kernel, limit: OnChipMemory, options: Options) -> list[Advice]:
    """For AMD, where no schedule is searched. The TTIR is enough to ask about `num_stages`."""
    if not (kernel.built_for.is_amd and kernel.ttir and kernel.build) or options.scratch_size:
        return []
    text, build = print_module(kernel.ttir), _with_its_warps(kernel, kernel.build)
    with suppress(TritonFailed), limited_to(None if options.deterministic else options.time_limit):
        for count in range(build.num_stages - 1, 0, -1):
            trial = trial_from_ttir(text, replace(build, num_stages=count))
            if not (taken := OnChipMemory(trial.shared, trial.tmem)).excess_over(limit):
                change = Resize("num_stages", build.num_stages, count)
                return [Advice((change,), taken, confirmed=True)]
    return []


def _with_its_warps(kernel: Kernel, build: Build) -> Build:
    options = {**dict(build.options), "num_warps": kernel.function.op.num_warps}
    return replace(build, options=tuple(options.items()))


@dataclass(frozen=True)
class _Knob:
    name: str
    values: tuple[int, ...]
    """The present one first."""
    is_option: bool = False
    is_tile: bool = True
    tied: tuple[DescriptorAxis, ...] = ()


class _Variants:
    def __init__(self, kernel: Kernel, recipe: Recipe, build: Build, options: Options) -> None:
        self._kernel, self._recipe, self._options = kernel, recipe, options
        self._build = _with_its_warps(kernel, build)
        self._ttir = cache(self._front_end)
        self._trial = cache(self._compile)

    def fitting(self, limit: OnChipMemory) -> list[Advice]:
        """Tiles first; what may be a size of the problem only if they are not enough."""
        budget = Budget(self._options.limit)
        every = [*self._constexprs(), *self._compile_options()]
        for knobs in dict.fromkeys((tuple(one for one in every if one.is_tile), tuple(every))):

            def memory_of(steps: Steps, knobs: tuple[_Knob, ...] = knobs) -> OnChipMemory | None:
                trial = self._trial(_setting(knobs, steps))
                return OnChipMemory(trial.shared, trial.tmem) if trial else None

            ranges = [len(knob.values) - 1 for knob in knobs]
            if found := least_changes(ranges, memory_of, limit, lambda: budget.left > 0):
                return self._ranked([_setting(knobs, steps) for steps in sorted(found, key=sum)])
        return []

    def _constexprs(self) -> Iterator[_Knob]:
        """Those that size a tensor or give a loop its stages, as the front end's output shows."""
        if (ttir := self._ttir(())) is None:
            return
        own = _function(ttir)
        for name, value in self._recipe.constexprs.items():
            if value > 1 and value in _loop_stages(own):
                knob = _Knob(name, tuple(range(value, 0, -1)))
                fewer = self._ttir(((knob, value - 1),))
                if fewer and _loop_stages(_function(fewer)) != _loop_stages(own):
                    yield knob
                    continue
            if value > 1 and is_power_of_two(value):
                yield from self._size(name, value, own)

    def _size(self, name: str, value: int, own: Function) -> Iterator[_Knob]:
        halves = tuple(value >> bit for bit in range(value.bit_length()))
        for tied in self._recipe.ways_to_tie(value):
            knob = _Knob(name, halves, tied=tied)
            if halved := self._ttir(((knob, value // 2),)):
                other = _function(halved)
                if _shapes(other) != _shapes(own):
                    is_tile = Dimensions(other).tile_sizes != Dimensions(own).tile_sizes
                    yield replace(knob, is_tile=is_tile)
                return

    def _compile_options(self) -> Iterator[_Knob]:
        warps = dict(self._build.options)["num_warps"]
        yield _Knob("num_stages", tuple(range(max(self._build.num_stages, 1), 0, -1)), True)
        yield _Knob("num_warps", (warps, warps // 2)[: 1 + (warps > 1)], True)
        yield _Knob("num_warps", (warps, warps * 2)[: 1 + (warps < _MOST_WARPS)], True)

    def _block_shapes(self, setting: _Setting) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for knob, value in setting:
            for name, axis in knob.tied:
                old = shapes.get(name, self._recipe.block_shapes[name])
                shapes[name] = (*old[:axis], value, *old[axis + 1 :])
        return shapes

    def _front_end(self, setting: _Setting) -> str | None:
        constexprs = {knob.name: value for knob, value in setting}
        return self._recipe.ttir(constexprs, self._block_shapes(setting))

    def _inputs(self, setting: _Setting) -> tuple[str | None, Build]:
        options = dict(self._build.options)
        options.update((knob.name, value) for knob, value in setting if knob.is_option)
        stages = options.pop("num_stages", self._build.num_stages)
        ttir = self._ttir(tuple(pair for pair in setting if not pair[0].is_option))
        return ttir, Build(self._build.target, stages, tuple(options.items()))

    def _compile(self, setting: _Setting) -> Trial | None:
        ttir, build = self._inputs(setting)
        with suppress(TritonFailed):
            return trial_from_ttir(ttir, build) if ttir else None
        return None

    def _ranked(self, settings: list[_Setting]) -> list[Advice]:
        costs = [self._cycles_for_work(one) if settings[1:] else None for one in settings]
        least = None if None in costs else min(filter(None, costs), default=None)
        advice = []
        for setting, cost in zip(settings, costs, strict=True):
            trial = self._trial(setting)
            assert trial
            advice.append(
                Advice(
                    tuple(
                        Resize(it.name, it.values[0], value, it.is_tile) for it, value in setting
                    ),
                    OnChipMemory(trial.shared, trial.tmem),
                    confirmed=True,
                    relative_cycles=cost / least if cost and least else None,
                    block_shapes=tuple(self._block_shapes(setting).items()),
                )
            )
        worthy = (one for one in advice if (one.relative_cycles or 0) <= _SLOWEST_SHOWN)
        return sorted(worthy, key=lambda one: one.relative_cycles or 0)

    def _cycles_for_work(self, setting: _Setting) -> float | None:
        """Of Triton's own schedule. A smaller tile needs more blocks or iterations."""
        from ttsolve.analyses.schedule import model_of
        from ttsolve.solver.schedule.check import score

        (ttir, build), trial = self._inputs(setting), self._trial(setting)
        if not (ttir and trial and build.target.assigns_latencies):
            return None
        options = replace(self._options, num_stages=build.num_stages, max_stages=None, grid=None)
        try:
            module = parse_module(unscheduled(ttir, build), f"{self._kernel.name}.before.ttgir")
            model = model_of(kernels_of(module, options, self._kernel.metadata)[0], options)
        except (TritonFailed, InputError):
            return None
        if work := sum(_work(space.body.loop) for space in model.spaces):
            return (
                sum(score(model.problem, model.heuristic, trial.shared, trial.tmem).cycles) / work
            )
        return None


_Setting = tuple[tuple[_Knob, int], ...]
"""The knobs that are turned, with their values."""


def _setting(knobs: tuple[_Knob, ...], steps: Steps) -> _Setting:
    return tuple((knob, knob.values[at]) for knob, at in zip(knobs, steps, strict=True) if at)


def _function(ttir: str) -> Function:
    return next(one for one in parse_module(ttir).functions if one.is_public)


def _shapes(function: Function) -> set[tuple[str, tuple[int, ...]]]:
    return {
        (op.loc, value.type.shape)
        for op in function.walk()
        for value in op.results
        if value.type.shape
    }


def _loop_stages(function: Function) -> list[int]:
    return [op.attrs["tt.num_stages"] for op in function.walk() if "tt.num_stages" in op.attrs]


def _work(loop: Op) -> int:
    """In one iteration: multiply-adds, or in a loop without a dot the elements loaded."""
    body = list(loop.walk())
    dots = [op.operands for op in body if op.name in ops.DOTS]
    macs = sum(math.prod(left.type.shape) * right.type.shape[-1] for left, right, *_ in dots)
    return macs or sum(op.result.type.elements for op in body if op.name in ops.LOADS)

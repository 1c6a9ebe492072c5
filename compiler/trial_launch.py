"""Launch several builds of a kernel on private copies of what it writes, to compare and time them.

Besides the builds, only copies are sent to the GPU. Any other kernel might have to be loaded, which
waits for the whole device, and so for ever if a running kernel waits for a later one.
Importing this module imports Triton and PyTorch.
"""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Sequence
from typing import Any

import torch
from triton.runtime import driver

from ttsolve.compiler import agreement
from ttsolve.compiler.entrants import (
    Agreement,
    Entrant,
    Findings,
    LaunchCall,
    Placing,
    beats,
    typical,
)
from ttsolve.compiler.launching import failure_to_load
from ttsolve.compiler.private_copies import NoTrial, Output, PrivateCopies
from ttsolve.ir.analysis.addresses import ArgumentUse, effect_beyond_memory, uses_of_addresses
from ttsolve.ir.text.parser import parse_modules

ROUNDS = 9
PATIENCE_SECONDS = 5.0
"""For work that was queued before the trial, which may itself be waiting for a later launch."""
_MILLISECONDS_PER_ROUND = 2.0
_MOST_LAUNCHES_PER_ROUND = 10
_REPEATS = 3  # of the reference, before a difference is blamed on another build
_COPIES = 3  # as it was, as the reference leaves it, and to launch on
_WORKING_BYTES = 2**28  # to flush the cache
COMPARED_BYTES = 2**26
"""Once this much has been compared, only a build that would win still is."""
_NO_ROOM = "the GPU has no room for copies of what it writes"


def launch_trial(
    reference: Any, entrants: Sequence[Entrant], call: LaunchCall, timed: bool
) -> Findings:
    """Say of each entrant whether it gives the results of `reference` on the arguments of `call`.

    All take the same arguments, and each is launched with its own warps and memory. If `timed`,
    those that agree have times. The program's memory is not written, and no other stream is
    waited for.
    """
    try:
        uses = uses_in(reference)
    except NoTrial as obstacle:
        return Findings.without_trial(entrants, str(obstacle), lasting=True)
    try:
        # The program's modes, such as selective checkpointing, must not see these ops.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return _Bench(reference, call, uses).run(entrants, timed)
    except NoTrial as obstacle:
        return Findings.without_trial(entrants, str(obstacle))
    except torch.OutOfMemoryError:
        return Findings.without_trial(entrants, _NO_ROOM)


def uses_in(build: Any) -> list[ArgumentUse]:
    """Raises `NoTrial` if no launch of this kernel allows one."""
    if getattr(build.metadata, "launch_cooperative_grid", False):
        raise NoTrial("all blocks of a cooperative grid must fit on the GPU at once")
    if "ttir" not in build.asm:
        raise NoTrial("Triton kept no TTIR of it")
    module = parse_modules(build.asm["ttir"], f"the TTIR of {build.name}")[0]
    if effect := effect_beyond_memory(module):
        raise NoTrial(effect)
    uses = uses_of_addresses(module, next(each for each in module.functions if each.is_public))
    if uses is None:
        raise NoTrial("it uses pointers that are not among its arguments")
    return uses


class _Bench:
    def __init__(self, reference: Any, call: LaunchCall, uses: Sequence[ArgumentUse]) -> None:
        self._reference, self._call = reference, call
        self._gpu = driver.active.get_device_interface()
        if call.stream != self._gpu.current_stream().cuda_stream:
            raise NoTrial("it is not launched on PyTorch's current stream")
        if self._gpu.is_current_stream_capturing():
            raise NoTrial("the launch is captured in a CUDA graph")
        if failure := failure_to_load(reference):
            raise NoTrial(f"the build to compare with is short of {failure.name}")
        device = driver.active.get_active_torch_device()
        self._copies = PrivateCopies(reference.src.signature, call.arguments, uses, device)
        # An allocation that fails makes PyTorch empty its cache, which waits for the whole device.
        cached = self._gpu.memory_reserved() - self._gpu.memory_allocated()
        if _COPIES * self._copies.size + _WORKING_BYTES > self._gpu.mem_get_info()[0] + cached:
            raise NoTrial(_NO_ROOM)
        self._await_earlier_work()
        self._arguments = self._copies.allocate()
        self._launch(reference)
        self._expected = [(output, output.current.clone()) for output in self._copies.outputs()]
        if all(agreement.identical(output.initial, wanted) for output, wanted in self._expected):
            raise NoTrial("the launch changes no memory")

    def run(self, entrants: Sequence[Entrant], timed: bool) -> Findings:
        placings = {
            at: Placing(Agreement.NOT_COMPARED, f"it is short of {failure.name}")
            for at, each in enumerate(entrants)
            if (failure := failure_to_load(each.build))
        }
        loaded = [at for at in range(len(entrants)) if at not in placings]
        own: tuple[float, ...] = ()
        rounds = dict.fromkeys(loaded, own)
        if timed and loaded:
            own, *others = self._time([self._reference, *(entrants[at].build for at in loaded)])
            rounds = dict(sorted(zip(loaded, others, strict=True), key=lambda x: typical(x[1])))
        is_won, has_agreed = False, False
        for count, (at, times) in enumerate(rounds.items()):
            may_win = not is_won and beats(times, own)
            if has_agreed and timed and not may_win and count * self._copies.size > COMPARED_BYTES:
                placings[at] = Placing(Agreement.BEATEN)
            elif (placing := self._compare(entrants[at])).agreement is Agreement.SAME:
                placings[at] = Placing(Agreement.SAME, rounds=times)
                is_won, has_agreed = is_won or may_win, True
            else:
                placings[at] = placing
        return Findings([placings[at] for at in sorted(placings)], own)

    def _await_earlier_work(self) -> None:
        reached = self._gpu.Event()
        reached.record()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not reached.query():
            if time.monotonic() > deadline:
                raise NoTrial("earlier work on its stream has not finished")
            time.sleep(0.001)

    def _launch(self, build: Any) -> None:
        self._copies.reset()
        self._call.on(build, self._arguments)

    def _compare(self, entrant: Entrant) -> Placing:
        self._launch(entrant.build)
        unequal = self._differing(exactly=entrant.keeps_order)
        if not unequal:
            return Placing(Agreement.SAME)
        far = self._differing(exactly=False)
        unsteady: set[int] = set()
        for _ in range(_REPEATS):
            self._launch(self._reference)
            if erratic := self._differing(exactly=False):
                name = next(iter(erratic.values())).name
                return Placing(Agreement.NOT_COMPARED, f"{name} differs from launch to launch")
            unsteady.update(self._differing(exactly=True))
        for at, output in unequal.items():
            if at in far:
                return Placing(Agreement.DIFFERENT, f"{output.name} differs")
            if at not in unsteady and not output.accumulated:
                return Placing(Agreement.DIFFERENT, f"{output.name} differs in its last bits")
        return Placing(Agreement.SAME)

    def _differing(self, exactly: bool) -> dict[int, Output]:
        return {
            at: output
            for at, (output, wanted) in enumerate(self._expected)
            if not (
                agreement.identical(output.current, wanted)
                if exactly
                else agreement.close(output.current, wanted, output.initial, output.element)
            )
        }

    def _time(self, builds: Sequence[Any]) -> list[tuple[float, ...]]:
        filler, flushed = driver.active.get_empty_cache_for_benchmark().chunk(2)

        def median_of(build: Any, launches: int) -> float:
            events = []
            for _ in range(launches):
                self._copies.reset()
                flushed.copy_(filler)
                start, end = (self._gpu.Event(enable_timing=True) for _ in range(2))
                start.record()
                self._call.on(build, self._arguments)
                end.record()
                events.append((start, end))
            end.synchronize()
            return float(statistics.median(start.elapsed_time(end) for start, end in events))

        for build in builds[1:]:
            self._launch(build)  # a first launch is slower
        slowest = max(median_of(build, 1) for build in builds)
        launches = min(_MOST_LAUNCHES_PER_ROUND, 1 + int(_MILLISECONDS_PER_ROUND / slowest))
        times: list[list[float]] = [[] for _ in builds]
        # Shuffled rounds spread drifting clocks over all builds. The program's seed is left alone.
        order, shuffler = list(range(len(builds))), random.Random(0)
        for _ in range(ROUNDS):
            shuffler.shuffle(order)
            for at in order:
                times[at].append(median_of(builds[at], launches))
        return list(map(tuple, times))

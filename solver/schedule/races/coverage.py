"""Search for inputs under which each loop makes few trips and many, and each branch is taken."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

from ttsolve.ir.core import Op, Value
from ttsolve.solver.schedule.races.bounds import most_trips
from ttsolve.solver.schedule.races.findings import RaceFinding, named, not_followed
from ttsolve.solver.schedule.races.ladder import last_with, reaching, with_size
from ttsolve.solver.schedule.races.outline import Outline
from ttsolve.solver.schedule.races.paths import Paths
from ttsolve.solver.schedule.races.streaks import Streaks
from ttsolve.solver.schedule.races.tracing import MOST_STEPS, Inputs, Trace, Tracer

_SIZES = (0, 1, 2, 3, 4, 16, 64, 200, 1024, 4096)
_RAGGED_SIZES = (0, 1, 333, 601, 1100)
_GUESSES = 40
_MOST_BASES = 12
_MOST_PROBES = 2500
_MOST_FURTHER_TRIPS = 200


class Coverage:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._tracer, self._prober = Tracer(outline), Tracer(outline, is_probe=True)
        self._random = random.Random(0)
        self._probes: dict[frozenset[tuple[Value, int]], Trace] = {}
        self._most = {loop: most_trips(outline, loop) for loop in outline.loops}
        self._trips: dict[Op, set[int]] = {loop: set() for loop in outline.loops}
        self._tried: list[Inputs] = []
        self._good: list[Inputs] = []
        self._too_long = 0
        self._cut_short: list[Op] = []
        self.traces: list[Trace] = []
        self.forced: list[tuple[Op, Trace]] = []
        """Branches that no input was found to turn, each with a run that turns it anyway."""
        inputs = (n for n in outline.everything if isinstance(n, Value) and outline.is_input(n))
        self._variables = list(dict.fromkeys(map(outline.variable, inputs)))
        self._groups = {loop: _groups(outline, loop) for loop in outline.loops}
        self._cover_loops()
        for size in (1, 64, 1024) if not self._good else ():
            self._run(self._start(size))
        self._cover_branches()

    def gaps(self) -> Iterator[RaceFinding]:
        outline = self._outline
        if not self._good:
            reason = (
                "it runs too long" if self._too_long else "no inputs were found that it accepts"
            )
            yield not_followed(outline.function.op, reason)
            return
        short = [loop for loop in outline.loops if not self._is_covered(loop)]
        missed = [(loop, f"make {self._wanted(loop)} trips") for loop in short]
        missed += [(op, "run") for op in self._unreached()]
        missed += [(loop, "go each way in a run that is short enough") for loop in self._cut_short]
        for op, wanted in missed:
            values = (value for inner in op.walk() for value in inner.operands)
            allocs = dict.fromkeys(each for v in values for each in outline.flow.allocs(v))
            for alloc in allocs or [None]:
                yield not_followed(op, f"no inputs were found that let {named(op)} {wanted}", alloc)

    def _wanted(self, loop: Op) -> int:
        return int(min(self._outline.trips_needed(loop), self._most[loop]))

    def _is_covered(self, loop: Op) -> bool:
        most = max(self._trips[loop], default=0)
        return most >= self._wanted(loop) or not self._outline.inputs_of(loop)

    def _unreached(self) -> list[Op]:
        """The branches with actions that no run took, unless no input could change that."""
        ran = {block for trace in self.traces if trace.is_whole for block in trace.blocks}
        missed = (op for op in self._outline.actions if op.block not in ran)
        first = {op.block: op for op in missed if not op.parent or op.parent.name != "scf.for"}
        return [op for op in first.values() if self._outline.inputs_of(op) and self._may_run(op)]

    def _may_run(self, op: Op) -> bool:
        return all(self._most.get(outer, 1) > 0 for outer in op.ancestors())

    def _start(self, size: int) -> dict[Value, int]:
        """The first program of a launch, with all arguments of one size."""

        def usual(variable: Value) -> int:
            name = variable.op.name if variable.op else ""
            return 0 if name == "tt.get_program_id" else 1 if name else size

        return {variable: usual(variable) for variable in self._variables}

    def _guess(self, base: Inputs, variables: Sequence[Value]) -> Inputs:
        changed = self._random.sample(variables, self._random.randint(1, len(variables)))
        return {**base, **{variable: self._random.choice(_SIZES) for variable in changed}}

    def _probe(self, inputs: Inputs, loop: Op) -> int:
        """Its most trips; -1 if it is not reached."""
        key = frozenset(inputs.items())
        if key not in self._probes:
            if len(self._probes) >= _MOST_PROBES:
                return -1
            self._probes[key] = self._prober.run(inputs)
        trace = self._probes[key]
        return max(trace.trips.get(loop, ()), default=-1) if trace.is_whole else -1

    def _run(self, inputs: Inputs) -> None:
        if inputs in self._tried or self._too_long > 2:
            return
        self._tried.append(inputs)
        trace = self._tracer.run(inputs)
        self._too_long += trace.steps > MOST_STEPS
        if trace.is_whole:
            self._good.append(inputs)
            for loop, trips in self._trips.items():
                trips |= trace.trips.get(loop, set())
            if not any(trace.events == other.events for other in self.traces):
                self.traces.append(trace)

    def _bases(self, loop: Op, variables: Sequence[Value]) -> Iterator[Inputs]:
        """Inputs that reach the loop."""
        known = [self._start(size) for size in (1, 64, 1024)]
        yield from (base for base in known if self._probe(base, loop) >= 0)
        for number in range(3 * _GUESSES if variables else 0):
            base = self._guess(known[number % len(known)], variables)
            if self._probe(base, loop) >= 0:
                yield base

    def _cover_loops(self) -> None:
        """As many loops as can be are made long at once, so that each hands its rings on to the
        next; from there, each in turn is made short, and then all.
        """
        loops = self._outline.loops
        alone = {loop: found for loop in loops if (found := self._find_long(loop)) is not None}
        together = min(alone.values(), key=self._cost, default={})
        for loop in alone:
            for option in sorted(self._lengthened(loop, together), key=self._cost)[:2]:
                # One loop's end is often the next one's start.
                for other in alone:
                    option = min([option, *self._lengthened(other, option)], key=self._cost)
                together = min(together, option, key=self._cost)
        for loop, inputs in alone.items():
            base = together if self._is_long(loop, together) else inputs
            self._run(base)
            if not self._is_covered(loop):
                base = inputs
                self._run(base)
            is_shared = any(op.name == "ttg.warp_specialize" for op in loop.ancestors())
            few = max(4, self._outline.depths[loop] * (2 if is_shared else 1) + 2)
            for trips in range(min(few, self._wanted(loop))):
                self._run(self._shortened(loop, base, trips))
            for further in chain(self._peeled_trips(loop, base), self._streaks(loop, base)):
                if self._length(further) <= self._length(base) + _MOST_FURTHER_TRIPS:
                    self._run(further)
        outer_loops = {outer for loop in loops for outer in loop.ancestors()}
        for trips in (0, 1) if len(alone) > 1 else ():
            all_short = together
            for loop in (loop for loop in alone if loop not in outer_loops):
                all_short = self._shortened(loop, all_short, trips)
            self._run(all_short)
        for loop in filter(self._outline.branches_of, alone):
            self._cover_paths(loop, alone[loop])

    def _find_long(self, loop: Op) -> Inputs | None:
        variables = self._outline.inputs_of(loop)
        for base in islice(self._bases(loop, variables), _MOST_BASES):
            if not variables or self._is_long(loop, base):
                return base
            if options := self._lengthened(loop, base):
                return min(options, key=self._cost)
        # A loop over a causal mask's diagonal is longest where no size is a whole number of tiles.
        ragged = (
            {**self._start(1), **{each: self._random.choice(_RAGGED_SIZES) for each in variables}}
            for _ in range(_GUESSES)
        )
        return min((x for x in ragged if self._is_long(loop, x)), key=self._cost, default=None)

    def _is_long(self, loop: Op, inputs: Inputs) -> bool:
        return self._probe(inputs, loop) >= self._wanted(loop)

    def _lengthened(self, loop: Op, base: Inputs) -> list[Inputs]:
        if self._is_long(loop, base):
            return []
        solved = (
            self._solve(loop, base, group, self._wanted(loop)) for group in self._groups[loop]
        )
        return [inputs for inputs in solved if inputs and self._is_long(loop, inputs)]

    def _shortened(self, loop: Op, base: Inputs, trips: int) -> Inputs:
        for group in self._groups[loop] if self._probe(base, loop) > trips else ():
            inputs = self._solve(loop, base, group, trips)
            if inputs and self._probe(inputs, loop) == trips:
                return inputs
        return base

    def _cost(self, inputs: Inputs) -> tuple[int, int]:
        return -sum(self._is_long(loop, inputs) for loop in self._outline.loops), self._length(
            inputs
        )

    def _length(self, inputs: Inputs) -> int:
        return sum(self._probe(inputs, loop) for loop in self._outline.loops)

    def _solve(self, loop: Op, base: Inputs, group: Sequence[Value], trips: int) -> Inputs | None:
        return reaching(partial(self._probe, loop=loop), trips, base, group)

    def _peeled_trips(self, loop: Op, base: Inputs) -> Iterator[Inputs]:
        """A loop that makes no trip may still have some that were peeled off it."""
        trips = partial(self._probe, loop=loop)
        for group in self._groups[loop]:
            none, one = (last_with(trips, most, base, group) for most in (0, 1))
            if none is not None:
                step = 0 if one is None else one - none
                sizes = (none - fewer * step for fewer in range(self._outline.depths[loop] + 1))
                yield from (with_size(base, group, size) for size in sizes if size >= 0)
                return

    def _streaks(self, loop: Op, base: Inputs) -> Iterator[Inputs]:
        outline = self._outline
        for branch in outline.branches_of(loop):
            own = [(each,) for each in outline.operand_inputs(branch)]
            groups = list(dict.fromkeys([*own, *self._groups[loop]]))
            yield from Streaks(outline, branch, groups).inputs(base)

    def _cover_paths(self, loop: Op, base: Inputs) -> None:
        paths = Paths(self._outline, loop, [base, *self._good])
        for inputs in paths.further(list(self._good), _MOST_FURTHER_TRIPS):
            self._run(inputs)
            if self._too_long and inputs not in self._good:
                self._cut_short.append(loop)
        # Such a branch may be one that cannot turn, which matters only if its turning does harm.
        for side in paths.sides_never_seen() if self._outline.depths[loop] else ():
            self.forced.append((side[0], self._tracer.run(base, forced=side)))

    def _cover_branches(self) -> None:
        """Turn each condition that is data both ways, then guess at what is still not reached."""
        for variable in self._variables if self._good else ():
            for number in (0, 1, 2, 3) if variable.type.bits == 1 else ():
                self._run({**self._good[0], variable: number})
        longest = 4 * max(map(self._length, self._good), default=math.inf) + 20
        for _ in range(_GUESSES):
            missed = self._unreached()
            variables = self._outline.inputs_of(self._random.choice(missed)) if missed else []
            if not variables:
                return
            guess = self._guess(self._random.choice(self._good or [self._start(1)]), variables)
            if self._length(guess) <= longest:
                self._run(guess)


def _groups(outline: Outline, loop: Op) -> list[tuple[Value, ...]]:
    """Variables to move as one: each alone, and then several, as a minimum needs."""
    bounding, variables = outline.operand_inputs(loop), outline.inputs_of(loop)
    arguments = [variable for variable in bounding if not variable.op]
    groups = [*([each] for each in bounding), arguments, bounding]
    groups += [[each] for each in variables]
    return list(dict.fromkeys(tuple(group) for group in (*groups, variables) if group))

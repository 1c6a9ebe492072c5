"""Verdicts on a random kernel against the truth, which its Python twin gives on every input."""

import itertools
from collections import defaultdict

import axis_semantics
from axis_programs import Kernel
from axis_semantics import Endless, Undefined, has

from ttsolve.heuristics.axis import Axis, AxisInfo, infer_axis_info
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.text.parser import parse_modules
from ttsolve.solver.axis.premises import promised
from ttsolve.solver.axis.prover import Prover
from ttsolve.solver.axis.verify import Verifier
from ttsolve.solver.budget import Budget
from ttsolve.solver.status import Limit

RIGHT = ("proved", "refuted", "unknown", "refuted, where some runs never end")
"""What `compare` yields when it finds no fault. The last cannot be judged: see docs/axis.md."""


class Truth:
    def __init__(self, kernel):
        self.kernel, scope = kernel, dict(vars(axis_semantics))
        exec(kernel.python, scope)
        self.allowed = self.endless = 0
        everything, without_overflow = set(), set()
        for inputs in kernel.inputs:
            seen, wraps = set(), set()
            try:
                scope["run"](*inputs, seen.add, wraps.add)
            except Undefined:
                continue
            except Endless:
                self.endless += 1
                continue
            self.allowed += 1
            everything |= seen
            without_overflow |= set() if True in wraps else seen
        self._seen = {False: defaultdict(list), True: defaultdict(list)}
        for no_overflow, pairs in ((False, everything), (True, without_overflow)):
            for name, value in pairs:
                self._seen[no_overflow][name].append(value)

    def holds(self, var, axes, no_overflow=False):
        return all(
            has(value, var.shape, var.bits, position, *axis)
            for position, axis in enumerate(axes)
            if axis != Axis()
            for value in self._seen[no_overflow][str(var)]
        )

    def edges(self, var):
        """From each chain of ever stronger claims: the last true ones, and the first false ones."""
        true, false, shape = [], [], var.shape or (1,)
        for position, size in enumerate(shape):
            groups = [2**n for n in range(1, size.bit_length())]
            chains = [[Axis(n) for n in groups], [Axis(1, 1, n) for n in groups]]
            chains += ([Axis(run, 2**n) for n in range(1, var.bits + 1)] for run in {1, size})
            for chain in chains:
                claims = [
                    [a if n == position else Axis() for n in range(len(shape))] for a in chain
                ]
                count = next(
                    (n for n, c in enumerate(claims) if not self.holds(var, c)), len(chain)
                )
                true += claims[:count][-1:]
                false += claims[count:][:1]
        return true, false


def random_kernel(seed):
    """One with an allowed run, but for every twentieth seed, which takes what comes."""
    for attempt in itertools.count():
        truth = Truth(Kernel(f"{seed}.{attempt}"))
        if truth.allowed or seed % 20 == 0:
            return truth


def compare(truth, claims_judged=2):
    """Yields one of `RIGHT` or a description of the fault, for claims at the edge of the truth."""
    kernel, dice = truth.kernel, truth.kernel.dice
    module = parse_modules(kernel.ir, "random.ttir", 1)[0]
    function, inferred = module.functions[0], infer_axis_info(module, "3.9")
    named = {value.name: value for op in module.op.walk() for value in _defined_by(op)}
    edges = {var: truth.edges(var) for var in kernel.values}
    # The facts that are proved one op at a time cost little, so all values meet their false claims.
    program = flatten(function, lambda value: promised(value, inferred))
    prover = Prover(program, list(program.originals))
    for var, (_, false) in edges.items():
        value = named[str(var)]
        for axes in false:
            statements = AxisInfo.from_axes(axes).properties(value.type)
            if not prover.unproved(program.copies[value][0], statements, no_overflow=False):
                yield f"the false {axes} of {var} is taken for a fact"
    chosen = {}
    for _ in range(claims_judged):
        var = dice.choice(dice.choice([kernel.in_loops or kernel.values, kernel.values]))
        true, false = edges[var]
        chosen[var] = dice.choice(false if false and (dice.random() < 0.7 or not true) else true)
    targets = {named[str(var)]: AxisInfo.from_axes(axes) for var, axes in chosen.items()}
    verifier = Verifier(function, inferred, [], targets)
    verifier.check_premises(_budget())
    for (var, axes), value in zip(chosen.items(), targets, strict=True):
        result = verifier.check(value, _budget())
        yield _judged(result, truth, var, axes)


def _budget():
    return Budget(Limit(0.5, deterministic=True))


def _defined_by(op):
    return [*op.results, *(a for region in op.regions for b in region.blocks for a in b.args)]


def _judged(result, truth, var, axes):
    holds = truth.holds(var, axes)
    if result.verdict == "proved" and not holds:
        return f"the false {axes} of {var} is proved"
    if result.verdict == "proved" and not (truth.allowed or truth.endless):
        return f"{axes} of {var} is proved from premises that no input keeps"
    if result.verdict == "refuted" and holds:
        return RIGHT[-1] if truth.endless else f"the true {axes} of {var} is refuted"
    excused = result.overflow_only or result.holds_barring_overflow
    if excused and not truth.holds(var, axes, no_overflow=True):
        return f"{axes} of {var} is false without an overflow too"
    return result.verdict

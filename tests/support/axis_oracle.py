"""The truth about a small kernel, by running it on every input."""

import itertools
from collections import defaultdict

from ttsolve.heuristics.axis import infer_axis_info
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.analysis.program.slices import Slice, Slicer
from ttsolve.ir.analysis.program.statements import Inputs, Property, Table, extents
from ttsolve.ir.text.parser import parse_modules
from ttsolve.solver.axis.concrete import Excluded, first_breach, whole
from ttsolve.solver.axis.interpreter import Run
from ttsolve.solver.axis.premises import promised
from ttsolve.solver.axis.prover import Proved, Prover, Refuted
from ttsolve.solver.budget import Budget
from ttsolve.solver.status import Limit


def program_of(text):
    module = parse_modules(text, "test.ttir", 1)[0]
    claims = infer_axis_info(module, "3.9")
    return flatten(module.functions[0], lambda value: promised(value, claims))


def every_array(program, values, no_overflow=False):
    """All that each value holds in any allowed run, with no loop iteration skipped."""
    part, arguments = Slice(Slicer(program), *values), program.nodes[0].args
    seen = defaultdict(dict)
    for numbers in itertools.product(*(range(2**each.type.bits) for each in arguments)):
        tables = {Table("argument", a): {(): n} for a, n in zip(arguments, numbers, strict=True)}
        cells = []
        try:
            assert Run(part, Inputs(tables), cells.append, no_overflow, False).finish()
        except Excluded:
            continue
        for cell in cells:
            array = whole(cell.array, cell.value.type)
            seen[cell.value][tuple(array.flat)] = array
    return seen


def edge_statements(value, arrays):
    """In each chain of ever stronger properties: the last true one and the first false one."""
    chains = []
    for axis, size in enumerate(extents(value.type)):
        groups = [2**n for n in range(size.bit_length())]
        chains += [
            [Property(name, axis, n) for n in groups[1:]] for name in ("contiguity", "constancy")
        ]
        powers = range(1, value.type.bits + 1)
        chains += [
            [Property("divisibility", axis, 2**n, group) for n in powers] for group in {1, size}
        ]
    chains.append([Property("at_least", 0, 0)])
    for chain in chains:
        true = [all(first_breach(a, value.type, p) is None for a in arrays) for p in chain]
        yield from [(p, True) for p, holds in zip(chain, true, strict=True) if holds][-1:]
        yield from [(p, False) for p, holds in zip(chain, true, strict=True) if not holds][:1]


def compare(text, last=6, use_facts=True):
    """Yields "agree", "undecided" or a description of the disagreement, for many statements."""
    program = program_of(text)
    values = [copy for copy in program.homes if copy in program.originals]
    chosen = values[:: -max(len(values) // last, 1)][:last]
    prover = Prover(program, values, use_facts=use_facts)
    seen = every_array(program, values)
    for value in values:
        for statement in prover.facts(False).of(value).properties(value.type):
            if any(first_breach(a, value.type, statement) for a in seen[value].values()):
                yield f"the fact {statement} of {value} is false"
    cases = [(value, False, seen) for value in chosen]
    cases.append((chosen[0], True, every_array(program, chosen[:1], no_overflow=True)))
    for value, no_overflow, truth in cases:
        for statement, holds in edge_statements(value, truth[value].values()):
            budget = Budget(Limit(2, deterministic=True))
            verdict = prover.decide(value, [statement], budget, no_overflow)
            if not isinstance(verdict, Proved | Refuted):
                yield "undecided"
            elif isinstance(verdict, Proved) == holds:
                yield "agree"
            else:
                yield f"{statement} of {value} is {holds}, with no_overflow={no_overflow}"

"""Z3 and the shortcuts around it against brute force, at small bit widths."""

import itertools
import random
from collections import Counter

import pytest
import z3
from axis_oracle import RIGHT, compare, random_kernel

from ttsolve.encodings.axis.abstraction import abstracted
from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.encodings.axis.smtlib import to_smtlib
from ttsolve.encodings.axis.terms import MEANINGS, PREDICATES, Terms, signed
from ttsolve.ir.analysis.program.opcodes import BINARY
from ttsolve.solver.axis.ranges import SignedRange, bounds


def test_random_kernels_agree_with_brute_force():
    truths = [random_kernel(seed) for seed in range(30)]
    outcomes = Counter(outcome for truth in truths for outcome in compare(truth))
    assert set(outcomes) <= set(RIGHT)
    assert min(outcomes["proved"], outcomes["refuted"]) > 2 * outcomes["unknown"]
    assert {feature for truth in truths for feature in truth.kernel.features} == {
        "while",
        "early exit",
        "unsigned loop",
        "premise after a loop",
        "guarded poison",
        "impure op",
    }


def is_satisfiable(conditions):
    solver = z3.SimpleSolver()
    solver.from_string(to_smtlib(conditions)[0])
    return solver.check() == z3.sat


@pytest.mark.parametrize(
    "op", [op for op in MEANINGS if op not in ("ite", "zext", "sext", "trunc")]
)
def test_simplified_and_abstracted_terms_allow_the_true_result(op):
    terms, conditions = Terms(), []
    for a, b in itertools.product(range(8), repeat=2):
        left = terms.unknown(("left", a, b), 3, divisor=min(a & -a or 4, 4))
        right = terms.unknown(("right", a, b), 3, divisor=min(b & -b or 4, 4))
        expected = MEANINGS[op](3, a, b) % (2 if op in PREDICATES else 8)
        conditions += [left.equals(a), right.equals(b)]
        conditions += [left.apply(op, other).equals(expected) for other in (right, b)]
    assert is_satisfiable(conditions)
    assert is_satisfiable(abstracted(conditions))


@pytest.mark.parametrize("name", sorted(BINARY))
def test_ranges_hold_every_result(name):
    dice, terms = random.Random(name), Terms()
    for _ in range(60):
        operation = ElementOp(name, 4)
        sides = [SignedRange.around(dice.randint(-8, 7), dice.randint(-2, 7)) for _ in range(2)]
        (low, high), _ = bounds(operation, sides, 4)
        for pair in itertools.product(*(range(side.low, side.high + 1) for side in sides)):
            operands = [terms.const(number, 4) for number in pair]
            if (operation.defined(operands) & ~operation.poisons(operands)).value:
                assert low <= signed(operation.result(operands).value, 4) <= high

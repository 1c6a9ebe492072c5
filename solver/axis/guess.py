"""Find and shrink solutions of a query by evaluating it.

Most false claims fail on inputs of a few simple kinds. Trying those is far quicker than
bit-blasting multipliers, and gives witnesses that are easy to read. The guesses are seeded.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence

from ttsolve.encodings.axis.terms import MEANINGS, Term, in_order, signed
from ttsolve.encodings.axis.values import RunPoint
from ttsolve.ir.analysis.program.statements import Inputs, Table
from ttsolve.ir.core import Value
from ttsolve.ir.types import pointee
from ttsolve.solver.axis.smt import Assignment

_PAGE = 4096
_PLACES = ("lane", "iteration")


class Circuit:
    """A query, laid out for many evaluations."""

    def __init__(self, conditions: Sequence[Term]) -> None:
        self._slots: dict[Term, int] = {}
        self._stages = []
        self._numbers: list[int] = []
        self.unknowns: list[Term] = []
        for condition in conditions:
            steps = []
            for term in in_order([condition], self._slots):
                slot = self._slots[term] = len(self._numbers)
                self._numbers.append(term.value if term.op == "const" else 0)
                if term.op == "unknown":
                    self.unknowns.append(term)
                if term.op != "const":
                    args = [self._slots[arg] for arg in term.args]
                    width = term.args[0].bits if args else 0
                    meaning, mask = MEANINGS.get(term.op), 2**term.bits - 1
                    left, right = args if meaning and len(args) == 2 else (-1, -1)
                    steps.append((slot, meaning, left, right, width, mask, args, term))
            self._stages.append((steps, self._slots[condition]))
        self._cells: dict[tuple[object, ...], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def holds(self, choose: Callable[[Term], int]) -> bool:
        """Of two unknowns that turn out to be one cell, the first decides."""
        numbers, cells = self._numbers, self._cells
        cells.clear()
        for steps, verdict in self._stages:
            for slot, meaning, left, right, width, mask, args, term in steps:
                if meaning is None:
                    key = (term.value, *[numbers[arg] for arg in args]) if args else (term.value,)
                    if key not in cells:
                        cells[key] = choose(term) & mask
                    numbers[slot] = cells[key]
                elif left >= 0:
                    numbers[slot] = meaning(width, numbers[left], numbers[right]) & mask
                else:
                    numbers[slot] = meaning(width, *[numbers[arg] for arg in args]) & mask
            if not numbers[verdict]:
                return False
        return True

    def value(self, term: Term) -> int:
        """In the last evaluation. An unknown that the query leaves free is zero."""
        if term in self._slots:
            return self._numbers[self._slots[term]]
        if term.op not in MEANINGS:
            return int(term.value) if term.op == "const" else 0
        return MEANINGS[term.op](term.args[0].bits, *map(self.value, term.args)) % (1 << term.bits)

    def assignment(self) -> Assignment:
        return {term: self.value(term) for term in self.unknowns}

    def inputs(self, place: RunPoint) -> Inputs:
        """Those of the last evaluation, with the iterations of `place` as the ones to look at."""
        inputs = Inputs()
        for term in self.unknowns:
            cell = tuple(map(self.value, term.args))
            inputs.tables.setdefault(term.value, {})[cell] = self.value(term)
        numbers = [self.value(number) for number in place.numbers]
        for level, (header, _) in enumerate(place.iterations):
            inputs.tables[Table("iteration", header)] = {tuple(numbers[:level]): numbers[level]}
        return inputs


def guess(circuit: Circuit, work: int, earlier: Sequence[Assignment]) -> Assignment | None:
    """`work` counts evaluated terms. Solutions of `earlier` queries are tried and varied."""
    dice = random.Random(work)
    menus = {term: _menus(term) for term in circuit.unknowns}
    wild = 1.5 / max(len(menus), 3)
    base: Assignment = {}
    keep = scatter = 0.0

    def choose(term: Term) -> int:
        if term in base and dice.random() < (keep / 2 if term.value.kind in _PLACES else keep):
            return base[term]
        roll = dice.random()
        if roll > 1 - scatter and term.value.kind not in _PLACES and not _home(term):
            size = dice.getrandbits(dice.choice((2, 3, 4, 5, 6, 8, term.bits))) << term.zeros
            return -size if term.value.kind == "argument" and dice.random() < 0.25 else size
        menu = menus[term][roll < wild]
        return menu[int(dice.random() * len(menu))]

    # With few bits to choose, guesses soon repeat, and Z3 is quick.
    bits = sum(term.bits - term.zeros for term in menus if term.value.kind not in _PLACES)
    for trial in range(max(min(work // len(circuit), 32 + bits**2), 4)):
        scatter = (0.0, 0.0, 0.3, 0.9)[trial % 4] if trial > 20 else 0.0
        if earlier:
            base = earlier[-1 - trial % len(earlier)]
            keep = 2.0 if trial < len(earlier) else dice.choice((0.0, 0.0, 0.0, 0.8, 1.0))
        if circuit.holds(choose):
            return circuit.assignment()
    return None


def _menus(term: Term) -> tuple[list[int], list[int]]:
    """Ordinary values for an unknown, and extreme ones."""
    table: Table = term.value
    unit, top = 1 << term.zeros, 1 << (term.bits - 1)
    if table.kind == "poison":
        return [0], [0, 1]
    if table.kind == "lane":
        lanes = [0, 1, 1, 2, 3, -1, -1, -1, -2]
        return lanes, [*lanes, *(n - 1 for n in (4, 8, 16, 32, 64)), 4, 8, 16, 32, 64]
    if home := _home(term):
        return [home], [home + unit, home + 2 * unit]
    if table.kind in ("program_id", "iteration"):
        edges = [top // size - n for size in (1, 16, 32, 64, 128, 256) for n in (0, 1)]
        return [0, 0, 0, 0, 1, 1, 2], [3, 4, 5, 8, 9, 16, 64, *edges]
    ordinary = [0, 1, 1, 1, 2, 3, 4, max(64 // unit, 5), max(256 // unit, 8)]
    edges = [top - unit] * 6 + [top - 2 * unit, top - 3 * unit, top, top // 2, top // 2 - unit]
    small = [-1, -1, -2, -3, -4, -8, -max(64 // unit, 5), -max(256 // unit, 9), 128 // unit - 1]
    return [n * unit for n in ordinary], [n & -unit for n in edges] + [n * unit for n in small]


def _home(term: Term) -> int:
    """The plainest value: zero, but for a pointer a page of its own."""
    subject = term.value.subject
    if term.value.kind == "argument" and isinstance(subject, Value) and pointee(subject.type):
        return max(_PAGE, 1 << term.zeros) * (subject.index + 1) % (1 << term.bits)
    return 0


def magnitude(term: Term, number: int) -> int:
    """How far an input is from plain. A lane is only a place to look, and no input."""
    if term.value.kind == "lane":
        return 0
    return abs(signed(number, term.bits) - _home(term))


def no_larger_than(term: Term, most: int) -> Term:
    if term.value.kind == "lane" or most >= 1 << (term.bits - 1):
        return term.terms.true
    return (term - _home(term)).within(-most, most)


def shrink(circuit: Circuit, solution: Assignment) -> Assignment:
    """Make each input as small as it can be while the others stay."""
    best, improved = dict(solution), True
    while improved:
        improved = False
        for term in circuit.unknowns:
            for number in _smaller(term, best[term]):
                if circuit.holds((best | {term: number}).__getitem__):
                    found = circuit.assignment()
                    if _size(found) < _size(best):
                        best, improved = found, True
                        break
    circuit.holds(best.__getitem__)
    return best


def _size(assignment: Assignment) -> int:
    return sum(
        2 * magnitude(t, n) + (n >> (t.bits - 1)) for t, n in assignment.items() if magnitude(t, n)
    )


def _smaller(term: Term, number: int) -> Iterator[int]:
    size, unit, home = magnitude(term, number), 1 << term.zeros, _home(term)
    near = [0, unit, -unit, 2 * unit, -2 * unit, 3 * unit, 4 * unit, -4 * unit]
    sign = -1 if signed(number, term.bits) < home else 1
    parts = [sign * (size // 2 & -unit), sign * (size - unit) if size < 64 * unit else 0, size]
    # A fault often rests on the low bits alone, which halving would lose.
    low_bits = [sign * (size % (unit << bits)) for bits in (4, 8, 12)]
    for offset in dict.fromkeys(near + low_bits + parts):
        if abs(offset) < size or (offset == size and sign < 0):
            yield (home + offset) % 2**term.bits

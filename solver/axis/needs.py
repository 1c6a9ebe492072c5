"""The least facts about a kernel's arguments under which Triton's rules widen an access.

The rules only say what Triton would do. That it would be right is for the verifier to prove.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import gcd

from ttsolve.heuristics.axis import AxisClaims, AxisInfo, infer_axis_info
from ttsolve.heuristics.axis.flow import sources_of
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.core import Block, Function, Module, Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import clone
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.types import is_integer, pointee
from ttsolve.solver.axis.accesses import WIDEST_BYTES, Access, ops_of
from ttsolve.solver.axis.remedies import python_name
from ttsolve.solver.axis.widening import ArgumentFact, Vector, vector_of

_LARGEST_MULTIPLE = 128
"""More than a vector's length, since a size may be divided first, as for packed weights."""
_MOST_STRIDES_IN_PAIRS = 6
_KEEPS_A_FACTOR = opcodes.MOVES | opcodes.COPIES | opcodes.SIGNED_CASTS | opcodes.UNSIGNED_CASTS

_Facts = Mapping[Value, int]
"""What divides each argument, or `_IS_ONE`."""
_IS_ONE = 0


class NeedSearch:
    """The needs that one search gives never contradict each other."""

    def __init__(
        self,
        module: Module,
        function: Function,
        rules: str,
        launch: Mapping[int, int] | None = None,
    ) -> None:
        """Of the arguments that `launch` has, by position, only what is true is considered."""
        self._module, self._function, self._rules = module, function, rules
        self._launch = launch or {}
        self._sources = sources_of(function, ops_of(function))
        self._inferred: dict[frozenset[tuple[Value, int]], list[tuple[set[Value], AxisClaims]]] = {}
        self._chosen: dict[Value, int] = {}

    def least(
        self, access: Access, now: Vector, most: int
    ) -> tuple[tuple[ArgumentFact, ...], Vector] | None:
        """For the widest vector that any such facts allow, if that is wider than `now`."""
        inputs = self._inputs_of(value for value in access[1:] if isinstance(value, Value))
        multiples = {a: n for a in self._function.args if a in inputs if (n := self._multiple(a))}

        def vector(facts: _Facts) -> Vector:
            return vector_of(access, self._claims(facts, inputs).of, most)

        facts: _Facts = multiples
        best = vector(multiples) if multiples else now
        strides = self._strides(access.pointer) if best.width < most else []
        pairs = itertools.combinations(strides[:_MOST_STRIDES_IN_PAIRS], 2)
        for choices in ([(stride,) for stride in strides], pairs):
            floor = best.width
            for ones in choices if floor < most else ():
                trial = {**multiples, **dict.fromkeys(ones, _IS_ONE)}
                # Among equals the later axis wins, as tensors are mostly row-major.
                if (found := vector(trial)).width > floor and found > best:
                    best, facts = found, trial
        if best.width <= now.width:
            return None
        for argument in list(facts):
            for weaker in self._weakened(facts, argument):
                if vector(weaker).width == best.width:
                    facts = weaker
                    break
        self._chosen |= facts
        needs = sorted(itertools.starmap(_need, facts.items()), key=lambda need: need.position)
        return (tuple(needs), vector(facts)) if needs else None

    def _weakened(self, facts: _Facts, argument: Value) -> Iterator[_Facts]:
        """Weakest first."""
        yield {other: amount for other, amount in facts.items() if other is not argument}
        amount = 2 * _known_multiple(argument)
        while amount < facts[argument]:
            yield {**facts, argument: amount}
            amount *= 2

    def _multiple(self, argument: Value) -> int | None:
        """The most that could be newly known to divide it."""
        is_number = is_integer(argument.type) and argument.type.bits > 8
        if argument.type.shape or self._chosen.get(argument) == _IS_ONE:
            return None
        most = _LARGEST_MULTIPLE if is_number else WIDEST_BYTES if pointee(argument.type) else 1
        most = gcd(most, self._launch.get(argument.index, 0))
        return most if most > _known_multiple(argument) else None

    def _strides(self, pointer: Value) -> list[Value]:
        """The arguments that multiply a tensor on the way to a pointer, and that could be 1."""
        products = (v.op for v in self._inputs_of([pointer]) if v.op and v.type.shape)
        factors = (v for op in products if op.name == "arith.muli" for v in op.operands)
        found = self._inputs_of(factors, through=_KEEPS_A_FACTOR | {"arith.muli"})
        return [
            argument
            for argument in reversed(self._function.args)
            if argument in found and is_integer(argument.type) and not argument.type.shape
            if _known_multiple(argument) == 1 and self._chosen.get(argument, _IS_ONE) == _IS_ONE
            if self._launch.get(argument.index, 1) == 1
        ]

    def _inputs_of(
        self, values: Iterable[Value], through: frozenset[str] | None = None
    ) -> set[Value]:
        found: set[Value] = set()
        pending = list(values)
        while pending:
            if (value := pending.pop()) in found:
                continue
            found.add(value)
            if value in self._sources:
                pending += self._sources[value]
            elif value.op and (through is None or value.op.name in through):
                pending += value.op.operands
        return found

    def _claims(self, facts: _Facts, inputs: set[Value]) -> AxisClaims:
        earlier = self._inferred.setdefault(frozenset(facts.items()), [])
        claims = next((claims for covered, claims in earlier if inputs <= covered), None)
        if not claims:
            assumed = {argument: _info(amount) for argument, amount in facts.items()}
            claims = infer_axis_info(self._module, self._rules, assumed, only=inputs)
            earlier.append((inputs, claims))
        return claims


def specialised(
    module: Module, function: Function, needs: Sequence[ArgumentFact]
) -> tuple[Module, Function, dict[Value, Value]]:
    """A copy as Triton would make it if it knew the needs, and the copy of each value."""
    copies: dict[Value, Value] = {}
    copy = Module(clone(module.op, copies), module.aliases)
    kernel = copy.functions[module.functions.index(function)]
    for need in needs:
        argument = kernel.args[need.position]
        if need.equals is None:
            argument.set_attr("tt.divisibility", need.multiple_of)
        else:
            builder = KernelBuilder.before(kernel.op.body.ops[0])
            edits.replace_uses(argument, builder.constant(need.equals, argument.type))
    return copy, kernel, copies


def ops_in_loops(function: Function) -> set[Op]:
    """Also those of the functions that a loop calls."""
    found: set[Op] = set()
    for op in ops_of(function):
        if op.name in ("scf.for", "scf.while") and op not in found:
            found.update(op.walk())
        elif op.successors and op.block and _leads_to_itself(op.block):
            found.update(inner for each in op.block.ops for inner in each.walk())
    for call in [op for op in found if op.name == "tt.call"]:
        found.update(ops_of(callee) if (callee := function.callee(call)) else ())
    return found


def _leads_to_itself(block: Block) -> bool:
    reached = [way.block for way in block.terminator.successors]
    for each in reached:
        reached += {way.block for way in each.terminator.successors}.difference(reached)
    return block in reached


def _known_multiple(argument: Value) -> int:
    return AxisInfo.nothing(argument.type).with_hints(argument.attrs).divisibility[0]


def _info(amount: int) -> AxisInfo:
    return AxisInfo((1,), (max(amount, 1),), (1,), 1 if amount == _IS_ONE else None)


def _need(argument: Value, amount: int) -> ArgumentFact:
    name = python_name(argument) or argument.name
    return ArgumentFact(name, argument.index, *((1, None) if amount == _IS_ONE else (None, amount)))

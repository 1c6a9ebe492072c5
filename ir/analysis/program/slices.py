"""The part of a program that matters to one value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from ttsolve.ir.analysis.program.graph import Exit, Loop, Node, Program
from ttsolve.ir.analysis.program.opcodes import is_constant_in, may_exclude
from ttsolve.ir.analysis.program.poison import Poison
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.core import Op, Value

Part = Value | Op | Node
"""In a slice, a node stands for the choice between its exits."""


class Slicer:
    def __init__(self, program: Program, ignored: Collection[Op] = ()) -> None:
        """Inputs that break the premise of an `ignored` op, loop or branch are allowed."""
        self.program, self.ignored, self.poison = program, frozenset(ignored), Poison(program)
        self.premises = [
            op
            for node in program.nodes
            for op in node.ops
            if op in program.modelled and op not in ignored and may_exclude(op, program.definitions)
        ]
        self.branches = [node for node in program.nodes if node.test in self.poison.possible]
        """Those that may depend on poison, which is undefined behaviour."""
        self.deciders: dict[Node, list[Node]] = defaultdict(list)
        """The branches that decide whether a node is reached."""
        for branch in program.nodes:
            for way in branch.exits if branch.test else ():
                node: Node | None = way.to
                while node and node is not program.rejoins[branch]:
                    self.deciders[node].append(branch)
                    node = program.rejoins[node]
        self.for_premises = self.closure([*self.premises, *self.branches])

    def closure(self, seeds: Iterable[Part]) -> set[Part]:
        """All that decides whether these parts run, and with what values."""
        return set(closure(seeds, self._needs))

    def _needs(self, part: Part) -> list[Part]:
        program = self.program
        node = part if isinstance(part, Node) else program.homes[part]
        needs: list[Part] = [*self.deciders[node]]
        counter = program.loops[node].counter if node in program.loops else None
        if isinstance(part, Op):
            return [*needs, *(part.operands if part in program.modelled else ())]
        if counter and part in (node, counter.value):
            return [*needs, counter.value, *counter.bounds]
        if isinstance(part, Node):
            return [*needs, *([part.test] if part.test else [])]
        if part in program.definitions:
            return [program.definitions[part]]
        return [*needs, *(each for edge in program.sources(part) for each in edge)]


class Slice:
    """What a value depends on, and whatever can rule an input out. Other loops are taken to end."""

    def __init__(self, slicer: Slicer, *targets: Part) -> None:
        self.program, self.ignored, self.poison = slicer.program, slicer.ignored, slicer.poison
        self.premises = set(slicer.premises)
        self.for_premises = slicer.for_premises
        self.for_targets = slicer.closure(targets)
        self.parts = self.for_targets | self.for_premises
        self.loops = {
            header: loop
            for header, loop in self.program.loops.items()
            if any(node.test and node in self.parts for node in loop.nodes)
        }
        unbounded = (header for header, loop in self.loops.items() if not self._must_end(loop))
        self.control = list(dict.fromkeys([*slicer.branches, *unbounded]))
        """Nodes with a premise of their own: a loop ends, or a branch does not depend on poison."""

    def _must_end(self, loop: Loop) -> bool:
        counter, definitions = loop.counter, self.program.definitions
        return bool(counter and is_constant_in(counter.steps, counter.step, definitions))

    def has_premises(self, loop: Loop) -> bool:
        """Whether an iteration can rule an input out."""
        return any(node in self.control for node in loop.nodes[1:]) or any(
            op in self.premises for node in loop.nodes for op in node.ops
        )

    def exits(self, node: Node) -> list[Exit]:
        """A choice that does not matter goes straight to where its paths meet."""
        if node.test is None or node in self.parts:
            return node.exits
        meeting = self.program.rejoins[node]
        return [Exit(meeting)] if meeting else []

    def is_closed_form(self, loop: Loop) -> bool:
        """Whether any iteration can be computed without running those before it."""
        carried = (argument for argument in loop.header.args if argument in self.parts)
        counter = loop.counter
        return bool(counter and all(a is counter.value or a in loop.strides for a in carried))

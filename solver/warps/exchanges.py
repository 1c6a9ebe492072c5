"""Where the threads of a block may pass data through global memory with no barrier between.

Which thread holds an element depends on the warps and the widths, so such a kernel works by luck.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.addresses import is_address
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.analysis.program.graph import Loop, Node, Program, Unsupported
from ttsolve.ir.analysis.program.polynomials import Polynomials
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.types import TensorDescType

if TYPE_CHECKING:
    from ttsolve.solver.warps.overlap import Overlaps

_WITH_EVERY_ADDRESS = ops.ATOMICS | {"tt.load", "tt.store", "ttg.async_copy_global_to_local"}
_EXCHANGES = ops.DOTS | {"tt.reduce", "tt.scan"}
"""Their results are taken to wait for what other threads have loaded."""
_MOST_THREADS = 1024
_Pending = dict[tuple[Op, Loop | None], None]
"""Accesses since the last barrier, each with the outermost loop that has gone round since."""


class AccessPair(NamedTuple):
    earlier: Op
    later: Op
    repeated: Loop | None
    """The outermost loop that has begun another iteration in between."""


def unordered_access(function: Function) -> Op | None:
    """One that may read, or overwrite, what another thread stores."""
    try:
        program = flatten(function, lambda _: ())
    except Unsupported:
        return next((op for op in function.walk() if effects.writes_global(op)), None)
    search = _ExchangeSearch(program)
    pair = next(filter(search.is_exchange, search.pairs()), None)
    return pair and (pair.later if effects.writes_global(pair.earlier) else pair.earlier)


class _ExchangeSearch:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._operands: dict[Value, list[Value]] = defaultdict(list)
        self._addresses: dict[Value, list[Value]] = defaultdict(list)
        """The same, without what a loaded value was loaded from."""
        for node in program.nodes:
            for argument in node.args:
                passed = [value for _, value in program.sources(argument)]
                self._operands[argument] = self._addresses[argument] = passed
            for op in node.ops:
                for result in op.results:
                    self._operands[result] = op.operands
                    self._addresses[result] = op.operands * effects.of(op).pure
        accesses = [op for node in program.nodes for op in node.ops if _is_access(op)]
        tensors = {op: self._tensors_of(op) for op in accesses}
        written = {x for op in filter(effects.writes_global, accesses) for x in tensors[op]}
        self._tensors = {op: each for op, each in tensors.items() if each & written}

    def pairs(self) -> Iterator[AccessPair]:
        """Those on one tensor that some path joins with no barrier."""
        program, around = self._program, self._program.loops_around
        seen: dict[Node, _Pending] = {}
        arrivals: list[tuple[Node, _Pending]] = [(program.nodes[0], {})]
        for node, arrived in arrivals:
            pending = {each: None for each in arrived if each not in seen.get(node, ())}
            is_first = node not in seen
            seen.setdefault(node, {}).update(pending)
            if not (pending or is_first):
                continue
            for op in node.ops:
                if effects.of(op).synchronises is effects.Sync.BLOCK:
                    pending = {}
                elif op.name in _EXCHANGES and pending:
                    arrived_there = self._loads_behind(op.operands, around[node])
                    pending = {each: None for each in pending if each[0] not in arrived_there}
                elif op in self._tensors:
                    for earlier, loop in pending:
                        if self._tensors[earlier] & self._tensors[op]:
                            yield AccessPair(earlier, op, loop)
                    pending |= {(op, None): None} if is_first else {}
            for way in node.exits:
                again, passed = program.loops.get(way.to), _Pending()
                for op, loop in pending:
                    if again in around[node] and again in around[program.homes[op]]:
                        loop = loop if loop in around[way.to] else again
                    passed[op, loop if loop in around[way.to] else None] = None
                arrivals.append((way.to, passed))

    def is_exchange(self, pair: AccessPair) -> bool:
        earlier, later, repeated = pair
        both, is_alike = (earlier, later), _shape_of(earlier) == _shape_of(later)
        # One thread issues all of TMA's copies, and atomics are meant to come in any order.
        if any(all(map(is_of_kind, both)) for is_of_kind in (_only_reads, _is_by_tma, _is_atomic)):
            return False
        only_write = not any(effects.Memory.GLOBAL in effects.of(op).reads for op in both)
        if only_write and is_alike:  # such tiles are taken to lie side by side
            return False
        if any(op.name not in _WITH_EVERY_ADDRESS for op in both):
            return True
        address = self._forms.of[earlier.operands[0]]
        is_same = is_alike and address == self._forms.of[later.operands[0]]
        if _only_reads(earlier):
            is_in_place = is_alike and not self._is_shared_by_threads(earlier)
            if is_in_place and is_same and not repeated:
                return False
            return self._overlaps.may_overlap(*pair, elsewhere=is_in_place)
        # An index that is loaded or divided, say, is taken to name another tile in each iteration.
        indices = (x for x in address.symbols if isinstance(x.meaning, Value))
        is_new_tile = is_same and any(repeated in each.loops for each in indices)
        return self._overlaps.may_overlap(*pair, elsewhere=is_new_tile)

    @cached_property
    def _forms(self) -> Polynomials:
        return Polynomials(self._program)

    @cached_property
    def _overlaps(self) -> Overlaps:
        from ttsolve.solver.warps.overlap import Overlaps  # few kernels need Z3 for this

        return Overlaps(self._program, self._forms)

    def _tensors_of(self, access: Op) -> set[Value]:
        """Two pointer arguments, or pointers made from data, are taken to be different tensors."""
        made_from = closure([_address_of(access)], self._addresses.__getitem__)
        pointers = set(filter(is_address, made_from))
        roots = {each for each in pointers if not self._addresses[each]}
        return roots or {x for x in pointers if pointers.isdisjoint(self._addresses[x])}

    def _loads_behind(self, values: Iterable[Value], within: Iterable[Loop] = ()) -> set[Op]:
        """Not by way of an earlier iteration of the loops `within`."""
        carried = {argument for loop in within for argument in loop.header.args}
        inputs = closure(values, lambda value: () if value in carried else self._operands[value])
        return {op for op in self._tensors if op.name in ops.LOADS and op.result in inputs}

    def _is_shared_by_threads(self, load: Op) -> bool:
        """Several threads load each element of a small tile, and only one of them stores it."""
        tile, writes = load.operands[0].type, filter(effects.writes_global, self._tensors)
        others = (op for op in writes if _shape_of(op) != tile.shape)
        used_by_all = [value for op in others for value in op.operands]
        used_by_all += (node.test for node in self._program.nodes if node.test)
        return tile.elements < _MOST_THREADS and load in self._loads_behind(used_by_all)


def _is_access(op: Op) -> bool:
    row = effects.of(op)
    is_global = effects.Memory.GLOBAL in row.reads | row.writes and "tensormap" not in op.name
    return is_global and any(map(is_address, op.operands))


def _address_of(access: Op) -> Value:
    return next(filter(is_address, access.operands))


def _shape_of(access: Op) -> tuple[int, ...]:
    return max((value.type.shape for value in access.operands), key=len)


def _only_reads(access: Op) -> bool:
    return not effects.writes_global(access)


def _is_by_tma(access: Op) -> bool:
    return isinstance(_address_of(access).type, TensorDescType)


def _is_atomic(access: Op) -> bool:
    """Assembly that is given a pointer mostly is."""
    return effects.of(access).opaque or effects.of(access).synchronises is not None

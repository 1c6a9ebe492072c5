"""What the pipeliner did to each loop, read from the prologue, rings and waits of final IR.

Nothing here knows a release's rules. An op that runs n iterations ahead of the last stage stands
n more times in the prologue, and a wait says how many groups of copies it leaves in flight.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ttsolve.ir import ops
from ttsolve.ir.analysis.aliases import Aliases
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.types import MemDescType

CP_ASYNC = "ttg.async_copy_global_to_local"
COPIES = ops.TMA_LOADS | {CP_ASYNC}
TMEM_ACCESSES = ops.MMAV5 | {"ttng.tmem_load", "ttng.tmem_store"}
_WGMMA, _WGMMA_WAIT = "ttng.warp_group_dot", "ttng.warp_group_dot_wait"
_READERS = ops.DOTS | {"ttg.local_load", "ttng.tmem_copy"}
_TRACED = _READERS | COPIES | TMEM_ACCESSES | {"tt.load", "tt.store", "ttg.local_store"}


@dataclass(frozen=True)
class Fetch:
    """How a load or a copy brings its tile."""

    ahead: int
    """Iterations from its issue to its first use."""
    in_flight: int
    """Iterations from its issue to the wait that completes it: less, if that is too strict."""
    slots: int
    """0 without a ring."""
    lead: int = 0
    """The stages that follow its own."""
    by_producer: bool = False
    """Whether warps of its own issue it, as far ahead as the ring allows."""


@dataclass(frozen=True)
class DotReading:
    lead: int
    """The stages that follow its own."""
    waited_at_once: bool
    latency: int | None = None
    """The stages from an MMAv5 to the next use of its accumulator, or else to the last stores."""


@dataclass(frozen=True)
class LoopReading:
    """It names the ops of final IR, until `of_ops` puts those of an unscheduled loop for them."""

    loop: Op
    fetches: Mapping[Op, Fetch]
    """For each load and copy that is not under a condition, in the program's order."""
    dots: Mapping[Op, DotReading]
    order: tuple[Op, ...]
    """Both kinds, as they stand in the pipelined body."""

    @property
    def is_unexpanded(self) -> bool:
        """Whether it has rings, but no prologue."""
        leads = [each.lead for each in self.fetches.values()] + [x.lead for x in self.dots.values()]
        return any(each.slots for each in self.fetches.values()) and not any(leads)

    def of_ops(self, others: Mapping[Op, Op]) -> LoopReading:
        return LoopReading(
            self.loop,
            {others.get(op, op): fetch for op, fetch in self.fetches.items()},
            {others.get(op, op): dot for op, dot in self.dots.items()},
            tuple(others.get(op, op) for op in self.order),
        )


class Buffers:
    """The allocation behind each view of shared or tensor memory."""

    def __init__(self, function: Function) -> None:
        aliases = Aliases(function)
        allocs = [op for op in function.walk() if op.name in ops.ALLOCS]
        self.views = {alloc: aliases.of(alloc.result) for alloc in allocs}
        self.behind = {view: alloc for alloc, views in self.views.items() for view in views}
        inits = (op for op in function.walk() if op.name == "ttng.init_barrier")
        self.barriers = {self.behind.get(op.operands[0]) for op in inits} - {None}

    def tiles(self, op: Op) -> list[Value]:
        """The operands that are buffers of data, not of barriers."""
        views = (value for value in op.operands if isinstance(value.type, MemDescType))
        return [view for view in views if self.behind.get(view) not in self.barriers]

    def filled_by(self, copy: Op) -> Op | None:
        return next(map(self.behind.get, self.tiles(copy)), None)

    def users(self, alloc: Op) -> list[Op]:
        return list(dict.fromkeys(user for view in self.views[alloc] for user in view.users))


class PipelinedLoop:
    """`producers` are the copies that a partition of their own issues."""

    def __init__(self, loop: Op, buffers: Buffers, producers: Collection[Op] = ()) -> None:
        self.body, self.buffers, self._producers = LoopBody(loop), buffers, producers

    def reading(self) -> LoopReading:
        if self.body.named(["scf.for"]):
            # Its loads may be the inner loop's prologue, and it has no pipeline of its own.
            return LoopReading(self.body.loop, {}, {}, ())
        dots = {
            op: DotReading(self.lead[op], self._is_waited_at_once(op), self._mma_latency(op))
            for op in self.body.named(ops.DOTS)
        }
        order = tuple(op for op in self.body.ops if op in dots or op in self.fetches)
        fetches = {op: self.fetches[op] for op in self._in_program_order()}
        return LoopReading(self.body.loop, fetches, dots, order)

    def _in_program_order(self) -> list[Op]:
        """Within a stage, loads keep their order. Between stages, the places of use must tell."""
        places, stages = [], defaultdict(list)
        for op, fetch in self.fetches.items():
            ring = self.buffers.filled_by(op) if fetch.slots else None
            users = self.buffers.users(ring) if ring else []
            reads = [x for x in users if x in self.body.position and op not in (x, *x.users)]
            place = min(map(self.body.position.__getitem__, reads or [op]))
            places.append((place, fetch.lead))
            stages[fetch.lead].append(op)
        return [stages[lead].pop(0) for _, lead in sorted(places)]

    @cached_property
    def prologue(self) -> list[Op]:
        """The ops before the loop that are earlier instances of its loads, copies and dots."""
        loop = self.body.loop
        assert loop.block
        inside = set(map(self._identity, self.body.named(_TRACED)))
        found = []
        for op in reversed(loop.block.ops[: loop.block.ops.index(loop)]):
            if op.name == "scf.for":
                break
            if op.name in _TRACED and self._identity(op) in inside and self._is_instance(op):
                found.append(op)
        return found[::-1]

    def _identity(self, op: Op) -> object:
        """Instances of one op share their location, their ring and their accumulator."""
        allocs = map(self.buffers.behind.get, self.buffers.tiles(op))
        kept = tuple(alloc for alloc in allocs if alloc and not alloc.operands)
        return op.name, op.loc, kept, tuple(result.type for result in op.results)

    def _is_instance(self, op: Op) -> bool:
        """Without a location, only a shared buffer or the loop's own arguments show that."""
        if op.name == "ttng.tmem_store":
            return op.operands[0].op is None or op.operands[0].op.name != "arith.constant"
        return bool(op.loc or self.buffers.tiles(op) or self.body.loop in op.users)

    @cached_property
    def lead(self) -> Mapping[Op, int]:
        """For the loads, copies, dots and readers of buffers: the stages that follow theirs."""
        traced = self.body.named(_TRACED)
        before, inside = (Counter(map(self._identity, each)) for each in (self.prologue, traced))
        lead = {op: before[self._identity(op)] // inside[self._identity(op)] for op in traced}
        for read in self.body.named(["ttng.tmem_load"]):
            # In the prologue, a read of an accumulator that is still constant is folded away.
            later = (op for op in self.body.downstream(read) if op.name == "ttng.tmem_store")
            stores = (op for op in later if read.operands[0] in op.operands)
            lead[read] = max([lead[read], *map(lead.__getitem__, stores)])
        return lead | {op: 0 for op in traced if self._reads_a_slice(op)}

    def _reads_a_slice(self, op: Op) -> bool:
        """Ampere's prefetch pass, not the pipeliner, reads a tile's first slice early."""
        view = op.operands[0].op if op.name == "ttg.local_load" else None
        if view is None or view.name not in ("ttg.memdesc_subslice", "ttg.memdesc_subview"):
            return False
        return len(view.operands[0].type.shape) == len(view.result.type.shape)

    @cached_property
    def fetches(self) -> Mapping[Op, Fetch]:
        """For each load and copy that is not under a condition, in the order of the text."""
        return {
            op: self._copy(op) if op.name in COPIES else self._load(op)
            for op in self.body.named(COPIES | {"tt.load"})
        }

    def readers_of(self, ring: Op) -> list[Op]:
        users = (op for op in self.buffers.users(ring) if op.name in _READERS)
        return [op for op in map(self.body.block.enclosing, users) if op]

    def _copy(self, copy: Op) -> Fetch:
        ring = self.buffers.filled_by(copy)
        if ring is None or self.body.contains(ring):
            return Fetch(0, 0, 0)
        slots = ring.result.type.bytes // max(self.buffers.tiles(copy)[0].type.bytes, 1)
        if copy in self._producers:
            return Fetch(slots - 1, slots - 1, slots, slots - 1, by_producer=True)
        readers = self.readers_of(ring)
        ahead = max(self.lead[copy] - max((self.lead.get(op, 0) for op in readers), default=0), 0)
        waited = self._waited_after.get(copy, ahead) + any(map(self._reads_a_slice, readers))
        return Fetch(ahead, min(ahead, waited), slots, self.lead[copy])

    @cached_property
    def _waited_after(self) -> dict[Op, int]:
        """Groups of `cp.async` complete in order. A few iterations show when each must have."""
        found: dict[Op, int] = {}
        groups: list[tuple[int, list[Op]]] = []
        open_group: list[Op] = []
        steps = self.body.named([CP_ASYNC, "ttg.async_commit_group", "ttg.async_wait"])
        for iteration in range(max(self.lead.values(), default=0) + 1):
            for op in steps:
                if op.name == CP_ASYNC:
                    open_group.append(op)
                elif op.name == "ttg.async_commit_group":
                    groups.append((iteration, open_group))
                    open_group = []
                while op.name == "ttg.async_wait" and len(groups) > max(op.attrs["num"], 0):
                    issued, copies = groups.pop(0)
                    found = dict.fromkeys(copies, iteration - issued) | found
        return found

    def _load(self, load: Op) -> Fetch:
        """A load that runs ahead without a ring reaches its users through the loop's arguments."""
        uses = list(self._uses(load.result))
        carried = min((distance for _, distance in uses), default=0)
        if not carried or not self.lead[load]:
            return Fetch(0, 0, 0, self.lead[load])
        later = set().union(*({user} | self.body.downstream(user) for user, _ in uses)) - {load}
        needed = max((self.lead.get(op, 0) for op in later), default=0)
        ahead = min(max(self.lead[load] - needed, 0), carried)
        return Fetch(ahead, ahead, 0, self.lead[load])

    def _uses(self, value: Value, distance: int = 0) -> Iterator[tuple[Op, int]]:
        block = self.body.block
        for user in dict.fromkeys(value.users) if distance < len(block.args) else ():
            if user is block.terminator:
                for given, argument in zip(user.operands, block.args[1:], strict=True):
                    yield from self._uses(argument, distance + 1) if given is value else ()
            elif enclosing := block.enclosing(user):
                yield enclosing, distance

    def _is_waited_at_once(self, dot: Op) -> bool:
        """Whether nothing but bookkeeping is issued while a wgmma or an MMAv5 runs."""
        following = self.body.ops[self.body.position[dot] + 1 :]
        if dot.name == _WGMMA:
            wait = next((op for op in following if op.name in (_WGMMA, _WGMMA_WAIT)), None)
            drains = wait is not None and wait.attrs.get("pendings") == 0
            return not dot.attrs.get("isAsync") or (drains and wait is following[0])
        views = (value for value in dot.operands if isinstance(value.type, MemDescType))
        barriers = [
            view for view in views if self.buffers.behind.get(view) in self.buffers.barriers
        ]
        own = (self.body.contains(self.buffers.behind[barrier]) for barrier in barriers)
        return any(own) or not (barriers or dot.attrs.get("is_async"))

    def _mma_latency(self, mma: Op) -> int | None:
        for chain in self.accumulator_accesses():
            if mma in chain[:-1]:
                return self.lead[mma] - self.lead[chain[chain.index(mma) + 1]]
        stores = [self.lead[op] for op in self.body.named(["tt.store"]) if op.loc]
        return max(self.lead[mma] - min(stores), 0) if stores and mma.name in ops.MMAV5 else None

    def accumulator_accesses(self) -> list[list[Op]]:
        """For each accumulator in tensor memory, in the order in which one iteration makes them."""
        allocs = (self.buffers.behind.get(mma.operands[2]) for mma in self.body.named(ops.MMAV5))
        return [
            sorted(
                (op for op in self.buffers.users(alloc) if op in self.lead),
                key=lambda op: (-self.lead[op], self.body.position[op]),
            )
            for alloc in dict.fromkeys(allocs)
            if alloc
        ]


def is_hand_scheduled(function: Function) -> bool:
    """As Gluon is: the pipeliner frees its rings, and tags the loops that it specialises."""
    body = list(function.walk())
    if any(op.name == "ttg.warp_specialize" for op in body):
        return not any("tt.warp_specialize" in op.attrs for op in body)
    copies = [op for op in body if op.name in COPIES]
    buffers = Buffers(function) if copies else None
    for copy in copies:
        assert buffers
        ring = buffers.filled_by(copy)
        loop = copy.nearest("scf.for", "scf.while")
        outlives_iteration = ring and loop and loop not in ring.ancestors()
        if ring and outlives_iteration and all(op.name != "ttg.local_dealloc" for op in ring.users):
            return True
    return False

"""How a kernel's tiles lie over its threads, and what passes between those: causes for `diff`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ttsolve.gate.changes import Change, by_place
from ttsolve.gate.pairing import Pairing
from ttsolve.gate.snapshot import Placed, place_of, tile_of
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import ops
from ttsolve.ir.core import Op
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_text
from ttsolve.ir.layouts import LayoutError, layout_of
from ttsolve.ir.layouts.linear import log2
from ttsolve.ir.types import MemDescType, TensorType, Type

if TYPE_CHECKING:
    from ttsolve.solver.memory.results import BufferReport, MemoryResult

_ROLES = {
    **dict.fromkeys([*ops.LOADS, "ttg.local_load", "ttg.async_copy_global_to_local"], "load"),
    **dict.fromkeys([*ops.DESCRIPTOR_STORES, "tt.store"], "store"),
    **dict.fromkeys(ops.ATOMICS, "atomic"),
    **dict.fromkeys(ops.DOTS, "dot"),
    "ttng.tmem_load": "TMEM load",
    "ttg.local_alloc": "buffer",
}
_EXCHANGES = {
    **dict.fromkeys(ops.BARRIERS, "barrier"),
    "tt.reduce": "reduction",
    "tt.scan": "scan",
    "ttg.convert_layout": "layout conversion",
}
_IN_PTX = {
    "barriers": re.compile(r"\b(?:bar|barrier)(?:\.cta)?\.sync\b"),
    "shuffles": re.compile(r"\bshfl\.sync\b"),
}


@dataclass(frozen=True, kw_only=True)
class LayoutRecord(Placed):
    role: str
    op: str
    tile: str
    layout: str


@dataclass(frozen=True, kw_only=True)
class ExchangeRecord(Placed):
    """An op for which threads pass data or wait for each other. Its counts are estimates."""

    role: str
    tile: str
    lanes: int = 1
    warps: int = 1
    """Those along the axis of a reduction or a scan."""
    shuffles: int = 0
    barriers: int = 0


@dataclass(frozen=True)
class ThreadUse:
    layouts: tuple[LayoutRecord, ...]
    exchanges: tuple[ExchangeRecord, ...]
    in_ptx: dict[str, int] | None
    """The barriers and shuffles of the PTX beside the IR, as in Triton's cache."""


def thread_use(kernel: Kernel, memory: MemoryResult) -> ThreadUse:
    buffers = memory.shared.buffers if memory.shared else ()
    scratch = {(one.owner.op, one.owner.ir_line): one for one in buffers if one.kind == "scratch"}
    layouts, exchanges = [], []
    for op in kernel.function.walk():
        with suppress(LayoutError):  # such as another vendor's
            if op.name in _ROLES and (type_ := _tile_type(op)):
                facts = {"role": _ROLES[op.name], "op": op.name, "tile": tile_of(type_)}
                layouts.append(LayoutRecord(**place_of(op.source), **facts, layout=_spelt(type_)))
            if op.name in _EXCHANGES:
                exchanges.append(_exchange(op, scratch.get((op.name, op.line)), buffers))
    # The pipeliner copies an op into the prologue.
    return ThreadUse(tuple(dict.fromkeys(layouts)), tuple(exchanges), _counted_in_ptx(kernel))


def _tile_type(op: Op) -> Type | None:
    kinds = MemDescType if op.name == "ttg.local_alloc" else TensorType
    types = (value.type for value in (*op.results, *op.operands))
    return next((one for one in types if isinstance(one, kinds) and one.encoding), None)


def _spelt(type_: Type) -> str:
    """By what it means, since versions of Triton spell one layout in several ways."""
    encoding = type_.encoding
    assert encoding
    kind = encoding.kind.rpartition(".")[2]
    if isinstance(type_, MemDescType):
        keys = ("swizzlingByteWidth", "transposed", "vec", "perPhase", "maxPhase", "order")
        given = (f"{key} {encoding.get(key)}" for key in keys if key in encoding.params)
        return ", ".join([kind, *given])
    layout = layout_of(type_)
    run, lanes, warps = (
        "x".join(map(str, counts))
        for counts in (layout.contiguous, layout.distinct("lane"), layout.distinct("warp"))
    )
    family = {"nvidia_mma": f"MMAv{encoding.get('versionMajor')}, ", "dot_op": "dot operand, "}
    return f"{family.get(kind, '')}{run} a thread, {lanes} lanes, {warps} warps"


def _exchange(
    op: Op, scratch: BufferReport | None, buffers: Sequence[BufferReport]
) -> ExchangeRecord:
    role, place = _EXCHANGES[op.name], place_of(op.source)
    if role == "barrier":
        return ExchangeRecord(
            name=place["name"], where=place["where"], role=role, tile="", barriers=1
        )
    type_ = op.operands[0].type
    layout, lanes, warps, shuffles = layout_of(type_), 1, 1, 0
    # One between the stores to scratch and the loads, and one before if those bytes were in use.
    barriers = 1 + _follows_another_use(op, scratch, buffers) if scratch else 0
    if isinstance(axis := op.attrs.get("axis"), int):
        lanes, warps = (layout.distinct(level)[axis] for level in ("lane", "warp"))
    if role == "reduction" and isinstance(axis, int):
        held = layout.distinct("register")
        shuffles = math.prod(held) // held[axis] * log2(lanes)
        partials = type_.elements // type_.shape[axis] * warps
        shuffles += -(-partials // (layout.size("lane") * layout.size("warp"))) * log2(warps)
        shuffles *= sum(-(-value.type.scalar.bytes // 4) for value in op.operands)
        barriers += bool(scratch)  # the partial results go through scratch twice
    counts = {"lanes": lanes, "warps": warps, "shuffles": shuffles, "barriers": barriers}
    return ExchangeRecord(
        name=place["name"], where=place["where"], role=role, tile=tile_of(type_), **counts
    )


def _follows_another_use(op: Op, scratch: BufferReport, buffers: Sequence[BufferReport]) -> bool:
    return any(outer.name == "scf.for" for outer in op.ancestors()) or any(
        one.live.start < scratch.live.start
        and one.offset < scratch.offset + scratch.size
        and scratch.offset < one.offset + one.size
        for one in buffers
    )


def _counted_in_ptx(kernel: Kernel) -> dict[str, int] | None:
    if kernel.given or not kernel.file.endswith(".ttgir"):
        return None
    try:
        text = read_text(Path(kernel.file).with_suffix(".ptx"))
    except InputError:
        return None
    return {name: len(pattern.findall(text)) for name, pattern in _IN_PTX.items()}


def thread_changes(old: ThreadUse, new: ThreadUse) -> Iterator[Change]:
    yield from _layout_changes(old.layouts, new.layouts)
    yield from _exchange_changes(old.exchanges, new.exchanges)
    for name in _IN_PTX:
        if old.in_ptx and new.in_ptx:
            was, now = old.in_ptx[name], new.in_ptx[name]
            counts = f"{was} -> {now} in the PTX"
        else:
            was, now = (sum(getattr(one, name) for one in side.exchanges) for side in (old, new))
            counts = f"{was} -> {now} in reductions, scans and conversions (estimated)"
        if was != now:
            change = "more" if now > was else "fewer"
            yield Change(name, change, now > was, f"{name}: {counts}", None, None)


def _layout_changes(old: Sequence[LayoutRecord], new: Sequence[LayoutRecord]) -> Iterator[Change]:
    pairing = by_place(Pairing(old, new), "role", "tile", "layout")
    pairing.by(lambda one: not one.where and (one.role, one.tile, one.layout))
    by_place(pairing, "op", "tile").by(lambda one: (one.op, one.tile), evenly=True)
    by_place(pairing, "role", "tile")
    for first, second in pairing.pairs:
        is_alike = first.op == second.op or first.role == "dot"
        if first.layout != second.layout and is_alike:
            subject = f"{second.role} {second.label or 'of ' + second.tile}"
            message = f"{subject} has another layout: {first.layout} -> {second.layout}"
            yield Change("layout", "changed", False, message, first, second)


def _exchange_changes(
    old: Sequence[ExchangeRecord], new: Sequence[ExchangeRecord]
) -> Iterator[Change]:
    pairing = by_place(Pairing(old, new), "role", "tile", "lanes", "warps", "barriers")
    by_place(by_place(pairing, "role", "tile"), "role").by(lambda one: (one.role, one.tile))
    pairs: list[tuple[ExchangeRecord | None, ExchangeRecord | None]] = [*pairing.pairs]
    pairs += [(one, None) for one in pairing.removed] + [(None, one) for one in pairing.added]
    for first, second in pairs:
        one = second or first
        assert one
        subject = " ".join(filter(None, (one.role, one.label or (one.tile and f"of {one.tile}"))))
        was, now = (side.barriers if side else 0 for side in (first, second))
        if first and second and (first.lanes, first.warps) != (second.lanes, second.warps):
            turn = {(False, True): " now crosses warps", (True, False): " no longer crosses warps"}
            message = subject + turn.get((first.warps > 1, second.warps > 1), "")
            message += f": {_reach(first)} -> {_reach(second)}"
            worse = (second.warps, second.lanes) > (first.warps, first.lanes)
            yield Change(
                "reduction", "wider" if worse else "narrower", worse, message, first, second
            )
        elif bool(was) != bool(now):
            change = "added" if now else "removed"
            if one.role == "barrier":
                message = f"{subject} {change}"
            else:
                message = f"{subject} {'now' if now else 'no longer'} goes through shared memory"
                message += f", with about {_count(now or was, 'barrier')}"
            yield Change("barrier", change, bool(now), message, first, second)


def _reach(one: ExchangeRecord) -> str:
    if one.lanes == one.warps == 1:
        return "within a thread"
    costs = [(one.shuffles, "shuffle"), (one.barriers, "barrier")]
    cost = " and ".join(_count(*each) for each in costs if each[0])
    reach = f"{_count(one.lanes, 'lane')} of {_count(one.warps, 'warp')}"
    return f"{reach}, about {cost}" if cost else reach


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"

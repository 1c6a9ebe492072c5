"""What differs between two snapshots of a kernel."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from ttsolve.gate.pairing import Pairing
from ttsolve.gate.snapshot import (
    AccessRecord,
    BufferRecord,
    Figure,
    Finding,
    Load,
    Placed,
    Snapshot,
)

_Part = TypeVar("_Part", bound=Placed)


@dataclass(frozen=True)
class Change:
    kind: str
    """What changed, such as "buffer", "load" or "layout"."""
    change: str
    worse: bool
    message: str
    old: Placed | None
    new: Placed | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def amount(kind: str, value: int) -> str:
    if kind == "cycles":
        return f"{value:,} cycles"
    if kind.endswith("tmem"):
        return f"{value} columns"
    return f"{value // 1024} KiB" if value and value % 1024 == 0 else f"{value:,} B"


def growth(kind: str, old: int, new: int) -> str:
    ratio = f" ({(new - old) / old:+.1%})" if old else ""
    return f"{amount(kind, old)} -> {amount(kind, new)}{ratio}"


def like_for_like(old: Figure, new: Figure) -> tuple[int, int] | None:
    """Both Triton's own, or both estimates; `None` if the snapshots have no such pair."""
    if old.estimated == new.estimated:
        return old.value, new.value
    first, second = (one.value if one.estimated else one.estimate for one in (old, new))
    return None if first is None or second is None else (first, second)


def why_cycles_are_not_comparable(old: Snapshot, new: Snapshot) -> str | None:
    if old.model != new.model:
        return f"they were modelled for {old.model}, and now for {new.model}"
    if old.loops != new.loops:
        return f"they count {new.loops} loops now, against {old.loops}"
    return None


def by_place(pairing: Pairing[_Part], *fields: str) -> Pairing[_Part]:
    """Edits shift lines and Triton 3.4 records no names, so either may have to do alone."""

    def rest(part: _Part) -> tuple[object, ...]:
        return tuple(getattr(part, field) for field in fields)

    pairing.by(lambda part: part.label and (part.name, part.where, rest(part)))
    pairing.by(lambda part: part.name and (part.name, rest(part)))
    return pairing.by(lambda part: part.where and (part.where, rest(part)))


def buffer_changes(old: Snapshot, new: Snapshot) -> list[Change]:
    """The largest change first."""
    pairing = Pairing(old.buffers, new.buffers)
    by_place(pairing, "space", "cause", "tile", "size")
    by_place(pairing, "space", "cause", "tile")
    pairing.by(lambda one: (one.space, one.cause, one.tile, one.size))
    by_place(pairing, "space", "cause")
    pairing.by(lambda one: (one.space, one.cause, one.tile))
    by_place(pairing, "space", "tile")
    pairing.by(lambda one: not one.where and (one.space, one.cause))
    pairing.by(lambda one: not one.where and (one.space, one.tile))
    pairs: list[tuple[BufferRecord | None, BufferRecord | None]] = [*pairing.pairs]
    pairs += [(one, None) for one in pairing.removed] + [(None, one) for one in pairing.added]
    pairs.sort(key=lambda pair: -abs(_size(pair[0]) - _size(pair[1])))
    resized = [_buffer_change(*pair) for pair in pairs if _size(pair[0]) != _size(pair[1])]
    return [*resized, *(one for kind in ("shared", "tmem") for one in _moved(kind, pairing))]


def _moved(space: str, pairing: Pairing[BufferRecord]) -> Iterator[Change]:
    """Where no buffer's size went the way of the total, the buffer that ends the larger total."""
    sides = [[one for one in side if one.space == space] for side in (pairing.old, pairing.new)]
    if not all(sides) or any(one.offset is None for side in sides for one in side):
        return
    was, now = (max(map(_end, side)) for side in sides)
    if was == now or (now - was) * (sum(map(_size, sides[1])) - sum(map(_size, sides[0]))) > 0:
        return
    last = max(sides[now > was], key=_end)
    for first, second in pairing.pairs:
        if last is first or last is second:
            offsets = " -> ".join(amount(space, one.offset or 0) for one in (first, second))
            message = f"{_subject(second)} moved: offset {offsets}, as lifetimes or packing changed"
            yield Change("buffer", "moved", now > was, message, first, second)


def _end(buffer: BufferRecord) -> int:
    return (buffer.offset or 0) + buffer.size


def _subject(buffer: BufferRecord) -> str:
    return f"{buffer.cause} at {buffer.label}" if buffer.label else buffer.cause


def _size(buffer: BufferRecord | None) -> int:
    return buffer.size if buffer else 0


def _holds(buffer: BufferRecord) -> str:
    return f"{buffer.slots} slots of {buffer.tile}" if buffer.slots > 1 else buffer.tile


def _buffer_change(old: BufferRecord | None, new: BufferRecord | None) -> Change:
    one = new or old
    assert one
    grew = _size(new) > _size(old)
    if old and new:
        change, size = "grew" if grew else "shrank", growth(one.space, old.size, new.size)
    else:
        change, size = "added" if new else "removed", amount(one.space, one.size)
    holds = " -> ".join(dict.fromkeys(_holds(each) for each in (old, new) if each))
    message = ", ".join(filter(None, (f"{_subject(one)} {change}: {size}", holds)))
    return Change("buffer", change, grew, message, old, new)


def comparable_loads(old: Snapshot, new: Snapshot) -> tuple[Sequence[Load], Sequence[Load]]:
    """IR whose stage is in doubt is taken to be final if the other is."""
    if any(load.observed for load in (*old.loads, *new.loads)):
        return old.loads_if_final or old.loads, new.loads_if_final or new.loads
    return old.loads, new.loads


def load_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing = Pairing(*comparable_loads(old, new))
    by_place(pairing, "tile", "ahead", "slots")
    by_place(pairing, "tile")
    by_place(pairing)
    pairing.by(lambda load: (load.tile, load.ahead, load.slots))
    pairing.by(lambda load: load.tile)
    for first, second in pairing.pairs:
        subject = f"load {second.label or first.label or 'of ' + second.tile}"
        was, now = _depth(first), _depth(second)
        if first.is_pipelined and not second.is_pipelined:
            why = f"; now {second.reason}" if second.reason else ""
            change, message = "lost", f"{subject} lost its pipelining (was {was}){why}"
        elif second.is_pipelined and not first.is_pipelined:
            change, message = "gained", f"{subject} is now pipelined ({now})"
        elif first.observed == second.observed and first.is_pipelined and was != now:
            deeper = (second.ahead, second.slots) > (first.ahead, first.slots)
            change, message = "deeper" if deeper else "shallower", f"{subject}: {was} -> {now}"
        else:
            continue
        yield Change("load", change, change == "lost", message, first, second)


def _depth(load: Load) -> str:
    ahead = f"{load.ahead} ahead" if load.observed else f"latency {load.ahead}"
    slots = f"{load.slots} slot{'s' * (load.slots > 1)}" if load.slots else "in registers"
    return f"{ahead}, {slots}" if load.ahead else slots


def access_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing: Pairing[AccessRecord] = by_place(Pairing(old.accesses, new.accesses), "role", "bytes")
    pairing.by(lambda one: not one.name and (one.role, one.bytes), evenly=True)
    by_place(pairing, "role").by(lambda one: (one.role, one.name), evenly=True)
    for first, second in pairing.pairs:
        if first.bytes != second.bytes:
            change = "narrower" if second.bytes < first.bytes else "wider"
            widths = f"{first.bytes} -> {second.bytes} bytes at once"
            message = f"{second.role} {second.label} is {change}: {widths}"
            yield Change("access", change, change == "narrower", message, first, second)


def argument_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing = Pairing(old.signature, new.signature)
    is_alike = [one[1] for one in old.signature] == [one[1] for one in new.signature]
    pairing.by(lambda one: is_alike or (not re.fullmatch(r"arg\d+", one[0]) and one[:2]))
    for (_, _, was), (name, _, now) in pairing.pairs:
        if was != now:
            verb = "lost" if now < was else "gained"
            message = f"argument {name} {verb} alignment: a known multiple of {was} -> {now}"
            yield Change("argument", f"{verb} alignment", now < was, message, None, None)


def pair_findings(old: Snapshot, new: Snapshot) -> Pairing[Finding]:
    """Each old finding stands for one new one, and an open question never for a proved fault."""
    pairing = by_place(Pairing(old.findings, new.findings), "kind", "what", "proved")
    return pairing.by(lambda one: (one.name, one.kind, one.what, one.proved))


def finding_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing = pair_findings(old, new)
    for one in pairing.added:
        yield Change("finding", "added", one.proved, f"new: {one.message}", None, one)
    for one in pairing.removed:
        yield Change("finding", "removed", False, f"gone: {one.message}", one, None)

"""What differs between two snapshots of a kernel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from ttsolve.gate.pairing import Pairing
from ttsolve.gate.snapshot import (
    AccessRecord,
    BufferRecord,
    Figure,
    Finding,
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
    plain = _values(old, new) if old.recovered == new.recovered else None
    if old.of_final is None or new.of_final is None:
        return plain
    if plain is None or (plain[1] <= plain[0] and new.of_final > old.of_final):
        return old.of_final, new.of_final
    return plain


def _values(old: Figure, new: Figure) -> tuple[int, int] | None:
    if old.estimated == new.estimated:
        return old.value, new.value
    first, second = (one.value if one.estimated else one.estimate for one in (old, new))
    return None if first is None or second is None else (first, second)


def repeats_shared(kind: str, old: Snapshot, new: Snapshot) -> bool:
    """The metadata's total is news only where it is not what the buffers add up to."""
    return kind == "recorded shared" and all(
        kind not in one.figures or one.figures[kind].value == one.figures["shared"].value
        for one in (old, new)
        if "shared" in one.figures
    )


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

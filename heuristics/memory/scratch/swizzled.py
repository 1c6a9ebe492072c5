"""Layout conversions from Triton 3.5 on: through a buffer swizzled against bank conflicts.

Each bit of an element's index gets a role: within a vector, picking a bank, or picking a 128-byte
row. A row bit that is a register bit on both sides needs no room: the conversion runs once for
each of its values, and every such bit halves the buffer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product, zip_longest
from typing import NamedTuple

from ttsolve.heuristics.memory.versions import Banks, MemoryRules
from ttsolve.ir.layouts import Layout
from ttsolve.ir.layouts.linear import Span, log2
from ttsolve.ir.target import Target

_VECTOR_BYTES = 16
_BANK_BYTES = 4
_ROW_BYTES = 128

Bits = Sequence[int]


class _Instruction(NamedTuple):
    """The lane bits that lie within its 16 contiguous bytes, and those that pick among eight."""

    within: tuple[int, ...]
    among: tuple[int, ...]


_PLAIN = _Instruction((), (0, 1, 2))
_MATRIX = _Instruction((0, 1), (2, 3, 4))
_TRANSPOSED_MATRIX = _Instruction((2, 3, 4), (0, 1))


class _Plan(NamedTuple):
    vector: Bits
    stored: Bits
    """The bits that vary among the accesses that one store makes at once."""
    loaded: Bits
    kept: int = 0
    """Row bits that one instruction spans, so that they cannot become rounds."""
    row_bytes: int = _ROW_BYTES


def stays_in_warp(before: Layout, after: Layout, rules: MemoryRules) -> bool:
    """Whether moves and shuffles do: at most one register bit trades places with a lane bit."""
    # Warps that hold the same data can each pick their own part of it from their lanes.
    picked = before["lane"] if rules.shuffles_copies else ()
    warps = zip_longest(before["warp"] + before["block"], after["warp"] + after["block"])
    if not all(was == now or (was == 0 and now in picked) for was, now in warps):
        return False
    if rules.shuffles_copies:
        sides = ((before, after), (after, before))
        return all(len(_common(one["register"], other["lane"])) < 2 for one, other in sides)
    before, after = before.without_register_copies(), after.without_register_copies()
    registers = max(len(before["register"]), len(after["register"]))
    old, new = (
        [*side["register"], *[0] * (registers - len(side["register"])), *side["lane"]]
        for side in (before, after)
    )
    # Places that hold copies are matched in order, unless they already agree.
    spare = iter(
        [at for at, (was, now) in enumerate(zip(old, new, strict=False)) if was and not now]
    )
    trades = 0
    for at, basis in enumerate(old[:registers]):
        if basis:
            trades += basis not in new[:registers]
        elif new[at]:
            trades += next(spare, 0) >= registers
    return trades < 2


def conversion_bytes(
    before: Layout, after: Layout, width: int, target: Target | None, rules: MemoryRules
) -> int:
    """`width` is in bytes. Without a target, only plain loads and stores are considered."""
    before, after = before.without_register_copies(), after.without_register_copies()
    if not rules.converts_per_cta:
        before, after = before.replacing(block=()), after.replacing(block=())
    banks = rules.banks_of(target.arch) if target and target.is_amd else None
    is_amd = (target and target.is_amd) or len(before["lane"]) > 5
    plans = [] if is_amd else list(_full_width_plans(before, after, width, target))
    if not rules.keeps_matrices_whole:
        plans = [plan._replace(kept=0) for plan in plans]
    outcomes = [
        _conflicts_and_rounds(before, after, width, plan)
        for plan in plans or [_narrow_plan(before, after, width, banks)]
    ]
    _, rounds = min(outcomes, key=lambda outcome: (outcome[0], -outcome[1]))
    return math.prod(before.shape_per_cta) * width // rounds


def _common(ordered: Bits, other: Bits) -> list[int]:
    return [bit for bit in ordered if bit and bit in other]


def _full_width_plans(
    before: Layout, after: Layout, width: int, target: Target | None
) -> Iterator[_Plan]:
    """Every pair of a store and a load that can both move 16 bytes at a time."""
    matrix = [_MATRIX] * (width <= 4) + [_TRANSPOSED_MATRIX] * (width == 2)
    same_block = before["block"] == after["block"]
    stores = [_PLAIN, *matrix * bool(target and target.has_stmatrix)]
    loads = [_PLAIN, *matrix * bool(target and target.has_ldmatrix and same_block)]
    if min(len(before["lane"]), len(after["lane"])) < 5:
        return
    for store, load in product(stores, loads):
        if len(store.within) <= len(load.within):
            vector = _shared_vector(before, store, after, load, width)
        else:
            vector = _shared_vector(after, load, before, store, width)
        if vector is None:
            continue
        stored, loaded = _accessed(before, store, vector), _accessed(after, load, vector)
        if len(stored) == len(loaded) == 3:
            yield _Plan(vector, stored, loaded, 0 if _PLAIN in (store, load) else 2)


def _shared_vector(
    wide: Layout, wide_op: _Instruction, narrow: Layout, narrow_op: _Instruction, width: int
) -> list[int] | None:
    """The bits of 16 bytes that both sides see as contiguous; `wide` has more in registers."""
    needed = log2(_VECTOR_BYTES // width) - len(narrow_op.within)
    registers = _common(wide["register"], narrow["register"])[:needed]
    lanes = [narrow["lane"][bit] for bit in narrow_op.within]
    surplus = len(lanes) - len(wide_op.within)
    agree = (
        len(registers) == needed
        and all(lanes)
        and all(bit in wide["register"] for bit in lanes[:surplus])
        and lanes[surplus:] == [wide["lane"][bit] for bit in wide_op.within]
    )
    return registers + lanes if agree else None


def _accessed(layout: Layout, instruction: _Instruction, vector: Bits) -> list[int]:
    registers = [bit for bit in layout["register"] if bit not in vector]
    lanes = [layout["lane"][bit] for bit in instruction.among]
    return registers[: 3 - len(lanes)] + lanes


def _narrow_plan(before: Layout, after: Layout, width: int, banks: Banks | None) -> _Plan:
    vector = _common(before["register"], after["register"])[: log2(_VECTOR_BYTES // width)]
    if width << len(vector) < _BANK_BYTES:
        vector = _fill_bank(before, after, vector)[: log2(_BANK_BYTES // width)]
    # With 8 or 16 bytes for each lane, a half or a quarter of the warp fills a row.
    idle = log2(max((width << len(vector)) // _BANK_BYTES, 1))
    if banks is None:
        stored, loaded = (side["lane"][: len(side["lane"]) - idle] for side in (before, after))
        return _Plan(vector, stored, loaded)
    stored, loaded = (side["lane"][: log2(banks.number) - idle] for side in (before, after))
    if banks.wide_load_lanes and width << len(vector) == _VECTOR_BYTES:
        loaded = tuple(lane for at, lane in enumerate(after["lane"]) if at in banks.wide_load_lanes)
    return _Plan(vector, stored, loaded, row_bytes=banks.number * _BANK_BYTES)


def _fill_bank(before: Layout, after: Layout, vector: Bits) -> list[int]:
    """Add bits that are no lane bit on either side, best first, so that lanes share no bank."""
    stores = _common(before["register"], after["warp"])
    loads = _common(after["register"], before["warp"])
    is_stores = len(stores) > len(loads) or (
        len(stores) == len(loads) > 0 and min(stores) < min(loads)
    )
    old_warps = [bit for bit in before["warp"] if bit]
    new_warps = [bit for bit in after["warp"] if bit]
    in_turn = [
        bit
        for at in range(max(len(old_warps), len(new_warps)))
        for bit in old_warps[at : at + 1] + new_warps[at : at + 1]
        if bit not in before["block"]
    ]
    chosen = [*vector, *(stores if is_stores else loads), *_common(old_warps, new_warps), *in_turn]
    return list(dict.fromkeys(chosen))


def _conflicts_and_rounds(
    before: Layout, after: Layout, width: int, plan: _Plan
) -> tuple[int, int]:
    rows = _row_bits(before, width, plan)
    rounds = _common(_common(rows, before["register"]), after["register"])[plan.kept :]
    rows = [bit for bit in rows if bit not in rounds]
    conflicts = sum(
        1 << Span(rows).rank + Span(side).rank - Span([*rows, *side]).rank
        for side in (plan.stored, plan.loaded)
    )
    return conflicts, 1 << len(rounds)


def _row_bits(layout: Layout, width: int, plan: _Plan) -> list[int]:
    """First the bits that no access varies, then XORs of two that one side each varies."""
    bits = log2(math.prod(layout.shape))
    wanted = max(log2(math.prod(layout.shape_per_cta)) - log2(plan.row_bytes // width), 0)
    fixed = {0, *plan.vector, *layout["block"]}
    stored, loaded = set(plan.stored) - fixed, set(plan.loaded) - fixed
    rows = [1 << bit for bit in range(bits) if 1 << bit not in fixed | stored | loaded]
    fewer, more = sorted((sorted(stored - loaded), sorted(loaded - stored)), key=len)
    # Where those are too few, both bits of a pair pick rows, at the price of a conflict.
    split = min(max(wanted - len(rows) - len(fewer), 0), len(fewer))
    rows += [one ^ other for one, other in zip(fewer[split:], more[split:], strict=False)]
    return (rows + fewer[:split] + more[:split])[:wanted]

"""Any schedule that keeps the model's rules expands to IR that stores what the plain loop does."""

import re
from dataclasses import replace
from functools import cache

import pytest

pytest.importorskip("triton")

from op_kernels import KERNELS, OPTIONS, best_plans, kernel_of, random_plan
from planted_faults import mutants
from ttgir_runner import Deadlock, is_same, stored_by

from ttsolve.analyses.schedule import op_comparison
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.text.parser import parse_module

ROWS = (0, 50, 100, 330)  # 64 to a trip


def stored(text, rows):
    return stored_by(parse_module(text).functions[0], rows)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(KERNELS)))
def test_a_random_schedule_stores_the_same(seed, name):
    comparison = op_comparison(kernel_of(name), OPTIONS)
    plan = random_plan(comparison.search, has_producer=bool(seed % 2), seed=seed)
    (emitted,) = parse_module(comparison.emitter.checked_text(plan)).functions
    (plain,) = comparison.emitter.unpipelined.functions
    for rows in ROWS:
        expected, got = (stored_by(each, rows) for each in (plain, emitted))
        assert is_same(expected, got), rows
    assert len(set(expected.values())) > 1000


def test_each_iteration_reads_a_ring_of_one_slot_anew():
    comparison = op_comparison(kernel_of("read_twice"), OPTIONS)
    plan = random_plan(comparison.search, has_producer=True, seed=0)
    order = ((7, 2), (6, 1), (4, 1), (2, 2), (5, 0), (3, 2))
    plan = replace(plan, loops=(replace(plan.loops[0], order=order, slots={0: 1, 1: 3}),))
    (plain,), text = comparison.emitter.unpipelined.functions, comparison.emitter.checked_text(plan)
    assert is_same(stored_by(plain, 330), stored(text, 330))


@pytest.mark.parametrize("name", ["biased", "descriptor_and_store"])
def test_tritons_rings_are_among_those_that_are_searched(name):
    comparison = op_comparison(kernel_of(name), OPTIONS)
    assert not [*comparison.search.left_without_rings()]
    assert (
        min(map(comparison.search.lower_bound, comparison.search.setups(False)))
        < comparison.own.total
    )


@cache
def attention():
    emitter, (_, with_producer) = best_plans(kernel_of("masked"))
    return emitter, with_producer, emitter.checked_text(with_producer)


def test_the_best_schedule_of_attention_has_its_dots_in_two_stages_and_a_producer():
    _, plan, text = attention()
    (body,) = plan.loops
    dots = [
        at for name, (_, at) in zip(body.names, body.order, strict=True) if name.startswith("ttng.")
    ]
    assert sorted(dots) == [0, 1]
    assert "ttg.warp_specialize" in text and "pendings = 1" in text


def test_the_comparison_sees_a_wrong_address_and_a_lost_arrival():
    text = attention()[2]
    other_tile = text.replace("arith.muli", "arith.addi", 1)
    assert not is_same(stored(text, 330), stored(other_tile, 330))
    with pytest.raises(Deadlock):
        stored(re.sub(r".*async_copy_mbarrier_arrive.*\n", "", text, count=1), 330)


def test_the_checker_catches_each_planted_fault():
    emitter, _, text = attention()
    verdicts = list(mutants(text, emitter.rules))
    assert len({label for label, _, _ in verdicts}) >= 6
    # Nothing waits for the last release of all.
    last = max(at for at, line in enumerate(text.split("\n"), 1) if "elect.sync" in line)
    missed = {label for label, line, verdict in verdicts if verdict != "fault" and line != last}
    assert missed == ({"drop a fence"} if emitter.rules == "3.9" else set())  # it adds its own


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda body: replace(body, order=tuple((x, 0) for x, _ in body.order[::-1])), "too early"),
        (lambda body: replace(body, order=body.order[1:]), "not those of the loop"),
        (lambda body: replace(body, slots={5: 2}), "cannot have it"),
        (lambda body: replace(body, loop=1), "not those of the kernel"),
    ],
)
def test_a_damaged_plan_is_declined(damage, cause):
    emitter, plan, _ = attention()
    with pytest.raises(Declined, match=cause):
        emitter.checked_text(replace(plan, loops=tuple(map(damage, plan.loops))))


def test_a_buffer_is_filled_after_the_loop_if_its_room_gives_the_rings_a_slot():
    rings, weights = (2 * 128 + 64) * 64 * 2, 64 * 64 * 2
    options = replace(OPTIONS, smem_limit=rings + weights // 2, grid=100, trip_count=200)
    comparison = op_comparison(kernel_of("projected", options=options), options)
    (best,) = comparison.outcome(must_change=True).emitted
    assert best.plan.moves and best.plan.loops[0].slots == {0: 2, 1: 1}
    assert rings <= best.shared <= options.smem_limit
    (plain,) = comparison.emitter.unpipelined.functions
    assert all(is_same(stored_by(plain, rows), stored(best.final, rows)) for rows in ROWS)

    ((op, _),) = best.plan.moves
    past_its_reader = (op, len(list(plain.walk())) - 1)
    with pytest.raises(Declined, match="cannot be moved"):
        comparison.emitter.checked_text(replace(best.plan, moves=(past_its_reader,)))


def test_nothing_is_moved_where_the_deepest_rings_fit():
    search = op_comparison(kernel_of("projected"), replace(OPTIONS, grid=100)).search
    assert search.room.moves and not any(each.makes_room for each in search.setups(True))

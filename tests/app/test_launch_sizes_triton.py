"""The size of a launch, as worked out from a compiled kernel and its arguments."""

from types import SimpleNamespace

import pytest

from ttsolve.compiler.entrants import LaunchCall
from ttsolve.ir.target import Target
from ttsolve.live.launches import LaunchSize, LaunchSizer

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
ttir_of = pytest.importorskip("ttsolve.compiler.frontend").ttir_of


def causal(x, stride, length, BLOCK: tl.constexpr):
    for _ in range(4096):
        tl.store(x, tl.load(x) + 1)
    for at in range(0, tl.minimum(length, (tl.program_id(0) + 1) * BLOCK), BLOCK):
        tl.store(x + at * stride, 1)


def persistent(x, BLOCK: tl.constexpr, tiles, length):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        for at in range(tl.cdiv(length, BLOCK)):
            tl.store(x + tile + at, 1)


def ragged(x, offset, BLOCK: tl.constexpr):
    for at in range(tl.load(x + offset)):
        tl.store(x + at, 1)


def sizer_of(function):
    jit = triton.jit(function)
    kinds = {name: {"x": "*i32", "BLOCK": "constexpr"}.get(name, "i32") for name in jit.arg_names}
    text, _ = ttir_of(jit, kinds, {"BLOCK": 16}, Target.cuda(90), {})
    source = SimpleNamespace(signature=kinds)
    return LaunchSizer(SimpleNamespace(name="kernel", asm={"ttir": text}, src=source))


@pytest.mark.parametrize(
    ("function", "arguments", "watched", "trips"),
    [
        (causal, (0, 7, 10_000, 16), [2], 51),
        (causal, (0, 7, 0, 16), [2], 1),
        (causal, (0,), [2], None),
        (persistent, (0, 16, 10**6, 170), [2, 3], 11),
        (ragged, (0, 7, 16), [], None),
    ],
)
def test_trips_are_those_of_the_inner_loop_in_the_middle_block(function, arguments, watched, trips):
    sizer = sizer_of(function)
    assert sorted(sizer.watched.values()) == watched
    assert sizer.seen(LaunchCall((100, 2, 1), 0, arguments)).size == LaunchSize(200, trips)
    assert sizer.seen(LaunchCall((100, 0, 1), 0, arguments)) is None


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ((1, 8), (100, 31), True),
        ((1, 8), (101, 8), False),
        ((1, 8), (1, 32), False),
        ((500, 65), (10**6, 10**6), True),
        ((400, None), (10**6, None), False),
    ],
)
def test_launches_differ_by_their_waves_and_trips_until_both_are_many(one, other, alike):
    one, other = LaunchSize(*one), LaunchSize(*other)
    assert one.is_like(other, sms=100) == other.is_like(one, sms=100) == alike

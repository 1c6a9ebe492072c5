"""Finding inputs for loops whose length is no monotonic function of any one argument."""

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl

import ttsolve
from ttsolve.api import kernels_in
from ttsolve.solver.schedule.races import findings_of
from ttsolve.solver.schedule.races.coverage import Coverage
from ttsolve.solver.schedule.races.outline import Outline


@triton.jit
def diagonal_then_the_rest(keys, out, rows, columns):
    """The first loop makes a third trip only if rows and columns differ by part of a tile."""
    at, top = tl.arange(0, 64), tl.program_id(0) * 256
    tile = at[:, None] * 64 + at[None, :]
    reach = tl.minimum(top + 256, rows) + columns - rows
    last = tl.minimum(tl.cdiv(columns, 128), tl.cdiv(reach, 128))
    first = tl.maximum(tl.minimum(last, 0), (top + columns - rows) // 128)
    total, weights = tl.zeros((64, 64), tl.float32), tl.load(keys + tile)
    for block in range(first, last):
        if block > first:
            weights = tl.load(keys + tile + 4096)
        total = tl.dot(weights, tl.load(keys + block * 4096 + tile), total)
    for block in range(first):
        total = tl.dot(weights, tl.load(keys + block * 4096 + tile), total)
    tl.store(out + tile, total)


def test_a_loop_over_a_diagonal_is_covered_by_short_runs():
    types = {"keys": "*fp16:16", "out": "*fp32:16", "rows": "i32", "columns": "i32"}
    source = ttsolve.Jit(diagonal_then_the_rest, types, target="sm_90")
    (kernel,) = kernels_in([source], ttsolve.Options())
    outline = Outline(kernel.function, kernel.rules)
    runs = [trace.trips for trace in Coverage(outline).traces]
    assert max(max(trips[outline.loops[0]]) for trips in runs) == 3
    assert max(max(each) for trips in runs for each in trips.values()) < 200
    assert findings_of(kernel.function, kernel.rules) == []


@triton.jit
def two_dots(keys, out, size):
    """The wait for the second dot, which is not pipelined, also ends the first of the next trip."""
    tile = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)
    query, total = tl.load(keys + tile), tl.zeros((128, 128), tl.float32)
    for start in range(0, size, 128):
        scores = tl.dot(query, tl.load(keys + start * 128 + tile)).to(tl.float16)
        if start >= 0:
            total = tl.dot(scores, tl.load(keys + start * 256 + tile), total)
    tl.store(out + tile, total)


@pytest.mark.skipif(triton.__version__ < "3.6", reason="it peels no trip")
def test_a_trip_that_was_peeled_off_is_run_alone():
    source = ttsolve.Jit(
        two_dots, {"keys": "*fp16:16", "out": "*fp32:16", "size": "i32"}, {}, "sm_100"
    )
    (kernel,) = kernels_in([source], ttsolve.Options())
    outline = Outline(kernel.function, kernel.rules)
    (loop,) = outline.loops
    runs = [trace for trace in Coverage(outline).traces if trace.trips[loop] == {0}]
    waits = {any(x.op.name == "ttng.wait_barrier" for x in trace.events) for trace in runs}
    assert waits == {False, True}

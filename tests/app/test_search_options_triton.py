import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from triton_support import EXAMPLES, compile_gemm

import ttsolve
from ttsolve.analyses.schedule import best_options, model_of
from ttsolve.analyses.schedule.launch_options import TritonBuilder
from ttsolve.cli import main
from ttsolve.compiler.trial import LaunchOptions
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.options import Options
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule import option_search

triton = pytest.importorskip("triton")

import triton.language as tl

pytestmark = pytest.mark.slow

TILE = (64, 64, 32)


@pytest.fixture(autouse=True)
def few_builds(monkeypatch):
    monkeypatch.setattr(option_search, "MOST_BUILDS", 2)


def test_the_line_to_paste_gives_the_build_that_was_described():
    options = Options(search=("options",), gpu="h200", grid=132, deterministic=True)
    plain = compile_gemm(num_stages=1, tile=TILE)
    result = best_options(from_compiled(plain, options), options, trips=[256])
    assert result.heuristic.options == (4, 1, None)
    assert result.heuristic.shared == plain.metadata.shared
    best = result.to_paste
    assert best.options.num_stages >= 3 and result.recommended == "best"
    assert best.microseconds < result.heuristic.microseconds / 1.5
    pasted = triton.compile(plain.src, plain.metadata.target, eval(f"dict({best.line})"))
    assert pasted.metadata.shared == best.shared
    document = json.loads(json.dumps(result.to_json()))
    assert document["best"]["num_stages"] == best.options.num_stages
    assert document["paste"] == best.line


def test_options_that_overflow_are_replaced_whatever_the_gain():
    options = Options(search=("options",), gpu="h200", smem_limit=20_000, deterministic=True)
    result = best_options(from_compiled(compile_gemm(4, TILE), options), options)
    assert result.heuristic is None and result.recommended == "best"
    assert result.to_paste.shared <= 20_000


def test_without_the_compiler_it_says_so_and_the_default_adds_nothing():
    def schedule(*more):
        arguments = ["schedule", str(EXAMPLES / "ir/gemm.ttgir"), "--no-triton", *more]
        return CliRunner().invoke(main, arguments).stdout

    assert "options    skipped: it needs the Triton" in schedule("--search", "options")
    assert "options" not in json.loads(schedule("--json"))["kernels"][0]["schedule"]


def options_of(jit, types, own, **more):
    source = ttsolve.Jit(jit, types, target="sm_90", compile_options=own)
    options = Options(search=("options",), grid=132, trip_count=64, deterministic=True, **more)
    return ttsolve.analyze(source, options, only="schedule").kernels[0].schedule.options


@triton.jit
def recurrence(states, weights, count):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    states, weights = (
        tl.multiple_of(states + tile, [16, 16]),
        tl.multiple_of(weights + tile, [16, 16]),
    )
    for step in range(count):
        state, weight = tl.load(states + step * 4096), tl.load(weights + step * 4096)
        tl.store(states + (step + 1) * 4096, tl.dot(state, weight).to(tl.float16))


@pytest.mark.parametrize("num_stages", [1, 2])
def test_no_more_stages_for_a_loop_that_reads_what_it_stored(num_stages):
    types = {"states": "*fp16", "weights": "*fp16", "count": "i32"}
    result = options_of(recurrence, types, {"num_stages": num_stages})
    assert max(each.options.num_stages for each in result.builds) == num_stages
    assert {each.options.num_warps for each in result.builds} == {4}


@triton.jit
def sum_of_rows(rows, out, count):
    total = tl.zeros((8192,), tl.float32)
    for row in range(count):
        total += tl.load(rows + row * 8192 + tl.arange(0, 8192))
    tl.store(out + tl.arange(0, 8192), total)


def test_the_line_to_paste_lifts_a_cap_and_keeps_to_the_most_stages():
    types = {"rows": "*fp32", "out": "*fp32", "count": "i32"}
    result = options_of(sum_of_rows, types, {"maxnreg": 24}, max_stages=1)
    assert result.to_paste.line.endswith(", maxnreg=None")
    assert all(x.options.num_stages == 1 for x in result.builds if x.options.num_warps != 4)


@triton.jit
def sum_in_steps(rows, out, count, STAGES: tl.constexpr):
    total = tl.zeros((128,), tl.float32)
    for row in tl.range(count, num_stages=STAGES, loop_unroll_factor=2):
        total += tl.load(rows + row * 128 + tl.arange(0, 128))
    tl.store(out + tl.arange(0, 128), total)


@pytest.mark.parametrize("stages", [None, 2])
def test_only_a_num_stages_that_the_author_gave_a_loop_is_noted(stages):
    types = {"rows": "*fp32", "out": "*fp32", "count": "i32"}
    source = ttsolve.Jit(sum_in_steps, types, {"STAGES": stages}, target="sm_90")
    options = Options(search=("options",), max_stages=1, deterministic=True)
    result = ttsolve.analyze(source, options, only="schedule").kernels[0].schedule.options
    assert sum("has its own" in note for note in result.notes) == bool(stages)


def test_a_cap_that_spills_or_fewer_warps_on_an_sm_must_gain_more():
    options = Options(gpu="h200", grid=4096, deterministic=True)
    kernel = from_compiled(compile_gemm(3, TILE), options)
    setting, own = model_of(kernel.before, options).setting, LaunchOptions(4, 3)
    search = option_search.OptionSearch(TritonBuilder(kernel), own, setting)
    mine = search.run([4], Budget(options.limit), caps=False).own
    capped = replace(mine, candidate=replace(mine.candidate, options=own._replace(maxnreg=64)))
    spilling = replace(capped, binary=replace(mine.binary, spilled_bytes=8))
    emptier = replace(capped, blocks=mine.blocks - 1)

    def doubt(build, gain):
        return search.doubt_about(mine, replace(build, cycles=mine.cycles / gain))

    assert doubt(capped, 1.15) is None
    assert "spill more" in doubt(spilling, 1.15) and "fewer warps" in doubt(emptier, 1.15)
    assert doubt(spilling, 1.25) is None and doubt(emptier, 1.25) is None

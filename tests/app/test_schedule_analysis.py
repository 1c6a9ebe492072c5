import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from loop_ir import GEMM, TWO_LOADS, dot, gathered, kernel_of, load, mmav5, stored, text, wgmma

from ttsolve.analyses.schedule import analyze_schedule, model_of, ranked_plans
from ttsolve.cli import main
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import dump_gpu, find_gpu, known_gpus
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.confirm import confirmed_optimum
from ttsolve.solver.status import Limit, Status

EXAMPLES = Path(__file__).parents[2] / "examples" / "ir"
TILE = 64 * 64 * 2
INDIRECT = [gathered("a", "p"), load("b", "q"), dot("next", "a", "b")]
READ_BACK = [
    *GEMM[100][:-1],
    mmav5("done", "a_s", "b_s", keep="false"),
    "%read, %next = ttng.tmem_load %acc[%done] : !M -> !R",
]


def analysed(lines, **options):
    return analyze_schedule(*kernel_of(lines, **options))


def run(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--no-triton"])


@pytest.mark.parametrize(
    ("lines", "sm"),
    [(GEMM[80], 80), (INDIRECT, 80), (GEMM[90], 90), (GEMM[100], 100), (READ_BACK, 100)],
)
@pytest.mark.parametrize("tiles", [4, 7, 20])
def test_the_optimum_of_real_ir_equals_brute_force_over_tritons_rules(lines, sm, tiles):
    kernel, options = kernel_of(lines, sm, max_stages=4, smem_limit=tiles * TILE + 64)
    model = model_of(kernel, options)
    (space,), totals = model.spaces, []
    for values in itertools.product(*(choice.values for choice in space.choices)):
        scored = score(model.problem, (values,), *model.footprint.totals((values,)))
        if not any(rule in scored.broken for rule in (each.reason for each in space.forbidden)):
            # The model's own stage rules must say what Triton's scheduler says.
            assert bool(scored.broken) == bool(space.objection(values)), values
        totals += [scored.total] if scored.allowed else []
    result = analyze_schedule(kernel, options)
    assert (result.status, result.best, result.bound) == (Status.OPTIMAL, min(totals), min(totals))
    assert result.loops[0].best.stages <= 4


@pytest.mark.parametrize("sm", [80, 90, 100])
def test_a_schedules_cost_does_not_depend_on_the_others_on_offer(sm):
    costs = {analysed(GEMM[sm], sm=sm, num_stages=1, max_stages=n).heuristic for n in (1, 2, 6)}
    assert len(costs) == 1


def test_ir_without_a_target_or_an_instruction_shape_is_still_scheduled():
    bare = text(GEMM[100], 100).replace(', ttg.target = "cuda:100"', "")
    old = text(GEMM[80]).replace(", instrShape = [16, 8]", "")
    for source, gpu in ((bare, "B200"), (old, "A100")):
        (kernel,) = kernels_of(parse_module(source), options := Options(use_triton=False))
        assert (kernel.gpu.name, analyze_schedule(kernel, options).status) == (gpu, Status.OPTIMAL)


def test_an_overflowing_schedule_is_replaced_by_one_that_fits():
    result = analysed(GEMM[90], sm=90, num_stages=4, smem_limit=7 * TILE)
    own, best = result.loops[0].heuristic, result.loops[0].best
    assert (own.shared, own.fits, own.slots) == (8 * TILE, False, (4, 4))
    assert best.fits and best.estimated and sum(best.slots) * TILE == best.shared
    assert result.recommended == "best"
    (plan,) = result.plans()
    assert tuple(plan.latencies.values()) == best.load_latencies


def test_when_nothing_fits_the_buffers_to_blame_are_named():
    result = analysed(GEMM[90], sm=90, smem_limit=TILE + 100)
    assert (result.status, result.loops[0].best, result.plans()) == (Status.INFEASIBLE, None, [])
    assert f"{TILE - 100:,} must go" in result.conflict[0]
    assert sum("ttg.local_alloc" in line for line in result.conflict) == 2


def test_a_gain_within_the_models_error_is_not_recommended(tmp_path):
    advice = []
    for error in (0.0, 9.0):
        path = tmp_path / f"{error}.toml"
        path.write_text(dump_gpu(replace(find_gpu("h200"), model_error=error)))
        result = analysed(GEMM[90], sm=90, num_stages=1, max_stages=4, grid=1, gpu=str(path))
        assert result.best < result.heuristic and result.plans("best")
        advice.append((result.recommended, bool(result.plans())))
    assert advice == [("best", True), ("heuristic", False)]


@pytest.mark.parametrize(
    ("write", "free"),
    [
        ("tt.store %r, %b : !P", [True, True]),
        ("tt.store %p, %b : !P", [False, True]),
        ('"mystery.op"() : () -> ()', [False, False]),
    ],
)
def test_a_load_is_not_moved_ahead_of_a_write_that_it_may_read(write, free):
    result = analysed([*GEMM[80], write], num_stages=1, max_stages=4, grid=1)
    assert [load.held is None for load in result.loops[0].loads] == free
    space = model_of(*kernel_of([*GEMM[80], write], num_stages=1, max_stages=4)).spaces[0]
    assert [max(options) > 0 for options in space.options.values()] == free


def test_a_race_in_tritons_own_schedule_is_reported_and_never_proposed():
    lines = [*TWO_LOADS, "%twice = arith.addf %a, %a : !T", stored("a"), stored("b")]
    kernel, options = kernel_of([*lines, wgmma("next", "a_s", "b_s")], 90)
    (fault,) = analyze_schedule(kernel, options).faults
    assert (fault.kind, "is refilled while" in fault.message) == ("race", True)
    ranked = ranked_plans(kernel, options, 9)
    assert len(ranked) == 3
    assert not any(plan.latencies.get(0) for (plan,) in ranked)


def test_a_winner_that_really_overflows_gives_way_to_the_next():
    model = model_of(*kernel_of(GEMM[90], 90, num_stages=1, max_stages=4, grid=1))
    first = confirmed_optimum(model, model.footprint.totals, Limit())

    def measure(schedule):
        return (10**6, 0) if schedule == first.schedule else model.footprint.totals(schedule)

    second = confirmed_optimum(model, measure, Limit())
    assert second.schedule != first.schedule and second.score.fits
    assert second.status is Status.OPTIMAL and second.score.total >= first.score.total


def test_a_schedule_that_really_fits_is_found_although_none_is_estimated_to():
    model = model_of(*kernel_of(GEMM[90], 90, smem_limit=TILE))
    only = ((0, 1, 1),)
    found = confirmed_optimum(model, lambda each: (TILE if each == only else 9 * TILE, 0), Limit())
    assert (found.schedule, found.score.fits) == (only, True)


def test_equal_conversions_of_one_value_share_a_buffer():
    lines = [*TWO_LOADS, dot("first", "a", "b"), dot("next", "a", "b", "first")]
    assert analysed(lines, num_stages=1).loops[0].heuristic.shared == 2 * TILE


def test_a_warp_specialised_loop_chooses_one_depth_for_all_rings():
    tma = "tt.descriptor_load %desc[%i, %i] : !tt.tensordesc<tensor<64x64xf16, #tile>> -> !T"
    lines = [f"%a = {tma}", f"%b = {tma}", *GEMM[100][2:]]
    result = analysed(
        lines, sm=100, attrs="{tt.warp_specialize}", num_stages=6, smem_limit=7 * TILE
    )
    assert result.loops[0].heuristic.slots == (6, 6)
    assert result.loops[0].best.slots == (result.plans()[0].num_stages,) * 2
    assert result.loops[0].best.shared <= 7 * TILE


def test_loops_are_listed_in_program_order_with_reasons_for_those_skipped():
    result = analysed(["%next = scf.for %j = %c0 to %n step %c1 iter_args(%inner = %carried) -> (!C) : i32 {", *TWO_LOADS, dot("sum", "a", "b", "inner"), "scf.yield %sum : !C }"])  # fmt: skip
    outer, inner = result.loops
    assert (outer.status, outer.heuristic.load_latencies) == (Status.SKIPPED, ())
    assert "innermost" in outer.reason
    assert (inner.status, inner.heuristic.load_latencies) == (Status.OPTIMAL, (2, 2))


@pytest.mark.parametrize("form", ["latencies", "stages"])
def test_written_ir_is_read_back_as_the_best_schedule(tmp_path, form):
    source, written = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(text(GEMM[90], 90))
    limits = ["--num-stages", 4, "--smem-limit", 7 * TILE, "--json"]
    first = json.loads(run("schedule", source, *limits, "-o", written, "--form", form).stdout)
    second = json.loads(run("schedule", written, *limits).stdout)
    best, own = (
        first["kernels"][0]["loops"][0]["best"],
        second["kernels"][0]["loops"][0]["heuristic"],
    )
    assert own == best | {"read_from": "compiled"}
    assert ("loop.stage" in written.read_text()) == (form == "stages")


def test_the_curve_falls_and_marks_tritons_choices():
    curve = analysed(GEMM[90], sm=90, max_stages=4, grid=1, curve=True).curve
    own = [point for point in curve if point.num_stages]
    assert [(point.num_stages, point.shared // TILE) for point in own] == [
        (1, 2),
        (2, 4),
        (3, 6),
        (4, 8),
    ]
    cycles = [
        point.cycles for point in sorted(set(curve) - set(own), key=lambda point: point.shared)
    ]
    assert cycles == sorted(set(cycles), reverse=True) and len(cycles) > 2


def test_a_bad_file_gets_its_line_and_the_others_still_run(tmp_path):
    (tmp_path / "bad.mlir").write_text(
        "module {\n  tt.func @f() {\n    tt.return %gone : i32\n  }\n}\n"
    )
    (tmp_path / "good.mlir").write_text(text(GEMM[80]))
    for jobs in (1, 2):
        result = run("analyze", tmp_path, "--json", "--jobs", jobs)
        document = json.loads(result.stdout)
        assert result.exit_code == 2
        assert "bad.mlir:3: the value %gone is not defined" in result.stderr
        assert [error["line"] for error in document["errors"]] == [3]
        (kernel,) = document["kernels"]
        assert {"loops", "shared", "tmem", "axis"} <= kernel.keys()


def test_the_main_job_runs_on_the_examples():
    result = run("analyze", EXAMPLES)
    assert result.exit_code == 0, result.stderr
    lines = result.stdout.splitlines()
    assert "wide_gemm" in lines[0] and lines[2].split() == "fix ttsolve run --apply SCRIPT".split()
    assert lines[-1].startswith("9 kernels: 2 too large") and len(lines) < 60
    assert sum("nothing to fix on H200" in line for line in lines) == 5


def test_other_options_do_not_reuse_the_totals_of_the_compiled_kernel():
    document = json.loads(
        run("schedule", EXAMPLES / "gemm.ttgir", "--num-stages", 2, "--json").stdout
    )
    own = document["kernels"][0]["loops"][0]["heuristic"]
    assert (own["shared"], own["estimated"]) == (65536, True)


def test_every_architecture_has_a_model_that_reads_back(tmp_path):
    assert {gpu.capability for gpu in known_gpus()} == {70, 75, 80, 86, 89, 90, 100, 120}
    for gpu in known_gpus():
        (path := tmp_path / "gpu.toml").write_text(dump_gpu(gpu))
        assert find_gpu(str(path)) == gpu


@pytest.mark.parametrize(
    ("change", "cause"),
    [(("sms = 132", "sms = 0"), "'sms' must be"), (("sms = 132", ""), "'sms' is missing"), (("sms", "smz"), "unknown key"), (("format = 1", "format = 9"), "version 9")],
)  # fmt: skip
def test_a_bad_gpu_file_names_the_cause(tmp_path, change, cause):
    (path := tmp_path / "gpu.toml").write_text(dump_gpu(find_gpu("h200")).replace(*change))
    with pytest.raises(InputError, match=cause):
        find_gpu(str(path))

"""Every name of 042c408's `__all__`, with the arguments and fields that its docs/api.md lists.

Those that need the compiler are in test_released_triton.py.
"""

import json
import re
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import pytest
from released_support import BY_HAND, COMMANDS, PLAIN_PACKING, SWEEP, flags, keys_of, run

import ttsolve

ALONE = ttsolve.Options(use_triton=False)


def listed(name):
    return set(Path("written", name).read_text().splitlines())


def fields(value, names):
    return attrgetter(*names.split())(value)


def test_every_name_is_still_public_and_used_here():
    tests = "".join(path.read_text() for path in Path().glob("test_*.py"))
    assert listed("names.txt") <= set(ttsolve.__all__)
    assert listed("names.txt") <= set(re.findall(r"ttsolve\.(\w+)", tests))


def test_every_flag_is_still_there():
    assert listed("flags.txt") - flags() == set()


@pytest.mark.parametrize("command", sorted({line.split()[0] for line in COMMANDS}))
def test_a_command_exits_as_it_did_and_writes_every_key(command):
    keys = set()
    for line, status in COMMANDS.items():
        if line.startswith(command):
            result = run(line)
            assert result.exit_code == status, line
            keys |= keys_of(line, result.stdout)
    assert {key for key in listed("keys.txt") if key.startswith(command)} - keys == set()


def test_the_commands_that_write_files():
    options = "--num-stages 3 --max-stages 3 --smem-limit 99999 --gpu h100 --trip-count 8 --grid 9"
    assert run(f"{SWEEP} {options} --time-limit 5 --jobs 1 --output new.csv").exit_code == 0
    header = Path("written/sweep.csv").read_text().splitlines()[0].split(",")
    assert set(header) <= set(Path("new.csv").read_text().splitlines()[0].split(","))
    assert (
        run(f"export inputs/gemm.ttgir {options} --no-triton -o out --format json").exit_code == 0
    )
    assert {path.name for path in Path("out").iterdir()} >= {
        "gemm.schedule.json",
        "gemm.shared.json",
    }
    assert run("calibrate --base nothing --output mine.toml").exit_code == 2


def test_analyze():
    options = ttsolve.Options(
        rules="3.9", num_stages=3, max_stages=3, gpu="h100", smem_limit=200_000, trip_count=8,
        grid=64, time_limit=20, curve=True, value=None, claim=None, strongest=False, smtlib=None,
        use_triton=False, reorder=False, deterministic=True, scratch_size=lambda op, size: size,
    )  # fmt: skip
    sources = ["inputs/gemm.ttgir", Path("inputs/movable.ttgir").read_text(), Path("gone.ttgir")]
    report = ttsolve.analyze(source=sources, options=options, only=("schedule", "memory"), jobs=1)
    gemm, movable = report.kernels
    assert isinstance(report, ttsolve.Report) and isinstance(gemm, ttsolve.KernelReport)
    assert fields(gemm, "file name target rules num_stages gpu.name notes errors axis") == (
        ("inputs/gemm.ttgir", "gemm", "cuda:90", "3.9", 3, "H100", (), (), None)
    )
    (error,) = report.errors
    assert isinstance(error, ttsolve.InputError) and error.cause in str(error)
    assert (error.file, error.line) == ("gone.ttgir", None)

    found = gemm.schedule
    assert (found.status, found.reason, found.bound) == ("optimal", None, found.best)
    assert found.gap == (found.heuristic - found.best) / found.best
    assert found.recommended in ("heuristic", "best") and found.curve
    names = "load_latencies stages shared tmem fits cycles blocks"
    assert fields(found.loops[0].heuristic, names)[:5] == ((2, 2), 3, 98304, 0, True)
    assert min(fields(found.loops[0].best, names)[5:]) > 0

    names = "status heuristic best bound gap fits estimated"
    assert fields(gemm.memory.shared, names) == ("optimal", 98304, 98304, 98304, 0, True, True)
    assert fields(movable.memory.tmem, names) == ("optimal", 128, 128, 128, 0, False, True)
    assert ttsolve.pack(gemm.memory.shared.problem).value == 98304 and gemm.memory.tmem is None

    assert json.loads(json.dumps(report.to_json()))["schema"] == 1
    assert report.to_json()["kernels"][0] == gemm.to_json()
    report.save_html(path="page.html")
    shown = [view(each) for each in (report, gemm) for view in (str, type(each)._repr_html_)]
    assert all("gemm" in text for text in (*shown, Path("page.html").read_text(encoding="utf-8")))


def test_axis_claims():
    options = replace(ALONE, value="%a1_1", claim='{"contiguity": [4]}', smtlib="queries")
    found = ttsolve.analyze("inputs/divided.ttgir", options, only="axis").kernels[0].axis
    (claim,) = found.claims
    assert fields(claim, "value verdict overflow_only") == ("%a1_1", "refuted", False)
    assert (str(claim.source), claim.to_json()["verdict"]) == ("k.py:2", "refuted")
    assert (list(found.faults), list(found.undecided)) == ([claim], [])
    assert list(Path("queries").glob("*.smt2"))


def test_axis_info():
    axis = ttsolve.Axis(contiguity=1, divisibility=16, constancy=2)
    info = ttsolve.AxisInfo(contiguity=(1,), divisibility=(16,), constancy=(2,), constant=None)
    assert (list(info.axes), ttsolve.AxisInfo.from_axes(axes=[axis])) == ([axis], info)
    assert (axis.common_divisor, ttsolve.Axis()) == (16, ttsolve.Axis(1, 1, 1))


def test_check():
    given = {"options": ALONE, "only": "memory", "max_gap": {"shared": 1}, "strict": False}
    verdict = ttsolve.check(source="inputs/overlap.ttgir", baseline=None, jobs=1, **given)
    assert isinstance(verdict, ttsolve.Verdict) and isinstance(verdict.report, ttsolve.Report)
    assert isinstance(verdict.report.kernels[0], ttsolve.KernelReport)
    assert (verdict.passed, verdict.outcome, verdict.to_json()["outcome"]) == (
        False,
        *["failed"] * 2,
    )
    with pytest.raises(AssertionError, match="overlaps"):
        ttsolve.assert_passes(source="inputs/overlap.ttgir", **given)
    assert ttsolve.check("inputs/overlap.ttgir", write_baseline="new.json", **given).passed
    assert ttsolve.assert_passes("inputs/overlap.ttgir", baseline="new.json", **given).passed


def test_limits_and_statuses():
    assert ttsolve.Limit() == ttsolve.Limit(seconds=10, deterministic=False)
    for name in ("OPTIMAL", "FEASIBLE", "INFEASIBLE", "TIMEOUT", "SKIPPED"):
        assert ttsolve.Status[name] == name.lower()


def test_the_schedule_problem_of_a_kernel():
    ((file, name, problem, heuristic),) = ttsolve.schedule_problems("inputs/gemm.ttgir", ALONE)
    assert (file, name, heuristic) == ("inputs/gemm.ttgir", "gemm", ((0, 2, 2),))
    assert isinstance(problem, ttsolve.ScheduleProblem)
    assert (problem.shared_limit, problem.tmem_limit, problem.loops[0].trips > 0) == (
        232448,
        0,
        True,
    )
    for choice, value in zip(problem.loops[0].choices, heuristic[0], strict=True):
        assert choice.name and value in choice.values
    compared = ttsolve.compare_schedule(problem=problem, heuristic=heuristic, limit=None)
    assert compared.gap >= 0 and compared.best.score.total <= compared.heuristic.total
    tight = ttsolve.compare_schedule(replace(problem, shared_limit=90_000), lambda _: heuristic)
    assert (tight.gap, tight.heuristic.fits, tight.best.score.fits) == (None, False, True)


def test_a_loop_by_hand():
    load = ttsolve.Operation(
        name="load", unit="copy", cycles=50, latency=900, bytes=8, slots=(1, 2, 3, 4)
    )
    dot = ttsolve.Operation("dot", "tensor cores", 400, needs=["load", ("dot", 1)])
    problem = ttsolve.loop_problem(operations=[load, dot], shared_limit=32, trips=10)
    found = ttsolve.solve_schedule(problem=problem, limit=ttsolve.Limit(20))
    assert (found.status, found.schedule, found.bound) == ("optimal", ((4,),), 4000)
    assert fields(found.score, "total cycles shared tmem blocks fits broken allowed") == (
        (4000, (400,), 32, 0, 1, True, [], True)
    )

    def two_or_three(it):
        model, loop = it.model, it.loops[0]
        is_two, most = model.new_bool_var("two"), model.new_int_var(0, 9, "most")
        model.add(is_two == loop.picks[0][2])
        model.add_bool_or([is_two, loop.picks[0][3]])
        model.add_max_equality(most, [loop.value_of(0), 1])
        model.add(it.cycles[0] + it.tmem <= it.total)

    found = ttsolve.solve_schedule(problem, objective=lambda it: it.shared, constrain=two_or_three)
    assert found.schedule == ((2,),)


def test_packing():
    gap = ttsolve.Gap(live=range(2, 4), window=range(0))
    long = ttsolve.Buffer(name="long", live=range(9), size=8, alignment=4, gaps=(gap,))
    buffers = (long, ttsolve.Buffer("brief", range(2, 4), 4))
    problem = ttsolve.PackingProblem(buffers=buffers, conflicts=(), capacity=None)
    start, limit = ttsolve.Packing(offsets=(0, 8), halves=()), ttsolve.Limit()
    found = ttsolve.pack(problem=problem, limit=limit, start=start, minimize=True)
    assert (found.status, found.value, found.bound, found.packing.offsets[0]) == (
        "optimal",
        8,
        8,
        0,
    )

    def apart(it):
        it.model.add(it.offsets[1] >= it.offsets[0] + 8)
        it.model.add(it.total <= 12)

    assert ttsolve.pack(problem, limit, constrain=apart).value == 12
    for heuristic in (lambda _: [0, 8], lambda _: start):
        compared = ttsolve.compare_packing(problem=problem, heuristic=heuristic, limit=limit)
        assert (compared.heuristic, compared.best.value, compared.gap) == (12, 8, 0.5)


@pytest.mark.parametrize("problem", [BY_HAND, PLAIN_PACKING], ids=["schedule", "packing"])
def test_files_and_other_solvers(problem):
    ttsolve.save_problem(path="problem.json", problem=problem)
    assert ttsolve.load_problem(path="problem.json") == problem
    assert "objective" in ttsolve.export_model(problem=problem)
    assert "(minimize" in ttsolve.export_model(problem, form="smtlib")

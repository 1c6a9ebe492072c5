"""Files that 042c408 wrote open whole."""

import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
from released_support import BY_HAND, CHECK, FULL_PACKING, SWEEP, run

import ttsolve

ALONE = ttsolve.Options(use_triton=False)


def test_a_baseline_accepts_its_findings_and_gaps():
    result = run(f"{CHECK} --baseline written/baseline.json --json")
    kernels = json.loads(result.stdout)["kernels"]
    checks = {
        (Path(kernel["file"]).name, check["kind"], check["against"]): check
        for kernel in kernels
        for check in kernel["checks"]
        if check["outcome"] != "reported"
    }
    assert result.exit_code == 0
    assert checks["gemm.ttgir", "shared", "baseline"]["reference"] == 98304
    assert checks["movable.ttgir", "tmem", "baseline"]["reference"] == 128
    assert checks["gemm.ttgir", "pipelining", "baseline"]["outcome"] == "passed"
    assert checks["gemm.ttgir", "cycles", "optimum"]["outcome"] == "accepted"
    assert checks["overlap.ttgir", "fault", "truth"]["outcome"] == "accepted"
    assert checks["divided.ttgir", "axis", "truth"]["outcome"] == "accepted"


def test_a_baseline_still_catches_what_is_worse():
    Path("edited/divided.ttgir").replace("inputs/divided.ttgir")
    verdict = ttsolve.check("inputs/divided.ttgir", ALONE, baseline="written/baseline.json")
    failed = [
        c["kind"] for c in verdict.to_json()["kernels"][0]["checks"] if c["outcome"] == "failed"
    ]
    assert "width" in failed


def test_a_baseline_loses_nothing_when_another_kernel_is_added():
    path = Path("written/baseline.json")
    before = json.loads(path.read_text())["kernels"]
    ttsolve.check("edited/movable.ttgir", ALONE, only="memory", write_baseline=path)
    after = json.loads(path.read_text())["kernels"]
    assert [entry for entry in after if "edited" not in entry["path"]] == before


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("packing.json", FULL_PACKING),
        ("packing.csv", replace(FULL_PACKING, capacity=None, steps=())),
    ],
)
def test_a_packing_problem_is_read_as_it_was_built(name, problem):
    assert ttsolve.load_problem(f"written/{name}") == problem


@pytest.mark.parametrize(
    ("name", "schedule", "total"),
    [("by_hand.json", ((3,),), 4500), ("gemm.schedule.json", ((0, 2, 2),), 25696)],
)
def test_a_schedule_problem_has_the_optimum_that_it_had(name, schedule, total):
    found = ttsolve.solve_schedule(ttsolve.load_problem(f"written/{name}"))
    assert (found.status, found.schedule, found.score.total) == ("optimal", schedule, total)


def test_a_loop_by_hand_means_what_its_file_means():
    stored = ttsolve.load_problem("written/by_hand.json")
    assert ttsolve.solve_schedule(BY_HAND).score == ttsolve.solve_schedule(stored).score


@pytest.mark.parametrize(
    "name", ["by_hand.json", "gemm.schedule.json", "packing.json", "packing.csv"]
)
def test_a_problem_is_saved_again_whole(name):
    problem = ttsolve.load_problem(f"written/{name}")
    ttsolve.save_problem(name, problem)
    assert ttsolve.load_problem(name) == problem


@pytest.mark.parametrize("name", ["sweep.csv", "sweep.jsonl"])
def test_a_sweep_that_was_killed_is_resumed(name):
    path = Path("written", name)
    *whole, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(whole) + last[:40])
    result = run(f"{SWEEP} -o {path.as_posix()}")
    lines = path.read_bytes().splitlines(keepends=True)
    assert (result.exit_code, lines[: len(whole)]) == (0, whole)
    if version("ttsolve") == "0.1.0":
        assert "4 points, 3 done before" in result.stdout
        assert lines[len(whole) :][0][:40] == last[:40] and len(lines) == len(whole) + 1
    else:  # a point is new if the version of ttsolve is
        assert "4 points, 3 more in the file" in result.stdout


def test_a_gpu_file_keeps_every_figure():
    options = replace(ALONE, gpu="written/gpu.toml")
    (kernel,) = ttsolve.analyze("inputs/gemm.ttgir", options, only="schedule").kernels
    assert (kernel.gpu.name, kernel.schedule.status) == ("mine", "optimal")
    figures = dict(line.split(" = ") for line in Path(options.gpu).read_text().splitlines()[1:])
    assert {key: json.dumps(getattr(kernel.gpu, key)) for key in figures} == figures

"""A gap is that of the search that was asked for."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from gate_ir import EXAMPLES, example, run, write

import ttsolve
from ttsolve.analyses.schedule.options_result import OptionsBuild, OptionsResult
from ttsolve.gate.gaps import gap_checks
from ttsolve.gate.snapshot import GapRecord
from ttsolve.solver.schedule.option_search import LaunchOptions

BOUND = "--only=schedule", "--max-gap=cycles=0", "--time-limit=0.2"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def report():
    options = ttsolve.Options(use_triton=False, max_stages=6)
    return ttsolve.analyze(EXAMPLES / "attention.ttgir", options, only="schedule").kernels[0]


def checks(report, limit, accepted=None, **changed):
    report = replace(report, schedule=replace(report.schedule, **changed))
    return {one.kind: one for one in gap_checks(report, {"cycles": limit}, accepted or {})}


def test_tritons_cycles_are_compared_across_searches_and_an_accepted_gap_is_not():
    arguments = "check", example("gemm.ttgir", "k.ttgir"), *BOUND
    run(*arguments, "--search=ops", "--write-baseline=b.json")
    document = json.loads(Path("b.json").read_text())
    document["kernels"][0]["accepted_gaps"] = {"cycles": {"heuristic": 9, "best": 1}}
    write("b.json", json.dumps(document))
    output = run(*arguments, "--baseline=b.json", "--verbose", "--max-stages=6").stdout
    assert "cycles, as before" in output and "failed    cycles gap" in output
    assert "written with --search ops, and this run has --search latencies --max-stages 6" in output


def test_a_search_that_could_not_run_is_no_pass():
    write("pyproject.toml", '[tool.ttsolve.check]\nsearch = "options"\nstrict = true\n')
    result = run(
        "check", example("gemm.ttgir", "k.ttgir"), "--only=schedule", "--max-gap=cycles=99"
    )
    assert (result.exit_code, "options were not searched" in result.stdout) == (3, True)


def test_a_gap_in_latencies_can_fail_a_wider_search_but_not_pass_it(report):
    outcomes = [checks(report, bound, not_emitted="why")["cycles"].outcome for bound in (1, 99)]
    assert outcomes == ["failed", "skipped"]


def test_a_loop_whose_ops_were_not_searched_keeps_its_gap_in_latencies(report):
    own = report.schedule.heuristic
    wider = {"search": "ops", "best": own, "bound": own, "of_latencies": report.schedule}
    assert [checks(report, n, **wider)["cycles"].outcome for n in (1, 99)] == ["failed", "skipped"]


def test_other_launch_options_can_show_a_gap_but_not_that_there_is_none(report):
    figures = dict.fromkeys(
        ("plans", "shared", "registers", "spilled_bytes", "serialised", "blocks"), 0
    )
    own, best = (
        OptionsBuild(options=LaunchOptions(warps, 3), microseconds=time, doubt=None, **figures)
        for warps, time in ((4, 120), (8, 100))
    )
    found = OptionsResult(own=own.options, heuristic=own, builds=(best, own))
    failed = checks(report, 10, options=found)["launch"]
    assert (failed.outcome, "num_warps=8" in failed.message) == ("failed", True)
    assert checks(report, 30, options=found)["launch"].outcome == "reported"
    accepted = {"launch": GapRecord(failed.value, failed.reference)}
    assert checks(report, 10, accepted, options=found)["launch"].outcome == "accepted"

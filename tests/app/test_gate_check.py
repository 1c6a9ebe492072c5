import json
import math
import random
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from gate_ir import EXAMPLES, buffers, example, loads, module, run, tensor_memory, write

from ttsolve.gate.api import assert_passes, check
from ttsolve.gate.gaps import Standing, judge_gap
from ttsolve.gate.snapshot import GapRecord
from ttsolve.gate.verdict import Outcome
from ttsolve.options import Options
from ttsolve.solver.status import Status

WASTEFUL = buffers(1024, 1024, offsets=(0, 2048))  # 50% over the optimum
ALONE = Options(use_triton=False)


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("bound", "status"),
    [([], 0), (["50"], 0), (["49.9"], 1), (["49%"], 1), (["tmem=0"], 0), (["shared=50", "0"], 0)],
)
def test_a_gap_fails_only_over_its_bound(bound, status):
    result = run("check", write("k.ttgir", WASTEFUL), *(f"--max-gap={one}" for one in bound))
    assert result.exit_code == status
    assert "50.0% over the optimum" in result.stdout or bound


@pytest.mark.parametrize("bound", ["-1", "nan", "five", "speed=5"])
def test_a_bad_bound_is_a_usage_error(bound):
    assert run("check", write("k.ttgir", WASTEFUL), f"--max-gap={bound}").exit_code == 2


def test_a_verdict_holds_wherever_the_optimum_lies():
    rng, seen = random.Random(1), set()
    for _ in range(2000):
        bound, best, own = sorted(rng.randint(1, 30) for _ in range(3))
        limit = rng.choice([0, 10, 25, 100])
        within = {own * 100 <= optimum * (100 + limit) for optimum in range(bound, best + 1)}
        proved = Outcome.PASSED if within == {True} else Outcome.FAILED
        outcome, _ = judge_gap(Standing("shared", own, best, bound, Status.FEASIBLE), limit, None)
        assert outcome is (Outcome.UNDECIDED if len(within) == 2 else proved)
        seen.add(outcome)
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("best", "bound", "status", "fits", "accepted", "outcome"),
    [
        (None, 0, Status.TIMEOUT, True, None, Outcome.UNDECIDED),
        (None, 0, Status.TIMEOUT, False, None, Outcome.UNDECIDED),
        (None, 0, Status.INFEASIBLE, False, None, Outcome.REPORTED),
        (200, 200, Status.OPTIMAL, False, None, Outcome.FAILED),
        (200, 200, Status.OPTIMAL, False, GapRecord(150, None), Outcome.ACCEPTED),
        (200, 200, Status.OPTIMAL, False, GapRecord(150, 100), Outcome.FAILED),
        (100, 100, Status.OPTIMAL, True, GapRecord(150, None), Outcome.FAILED),
        (100, 100, Status.OPTIMAL, True, GapRecord(300, 200), Outcome.ACCEPTED),
        (100, 100, Status.OPTIMAL, True, GapRecord(140, 100), Outcome.FAILED),
        (100, 50, Status.FEASIBLE, True, GapRecord(150, 100), Outcome.ACCEPTED),
        (100, 50, Status.FEASIBLE, True, GapRecord(160, 100), Outcome.UNDECIDED),
    ],
)
def test_unproved_unfitting_and_accepted_gaps(best, bound, status, fits, accepted, outcome):
    standing = Standing("cycles", 150, best, bound, status, fits)
    assert judge_gap(standing, 5, accepted)[0] is outcome


def test_a_schedule_that_does_not_fit_fails_only_under_a_bound():
    arguments = ["check", EXAMPLES / "gated_gemm.ttgir", "--only", "schedule"]
    assert run(*arguments).exit_code == 0
    result = run(*arguments, "--max-gap", 10_000)
    assert (result.exit_code, "does not fit" in result.stdout) == (1, True)


def test_running_out_of_time_is_no_pass():
    file = EXAMPLES / "deep_gemm.ttgir"
    assert run("check", file, "--only=schedule", "--max-gap=5", "--time-limit=1e-9").exit_code == 3


def test_a_false_claim_fails_without_any_bound():
    assert run("check", write("sound.ttgir", loads(1))).exit_code == 0
    result = run("check", write("k.ttgir", loads(4)))
    assert (result.exit_code, "k.py:1" in result.stdout) == (1, True)
    assert run("check", "k.ttgir", "--only", "memory").exit_code == 0


def test_a_claim_that_only_overflow_breaks_passes():
    body = """%range = tt.make_range {start = 0 : i32, end = 8 : i32} : tensor<8xi32>
    %ns = tt.splat %n : i32 -> tensor<8xi32>
    %sum = arith.addi %ns, %range : tensor<8xi32>
    %wide = arith.extsi %sum : tensor<8xi32> to tensor<8xi64>"""
    verdict = check(module(body, arguments="%n: i32"), ALONE, only="axis")
    assert any(claim.overflow_only for claim in verdict.report.kernels[0].axis.claims)
    assert verdict.passed


def test_overlapping_buffers_fail():
    result = run("check", write("k.ttgir", buffers(1024, 1024, offsets=(0, 512))))
    assert (result.exit_code, "overlaps" in result.stdout) == (1, True)


def test_a_bound_that_cannot_be_checked_in_this_form():
    paths = example("gemm.ttir", "early.ttir"), example("gemm.ttgir", "alone.ttgir")
    result = run("check", *paths, "--max-gap=5", "--only=schedule")
    assert (result.exit_code, "TTIR has no layouts" in result.stdout) == (0, True)
    assert run("check", *paths, "--max-gap=5", "--only=schedule", "--strict").exit_code == 3
    assert run("check", "early.ttir", "--max-gap=5", "--only=schedule").exit_code == 3
    assert run("check", write("no_loop.ttgir", WASTEFUL), "--max-gap=cycles=5").exit_code == 0


def test_bad_input_outranks_a_failure_and_stops_nothing():
    write("ir/a.ttgir", "tt.func (")
    write("ir/b.ttgir", WASTEFUL)
    result = run("check", "ir", "--max-gap=0", "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["outcome"], len(document["errors"])) == (2, "error", 1)
    (kernel,) = document["kernels"]
    assert (kernel["outcome"], kernel["shared"]["best"]) == ("failed", 2048)


def test_jobs_change_nothing():
    for at in range(3):
        write(f"ir/{at}.ttgir", buffers(1024, 1024, offsets=(0, 1024 << at)))
    results = [run("check", "ir", "--max-gap=60", "--only=memory", "-v", "-j", n) for n in (1, 2)]
    assert results[0].stdout == results[1].stdout
    assert [result.exit_code for result in results] == [1, 1]


SETTINGS = """
[tool.ttsolve.check]
max-gap = { shared = 10 }
[[tool.ttsolve.check.kernels]]
name = "legacy_*"
max-gap = 60
[[tool.ttsolve.check.kernels]]
path = "ir/third_party"
max-gap = { shared = inf }
"""


def test_bounds_for_single_kernels_from_any_directory(tmp_path, monkeypatch):
    write("project/pyproject.toml", "\ufeff" + SETTINGS.replace("\n", "\r\n"))
    write("project/ir/a.ttgir", WASTEFUL)
    write("project/ir/b.ttgir", WASTEFUL.replace("@kernel", "@legacy_one"))
    write("project/ir/third_party/c.ttgir", WASTEFUL)
    for folder, path in ((".", "project/ir"), ("project/ir", "."), ("project", "ir")):
        monkeypatch.chdir(tmp_path / folder)
        outcomes = [kernel.outcome.value for kernel in check(path, ALONE, only="memory").kernels]
        assert outcomes == ["failed", "passed", "passed"]
    assert run("check", "ir", "--max-gap=50").exit_code == 0
    assert check("ir", ALONE, only="memory", max_gap=math.inf).passed


def test_options_in_the_settings_yield_to_the_command_line():
    write("pyproject.toml", '[tool.ttsolve.check]\ngpu = "h100"\nrules = "3.6"')
    result = run("check", write("k.ttgir", WASTEFUL), "--json", "--rules=3.9")
    (kernel,) = json.loads(result.stdout)["kernels"]
    assert (kernel["gpu"]["name"], kernel["rules"]) == ("H100", "3.9")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("max_gap = 5", "unknown key 'max_gap'"),
        ('max-gap = "5"', "percentage"),
        ("max-gap = {smem = 5}", "not 'smem'"),
        ("rules = 3.9", "check.rules' must be one of"),
        ("num-stages = 99", "from 0 to 32"),
        ("kernels = {}", "list"),
        ("kernels = [{name = 'a'}]", "percentage"),
        ("max-gap = ", "line 2"),
    ],
)
def test_bad_settings_are_named(table, cause):
    write("pyproject.toml", f"[tool.ttsolve.check]\n{table}\n")
    result = run("check", write("k.ttgir", WASTEFUL))
    assert result.exit_code == 2
    assert cause in result.stderr and "pyproject.toml" in result.stderr


def test_junit_and_markdown_keep_names_as_text():
    write("ir/a.ttgir", WASTEFUL.replace("@kernel", '@"<b>|`x`\\01@all"'))
    write("ir/b.ttgir", tensor_memory(32))
    write("ir/c.ttgir", "}")
    run("check", "ir", "--max-gap=0", "--junit=out.xml", "--markdown=out.md")
    suite = ElementTree.parse("out.xml").getroot()[0]
    assert (suite.get("failures"), suite.get("errors")) == ("1", "1")
    assert int(suite.get("tests")) == len(suite) > 2
    assert suite.find("*[failure]").get("name").startswith("<b>|`x`")
    row = next(row for row in Path("out.md").read_text().splitlines() if "shared gap" in row)
    assert row.replace("\\|", "").count("|") == 5
    assert "`` <b>\\|`x`" in row


def test_a_long_summary_fits_a_pull_request():
    from ttsolve.gate.reports.markdown import markdown

    verdict = check(WASTEFUL, ALONE, only="memory", max_gap=0)
    text = markdown(replace(verdict, kernels=verdict.kernels * 2000))
    assert len(text) < 65_536 and "more: see the log" in text


def test_the_assertion_explains_itself():
    assert assert_passes(WASTEFUL, ALONE, max_gap={"shared": 50}).passed
    with pytest.raises(AssertionError, match=r"shared gap: 3 KiB is 50\.0% over the optimum"):
        assert_passes(WASTEFUL, ALONE, max_gap=5)
    with pytest.raises(AssertionError, match=r"absent\.ttgir"):
        assert_passes("absent.ttgir")

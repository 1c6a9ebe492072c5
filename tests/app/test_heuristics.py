"""A user's heuristic: the facts that it gets, and its schedule under `check` and `sweep`."""

import csv
import json
import re
from pathlib import Path
from statistics import geometric_mean

import pytest
from click.testing import CliRunner
from loop_ir import GEMM, dot, gathered, load, text
from measured import heuristic as bench
from measured import judge, table

import ttsolve
from ttsolve.batch import pool
from ttsolve.cli import main
from ttsolve.inputs import users_code
from ttsolve.inputs.heuristic import heuristic_of

ROOT = Path(__file__).parents[2]
RESEARCH, IR = ROOT / "examples" / "research", ROOT / "examples" / "ir"


def schedule_of(source, **options):
    options = ttsolve.Options(use_triton=False, **options)
    return ttsolve.analyze(source, options, only="schedule").kernels[0].schedule


def run(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--no-triton", "--only=schedule"])


@pytest.fixture
def gemm(tmp_path):
    (tmp_path / "gemm.ttgir").write_text(text(GEMM[90], 90))
    return tmp_path / "gemm.ttgir"


def heuristic(folder, body, name="rule.py"):
    (folder / name).write_text(f"def latencies(loop):\n    {body}\n")
    return folder / name


def test_the_facts_say_which_load_addresses_which_and_line_up_with_the_choices():
    source = text([gathered("a", "p"), load("b", "q"), dot("next", "a", "b")])
    (loop,) = schedule_of(source, max_stages=4).loops
    facts = loop.facts
    assert [x.feeds for x in facts.loads] == [(1,), (), ()]
    assert [x.indirection for x in facts.loads] == [0, 1, 0]
    assert [x.dots for x in facts.loads] == [(), (0,), (0,)]
    assert [x.tritons for x in facts.loads] == list(loop.heuristic.load_latencies)
    assert (facts.target, facts.num_stages, facts.dots[0].bits) == ("sm_80", 3, 16)
    (kernel,) = ttsolve.schedule_problems(source, ttsolve.Options(use_triton=False, max_stages=4))
    for report, fact in zip(loop.to_json()["loads"], facts.loads, strict=True):
        assert kernel.problem.loops[0].choices[report["choice"]].values == fact.allowed


def test_an_error_in_a_heuristic_has_no_line_of_the_ir(gemm, tmp_path):
    (tmp_path / "depths.py").write_text("DEPTH = 1\n")
    (file := tmp_path / "rule.py").write_text("import depths\ndef latencies(): pass\n")
    said = run("check", gemm, "--heuristic", file).output
    assert "rule.py: TypeError" in " ".join(said.split())


@pytest.mark.parametrize("ahead", [(0, 0), (1, 0), (2, 1)])
def test_the_facts_add_up_to_the_shared_memory_of_a_schedule(ahead):
    source = IR / "wide_gemm.before.ttgir"
    (loop,) = schedule_of(source, heuristic=lambda loop: ahead).loops
    each = zip(ahead, loop.facts.loads, strict=True)
    rings = sum((n + x.extra_slots) * x.slot_bytes if n else x.staged_bytes for n, x in each)
    assert loop.facts.other_shared + rings == loop.proposed.shared


def test_tritons_own_latencies_score_as_tritons_schedule():
    source = IR / "blackwell_attention.before.ttgir"
    found = schedule_of(source, heuristic=lambda loop: [x.tritons for x in loop.loads])
    assert (found.proposed.total, found.proposed.plans) == (found.heuristic, ())


@pytest.mark.parametrize(
    ("ahead", "options", "refusal"),
    [
        ([5, 1], {}, "cannot have latency 5: --max-stages is 3"),
        ([-1, 1], {}, "cannot have latency -1"),
        ([2, 2], {"smem_limit": 9000}, "it needs"),
    ],
)
def test_a_schedule_that_is_not_allowed_has_no_gap(gemm, ahead, options, refusal):
    proposed = schedule_of(gemm, heuristic=lambda loop: ahead, **options).proposed
    assert refusal in proposed.refusal
    assert (proposed.total, proposed.gap, proposed.plans) == (None, None, ())


def test_check_holds_the_heuristic_to_the_bound(gemm, tmp_path):
    best = list(schedule_of(gemm, num_stages=1, max_stages=4).loops[0].best.load_latencies)
    common = "check", gemm, "--num-stages=1", "--max-stages=4", "--max-gap=cycles=1"
    assert run(*common).exit_code == 1
    good = run(*common, "-v", "--heuristic", heuristic(tmp_path, f"return {best}"))
    assert good.exit_code == 0 and "by the heuristic; Triton's schedule is" in good.stdout
    assert run(*common, "--heuristic", heuristic(tmp_path, "return [0, 1]")).exit_code == 1
    refused = run("check", gemm, "--heuristic", heuristic(tmp_path, "return [9, 9]"))
    assert refused.exit_code == 1 and "not allowed" in refused.stdout


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return loop.colour", "rule.py:2: AttributeError"),
        ("raise SystemExit", "rule.py:2: SystemExit"),
        ("return [", "rule.py:2: SyntaxError"),
        ("return [1]", "rule.py:1: the heuristic must give a list of 2 whole numbers"),
        ("return [1.5, 1]", "whole numbers"),
        ("return iter(int, 1)", "whole numbers"),
        ("return 1 / 0", "division by zero; in the loop with tt.load"),
        ("while loop: len([x for x in loop.loads])", "rule.py:2: it was stopped here"),
        ("pass\nlatencies = 3", "must define a function"),
    ],
)
def test_a_fault_of_the_file_is_named_with_its_line(gemm, tmp_path, monkeypatch, body, message):
    monkeypatch.setattr(users_code, "MOST_SECONDS", 0.2)
    result = run("check", gemm, "--heuristic", heuristic(tmp_path, body))
    assert result.exit_code == 2 and message in result.stderr
    assert "nothing to check" not in result.stdout


def test_a_file_from_windows_that_prints_leaves_the_json_whole(gemm, tmp_path):
    file = tmp_path / "rule.py"
    file.write_bytes(b"\xef\xbb\xbfdef latencies(loop):\r\n    print(loop)\r\n    return 1, 2\r\n")
    (kernel,) = json.loads(run("check", gemm, "--heuristic", file, "--json").stdout)["kernels"]
    assert kernel["schedule"]["proposed"]["load_latencies"] == [[1, 2]]


def test_a_sweep_has_a_row_for_each_loop_and_heuristic(gemm, tmp_path, monkeypatch):
    monkeypatch.setattr(
        pool, "in_processes", lambda work, points, _: ((x, work(x)) for x in points)
    )
    output, rule = tmp_path / "out.csv", heuristic(tmp_path, "return [0, 0]")
    command = "sweep", gemm, "-o", output, "--per-loop", "--seed=7", "--smem-limit=9000,200000"
    command += "--heuristic", f"{rule},{RESEARCH / 'double_buffer.py'}"
    assert run(*command).exit_code == 0
    rows = list(csv.DictReader(output.read_text().splitlines()))
    tight, roomy = (row for row in rows if row["heuristic"] == str(rule))
    assert len(rows) == 4 and {(row["loop"], row["cpsat_seed"]) for row in rows} == {("0", "7")}
    assert tight["schedule_heuristic_allowed"] == "False"
    assert tight["schedule_gap"] == tight["loop_gap"] == tight["loop_cause"] == ""
    assert float(roomy["loop_proposed_gap"]) == pytest.approx(float(roomy["schedule_proposed_gap"]))
    assert float(roomy["loop_proposed_gap"]) > float(roomy["loop_gap"]) >= 0
    assert roomy["loop_proposed_cause"] == "a load left out"
    assert int(roomy["loop_res_mii"]) <= int(roomy["loop_best_interval"])

    heuristic(tmp_path, "return [1, 1]")
    assert "4 points, 2 done before" in run(*command).stdout


def test_a_table_without_the_columns_is_left_alone(gemm, tmp_path):
    old = (ROOT / "tests" / "released" / "written" / "sweep.csv").read_bytes()
    (tmp_path / "old.csv").write_bytes(old)
    result = run("sweep", gemm, "-o", tmp_path / "old.csv", "--per-loop")
    assert result.exit_code == 2 and (tmp_path / "old.csv").read_bytes() == old


def test_rings_are_not_recommended_for_a_loop_without_a_dot_unless_it_asks_for_stages():
    asking = (IR / "row_distance.before.ttgir").read_text()
    silent = re.sub(r"\{tt.num_stages = \d+ : i32\}", "", asking)
    asking = re.sub(r"tt.num_stages = \d+", "tt.num_stages = 1", asking)
    launch = {"max_stages": 4, "grid": 132, "trip_count": 64}
    doubted, trusted = (schedule_of(each, **launch) for each in (silent, asking))
    assert doubted.best == trusted.best < doubted.heuristic
    assert "without a dot" in doubted.doubt and trusted.recommended == "best"
    assert (doubted.cause, trusted.cause) == ("a load left out", "too shallow")


@pytest.mark.parametrize(
    ("name", "ahead", "cause"),
    [
        ("gemm_128x256x64", (1, 1), "too shallow"),
        ("attention_d128_64x64", (3, 3), "a lost block"),
        ("fp8_scaled_128x128x128", (2, 2, 0), "a load left out"),
    ],
)
def test_the_cause_of_a_measured_loss_is_named(name, ahead, cause):
    kernel = next(each for each in table.load() if each.name == name)
    assert kernel.assigned[ahead].time > 1.1 * kernel.best.time
    options = vars(judge.options_for(kernel, knows_launch=True)) | {"heuristic": lambda _: ahead}
    del options["use_triton"]
    assert schedule_of(kernel.ir, **options).loops[0].proposed_cause == cause


def test_a_long_prologue_for_a_short_loop_is_too_deep(gemm):
    found = schedule_of(gemm, num_stages=6, trip_count=2, grid=1)
    assert found.gap > 0 and found.cause == "too deep"


def test_the_bench_looks_up_what_the_shipped_heuristic_chooses():
    names = "paged_prefill_128x64", "attention_d128_64x64", "gemm_256x128x128"
    measured = [each for each in table.load() if each.name in names]
    given = {"ours": heuristic_of(bench.BASELINE), "deep": lambda loop: [5] * len(loop.loads)}
    rows = {timed.name: bench.entries(timed, given) for timed in bench.own_kernels(measured)}
    assert [rows[name]["ours"].latencies for name in names] == [
        ((0, 0, 2, 2),),
        ((2, 2),),
        ((1, 2),),
    ]
    gain = geometric_mean(each.default.time / each.best.time for each in measured)
    assert f"| {gain:.3f} | 1.000 | 100% | 0 | 0 |" in bench.summary("ours", list(rows.values()))
    (fitting,) = (each for each in measured if each.name == names[1])  # the others are refused
    loss = fitting.default.time / fitting.assigned[5, 5].time
    line = bench.summary("deep", list(rows.values()))
    assert f"| {loss ** (1 / 3):.3f} | {loss:.3f} | -" in line and line.endswith("| 2 | 0 |")
    assert len(bench.BASELINE.read_text().splitlines()) <= 40

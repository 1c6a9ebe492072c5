"""Builds of real compilers whose schedule is not the one that Triton's rules suggest."""

import json
import re
import shutil
from pathlib import Path

import pytest
from gate_ir import EXAMPLES, module, run, write

CASES = Path(__file__).parents[1] / "cases"
STAGES = (CASES / "stages.ttgir").read_text()
GEMM = (EXAMPLES / "gemm.ttgir").read_text()
ONLY = "--only=schedule"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scheduled(path, *options):
    (kernel,) = json.loads(run("schedule", path, "--json", *options).stdout)["kernels"]
    return kernel


def said(*arguments):
    result = run(*arguments)
    return result.exit_code, " ".join(result.stdout.split())


def restaged(names, cluster, stage):
    place = rf"loop.cluster = {cluster} : i32, loop.stage = {stage}"
    return re.sub(
        rf"(%(?:{names}) = .*)loop.cluster = \d : i32, loop.stage = \d", rf"\1{place}", STAGES
    )


def after(old, new, *options):
    """The verdict on one text, against a baseline of another."""
    assert run("check", write("k.ttgir", old), ONLY, "--write-baseline", "b.json").exit_code == 0
    return said("check", write("k.ttgir", new), ONLY, "--baseline", "b.json", *options)


def as_of_version_1(path="b.json"):
    document = json.loads(Path(path).read_text()) | {"ttsolve_baseline": 1}
    for entry in document["kernels"]:
        for key in ("read_from", "pipelines", "dots", "findings", "accepted_gaps"):
            entry.pop(key, None)
        entry["figures"].pop("cycles")
    write(path, json.dumps(document))


@pytest.mark.parametrize("case", ["advance_inside_if", "advance_inside_if_3.6"])
def test_a_loop_that_was_not_expanded_has_no_latency_and_a_cure(case):
    (loop,) = scheduled(CASES / case)["loops"]
    own = loop["heuristic"]
    assert (own["load_latencies"], own["slots"], own["read_from"]) == ([0, 0], [3, 3], "compiled")
    assert "`if` at kernel.py:15" in loop["unexpanded"]
    assert "Advance the pointer outside the `if`" in loop["unexpanded"]


def test_a_loop_that_is_no_longer_expanded_costs_what_it_costs():
    result = run("diff", CASES / "advance_outside_if", CASES / "advance_inside_if", ONLY, "--json")
    (kernel,) = json.loads(result.stdout)["kernels"]
    assert kernel["figures"]["cycles"]["new"] > 1.3 * kernel["figures"]["cycles"]["old"]
    assert [one["change"] for one in kernel["changes"]] == ["unexpanded", "lost", "lost"]
    assert kernel["new"]["read_from"] == "compiled"


@pytest.mark.parametrize(
    ("case", "kind", "line"), [("gram_2_stages", "race", 12), ("narrow_tma_3.6", "alignment", 10)]
)
def test_a_fault_leads_the_report_and_fails_until_it_is_accepted(case, kind, line):
    kernel = scheduled(CASES / case, "--max-stages=6")
    (fault,) = kernel["schedule"]["faults"]
    assert (fault["kind"], fault["source"], fault["decided"]) == (kind, f"kernel.py:{line}", True)
    assert kernel["schedule"]["recommended"] == "best"
    assert kernel["loops"][0]["best"]["slots"][0] <= 1
    report = run("schedule", CASES / case).stdout
    assert report.splitlines()[1].split()[:2] == ["fault", f"{kind}:"] and "optimal" not in report
    status, output = said("check", CASES / case, ONLY, "--max-gap=5", "--verbose")
    assert (status, "failed schedule fault" in output, "optimal" in output) == (1, True, False)
    assert run("check", CASES / case, ONLY, "--write-baseline", "b.json").exit_code == 0
    status, output = said("check", CASES / case, ONLY, "--baseline", "b.json", "--strict")
    assert (status, "accepted schedule fault" in output) == (0, True)
    as_of_version_1()
    assert run("check", CASES / case, ONLY, "--baseline", "b.json").exit_code == 1


@pytest.mark.parametrize(
    ("case", "latencies"),
    [("gram_1_stage", [0, 0]), ("narrow_tma_3.9", [0]), ("narrow_tma_3.6_one_slot", [1])],
)
def test_their_sound_builds_have_no_fault_and_are_given_none(case, latencies):
    kernel = scheduled(CASES / case, "--max-stages=6")
    (loop,) = kernel["loops"]
    assert (kernel["schedule"]["faults"], loop["heuristic"]["load_latencies"]) == ([], latencies)
    assert loop["best"]["slots"][0] <= 1


def test_an_option_that_asks_for_another_schedule_hides_no_fault():
    status, output = said("check", CASES / "gram_2_stages", ONLY, "--num-stages=1")
    assert (status, "overwritten while in use" in output) == (1, True)


def test_less_pipelining_that_ends_a_fault_is_no_regression():
    texts = (
        (CASES / case / "gram.ttgir").read_text() for case in ("gram_2_stages", "gram_1_stage")
    )
    assert "but a fault is gone with it" in after(*texts, "--rules=3.6")[1]


def test_an_address_that_is_computed_after_its_load_fails():
    status, output = said("check", write("k.ttgir", restaged("k_44", 2, 2)), ONLY, "--strict")
    assert status == 1
    assert re.search(
        r"tt.load of k \S+ in stage 0 would run before tt.addptr of k \S+ in stage 2", output
    )


def test_reversed_clusters_are_a_change():
    reverse = re.sub(r"loop.cluster = (\d)", lambda n: f"loop.cluster = {2 - int(n[1])}", STAGES)
    output = said("diff", CASES / "stages.ttgir", write("k.ttgir", reverse), ONLY)[1]
    assert "the loop at kernels.py:67 has another order" in output
    assert "3 slots -> latency 2, 4 slots" in output and ": stage " not in output


def test_a_dot_that_was_restaged_is_scored_in_its_own_stage():
    moved = write("k.ttgir", restaged("scores_5[345]", 1, 1))
    (loop,) = scheduled(moved)["loops"]
    assert (loop["heuristic"]["stages"], loop["heuristic"]["load_latencies"]) == (3, [1, 1])
    assert any("runs 1 ahead; the rules give 0" in one for one in loop["differences"])
    output = said("diff", CASES / "stages.ttgir", moved, ONLY)[1]
    assert "ttng.warp_group_dot of scores (kernels.py:72): stage 2 -> 1" in output


def test_a_reduction_that_now_crosses_warps_is_traced_to_the_loads_layout():
    output = said("diff", CASES / "column_peak_3.5", CASES / "column_peak_3.6", "--only=memory")[1]
    assert "load peak (kernel.py:9) has another layout" in output
    assert "now crosses warps" in output
    # In the PTX, the barriers go from 5 to 10 and the shuffles from 1 to 17.
    assert "barriers: 0 -> 5" in output and "shuffles: 0 -> 16" in output


def test_a_gluon_kernel_that_waits_correctly_is_left_to_its_author():
    output = said("analyze", CASES / "gluon")[1]
    assert scheduled(CASES / "gluon")["schedule"]["faults"] == []
    assert "move it in the source" in output and "--apply" not in output


def test_a_while_loop_is_named():
    reason = scheduled(CASES / "while_loop")["schedule"]["reason"]
    assert reason.startswith("the loop at kernel.py:11 is a `while`, which Triton never pipelines")


def test_a_ring_that_could_not_be_followed_is_undecided():
    unknown = re.sub(
        r"(%\w+ = )arith.select %\w+, %c0_i32, %\w+ : i32", r'\1"my.slot"() : () -> i32', GEMM
    )
    status, output = said("check", write("k.ttgir", unknown), ONLY)
    assert (status, "undecided schedule fault" in output) == (3, True)


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"(async_wait %.*num = )\d", r"\g<1>0", "waited for 1 iteration before its use"),
        (r"pendings = 1", "pendings = 0", "is now waited for at once"),
    ],
)
def test_a_wait_that_comes_sooner_fails(pattern, replacement, cause):
    status, output = after(GEMM, re.sub(pattern, replacement, GEMM))
    assert (status, cause in output) == (1, True)


def test_scheduled_ir_that_lost_its_stages_is_not_given_the_rules_schedule():
    bare = re.sub(r"loop\.(cluster|stage) = \d : i32|tt.scheduled_max_stage", r"x\1 = 0", STAGES)
    bare = re.sub(r"x = 0 = ", "y = ", bare)
    status, output = after(STAGES, bare)
    assert (status, "lost its pipelining" in output) == (1, True)


def test_stages_in_the_last_ir_of_a_compilation_were_ignored():
    folder = Path(shutil.copytree(EXAMPLES, "ir", ignore=lambda _, names: set(names) - {"attention.json", "attention.ttir"}))  # fmt: skip
    (loop,) = scheduled(write(folder / "attention.ttgir", STAGES))["loops"]
    assert loop["heuristic"]["load_latencies"] == [0, 0]


def test_a_total_unlike_the_metadatas_is_never_passed_over():
    folder = Path(shutil.copytree(CASES / "advance_outside_if", "ir"))
    assert run("check", folder, "--only=memory", "--write-baseline", "b.json").exit_code == 0
    write(folder / "gemm.json", (folder / "gemm.json").read_text().replace("98304", "106496"))
    status, output = said("check", folder, "--only=memory", "--max-gap=5", "--strict")
    assert (status, "records 106,496 bytes" in output) == (3, True)
    assert "undecided shared gap" in output
    assert run("check", folder, "--only=memory", "--baseline", "b.json").exit_code == 1


def test_a_predicted_schedule_and_a_guessed_num_stages_are_marked():
    unscheduled = write("k.mlir", (EXAMPLES / "gemm.before.ttgir").read_text())
    output = said("check", unscheduled, ONLY, "--verbose")[1]
    assert "predicted by the rules for an assumed num_stages of 3" in output


def test_a_gap_that_an_old_baseline_could_not_see_does_not_fail_it():
    path = shutil.copy(CASES / "gram_1_stage" / "gram.ttgir", "gram.final.ttgir")
    bound = ONLY, "--max-gap=0", "--max-stages=4", "--grid=1"
    assert run("check", path, *bound).exit_code == 1
    assert run("check", path, *bound, "--write-baseline", "b.json").exit_code == 0
    as_of_version_1()
    status, output = said("check", path, *bound, "--baseline", "b.json")
    assert "skipped cycles gap" in output and status != 1


def test_stages_where_the_baseline_had_a_pipeline_are_no_pass():
    status, output = after((EXAMPLES / "attention.ttgir").read_text(), STAGES)
    assert (status, "these only have stages" in output) == (3, True)


def test_num_stages_does_not_make_a_broken_build_pass_in_silence():
    folder = Path(shutil.copytree(EXAMPLES, "ir", ignore=lambda _, names: {x for x in names if not x.startswith("gemm.")}))  # fmt: skip
    write(folder / "gemm.ttgir", re.sub(r"num = \d", "num = 0", GEMM))
    bound = folder, ONLY, "--max-gap=cycles=50", "--strict"
    status, output = said("check", *bound, "--num-stages=4")
    assert (status, "another schedule than this build's" in output) == (3, True)
    assert "another schedule" not in said("check", *bound, "--num-stages=3")[1]


def test_a_loop_that_the_baseline_did_not_have_is_not_compared_in_silence():
    status, output = after(module("", "gemm"), GEMM, "--strict")
    assert (status, "it had no loop to score" in output) == (3, True)


def test_an_accepted_gap_holds_whether_or_not_the_unscheduled_ir_is_at_hand():
    for name in ("attention.ttgir", "attention.before.ttgir", "attention.json"):
        shutil.copy(EXAMPLES / name, name)
    bound = "attention.ttgir", ONLY, "--max-gap=cycles=1", "--max-stages=6"
    assert run("check", *bound, "--write-baseline=b.json").exit_code == 0
    document = json.loads(Path("b.json").read_text())
    document["kernels"][0]["accepted_gaps"]["cycles"] = {"heuristic": 102, "best": 100}
    write("b.json", json.dumps(document))
    assert run("check", *bound, "--baseline=b.json").exit_code == 1
    Path("attention.before.ttgir").unlink()
    status, output = said("check", *bound, "--baseline=b.json")
    assert (status, "the build is as it was" in output) == (0, True)

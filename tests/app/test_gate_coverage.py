"""A pass means that something was checked."""

import json
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from gate_ir import EXAMPLES, buffers, cached, example, loads, module, run, write

from ttsolve.cli import main
from ttsolve.gate.gaps import Standing, judge_gap
from ttsolve.gate.model import model_in_words
from ttsolve.inputs.omissions import omissions
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import Gpu, find_gpu
from ttsolve.solver.status import Status


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said_and_undecided(words, *arguments, run=run):
    plain, strict = run("check", *arguments), run("check", *arguments, "--strict")
    assert (plain.exit_code, strict.exit_code) == (0, 3), plain.output
    assert words in plain.stdout and words in strict.stdout
    return plain.stdout


def test_a_renamed_allocation_is_no_saving():
    arguments = [example("gemm.ttgir", "k.ttgir"), "--only=memory"]
    assert run("check", *arguments, "--write-baseline=base.json").exit_code == 0
    write("k.ttgir", Path("k.ttgir").read_text().replace("ttg.local_alloc", "ttg.shared_alloc"))
    output = said_and_undecided("not know ttg.shared_alloc", *arguments, "--baseline=base.json")
    assert "skipped   shared against the baseline: 96 KiB ->" in output
    assert "ttg.shared_alloc" in run("diff", EXAMPLES / "gemm.ttgir", *arguments).stdout


def test_an_unknown_op_on_scalars_outside_loops_cannot_matter():
    text = buffers(1024).replace("tt.return", '%c = "tt.clock"() : () -> i64\ntt.return')
    result = run("check", write("k.ttgir", text), "--strict")
    assert (result.exit_code, "not know tt.clock" in result.stdout) == (0, True)


def test_nothing_to_check():
    said_and_undecided("nothing to check", write("empty.ttgir", module("")))
    said_and_undecided("no bound was checked", write("k.ttgir", buffers(8)), "--max-gap=cycles=5")


def test_a_bound_that_only_drops():
    write("k.ttgir", loads(1) + "// -----\n" + buffers(1024))
    words = "because --only leaves out"
    said_and_undecided(words, "k.ttgir", "--only=memory", "--max-gap=5", "--max-gap=cycles=5")
    said_and_undecided(words, "k.ttgir", "--only=axis", "--max-gap=5")
    result = run("check", "k.ttgir", "--only=memory", "--max-gap=5", "--strict")
    assert (result.exit_code, words in result.stdout) == (0, True)
    write("pyproject.toml", "[[tool.ttsolve.check.kernels]]\nmax-gap = { cycles = 1, shared = 1 }")
    said_and_undecided(words, "k.ttgir", "--only=memory")


def test_a_symlinked_folder():
    write("ir/sub/a.ttgir", buffers(1024))
    write("elsewhere/b.ttgir", buffers(1024))
    os.symlink("sub", "ir/latest")
    os.symlink("..", "ir/sub/up")
    assert run("check", "ir", "--strict").exit_code == 0
    os.symlink("../elsewhere", "ir/more")
    said_and_undecided("ir/more: this symlink to a folder is not followed", "ir")
    assert run("check", "ir", "ir/more", "--strict").exit_code == 0
    for line in ("memory ir", "diff ir ir", "export ir -o to", "sweep ir -o to.csv --only=axis"):
        assert "ir/more: this symlink" in run(*line.split()).stderr


@pytest.mark.parametrize(("name", "target"), [("loop", "loop"), ("b.ttgir", "absent")])
def test_a_symlink_that_leads_nowhere(name, target):
    write("ir/a.ttgir", buffers(1024))
    os.symlink(target, f"ir/{name}")
    said_and_undecided("this symlink is left out", "ir")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("k.source", "k.ttgir is missing"),
        ("k.source k.ttir", "k.ttgir is missing"),
        ("k.ttir k.json", "k.ttgir is missing"),
        ("k.ttir k.ttgir", "k.json is missing"),
        ("k.source k.ttir k.ttgir k.cubin", "k.json is missing"),
        ("__grp__k.json k.json k.cubin", "k.ttgir is missing"),
        ("tmp.pid_1_a/k.source", "none of its files"),
        ("k.source k.ttir k.ttgir k.cubin k.json __grp__k.json tmp.pid_1_a/k.ttgir", None),
        ("k.ttir k.ttgir k.ptx k.cubin", None),
        ("k.ttgir", None),
        ("cuda_utils.so k.autotune.json", None),
    ],
)
def test_which_cache_entries_are_half_written(names, cause):
    for name in names.split():
        write(f"cache/{'A' * 52}/{name}", "")
    assert [cause in one.cause for one in omissions(["cache"])] == [True] * bool(cause)


def test_a_half_written_cache_entry_is_no_pass_and_loses_no_entry():
    cached("cache", "A", buffers(1024))
    second = cached("cache", "B", buffers(1024, warps=8))
    run("check", "cache", "--write-baseline=base.json")
    write(second.with_suffix(".source"), "")
    write(second.parent / "tmp.pid_1_a" / second.name, "module {")
    second.unlink()
    said_and_undecided("half-written", "cache", "--write-baseline=base.json")
    assert len(json.loads(Path("base.json").read_text())["kernels"]) == 2


def test_a_triton_of_another_version_is_named(monkeypatch):
    def with_triton(*arguments):
        return CliRunner().invoke(main, [*arguments, "--only=memory"])

    monkeypatch.setattr("ttsolve.compiler.installed.triton_version", lambda: "3.9.0")
    cached("cache", "A", buffers(1024), triton_version="3.6.0")
    said_and_undecided("built by Triton 3.6.0, but 3.9.0 is installed", "cache", run=with_triton)
    said_and_undecided("Triton 3.6.0, but judged by the rules of 3.9", "cache", "--rules=3.9")
    assert run("check", "cache", "--strict", "--write-baseline=base.json").exit_code == 0
    cached("cache", "A", buffers(1024), triton_version="3.9.0")
    said_and_undecided("of Triton 3.6.0, and this build of 3.9.0", "cache", "--baseline=base.json")
    cached("cache", "A", buffers(1024), triton_version="3.12.0")
    said_and_undecided("3.12.0, which is newer than ttsolve knows", "cache")


@pytest.mark.parametrize("has_arguments", [True, False], ids=["now", "as version 1 wrote it"])
def test_a_variant_that_lost_an_alignment_is_compared_with_its_former_self(has_arguments):
    cached("a", "A", loads(1), num_stages=2)
    cached("a", "B", loads(1), num_stages=3)
    shutil.copytree("a", "b")
    run("check", "b", "--write-baseline=base.json")
    document = json.loads(Path("base.json").read_text())
    for entry in () if has_arguments else document["kernels"]:
        del entry["arguments"]
    write("base.json", json.dumps(document))
    cached("b", "B", loads(1, alignment=4), num_stages=3)
    result = run("check", "b", "--baseline=base.json")
    assert (result.exit_code, "16 -> 4 bytes" in result.stdout) == (1, True)
    assert "is new" not in result.stdout and "is gone" not in result.stdout
    cause = "argument p lost alignment: a known multiple of 16 -> 4"
    assert (cause in result.stdout) == has_arguments
    assert cause in run("diff", "a", "b").stdout


def test_an_uncalibrated_model_is_said():
    arguments = ["check", EXAMPLES / "gemm.before.ttgir", "--only=schedule", "--max-gap=50"]
    assert "H100 model is uncalibrated" in run(*arguments, "--gpu=h100").stdout
    assert "uncalibrated" not in run(*arguments, "--gpu=h200").stdout


@pytest.mark.parametrize(("own", "is_within"), [(103, True), (106, False)])
def test_a_gap_within_the_models_error_is_said(own, is_within):
    standing = Standing("cycles", own, 100, 100, Status.OPTIMAL, error=0.05)
    assert ("within the model's error of 5%" in judge_gap(standing, 1, None)[1]) == is_within


def test_a_gap_that_the_model_is_known_to_overrate_says_so(tmp_path):
    text = (EXAMPLES / "row_distance.before.ttgir").read_text()
    file = tmp_path / "no_dot.ttgir"
    file.write_text(text.replace(" {tt.num_stages = 3 : i32}", ""))
    result = run("check", file, "--max-gap=5", "--num-stages=3")
    assert result.exit_code == 1 and "without a dot, which the model overrates" in result.stdout


def test_a_new_field_changes_no_baselines_model(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class LaterGpu(Gpu):
        warp_size: int = 32

    @dataclass(frozen=True, kw_only=True)
    class LaterOptions(Options):
        effort: int = 3

    gpu = find_gpu("h200")
    then, later = model_in_words(gpu, Options()), LaterGpu(**vars(gpu))
    assert model_in_words(later, LaterOptions()) == then
    edited = replace(later, warp_size=64)
    assert model_in_words(edited, Options()) != then
    monkeypatch.setattr("ttsolve.gate.model.known_gpus", lambda: [edited])
    assert model_in_words(edited, Options()) == model_in_words(later, Options()) == then


def test_a_released_gpu_file_keeps_its_released_checksum():
    file = Path(__file__).parents[1] / "released" / "written" / "gpu.toml"
    gpu, released = find_gpu(str(file)), "mine version 1 (d08676d9)"
    assert model_in_words(replace(gpu, timing_rules=1), Options()) == released
    assert model_in_words(gpu, Options()) == f"{released}, timing rules 2"


def test_widths_cannot_be_compared_once_the_locations_are_gone():
    arguments = write("k.ttgir", loads(1)), "--only=axis"
    assert run("check", *arguments, "--write-baseline=base.json").exit_code == 0
    write("k.ttgir", loads(1, alignment=4).replace('loc("x"("k.py":1:0))', ""))
    said_and_undecided(
        "width against the baseline: not compared", *arguments, "--baseline=base.json"
    )

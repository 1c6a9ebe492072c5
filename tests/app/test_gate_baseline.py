import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from gate_ir import EXAMPLES, buffers, cached, example, loads, run, tensor_memory, write

from ttsolve.gate.api import check
from ttsolve.solver.machine.gpu import dump_gpu, find_gpu


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(*arguments):
    assert run("check", *arguments, "--write-baseline", "base.json").exit_code == 0


def against(*arguments):
    result = run("check", *arguments, "--baseline", "base.json")
    return result.exit_code, result.stdout + result.stderr


def entries():
    return json.loads(Path("base.json").read_text())["kernels"]


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        (buffers(1024, 2048), buffers(1024, 4096), "tile1 (k.py:2) grew: 2 KiB -> 4 KiB"),
        (
            buffers(512, 512, offsets=(0, 512)),
            buffers(512, 512, offsets=(0, 1024)),
            "no buffer grew",
        ),
        (buffers(512, 512, offsets=(0, 512)), buffers(512, 512, offsets=(0, 0)), "overlaps"),
        (tensor_memory(64), tensor_memory(128), "64 columns -> 128 columns"),
        (buffers(1024), tensor_memory(32), "0 columns -> 32 columns"),
        (loads(1), loads(1, alignment=4), "x (k.py:1) is narrower: 16 -> 4 bytes"),
        (loads(4), loads(4, 4), "k.py:2"),
        (loads(4), loads(8), "constancy [8]"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_a_regression_fails(good, bad, said):
    record(write("k.ttgir", good))
    assert against("k.ttgir")[0] == 0
    status, output = against(write("k.ttgir", bad))
    assert (status, said in output) == (1, True)


def test_an_improvement_passes():
    record(write("k.ttgir", buffers(4096)))
    status, output = against(write("k.ttgir", buffers(1024)))
    assert (status, "-75.0%" in output) == (0, True)


def test_an_accepted_finding_outlasts_new_names_and_lines():
    record(write("k.ttgir", loads(4)))
    status, output = against(write("k.ttgir", loads(4, line=30)))
    assert (status, "accepted" in output) == (0, True)


def test_a_gap_is_accepted_only_if_it_was_a_finding():
    write("k.ttgir", buffers(1024, 1024, offsets=(0, 2048)))
    record("k.ttgir")
    assert against("k.ttgir", "--max-gap=5")[0] == 1
    record("k.ttgir", "--max-gap=5")
    assert against("k.ttgir", "--max-gap=5")[0] == 0
    write("k.ttgir", buffers(512, 1024, offsets=(0, 2048)))  # the same total, a wider gap
    assert against("k.ttgir", "--max-gap=5")[0] == 1


def test_cycles_are_compared_only_under_the_same_model():
    example("gemm.before.ttgir", "k.ttgir")
    write("gpu.toml", dump_gpu(gpu := find_gpu("h200")))
    arguments = ["k.ttgir", "--only=schedule", "--gpu=gpu.toml"]
    record(*arguments)
    document = json.loads(Path("base.json").read_text())
    document["kernels"][0]["figures"]["cycles"]["value"] -= 1
    write("base.json", json.dumps(document))
    assert against(*arguments)[0] == 1
    assert against(*arguments, "--trip-count=1000")[0] == 0
    for changed in (replace(gpu, version=gpu.version + 1), replace(gpu, l2_latency=999)):
        write("gpu.toml", dump_gpu(changed))
        status, output = against(*arguments)
        assert (status, "not compared" in output) == (0, True)
    assert against(*arguments, "--strict")[0] == 3


def test_unscheduled_ir_is_charged_for_its_rings():
    record(example("gemm.before.ttgir", "k.ttgir"), "--only=schedule")
    status, output = against("k.ttgir", "--only=schedule", "--num-stages=4")
    assert (status, "96 KiB -> 128 KiB" in output) == (1, True)


def test_lost_pipelining_fails_on_final_ir_alone():
    record(example("gemm.ttgir", "k.ttgir"))
    status, output = against(example("gemm.before.ttgir", "k.ttgir"))
    assert (status, "a (kernels.py:18) lost its pipelining" in output) == (1, True)


def test_a_figure_that_can_no_longer_be_had_is_undecided():
    shutil.copytree(EXAMPLES, "ir", ignore=lambda _, names: [n for n in names if n[:5] != "gemm."])
    record("ir", "--only=schedule")
    Path("ir/gemm.before.ttgir").unlink()
    Path("ir/gemm.ttir").replace("ir/gemm.ttgir")
    status, output = against("ir", "--only=schedule")
    assert (status, "not available: TTIR has no layouts" in output) == (3, True)


def test_an_estimate_is_held_against_an_estimate():
    record(write("k.ttgir", buffers(2048)))
    document = json.loads(Path("base.json").read_text())
    for figure, status in (
        ({"value": 1024, "estimate": 2048}, 0),
        ({"value": 4096, "estimate": 1024}, 1),
        ({"value": 1024}, 3),
    ):
        document["kernels"][0]["figures"]["shared"] = figure
        write("base.json", json.dumps(document))
        assert against("k.ttgir")[0] == status


def test_a_baseline_made_with_triton_serves_without_it():
    pytest.importorskip("triton")
    from triton_support import compile_gemm

    for num_stages in (3, 4):
        compiled = compile_gemm(num_stages)
        write("k.ttgir", compiled.asm["ttgir"])
        if num_stages == 3:
            assert check("k.ttgir", only="memory", write_baseline="base.json").passed
            assert "estimate" in entries()[0]["figures"]["shared"]
        assert against("k.ttgir", "--only=memory")[0] == (num_stages == 4)


def test_new_and_missing_kernels_are_said():
    for name in "ab":
        write(f"ir/{name}.ttgir", buffers(1024))
    record("ir")
    assert against("ir/a.ttgir", "--strict")[0] == 0
    Path("ir/b.ttgir").unlink()
    write("ir/c.ttgir", buffers(4096))
    status, output = against("ir")
    assert (status, "it is new" in output, "b.ttgir) is gone" in output) == (0, True, True)
    assert against("ir", "--strict")[0] == 3
    assert against("ir/c.ttgir")[0] == 3


def test_kernels_of_one_name_in_one_file():
    def splits(*texts):
        return write("k.mlir", "// -----\n".join(texts))

    small, large = buffers(1024), buffers(4096)
    record(splits(small, large))
    assert against(splits(large, small))[0] == 0
    assert against(splits(small, buffers(512), large))[0] == 0
    status, output = against(splits(small, buffers(8192, warps=8)))
    assert (status, "kernel[2]" in output) == (1, True)


def test_cache_folders_may_change_their_names():
    def cache(letters, sizes):
        shutil.rmtree("cache", ignore_errors=True)
        for letter, size, warps in zip(letters, sizes, (4, 4, 8), strict=True):
            cached("cache", letter, buffers(size, warps=warps))
        return "cache"

    record(cache("ABC", (1024, 4096, 2048)))
    first = Path("base.json").read_text()
    record(cache("ZYX", (1024, 4096, 2048)))
    assert Path("base.json").read_text() == first
    assert {entry["path"] for entry in entries()} == {"cache/*/kernel.ttgir"}
    assert against(cache("FED", (512, 2048, 2048)), "--strict")[0] == 0
    assert against(cache("DEF", (1024, 2048, 4096)))[0] == 1


def test_a_stale_compilation_cannot_hide_a_regression():
    record(cached("cache", "A", buffers(1024)).parent.parent)
    cached("cache", "B", buffers(4096))
    status, output = against("cache")
    assert (status, "empty the cache" in output) == (3, True)


def test_other_directories_and_moved_folders(tmp_path, monkeypatch):
    write("ir/sub/a.ttgir", buffers(1024))
    write("ir/b.ttgir", buffers(1024))
    record("ir")
    write("ir/sub/a.ttgir", buffers(2048))
    shutil.copytree("ir", "elsewhere/build")
    status, output = against("elsewhere")
    assert (status, "is taken to be" in output) == (1, True)
    monkeypatch.chdir("ir/sub")
    assert run("check", "a.ttgir", "--baseline", tmp_path / "base.json").exit_code == 1


def test_writing_keeps_what_the_run_did_not_cover():
    write("ir/a.ttgir", loads(4))
    write("ir/b.ttgir", buffers(1024))
    record("ir", "--only=axis")
    status, output = against("ir")
    assert (status, "written without memory" in output) == (0, True)
    record("ir", "--only=memory")
    record("ir/b.ttgir")
    assert against("ir", "--only=axis", "--only=memory", "--strict")[0] == 0
    Path("ir/a.ttgir").unlink()
    record("ir")
    assert [entry["path"] for entry in entries()] == ["ir/b.ttgir"]


def test_writing_keeps_the_entries_of_a_folder_that_is_not_built_unless_it_moved():
    record(write("one/a.ttgir", buffers(1024)), write("two/b.ttgir", buffers(1024)))
    shutil.rmtree("two")
    shutil.move("one", "three")
    record("three")
    assert [entry["path"] for entry in entries()] == ["three/a.ttgir", "two/b.ttgir"]


def test_a_broken_file_loses_no_entry():
    for name in "ab":
        write(f"ir/{name}.ttgir", buffers(1024))
    record("ir")
    write("ir/a.ttgir", "module {")
    assert run("check", "ir", "--write-baseline", "base.json").exit_code == 2
    assert len(entries()) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("[]", "not a baseline"),
        ('{"ttsolve_baseline": 9}', "version 9 is not supported"),
        (
            '{"ttsolve_baseline": 1, "kernels": [{"name": "k"}]}',
            "'path' is missing from kernels[0]",
        ),
        (
            '{"ttsolve_baseline": 1, "kernels": [{"figures": {"shared": {"value": "1"}}}]}',
            "shared.value",
        ),
    ],
)
def test_a_damaged_baseline_is_refused(text, cause):
    write("base.json", text)
    status, output = against(write("k.ttgir", buffers(1024)))
    assert (status, cause in output) == (2, True)
    # An empty file, as from mktemp, has nothing to lose.
    assert run("check", "k.ttgir", "--write-baseline=base.json").exit_code == (2 if text else 0)

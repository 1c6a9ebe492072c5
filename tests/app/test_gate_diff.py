import json

import pytest
from gate_ir import EXAMPLES, buffers, cached, example, loads, run, write


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def diff(*arguments):
    result = run("diff", *arguments, "--json")
    assert result.exit_code == 0
    return json.loads(result.stdout)


def changes(kernel, kind):
    found = (one for one in kernel["changes"] if one["kind"] == kind)
    return [(one["change"], (one["new"] or one["old"])["name"]) for one in found]


def test_a_build_equals_itself():
    document = diff(EXAMPLES, EXAMPLES, "--only=memory")
    assert len(document["kernels"]) == len(list(EXAMPLES.glob("*.json")))
    assert not any(kernel["changed"] for kernel in document["kernels"])


def test_which_buffer_grew():
    write("a.ttgir", buffers(1024, 2048, 512))
    write("b.ttgir", buffers(1024, 8192))
    (kernel,) = diff("a.ttgir", "b.ttgir")["kernels"]
    assert changes(kernel, "buffer") == [("grew", "tile1"), ("removed", "tile2")]
    assert kernel["figures"]["shared"] == {"old": 3584, "new": 9216, "estimated": True}
    assert "tile1 (k.py:2) grew: 2 KiB -> 8 KiB" in run("diff", "a.ttgir", "b.ttgir").stdout


@pytest.mark.parametrize("name", ["gemm", "tma_gemm", "row_distance"])
def test_which_load_lost_its_pipelining(name):
    example(f"{name}.ttgir", "a.ttgir")
    example(f"{name}.before.ttgir", "b.ttgir")
    (lost,), (gained,) = (
        diff(*pair)["kernels"] for pair in (("a.ttgir", "b.ttgir"), ("b.ttgir", "a.ttgir"))
    )
    assert [change for change, _ in changes(lost, "load")] == ["lost", "lost"]
    assert [change for change, _ in changes(gained, "load")] == ["gained", "gained"]
    assert {one["old"]["ahead"] for one in lost["changes"] if one["kind"] == "load"} == {2}


def test_unscheduled_ir_is_compared_by_what_triton_would_do():
    text = (EXAMPLES / "gemm.before.ttgir").read_text()
    write("a.ttgir", text)
    write("b.ttgir", text.replace("{tt.divisibility = 16 : i32}", "", 1))
    (kernel,) = diff("a.ttgir", "b.ttgir")["kernels"]
    assert changes(kernel, "load") == [("lost", "a")]
    assert changes(kernel, "access") == [("narrower", "a")]


def test_a_folder_with_a_file_for_each_stage_is_one_build():
    for side, final in (("a", "gemm.ttgir"), ("b", "gemm.before.ttgir")):
        example("gemm.before.ttgir", f"{side}/before.ttgir")
        example(final, f"{side}/final.ttgir")
    (kernel,) = diff("a", "b")["kernels"]
    assert changes(kernel, "load") == [("lost", "a"), ("lost", "b")]


def test_caches_are_matched_by_what_was_compiled():
    cached("a", "A", buffers(1024, warps=4))
    cached("a", "B", buffers(2048, warps=8))
    cached("a", "C", buffers(512, name="gone"), name="gone")
    cached("b", "D", buffers(4096, warps=8), num_stages=4)
    cached("b", "E", buffers(1024, warps=4))
    document = diff("a", "b")
    pairs = [kernel["figures"]["shared"] for kernel in document["kernels"]]
    assert [(pair["old"], pair["new"]) for pair in pairs] == [(2048, 4096), (1024, 1024)]
    assert document["kernels"][0]["notes"] == ["compiled differently: 3 stages -> 4 stages"]
    assert ([one["name"] for one in document["removed"]], document["added"]) == (["gone"], [])


def test_a_new_false_claim_is_shown():
    write("a.ttgir", loads(1))
    write("b.ttgir", loads(1, 4))
    (kernel,) = diff("a.ttgir", "b.ttgir")["kernels"]
    assert changes(kernel, "finding") == [("added", "x")]


def test_a_missing_side_is_bad_input():
    result = run("diff", write("a.ttgir", buffers(1024)), "absent")
    assert (result.exit_code, "absent" in result.stderr) == (2, True)

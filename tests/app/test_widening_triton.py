"""Each printed fix, pasted as printed, makes the real compiler widen its access."""

import json
import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner
from triton_support import AbsentGpu

from ttsolve.analyses.widening import needed_facts
from ttsolve.cli import main

triton = pytest.importorskip("triton")

HEAD = "import triton\nimport triton.language as tl\n\n"
STRIDED_GEMM = """
@triton.jit
def kernel(a, b, c, K: int, a_row: int, a_step: int, b_step: int, b_column: int):
    m, k = tl.arange(0, 64), tl.arange(0, 32)
    pa = a + m[:, None] * a_row + k[None, :] * a_step
    pb = b + k[:, None] * b_step + m[None, :] * b_column
    total = tl.zeros([64, 64], tl.int32)
    for _ in range(0, K, 32):
        total = tl.dot(tl.load(pa), tl.load(pb), total, out_dtype=tl.int32)
        pa += 32 * a_step
        pb += 32 * b_step
    tl.store(c + m[:, None] * 64 + m[None, :], total.to(tl.int8))
"""
ODD_PITCH = """
@triton.jit
def kernel(a, c, K, lda):
    m, r = tl.arange(0, 16), tl.arange(0, 64)
    ASSUMPTIONS
    total = tl.zeros([16, 64], tl.float16)
    for k in range(0, K, 64):
        x = tl.load(a + m[:, None] * lda + (k + r)[None, :], mask=MASK < K, other=0.0)
        total += x
    tl.store(c + m[:, None] * 64 + r[None, :], total)
"""
ASSUMED = "tl.assume(lda % 8 == 0)\n    tl.assume(K % 8 == 0)"
EXEMPT = """
@triton.jit(do_not_specialize=["n", 3, "seed"])
def kernel(a, c, n, step: tl.int64, seed):
    r, done = tl.arange(0, 2048), 0
    while done < n:
        x = tl.load(a + (done + r) * step.to(tl.int64), mask=done + r < n)
        tl.store(c + r, x + seed)
        done += 2048
"""
CARRIED = """
@triton.jit
def kernel(a, c, K, pitch):
    tl.assume(pitch % 8 == 0)
    r = tl.arange(0, 1024)
    at = a + tl.program_id(0).to(tl.int64) * pitch + r
    total = tl.zeros([1024], tl.float16)
    for _ in tl.range(K, num_stages=2):
        total += tl.load(at)
        at += pitch
    tl.store(c + r, total)
"""

IN_A_HELPER = """
@triton.jit
def offsets(r, step):
    return r * step.to(tl.int64)

@triton.jit
def kernel(a, c, n, step: ANNOTATION):
    r, total = tl.arange(0, 1024), tl.zeros([1024], tl.float16)
    for k in range(0, 4096, 1024):
        total += tl.load(a + offsets(k + r, step))
    tl.store(c + r + n.to(ANNOTATION) // step, total)
"""
IN_A_TUPLE = """
@triton.jit
def kernel(a, c, n, strides):
    m, r = tl.arange(0, 16)[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros([16, 64], tl.float16)
    for k in range(0, n, 64):
        total += tl.load(a + m * strides[0] + (k + r) * strides[1])
    tl.store(c + m * 64 + r, total)
"""
BESIDE_A_REMAINDER = """
@triton.jit
def kernel(a, ring, c, n, shift, step: int):
    r = tl.arange(0, 512)
    total = tl.load(ring + ((shift + r) % 16 + 16) * step)
    for k in range(0, n, 512):
        total += tl.load(a + (k + r) * step)
    tl.store(c + r, total)
"""
ONLY_TOGETHER = """
@triton.jit
def kernel(a, ring, c, n, shift, step: int, other: int):
    r = tl.arange(0, 512)
    total = tl.load(ring + ((shift + r) % 16 + 16) * step * other)
    for k in range(0, n, 512):
        total += tl.load(a + (k + r) * step) + tl.load(ring + (k + r) * other)
    tl.store(c + r, total)
"""


def odd_pitch(assumptions="", mask="(k + r)[None, :]"):
    return ODD_PITCH.replace("ASSUMPTIONS", assumptions).replace("MASK", mask)


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """Compiles as a launch does, so that annotations and `do_not_specialize` have their effect."""
    monkeypatch.chdir(tmp_path)
    driver, builds = triton.runtime.driver, []
    monkeypatch.setattr(type(driver), "active", AbsentGpu(), raising=False)
    if "active" in vars(driver):
        monkeypatch.setitem(vars(driver), "active", AbsentGpu())

    def compiled(source, dtype, *numbers):
        path = Path(f"kernel{len(builds)}.py")
        path.write_text(source)
        kernel = runpy.run_path(str(path))["kernel"]
        tensors = [triton.MockTensor(triton.language.dtype(dtype))] * len(kernel.params)
        builds.append(kernel.warmup(*tensors[len(numbers) :], *numbers, grid=(1,)))
        path.with_suffix(".ttgir").write_text(builds[-1].asm["ttgir"])
        return path.with_suffix(".ttgir"), builds[-1]

    return compiled


def load_bytes(built):
    """The sizes of the loads and copies in the PTX."""
    ptx = built.asm["ptx"]
    loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.[bu](\d+)\s", ptx)
    copies = re.findall(r"cp\.async\.c[ag]\.shared\.global .*?, (0x\w+)", ptx)
    return {int(n or 1) * int(bits) // 8 for n, bits in loads} | {int(n, 16) for n in copies}


def pasted(source, report):
    """Follows each fix of the terminal report, and knows nothing else."""
    lines, replacements, insertions = source.split("\n"), [], {}
    for fix in re.findall(r"(?m)^ +fix  (.*\n(?: {13}.*\n)*)", report):
        head, _, code = fix.partition(":\n")
        line = int(re.search(r"\.py:(\d+): ", head)[1])
        code = [each.strip() for each in code.splitlines()]
        if old := re.search(r"for `(.*)` write", " ".join(head.split())):
            replacements.append((old[1], "\n".join(code)))
        elif code:
            indent = re.match(" *", lines[line - 1])[0] or "    "
            insertions.setdefault(line, []).extend(indent + each for each in code)
    for line in sorted(insertions, reverse=True):
        lines[line:line] = insertions[line]
    source = "\n".join(lines)
    for old, new in replacements:
        assert source.count(old) == 1
        source = source.replace(old, new)
    return source


def ttsolve(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("source", "arguments", "flags", "needs"),
    [
        (
            STRIDED_GEMM,
            ("int8", 64, 64, 1, 1, 64),
            [],
            [[{"argument": "a_step", "equals": 1}], [{"argument": "b_step", "equals": 1}]],
        ),
        (
            odd_pitch(),
            ("fp16", 72, 72),
            [],
            [[{"argument": "K", "multiple_of": 8}, {"argument": "lda", "multiple_of": 8}]],
        ),
        (
            EXEMPT,
            ("int8", 64, 1, 7),
            [],
            [[{"argument": "n", "multiple_of": 16}, {"argument": "step", "equals": 1}]],
        ),
        (IN_A_HELPER.replace("ANNOTATION", "tl.int32"), ("fp16", 64, 1), [], None),
        (IN_A_HELPER.replace("ANNOTATION", "tl.uint64"), ("fp16", 64, 1), [], None),
        (odd_pitch(ASSUMED), ("fp16", 72, 72), ["--strongest"], None),
        (odd_pitch(ASSUMED, "k + r"), ("fp16", 72, 72), ["--strongest"], None),
        (CARRIED, ("fp16", 72, 72), ["--strongest"], None),
    ],
    ids=[
        "annotated",
        "odd pitch",
        "exempt",
        "helper",
        "unsigned",
        "hinted",
        "mask of lower rank",
        "carried",
    ],
)
def test_a_pasted_fix_widens_its_access(launch, source, arguments, flags, needs):
    path, built = launch(HEAD + source, *arguments)
    assert max(load_bytes(built)) < 16
    if needs:
        found = json.loads(ttsolve("axis", path, "--json"))["kernels"][0]["axis_widenings"]
        assert [each["needs"] for each in found] == needs
        assert all(each["confirmed_by"] for each in found)
    _, fixed = launch(pasted(HEAD + source, ttsolve("axis", path, *flags)), *arguments)
    assert load_bytes(fixed) == {16}


def test_analyze_shows_them_first_and_run_gets_those_of_its_launch(launch):
    path, built = launch(HEAD + STRIDED_GEMM, "int8", 64, 64, 1, 1, 64)
    report = ttsolve("analyze", path, "--max-stages", 1)
    assert report.splitlines()[1].startswith("  wider ") and "could be wider" not in report
    assert report.count("moves 1 B at a time and could move 16") == 2
    for stage in ("ttir", "ttgir"):
        (need,) = needed_facts(built.asm[stage], {5: 1, 6: 2})
        assert (need.argument, need.position, need.equals) == ("a_step", 5, 1)


def test_without_the_source_the_fix_is_given_in_general(launch):
    path, _ = launch(HEAD + odd_pitch(ASSUMED), "fp16", 72, 72)
    path.with_suffix(".py").write_text("x = tl.load(elsewhere)\n" * 20)
    assert "lda = lda // 8 * 8" in ttsolve("axis", path)
    assert "tl.multiple_of(POINTER, [1, 16])" in ttsolve("axis", path, "--strongest")


def test_a_member_of_a_tuple_is_never_rounded_as_if_it_were_the_tuple(launch):
    report = ttsolve("axis", launch(HEAD + IN_A_TUPLE, "fp16", 64, (1000, 1))[0])
    assert "could move 16" in report and "strides = " not in report


def test_members_of_a_tuple_are_told_apart(launch):
    report = ttsolve("axis", launch(HEAD + IN_A_TUPLE, "fp16", 64, (1000, 3))[0])
    assert len(set(re.findall(r"strides\.\d|member\s+\d", report))) == 2


@pytest.mark.parametrize("statement", ["pass", "tl.debug_barrier()"])
def test_no_width_gets_a_loop_with_a_barrier_pipelined(launch, statement):
    source = STRIDED_GEMM.replace("        pa +=", f"        {statement}\n        pa +=")
    report = ttsolve("axis", launch(HEAD + source, "int8", 64, 64, 1, 1, 64)[0], "--json")
    found = json.loads(report)["kernels"][0]["axis_widenings"]
    assert {each["unblocks_pipelining"] for each in found} == {statement == "pass"}


def test_facts_answer_for_every_access_that_they_widen(launch):
    path, built = launch(HEAD + BESIDE_A_REMAINDER, "fp32", 4096, 16, 1)
    assert needed_facts(built.asm["ttir"], {5: 1}) == ()
    (found,) = json.loads(ttsolve("axis", path, "--json"))["kernels"][0]["axis_widenings"]
    assert found["needs"] == [{"argument": "step", "equals": 1}] and found["provided"]

    ttir = launch(HEAD + ONLY_TOGETHER, "fp32", 4096, 16, 1, 1)[1].asm["ttir"]
    assert [need.argument for need in needed_facts(ttir, {5: 1, 6: 1})] == ["step"]
    assert len(needed_facts(ttir, {5: 1, 6: 1}, with_provisos=True)) == 2

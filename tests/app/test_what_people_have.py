"""IR as it reaches a user: pasted, piped, in a trace, from XLA or from an old Triton."""

import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import ttsolve
from ttsolve.cli import main
from ttsolve.compiler.installed import triton_version
from ttsolve.ir.errors import InputError

CASES = Path(__file__).parents[1] / "cases"
ALONE = ttsolve.Options(use_triton=False, reorder=False)
RINGS = """\
#shared = #ttg.swizzled_shared<{vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]}>
#smem = #ttg.shared_memory
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, ttg.target = "cuda:86", "ttg.threads-per-warp" = 32 : i32} {
  tt.func public @rings(%p: !tt.ptr<f16> {tt.divisibility = 16 : i32}) {
    %a = ttg.local_alloc : () -> !ttg.memdesc<2x128x128xf16, #shared, #smem, mutable> loc(#loc1)
    %b = ttg.local_alloc : () -> !ttg.memdesc<2x64x256xf16, #shared, #smem, mutable>
    ttg.local_dealloc %a : !ttg.memdesc<2x128x128xf16, #shared, #smem, mutable>
    ttg.local_dealloc %b : !ttg.memdesc<2x64x256xf16, #shared, #smem, mutable>
    tt.return
  }
}
#loc1 = loc("k.py":7:0)
"""


def prefixed(prefix, text=RINGS):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def totals(source):
    report = ttsolve.analyze(source, ALONE, only="memory")
    return [kernel.memory.shared.heuristic for kernel in report.kernels], report


def event(text=RINGS, **metadata):
    payload = {"metadata": {"name": "rings", **metadata}, "file_content": {"rings.ttgir": text}}
    return json.dumps({"event_type": "compilation", "pid": 1, "payload": payload}) + "\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"```mlir\n{RINGS}```\n", 6),
        (prefixed("> "), 5),
        (f"The build stops with this module:\n{RINGS}RuntimeError: PassManager::run failed\n", 6),
        (prefixed("> > ", f"It's {{odd.\n```python\nmodule = 1\n```\n~~~\n{RINGS}~~~\n# Why?"), 10),
        (prefixed("E       "), 5),
        (prefixed("[rank0]: "), 5),
        (prefixed("\x1b[36m(Worker pid=7, ip=node)\x1b[0m [rank0]: "), 5),
        (prefixed("(EngineCore_DP0 pid=7) ERROR 08-14 12:00:01 [core.py:700] "), 5),
        (prefixed("2025-08-14T12:00:01.1234567Z E   "), 5),
        (RINGS.replace("    ", "\N{NO-BREAK SPACE}" * 4), 5),
    ],
)
def test_pasted_ir_keeps_its_lines(tmp_path, text, line):
    (path := tmp_path / "comment.md").write_bytes(text.replace("\n", "\r\n").encode())
    found, report = totals(path)
    first = report.kernels[0].memory.shared.buffers[0]
    assert (found, str(first.source), first.owner.ir_line) == ([131072], "k.py:7", line)
    assert "picked out of other text" in report.kernels[0].notes[0]


def test_modules_of_one_comment_keep_their_own_aliases():
    other = RINGS.replace("2x64", "1x64").replace("k.py", "other.py")
    found, report = totals(f"Before:\n```\n{RINGS}```\nAfter:\n```\n{other}```")
    files = [kernel.memory.shared.buffers[0].source.file for kernel in report.kernels]
    assert (found, files) == ([131072, 98304], ["k.py", "other.py"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("See:\n" + RINGS.replace("    tt.return", "    and so on\n    tt.return"), ":9: "),
        ("```\n" + "".join(RINGS.splitlines(True)[:6]) + "```\nThanks", "the text ends inside"),
        (RINGS.split("\n", 2)[2], "with the lines that begin with `#`"),
        (f"<<<<<<< ours\n{RINGS}=======\n{RINGS}>>>>>>> theirs\n", ":1: "),
    ],
)
def test_damage_within_pasted_ir_is_never_passed_over(text, cause):
    with pytest.raises(InputError, match=cause):
        totals(text)


def test_a_missing_table_of_locations_is_said():
    found, report = totals(RINGS.rpartition("#loc1 =")[0])
    assert found == [131072] and "`#loc` lines are missing" in report.kernels[0].notes[0]


def test_an_error_names_the_python_line():
    with pytest.raises(InputError, match=r"<text>:5: .*power of two \(from k\.py:7\)"):
        totals(RINGS.replace("local_alloc :", "local_alloc {alignment = 3 : i32} :", 1))


LOG = f"hi\n// -----// IR Dump Before X (tritongpu-allocate-warp-groups) //----- //\n{RINGS}bye\n"


@pytest.mark.parametrize("text", [RINGS, f"\ufeff```\n{RINGS}```", event(), LOG])
def test_standard_input(text):
    result = CliRunner().invoke(main, ["memory", "-", "--no-triton", "--json"], input=text.encode())
    [kernel] = json.loads(result.stdout)["kernels"]
    assert (kernel["file"], kernel["shared"]["heuristic"], result.exit_code) == (
        "<stdin>",
        131072,
        0,
    )


@pytest.mark.parametrize("name", ["trace.ndjson", "trace.ndjson.gz", "trace.bin.ndjson"])
def test_a_trace_gives_each_compilation_once_and_spares_the_rest(tmp_path, name):
    first = event(hash="a", num_stages=5, shared=131072)
    lines = [first, '{"event_type": "launch"}\n', first, first[:99] + "\n"]
    lines += [event("<file too large: 9 bytes>"), event(RINGS.replace("2x64", "1x64"), hash="b")]
    pack = bytes if name == "trace.ndjson" else gzip.compress
    (tmp_path / name).write_bytes(b"".join(pack(line.encode()) for line in lines))
    found, report = totals(tmp_path)
    assert found == [131072, 98304] and [error.line for error in report.errors] == [4, 5]
    assert (report.kernels[0].num_stages, report.kernels[0].recorded_shared) == (5, 131072)


def test_the_old_dialect_is_refused_by_name():
    generic = '"triton_gpu.async_wait"() {num = 0 : i32} : () -> ()'
    for source in (CASES / "old_dialect/v3.1.0", f"tt.func @k() {{\n{generic}\ntt.return\n}}"):
        with pytest.raises(InputError, match=r"`triton_gpu` dialect of Triton 3\.2 and older"):
            ttsolve.analyze(source)


XLA = """\
#tiles = #xtile.tiling_info<tile_count:64, tiles_per_pid:1>
module {
  func.func @fusion(%p: !tt.ptr<f32> {tt.divisibility = 16 : i32, xla.slice = #xla<slice 0>}) attributes {xtile.tiling = #tiles} {
    %id = tt.get_program_id x {xla.range = #xla.range<[0, 63]>} : i32
    %at = tt.make_range {end = 512 : i32, start = 0 : i32} : tensor<512xi32>
    %base = tt.splat %p : !tt.ptr<f32> -> tensor<512x!tt.ptr<f32>>
    %from = tt.addptr %base, %at : tensor<512x!tt.ptr<f32>>, tensor<512xi32>
    %x = tt.load %from : tensor<512x!tt.ptr<f32>>
    %sum = "tt.reduce"(%x) <{axis = 0 : i32}> ({
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tt.reduce.return %c : f32
    }) : (tensor<512xf32>) -> f32
    %to = tt.addptr %p, %id : !tt.ptr<f32>, i32
    tt.store %to, %sum : !tt.ptr<f32>
    return
  }
}"""


@pytest.mark.skipif(triton_version() is None, reason="needs Triton")
def test_attributes_of_other_dialects_cost_no_analysis():
    [kernel] = ttsolve.analyze(XLA).kernels
    assert (kernel.memory.shared.heuristic, kernel.memory.shared.heuristic_from) == (16, "asked")
    assert kernel.axis.claimed_by.startswith("Triton") and "no scf.for" in kernel.schedule.reason

import pytest

from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.warps import why_warps_stay

STORE = "tt.store %a, %zero : !tt.ptr<i32>"
LOAD = "%x = tt.load %{} : !tt.ptr<i32>"
NEXT = "%next = tt.addptr %a, %n : !tt.ptr<i32>, i32"
OWN = "%own = tt.addptr %a, %i : !tt.ptr<i32>, i32"
LOOP = "scf.for %i = %zero to %n step %n : i32 {"
BRANCH = "%set = arith.cmpi ne, %x, %zero : i32\nscf.if %set {\n}"
ASSEMBLY = '%t = tt.elementwise_inline_asm "mov.u32 $0, %{};" {{constraints = "=r", packed_element = 1 : i32, pure = true}} -> i32'
SOURCE = """\
@triton.autotune([triton.Config({{}}, num_warps=8)], key=[])
def kernel(a, b):
    {}
    return

kernel[grid](a, b, num_warps=8)
"""


def why(*lines, source=None):
    module = parse_module(f"""
        tt.func public @kernel(%a: !tt.ptr<i32>, %b: !tt.ptr<i32>, %n: i32) {{
          %zero = arith.constant 0 : i32
          {chr(10).join(lines)}
          tt.return loc("k.py":4:4)
        }}""")
    return why_warps_stay(module, lambda file: source)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([STORE, LOAD.format("a")], "no barrier between"),
        ([STORE, "gpu.barrier", LOAD.format("a")], None),
        ([STORE, LOAD.format("b")], None),
        ([LOAD.format("a"), STORE], None),
        ([NEXT, LOAD.format("next"), STORE, BRANCH], "no barrier between"),
        ([NEXT, LOAD.format("next"), "gpu.barrier", STORE, BRANCH], None),
        ([LOOP, LOAD.format("a"), STORE, "}"], "no barrier between"),
        ([LOOP, LOAD.format("a"), STORE, "gpu.barrier", "}"], None),
        ([LOOP, OWN, LOAD.format("own"), STORE.replace("%a", "%own"), "}"], None),
        ([ASSEMBLY.format("tid.x")], "speaks of threads"),
        ([ASSEMBLY.format("smid")], None),
    ],
)
def test_ir_that_is_written_for_its_threads(lines, reason):
    assert reason in why(*lines) if reason else why(*lines) is None


def test_only_the_kernels_own_lines_count():
    assert why(source=SOURCE.format("n = tl.extra.cuda.num_warps()")) == "k.py:3 uses their number"
    assert why(source=SOURCE.format("n = 1  # tuned with num_warps")) is None

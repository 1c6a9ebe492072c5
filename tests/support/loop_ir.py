"""Small unscheduled loops, put together from a few kinds of line."""

from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options

_WIDE = (
    "{tt.contiguity = dense<[1, 64]> : tensor<2xi32>, tt.divisibility = dense<16> : tensor<2xi32>}"
)
_TEXT = """
#rows = #ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#mma = #ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>
#wide = #ttg.nvidia_mma<{versionMajor = 3, versionMinor = 0, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]}>
#tile = #ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>
#other = #ttg.nvmma_shared<{swizzlingByteWidth = 64, transposed = false, elementBitWidth = 16}>
#tmem = #ttng.tensor_memory_encoding<blockM = 64, blockN = 64, colStride = 1>
!P = tensor<64x64x!tt.ptr<f16>, #rows>
!IP = tensor<64x64x!tt.ptr<i32>, #rows>
!I = tensor<64x64xi32, #rows>
!T = tensor<64x64xf16, #rows>
!A = tensor<64x64xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>>
!B = tensor<64x64xf16, #ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 2}>>
!C = tensor<64x64xf32, #mma>
!W = tensor<64x64xf32, #wide>
!S = !ttg.memdesc<64x64xf16, #tile, #ttg.shared_memory>
!M = !ttg.memdesc<64x64xf32, #tmem, #ttng.tensor_memory, mutable>
!R = tensor<64x64xf32, #rows>
!K = !ttg.async.token
module attributes {"ttg.num-warps" = 4 : i32, "ttg.num-ctas" = 1 : i32, ttg.target = "cuda:SM"} {
  tt.func public @kernel(%n: i32, %p: !P WIDE, %q: !P WIDE, %r: !P WIDE, %narrow: !P, %indices: !IP WIDE,
      %ragged: tensor<64x64xi1, #rows>, %flag: i1, %scalar: !tt.ptr<f32>, %fixed: !S,
      %desc: !tt.tensordesc<tensor<64x64xf16, #tile>>) {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %true = arith.constant true
    %false = arith.constant false
    %zeros = arith.constant dense<0.0> : !C
    %wide_zeros = arith.constant dense<0.0> : !W
    PRELUDE
    %result = scf.for %i = %c0 to %n step %c1 iter_args(%carried = FIRST) -> (TYPE) : i32 {
      BODY
      scf.yield %next : TYPE
    } ATTRS
    EPILOGUE
    tt.return
  }
}
"""
_TMEM = "%acc, %token = ttng.tmem_alloc : () -> (!M, !K)\n%acc2, %token2 = ttng.tmem_alloc : () -> (!M, !K)"
_KINDS = {80: ("", "%zeros", "!C"), 90: ("", "%wide_zeros", "!W"), 100: (_TMEM, "%token", "!K")}


def load(name, pointer, more=""):
    return f"%{name} = tt.load %{pointer} {more} : !P"


def gathered(name, pointer):
    return (
        f"%{name}_at = tt.load %indices : !IP\n"
        f"%{name}_from = tt.addptr %{pointer}, %{name}_at {_WIDE} : !P, !I\n"
        + load(name, f"{name}_from")
    )


def dot(result, a, b, accumulator="carried"):
    return (
        f"%{result}_a = ttg.convert_layout %{a} : !T -> !A\n"
        f"%{result}_b = ttg.convert_layout %{b} : !T -> !B\n"
        f"%{result} = tt.dot %{result}_a, %{result}_b, %{accumulator} : !A * !B -> !C"
    )


def stored(name):
    return f"%{name}_s = ttg.local_alloc %{name} : (!T) -> !S"


def wgmma(result, a, b):
    return f"%{result} = ttng.warp_group_dot %{a}, %{b}, %carried : !S * !S -> !W"


def mmav5(result, a, b, accumulator="acc[%carried]", keep="true"):
    return f"%{result} = ttng.tc_gen5_mma %{a}, %{b}, %{accumulator}, %{keep}, %true : !S, !S, !M"


TWO_LOADS = [load("a", "p"), load("b", "q")]
GEMM = {
    80: [*TWO_LOADS, dot("next", "a", "b")],
    90: [*TWO_LOADS, stored("a"), stored("b"), wgmma("next", "a_s", "b_s")],
    100: [*TWO_LOADS, stored("a"), stored("b"), mmav5("next", "a_s", "b_s")],
}


def text(lines, sm=80, attrs="", epilogue=""):
    prelude, first, type_ = _KINDS[sm]
    fields = {
        "WIDE": _WIDE,
        "SM": str(sm),
        "PRELUDE": prelude,
        "FIRST": first,
        "TYPE": type_,
        "ATTRS": attrs,
        "EPILOGUE": epilogue,
        "BODY": "\n".join(lines),
    }
    result = _TEXT
    for key, value in fields.items():
        result = result.replace(key, value)
    return result


def body_of(lines, sm=80, rules="3.9", attrs="", **switches):
    module = parse_module(text(lines, sm, attrs))
    return LoopBody(loops_of(module.functions[0])[0]), Copies(module, rules, **switches)


def kernel_of(lines, sm=80, attrs="", epilogue="", **options):
    options = Options(**{"rules": "3.9", "use_triton": False, **options})
    return kernels_of(parse_module(text(lines, sm, attrs, epilogue)), options)[0], options

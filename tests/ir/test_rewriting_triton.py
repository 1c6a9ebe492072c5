"""The installed Triton parses, verifies and compiles what the builder makes."""

import pytest

pytest.importorskip("triton")

import triton

from ttsolve.compiler.passes import Backend
from ttsolve.compiler.trial import Build, trial_lower
from ttsolve.ir.literals import UNIT, Typed
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.rewrite.retyping import map_layouts, map_types, with_params, with_shape
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.ir.types import F32, I1, I32, I64

HOPPER = Target.cuda(90)
BLOCK = "128x64xf16, #shared"
DESCRIPTOR = f"tensor<{BLOCK}>" if triton.__version__.startswith("3.6") else BLOCK
HEAD = f"""
#blocked = #ttg.blocked<{{sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [8, 1], order = [1, 0]}}>
#mma = #ttg.nvidia_mma<{{versionMajor = 3, versionMinor = 0, warpsPerCTA = [8, 1], instrShape = [16, 64, 16]}}>
#shared = #ttg.nvmma_shared<{{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}}>
#flat = #ttg.swizzled_shared<{{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}}>
#smem = #ttg.shared_memory
module attributes {{"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 8 : i32, ttg.target = "cuda:90", "ttg.threads-per-warp" = 32 : i32}} {{
tt.func public @k(%desc: !tt.tensordesc<{DESCRIPTOR}>, %p: !tt.ptr<f16> {{tt.divisibility = 16 : i32}}, %out: !tt.ptr<f32>, %n: i32) {{
"""
BODY = """
%zero = arith.constant dense<0.0> : tensor<128x64xf32, #mma>
%c0 = arith.constant 0 : i32
%ring = ttg.local_alloc : () -> !ttg.memdesc<2x128x64xf16, #shared, #smem, mutable>
%bars = ttg.local_alloc : () -> !ttg.memdesc<2x1xi64, #flat, #smem, mutable>
%b = ttg.local_alloc : () -> !ttg.memdesc<64x64xf16, #shared, #smem, mutable>
%ps = tt.splat %p {tt.contiguity = dense<[1, 8]> : tensor<2xi32>, tt.divisibility = dense<16> : tensor<2xi32>} : !tt.ptr<f16> -> tensor<128x64x!tt.ptr<f16>, #blocked>
%acc = scf.for %i = %c0 to %n step %n iter_args(%a = %zero) -> (tensor<128x64xf32, #mma>) : i32 {
  %x = tt.load %ps : tensor<128x64x!tt.ptr<f16>, #blocked> loc("k.py":7:1)
  %m = ttg.local_alloc %x : (tensor<128x64xf16, #blocked>) -> !ttg.memdesc<128x64xf16, #shared, #smem>
  %d = ttng.warp_group_dot %m, %b, %a {inputPrecision = 0 : i32} : !ttg.memdesc<128x64xf16, #shared, #smem> * !ttg.memdesc<64x64xf16, #shared, #smem, mutable> -> tensor<128x64xf32, #mma>
  scf.yield %d : tensor<128x64xf32, #mma>
}
%sum = "tt.reduce"(%acc) <{axis = 1 : i32}> ({
^bb0(%l: f32, %r: f32):
  %s = arith.addf %l, %r : f32
  tt.reduce.return %s : f32
}) : (tensor<128x64xf32, #mma>) -> tensor<128xf32, #ttg.slice<{dim = 1, parent = #mma}>>
%outs = tt.splat %out : !tt.ptr<f32> -> tensor<128x!tt.ptr<f32>, #ttg.slice<{dim = 1, parent = #mma}>>
tt.store %outs, %sum : tensor<128x!tt.ptr<f32>, #ttg.slice<{dim = 1, parent = #mma}>>
tt.return loc("k.py":9:1)
}}"""


def kernel():
    module = parse_module(HEAD + BODY)
    return module, {value.name[1:]: value for value in module.op.values_inside()}


def as_triton_prints(module):
    """Parsing verifies. Lowering then shows that the ops mean something."""
    text = print_module(module)
    parse_module(text)
    printed = str(Backend(HOPPER, {}).parse(text))
    trial_lower(text, Build(HOPPER))
    return printed


def test_half_the_rows_on_half_the_warps():
    module, _ = kernel()

    def fewer_warps(layout):
        return with_params(layout, warpsPerCTA=(4, 1)) if layout.get("warpsPerCTA") else layout

    def halved(type_):
        if 128 in type_.shape:
            type_ = with_shape(type_, [64 if size == 128 else size for size in type_.shape])
        return map_layouts(type_, fewer_warps)

    map_types(module.op, halved)
    module.op.set_attr("ttg.num-warps", 4)
    text = as_triton_prints(module)
    assert "[8, 1]" not in text and "tensor<64x64xf32, #mma>" in text
    assert [line for line in text.splitlines() if "128x" in line and "tensordesc" not in line] == []


def test_a_load_becomes_an_asynchronous_copy():
    module, v = kernel()
    load, dot = v["x"].op, v["d"].op
    b = KernelBuilder.before(load)
    slot = b.memdesc_index(v["ring"], b.arith("remsi", v["i"], 2))
    mask = b.constant(True, v["x"].type.with_scalar(I1))
    b.async_wait(
        0, b.async_commit_group(b.async_copy(v["ps"], slot, mask, b.constant(0, v["x"].type)))
    )
    b.async_copy_arrive(b.memdesc_index(v["bars"], 0))
    edits.replace_uses(v["m"], slot)
    edits.erase(load, v["m"].op)
    dot.set_attr("isAsync", True)
    dot.set_attr("inputPrecision", "tf32x3")
    dot.set_attr("some.unit", UNIT)
    dot.set_attr("some.wide", Typed(2**40, I64))
    waited, _ = KernelBuilder.after(dot).dot_wait(0, dot.result, slot)
    edits.replace_uses(dot.result, waited, where=lambda user: user is not waited.op)
    text = as_triton_prints(module)
    assert "tt.load" not in text and '"k.py":7:1' in text
    assert (
        "{inputPrecision = 1 : i32, isAsync = true, some.unit, some.wide = 1099511627776 : i64}"
        in text
    )


def test_control_flow_from_nothing():
    module, v = kernel()
    b = KernelBuilder.before(v["sum"].op)
    with b.while_loop([v["n"]]) as halving:
        b.yield_(b.compare("sgt", halving.body.args[0], 1), *halving.body.args)
    with b.region(halving, [I32]):
        b.yield_(b.arith("shrsi", b.block.args[0], 1))
    with b.if_(b.compare("eq", halving.result, 1), [v["acc"].type]) as choice:
        positive = b.compare("ogt", v["acc"], 0)
        b.yield_(b.select(positive, v["acc"], float("-inf")))
    with b.region(choice):
        b.yield_(b.inline_asm("", "=f,0", [v["acc"]], v["acc"].type))
    with b.reduce(choice.result, 1, v["sum"].type) as most:
        assert most.body.args[0].type == F32
        b.yield_(b.arith("maxnumf", *most.body.args))
    edits.replace_uses(v["sum"], most.result)
    edits.erase(v["sum"].op)
    text = as_triton_prints(module)
    assert "dense<0xFF800000>" in text and "arith.addf" not in text and "scf.while" in text


def test_a_producer_and_a_consumer_from_nothing():
    module, v = kernel()
    function = module.functions[0].op
    edits.erase(*function.body.ops[:-1])
    b = KernelBuilder.before(function.body.terminator)
    ring, full, empty = (b.local_alloc(v[name].type) for name in ("ring", "bars", "bars"))
    barriers = [b.memdesc_index(each, slot) for each in (full, empty) for slot in range(2)]
    for barrier in barriers:
        b.init_barrier(barrier, 1)
    with b.warp_specialize() as roles:
        b.inline_asm("// default\n", "=r")
    with b.partition(roles, warps=1, registers=24), b.for_loop(0, v["n"], 1) as loop:
        counter = loop.body.args[0]
        slot = b.arith("andi", counter, 1)
        b.wait_barrier(b.memdesc_index(empty, slot), 1, only_if=b.compare("sgt", counter, 1))
        b.barrier_expect(barrier := b.memdesc_index(full, slot), 128 * 64 * 2)
        b.tma_load(v["desc"], [counter, 0], b.memdesc_index(ring, slot), barrier)
    with b.partition(roles, warps=4, registers=64):
        first = b.constant(0)
        with b.for_loop(0, v["n"], 1, [first]) as loop:
            slot = loop.body.args[1]
            b.wait_barrier(b.memdesc_index(full, slot), 0)
            with b.if_(b.compare("eq", slot, 0)):
                b.arrive_barrier(barriers[2])
            b.arrive_barrier(barriers[3], only_if=b.compare("ne", slot, 0))
            b.yield_(b.select(b.compare("eq", slot, 0), 1, 0))
    for barrier in barriers:
        b.inval_barrier(barrier)
    assert set(roles.operands) == {v["n"], v["desc"], ring, full, empty, *barriers[2:]}
    assert {op.source.line for op in roles.walk()} == {9}
    text = as_triton_prints(module)
    assert "requestedRegisters = array<i32: 24, 64>" in text
    assert text.index("num_warps(1)") < text.index("async_tma_copy") < text.index("num_warps(4)")

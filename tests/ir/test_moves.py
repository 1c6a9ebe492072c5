import json
import pickle
import random
from itertools import product
from types import SimpleNamespace

import pytest
from memory_random import Generator

from ttsolve.analyses.memory import analyze_memory, analyze_reorder
from ttsolve.heuristics.memory.allocators import allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import FunctionBuffers, packing_problem
from ttsolve.heuristics.memory.in_flight import with_held_lives
from ttsolve.heuristics.memory.movable import Movable
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite.moves import MOVABLE, apply_moves, moved
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.reports.findings.memory import moves_in_words
from ttsolve.solver.memory.moves import safe_moves
from ttsolve.solver.memory.packing import pack
from ttsolve.solver.memory.packing_bounds import peak_load

TILE = 8192
ROWS, COLUMNS = "tensor<64x64xf16, #rows>", "tensor<64x64xf16, #columns>"
BUFFER = "!ttg.memdesc<64x64xf16, #shared, #ttg.shared_memory, mutable>"
RING = "!ttg.memdesc<1x64x64xf16, #shared, #ttg.shared_memory, mutable>"
BARRIER = "!ttg.memdesc<1xi64, #flat, #ttg.shared_memory, mutable>"
TMEM = "!ttg.memdesc<128x64xf32, #tmem, #ttng.tensor_memory, mutable>"
WIDE, DESCRIPTOR = "tensor<128x64xf32, #lanes>", "!tt.tensordesc<64x64xf16, #shared>"
HEADER = """
#rows = #ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#columns = #ttg.blocked<{sizePerThread = [8, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]}>
#lanes = #ttg.blocked<{sizePerThread = [1, 64], threadsPerWarp = [32, 1], warpsPerCTA = [4, 1], order = [0, 1]}>
#shared = #ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>
#flat = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
#tmem = #ttng.tensor_memory_encoding<blockM = 128, blockN = 64, colStride = 1>
"""
# A test's program is a list of these words, each with its arguments.
SPELLINGS = {
    "fill": f"%{{0}} = ttg.local_alloc %{{1}} : ({ROWS}) -> {BUFFER}",
    "fill_converted": f"%{{0}} = ttg.local_alloc %{{1}} : ({COLUMNS}) -> {BUFFER}",
    "alloc": f"%{{0}} = ttg.local_alloc : () -> {BUFFER}",
    "ring": f"%{{0}} = ttg.local_alloc : () -> {RING}",
    "slot": f"%{{0}} = ttg.memdesc_index %{{1}}[%n] : {RING} -> {BUFFER}",
    "free": f"ttg.local_dealloc %{{0}} : {BUFFER}",
    "write": f"ttg.local_store %x, %{{0}} : {ROWS} -> {BUFFER}",
    "read": f"%v{{line}} = ttg.local_load %{{0}} : {BUFFER} -> {ROWS}",
    "show": f'tt.print "v" {{{{hex = false, isSigned = array<i32: 0>}}}} : %v{{0}} : {ROWS}',
    "convert": f"%{{0}} = ttg.convert_layout %{{1}} : {ROWS} -> {COLUMNS}",
    "compute": f"%{{0}} = arith.addf %x, %x : {ROWS}",
    "consume": f"%v{{line}} = arith.addf %{{0}}, %{{0}} : {COLUMNS}",
    "send": f"ttng.async_tma_copy_local_to_global %desc[%n, %n] %{{0}} : {DESCRIPTOR}, {BUFFER}",
    "sent": "ttng.async_tma_store_wait {{pendings = 0 : i32}}",
    "receive": f"ttng.async_tma_copy_global_to_local %desc[%n, %n] %{{0}}, %bar, %true : {DESCRIPTOR}, {BARRIER} -> {BUFFER}",
    "received": f"ttng.wait_barrier %bar, %n : {BARRIER}",
    "fence": "ttng.fence_async_shared {{bCluster = false}}",
    "barrier": "gpu.barrier",
    "unknown": '"new.op"() : () -> ()',
    "tmem": f"%{{0}} = ttng.tmem_alloc %wide : ({WIDE}) -> {TMEM}",
    "tmem_read": f"%v{{line}} = ttng.tmem_load %{{0}} : {TMEM} -> {WIDE}",
    "for": "scf.for %i{line} = %n to %n step %n : i32 {{",
    "if": "scf.if %true {{",
    "end": "}}",
}


def kernel_of(program, rules="3.9", ctas=1):
    steps = [step.split() for step in program.split(";")]
    body = "\n".join(
        SPELLINGS[word].format(*names, line=line) for line, (word, *names) in enumerate(steps)
    )
    arguments = (
        f"%x: {ROWS}, %wide: {WIDE}, %n: i32, %true: i1, %desc: {DESCRIPTOR}, %bar: {BARRIER}"
    )
    text = (
        f'{HEADER}module attributes {{"ttg.num-ctas" = {ctas} : i32, "ttg.num-warps" = 4 : i32, ttg.target = "cuda:100"}} {{\n'
        f"tt.func public @kernel({arguments}) {{\n{body}\ntt.return\n}}\n}}\n"
    )
    [module] = parse_modules(text, "test.ttgir")
    return kernels_of(module, Options(rules=rules, use_triton=False))[0]


def buffers_of(kernel):
    return FunctionBuffers(
        kernel.function, kernel.rules, lambda op: TILE * (op.name == "ttg.convert_layout")
    )


def reordered(kernel, tmem=False, **switches):
    function = buffers_of(kernel)
    buffers = function.tmem if tmem else function.shared
    given = SimpleNamespace(
        heuristic=(allocate_tmem if tmem else allocate_shared)(buffers).total,
        best=pack(packing_problem(buffers, tmem=tmem)).value,
    )
    result = analyze_reorder(kernel, Options(), function, given, tmem=tmem, **switches)
    return given.heuristic, result


@pytest.mark.parametrize(
    ("program", "before", "after", "moves"),
    [
        ("fill a x; fill b x; read a; read b", 2, 1, 1),
        ("fill a x; fill b x; read a; read b; read a", 2, 2, 0),
        ("alloc a; write a; read a; fill b x; read b; free a", 2, 1, 1),
        ("fill a x; compute y; convert c y; consume c; read a", 2, 1, 1),
        ("alloc a; write a; convert c x; read a; consume c", 2, 1, 1),
        ("alloc a; write a; compute y; convert c y; consume c; read a", 2, 2, 0),
        # A conversion sinks only as far as the allocation that takes its result.
        ("alloc a; write a; compute y; convert c y; fill_converted b c; read a; read b", 2, 1, 2),
        ("ring r; slot s r; fill a x; read a; write s; read s", 2, 1, 1),
        ("for; fill a x; fill b x; read a; read b; end", 2, 1, 1),
        ("fill a x; for; fill b x; read b; end; read a", 2, 1, 1),
        # Nothing is sunk into a loop.
        ("fill a x; for; fill b x; read b; read a; end", 2, 2, 0),
        # A write must keep a fence between itself and an asynchronous reader.
        ("fill a x; fill b x; fence; read a; send b; sent", 2, 2, 0),
        ("fill a x; fill b x; fence; read a; fence; send b; sent", 2, 1, 1),
        ("fill a x; fill b x; fence; read a; if; fence; end; send b; sent", 2, 2, 0),
        ("fill a x; fill b x; fence; read a; read b", 2, 1, 1),
        # A buffer is in use until its copy has been waited for, whatever Triton believes.
        ("fill a x; fill b x; fence; send a; read b; sent", 2, 2, 0),
        ("fill a x; fill b x; fence; send a; sent; read b", 2, 1, 1),
        ("alloc a; write a; send a; compute y; fill b y; read b; sent; free a", 2, 2, 0),
        ("alloc a; write a; send a; sent; fill b x; read b; free a", 2, 1, 1),
        ("fill a x; fill b x; read a; barrier; read b", 2, 1, 1),
        ("fill a x; fill b x; barrier; read a; read b", 2, 2, 0),
        ("fill a x; fill b x; if; unknown; end; read a; read b", 2, 2, 0),
    ],
)
def test_what_moving_saves(program, before, after, moves):
    kernel = kernel_of(program)
    text = print_module(kernel.module)
    heuristic, result = reordered(kernel)
    assert print_module(kernel.module) == text
    assert (heuristic, result.best, result.allocated) == (before * TILE, after * TILE, after * TILE)
    assert (len(result.moves), result.status) == (moves, "optimal")

    apply_moves(kernel.function, safe_moves(result))
    [module] = parse_modules(print_module(kernel.module), "moved.ttgir")
    assert buffers_of(kernels_of(module, Options(rules="3.9"))[0]).shared_total == after * TILE


@pytest.mark.parametrize(
    ("program", "move", "message"),
    [
        ("fill a x; read a; read a", (0, 2), "used before it exists"),
        ("compute y; convert c y", (1, 0), "used before it exists"),
        ("fill a x; for; read a; end", (0, 2), "out of its block"),
        ("fill a x; read a; read a", (1, 2), "cannot be moved"),
        ("fill a x; read a", (0, 9), "names op 9"),
        ("fill a x; fence; send a", (0, 2), "leave the fence"),
        ("fill a x; if; fence; end; send a", (0, 4), "leave the fence"),
        ("alloc a; send a; sent; free a", (3, 2), "in use until a wait"),
        ("alloc a; for; read a; end; free a", (4, 1), "a use of the buffer"),
        ("convert c x; barrier; consume c", (0, 2), "cross a barrier"),
        ("fill a x; unknown; read a", (0, 2), "unknown effects"),
    ],
)
def test_an_illegal_move_is_refused_and_changes_nothing(program, move, message):
    kernel = kernel_of(program)
    text = print_module(kernel.module)
    with pytest.raises(InputError, match=message):
        apply_moves(kernel.function, [move])
    assert print_module(kernel.module) == text


def random_program(rng):
    threads = [
        rng.choice(
            [
                [f"fill a{n} x", f"read a{n}"],
                [f"fill a{n} x", f"for; read a{n}; end"],
                [f"fill a{n} x", "fence", f"send a{n}", "sent"],
                [f"alloc a{n}", f"send a{n}", "sent", f"free a{n}"],
                [f"compute y{n}", f"convert c{n} y{n}", f"consume c{n}"],
                [f"convert c{n} x", f"fill_converted a{n} c{n}", f"read a{n}"],
            ]
        )
        for n in range(2)
    ]
    threads.append([rng.choice(["fence", "barrier", "compute z", "if; fence; end"])])
    steps = []
    while any(threads):
        steps.append(rng.choice([thread for thread in threads if thread]).pop(0))
    return "; ".join(steps)


def test_the_optimum_is_that_of_every_legal_order():
    gains = tried = 0
    for seed in range(70):
        program = random_program(random.Random(seed))
        kernel = kernel_of(program)
        numbered = list(enumerate(kernel.function.walk()))
        places = [at for at, op in numbered if op.block is kernel.function.op.body]
        movers = [at for at, op in numbered if op.name in MOVABLE]
        if len(movers) > 3:
            continue
        least = None
        for targets in product(places, repeat=len(movers)):
            try:
                with moved(kernel.function, zip(movers, targets, strict=True)):
                    function = buffers_of(kernel)
                    held = packing_problem(with_held_lives(function, function.shared))
            except InputError:
                continue
            # Buffers of one size always pack to their peak.
            least = min(least or 9 * TILE, peak_load(held.buffers))
        heuristic, result = reordered(kernel)
        assert result.best == result.allocated == min(least, heuristic), program
        gains += least < heuristic
        tried += 1
    assert 5 < gains < tried


@pytest.mark.parametrize("tmem", [False, True])
def test_every_option_of_the_search_is_legal_and_allocates_as_estimated(tmem):
    for seed in range(60):
        rng = random.Random(seed)
        if seed % 2 or tmem:
            [module] = parse_modules(Generator(seed, "3.9").program(), "nested.ttgir")
            [kernel] = kernels_of(module, Options(rules="3.9", use_triton=False))
        else:
            kernel = kernel_of(random_program(rng))
        number = {op: at for at, op in enumerate(kernel.function.walk())}
        movable = Movable(buffers_of(kernel), tmem)
        for _ in range(4):
            choice = tuple(rng.randrange(len(mover.times)) for mover in movable.problem.movers)
            if movable.problem.allows(choice):
                estimated = movable.problem.packing.total(movable.allocate(choice))
                moves = [(number[op], number[to]) for op, to, _ in movable.moves(choice)]
                with moved(kernel.function, moves):
                    after = buffers_of(kernel)
                    assert (after.tmem_total if tmem else after.shared_total) == estimated, seed


def test_the_real_allocator_confirms_a_saving(tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TTSOLVE_CACHE_DIR", str(tmp_path))
    program = "compute y; fill a x; fill b y; read a; show 3; read b; show 5"
    # The descriptor's type is spelt differently from release to release, and is not needed here.
    text = print_module(kernel_of(program).module).replace(f", %desc: {DESCRIPTOR}", "")
    text = "\n".join(line for line in text.splitlines() if not line.startswith("#tmem"))
    [module] = parse_modules(text, "real.ttgir")
    [kernel] = kernels_of(module, Options(), Metadata(triton.__version__))
    memory = analyze_memory(kernel, Options())
    shared = memory.shared
    assert memory.notes == ()
    assert (shared.heuristic, shared.heuristic_from) == (2 * TILE, "asked")
    assert (shared.reordered.allocated, shared.reordered.confirmed) == (TILE, True)


def test_added_registers_are_reported_and_can_be_forbidden():
    kernel = kernel_of("compute y; fill a x; fill b y; read a; read b")
    heuristic, result = reordered(kernel)
    assert result.added_registers == result.moves[0].registers == 16
    assert reordered(kernel, keep_registers=True)[1].moves == ()
    assert pickle.loads(pickle.dumps(result)) == result
    [move] = json.loads(json.dumps(result.to_json()))["moves"]
    assert (move["op"], move["direction"], move["before"]["index"]) == (
        "ttg.local_alloc",
        "later",
        4,
    )
    shown = "\n".join(line.text for line in moves_in_words(result, str))
    assert heuristic == 16384 and "takes 8192" in shown
    assert "about 16 more registers" in shown


def test_a_move_without_register_cost_is_preferred():
    _, result = reordered(
        kernel_of("compute y; alloc a; write a; fill b y; compute z; read b; free a")
    )
    assert [move.op for move in result.moves] == ["ttg.local_dealloc"]
    assert result.added_registers == 0


@pytest.mark.parametrize(("rules", "is_safe"), [("3.9", True), ("3.6", False)])
def test_tensor_memory_is_reused_only_where_triton_orders_that(rules, is_safe):
    kernel = kernel_of("tmem a; tmem b; tmem_read a; tmem_read b", rules)
    heuristic, result = reordered(kernel, tmem=True)
    assert (heuristic, result.best, result.allocated) == (128, 64, 64)
    assert bool(safe_moves(result)) == (result.hazard is None) == is_safe


@pytest.mark.parametrize(("rules", "is_safe"), [("3.6", True), ("3.4", False)])
def test_a_copy_into_reused_memory_needs_tritons_proxy_fences(rules, is_safe):
    kernel = kernel_of("fill a x; alloc b; read a; receive b; received; read b", rules)
    _, result = reordered(kernel)
    assert result.allocated == TILE
    assert bool(safe_moves(result)) == is_safe


def test_nothing_moves_in_a_cluster():
    kernel = kernel_of("fill a x; fill b x; read a; read b", ctas=2)
    assert reordered(kernel)[1].moves == ()
    with pytest.raises(InputError, match="cluster"):
        apply_moves(kernel.function, [(1, 3)])


def test_a_kernel_without_buffers_needs_nothing():
    assert reordered(kernel_of("compute y"))[1].to_json()["best"] == 0

from dataclasses import replace

import pytest

from ttsolve.compiler.binary import Binary
from ttsolve.compiler.machine_code import Counts, count, instructions_in
from ttsolve.solver.machine.gpu import find_gpu
from ttsolve.solver.machine.launch_time import (
    BlockWork,
    LaunchCosts,
    LaunchTimer,
    Stretch,
    paired,
    resident_blocks,
)

GPU = find_gpu("h200")
NOTHING = Counts(*[0] * len(Counts._fields))
REST = Stretch(1, 500, 100, 0, 0, 0, 0, 0, 0, 0)
PRODUCT = Stretch(64, 600, 100, 0, 200, 512, 100, 0, 200, 1, loaded_bytes=128)
PRODUCT_CODE = NOTHING._replace(
    instructions=100, stalls=200, loaded_bytes=128, mmas=8, wgmma_columns=1024, copies=8
)
WORK = BlockWork(warps=4, shared=64 << 10, tmem=0, registers=160, loops=(PRODUCT,), rest=REST)


def binary(code=PRODUCT_CODE, registers=160, serialised=False):
    return Binary(registers, 0, 0, serialised, (code,), NOTHING._replace(instructions=100))


def cycles(grid, work=WORK, **changes):
    return LaunchTimer(GPU, grid).cycles(work, binary(**changes)) - LaunchCosts().launch_cycles


@pytest.mark.parametrize(
    ("warps", "kib", "registers", "blocks"),
    [(4, 64, 168, 3), (4, 64, 169, 2), (4, 96, 64, 2), (8, 32, 128, 2), (8, 32, 129, 1)],
)
def test_registers_and_shared_memory_both_limit_the_blocks(warps, kib, registers, blocks):
    assert resident_blocks(GPU, replace(WORK, warps=warps, shared=kib << 10), registers) == blocks


def test_time_comes_in_whole_waves():
    wave = 3 * GPU.sms
    assert cycles(2 * wave) == pytest.approx(2 * cycles(wave))
    assert cycles(wave + 1) > 1.5 * cycles(wave)


def test_fewer_blocks_win_where_they_fill_the_waves():
    two = replace(WORK, shared=96 << 10)
    assert cycles(512, two) < 0.9 * cycles(512)
    assert cycles(12 * GPU.sms, two) > cycles(12 * GPU.sms)


def test_the_tensor_cores_bound_the_time():
    assert 1 <= cycles(30 * GPU.sms) / (30 * 64 * 512) < 1.3


@pytest.mark.parametrize(
    "worse",
    [
        {"serialised": True},
        {"code": PRODUCT_CODE._replace(spills=40)},
        {"code": PRODUCT_CODE._replace(stalls=1500)},
        {"code": PRODUCT_CODE._replace(round_trips=4)},
        {"code": PRODUCT_CODE._replace(accesses=128)},
        {"code": PRODUCT_CODE._replace(wgmma_columns=2048)},
    ],
)
def test_what_ptxas_added_costs_time(worse):
    assert cycles(GPU.sms, **worse) > 1.1 * cycles(GPU.sms)


def test_loops_find_their_code_when_llvm_unrolls():
    short, scan = PRODUCT._replace(executions=2, fixed_trips=2), PRODUCT._replace(tensor=0)
    fourfold = NOTHING._replace(instructions=400, loaded_bytes=512)
    odd_iterations = NOTHING._replace(instructions=30, accesses=1, loaded_bytes=4)
    found = paired((short, PRODUCT, scan), (PRODUCT_CODE, fourfold, odd_iterations), 4)
    assert found == (None, (PRODUCT_CODE, 1), (fourfold, 4))


def test_a_loop_keeps_its_code_however_much_that_spills():
    spilling = PRODUCT_CODE._replace(instructions=5000, spills=4000, loaded_bytes=4)
    assert paired((PRODUCT._replace(issue=1),), (spilling,), 4) == ((spilling, 1),)


def test_machine_code_is_counted_loop_by_loop():
    def control(stall, sets=7, awaits=0):
        return (stall | sets << 5 | awaits << 11) << 41

    program = [
        ("S2R R0, SR_TID.X", control(1)),
        ("@P0 LDG.E.128 R4, desc[UR4][R2.64]", control(1, sets=2)),
        ("LDG.E.U16 R8, desc[UR4][R2.64]", control(2, sets=3)),
        ("STS.64 [R1], R4", control(4, awaits=1 << 2)),
        ("LDSM.16.MT88.4 R4, [R1]", control(1, sets=0, awaits=1 << 3)),
        ("HGMMA.64x128x16.F32 R24, gdesc[UR4], R24, gsb0", control(2, awaits=1)),
        ("STL [R1], R0", control(1)),
        ("@P1 BRA 0x10", control(5)),
        ("EXIT", control(5)),
        ("BRA 0x90", control(0)),
    ]
    dump = "".join(
        f"  /*{16 * at:04x}*/  {text} ;  /* 0x{0:016x} */\n      /* 0x{word:016x} */\n"
        for at, (text, word) in enumerate(program)
    )
    loops, rest = count(instructions_in(dump))
    assert loops == (Counts(7, 16, 1, 2, 18, 24, 1, 1, 1, 128, 0),)
    assert (rest.instructions, rest.stalls) == (3, 6)

from types import SimpleNamespace

import pytest

from ttsolve.ir import effects, ops
from ttsolve.ir.effects import Memory, Sync

FOREIGN = ["tt.elementwise_inline_asm", "tt.extern_elementwise", "ttg.inline_asm"]


def op(name, **attrs):
    return SimpleNamespace(name=name, attrs=attrs)


@pytest.mark.parametrize("name", [*FOREIGN, "tt.call", "new.op", "ttng.not_yet_invented"])
def test_an_unknown_or_impure_op_may_do_anything(name):
    one = op(name, pure=False)
    assert effects.of(one).reads == effects.of(one).writes == Memory.ANY
    assert effects.may_be_asynchronous(one) and effects.blocks_moves(one)
    assert effects.writes_global(one) and not ops.is_pure(one)


@pytest.mark.parametrize("name", FOREIGN)
def test_foreign_code_may_declare_itself_pure(name):
    assert effects.of(op(name, pure=True)) == effects.PURE


def test_an_unknown_op_may_not():
    assert effects.of(op("new.op", pure=True)).opaque


@pytest.mark.parametrize(
    ("name", "reads", "writes", "wait"),
    [
        ("arith.addi", "NONE", "NONE", None),
        ("tt.load", "GLOBAL", "NONE", None),
        ("tt.store", "NONE", "GLOBAL", None),
        ("tt.atomic_cas", "GLOBAL", "GLOBAL", None),
        ("ttg.local_store", "NONE", "SHARED", None),
        ("ttng.tmem_load", "TENSOR", "NONE", None),
        ("ttg.async_copy_global_to_local", "GLOBAL", "SHARED", "ttg.async_wait"),
        ("ttng.async_tma_gather", "GLOBAL", "SHARED", "ttng.wait_barrier"),
        ("ttng.async_tma_scatter", "SHARED", "GLOBAL", "ttng.async_tma_store_wait"),
        ("ttng.warp_group_dot", "SHARED", "NONE", "ttng.warp_group_dot_wait"),
    ],
)
def test_rows(name, reads, writes, wait):
    row = effects.of(op(name))
    assert (row.reads, row.writes, row.completed_by) == (Memory[reads], Memory[writes], wait)


def test_the_kinds_of_op_agree_with_the_table():
    table = effects.TABLE
    assert table.keys() >= ops.TERMINATORS | ops.DOTS | ops.ALLOCS | effects.WAITS
    assert all(table[name].pure for name in ops.MEMDESC_VIEWS)
    assert all(Memory.GLOBAL in table[name].reads for name in ops.LOADS | ops.TMA_LOADS)
    assert all(Memory.GLOBAL in table[name].writes for name in ops.DESCRIPTOR_STORES)
    assert all(Memory.TENSOR in table[name].writes for name in ops.MMAV5)
    assert all(table[name].synchronises is Sync.GRID for name in ops.ATOMICS)
    assert {name for name in table if table[name].synchronises is Sync.BLOCK} == ops.BARRIERS


def test_only_barriers_of_the_block_or_cluster_stop_a_move():
    assert effects.blocks_moves(op("gpu.barrier")) and effects.blocks_moves(op("ttng.cluster_wait"))
    assert not any(effects.blocks_moves(op(name)) for name in ("ttng.wait_barrier", "tt.store"))

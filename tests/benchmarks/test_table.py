from dataclasses import replace

import pytest
from measured import assignments as ways
from measured import table

from ttsolve.ir.files import read_text

FOLDERS = [table.FOLDER, table.HELD_OUT_FOLDER]


def named(name):
    return next(kernel for kernel in table.load() if kernel.name == name)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_table_has_every_assignment_with_the_stage_count_that_triton_gave(folder):
    for kernel in table.load(folder):
        loop = ways.loop_of(ways.function_of(read_text(kernel.ir)))
        assert list(kernel.assigned) == list(ways.assignments(loop, 6)), kernel.name
        assert list(kernel.uniform) == [1, 2, 3, 4, 5, 6]
        assert kernel.default.status == "correct"
        for variant in kernel.variants:
            assert variant.stages == ways.stage_count(loop, variant.latencies), kernel.name
            assert (variant.status == "too_large") == (variant.shared > 232448)
            assert (variant.status == "correct") == (variant.microseconds is not None)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_setting_tritons_own_latencies_load_by_load_gives_tritons_kernel(folder):
    for kernel in table.load(folder):
        for own in kernel.uniform.values():
            if own.stages <= 6:
                twin = kernel.assigned[own.latencies]
                assert (twin.shared, twin.registers) == (own.shared, own.registers), kernel.name
                assert twin.time == pytest.approx(own.time, rel=0.03), kernel.name


def test_latencies_add_up_only_along_a_chain():
    text = read_text(named("block_sparse_128x128x64").ir)  # the first load addresses the third
    loop = ways.loop_of(ways.function_of(ways.with_latencies(text, (2, 4, 1))))
    assert [op.attrs["tt.latency"] for op in ways.loads_of(loop)] == [2, 4, 1]
    assert [ways.stage_count(loop, each) for each in [(2, 4, 1), (2, 4, 3), (0, 0, 0)]] == [5, 6, 1]


def test_a_table_reads_back_as_it_was_written(tmp_path):
    written = []
    for kernel in map(named, ["gemm_256x128x128", "tma_gemm_128x256x64"]):
        written.append(replace(kernel, ir=table.ir_path(tmp_path, kernel.name)))
        table.append(tmp_path, written[-1], read_text(kernel.ir))
        assert read_text(written[-1].ir) == read_text(kernel.ir)
    assert table.load(tmp_path) == written

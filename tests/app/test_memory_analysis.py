import json
import pickle
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from memory_ir import TRANSPOSE, alloc, analysed, shared, text_of, tile, tmem_alloc, touch, use

from ttsolve.cli import main
from ttsolve.compiler import scratch_probe
from ttsolve.compiler.installed import triton_rules
from ttsolve.ir.errors import InputError
from ttsolve.solver.machine.gpu import find_gpu
from ttsolve.solver.machine.occupancy import occupancy
from ttsolve.solver.status import Status

EXAMPLES = Path(__file__).parents[2] / "examples" / "ir"
GEMM = str(EXAMPLES / "gemm.ttgir")


def run(*arguments):
    return CliRunner().invoke(main, ["memory", "--no-triton", *map(str, arguments)])


def placed(offset):
    return f"{{allocation.offset = {offset} : i32}}"


@pytest.mark.parametrize("metadata", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_totals_of_the_examples_are_tritons(metadata):
    recorded = json.loads(metadata.read_text())
    (kernel,) = json.loads(run(metadata.with_suffix(".ttgir"), "--json").stdout)["kernels"]
    assert kernel["shared"]["heuristic"] == recorded["shared"]
    assert (kernel["tmem"] or {"heuristic": 0})["heuristic"] == recorded["tmem_size"]
    assert (kernel["shared"]["status"], kernel["shared"]["faults"]) == ("optimal", [])
    assert kernel["shared"]["reordered"]["best"] <= kernel["shared"]["best"]


def test_the_peak_names_rings_by_python_line():
    space = json.loads(run(GEMM, "--json").stdout)["kernels"][0]["shared"]
    python = (EXAMPLES.parent / "kernels.py").read_text().splitlines()
    rings = [space["buffers"][at] for at in space["peak"]["buffers"]]
    assert sum(ring["size"] for ring in rings) == space["peak"]["total"] == space["heuristic"]
    assert {ring["cause"] for ring in rings} == {
        f"pipelined load, {side} operand of a dot" for side in ("left", "right")
    }
    assert all(
        ring["slots"] > 1 and "tl.load" in python[ring["source"]["line"] - 1] for ring in rings
    )


def test_first_fit_leaves_a_gap_in_tensor_memory():
    narrow, wide = tile(128, 32), tile(128, 64)
    # The hole that %a leaves is too narrow for %d, so first fit runs past 128 columns.
    lines = (
        tmem_alloc("a", narrow),
        tmem_alloc("b", wide),
        touch("a", narrow),
        tmem_alloc("d", wide),
        touch("b", wide),
    )
    result = analysed(text_of(*lines))
    assert (result.tmem.heuristic, result.tmem.best, result.tmem.status) == (
        256,
        128,
        Status.OPTIMAL,
    )
    assert result.shared.heuristic == result.shared.best == 4


def test_offsets_in_the_file_are_the_heuristic():
    lines = (alloc("a", 512, placed(0)), use("a", 512), alloc("b", 512, placed(512)), use("b", 512))
    space = analysed(text_of(*lines, attrs=", ttg.shared = 1024 : i32")).shared
    assert (space.heuristic, space.heuristic_from, space.estimated) == (1024, "read", False)
    assert (space.best, space.bound, space.status, space.gap) == (512, 512, Status.OPTIMAL, 1.0)
    assert [(buffer.offset, buffer.best_offset) for buffer in space.buffers] == [(0, 0), (512, 0)]


def test_a_total_without_offsets_is_not_believed():
    space = analysed(text_of(alloc("a", 512), attrs=", ttg.shared = 65536 : i32")).shared
    assert (space.heuristic, space.heuristic_from) == (512, "estimated")
    assert analysed(text_of(attrs=", ttg.shared = 65536 : i32")).shared.heuristic == 0


def test_a_scratch_size_is_read_before_it_is_estimated():
    sized = TRANSPOSE.replace("%x", "%x {allocation.offset = 0 : i32, allocation.size = 640 : i32}")
    found = [analysed(text_of(line)).shared for line in (sized, TRANSPOSE)]
    assert [(one.heuristic, one.buffers[0].size_from, one.estimated) for one in found] == [
        (640, "read", False),
        (16384, "estimated", True),
    ]


def test_offsets_tell_the_release_where_the_syntax_does_not():
    lines = (alloc("a", 64, placed(4224)), TRANSPOSE.replace("%x", f"%x {placed(0)}"), use("a", 64))
    result = analysed(text_of(*lines, attrs=", ttg.shared = 4288 : i32"), rules=None)
    assert (result.shared.best, result.shared.faults) == (4288, ())
    assert "Triton 3.4" in result.notes[0]


def test_a_size_function_replaces_tritons_sizes():
    def doubled(op, size):
        return 100 if op.name == "tt.return" else 2 * size

    space = analysed(text_of(TRANSPOSE), scratch_size=doubled).shared
    assert [(buffer.size, buffer.size_from) for buffer in space.buffers] == [
        (32768, "user"),
        (100, "user"),
    ]
    with pytest.raises(InputError, match="gave -1"):
        analysed(text_of(TRANSPOSE), scratch_size=lambda op, size: -1)


@pytest.mark.parametrize(
    ("offsets", "total", "kinds"),
    [
        ((0, 512), 1024, []),
        ((0, 256), 768, ["overlap"]),
        ((0, 520), 1032, ["alignment"]),
        ((0, 512), 1000, ["total"]),
    ],
)
def test_wrong_offsets_are_faults(offsets, total, kinds):
    lines = (
        alloc("a", 512, placed(offsets[0])),
        alloc("b", 512, placed(offsets[1])),
        use("a", 512),
    )
    space = analysed(text_of(*lines, attrs=f", ttg.shared = {total} : i32")).shared
    assert [fault.kind for fault in space.faults] == kinds
    assert space.best == 1024


def test_a_hole_in_a_life_may_be_used():
    arms = ("scf.if %c {", alloc("b", 512, placed(0)), "} else {", use("a", 512), "}")
    assert analysed(text_of(alloc("a", 512, placed(0)), *arms)).shared.faults == ()


def subslice_program(start):
    whole, half = tile(128, 128), tile(128, 64, whole=", 128x128")
    view = f"%s = ttng.tmem_subslice %a {{N = {start} : i32}} : {whole} -> {half}"
    return text_of(tmem_alloc("a", whole), view, tmem_alloc("b", tile(128, 64)), touch("s", half))


def test_3_6_overlaps_a_tile_that_lives_on_in_a_subslice():
    old, new = (analysed(subslice_program(0), rules).tmem for rules in ("3.6", "3.9"))
    assert [(fault.kind, fault.buffers) for fault in old.faults] == [("overlap", (0, 1))]
    assert "through the ttng.tmem_subslice at test.ttgir:10" in old.faults[0].message
    assert (old.heuristic, old.best) == (128, 256)
    assert (new.heuristic, new.faults) == (256, ())


def test_no_release_follows_a_tile_through_a_branch():
    type_ = tile(128, 32)
    arms = (
        f"%v = scf.if %c -> ({type_}) {{",
        f"scf.yield %a : {type_}",
        "} else {",
        f"scf.yield %a : {type_}",
        "}",
    )
    space = analysed(
        text_of(tmem_alloc("a", type_), *arms, tmem_alloc("b", type_), touch("v", type_))
    ).tmem
    assert (space.heuristic, space.best) == (32, 64)
    assert "through the scf.if" in space.faults[0].message


def test_columns_outside_the_subslice_may_be_reused():
    assert analysed(subslice_program(64), "3.6").tmem.faults == ()


def test_a_callees_tensor_memory_overlaps_its_callers():
    callee = f"tt.func private @helper() {{\n{tmem_alloc('h', tile(128, 32))}\ntt.return\n}}"
    lines = (
        tmem_alloc("a", tile(128, 32)),
        "tt.call @helper() : () -> ()",
        touch("a", tile(128, 32)),
    )
    space = analysed(text_of(*lines, others=callee)).tmem
    assert (space.heuristic, space.best, len(space.faults)) == (32, 64, 1)


@pytest.mark.parametrize(("layout", "faults"), [("#row_each", 0), ("#rows", 1)])
def test_a_load_whose_layout_does_not_suit_is_a_fault(layout, faults):
    load = f"%v = ttng.tmem_load %a : {tile(128, 64)} -> tensor<128x64xf32, {layout}>"
    found = analysed(text_of(tmem_alloc("a", tile(128, 64)), load)).tmem.faults
    assert [fault.kind for fault in found] == ["layout"] * faults
    assert all("#ttg.linear<" in fault.message for fault in found)


def test_the_peak_adds_up_concurrent_regions():
    partitions = (
        f"partition{n}() num_warps(2) {{\n{alloc('a', 256)}\n{alloc('b', 512)}\nttg.warp_return\n}}"
        for n in range(2)
    )
    lines = (
        "ttg.warp_specialize()",
        "default {",
        alloc("d", 128),
        "ttg.warp_yield",
        "}",
        *partitions,
        ": () -> ()",
    )
    space = analysed(text_of(*lines)).shared
    assert space.peak.total == space.best == 128 + 2 * 512 + 4


@pytest.mark.parametrize(
    ("shared", "tmem", "warps", "expected"),
    [
        (120_000, 0, 4, (1, "shared memory", 120_000 - 115_712, 232_448 - 120_000)),
        (115_712, 0, 4, (2, "shared memory", 115_712 - 76_800, 0)),
        (232_449, 0, 4, (0, "shared memory", 1, None)),
        (1024, 0, 32, (2, "warps", None, 115_712 - 1024)),
        (1024, 512, 4, (1, "tensor memory", None, 232_448 - 1024)),
    ],
)
def test_blocks_per_sm(shared, tmem, warps, expected):
    assert tuple(vars(occupancy(find_gpu("b200"), shared, tmem, warps)).values()) == expected


def test_gpus_that_a_kernel_fits():
    result = analysed(text_of(alloc("a", 131072), capability=80), smem_limit=65536)
    assert (dict(result.fits)["A100"], dict(result.fits)["L40S"], result.shared.fits) == (
        True,
        False,
        False,
    )
    assert pickle.loads(pickle.dumps(result)) == result


def test_unpipelined_loops_get_a_note_and_ttir_is_skipped(tmp_path):
    assert "rings" in analysed(text_of("scf.for %k = %i to %n step %i : i32 {\n}")).notes[0]
    assert analysed(text_of(alloc("a", 16))).notes == ()
    (tmp_path / "k.ttir").write_text("tt.func public @k() {\ntt.return\n}")
    space = json.loads(run(tmp_path, "--json").stdout)["kernels"][0]["shared"]
    assert (space["status"], "TTIR" in space["reason"]) == ("skipped", True)


def test_the_report_says_what_does_not_fit_and_keeps_names_as_text(tmp_path):
    path = tmp_path / "k.ttgir"
    path.write_text(text_of(alloc("a", 262144) + ' loc("[red]k.py":7:0)', capability=90))
    output = run(path, "--verbose").stdout
    assert "256.0 KiB of shared memory, 29.0 KiB over the limit of 227.0 KiB" in output
    assert re.search(r"256.0 KiB +262144xi8 +allocation +\[red\]k.py:7", output)


@pytest.mark.parametrize(
    ("place", "live"), [("%b", [0, 1]), ("ir:12", [1]), ("k.ttgir:9", [0]), ("13", [])]
)
def test_buffers_live_at_a_place(tmp_path, place, live):
    path = tmp_path / "k.ttgir"
    path.write_text(text_of(alloc("a", 512), alloc("b", 256), use("a", 512), use("b", 256)))
    assert (
        json.loads(run(path, "--at", place, "--json").stdout)["kernels"][0]["shared"]["at"][
            "buffers"
        ]
        == live
    )
    assert " live at k.ttgir:" in run(path, "--at", place).stdout


@pytest.mark.parametrize(
    ("place", "message"), [("other.py:19", "no kernel has an op at"), ("here", "is none of")]
)
def test_a_place_that_is_nowhere_is_an_error(place, message):
    result = run(GEMM, "--at", place)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_exported_problems_pack_to_the_same_optimum(tmp_path):
    source = EXAMPLES / "blackwell_attention.ttgir"
    (kernel,) = json.loads(run(source, "--json", "--export-csv", tmp_path / "k.csv").stdout)[
        "kernels"
    ]
    totals = [
        json.loads(CliRunner().invoke(main, ["pack", str(tmp_path / name), "--json"]).stdout)[
            "best"
        ]
        for name in ("k.csv", "k.tmem.csv")
    ]
    assert totals == [kernel["shared"]["best"], kernel["tmem"]["peak"]["total"]]
    assert run(source, GEMM, "--export-csv", tmp_path / "k.csv").exit_code == 2
    assert (
        run(source, EXAMPLES / "attention.ttgir", "--export-csv", tmp_path / "all").exit_code == 0
    )
    assert {path.name for path in (tmp_path / "all").iterdir()} == {
        "attention.csv",
        "attention.tmem.csv",
        "attention-2.csv",
    }


@pytest.fixture
def ask(tmp_path, monkeypatch):
    if triton_rules() is None:
        pytest.skip("needs Triton")
    monkeypatch.setenv("TTSOLVE_CACHE_DIR", str(tmp_path))

    def asked(*lines):
        scratch_probe.ask_placements.cache_clear()
        return analysed(text_of(*lines), triton_rules(), use_triton=True, reorder=False)

    return asked


PRINT = 'tt.print "" {hex = false, isSigned = array<i32: 0>} : %t : tensor<128x128xf32, #columns>'


def test_triton_is_asked_once_and_its_answer_kept_on_disk(ask, tmp_path):
    lines = (alloc("a", 512), TRANSPOSE, PRINT, use("a", 512))
    space = ask(*lines).shared
    assert (space.heuristic_from, space.estimated) == ("asked", False)
    assert [buffer.size_from for buffer in space.buffers] == ["type", "asked"]
    assert space.heuristic == space.best == 512 + space.buffers[1].size
    assert space.buffers[1].size in (4224, 16384)
    (stored,) = tmp_path.rglob("*.json")
    stored.write_text(stored.read_text().replace(f'"shared": {space.heuristic}', '"shared": 9999'))
    assert ask(*lines).shared.heuristic == 9999
    for damaged in (stored.read_text().replace("9999", '"9999"'), "{", "[]"):
        stored.write_text(damaged)
        assert ask(*lines).shared == space


def test_the_rules_stand_in_when_triton_refuses(ask):
    result = ask(alloc("a", 512), touch("a", shared(512)))
    assert (result.shared.heuristic, result.shared.heuristic_from) == (512, "estimated")
    assert "refused" in result.notes[0]

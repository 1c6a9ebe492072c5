"""The terminal leads with what to do."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from memory_ir import alloc, text_of, tile, tmem_alloc, touch, use

import ttsolve
from ttsolve.cli import main
from ttsolve.reports.terminal import print_kernel

CASES = Path(__file__).parents[1] / "cases"
EXAMPLES = Path(__file__).parents[2] / "examples" / "ir"
ALONE = ttsolve.Options(use_triton=False)


def run(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--no-triton"])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def well():
    return replace(ttsolve.analyze(EXAMPLES / "tma_gemm.ttgir", ALONE).kernels[0], notes=())


def test_the_most_valuable_comes_first(well):
    paths = [CASES / "while_loop", CASES / "advance_inside_if", EXAMPLES / "wide_gemm.ttgir"]
    found = ttsolve.analyze([*paths, CASES / "gram_2_stages"], ALONE, only=("schedule", "memory"))
    parts = str(ttsolve.Report((well, *found.kernels))).split("\n\n")
    topics = [part.splitlines()[1][:13].strip() for part in parts[:-1]]
    assert topics == ["fault", "too large", "faster", "maybe"]
    assert parts[0].splitlines()[3].split()[0] == "fix" and "nothing to fix" in parts[-1]
    assert "the loop at kernel.py:11 is a `while`" in parts[3]


def test_a_kernel_with_nothing_to_fix_takes_one_line(well, capsys):
    noted = replace(well, notes=("a remark",))
    lines = str(ttsolve.Report((noted,) * 300)).splitlines()
    assert len(lines) == 302 and lines[300] == "note: a remark (tma_gemm)"
    print_kernel(noted)
    (line,) = capsys.readouterr().out.splitlines()
    assert "nothing to fix on H200: takes 144.0 KiB" in line and line.endswith("a remark")


def test_what_is_not_known_is_never_nothing_to_fix(well):
    late = replace(well.schedule, status=ttsolve.Status.FEASIBLE)
    for kernel in (replace(well, schedule=late), replace(well, errors=(ttsolve.InputError("x"),))):
        assert "nothing to fix" not in str(kernel)


def test_verbose_keeps_the_figures():
    path = EXAMPLES / "tma_gemm.ttgir"
    assert "96.0 KiB  3 slots of 256x64xf16" in run("memory", path)
    figures = run("analyze", path, "--verbose")
    assert all(part in figures for part in ("ResMII", "all buffers", "32 iterations (assumed)"))
    assert "64 iterations; read" in run("schedule", path, "--trip-count", 64)


def test_the_command_to_paste_has_the_options_that_the_answer_rests_on():
    output = run("schedule", EXAMPLES / "gemm.ttgir", "--smem-limit", 70000, "--max-stages", 5)
    assert "fix  ttsolve run --apply --max-stages 5 --smem-limit 70000 SCRIPT\n" in output


def test_builds_in_a_cache_are_told_apart_and_their_paths_expand(tmp_path):
    for letter in "AB":
        shutil.copytree(CASES / "turing_wide_head/t32s3", tmp_path / (letter * 52))
    output = run("memory", tmp_path)
    (found,) = tmp_path.glob(str(Path(output.split()[1]).relative_to(tmp_path)))
    assert found.parent.name == "A" * 52 and "tiles 16x512 512x32 32x512, 4 warps" in output
    assert (output.count("halving N"), output.count("(as above)")) == (1, 1)


def test_many_small_buffers_do_not_hide_their_sum():
    names = [f"b{n}" for n in range(20)]
    text = text_of(*(alloc(name, 16384) for name in names), *(use(name, 16384) for name in names))
    assert "why  320.0 KiB in 20 buffers: 16384xi8" in str(ttsolve.analyze(text, ALONE))


def test_the_command_allows_the_stages_that_a_guessed_num_stages_did(tmp_path):
    """Under `run`, this kernel's num_stages of 2 would be the most."""
    shutil.copy(CASES / "gram_2_stages/gram.ttgir", tmp_path)
    assert "fix  ttsolve run --apply --max-stages 3 SCRIPT\n" in run("schedule", tmp_path)


def test_apply_is_promised_only_where_it_would_cure():
    late = [alloc("a", 65536), alloc("b", 65536), use("a", 65536), use("b", 65536)]
    wide = tile(128, 256)
    tiles = [*(tmem_alloc(name, wide) for name in "pqr"), *(touch(name, wide) for name in "pqr")]

    def first_finding(*lines, **options):
        report = ttsolve.analyze(text_of(*lines), replace(ALONE, smem_limit=70000, **options))
        return re.split(r"\n  smaller", str(report))[0]

    assert "fix  ttsolve run --apply --smem-limit 70000 SCRIPT\n" in first_finding(*late)
    assert "SCRIPT # with Triton 3.4 or later" in first_finding(*late, rules="2025-05")
    assert "SCRIPT" not in first_finding(*late, gpu="t4")
    assert "SCRIPT" not in first_finding(*late, *tiles)


def test_without_a_schedule_the_rings_are_still_a_cure_and_units_stay_with_numbers():
    output = run("memory", EXAMPLES / "wide_gemm.ttgir")
    assert "fix  fewer slots, as with a smaller num_stages, should fit" in output
    assert not re.search(r"(?m)^ +KiB", output) and "\n             192 KiB\n" in output
    assert "fewer slots" not in run("memory", EXAMPLES / "wide_gemm.ttgir", "--smem-limit", 90000)


def test_loads_of_one_statement_are_told_apart():
    path = EXAMPLES.parents[1] / "benchmarks/schedules/h200/ir/fp8_scaled_128x128x128.ttgir.gz"
    assert "latency 0 -> 2 for load 3 (quantised.py:73)" in run("schedule", path)

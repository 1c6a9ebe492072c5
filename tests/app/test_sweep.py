import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from ttsolve.batch import pool
from ttsolve.cli import main
from ttsolve.sweep import cluster
from ttsolve.sweep.table import open_table

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "ir"
QUICK = ["--no-triton", "--only", "memory"]
TWO_KERNELS = 'module {\n tt.func public @"=1+1"() {\n tt.return\n }\n tt.func public @b() {\n tt.return\n }\n}\n'


def sweep(*arguments):
    return CliRunner().invoke(main, ["sweep", *map(str, arguments)])


def read(path, without=()):
    with open(path, newline="", encoding="utf-8-sig") as stream:
        rows = csv.DictReader(stream) if path.suffix == ".csv" else map(json.loads, stream)
        return [{key: cell for key, cell in row.items() if key not in without} for row in rows]


@pytest.fixture
def worked(monkeypatch):
    """Runs points in this process, to spare starting others, and lists them."""
    done = []

    def here(work, points, jobs):
        for point in points:
            done.append(point)
            yield point, work(point)

    monkeypatch.setattr(pool, "in_processes", here)
    return done


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "two.mlir").write_text(TWO_KERNELS)
    return tmp_path / "two.mlir"


def test_every_combination_gets_the_row_that_the_analysis_gives(tmp_path, worked):
    file, output = EXAMPLES / "gemm.before.ttgir", tmp_path / "out.jsonl"
    settings = "--num-stages 2,4 --smem-limit 70000 --smem-limit 200000 --gpu h100,H100,a100"
    result = sweep(
        file, "-o", output, "--only=schedule", "--no-triton", "--rules=3.9", *settings.split()
    )
    assert result.exit_code == 0
    rows = {(row["num_stages"], row["smem_limit"], row["gpu"]): row for row in read(output)}
    assert len(rows) == len(worked) == 8
    row = rows[4, 70000, "H100"]
    arguments = f"schedule {file} --no-triton --json --num-stages 4 --smem-limit 70000 --gpu h100"
    (alone,) = json.loads(CliRunner().invoke(main, arguments.split()).stdout)["kernels"]
    assert row["schedule_best"] == alone["schedule"]["best"]
    assert row["schedule_heuristic_latencies"] == "[[3, 3]]"
    assert row["schedule_best_shared"] <= 70000 < row["schedule_heuristic_shared"]
    recorded = ("ttsolve_version", "ortools_version", "z3_version", "gpu_version", "cpsat_seed")
    assert all(row[name] for name in recorded) and row["z3_seed"] == 0


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_file_cut_anywhere_is_completed_and_no_finished_point_is_redone(kernels, worked, name):
    output = kernels.with_name(name)
    arguments = kernels, "-o", output, *QUICK, "--smem-limit", "1,2,3"
    assert sweep(*arguments).exit_code == 0
    whole, expected = output.read_bytes(), read(output, ["seconds"])
    ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]
    for cut in sorted({0, 1, *ends, *(end + step for end in ends for step in (-1, 1, 40))}):
        output.write_bytes(whole[:cut])
        worked.clear()
        assert sweep(*arguments).exit_code == 0
        assert read(output, ["seconds"]) == expected
        assert len(worked) == 3 - sum(end <= cut for end in ends[-5::2])


def test_only_what_changed_is_added(kernels, worked, monkeypatch):
    output, gpu = kernels.with_name("out.csv"), kernels.with_name("gpu.toml")
    shutil.copy(ROOT / "examples" / "research" / "far_memory.toml", gpu)

    def added(path, limits):
        worked.clear()
        assert (
            sweep(path, "-o", output, *QUICK, "--gpu", gpu, "--smem-limit", limits).exit_code == 0
        )
        return len(worked)

    assert added(kernels, "1") == 1
    output.write_bytes(b"\xef\xbb\xbf" + output.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    monkeypatch.chdir(kernels.parent)
    assert added("./two.mlir", "2,1") == 1
    kernels.write_text(TWO_KERNELS.replace("@b", "@c"))
    assert added(kernels, "1") == 1
    gpu.write_text(gpu.read_text().replace("sms = 132", "sms = 66"))
    assert added(kernels, "1") == 1


def test_text_stays_text_in_a_spreadsheet_and_bad_files_get_a_row(kernels, worked, monkeypatch):
    monkeypatch.chdir(kernels.parent)
    Path("@bad,\n.mlir").write_text("module {")
    result = sweep("two.mlir", "@bad,\n.mlir", "gone.mlir", "-o", "out.csv", *QUICK)
    assert (
        result.exit_code == 2 and "1 with errors" in result.stdout and "gone.mlir" in result.stderr
    )
    first, _, bad = read(Path("out.csv"))
    assert (first["kernel"], bad["file"]) == ("'=1+1", "'@bad, .mlir")
    assert bad["error"].startswith("'@bad, .mlir:1: ")
    assert sweep("@bad,\n.mlir", "-o", "out.csv", *QUICK).exit_code == 2 and len(worked) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "x,y\n1,2\n"),
        ("a.csv", "mine"),
        ("a.jsonl", '{"a": 1}\n'),
        ("a.jsonl", "[1]"),
        ("a.txt", ""),
    ],
)
def test_a_file_of_something_else_is_left_alone(kernels, name, content):
    output = kernels.with_name(name)
    output.write_text(content)
    result = sweep(kernels, "-o", output, *QUICK)
    assert result.exit_code == 2 and name in result.stderr and output.read_text() == content


def test_two_sweeps_cannot_share_a_file(kernels):
    with open_table(str(kernels.with_name("out.csv"))):
        assert "another sweep" in sweep(kernels, "-o", kernels.with_name("out.csv")).stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_leaves_no_worker_and_resumes(kernels, worked, ending):
    psutil = pytest.importorskip("psutil")
    output = kernels.with_name("out.jsonl")

    def arguments(points):
        limits = ",".join(map(str, range(points)))
        return [str(kernels), "-o", str(output), *QUICK, "--smem-limit", limits]

    process = subprocess.Popen(
        [sys.executable, "-m", "ttsolve", "sweep", *arguments(3000)],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not (output.exists() and output.stat().st_size):
        time.sleep(0.001)
    workers = psutil.Process(process.pid).children()
    process.send_signal(ending)
    assert process.wait(30) == (130 if ending == signal.SIGINT else -ending)
    deadline = time.monotonic() + 30
    for worker in workers:
        with pytest.raises(psutil.NoSuchProcess):
            while time.monotonic() < deadline:
                if worker.status() == psutil.STATUS_ZOMBIE:
                    raise psutil.NoSuchProcess(worker.pid)
                time.sleep(0.02)
    count = output.read_bytes().count(b"\n") // 2 + 5
    assert workers and sweep(*arguments(count)).exit_code == 0 and len(worked) == 5
    assert sorted(row["smem_limit"] for row in read(output)) == sorted([*range(count)] * 2)


def test_a_dying_process_costs_only_its_own_item():
    commands = ["true", "kill -9 $PPID", "exit 1"]
    results = dict(pool.in_processes(os.system, commands, 2))
    assert results == dict(zip(commands, [0, None, 256], strict=True))


def test_a_dask_cluster_gives_the_same_rows(kernels, worked):
    pytest.importorskip("distributed")
    kernels.with_name("bad.mlir").write_text("module {")
    gpu = ROOT / "examples" / "research" / "far_memory.toml"
    arguments = kernels.parent, EXAMPLES / "gemm.ttgir", *QUICK, "--gpu", f"{gpu},h100"
    here, there = kernels.with_name("here.csv"), kernels.with_name("there.csv")
    assert sweep(*arguments, "-o", here).exit_code == 2
    assert sweep(*arguments, "-o", there, "--dask", "local").exit_code == 2
    rows = [sorted(map(str, read(path, ["seconds"]))) for path in (here, there)]
    assert rows[0] == rows[1] and len(rows[0]) == 8 and len(worked) == 6


def test_a_missing_scheduler_is_an_error_and_not_a_hang(kernels, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        result = sweep(kernels, "-o", kernels.with_name("out.csv"), "--dask", address)
    assert result.exit_code == 2 and "no Dask scheduler answers" in result.stderr

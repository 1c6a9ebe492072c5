"""The command line where Triton, omnimalloc and Python's POSIX-only names are absent."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "ir"
# As `sitecustomize`, so that worker processes lack the names too. The modules that are imported
# first choose their own POSIX code by the platform's name.
STRIP = """
import multiprocessing.popen_spawn_posix, multiprocessing.resource_tracker, os, signal, subprocess, sys

for name in ("fcntl", "grp", "pwd", "resource", "termios", "triton", "omnimalloc"):
    sys.modules[name] = None
for name in "fork register_at_fork getuid killpg nice sched_getaffinity setsid sysconf wait4".split():
    vars(os).pop(name, None)
for name in "SIGALRM SIGHUP SIGKILL SIGPIPE SIGUSR1 alarm setitimer".split():
    vars(signal).pop(name, None)
"""


@pytest.fixture
def ttsolve(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STRIP)
    # Windows writes to a pipe in the code page of its locale.
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PYTHONIOENCODING": "cp1252"}

    def run(*arguments):
        command = [sys.executable, "-m", "ttsolve", *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, encoding="cp1252", env=environment, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_analyze(ttsolve, tmp_path):
    files = [EXAMPLES / "wide_gemm.ttgir", EXAMPLES / "tma_gemm.ttgir"]
    output = ttsolve("analyze", *files, "--jobs", 2, "--html", "page.html", "-v").stdout
    assert "proved optimal" in output and "asked of Triton" not in output
    assert "tma_gemm" in (tmp_path / "page.html").read_text("utf-8")


def test_every_command_loads(ttsolve):
    for command in "axis calibrate check diff export memory run schedule".split():
        assert "Usage" in ttsolve(command, "--help").stdout


def test_sweep(ttsolve, tmp_path):
    ttsolve("sweep", EXAMPLES / "tma_gemm.ttgir", "-o", "rows.csv")
    assert "tma_gemm" in (tmp_path / "rows.csv").read_text("utf-8")


def test_pack_says_that_it_lacks_the_library(ttsolve, tmp_path):
    rng = random.Random(0)
    starts = [rng.randrange(40) for _ in range(80)]
    rows = [
        f"b{n},{at},{at + rng.randint(1, 15)},{rng.randint(1, 99)}" for n, at in enumerate(starts)
    ]
    (tmp_path / "in.csv").write_text("\n".join(["id,lower,upper,size", *rows]))
    done = ttsolve("pack", "in.csv", "--json", "--time-limit", 0.2, "--deterministic")
    assert "omnimalloc is not installed" in done.stderr
    assert json.loads(done.stdout)["found_by"] in ("first fit", "CP-SAT")

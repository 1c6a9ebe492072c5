"""Outputs, inputs and the exit status, when the machine or the command line is at fault."""

import gzip
import json
import os
import stat
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from gate_ir import buffers, cached, example, run, write

from ttsolve.cli import main
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole

WASTEFUL = buffers(1024, 1024, offsets=(0, 2048))
FAILING = ["check", "k.ttgir", "--only=memory", "--max-gap=0", "--no-triton"]
needs_a_full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("k.ttgir", WASTEFUL)


def process(*arguments, stdout=subprocess.PIPE, **environment):
    command = [sys.executable, "-m", "ttsolve", *arguments]
    return subprocess.run(
        command, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | environment
    )


def junit_counts():
    suite = ElementTree.parse("out.xml").getroot()[0]
    return int(suite.get("failures")), int(suite.get("errors"))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "check k.ttgir --junit out --markdown ./out",
        "check k.ttgir --junit new.json --write-baseline new.json",
        "check k.ttgir --baseline base.json --junit base.json",
        "check k.ttgir --baseline base.json --markdown link",
        "check k.ttgir --markdown pyproject.toml",
        "check k.ttgir --markdown base.json",
        "check ir --junit ir/gemm.json",
        "check ir --write-baseline ir/gemm.json",
        "analyze ir/gemm.ttgir --html ir/gemm.json",
        "axis dump.log --html dump.log",
        "schedule ir -o ir/gemm.ttgir",
        "schedule k.ttgir -o out --html out",
        "memory k.ttgir --export-csv out.csv --html out.csv",
        "memory k.ttgir --gpu gpu.toml --html gpu.toml",
        "sweep in.csv -o in.csv",
        "pack in.csv -o in.csv",
        "pack in.csv -o out.csv --export-model out.csv",
        "calibrate --base gpu.toml -o gpu.toml",
    ],
)
def test_no_output_overwrites_another_or_an_input(line):
    example("gemm.ttgir", "ir/gemm.ttgir")
    example("gemm.json", "ir/gemm.json")
    write("pyproject.toml", '[tool.ttsolve.check]\nbaseline = "base.json"')
    for name in ("base.json", "dump.log", "gpu.toml", "in.csv"):
        write(name, "id,lower,upper,size\na,0,1,4\n")
    os.symlink("base.json", "link")
    before = files()
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 2
    assert "would overwrite" in result.stderr or "left as it is" in result.stderr
    assert files() == before


def test_a_rewrite_keeps_the_mode_and_the_link():
    write("real", "old").chmod(0o640)
    os.symlink("real", "link")
    write_whole("link", "new")
    assert (Path("real").read_text(), stat.S_IMODE(os.stat("real").st_mode)) == ("new", 0o640)
    assert Path("link").is_symlink() and not list(Path().glob(".*"))


def test_a_name_in_gz_gets_gzip():
    write_whole("out.gz", "text")
    assert gzip.decompress(Path("out.gz").read_bytes()) == b"text"


def test_a_symlink_loop_cannot_be_written():
    os.symlink("loop", "loop")
    with pytest.raises(InputError, match="loop: cannot write"):
        write_whole("loop", "text")


@pytest.mark.parametrize(
    ("more", "failures"),
    [
        ("loop", 1),
        ("--markdown=loop", 1),
        ("--write-baseline=loop", 1),
        ("--baseline=loop", 0),
        ("--config=loop", 0),
        pytest.param("--markdown=/dev/full", 1, marks=needs_a_full_disk),
        pytest.param("--write-baseline=/dev/full", 1, marks=needs_a_full_disk),
    ],
)
def test_a_file_that_fails_is_one_line_and_is_in_the_junit_file(more, failures):
    os.symlink("loop", "loop")
    result = run(*FAILING, more, "--junit=out.xml")
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert junit_counts() == (failures, 1)


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ([*FAILING, "--junit=out.xml"], "out.xml"),
        (["memory", "k.ttgir", "--no-triton", "--html=out.html"], "out.html"),
        (["--help"], "k.ttgir"),
    ],
)
def test_a_closed_pipe_loses_no_file(arguments, written):
    reader, writer = os.pipe()
    os.close(reader)
    done = process(*arguments, stdout=writer)
    os.close(writer)
    said = [line for line in done.stderr.splitlines() if not line.startswith(b"wrote")]
    assert (done.returncode, said) == (2, [b"error: cannot write to standard output: Broken pipe"])
    assert Path(written).stat().st_size


@needs_a_full_disk
def test_a_full_standard_output():
    with open("/dev/full", "w") as full:
        done = process(*FAILING, "--json", "--junit=out.xml", stdout=full)
    assert (done.returncode, len(done.stderr.splitlines()), junit_counts()) == (2, 1, (1, 0))


def test_an_output_that_is_also_standard_output_loses_neither():
    with open("out.md", "w") as stream:
        process(*FAILING, "--markdown=out.md", stdout=stream)
    text = Path("out.md").read_text()
    assert "### ttsolve check" in text and "\nfailed: 1 kernel" in text


def test_an_ascii_locale_changes_no_verdict():
    write("ir/größe.ttgir", buffers(1024, name='"größe"'))
    assert run("check", "ir", "--only=memory", "--write-baseline=base.json").exit_code == 0
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    more = ["--baseline=base.json", "--write-baseline=again.json", "--strict", "-v", "--no-triton"]
    done = process("check", "ir", "--only=memory", *more, **locale)
    assert (done.returncode, done.stderr, rb"gr\xf6\xdfe" in done.stdout) == (0, b"", True)
    assert Path("again.json").read_text() == Path("base.json").read_text()


def test_a_bug_is_not_status_1(monkeypatch):
    monkeypatch.delenv("TTSOLVE_TRACEBACK", raising=False)
    monkeypatch.setattr("ttsolve.gate.judge.conclude", lambda *_: 1 / 0)
    result = run(*FAILING, "--junit=bug.xml")
    assert (result.exit_code, "ZeroDivisionError" in result.stderr) == (2, True)
    assert "ZeroDivisionError" in Path("bug.xml").read_text()


@pytest.mark.parametrize(
    "line",
    ["analyze ir -v", "check ir -v --markdown out.md", "diff ir k.ttgir -v", "export ir -o to"],
)
def test_escape_codes_in_names_stay_text(line):
    name = '"\\1B]0;title\\07\\1Bc\\C2\\9B2J"'
    write("ir/a\x1b]0;x.ttgir", WASTEFUL.replace("@kernel", f"@{name}").replace('"tile0"', name))
    write("ir/b\x1b]0;x.ttgir", "}")
    result = run(*line.split())
    shown = result.stdout + result.stderr + "".join(map(Path.read_text, Path().glob("*.md")))
    assert "␛]0;title" in result.stdout and "␛]0;x" in result.stderr
    assert not set(shown) & {"\x1b", "\x07", "\x9b"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace("\n    {", "\n<<<<<<< HEAD\n    {", 1), "merge conflict"),
        (lambda text: text[:-40], "not JSON"),
        (lambda text: text.replace('"kernels"', '"kernels": [], "kernels"'), "given twice"),
        (lambda text: text.replace('"name"', '"nam"', 1), "'name' is missing"),
        (lambda text: json.dumps(json.loads(text) | {"ttsolve_baseline": 99}), "version 99"),
    ],
)
def test_a_damaged_baseline_is_never_rewritten(damage, cause):
    cached("cache", "A", buffers(1024))
    assert run("check", "cache", "k.ttgir", "--write-baseline=base.json").exit_code == 0
    damaged = damage(Path("base.json").read_text())
    result = run("check", "k.ttgir", "--write-baseline", write("base.json", damaged))
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert Path("base.json").read_text() == damaged


def test_a_sweep_needs_a_file():
    os.symlink(os.devnull, "rows.csv")
    result = run("sweep", "k.ttgir", "-o", "rows.csv")
    assert (result.exit_code, "needs a file" in result.stderr) == (2, True)

"""Damaged and extreme inputs, through the command line."""

import gzip
import json
import os
import random
import signal
import subprocess
import sys

import pytest
from gate_ir import EXAMPLES, run

from ttsolve.ir import files
from ttsolve.ir.text import lexer

sys.path.append(str(EXAMPLES.parent.parent / "benchmarks"))

import fuzz

GEMM = (EXAMPLES / "gemm.ttgir").read_text()
DEEP = 5000


def inside(body):
    return f"tt.func @f(%c: i1, %n: i32) {{\n{body}\ntt.return\n}}"


@pytest.fixture(autouse=True)
def with_tracebacks(monkeypatch):
    monkeypatch.setenv("TTSOLVE_TRACEBACK", "1")


BAD = {
    "empty": (b"", "no public function"),
    "binary": (random.Random(0).randbytes(4096), "not UTF-8"),
    "zeros": (bytes(4096), "unexpected character"),
    "utf-16": (GEMM.encode("utf-16"), "not UTF-8"),
    "prose": (b"Traceback (most recent call last):", "expected an operation"),
    "truncated": (GEMM[: GEMM.index("scf.yield")], "ends inside"),
    "regions": (inside("scf.if %c {" * DEEP + "}" * DEEP), "nest"),
    "modules": ("module {" * DEEP + "}" * DEEP, "nest"),
    "generic": (inside('"a.b"() ({' * DEEP), "nest"),
    "types": (inside("%x = a.b : " + "!tt.ptr<" * DEEP + "i8" + ">" * DEEP), "nest"),
    "arrays": (inside("a.b {x = " + "[" * DEEP + "]" * DEEP + "}"), "nest"),
    "dictionaries": (inside("a.b " + "{x = " * DEEP + "}" * DEEP), "nest"),
    "array<>": (inside("a.b {x = " + "array<i1: " * DEEP + ">" * DEEP + "}"), "nest"),
    "locations": (inside("a.b loc(" + '"x"(' * DEEP + ")" * DEEP + ")"), "nest"),
    "alias chain": ("#a0 = #tt.x<>\n" + "".join(f"#a{n + 1} = #tt.x<#a{n}>\n" for n in range(DEEP)), "nest"),
    "alias doubling": ("#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(40)), "longer than"),
    "long number": (inside(f"%x = arith.constant {'9' * DEEP} : i32"), "do not suit"),
    "many results": (inside("%x:999999999 = a.b"), "number of results"),
    "quotes": (inside("a.b : !a.b<" + '\\"' * 200_000), "unterminated"),
}  # fmt: skip


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named_and_the_batch_goes_on(name, tmp_path):
    content, cause = BAD[name]
    (tmp_path / "a.ttgir").write_bytes(content if isinstance(content, bytes) else content.encode())
    (tmp_path / "b.ttgir").write_text(inside(""))
    result = run("analyze", tmp_path, "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["kernels"])) == (2, 1)
    assert "a.ttgir" in result.stderr and cause in result.stderr
    assert len(result.stderr) < 1000


def test_a_file_is_read_no_further_than_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_CHARACTERS", 2**20)
    packed = gzip.compress(b" " * 2**23)
    (tmp_path / "huge.ttgir.gz").write_bytes(packed[:-20])  # the damage lies past the limit
    (tmp_path / "short.ttgir.gz").write_bytes(packed[:100])
    monkeypatch.setattr(lexer, "MAX_TOKENS", 1000)
    (tmp_path / "long.ttgir").write_text(GEMM)
    result = run("memory", tmp_path)
    assert result.exit_code == 2 and "1,000 tokens" in result.stderr
    assert "limit of 1 MiB" in result.stderr and "ended before" in result.stderr


def test_the_deepest_nesting_and_long_chains_are_analysed(tmp_path):
    chain = "".join(f"%x{n + 1} = arith.addi %x{n}, %n : i32\n" for n in range(1500))
    body = f"%x0 = arith.muli %n, %n : i32\n{chain}%q = tt.addptr %p, %x1500 : !tt.ptr<f32>, i32\n"
    body += "scf.if %c {\n" * 45 + "%v = tt.load %q : !tt.ptr<f32>\n" + "}\n" * 45
    text = inside(body).replace("%c: i1", "%c: i1, %p: !tt.ptr<f32>")
    (tmp_path / "k.ttgir").write_text(f'module attributes {{"ttg.num-warps" = 4 : i32}} {{{text}}}')
    assert run("check", tmp_path).exit_code == 0


def test_crlf_and_a_bom_change_nothing(tmp_path):
    documents = []
    for text in (GEMM, "\ufeff" + GEMM.replace("\n", "\r\n")):
        split = "// -----\r\n" if "\r" in text else "// -----\n"
        (tmp_path / "k.mlir").write_bytes((text + split + text.lstrip("\ufeff")).encode())
        documents.append(json.loads(run("analyze", tmp_path, "--json").stdout))
    assert documents[0] == documents[1]
    assert len(documents[0]["kernels"]) == 2


def test_mutants_are_analysed_or_refused():
    text = (EXAMPLES / "row_distance.before.ttgir").read_text()
    mutants = (fuzz.mutant(text, random.Random(seed)) for seed in range(30))
    fates = {fuzz.fate_of(mutant, ["schedule", "memory", "axis"]) for mutant in mutants}
    assert {"analysed", "refused by the reader"} <= fates


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
@pytest.mark.parametrize(("command", "jobs"), [("memory", 1), ("memory", 2), ("check", 2)])
def test_ctrl_c_ends_with_the_results_so_far(command, jobs, tmp_path):
    for number in range(2000):
        (tmp_path / f"{number:04}.ttgir").write_text("!" if number == 2 else GEMM)
    arguments = [command, str(tmp_path), "--json", "--no-triton", f"--jobs={jobs}"]
    with subprocess.Popen(
        [sys.executable, "-m", "ttsolve", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "0002.ttgir" in process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        # The pipes close only once the workers have gone too.
        output, errors = process.communicate(timeout=60)
    document = json.loads(output)
    assert (process.returncode, document["interrupted"]) == (130, True)
    assert 2 <= len(document["kernels"]) < 1999
    assert "Traceback" not in errors

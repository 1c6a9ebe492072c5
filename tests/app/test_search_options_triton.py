import json

import pytest
from click.testing import CliRunner
from triton_support import EXAMPLES, compile_gemm

from ttsolve.analyses.schedule import best_options
from ttsolve.cli import main
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.options import Options
from ttsolve.solver.schedule import option_search

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

TILE = (64, 64, 32)


@pytest.fixture(autouse=True)
def few_builds(monkeypatch):
    monkeypatch.setattr(option_search, "MOST_BUILDS", 2)


def test_the_line_to_paste_gives_the_build_that_was_described():
    import triton

    options = Options(search=("options",), gpu="h200", grid=132, deterministic=True)
    plain = compile_gemm(num_stages=1, tile=TILE)
    result = best_options(from_compiled(plain, options), options, trips=[256])
    assert result.heuristic.options == (4, 1, None)
    assert result.heuristic.shared == plain.metadata.shared
    best = result.to_paste
    assert best.options.num_stages >= 3 and result.recommended == "best"
    assert best.microseconds < result.heuristic.microseconds / 1.5
    pasted = triton.compile(plain.src, plain.metadata.target, eval(f"dict({best.line})"))
    assert pasted.metadata.shared == best.shared
    document = json.loads(json.dumps(result.to_json()))
    assert document["best"]["num_stages"] == best.options.num_stages
    assert document["paste"] == best.line


def test_options_that_overflow_are_replaced_whatever_the_gain():
    options = Options(search=("options",), gpu="h200", smem_limit=20_000, deterministic=True)
    result = best_options(from_compiled(compile_gemm(4, TILE), options), options)
    assert result.heuristic is None and result.recommended == "best"
    assert result.to_paste.shared <= 20_000


def test_without_the_compiler_it_says_so_and_the_default_adds_nothing():
    def schedule(*more):
        arguments = ["schedule", str(EXAMPLES / "ir/gemm.ttgir"), "--no-triton", *more]
        return CliRunner().invoke(main, arguments).stdout

    assert "options    skipped: it needs the Triton" in schedule("--search", "options")
    assert "options" not in json.loads(schedule("--json"))["kernels"][0]["schedule"]

"""`axis --reduce` with the real compiler: its scripts, and the pipeliner's input."""

import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner
from triton_support import EXAMPLES

import ttsolve
from ttsolve.cli import main
from ttsolve.compiler.installed import triton_rules

triton = pytest.importorskip("triton")


FALSE_CLAIMS = ["signed_division", "signed_remainder"] + ["loop_counter"] * (
    triton_rules() == "3.9"
)


@pytest.mark.parametrize("name", FALSE_CLAIMS)
def test_a_script_has_a_vector_access_that_rests_on_the_false_claim(name, tmp_path):
    example = runpy.run_path(str(EXAMPLES / "axis_faults.py"))
    jit = ttsolve.Jit(example[name], example["SIGNATURE"], target="sm_90")
    report = ttsolve.analyze(jit, ttsolve.Options(reduce=str(tmp_path)), only="axis")
    test = report.kernels[0].axis.reduced[0]
    assert test.ops <= 25
    assert f"a false claim of Triton {triton.__version__}" in Path(test.file).read_text()
    kernel = runpy.run_path(test.script)["kernel"]
    types = dict.fromkeys(kernel.arg_names, "i32") | {"table": "*i8", "out": "*i8"}
    again = ttsolve.Jit(kernel, types, target="sm_90", compile_options={"num_warps": 1})
    fault = ttsolve.analyze(again, only="axis").kernels[0].axis.faults[0].fault
    assert (fault.cause.kind, fault.effect) == (name.replace("_", " "), "access")


@pytest.mark.skipif(triton_rules() != "3.6", reason="later releases do not build such a ring")
def test_the_input_of_a_faulty_ring_is_cut_and_its_run_line_fails(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "buffer_faults.py"))
    jit = ttsolve.Jit(example["narrow_slots"], example["SIGNATURE"], target="sm_90")
    report = ttsolve.analyze(jit, ttsolve.Options(reduce=str(tmp_path)), only="axis")
    (test,) = report.kernels[0].axis.reduced
    text = Path(test.file).read_text()
    assert test.ops <= 10
    assert "tt.descriptor_load" in text
    run = re.search(r"RUN: ttsolve (.*) %s", text)[1].split()
    result = CliRunner().invoke(main, [*run, test.file])
    assert (result.exit_code, "misaligned" in result.stdout) == (1, True)


@pytest.mark.skipif(
    triton.__version__ not in ("3.4.0", "3.6.0", "3.9.0"), reason="not in the table"
)
def test_the_manual_says_which_buffer_faults_this_release_has():
    page = (EXAMPLES.parent / "docs" / "faults.md").read_text().split("## Alignment")[0]
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| `")]
    column = 2 + ("3.4.0", "3.6.0", "3.9.0").index(triton.__version__)
    found = runpy.run_path(str(EXAMPLES / "buffer_faults.py"))["faults"]()
    assert {row[0].strip("|` "): row[column] == "yes" for row in rows} == {
        name: bool(messages) for name, messages in found.items()
    }

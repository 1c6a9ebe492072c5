"""What a reduced claim's script wants is what its kernel gives, in Triton's own interpreter."""

import os
import runpy
import subprocess
import sys

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

from triton_support import EXAMPLES

import ttsolve


def test_the_scripts_pass_in_the_interpreter(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "axis_faults.py"))
    names = ("signed_division", "signed_remainder", "shortened_run")
    kernels = [ttsolve.Jit(example[name], example["SIGNATURE"], target="sm_90") for name in names]
    ttsolve.analyze(kernels, ttsolve.Options(reduce=str(tmp_path)), only="axis")
    each = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path, run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", each, *tmp_path.glob("*.py")],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.count("want")) == (0, len(names)), done.stderr

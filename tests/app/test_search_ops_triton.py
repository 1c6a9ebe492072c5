import json

import pytest
from click.testing import CliRunner
from triton_support import EXAMPLES

from ttsolve.cli import main
from ttsolve.ir.text.printer import print_module

triton = pytest.importorskip("triton")

from op_kernels import kernel_of

ROLES = ("--search", "roles", "--time-limit", "120")


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    path = tmp_path_factory.mktemp("ops") / "attention.ttgir"
    path.write_text(print_module(kernel_of("descriptors").before.module))
    return path


def kernel_json(path, *more):
    done = CliRunner().invoke(main, ["schedule", str(path), "--json", *map(str, more)])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["kernels"][0]


def test_roles_are_found_reported_and_written_for_triton_compile(attention, tmp_path):
    from triton.backends.compiler import GPUTarget

    final = tmp_path / "final.ttgir"
    kernel = kernel_json(attention, *ROLES, "-o", final, "--form", "final")
    schedule, (loop,) = kernel["schedule"], kernel["loops"]
    assert (schedule["status"], schedule["search"], schedule["emitted"]) == (
        "optimal",
        "roles",
        True,
    )
    assert schedule["best"] < schedule["heuristic"]
    assert max(loop["mii"]["resource"], loop["mii"]["recurrence"]) <= loop["best"]["interval"]
    listed = loop["best"]["ops"]
    assert all(each["source"].split(":")[0].endswith("op_kernels.py") for each in listed)
    assert sum(each["unit"] == "tensor cores" for each in listed) == 2
    compiled = triton.compile(str(final), GPUTarget("cuda", 90, 32))
    assert compiled.metadata.shared == loop["best"]["shared"]


@pytest.mark.parametrize("target", ["sm_80", "sm_100"])
def test_other_targets_are_modelled_and_not_emitted(target, tmp_path):
    path = tmp_path / "kernel.ttgir"
    path.write_text(print_module(kernel_of("masked", target).module))
    kernel = kernel_json(path, *ROLES)
    schedule, (loop,) = kernel["schedule"], kernel["loops"]
    assert not schedule["emitted"] and schedule["best"] < schedule["heuristic"]
    assert schedule["not_emitted"] == "IR is written only for sm_90"
    assert schedule["doubt"].startswith("modelled, not emitted")
    assert (
        max(loop["mii"]["resource"], loop["mii"]["recurrence"])
        <= loop["best"]["interval"]
        <= loop["heuristic"]["interval"]
    )


def test_the_default_search_says_when_the_bounds_leave_room():
    path = EXAMPLES / "ir/attention.ttgir"
    assert kernel_json(path, "--no-triton")["schedule"]["room"] > 0.3
    shown = CliRunner().invoke(main, ["schedule", str(path), "--no-triton"]).stdout
    assert "--search roles" in shown

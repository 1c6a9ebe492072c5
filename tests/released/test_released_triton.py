"""The names of 042c408 that need the compiler, and the plan that it wrote."""

import json
from pathlib import Path

import pytest
from released_support import RUN, keys_of, run_apart
from triton_support import AbsentGpu

import ttsolve

triton = pytest.importorskip("triton")
kernel = pytest.importorskip("released_kernel")
PLAN = "written/plan.json"


def test_a_plan_is_replayed_by_its_triton_and_is_stale_for_another():
    with ttsolve.session(options=None, apply=False, plan=PLAN, save_plan=None) as results:
        shared = kernel.compiled().metadata.shared
    (outcome,) = results.outcomes
    expected = (
        ("replayed", 9728) if triton.__version__ == "3.9.0" else ("stale", kernel.PLAIN_BYTES)
    )
    assert (outcome.name, outcome.action, shared) == ("product", *expected) and outcome.message
    with pytest.raises(ttsolve.PlanRefused), ttsolve.session(plan=PLAN, strict=True):
        kernel.compiled(num_stages=2)


def test_a_plan_loses_nothing_when_it_is_saved_again():
    with ttsolve.session(plan=PLAN, save_plan="new.json", verbosity=0):
        pass
    before, after = (json.loads(Path(name).read_text())["kernels"] for name in (PLAN, "new.json"))
    assert [{key: entry[key] for key in before[0]} for entry in after] == before


def test_a_session_and_a_jit_function_give_reports():
    with ttsolve.session(measure=0, only=["memory"], verbosity=0) as results:
        compiled = kernel.compiled()
    jit = ttsolve.Jit(
        function=kernel.product,
        signature=kernel.SIGNATURE,
        constexprs={"M": 64},
        target="sm_90",
        compile_options={"num_stages": 4},
    )
    reports = [results.report, ttsolve.analyze([jit, compiled], only="memory")]
    found = [each for report in reports for each in report.kernels]
    assert all(isinstance(report, ttsolve.Report) for report in reports)
    assert all(isinstance(each, ttsolve.KernelReport) for each in found)
    assert [each.memory.shared.heuristic for each in found] == [kernel.PLAIN_BYTES] * 3


def test_prune(monkeypatch):
    driver = triton.runtime.driver
    monkeypatch.setattr(type(driver), "active", AbsentGpu(), raising=False)
    fits, too_big = (triton.Config({"M": rows}, num_stages=4) for rows in (64, 256))
    tuner = triton.autotune([too_big, fits], [])(triton.jit(kernel.product.fn))
    tuner = ttsolve.prune(keep=None, options=ttsolve.Options(smem_limit=kernel.PLAIN_BYTES))(tuner)
    tuner.nargs = dict.fromkeys("abc", triton.MockTensor(triton.language.float16)) | {"steps": 8}
    assert tuner.prune_configs({"grid": (1,)}) == [fits]


@pytest.mark.skipif(not triton.__version__.startswith("3.9"), reason="it gives --rules 3.9")
def test_run_writes_every_key():
    listed = {key for key in Path("written/keys.txt").read_text().split() if key.startswith("run")}
    assert listed - keys_of(RUN, run_apart(RUN).stdout) == set()

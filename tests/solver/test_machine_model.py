"""The cost model, held against the H200's data sheet and against times that were measured on it."""

import statistics
from dataclasses import replace

import pytest
from measured import judge, table

from ttsolve.analyses.schedule import model_of
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.files import read_modules
from ttsolve.options import Options
from ttsolve.solver.schedule.check import score


@pytest.fixture(scope="module")
def modelled():
    """Each measured kernel, with the model's score of Triton's default schedule."""
    pairs = []
    for kernel in table.load(table.HELD_OUT_FOLDER):
        launch = {"grid": kernel.blocks, "trip_count": round(kernel.trips)}
        options = Options(
            rules="3.6", num_stages=kernel.num_stages, gpu="h200", use_triton=False, **launch
        )
        model = model_of(kernels_of(read_modules(kernel.ir)[0], options)[0], options)
        pairs.append((kernel, score(model.problem, model.heuristic)))
    return pairs


def time_ratio(kernel, scored):
    blocks_per_sm = max(kernel.blocks / 132, 1)
    measured = kernel.default.time * kernel.default.clock_mhz / blocks_per_sm / kernel.trips
    return scored.cycles[0] / measured


def test_a_wgmma_runs_at_the_data_sheets_rate(modelled):
    (scored,) = (scored for kernel, scored in modelled if kernel.name == "gemm_128x256x128")
    assert scored.loops[0].busy["tensor cores"] == pytest.approx(128 * 256 * 128 / 2048, rel=0.05)


def test_gemms_that_the_tensor_cores_limit_take_the_measured_time(modelled):
    gemms = [pair for pair in modelled if pair[0].name.startswith(("gemm", "int8"))]
    assert len(gemms) == 5
    assert [time_ratio(*pair) for pair in gemms] == pytest.approx([1] * 5, abs=0.12)


def test_the_typical_kernel_takes_about_the_measured_time(modelled):
    assert statistics.median(abs(time_ratio(*pair) - 1) for pair in modelled) < 0.2


def test_the_register_estimate_is_near_that_of_ptxas(modelled):
    errors = [
        scored.loops[0].registers / kernel.default.registers - 1 for kernel, scored in modelled
    ]
    assert statistics.median(map(abs, errors)) < 0.12
    assert sum(abs(error) < 0.3 for error in errors) >= 0.75 * len(errors)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"first": 1.1}, "first picks"),
        ({"over_default": 1.0}, "gain only"),
        ({"worst_advice": 0.9}, "runs at"),
    ],
)
def test_the_judge_fails_worse_picks_no_advice_and_bad_advice(change, complaint):
    good = judge.Row(
        None, (), first=1.02, measured=1, over_default=1.07, over_uniform=1, worst_advice=1
    )
    assert list(judge.shortfalls([good])) == []
    (failure,) = judge.shortfalls([replace(good, **change)])
    assert complaint in failure

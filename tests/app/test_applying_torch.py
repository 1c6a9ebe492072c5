"""What a session does at a kernel's first launch. Only the driver is stood in for."""

import gc
import json
import os
import re
import shutil
import warnings
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl
from stand_in_gpu import StandInGpu, memory
from triton.runtime.interpreter import InterpretedFunction

import ttsolve
from ttsolve.live.plans import load_plans

DEEPER = ttsolve.Options(max_stages=4, grid=8, trip_count=256)
TIGHT = ttsolve.Options(smem_limit=12_000)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def kept_results():
    """Tests share Triton's builds, but not what was decided about them."""

    def folders():
        return list(Path(os.environ["TRITON_CACHE_DIR"]).glob("ttsolve-*"))

    for folder in folders():
        shutil.rmtree(folder)
    return folders


def product(a, b, out: tl.pointer_type(tl.float32), steps):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 16)[None, :]
    inner = tl.arange(0, 16)[:, None]
    total = tl.load(out + rows * 16 + columns)
    for step in range(steps):
        left = tl.load(a + step * 1024 + rows * 16 + columns)
        total = tl.dot(left, tl.load(b + step * 256 + inner * 16 + columns), total)
    tl.store(out + rows * 16 + columns, total)


def is_changed(metadata):
    return getattr(metadata, "ttsolve_changed", False)


class Program:
    """Adds 1 to `out` at each launch. A changed build takes `time`, and adds `error` too."""

    def __init__(self, gpu):
        self.gpu, self.jit = gpu, triton.jit(product)
        self.out, self.operand = torch.zeros(1024), torch.zeros(1, dtype=torch.float16)
        self.steps = None
        self.time, self.error = (lambda metadata: 0.5), 0
        gpu.execute = self.execute

    def execute(self, metadata, a, b, out, steps):
        self.steps = steps
        memory(out, 1024).add_(1 + self.error * is_changed(metadata))
        return self.time(metadata) if is_changed(metadata) else 1.0

    def launch(self, num_stages=1, as_number=False, blocks=1, steps=32):
        out = self.out.data_ptr() if as_number else self.out
        return self.jit[blocks,](self.operand, self.operand, out, steps, num_stages=num_stages)

    @property
    def ran_changed(self):
        return is_changed(self.gpu.launches[-1])


@pytest.fixture
def program(monkeypatch):
    return Program(StandInGpu().install(lambda *what: monkeypatch.setattr(*what, raising=False)))


@pytest.mark.parametrize(
    ("time", "error", "action", "said"),
    [
        (0.5, 0, "applied", "2.00x as fast as Triton's own, with the same results"),
        (0.99, 0, "kept", "no other build clearly less"),
        (1.2, 0, "kept", "no other build clearly less"),
        (0.5, 2**-22, "fell back", "gives other results than Triton's own"),
    ],
)
def test_tritons_build_is_kept_unless_another_is_right_and_faster(
    program, tmp_path, capsys, time, error, action, said
):
    program.time, program.error = (lambda metadata: time), error
    with ttsolve.session(DEEPER, apply=True, save_plan=tmp_path / "plan.json") as results:
        program.launch()
        kernel = program.launch()
    (outcome,) = results.outcomes
    assert outcome.action == action and said in outcome.message
    assert program.out.tolist() == [2.0] * 1024
    changed = action == "applied"
    assert program.ran_changed == is_changed(kernel.metadata) == changed
    assert load_plans(tmp_path / "plan.json")[0].changes == changed
    lines = capsys.readouterr().err.splitlines()[:-1]  # the last is about the plan
    assert len(lines) == 1


@pytest.mark.parametrize("cause", ["a number", "CUDA graph", "no room"])
def test_without_a_trial_an_improvement_is_not_applied(program, capsys, cause):
    program.gpu.capturing = cause == "CUDA graph"
    program.gpu.free = 0 if cause == "no room" else 2**40
    with ttsolve.session(DEEPER, apply=True, verbosity=0) as results:
        program.launch(as_number=cause == "a number")
    assert [each.action for each in results.outcomes] == ["fell back"]
    assert "was not compared" in capsys.readouterr().err
    assert program.out.tolist() == [1.0] * 1024 and not program.ran_changed


def test_without_a_trial_a_rescue_is_applied_and_that_is_said(program, capsys):
    program.gpu.capturing = True
    with ttsolve.session(TIGHT, apply=True, verbosity=0) as results:
        program.launch(num_stages=6)
    assert [each.action for each in results.outcomes] == ["applied"] and program.ran_changed
    assert "not compared with another build, since the launch is" in capsys.readouterr().err


@pytest.mark.parametrize(("options", "num_stages"), [(DEEPER, 1), (TIGHT, 6)])
def test_strict_refuses_a_build_that_was_not_compared(program, options, num_stages):
    program.gpu.capturing = True
    with ttsolve.session(options, apply=True, strict=True, verbosity=0):
        for _ in range(2):
            with pytest.raises(ttsolve.PlanRefused, match="not compared"):
                program.launch(num_stages)
    assert not program.gpu.launches


def test_warmup_gives_the_improved_kernel_and_each_copy_of_it_is_tried(program, capsys):
    program.error = 1
    with ttsolve.session(DEEPER, apply=True, strict=True) as results:
        kernels = [
            triton.jit(product).warmup(*[torch.float16] * 2, 0, 32, grid=(1,), num_stages=1)
            for _ in range(2)
        ]
    assert [each.action for each in results.outcomes] == ["applied"]
    assert "Triton has not launched it" in capsys.readouterr().err
    for kernel in kernels:
        assert is_changed(kernel.metadata)
        with pytest.raises(ttsolve.PlanRefused, match="other results"):
            kernel[1, 1, 1](program.operand, program.operand, program.out, 32)


def test_measure_keeps_the_fastest_and_its_plan_replays(program, tmp_path):
    program.time = lambda metadata: metadata.shared / 100_000
    plan = tmp_path / "plan.json"
    with ttsolve.session(DEEPER, measure=3, save_plan=plan, verbosity=0) as results:
        program.launch()
    (outcome,) = results.outcomes
    times = [time for _, time in outcome.milliseconds]
    assert len(times) > 2 and times[0] == pytest.approx(1.0)
    assert program.gpu.launches[-1].shared == outcome.shared == round(min(times) * 100_000)
    assert "fastest when timed" in json.loads(plan.read_text())["kernels"][0]["why"]
    with ttsolve.session(plan=plan, strict=True, verbosity=0) as results:
        assert program.launch().metadata.shared == outcome.shared
    assert "not compared in this run" in results.outcomes[0].message
    assert program.out.tolist() == [2.0] * 1024


def test_the_analysis_takes_the_trips_and_the_grid_from_the_launch(program):
    def loop(options=None, **launch):
        with ttsolve.session(options, only=["schedule"], verbosity=0) as results:
            program.launch(3, **launch)
        return results.report.kernels[0].schedule.loops[0]

    alone, crowded = loop(steps=48), loop(steps=48, blocks=10_000)
    assert alone.trips == crowded.trips == 48
    assert alone.heuristic.blocks == 1 < crowded.heuristic.blocks
    assert loop(ttsolve.Options(trip_count=5), steps=48).trips == 5


def test_a_launch_that_differs_enough_gets_its_own_trial_and_build(program, tmp_path):
    program.time = lambda metadata: 0.5 if program.steps > 100 else 2.0
    ran = []
    with ttsolve.session(DEEPER, apply=True, save_plan=tmp_path / "p.json", verbosity=0) as results:
        for steps in (512, 4096, 16, 32, 512, 16):
            before = len(program.gpu.launches)
            program.launch(steps=steps)
            ran.append((program.ran_changed, len(program.gpu.launches) - before > 1))
    changed, tried = map(list, zip(*ran, strict=True))
    assert changed == [True, True, False, False, True, False]
    assert tried == [True, False, True, False, False, False]
    assert [each.action for each in results.outcomes] == ["applied", "kept"]
    assert results.outcomes[1].message.startswith("for a launch of 1 block with 16 trips, ")
    with ttsolve.session(plan=tmp_path / "p.json", strict=True, verbosity=0):
        for steps, is_expected in ((32, False), (2048, True), (16, False)):
            before = len(program.gpu.launches)
            program.launch(steps=steps)
            assert (program.ran_changed, len(program.gpu.launches)) == (is_expected, before + 1)
    assert program.out.tolist() == [9.0] * 1024


def test_a_grid_may_be_a_function_of_numpy_integers_or_empty(program):
    numpy = pytest.importorskip("numpy")
    arguments = program.operand, program.operand, program.out, 32
    with ttsolve.session(DEEPER, apply=True, verbosity=0) as results:
        program.jit[0,](*arguments, num_stages=1)
        for _ in range(2):
            program.jit[lambda meta: [numpy.int64(2), 3]](*arguments, num_stages=1)
    assert [each.action for each in results.outcomes] == ["applied"] and program.ran_changed
    assert program.out.tolist() == [2.0] * 1024


def spins(flag):
    while tl.atomic_add(flag, 0) == 0:
        pass


def test_nothing_is_loaded_late_beside_a_kernel_that_may_wait_for_it(program, monkeypatch):
    with ttsolve.session(DEEPER, apply=True, verbosity=0):
        triton.jit(spins).warmup(torch.int32, grid=(1,))
        program.launch(steps=512)
        assert program.ran_changed
        monkeypatch.setattr(program.gpu, "load_binary", lambda *_: pytest.fail("this may hang"))
        program.launch(steps=16)
        assert not program.ran_changed


def test_the_next_session_neither_solves_nor_times(program, monkeypatch, kept_results):
    def run():
        program.gpu.launches.clear()
        with ttsolve.session(DEEPER, apply=True, verbosity=0) as results:
            program.launch()
        assert program.ran_changed
        return results

    first = run()
    with monkeypatch.context() as patch:
        patch.setattr("ttsolve.live.solving.Solver", lambda _: pytest.fail("it solves"))
        second = run()
    assert len(program.gpu.launches) == 1
    assert second.outcomes[0].message == f"{first.outcomes[0].message} (from an earlier run)"
    assert second.report.kernels[0].schedule.best == first.report.kernels[0].schedule.best
    assert not ttsolve.analyze(os.environ["TRITON_CACHE_DIR"], only=["memory"]).errors
    for file in kept_results()[0].glob("launch-*"):
        file.write_text(file.read_text()[:40])
    assert run().outcomes == first.outcomes and len(program.gpu.launches) > 1


def test_what_a_passing_obstacle_decided_is_not_kept(program):
    for program.gpu.capturing in (True, False):
        with ttsolve.session(DEEPER, apply=True, verbosity=0):
            program.launch()
        assert program.ran_changed != program.gpu.capturing


def test_an_autotuner_has_only_finalists_and_overflows_solved_and_only_once(program, tmp_path):
    plain_times = {1: 1.1, 2: 1.0, 4: 1.15, 8: 3.0}
    configs = [triton.Config({}, warps, 1) for warps in plain_times] + [triton.Config({}, 8, 6)]
    program.gpu.shared = TIGHT.smem_limit

    def execute(metadata, *arguments):
        program.execute(metadata, *arguments)
        gain = 2 if is_changed(metadata) and metadata.num_warps == 1 else 1
        return plain_times[metadata.num_warps] / gain

    def run(**keywords):
        program.gpu.launches.clear()
        tuner = triton.autotune(configs, ["steps"], restore_value=["out"])(triton.jit(product))
        options = replace(DEEPER, smem_limit=TIGHT.smem_limit)
        with ttsolve.session(options, strict=True, verbosity=0, **keywords) as results:
            tuner[1,](program.operand, program.operand, program.out, 32)
        assert tuner.best_config is configs[0] and program.ran_changed
        assert tuner.configs_timings[configs[-1]][0] == pytest.approx(3.0)
        return results

    program.gpu.execute = execute
    filters = warnings.filters
    results = run(apply=True, save_plan=tmp_path / "plan.json")
    assert warnings.filters is filters
    assert sorted(each.num_stages for each in results.report.kernels) == [1, 1, 6]
    assert sum("finalists" in each.message for each in results.outcomes) == 2
    run(apply=True)
    assert len(program.gpu.launches) == 1
    run(plan=tmp_path / "plan.json")  # strictly, so no configuration is missing from it
    assert program.out.tolist() == [3.0] * 1024


def test_an_autotuner_of_interpreted_kernels_is_left_alone():
    def fill(out, SIZE: tl.constexpr):
        tl.store(out + tl.arange(0, SIZE), 1.0)

    def benchmark(call, quantiles):
        call()
        return [1.0]

    kernel = InterpretedFunction(fill)
    configs, out = [triton.Config({"SIZE": size}) for size in (2, 4)], torch.zeros(4)
    with ttsolve.session(apply=True, verbosity=0) as results:
        triton.autotune(configs, [], do_bench=benchmark)(kernel)[1,](out)
    assert out.all() and not results.outcomes


def test_a_kernel_does_not_keep_the_tensors_of_its_launch(program):
    with ttsolve.session(DEEPER, apply=True, verbosity=0):
        program.launch()
        operand, program.operand = weakref.ref(program.operand), None
        gc.collect()
        assert operand() is None


def narrow_tiles(x, out, count, STAGES: tl.constexpr):
    """Slots of 32 bytes, where TMA needs a multiple of 128."""
    tiles, total = tl.make_tensor_descriptor(x, [count], [1], [16]), tl.zeros((16,), tl.float32)
    for start in tl.range(0, count, 16, num_stages=STAGES):
        total += tiles.load([start])
    tl.store(out + tl.arange(0, 16), total)


def ring_depths(kernel):
    return [int(n) for n in re.findall(r"local_alloc.*memdesc<(\d+)x16xf16", kernel.asm["ttgir"])]


@pytest.mark.parametrize("stages", [2, 3])
def test_no_misaligned_ring_is_ever_launched_even_where_triton_builds_one(program, stages):
    program.gpu.execute = lambda metadata, x, out, *_: (memory(out, 16).fill_(1), 1.0)[1]
    arguments = (program.operand, program.out, 4096, stages)
    plain = triton.jit(narrow_tiles).warmup(*arguments, grid=(1,))
    is_faulty = max(ring_depths(plain), default=0) > 1  # in Triton 3.6
    with ttsolve.session(ttsolve.Options(max_stages=6), apply=True, verbosity=0) as results:
        jit = triton.jit(narrow_tiles)
        assert ring_depths(jit.warmup(*arguments, grid=(1,))) in ([], [1])
        assert ring_depths(jit[1,](*arguments)) in ([], [1])
    assert ("Triton's own is faulty" in results.outcomes[0].message) == is_faulty
    assert not (is_faulty and plain.hash in {each.hash for each in program.gpu.launches})

"""The wider searches under `run --apply`. Only the driver is stood in for."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl
from stand_in_gpu import StandInGpu, memory

import ttsolve
from ttsolve.ir.errors import InputError
from ttsolve.live.plans import load_plans


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def gpu(monkeypatch):
    for folder in Path(os.environ["TRITON_CACHE_DIR"]).glob("ttsolve-*"):
        shutil.rmtree(folder)
    return StandInGpu().install(lambda *what: monkeypatch.setattr(*what, raising=False))


def searching(*names, **keywords):
    options = ttsolve.Options(search=names, max_stages=2)
    return ttsolve.session(options, apply=True, verbosity=0, **keywords)


def text_of(metadata, form):
    folder = triton.runtime.cache.get_cache_manager(metadata.hash)
    return Path(folder.get_file(f"{metadata.name}.{form}")).read_text()


def strided_sum(unused, x, out, step: int, count, N: tl.constexpr):
    total = tl.zeros((N,), tl.float32)
    for row in range(count):
        total += tl.load(x + (row * N + tl.arange(0, N)) * step)
    tl.store(out + tl.arange(0, N), total)


class Strided:
    """A build with wide loads ignores the stride, as its binary would, and is faster.

    Unspecialised, all strides reach one kernel; annotated, Triton has one for each kind.
    """

    def __init__(self, gpu, kernel=None):
        self.gpu, self.jit = gpu, kernel or triton.jit(strided_sum, do_not_specialize=["step"])
        self.x = torch.arange(2.0**15)
        gpu.execute = self.execute

    def execute(self, metadata, unused, x, out, step, count, size):
        is_wide = re.search(r"ld\.global\.v4|cp\.async\.cg", text_of(metadata, "ptx"))
        stride = 1 if is_wide else step
        memory(out, 128).copy_(memory(x, 128 * stride)[::stride])
        self.was_wide = bool(is_wide)
        return self.time(self.was_wide, size)

    def time(self, is_wide, size):
        return 0.1 if is_wide else 1.0

    def launch(self, step, **keywords):
        out, keywords = torch.zeros(512), keywords or {"N": 512, "num_stages": 1}
        self.kernel = self.jit[1,]((3, (), 5), self.x, out, step, 16, **keywords)
        assert out[:128].equal(self.x[::step][:128])
        return self.was_wide


def test_facts_serve_only_the_launches_that_they_are_true_of(gpu, tmp_path, monkeypatch):
    program, plan, steps = Strided(gpu), tmp_path / "plan.json", [1, 3, 1, 16, 3, 1]
    wide = [step == 1 for step in steps]
    with searching("facts", save_plan=plan, strict=True) as results:
        assert program.launch(1)
        assert "v4" not in re.findall(r"ld\.global\S*", program.kernel.asm["ptx"])[0]
        gpu.capturing = True
        assert list(map(program.launch, steps)) == wide
        gpu.capturing = False
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(program.launch, steps * 4))
    assert "for launches where step is 1" in results.outcomes[0].message
    assert "10.00x as fast" in results.outcomes[0].message

    monkeypatch.setattr("ttsolve.live.solving.Solver", lambda _: pytest.fail("it solves"))
    for again in (searching("facts"), ttsolve.session(plan=plan, strict=True, verbosity=0)):
        gpu.launches.clear()
        with again:
            assert list(map(program.launch, steps[1:])) == wide[1:]
        assert len(gpu.launches) == len(steps) - 1

    document = json.loads(plan.read_text())
    (fact,) = [fact for each in document["kernels"] for fact in each.get("facts", ())]
    assert document["format"] == 2 and fact == {"argument": "step", "position": 4, "equals": 1}
    fact["position"] = 2  # a pointer
    plan.write_text(json.dumps(document))
    with ttsolve.session(plan=plan, verbosity=0) as results:
        assert not program.launch(1)
    assert "no integer argument to guard" in results.outcomes[0].message
    fact["multiple_of"] = 6
    plan.write_text(json.dumps(document))
    with pytest.raises(InputError, match="a power of two"):
        load_plans(plan)


def test_facts_need_a_trial(gpu):
    gpu.capturing = True
    with searching("facts") as results:
        assert not Strided(gpu).launch(1)
    assert "CUDA graph" in results.outcomes[0].message


def test_an_autotuner_ranks_its_configurations_with_their_facts(gpu):
    configs = [triton.Config({"N": size}, num_stages=1) for size in (512, 1024)]
    program = Strided(gpu, triton.autotune(configs, [])(triton.jit(strided_sum)))
    program.time = lambda is_wide, size: 100 / size if is_wide else size
    with searching("facts"):
        assert program.launch(1, debug=False) and not program.launch(3, debug=False)
    assert program.jit.best_config is configs[1]


def test_a_ranking_does_not_rest_on_facts_that_the_trial_refuses(gpu):
    def execute(metadata, unused, x, out, step, count, size):
        is_wide = "ld.global.v4" in text_of(metadata, "ptx")
        memory(out, 128).fill_(1 + is_wide)
        return 100 / size if is_wide else size

    gpu.execute = execute
    configs = [triton.Config({"N": size}, num_stages=1) for size in (512, 1024, 2048)]
    tuned = triton.autotune(configs, [])(triton.jit(strided_sum))
    with searching("facts"):
        tuned[1,]((3, (), 5), torch.zeros(2**15), torch.zeros(2048), 1, 16)
    assert tuned.best_config is configs[0]


def masked_sum(x, out, count):
    total, lanes = tl.zeros((512,), tl.float32), tl.arange(0, 512)
    for start in range(0, count, 512):
        total += tl.load(x + start + lanes, mask=start + lanes < count, other=0.0)
    tl.store(out + lanes, total)


def test_an_odd_size_in_one_run_does_not_rule_facts_out_in_the_next(gpu):
    def is_wide_at(count):
        with searching("facts"):
            triton.jit(masked_sum)[1,](torch.zeros(8192), torch.zeros(512), count)
        return "ld.global.v4" in text_of(gpu.launches[-1], "ptx")

    def execute(metadata, x, out, count):
        memory(out, 512).fill_(1)
        return 0.1 if "ld.global.v4" in text_of(metadata, "ptx") else 1.0

    gpu.execute = execute
    assert [is_wide_at(count) for count in (4101, 4100, 4101)] == [False, True, False]


def test_kept_times_do_not_outlive_an_edit_of_the_heuristics(gpu):
    def best_with(size):
        configs = [triton.Config({}, num_warps) for num_warps in (1, 2)]
        sized = triton.heuristics({"N": lambda _: size})(triton.jit(row_sums))
        tuned = triton.autotune(configs, [])(sized)
        with searching("latencies"):
            tuned[1,](torch.zeros(2**13), torch.zeros(4), 16)
        return tuned.best_config.num_warps

    gpu.execute = lambda metadata, x, out, count, size: 1 + abs(size / 128 - metadata.num_warps)
    assert [best_with(128), best_with(256)] == [1, 2]


@pytest.mark.parametrize(("step", "count"), [(1, 1), (3, 0)])
def test_the_report_of_a_run_advises_only_what_its_launch_bears_out(gpu, step, count):
    program = Strided(gpu)
    with ttsolve.session(verbosity=0) as results:
        program.launch(step)
    assert len(results.report.kernels[0].axis.widenings) == count


def row_sums(x, out, count, N: tl.constexpr):
    total = tl.zeros((N,), tl.float32)
    for row in range(count):
        total += tl.load(x + row * N + tl.arange(0, N))
    tl.store(out + tl.program_id(0), tl.sum(total))


def summing(gpu, error, function=row_sums):
    """More warps are faster, and add `error`."""

    def execute(metadata, x, out, *_):
        memory(out, 1).fill_(1 + error * (metadata.num_warps > 1))
        return 1 / metadata.num_warps

    gpu.execute, out = execute, torch.zeros(4)
    triton.jit(function)[4,](out, out, 64, 1024, num_warps=1, num_stages=1)
    return gpu.launches[-1].num_warps


def test_other_warps_may_change_the_last_bits_and_are_kept_and_replayed(gpu, tmp_path):
    plan = tmp_path / "plan.json"
    with searching("options", save_plan=plan, strict=True) as results:
        warps = summing(gpu, 2**-20)
    assert warps > 1 and f"applied num_warps={warps}, num_stages=" in results.outcomes[0].message
    assert load_plans(plan)[0].options.num_warps == warps
    for again in (searching("options"), ttsolve.session(plan=plan, strict=True, verbosity=0)):
        gpu.launches.clear()
        with again:
            assert summing(gpu, 0) == warps and len(gpu.launches) == 1


@pytest.mark.parametrize(("error", "deterministic"), [(2**-11, False), (2**-20, True)])
def test_other_warps_may_change_no_more(gpu, monkeypatch, error, deterministic):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    with searching("options") as results:
        assert summing(gpu, error) == 1
    assert "gives other results" in results.outcomes[0].message


def test_a_rescued_winner_gets_the_wider_searches_and_the_next_run_none(gpu, monkeypatch):
    def launch():
        tile, out = torch.zeros(1, dtype=torch.float16), torch.zeros(4)
        configs = [triton.Config({}, 4, num_stages) for num_stages in (1, 16)]
        tuned = triton.autotune(configs, [])(triton.jit(two_dots))
        tuned[132,](tile, tile, out, 64)
        return tuned.best_config.num_stages, gpu.launches[-1].num_warps

    def execute(metadata, a, b, out, count):
        memory(out, 4).fill_(1)
        return 1 / metadata.num_warps / (1 + (metadata.num_stages > 1))

    gpu.execute = execute
    options = ttsolve.Options(search=("options", "latencies"), max_stages=2, smem_limit=24 << 10)
    with ttsolve.session(options, apply=True, verbosity=0):
        assert launch() == (16, 8)
    monkeypatch.setattr("ttsolve.live.solving.Solver", lambda _: pytest.fail("it solves"))
    with ttsolve.session(options, apply=True, verbosity=0):
        assert launch() == (16, 8)


threads = tl.extra.cuda.num_threads


def sums_for_each_thread(x, out, count, N: tl.constexpr):
    total = tl.zeros((N,), tl.float32)
    for row in range(count):
        total += tl.load(x + row * N + tl.arange(0, N))
    tl.store(out + tl.program_id(0) * threads(), tl.sum(total))


def test_the_warps_stay_if_the_kernel_asks_for_them_under_another_name(gpu):
    with searching("options"):
        assert summing(gpu, 0, sums_for_each_thread) == 1


def two_dots(a, b, out, count):
    rows, columns = tl.arange(0, 128)[:, None] * 32, tl.arange(0, 32)
    left, total = tl.load(a + rows + columns), tl.zeros((128, 32), tl.float32)
    for step in range(count):
        right = tl.load(b + step * 1024 + columns[:, None] * 32 + columns)
        total = tl.dot(tl.exp2(tl.dot(left, right.T)).to(tl.float16), right, total)
    tl.store(out + rows + columns, total)


def test_a_schedule_of_every_op_is_raced_kept_and_replayed(gpu, tmp_path):
    def launch():
        gpu.launches.clear()
        tile, out = torch.zeros(1, dtype=torch.float16), torch.zeros(4)
        triton.jit(two_dots)[132,](tile, tile, out, 64, num_warps=8)
        return gpu.launches[-1]

    def execute(metadata, a, b, out, count):
        has_producer = "warp_specialize" in text_of(metadata, "ttgir")
        memory(out, 4).fill_(1 + 2**-20 * has_producer)
        return 0.5 if has_producer else 1.0

    gpu.execute, plan = execute, tmp_path / "plan.json"
    options = ttsolve.Options(search=("roles",), deterministic=True, time_limit=2)
    with ttsolve.session(options, measure=2, save_plan=plan, verbosity=0) as results:
        chosen = launch()
    assert "applied a schedule of every op with a producer" in results.outcomes[0].message
    with ttsolve.session(options, measure=2, verbosity=0):
        assert launch().hash == chosen.hash and len(gpu.launches) == 1
    with ttsolve.session(plan=plan, strict=True, verbosity=0):
        assert text_of(launch(), "ttgir") == text_of(chosen, "ttgir")

    document = json.loads(plan.read_text())
    document["kernels"][0]["schedule_of_ops"]["loops"][0]["body"].reverse()
    plan.write_text(json.dumps(document))
    with ttsolve.session(plan=plan, verbosity=0) as results:
        assert launch().num_warps == 8
    assert results.outcomes[0].action == "fell back"

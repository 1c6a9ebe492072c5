"""`torch.compile` in a session. Inductor, Dynamo and Triton are real; only the driver is not."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl
from stand_in_gpu import StandInGpu, memory

import ttsolve


@pytest.fixture(autouse=True)
def gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    return StandInGpu().install(lambda *what: monkeypatch.setattr(*what, raising=False))


def as_inductor_sees_it():
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import compiled_fx_graph_hash
    from torch._inductor.triton_bundler import TritonBundler

    graph = torch.fx.symbolic_trace(lambda x: x + 1)
    return {
        "key": compiled_fx_graph_hash(graph, [], {}, [])[0],
        "bundles": TritonBundler.is_enabled(),
        "workers": AsyncCompile.use_process_pool.__module__.startswith("torch"),
    }


def test_every_thread_keeps_changed_kernels_out_of_the_plain_caches():
    async def in_a_task():
        return as_inductor_sees_it()

    plain = as_inductor_sees_it()
    with ttsolve.session(apply=True, verbosity=0), ThreadPoolExecutor(1) as pool:
        seen = [pool.submit(as_inductor_sees_it).result(), asyncio.run(in_a_task())]
        assert seen == [as_inductor_sees_it()] * 2
        with torch.compiler.config.patch(cache_key_tag="mine"):
            assert torch.compiler.config.cache_key_tag.startswith("minettsolve-")
    assert seen[0].pop("key") != plain["key"] and not any(seen[0].values())
    assert as_inductor_sees_it() == plain and plain["bundles"]


@pytest.mark.parametrize("start", ["asyncio.run(task())", "threading.Thread(target=use).start()"])
def test_the_first_use_may_be_in_a_task_or_a_thread(tmp_path, start):
    (tmp_path / "script.py").write_text(
        "import asyncio, threading, torch\n"
        "def use():\n"
        "    print(torch.compile(lambda x: x + 1, backend='eager')(torch.ones(1)).item())\n"
        "async def task():\n"
        "    use()\n"
        f"{start}\n"
        "[each.join() for each in threading.enumerate()[1:] if not each.daemon]\n"
    )
    command = [sys.executable, "-m", "ttsolve", "run", "-q", "--apply", tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "2.0\n") and "Traceback" not in done.stderr


def product(a, b, out, steps, M: tl.constexpr):
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, 16)[None, :]
    total = tl.zeros((M, 16), tl.float32)
    for step in range(steps):
        right = tl.load(b + step * 256 + tl.arange(0, 16)[:, None] * 16 + columns)
        total = tl.dot(tl.load(a + step * M * 16 + rows * 16 + columns), right, total)
    tl.store(out + rows * 16 + columns, total)


def copies(a, out):
    tl.store(out, tl.load(a))


def test_inductor_keeps_its_quick_launcher_for_kernels_that_have_no_choice(monkeypatch):
    from torch._inductor.runtime.triton_heuristics import StaticTritonCompileResult as Static

    monkeypatch.setattr(Static, "can_statically_launch", staticmethod(lambda *_: "its own"))
    with ttsolve.session(apply=True, verbosity=0):
        looping = triton.jit(product).warmup(*[torch.float16] * 2, torch.float32, 8, 64, grid=(1,))
        flat = triton.jit(copies).warmup(torch.float16, torch.float16, grid=(1,))
        launchers = [Static.can_statically_launch(each, {}, {}, None) for each in (looping, flat)]
    assert launchers == [None, "its own"]


def test_only_the_winner_of_inductors_autotuner_is_solved(gpu, monkeypatch):
    from torch._inductor.runtime import hints
    from torch._inductor.runtime import triton_heuristics as inductor

    device = SimpleNamespace(current_device=int, get_raw_stream=int)
    device.exchange_device = device.maybe_exchange_device = device.synchronize = int
    timer = SimpleNamespace(benchmark=lambda fn, **_: gpu.get_benchmarker()(fn, [0.5])[0])
    monkeypatch.setattr(inductor.CachingAutotuner, "get_device_interface", lambda _: device)
    monkeypatch.setattr(inductor.triton_helpers, "set_driver_to_gpu", lambda: None)
    monkeypatch.setattr(inductor, "benchmarker", timer)

    def execute(metadata, a, b, out, *_):
        memory(out, 4).fill_(1)
        return 1 / metadata.num_warps / (1 + getattr(metadata, "ttsolve_changed", 0))

    gpu.execute, out = execute, torch.zeros(4)
    kinds = {"a": "*fp16", "b": "*fp16", "out": "*fp32", "steps": "i32", "M": "constexpr"}
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(3)}
    properties = hints.DeviceProperties("cuda", 0, 132, 90, major=9, warp_size=32)
    with ttsolve.session(ttsolve.Options(max_stages=3), apply=True, verbosity=0) as results:
        inductor.CachingAutotuner(
            triton.jit(product),
            {"signature": kinds, "device": properties, "constants": {}, "configs": [aligned]},
            [triton.Config({"M": 64}, warps, 1) for warps in (1, 4, 2)],
            None,
            [],
            False,
            hints.HeuristicType.USER_AUTOTUNE,
            inductor_meta={"grid_type": "FixedGrid", "fixed_grid": ["8", "1", "1"]},
        ).run(out.half(), out.half(), out, 256, stream=0)
    assert [each.action for each in results.outcomes] == ["kept", "applied", "kept"]
    assert len(results.report.kernels) == 1 and gpu.launches[-1].ttsolve_changed


def pruned():
    configs = [triton.Config({"M": rows}, num_stages=4) for rows in (64, 256)]
    tuner = triton.autotune(configs, [])(triton.jit(product))
    return ttsolve.prune(options=ttsolve.Options(smem_limit=12_000))(tuner)


def test_a_pruned_kernel_warms_up_on_dtypes():
    (kernel,) = pruned().warmup(torch.float16, torch.float16, torch.float32, 8, grid=(1,))
    assert kernel.metadata.shared <= 12_000


def test_a_pruned_kernel_is_traced_into_one_graph(monkeypatch):
    # Dynamo knows Triton's kernels only where it sees a GPU.
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
    kernel, targets = pruned(), []

    def layer(a, out):
        kernel[(1,)](a, a, out, 8)
        return out

    def backend(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return lambda *inputs: [inputs[-1]]

    torch.compile(layer, fullgraph=True, backend=backend)(torch.ones(8).half(), torch.ones(8))
    assert "triton_kernel_wrapper_mutation" in targets


def test_a_pruned_kernel_is_traced_on_fake_tensors():
    from torch.fx.experimental.proxy_tensor import make_fx

    kernel = pruned()

    def layer(a, out):
        torch.library.wrap_triton(kernel)[(1,)](a, a, out, len(a))

    graph = make_fx(layer, tracing_mode="symbolic")(torch.ones(8).half(), torch.ones(8))
    assert "triton_kernel_wrapper_mutation" in graph.code

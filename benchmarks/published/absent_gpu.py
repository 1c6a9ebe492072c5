"""Let launchers run where there is no GPU. Triton's compiler is real; no kernel is executed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner

# Name, multiprocessors, and the bytes of shared memory that a block may have.
GPUS = {
    80: ("NVIDIA A100-SXM4-80GB", 108, 166912),
    90: ("NVIDIA H200", 132, 232448),
    100: ("NVIDIA B200", 148, 232448),
}
# An H200's, whatever the GPU: some autotuners prune their tiles with a model of their time.
CLOCK_MHZ, MEMORY_KHZ, BUS_BITS = 1980, 3_201_000, 6016
LARGE = 2**18  # elements

# Told the source, the metadata, the grid and the arguments of each launch.
Listener = Callable[[Any, Any, tuple[int, int, int], tuple[Any, ...]], None]


class ListeningDriver:
    def __init__(self, sm: int, listener: Listener) -> None:
        self.sm, self.listener, self.utils = sm, listener, self

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.sm, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_properties(self, device: int) -> dict[str, int]:
        _, multiprocessors, shared = GPUS[self.sm]
        return {
            "max_shared_mem": shared,
            "multiprocessor_count": multiprocessors,
            "max_num_regs": 65536,
            "warpSize": 32,
            "mem_clock_rate": MEMORY_KHZ,
            "mem_bus_width": BUS_BITS,
        }

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        return name, name, 0, 0, 1024

    def unload_module(self, module: Any) -> None:
        pass

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launch(x, y, z, stream, function, packed, described, enter, leave, *arguments):
            self.listener(source, metadata, (x, y, z), arguments)

        return launch

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _launch_once


def _launch_once(call: Callable[[], Any], quantiles: Any = (0.5,), **_: Any) -> list[float]:
    call()
    return [1.0] * len(quantiles)


def _time_of_one_launch(fn: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    times = _launch_once(fn, quantiles or (0.5,))
    return times if len(times) > 1 else times[0]


def install(sm: int, listener: Listener) -> None:
    """For the rest of the process, Triton and PyTorch believe in a GPU of this kind."""
    import torch._dynamo  # it asks about devices as it loads, and must hear the truth

    torch.set_num_threads(1)
    triton.runtime.driver.set_active(ListeningDriver(sm, listener))
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _time_of_one_launch
    triton.testing.nvsmi = lambda clocks: [CLOCK_MHZ] * len(clocks)
    name, multiprocessors, shared = GPUS[sm]
    properties = SimpleNamespace(
        name=name,
        gcnArchName=name,
        major=sm // 10,
        minor=sm % 10,
        multi_processor_count=multiprocessors,
        warp_size=32,
        total_memory=80 * 2**30,
        L2_cache_size=50 * 2**20,
        shared_memory_per_block=48 * 2**10,
        shared_memory_per_block_optin=shared,
        shared_memory_per_multiprocessor=shared + 1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": name,
        "get_device_capability": divmod(sm, 10),
        "get_device_properties": properties,
        "set_device": None,
        "synchronize": None,
        "empty_cache": None,
    }
    for question, answer in answers.items():
        setattr(torch.cuda, question, lambda *_, answer=answer, **__: answer)
    torch.cuda.device = torch.cuda._DeviceGuard = _AnyDevice
    torch.version.cuda = torch.version.cuda or "13.0"


class _AnyDevice(nullcontext):
    def __init__(self, device: Any = None) -> None:
        super().__init__()


def tune_without_timing(count: int) -> dict[Callable, list[triton.Config]]:
    """Autotuners compile only `count` configurations: those of the largest tiles that fit.

    The result fills up: for each kernel's function, the configurations of its latest tile.
    """
    prune, bench = Autotuner.prune_configs, Autotuner._bench
    offered: dict[Callable, list[triton.Config]] = {}

    def largest_first(tuner, kwargs):
        tuner.tiles_built, tuner.pruned = [], sorted(prune(tuner, kwargs), key=_rank)
        return tuner.pruned

    def bench_the_first(tuner, *arguments, config, **meta):
        if len(tuner.tiles_built) >= count or _tile(config) in tuner.tiles_built:
            return [math.inf] * 3
        offered[tuner.base_fn] = [each for each in tuner.pruned if each.kwargs == config.kwargs]
        tuner._do_bench = tuner.do_bench = _launch_once
        times = bench(tuner, *arguments, config=config, **meta)
        if math.isfinite(times[0]):
            tuner.tiles_built.append(_tile(config))
        return times

    Autotuner.prune_configs, Autotuner._bench = largest_first, bench_the_first
    return offered


def _tile(config: triton.Config) -> list[int]:
    sizes = {name: size for name, size in config.kwargs.items() if type(size) is int}
    return [size for name, size in sizes.items() if size >= 16 and "GROUP" not in name.upper()]


def _rank(config: triton.Config) -> tuple[Any, ...]:
    usual = config.num_warps in (4, 8) and 2 <= config.num_stages <= 4 and config.num_ctas == 1
    return not usual, -math.prod(_tile(config)), abs(config.num_stages - 3), -config.num_warps


@contextmanager
def host_tensors() -> Iterator[None]:
    """Meanwhile, tensors meant for the GPU are the host's, and large ones are not computed."""
    torch.Tensor.is_cuda = property(lambda tensor: True)
    torch.Tensor.device = property(_numbered_device)
    try:
        with _OnTheHost(), _LargeResultsLeftBlank():
            yield
    finally:
        del torch.Tensor.is_cuda, torch.Tensor.device


def _numbered_device(tensor: torch.Tensor) -> torch.device:
    """Launchers look a GPU up by this number, and fall back on small tiles without one."""
    device = torch._C.TensorBase.device.__get__(tensor)
    return torch.device("cpu", 0) if device.type == "cpu" else device


class _OnTheHost(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.Tensor.cuda:
            return arguments[0]
        keywords = {name: _host(value) for name, value in (keywords or {}).items()}
        return function(*map(_host, arguments), **keywords)


def _host(value: Any) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if names_gpu else value


class _LargeResultsLeftBlank(TorchDispatchMode):
    """Real shapes would take the host minutes, and no kernel will read the values."""

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        keywords = keywords or {}
        # A package's custom op must run, since that is where it launches its kernels.
        shapes = None if op.is_view or op.namespace != "aten" else _on_meta(op, arguments, keywords)
        if isinstance(shapes, torch.Tensor) and shapes.numel() >= LARGE:
            if op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
                return keywords.get("out", arguments[0])
            if not op._schema.is_mutable and shapes.is_floating_point():
                return torch.empty_strided(shapes.shape, shapes.stride(), dtype=shapes.dtype)
        result = op(*arguments, **keywords)
        if "empty" in op.name() and (result.dtype in (torch.int32, torch.int64) or not result.ndim):
            result.fill_(
                1
            )  # a launcher may read back a count, an index or a sum that no kernel wrote
        return result


def _on_meta(op: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
    layouts = {keywords.get("layout") or torch.strided, *(each.layout for each in tensors)}
    if layouts != {torch.strided}:  # a sparse tensor cannot be left blank
        return None
    if tensors and all(each.numel() < 4096 for each in tensors):
        return None
    arguments, keywords = tree_map_only(
        torch.Tensor,
        lambda each: torch.empty_strided(
            each.shape, each.stride(), dtype=each.dtype, device="meta"
        ),
        (arguments, keywords),
    )
    if "device" in keywords:
        keywords["device"] = torch.device("meta")
    try:
        return op(*arguments, **keywords)
    except (NotImplementedError, RuntimeError):  # the result's shape depends on the values
        return None

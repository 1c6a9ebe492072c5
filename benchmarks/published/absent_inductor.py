"""Let `torch.compile` build for a GPU that is absent.

Autograd needs a device that exists, so the program runs on `meta` tensors. Each graph is moved to
the GPU only as it reaches Inductor, which then builds what it would build there.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config, output_code
from torch._inductor.fx_passes import joint_graph
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.select_algorithm import AlgorithmSelectorCache
from torch._subclasses import fake_tensor
from torch.nn.attention import flex_attention
from torch.utils import _triton
from torch.utils._pytree import tree_map
from triton.compiler.compiler import max_shared_mem

DEVICE = "meta"
_GPU = torch.device("cuda", 0)
_ELEMENT_BYTES = 2
_SETTINGS = {
    "compile_threads": 1,
    "use_static_cuda_launcher": False,  # Triton's own launcher is the one that listens
    "fx_graph_cache": False,
    "joint_graph_constant_folding": False,  # it drops ops on `meta` tensors
    "pattern_matcher": False,  # it traces its patterns on real tensors, and pads by timing
}


@contextmanager
def choosing_without_timing() -> Iterator[list[dict[str, Any]]]:
    """Of a template's configurations, the largest tile that fits is built. Works on a GPU too.

    The result fills up with all the configurations of that tile.
    """
    offered: list[dict[str, Any]] = []
    select = _with_one_choice(AlgorithmSelectorCache.__call__, offered)
    with (
        patch.object(AlgorithmSelectorCache, "__call__", select),
        patch.object(CachingAutotuner, "bench", lambda *_, **__: 1.0),
        config.patch(_SETTINGS),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield offered


@contextmanager
def compiling_for_the_gpu() -> Iterator[None]:
    """Follows `absent_gpu.install`."""
    cuda, guards = torch.cuda, torch._C._dynamo.guards
    replacements = [
        (compile_fx, "_compile_fx_inner", partial(_on_the_gpu, compile_fx._compile_fx_inner)),
        (joint_graph, "lazy_init", lambda *_: None),
        (triton_helpers, "set_driver_to_gpu", lambda: None),
        (flex_attention, "_validate_device", lambda *_: None),
        (fake_tensor, "init_gpu_context", lambda device: None),
        # The method enters its tensor's device, which PyTorch's CPU build refuses. The op does not.
        (fake_tensor.FakeTensor, "copy_", lambda *arguments: torch.ops.aten.copy_(*arguments)),
        (output_code, "align_inputs_from_check_idxs", lambda call, *_: call),
        (guards, "_empty_strided_cuda", _empty_strided),
        (cuda, "_lazy_init", lambda: None),
        (cuda, "get_rng_state", lambda *_: torch.get_rng_state()),
        (cuda, "set_rng_state", lambda *_: None),
        (torch._C, "_cuda_getCurrentRawStream", lambda device: 0),
        (torch.accelerator, "is_available", lambda: False),
        (torch.accelerator, "current_accelerator", lambda *_, **__: None),
    ]
    replacements += [
        (CudaInterface, name, lambda device: 0)
        for name in ("get_raw_stream", "exchange_device", "maybe_exchange_device")
    ]
    replacements += [
        (CudaInterface, name, getattr(cuda, name))
        for name in "device current_device set_device device_count synchronize".split()
    ]
    replacements.append((CudaInterface, "get_device_properties", cuda.get_device_properties))
    with ExitStack() as stack:
        for owner, name, value in replacements:
            stack.enter_context(patch.object(owner, name, value, create=True))
        _triton.has_triton.cache_clear()
        torch._C._ensureCUDADeviceGuardSet()
        yield


def _on_the_gpu(compile_graph: Any, graph: torch.fx.GraphModule, inputs: Any, **keywords: Any):
    mode = torch._guards.detect_fake_mode(inputs)
    move = partial(tree_map, partial(_moved, mode))
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.kwargs = move(dict(node.kwargs))
                if "val" in node.meta:
                    node.meta["val"] = move(node.meta["val"])
            module.recompile()
    return compile_graph(graph, move(list(inputs)), **keywords)


def _moved(mode: fake_tensor.FakeTensorMode, value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == DEVICE:
        return _GPU
    if isinstance(value, torch.Tensor) and value.device.type == DEVICE:
        with fake_tensor.unset_fake_temporarily():
            shape_only = _empty_strided(value.shape, value.stride(), value.dtype)
        return fake_tensor.FakeTensor(mode, shape_only, _GPU)
    return value


def _empty_strided(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=DEVICE)


def _with_one_choice(select: Any, offered: list[dict[str, Any]]) -> Any:
    def tile(choice: Any) -> tuple[int, ...]:
        return ast.literal_eval(choice.info_dict().get("tile_shape", "(1, 1, 1)"))

    def rank(choice: Any) -> tuple[Any, ...]:
        (rows, depth, columns), stages = tile(choice), choice.info_dict().get("num_stages", 1)
        fits = (rows + columns) * depth * _ELEMENT_BYTES * stages <= max_shared_mem(0)
        return fits, rows * columns, depth

    def select_the_largest(selector, name, choices, *arguments, **keywords):
        chosen = max(choices, key=rank)
        offered[:] = [each.info_dict() for each in choices if tile(each) == tile(chosen)]
        return select(selector, name, [chosen], *arguments, **keywords)

    return select_the_largest

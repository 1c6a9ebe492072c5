"""What a workload is, and the pieces that launchers share. Nothing here loads PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Tensor = Any
Step = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Workload:
    name: str
    package: str  # as pip names it
    prepare: Callable[[str], Step]  # makes the inputs on a device; imports the package
    oldest_sm: int = 80
    newest_sm: float = math.inf
    forget: Callable[[], None] = lambda: None  # the builds and choices that the package keeps


def private_caches(folder: Path) -> dict[str, str]:
    """The environment that keeps what the packages learn by autotuning out of other processes."""
    return {
        "FLAGGEMS_CACHE_DIR": str(folder / "flag-gems"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "FLA_CACHE_RESULTS": "0",  # it would keep them in Triton's cache
        "GEMS_VENDOR": "nvidia",  # or it runs every vendor's tools to find out
    }


def normal(device: str, *shape: int, dtype: str = "bfloat16", scale: float = 1.0) -> Tensor:
    import torch

    return torch.randn(shape, device=device, dtype=getattr(torch, dtype)) * scale


def forward(function: Callable[..., Any], *inputs: Tensor) -> Step:
    return lambda: [_first(function(*inputs))]


def training(function: Callable[..., Any], *inputs: Tensor) -> Step:
    """Forward and backward: the step gives the result, then each input's gradient."""
    import torch

    leaves = [each.detach().requires_grad_() for each in inputs]
    upstream: list[Tensor] = []

    def step() -> list[Tensor]:
        result = _first(function(*leaves))
        if not upstream:
            # Of its own generator, so that it is the same whatever an autotuner has drawn.
            generator = torch.Generator().manual_seed(0)
            drawn = torch.randn(result.shape, generator=generator, device="cpu")
            upstream.append(drawn.to(result.device, result.dtype))
        # Some backward kernels work in place on the gradient that they are given.
        return [result.detach(), *torch.autograd.grad(result, leaves, upstream[0].clone())]

    return step


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple | list) else result

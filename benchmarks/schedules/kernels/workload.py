"""One launch of a kernel, with the answer that it should give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

jit: Callable[[Callable[..., Any]], Any] = triton.jit

LOOP_STAGES = "STAGES"
"""The constant through which a loop without a dot takes `num_stages`: Triton asks that of it."""


@dataclass(frozen=True)
class Workload:
    """Tensors are made on PyTorch's default device, so that `meta` gives their types for free."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: Sequence[Any]
    constants: Mapping[str, Any]
    outputs: Sequence[torch.Tensor]
    reference: Callable[[], Sequence[torch.Tensor]]
    trips: float
    """Iterations of the loop in one block, as a mean over the blocks."""

    def constants_for(self, num_stages: int) -> dict[str, Any]:
        staged = {LOOP_STAGES: num_stages} if LOOP_STAGES in self.kernel.arg_names else {}
        return {**self.constants, **staged}

    def named_arguments(self) -> dict[str, Any]:
        return dict(zip(self.kernel.arg_names, self.arguments, strict=False))

    def tensor_bytes(self) -> dict[str, int]:
        """Every workload touches each of its tensors in full."""
        plain = {
            name: value.base if isinstance(value, TensorDescriptor) else value
            for name, value in self.named_arguments().items()
        }
        return {name: value.nbytes for name, value in plain.items() if torch.is_tensor(value)}

    def error(self, expected: Sequence[torch.Tensor]) -> float:
        """The worst element's error over the largest expected one; NaN if any is unwritten."""
        errors = [
            (output.float() - wanted).abs().max() / wanted.abs().max()
            for output, wanted in zip(self.outputs, expected, strict=True)
        ]
        return float(torch.stack(errors).max())


def normal(*shape: int, scale: float = 1.0, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return (torch.randn(shape) * scale).to(dtype)


def empty(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype)


def shuffled(count: int) -> torch.Tensor:
    return torch.randperm(count).to(torch.int32)


def descriptor(tensor: torch.Tensor, *block: int) -> TensorDescriptor:
    """A TMA descriptor of a tensor, taken as a matrix of its rows."""
    return TensorDescriptor.from_tensor(tensor.view(-1, tensor.shape[-1]), list(block))

"""When two builds count as giving the same results. Importing this module imports PyTorch.

The host compares: PyTorch loads a GPU kernel at its first use, and that waits for the whole device.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

Tensor = Any

# By MLIR's name: how far a result may be off, as a part of its size or of a typical result's.
_TOLERANCES = {
    "f64": (torch.float64, 2.0**-40),
    "f32": (torch.float32, 2.0**-13),
    "f16": (torch.float16, 2.0**-9),
    "bf16": (torch.bfloat16, 2.0**-7),
}
_ROUNDED_OTHERWISE = 0.01  # of the 8-bit floats written
_SIGN, _MAGNITUDE = 0x80, 0x7F
CHUNK_BYTES = 2**24  # bounds the memory that a comparison takes
_SAMPLE_PER_CHUNK = 4096


def identical(one: Tensor, other: Tensor) -> bool:
    return all(a.equal(b) for a, b in _chunks(one, other))


def close(result: Tensor, expected: Tensor, initial: Tensor, element: str) -> bool:
    """Whether another order of arithmetic explains the difference. All three are bytes."""
    if identical(result, expected):
        return True
    if element.startswith("f8"):
        return _mostly_equal_and_never_far(result, expected, initial)
    if element not in _TOLERANCES:
        return False
    dtype, tolerance = _TOLERANCES[element]
    whole = len(result) - len(result) % dtype.itemsize
    typical = _typical_size(expected[:whole], initial[:whole], dtype)
    for pair in _chunks(result[:whole], expected[:whole]):
        got, want = (each.view(dtype) for each in pair)
        unequal = (got != want).nonzero()
        got, want = got[unequal].double(), want[unequal].double()
        near = (got - want).abs() <= tolerance * want.abs().clamp(min=typical)
        if not ((near & want.isfinite()) | (got.isnan() & want.isnan())).all():
            return False
    return identical(result[whole:], expected[whole:])


def _typical_size(expected: Tensor, initial: Tensor, dtype: Any) -> float:
    """The median of the distinct sizes written, so a sentinel counts once however common it is.

    A sum that cancels is as uncertain as its terms, which are taken to be about this large.
    """
    samples = []
    for pair in _chunks(expected, initial):
        after, before = (each.view(dtype) for each in pair)
        written = after[(after != before) & after.isfinite()]
        samples.append(written[:: 1 + len(written) // _SAMPLE_PER_CHUNK].double().abs())
    sizes = torch.cat(samples).unique()
    return float(sizes.median()) if len(sizes) else 0.0


def _mostly_equal_and_never_far(result: Tensor, expected: Tensor, initial: Tensor) -> bool:
    """Neighbouring 8-bit floats are up to a quarter apart, so few may round the other way."""
    written = differing = 0
    for got, want, before in _chunks(result, expected, initial):
        steps = (_rank(got) - _rank(want)).abs()
        if steps.max() > 1:
            return False
        differing += int(steps.sum())
        written += int((want != before).sum())
    return differing <= _ROUNDED_OTHERWISE * written


def _rank(codes: Tensor) -> Tensor:
    magnitude = (codes & _MAGNITUDE).short()
    return torch.where(codes >= _SIGN, -magnitude, magnitude)


def _chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    for parts in zip(*(each.split(CHUNK_BYTES) for each in tensors), strict=True):
        yield tuple(part.cpu() for part in parts)

"""A launch's arguments, pointed at copies of the memory that the kernel writes.

A kernel is taken to stay within the storage of the tensor that an address comes from, though not
within the view. Importing this module imports PyTorch.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch

from ttsolve.compiler.agreement import CHUNK_BYTES, Tensor
from ttsolve.ir.analysis.addresses import ArgumentUse

_ALIGNMENT = 512  # a copy keeps this much of it, and has as much slack on either side
_UNWRITTEN = 0xA5
_WIDEST_ELEMENT = 8


class NoTrial(Exception):
    """A trial launch would not be safe, or would show nothing, for the reason given."""


@dataclass(frozen=True)
class _Pointer:
    name: str
    address: int
    storage: Any
    """`None` for an address that came as a number, or in another library's array."""
    use: ArgumentUse


@dataclass(frozen=True)
class Output:
    """The bytes from one written argument up to the next."""

    name: str
    element: str
    """Its type; empty where several are stored."""
    accumulated: bool
    initial: Tensor
    current: Tensor


@dataclass
class _Span:
    """Storages that overlap, and so must be copied as one."""

    start: int
    end: int
    storages: list[Any]
    pointers: list[_Pointer] = field(default_factory=list)


class PrivateCopies:
    """The program's own memory is only ever read."""

    def __init__(
        self,
        signature: dict[Any, Any],
        arguments: Sequence[Any],
        uses: Sequence[ArgumentUse],
        device: Any,
    ) -> None:
        self._device = device
        self._kinds, self._given = tuple(signature.values()), tuple(arguments)
        if len(self._kinds) != len(self._given):
            raise NoTrial("its arguments do not match its signature")
        leaves = [
            (str(name), leaf)
            for (name, kind), argument in zip(signature.items(), arguments, strict=True)
            for leaf in _address_leaves(kind, argument)
        ]
        if len(leaves) != len(uses):
            raise NoTrial("its arguments do not match its IR")
        self._pointers = [_pointer(*leaf, use) for leaf, use in zip(leaves, uses, strict=True)]
        self._spans = _written_spans(self._pointers)
        if any(each.device != device for span in self._spans for each in span.storages):
            raise NoTrial("it writes memory that is not on its GPU")
        self._copies: list[tuple[_Span, Tensor, Tensor]] = []

    @property
    def size(self) -> int:
        return sum(span.end - span.start for span in self._spans)

    def allocate(self) -> tuple[Any, ...]:
        """Make the copies; gives the arguments that point at them."""
        self._copies = [(span, self._initial(span), self._empty(span)) for span in self._spans]
        places = {
            id(pointer): current[pointer.address - span.start :]
            for span, _, current in self._copies
            for pointer in span.pointers
        }
        moved = (places.get(id(pointer)) for pointer in self._pointers)
        return tuple(_redirected(self._kinds, self._given, moved))

    def reset(self) -> None:
        for _, initial, current in self._copies:
            current.copy_(initial)

    def outputs(self) -> Iterator[Output]:
        for span, initial, current in self._copies:
            written = [each for each in span.pointers if each.use.written]
            starts = sorted({each.address for each in written})
            # A kernel may also write before its first argument, in whole elements.
            edges = [(starts[0] - span.start) % _WIDEST_ELEMENT]
            edges += [address - span.start for address in (*starts[1:], span.end)]
            for address, (low, high) in zip(starts, pairwise(edges), strict=True):
                here = [each for each in written if each.address == address]
                elements = {element for each in here for element in each.use.written}
                yield Output(
                    here[0].name,
                    elements.pop() if len(elements) == 1 else "",
                    any(each.use.accumulated for each in written),
                    initial[low:high],
                    current[low:high],
                )

    def _initial(self, span: _Span) -> Tensor:
        initial = self._empty(span)
        if not any(pointer.use.read for pointer in span.pointers):
            # It may hold the right results already, which would hide a store that is missing.
            size = min(len(initial), CHUNK_BYTES)
            pattern = torch.full((size,), _UNWRITTEN, dtype=torch.uint8, device="cpu")
            for part in initial.split(size):
                part.copy_(pattern[: len(part)])
            return initial
        for storage in span.storages:
            start = storage.data_ptr() - span.start
            initial[start : start + storage.nbytes()] = torch.empty(0, **self._bytes).set_(storage)
        return initial

    def _empty(self, span: _Span) -> Tensor:
        size = span.end - span.start
        block = torch.empty(size + 3 * _ALIGNMENT, **self._bytes)
        start = _ALIGNMENT + (span.start - block.data_ptr()) % _ALIGNMENT
        return block[start : start + size]

    @property
    def _bytes(self) -> dict[str, Any]:
        return {"dtype": torch.uint8, "device": self._device}


def _is_descriptor(kind: str) -> bool:
    return kind.startswith("tensordesc")


def _is_address(kind: str) -> bool:
    return kind.startswith("*") or _is_descriptor(kind)


def _address_leaves(kind: Any, argument: Any) -> Iterator[Any]:
    if isinstance(kind, tuple):
        for pair in zip(kind, argument, strict=True):
            yield from _address_leaves(*pair)
    elif _is_address(kind):
        yield argument.base if _is_descriptor(kind) else argument


def _redirected(kind: Any, argument: Any, moved: Iterator[Tensor | None]) -> Any:
    if isinstance(kind, tuple):
        return tuple(_redirected(*pair, moved) for pair in zip(kind, argument, strict=True))
    place = next(moved) if _is_address(kind) else None
    if place is None:
        return argument
    if not _is_descriptor(kind):
        return place
    descriptor = copy.copy(argument)
    descriptor.base = place
    return descriptor


def _pointer(name: str, argument: Any, use: ArgumentUse) -> _Pointer:
    address = argument.data_ptr() if hasattr(argument, "data_ptr") else int(argument or 0)
    # What `triton.reinterpret` gives holds its tensor as `base`.
    tensor = argument if isinstance(argument, torch.Tensor) else getattr(argument, "base", None)
    storage = tensor.untyped_storage() if isinstance(tensor, torch.Tensor) else None
    return _Pointer(name, address, storage, use)


def _written_spans(pointers: Sequence[_Pointer]) -> list[_Span]:
    storages = {
        (each.storage.data_ptr(), each.storage.nbytes()): each.storage
        for each in pointers
        if each.storage is not None
    }
    spans: list[_Span] = []
    for start, size in sorted(storages):
        if not spans or start >= spans[-1].end:
            spans.append(_Span(start, start, []))
        spans[-1].end = max(spans[-1].end, start + size)
        spans[-1].storages.append(storages[start, size])
    for pointer in pointers:
        span = next((each for each in spans if each.start <= pointer.address < each.end), None)
        if span:
            span.pointers.append(pointer)
        elif pointer.address and pointer.use.written:
            raise NoTrial(f"it writes through {pointer.name}, an address with no PyTorch tensor")
    return [span for span in spans if any(pointer.use.written for pointer in span.pointers)]

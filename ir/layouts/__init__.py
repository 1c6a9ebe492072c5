"""Triton's layouts, all as linear maps over GF(2).

Every function raises `LayoutError`, an `InputError` without a place, for a layout that is
malformed, and its subclass `UnknownLayout` for one of another vendor.
"""

from __future__ import annotations

from functools import lru_cache

from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts import parameters, shared, tmem
from ttsolve.ir.layouts.linear import Layout, LayoutError, Shape, Span, UnknownLayout, split_shape
from ttsolve.ir.layouts.registers import register_layout
from ttsolve.ir.types import MemDescType, Type

__all__ = [
    "Layout",
    "LayoutError",
    "UnknownLayout",
    "contiguous_per_thread",
    "copy_vector_bytes",
    "layout_of",
    "linear_layout",
    "order",
    "shape_per_cta",
]

_IN_MEMORY = {**shared.BUILDERS, **tmem.BUILDERS}


def linear_layout(shape: Shape, encoding: DialectAttr | None) -> Layout:
    """The layout that an encoding of registers or memory gives a tensor of this shape."""
    if encoding is None:
        raise LayoutError("a tensor has no layout")
    return _linear_layout(tuple(shape), encoding.text, encoding)


@lru_cache(maxsize=4096)
def _linear_layout(shape: Shape, _text_for_hash: str, encoding: DialectAttr) -> Layout:
    if not all(map(parameters.is_power_of_two, shape)):
        raise LayoutError(f"a layout needs sizes that are powers of two, not {list(shape)}")
    return _IN_MEMORY.get(encoding.kind, register_layout)(shape, encoding)


def layout_of(type_: Type) -> Layout:
    return linear_layout(type_.shape, type_.encoding)


def order(type_: Type) -> Shape:
    """The dimensions of a tensor or a shared buffer, the one that is contiguous first."""
    encoding = type_.encoding
    if not isinstance(type_, MemDescType):
        return layout_of(type_).order("register")
    if encoding and "order" in encoding.params:
        return parameters.permutation(encoding, "order")
    if encoding and encoding.kind == "ttg.nvmma_shared":
        dims = tuple(reversed(range(len(type_.shape))))
        return dims[1::-1] + dims[2:] if encoding.get("transposed") else dims
    return layout_of(type_).order("offset")


def contiguous_per_thread(type_: Type) -> Shape:
    """Along each dimension, how many neighbouring elements a thread holds in a row."""
    return layout_of(type_).contiguous


def shape_per_cta(type_: Type) -> Shape:
    """The part of a tensor or a buffer that one CTA of a cluster holds."""
    if type_.encoding is None:
        return type_.shape
    if isinstance(type_, MemDescType):
        return split_shape(type_.shape, parameters.cta_steps(type_.encoding, len(type_.shape)))
    return layout_of(type_).shape_per_cta


def copy_vector_bytes(tensor: Type, shared_encoding: DialectAttr) -> int:
    """The bytes that a thread can copy at once from its registers to a buffer of this encoding."""
    registers, memory = layout_of(tensor), linear_layout(tensor.shape, shared_encoding)
    offsets = Span(memory["offset"] + memory["block"])
    places = [
        offsets.combination(basis) % memory.size("offset")
        for bases in registers.bases.values()
        for basis in bases
    ]
    # A vector is a run of registers at offsets 1, 2, 4... that no other position disturbs.
    run = 0
    while run < len(registers["register"]) and places[run] == 1 << run:
        run += 1
    while any(place % (1 << run) for place in places[run:]):
        run -= 1
    return (tensor.bits << run) // 8

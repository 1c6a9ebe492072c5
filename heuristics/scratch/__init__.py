"""The shared memory that an op needs for itself while it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ttsolve.heuristics.scratch import padded, reductions, swizzled
from ttsolve.ir.core import Op
from ttsolve.ir.layouts import LayoutError, UnknownLayout, layout_of, shape_per_cta
from ttsolve.ir.ops import ATOMICS
from ttsolve.ir.stage import compute_capability
from ttsolve.ir.types import MemDescType, Type

_DESCRIPTOR_BYTES = 128


@dataclass(frozen=True)
class _Rules:
    swizzles: bool = True
    """Conversions go through a swizzled buffer; before, through a padded tile."""
    reduces_by_conversion: bool = False
    broadcasts_atomics: bool = True
    """The result of an atomic on a tensor reaches the threads that hold copies of it."""


_OLD = _Rules(swizzles=False, broadcasts_atomics=False)
_RULES = {
    "2022": _OLD,
    "2025-05": _OLD,
    "3.4": _OLD,
    "3.6": _Rules(),
    "3.9": _Rules(reduces_by_conversion=True),
}
_AHEAD = {("3.4", "3.5"): "3.6", ("3.6", "3.7"): "3.9", ("3.6", "3.8"): "3.9"}


def scratch_bytes(op: Op, rules: str) -> int:
    """Triton's scratch size for an op; 0 for most.

    With another vendor's layout, the answer is the size of the op's tensors, which is an upper
    bound in all but padding.
    """
    if op.name not in _SIZES:
        return 0
    try:
        return _SIZES[op.name](op, _RULES[rules])
    except UnknownLayout:
        return sum(value.type.bytes for value in op.operands)
    except LayoutError as error:
        raise op.error(error.cause) from None


def scratch_rules(rules: str, triton_version: str | None) -> str:
    """The rule set to size scratch by. Releases between rule sets already have the next one's."""
    release = ".".join((triton_version or "").split(".")[:2])
    return _AHEAD.get((rules, release), rules)


def capture_bytes(warp_specialize: Op) -> int:
    """The captured values, packed without padding."""
    return sum(_captured(value.type) for value in warp_specialize.operands)


def _captured(type_: Type) -> int:
    if isinstance(type_, MemDescType):
        return 8 if type_.in_tmem else 8 + 4 * len(type_.shape)
    return type_.bytes


def _types(op: Op, operands: int) -> list[Type]:
    if len(op.operands) < operands or not op.results:
        raise op.error(f"{op.name} needs {operands} operand(s) and a result")
    return [value.type for value in op.operands]


def _axis(op: Op) -> int:
    axis = op.attrs.get("axis")
    if not isinstance(axis, int) or not 0 <= axis < len(op.operands[0].type.shape):
        raise op.error(f"{op.name} needs an 'axis' among the dimensions of its operand")
    return axis


def _conversion(op: Op, rules: _Rules) -> int:
    source, target = _types(op, 1)[0], op.result.type
    if source.shape != target.shape:
        raise op.error(f"{op.name} cannot change the shape")
    if not rules.swizzles:
        return padded.conversion_bytes(source, target)
    before, after = layout_of(source), layout_of(target)
    if op.attrs.get("force_warp_shuffle") or swizzled.stays_in_warp(before, after):
        return 0
    return swizzled.conversion_bytes(before, after, source.scalar.bytes, compute_capability(op))


def _reduction(op: Op, rules: _Rules) -> int:
    types = _types(op, 1)
    size = reductions.by_conversion if rules.reduces_by_conversion else reductions.by_partials
    return size(layout_of(types[0]), _axis(op), [type_.scalar.bytes for type_ in types])


def _scan(op: Op, rules: _Rules) -> int:
    types = _types(op, 1)
    if types[0].encoding and types[0].encoding.kind != "ttg.blocked":
        return 0
    layout = layout_of(types[0])
    if rules.swizzles:
        layout = layout.without_register_copies()
    return reductions.scan_elements(layout, _axis(op)) * sum(one.scalar.bytes for one in types)


def _gather(op: Op, rules: _Rules) -> int:
    source, indices = _types(op, 2)[:2]
    if len(source.shape) != len(indices.shape):
        raise op.error(f"{op.name} needs indices of the same rank as its source")
    is_local = reductions.gathers_in_warp(layout_of(source), layout_of(indices), _axis(op))
    return 0 if is_local else source.bytes


def _histogram(op: Op, rules: _Rules) -> int:
    _types(op, 1)
    bins = op.result.type
    return max(bins.elements, int(op.inherited("ttg.threads-per-warp", 32))) * bins.scalar.bytes


def _atomic(op: Op, rules: _Rules) -> int:
    """One thread does the atomic for all that hold the element, and passes the result on."""
    if not op.users:
        return 0
    result = op.result.type
    if result.shape and not (rules.broadcasts_atomics and layout_of(result).has_copies):
        return 0
    return math.prod(shape_per_cta(result)) * result.scalar.bytes


_SIZES: dict[str, Callable[[Op, _Rules], int]] = {
    "ttg.convert_layout": _conversion,
    "tt.reduce": _reduction,
    "tt.scan": _scan,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    **dict.fromkeys([*ATOMICS, "ttg.local_atomic_scatter_rmw"], _atomic),
    **dict.fromkeys(
        ["ttng.tensormap_create", "tt.experimental_tensormap_create"],
        lambda op, rules: _DESCRIPTOR_BYTES,
    ),
}

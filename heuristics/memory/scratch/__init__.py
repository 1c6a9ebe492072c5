"""The shared memory that an op needs for itself while it runs."""

from __future__ import annotations

import math
from collections.abc import Callable

from ttsolve.heuristics.memory.scratch import padded, reductions, swizzled
from ttsolve.heuristics.memory.versions import MEMORY_RULES, MemoryRules
from ttsolve.ir.core import Op
from ttsolve.ir.layouts import LayoutError, UnknownLayout, layout_of, shape_per_cta
from ttsolve.ir.ops import ATOMICS, BUFFER_ATOMICS
from ttsolve.ir.target import Target
from ttsolve.ir.types import MemDescType, Type

DESCRIPTOR_BYTES = 128
_PADDED = ".use_padded_scratch_shmem"


def scratch_bytes(op: Op, rules: str) -> int:
    """Triton's scratch size for an op; 0 for most.

    With an unknown layout, the answer is the size of the op's tensors, which is an upper
    bound in all but padding.
    """
    if op.name not in _SIZES:
        return 0
    try:
        return _SIZES[op.name](op, MEMORY_RULES[rules])
    except UnknownLayout:
        return sum(value.type.bytes for value in op.operands)
    except LayoutError as error:
        raise op.error(error.cause) from None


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


def _conversion(op: Op, rules: MemoryRules) -> int:
    source, target = _types(op, 1)[0], op.result.type
    if source.shape != target.shape:
        raise op.error(f"{op.name} cannot change the shape")
    if op.attrs.get("force_warp_shuffle"):
        return 0
    is_padded = not rules.swizzles or any(name.endswith(_PADDED) for name in op.attrs)
    return conversion_bytes(source, target, Target.of(op), rules, is_padded)


def conversion_bytes(
    source: Type, result: Type, target: Target | None, rules: MemoryRules, is_padded: bool
) -> int:
    if not rules.swizzles:
        return padded.conversion_bytes(source, result)
    before, after, width = layout_of(source), layout_of(result), source.scalar.bytes
    if swizzled.stays_in_warp(before, after, rules):
        return 0
    if is_padded:
        return math.prod(padded.conversion_tile(source, result)) * width
    return swizzled.conversion_bytes(before, after, width, target, rules)


def _reduction(op: Op, rules: MemoryRules) -> int:
    types = _types(op, 1)
    layout, widths = layout_of(types[0]), [type_.scalar.bytes for type_ in types]
    if rules.reduces_by_conversion:
        return reductions.by_conversion(layout, _axis(op), widths, Target.of(op), rules)
    return reductions.by_partials(layout, _axis(op), widths)


def _scan(op: Op, rules: MemoryRules) -> int:
    types = _types(op, 1)
    if types[0].encoding and types[0].encoding.kind != "ttg.blocked":
        return 0
    layout = layout_of(types[0])
    if rules.swizzles:
        layout = layout.without_register_copies()
    elements = reductions.scan_elements(layout, _axis(op))
    if rules.scans_per_cta:
        ctas = layout.distinct("block")
        elements = elements // math.prod(ctas) if ctas[_axis(op)] == 1 else 0
    return elements * sum(type_.scalar.bytes for type_ in types)


def _gather(op: Op, rules: MemoryRules) -> int:
    source, indices = _types(op, 2)[:2]
    if len(source.shape) != len(indices.shape):
        raise op.error(f"{op.name} needs indices of the same rank as its source")
    is_local = reductions.gathers_in_warp(layout_of(source), layout_of(indices), _axis(op))
    return 0 if is_local else source.bytes


def _histogram(op: Op, rules: MemoryRules) -> int:
    _types(op, 1)
    bins = op.result.type
    return max(bins.elements, layout_of(bins).size("lane")) * bins.scalar.bytes


def _atomic(op: Op, rules: MemoryRules) -> int:
    """One thread does the atomic for all that hold the element, and passes the result on."""
    if not op.users:
        return 0
    result = op.result.type
    if result.shape:
        layout = layout_of(result)
        is_shared = any(0 in layout[level] for level in rules.atomic_copies)
    else:
        is_one_warp = op.num_warps == op.inherited("ttg.num-ctas", 1) == 1
        is_shared = not (is_one_warp and rules.shuffles_copies)
    if not is_shared:
        return 0
    return math.prod(shape_per_cta(result)) * result.scalar.bytes


def _poll(op: Op, rules: MemoryRules) -> int:
    """Only a poll with a time limit has a result to pass on; a scalar one never shuffles it."""
    if len(op.operands) < 3 or not op.users:
        return 0
    return _atomic(op, rules) if op.result.type.shape else 1


_SIZES: dict[str, Callable[[Op, MemoryRules], int]] = {
    "ttg.convert_layout": _conversion,
    "tt.reduce": _reduction,
    "tt.scan": _scan,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    **dict.fromkeys([*ATOMICS, *BUFFER_ATOMICS, "ttg.local_atomic_scatter_rmw"], _atomic),
    "tt.atomic_poll": _poll,
    **dict.fromkeys(
        ["ttng.tensormap_create", "tt.experimental_tensormap_create"],
        lambda op, rules: DESCRIPTOR_BYTES,
    ),
}
SCRATCH_OPS = frozenset(_SIZES)

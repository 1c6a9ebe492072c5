"""The parameters of layout attributes, checked as they are read."""

from __future__ import annotations

from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts.linear import LayoutError, Shape, Tiling, log2

_LARGEST = 2**31


def is_power_of_two(number: object) -> bool:
    return isinstance(number, int) and 0 < number <= _LARGEST and number & number - 1 == 0


def _is_vector(value: object, rank: int | None) -> bool:
    return (
        isinstance(value, tuple)
        and rank in (None, len(value))
        and all(isinstance(item, int) and 0 <= item <= _LARGEST for item in value)
    )


def malformed(encoding: DialectAttr, key: str, wanted: str) -> LayoutError:
    return LayoutError(f"'{key}' of #{encoding.kind} must be {wanted}")


def number(encoding: DialectAttr, key: str, default: int | None = None) -> int:
    value = encoding.get(key, default)
    if not isinstance(value, int) or not 0 <= value <= _LARGEST:
        raise malformed(encoding, key, "a whole number")
    return value


def power(encoding: DialectAttr, key: str, default: int | None = None) -> int:
    if not is_power_of_two(encoding.get(key, default)):
        raise malformed(encoding, key, "a power of two")
    return number(encoding, key, default)


def counts(encoding: DialectAttr, key: str, rank: int | None = None) -> Shape:
    value = encoding.get(key)
    if not _is_vector(value, rank) or not all(map(is_power_of_two, value)):
        raise malformed(encoding, key, f"a list of {rank or 'some'} powers of two")
    return tuple(value)


def permutation(encoding: DialectAttr, key: str, rank: int | None = None) -> Shape:
    value = encoding.get(key)
    if not _is_vector(value, rank) or sorted(value) != list(range(len(value))):
        raise malformed(encoding, key, f"an order of {rank or 'its'} dimensions")
    return tuple(value)


def vectors(encoding: DialectAttr, key: str, rank: int | None = None) -> tuple[Shape, ...]:
    value = encoding.get(key, ())
    if not isinstance(value, tuple) or not all(_is_vector(item, rank) for item in value):
        raise malformed(encoding, key, f"a list of vectors of {rank or 'some'} numbers")
    return value


def parent(encoding: DialectAttr) -> DialectAttr:
    value = encoding.get("parent")
    if not isinstance(value, DialectAttr):
        raise malformed(encoding, "parent", "a layout")
    return value


def tiling(shape: Shape, encoding: DialectAttr, levels: tuple[str, ...]) -> Tiling:
    return Tiling(shape, cta_steps(encoding, len(shape)), levels)


def cta_steps(encoding: DialectAttr, rank: int) -> list[Shape]:
    """For each bit of the CTA index, its step along the last `rank` dimensions, in tiles."""
    return [((0,) * rank + step)[len(step) :] for step in _spelt_cta_steps(encoding)]


def _spelt_cta_steps(encoding: DialectAttr) -> list[Shape]:
    if "CTAsPerCGA" in encoding.params:
        ctas = counts(encoding, "CTAsPerCGA")
        splits = counts(encoding, "CTASplitNum", len(ctas))
        order = permutation(encoding, "CTAOrder", len(ctas))
    elif "CTASplitM" in encoding.params or "CTASplitN" in encoding.params:
        ctas = splits = (power(encoding, "CTASplitM", 1), power(encoding, "CTASplitN", 1))
        order = (0, 1)
    else:
        return list(vectors(encoding, "CGALayout" if "CGALayout" in encoding.params else "block"))
    return [
        tuple(1 << bit if at == dim and 1 << bit < splits[dim] else 0 for at in range(len(ctas)))
        for dim in order
        for bit in range(log2(ctas[dim]))
    ]

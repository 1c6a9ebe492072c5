"""Signed bounds on the result of an elementwise op, from those of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.ir.analysis.program import opcodes


class SignedRange(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of_width(bits: int) -> SignedRange:
        return SignedRange(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)

    @staticmethod
    def around(*numbers: int) -> SignedRange:
        return SignedRange(min(numbers), max(numbers))

    def covers(self, other: SignedRange) -> bool:
        return self.low <= other.low and other.high <= self.high

    def cut_to(self, other: SignedRange) -> SignedRange:
        """Where the two do not meet no run gets here, and any answer is right."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return SignedRange(low, high) if low <= high else other


def bounds(
    operation: ElementOp, operands: Sequence[SignedRange], operand_bits: int
) -> tuple[SignedRange, bool]:
    """The range of the result, and whether that is the true result, without any wrapping."""
    whole = SignedRange.of_width(operation.bits)
    exact = _unwrapped(operation, operands, operand_bits)
    if exact and (whole.covers(exact) or "nsw" in operation.flags):
        return exact.cut_to(whole), True
    return whole, False


def _unwrapped(
    operation: ElementOp, operands: Sequence[SignedRange], bits: int
) -> SignedRange | None:
    name, left, right = operation.name.partition(".")[2], operands[0], operands[-1]
    plain = left.low >= 0
    if name == "addi":
        return SignedRange(left.low + right.low, left.high + right.high)
    if name == "subi":
        return SignedRange(left.low - right.high, left.high - right.low)
    if name == "muli":
        return SignedRange.around(*(a * b for a in left for b in right))
    if name == "select":
        return SignedRange.around(*operands[1], *right)
    if name == "trunci" or operation.name in opcodes.SIGNED_CASTS:
        return left
    if name == "extui":
        return left if plain else SignedRange(0, 2**bits - 1)
    if name in ("minsi", "maxsi") or (name in ("minui", "maxui") and plain and right.low >= 0):
        return SignedRange(*map(min if name[:3] == "min" else max, left, right))
    if name in ("andi", "minui") and (plain or right.low >= 0):
        return SignedRange(0, min(side.high for side in operands if side.low >= 0))
    if name in ("ori", "xori") and plain and right.low >= 0:
        return SignedRange(0, 2 ** max(left.high, right.high).bit_length() - 1)
    if operation.name in opcodes.SHIFTS:
        amounts = right.cut_to(SignedRange(0, bits - 1))
        if name == "shli":
            return SignedRange.around(*(a << b for a in left for b in amounts))
        if plain or name == "shrsi":
            return SignedRange.around(*(a >> b for a in left for b in amounts))
        return SignedRange(0, (2**bits - 1) >> amounts.low)
    if name in ("divsi", "divui") and right.low >= 0 and (plain or name == "divsi"):
        least = max(right.low, 1)
        return SignedRange(-(max(-left.low, 0) // least), max(left.high, 0) // least)
    if name == "remsi" or (name == "remui" and right.low >= 0):
        most = max(abs(right.low), abs(right.high), 1) - 1
        if plain:
            return SignedRange(0, min(left.high, most))
        return SignedRange(-most if name == "remsi" else 0, most)
    return None

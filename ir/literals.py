"""Attribute values as MLIR spells them."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass

from ttsolve.ir.attributes import Attribute, Dense
from ttsolve.ir.types import F32, I1, I32, OpaqueType, TensorType, Type, is_integer

FLOAT_CODES = {"f16": "<e", "bf16": "<f", "f32": "<f", "f64": "<d", "f8E5M2": "<e"}
MAX_NESTING = 48
"""Of brackets and locations, and of regions too."""

_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")


@dataclass(frozen=True)
class Typed:
    """A number, tuple of numbers or `Dense` to be set with another type than `i32` or `f32`."""

    value: Attribute
    type: Type


UNIT = Typed(True, OpaqueType("unit"))


def quoted(text: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'


def unquote(token: str) -> str:
    """The name or string that a token spells."""
    token = token.removeprefix("@")
    if not token.startswith('"'):
        return token
    return _ESCAPE.sub(_unescaped, token[1:-1].encode()).decode(errors="replace")


def _unescaped(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if len(code) == 2:
        return bytes([int(code, 16)])
    return {b"n": b"\n", b"t": b"\t"}.get(code, code)


def identifier(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w$.]*", name, re.ASCII) else quoted(name)


def entry(name: str, value: Attribute) -> str:
    return identifier(name) if value is UNIT else f"{identifier(name)} = {_attribute(value)}"


def _attribute(value: Attribute) -> str:
    if isinstance(value, bool):
        return literal(value, I1)
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, int | float):
        value = Typed(value, I32 if isinstance(value, int) else F32)
    elif isinstance(value, Dense):
        element = I32 if isinstance(value.values[0], int) else F32
        value = Typed(value, TensorType((len(value.values),), element, None))
    elif isinstance(value, tuple) and all(type(item) is int for item in value):
        value = Typed(value, I32)
    elif isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    elif isinstance(value, dict):
        return f"{{{', '.join(entry(*pair) for pair in value.items())}}}"
    if not isinstance(value, Typed):
        return str(value)
    if isinstance(value.value, tuple):
        items = ", ".join(literal(item, value.type) for item in value.value)
        return f"array<{value.type}{items and ': '}{items}>"
    return f"{literal(value.value, value.type)} : {value.type}"


def literal(value: Attribute, type_: Type) -> str:
    """A number or `Dense` of this type, without the type."""
    if isinstance(value, Dense):
        items = [literal(item, type_.scalar) for item in value.values]
        for size in reversed(type_.shape) if len(items) > 1 else ():
            items = [f"[{', '.join(items[at : at + size])}]" for at in range(0, len(items), size)]
        return f"dense<{items[0]}>"
    if is_integer(type_):
        return str(bool(value)).lower() if type_ == I1 else str(int(value))
    if math.isfinite(value):
        return f"{value:.6e}" if float(f"{value:.6e}") == value else f"{value:.16e}"
    # Only bits can spell these. A float of 8 bits is the upper half of an f16, if it has them.
    if type_.bits == 8 and math.isnan(value):
        return "0x80" if str(type_).endswith("FNUZ") else "0x7F"
    bits = struct.pack(FLOAT_CODES.get(str(type_), "<e"), value)[::-1][: type_.bytes]
    return f"0x{bits.hex().upper()}"

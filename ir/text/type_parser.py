"""Parse types and attributes, under the aliases of one file."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ttsolve.ir import types
from ttsolve.ir.attributes import Attribute, Dense, DialectAttr
from ttsolve.ir.errors import InputError
from ttsolve.ir.literals import FLOAT_CODES, MAX_NESTING, unquote
from ttsolve.ir.text.lexer import END, Tokens
from ttsolve.ir.types import FunctionType, MemDescType, TensorType, Type

MAX_ELEMENTS = 2**31
MAX_EXPANDED_LENGTH = 20_000

_Item = TypeVar("_Item")
_SHAPE = re.compile(r"\s*((?:\d{1,10}x)*)(.*)", re.DOTALL)
_ALLOC_SHAPE = re.compile(r",\s*(\d{1,10}(?:x\d{1,10})*)\s*$")
_ALIAS = re.compile(r'"(?:[^"\\]|\\.)*"|([#!][A-Za-z_][\w$]*)(?![\w$.<])')
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]{1,64}|\d{1,64})")
_BUILTIN_SHAPED = ("tensor<", "vector<", "memref<")


def is_type(token: str) -> bool:
    return token.startswith(("!", *_BUILTIN_SHAPED)) or bool(types.SCALAR_NAME.fullmatch(token))


def listed(tokens: Tokens, closer: str, item: Callable[[Tokens], _Item]) -> list[_Item]:
    """Comma-separated items up to and including `closer`."""
    items = []
    while tokens.peek() != closer:
        items.append(item(tokens))
        if tokens.peek() != closer and not tokens.accept(","):
            raise tokens.expected(f"',' or '{closer or '>'}'")
    if closer != END:
        tokens.next()
    return items


class TypeParser:
    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        self._types: dict[str, Type] = {}
        self._hashed_attrs: dict[str, Attribute] = {}
        self._depth = 0

    def define(self, alias: str, text: str) -> None:
        self.aliases[alias] = self._expanded(text)
        self._types.clear()
        self._hashed_attrs.clear()

    def _expanded(self, text: str) -> str:
        length = len(text)
        for alias in filter(None, _ALIAS.findall(text)):
            if alias not in self.aliases:
                raise InputError(
                    f"the alias {alias} is not defined; the IR must come whole, with the lines "
                    "that begin with `#` above its module"
                )
            length += len(self.aliases[alias])
        if length > MAX_EXPANDED_LENGTH:
            raise InputError(f"a type or layout is longer than {MAX_EXPANDED_LENGTH} characters")
        return _ALIAS.sub(lambda match: self.aliases.get(match[1], match[0]), text)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth >= 2 * MAX_NESTING:
            raise InputError(f"a type or attribute nests deeper than {MAX_NESTING} levels")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def type(self, tokens: Tokens) -> Type:
        if not is_type(tokens.peek()):
            raise tokens.expected("a type")
        return self.spelt_type(tokens.next())

    def types(self, tokens: Tokens) -> tuple[Type, ...]:
        """One type, or any number in parentheses."""
        if tokens.accept("("):
            return tuple(listed(tokens, ")", self.type))
        return (self.type(tokens),)

    def function_type(self, tokens: Tokens) -> FunctionType:
        inputs = self.types(tokens)
        tokens.expect("->")
        return FunctionType(inputs, self.types(tokens))

    def spelt_type(self, token: str) -> Type:
        if token not in self._types:
            with self._nested():
                self._types[token] = self._new_type(self._expanded(token))
        return self._types[token]

    def _new_type(self, text: str) -> Type:
        if match := types.SCALAR_NAME.fullmatch(text):
            width = int(match[1] or match[2] or 64)
            if width == 0:
                raise InputError(f"the type {text} has no bits")
            return types.ScalarType(text, width)
        name, _, inside = text.removesuffix(">").partition("<")
        if name == "tensor":
            return self._tensor(inside)
        if name == "!ttg.memdesc":
            return self._memdesc(inside)
        if name == "!tt.ptr":
            pointee = self.type(tokens := Tokens(inside))
            space = tokens.peek(1) if tokens.peek() == "," and tokens.peek(1) != "1" else ""
            return types.PointerType(pointee, space)
        if name == "!tt.tensordesc":
            wrapped = inside.startswith("tensor<")
            block = self._tensor(inside[len("tensor<") : -1] if wrapped else inside)
            return types.TensorDescType(block, wrapped)
        return types.OpaqueType(text)

    def _shaped(self, inside: str) -> tuple[TensorType, list[Attribute]]:
        match = _SHAPE.match(inside)
        assert match
        shape = tuple(int(size) for size in match[1].split("x")[:-1])
        tokens = Tokens(match[2])
        element = self.type(tokens)
        if element.scalar is not element:
            raise InputError(f"the elements of <{inside[:60]}> have a shape of their own")
        if tokens.peek() != END:
            tokens.expect(",")
        encoding, *rest = listed(tokens, END, self.attribute) or [None]
        if not isinstance(encoding, DialectAttr | None):
            raise InputError(f"expected a layout after the element type in <{inside[:60]}>")
        tensor = TensorType(shape, element, encoding)
        if not 0 < tensor.elements <= MAX_ELEMENTS:
            raise InputError(f"a shape must hold 1 to {MAX_ELEMENTS} elements: {match[1][:-1]}")
        return tensor, rest

    def _tensor(self, inside: str) -> TensorType:
        return self._shaped(inside)[0]

    def _memdesc(self, inside: str) -> MemDescType:
        whole = _ALLOC_SHAPE.search(inside)
        tile, rest = self._shaped(inside[: whole.start()] if whole else inside)
        if not tile.bits:
            raise InputError(f"a buffer cannot hold {str(tile.element)[:60]}, which has no size")
        space = next((item.kind for item in rest if isinstance(item, DialectAttr)), "")
        alloc_shape = tuple(map(int, whole[1].split("x"))) if whole else tile.shape
        return MemDescType(
            tile.shape, tile.element, tile.encoding, space, "mutable" in rest, alloc_shape
        )

    def entry(self, tokens: Tokens) -> tuple[str, Attribute]:
        """`name = value`, or a name alone."""
        if not (tokens.peek()[:1].isalpha() or tokens.peek()[:1] in ('"', "_")):
            raise tokens.expected("an attribute name")
        name = unquote(tokens.next())
        return name, self.attribute(tokens) if tokens.accept("=") else True

    def dictionary(self, tokens: Tokens) -> dict[str, Attribute]:
        tokens.expect("{")
        return dict(listed(tokens, "}", self.entry))

    def attribute(self, tokens: Tokens) -> Attribute:
        token = tokens.peek()
        if token == "(":
            return self.function_type(tokens)
        if token in ("[", "{"):
            with self._nested():
                if token == "{":
                    return self.dictionary(tokens)
                tokens.next()
                return tuple(listed(tokens, "]", self.attribute))
        value = self.literal(tokens.next())
        if tokens.peek() == ":" and is_type(tokens.peek(1)):
            tokens.next()
            return with_type(value, self.type(tokens))
        return value

    def literal(self, token: str) -> Attribute:
        """The attribute that one token spells."""
        if token in ("true", "false"):
            return token == "true"
        if _INTEGER.fullmatch(token):
            return int(token, 16 if "x" in token else 10)
        if token.lstrip("+-")[:1].isdigit():
            return _float(token)
        if token.startswith(('"', "@")):
            return unquote(token)
        if token.startswith("#"):
            return self._hashed(token)
        if token.startswith("dense<"):
            return self._dense(token[len("dense<") : -1])
        if token.startswith("array<"):
            return tuple(listed(Tokens(token[:-1].partition(":")[2]), END, self.attribute))
        if is_type(token):
            return self.spelt_type(token)
        if not (token[0].isalpha() or token[0] in "_<"):
            raise InputError(f"expected an attribute value, found '{token}'")
        return token

    def _hashed(self, token: str) -> Attribute:
        if token in self._hashed_attrs:
            return self._hashed_attrs[token]
        text = self._expanded(token)
        with self._nested():
            if text.startswith("#"):
                kind, _, inside = text[1:].removesuffix(">").partition("<")
                parsed: Attribute = DialectAttr(kind, self._parameters(kind, inside), text)
            else:
                parsed = self.attribute(Tokens(text))
        self._hashed_attrs[token] = parsed
        return parsed

    def _parameters(self, kind: str, inside: str) -> dict[str, Attribute]:
        if not kind.startswith(("tt.", "ttg.", "ttng.")):
            return {"0": inside}
        params: dict[str, Attribute] = {}
        tokens = Tokens(inside)
        while tokens.peek() != END:
            if tokens.peek() == "{":
                params.update(self.dictionary(tokens))
            elif tokens.peek(1) == "=":
                params.update([self.entry(tokens)])
            elif kind == "ttg.padded_shared" and tokens.accept("["):
                params["pads"] = tuple(listed(tokens, "]", self._interval_and_padding))
            else:
                params[str(len(params))] = self.attribute(tokens)
            tokens.accept(",")
        return params

    def _interval_and_padding(self, tokens: Tokens) -> tuple[int, int]:
        interval = self.literal(tokens.next())
        tokens.expect(":")
        return interval, self.literal(tokens.next())

    def _dense(self, inside: str) -> Dense | bytes:
        if inside.startswith('"0x'):
            try:
                return bytes.fromhex(inside[3:-1])
            except ValueError:
                raise InputError("a dense constant is not valid hexadecimal") from None
        words = [word for word in Tokens(inside).texts[:-1] if word not in ("[", "]", ",")]
        values = tuple(self.literal(word) for word in words)
        if not values or not all(isinstance(value, int | float) for value in values):
            raise InputError(f"expected numbers in dense<{inside[:40]}>")
        return Dense(values)


def _float(token: str) -> float:
    try:
        return float(token)
    except ValueError:
        raise InputError(f"the number {token[:20]}... is too long") from None


def with_type(value: Attribute, type_: Type) -> Attribute:
    """Read a literal in the light of its type: floats and long tables may be spelt as bits."""
    if isinstance(value, bytes):
        step = max(type_.bits // 8, 1)
        words = (value[start : start + step] for start in range(0, len(value), step))
        value = Dense(tuple(int.from_bytes(word, "little", signed=True) for word in words))
    if types.is_integer(type_):
        return value
    if isinstance(value, Dense):
        return Dense(tuple(with_type(element, type_.scalar) for element in value.values))
    if isinstance(value, int):
        return _float_from_bits(value % 2**type_.bits, str(type_.scalar))
    return value


def _float_from_bits(bits: int, name: str) -> float:
    bits <<= {"bf16": 16, "f8E5M2": 8}.get(name, 0)  # the upper halves of an f32 and an f16
    code = FLOAT_CODES.get(name)
    if code is None:
        return float("nan") if bits else 0.0
    return float(struct.unpack(code, bits.to_bytes(struct.calcsize(code), "little"))[0])

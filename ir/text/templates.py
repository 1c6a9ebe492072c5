"""While an op is read, turn its text into a template with a hole for all that can change."""

from __future__ import annotations

from functools import lru_cache
from itertools import islice
from typing import Any

from ttsolve.ir.core import Hole, Op, Value
from ttsolve.ir.text.lexer import Tokens
from ttsolve.ir.text.type_parser import is_type
from ttsolve.ir.types import FunctionType

_FARTHEST = 64
"""How many operands without a spelt type an op may have, so that the search stays linear."""
_hole = lru_cache(maxsize=256)(Hole)


class Draft:
    """An op being read, from its name on. Each method marks tokens that were just read."""

    __slots__ = (
        "_cut",
        "_dictionary",
        "_operands",
        "_pieces",
        "_types",
        "op",
        "result_count",
        "tokens",
    )

    def __init__(self, op: Op, tokens: Tokens, result_count: int) -> None:
        self.op, self.tokens, self.result_count = op, tokens, result_count
        self._pieces: list[Any] = []
        self._cut = tokens.starts[tokens.index - 1]
        # Positions in `_pieces`.
        self._dictionary: int | None = None
        self._operands: list[int] = []
        self._types: list[int] = []

    def _add(self, start: int, end: int, hole: Hole) -> int:
        self._pieces += (self.tokens.text[self._cut : start], hole)
        self._cut = end
        return len(self._pieces) - 1

    def _token(self, index: int, kind: str, key: Any) -> int:
        start, text = self.tokens.starts[index], self.tokens.texts[index]
        return self._add(start, start + len(text), Hole(kind, key, text))

    def _end_of(self, index: int) -> int:
        return self.tokens.starts[index] + len(self.tokens.texts[index])

    def operand(self) -> None:
        start, hole = (
            self.tokens.starts[self.tokens.index - 1],
            _hole("operand", len(self._operands)),
        )
        self._operands.append(self._add(start, self.tokens.previous_end, hole))

    def last_token(self, kind: str, key: Any) -> None:
        """The key of a type is the type itself, until `template` finds its value."""
        at = self._token(self.tokens.index - 1, kind, key)
        if kind != "properties":
            self._types.append(at)

    def signature(self, first: int, signature: FunctionType) -> None:
        spelt = (at for at in range(first, self.tokens.index) if is_type(self.tokens.texts[at]))
        for kind, types in ("operand type", signature.inputs), ("result type", signature.results):
            self._types += (self._token(next(spelt), kind, type_) for type_ in types)

    def since(self, first: int, kind: str, key: Any = "", as_read: str | None = None) -> int:
        """From the token numbered `first` on, with the space before it."""
        start, end = self._end_of(first - 1), self.tokens.previous_end
        text = self.tokens.text[start:end] if as_read is None else as_read
        return self._add(start, end, Hole(kind, key, text))

    def word(self, name: str, length: int = 1) -> None:
        """An attribute spelt outside the dictionary. A comma before it goes when it does."""
        first = self.tokens.index - length
        self.since(first - (self.tokens.texts[first - 1] == ","), "word", name)

    def region(self, first: int, args_are_bound: bool) -> None:
        self.since(first, "region", len(self.op.regions), "bound" * args_are_bound)

    def attributes(self, keyword: str, first: int) -> None:
        if self._dictionary is not None:
            self._pieces[self._dictionary] = ""
        self._dictionary = self.since(first, "attributes", keyword, "")

    def may_hold_attributes(self, keyword: str = "") -> None:
        """If no dictionary was seen, this is the place for one."""
        if self._dictionary is None:
            self.attributes(keyword, self.tokens.index)

    def reorder(self, order: list[int]) -> None:
        self.op.operands = [self.op.operands[at] for at in order]
        for position, at in enumerate(order):
            self._pieces[self._operands[at]] = Hole("operand", position)

    def finish(self) -> None:
        self.may_hold_attributes()
        self._pieces.append(self.tokens.text[self._cut : self.tokens.previous_end])

    def template(self) -> tuple[str | Hole, ...]:
        """Each spelt type goes to the first value that has it and has not been given one.

        Operands come first, but results after `->`. A type that no value has stays as text.
        """
        op, pieces = self.op, self._pieces
        operands = [(pieces[at].key, op.operands[pieces[at].key]) for at in self._operands]
        if len(self._types) < {"arith.select": 2, "scf.condition": len(operands)}.get(op.name, 0):
            del operands[:1]  # the condition's type is not spelt
        free = {"operand type": operands, "result type": list(enumerate(op.results))}
        for at in self._types:
            pieces[at] = _claim(pieces[at], free)
        return tuple(filter(None, pieces))


def _claim(spelt: Hole, free: dict[str, list[tuple[int, Value]]]) -> str | Hole:
    for kind in (spelt.kind, *free):
        for at, (index, value) in enumerate(islice(free[kind], _FARTHEST)):
            if value.type is spelt.key or value.type == spelt.key:
                del free[kind][at]
                return _hole(kind, index, spelt.as_read[:1])
    return spelt.as_read

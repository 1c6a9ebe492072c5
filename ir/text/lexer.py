"""Split MLIR text into tokens.

Anything in angle brackets stays one token with the word before it, as does `loc(...)`. Types and
locations make up most of a file and repeat, so they are parsed later, once for each spelling.
"""

from __future__ import annotations

import re

from ttsolve.ir.errors import InputError
from ttsolve.ir.literals import MAX_NESTING

MAX_TOKENS = 2_000_000
END = ""

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_TOKEN = re.compile(
    # What stands in `{-# #-}` is for MLIR's tools, such as the passes of a crash reproducer.
    r"\s*(?://[^\n]*|\{-#(?s:.*?)(?:#-\}|\Z)|("
    r"%[\w$.-]+(?:#\d+)?"
    r"|loc\(#\w+\)|loc\("
    r"|[#!]?[A-Za-z_][\w$.]*<?"
    r"|->|[-+]?(?:0x[0-9a-fA-F]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
    rf"|@?{_STRING}|[@^][\w$.-]+"
    r"|.|\Z))",
    re.ASCII,
)
_PUNCTUATION = frozenset("(){}[]<,:=*?+-|")
_ANGLES = re.compile(rf'{_STRING}|->|>=|[<>"]')
_PARENTHESES = re.compile(rf'{_STRING}|[()"]')


class Tokens:
    """A cursor over the tokens of one text. The last token is `END`."""

    def __init__(self, text: str, first_line: int | None = None) -> None:
        self.text = text
        self.texts: list[str] = []
        self.starts: list[int] = []
        self.index = 0
        self._line, self._counted_to = first_line, 0
        self._scan()

    def _scan(self) -> None:
        text, position = self.text, 0
        for _ in range(MAX_TOKENS):
            match = _TOKEN.match(text, position)
            assert match
            token, start, position = match[1], match.start(1), match.end()
            if token is None:
                continue
            if token[-1:] == "<":
                position = self._closing(_ANGLES, "<", ">", position)
                token = text[start:position]
            elif token == "loc(":
                position = self._closing(_PARENTHESES, "(", ")", position)
                token = text[start:position]
            elif len(token) == 1 and not (token in _PUNCTUATION or _is_word(token)):
                cause = "unterminated string" if token == '"' else f"unexpected character {token!r}"
                raise InputError(cause, line=self._line_at(start))
            self.texts.append(token)
            self.starts.append(start)
            if token == END:
                return
        raise InputError(f"over the limit of {MAX_TOKENS:,} tokens", line=self._line_at(position))

    def _closing(self, brackets: re.Pattern[str], opener: str, closer: str, after: int) -> int:
        depth = 1
        for match in brackets.finditer(self.text, after):
            depth += (match[0] == opener) - (match[0] == closer)
            if depth == 0:
                return match.end()
            if match[0] == '"':
                raise InputError("unterminated string", line=self._line_at(match.start()))
            if depth > MAX_NESTING:
                break
        cause = f"'{opener}' is not closed, or nests deeper than {MAX_NESTING} levels"
        raise InputError(cause, line=self._line_at(after - 1))

    def _line_at(self, position: int) -> int | None:
        """Counts on from the position last asked for, which is never far."""
        if self._line is not None:
            self._line += self.text.count("\n", self._counted_to, position)
            self._line -= self.text.count("\n", position, self._counted_to)
            self._counted_to = position
        return self._line

    @property
    def line(self) -> int | None:
        return self._line_at(self.start) if self.peek() != END else self.previous_line

    @property
    def previous_line(self) -> int | None:
        return self._line_at(self.previous_end)

    @property
    def start(self) -> int:
        return self.starts[self.index]

    @property
    def previous_end(self) -> int:
        return self.starts[self.index - 1] + len(self.texts[self.index - 1]) if self.index else 0

    def begins_line(self) -> bool:
        return "\n" in self.text[self.previous_end : self.start]

    def peek(self, ahead: int = 0) -> str:
        try:
            return self.texts[self.index + ahead]
        except IndexError:
            return END

    def next(self) -> str:
        token = self.texts[self.index]
        if token == END:
            raise self.error("the text ends too early")
        self.index += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.texts[self.index] == token
        self.index += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def expected(self, what: str) -> InputError:
        found = f"'{self.peek()[:40]}'" if self.peek() != END else "the end of the text"
        return self.error(f"expected {what}, found {found}")

    def error(self, cause: str) -> InputError:
        return InputError(cause, line=self.line)


def _is_word(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character == "_")

"""Parse the text of TTIR or TTGIR into modules."""

from __future__ import annotations

import re

from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.binding_syntax import SYNTAXES, read_generic
from ttsolve.ir.text.custom_syntax import read_custom
from ttsolve.ir.text.lexer import Tokens
from ttsolve.ir.text.reader import Reader, Syntax
from ttsolve.ir.text.remarks import remarks_in
from ttsolve.ir.text.verify import verify

_OLD_DIALECT = re.compile(r"triton_(nvidia_)?gpu\.")


def parse_modules(text: str, file: str = "<string>", first_line: int = 1) -> list[Module]:
    """The modules of a text that has no `// -----` in it."""
    try:
        tokens = Tokens(text, first_line)
    except InputError as error:
        raise error.at(file) from None
    _refuse_old_dialect(tokens, file)
    try:
        modules = Reader(tokens, file, _syntax_of).modules()
    except InputError as error:
        raise error.at(file, tokens.previous_line) from None
    remarks = remarks_in(text, first_line)
    for module in modules:
        verify(module.op)
        module.remarks = remarks
    return modules


def parse_module(text: str, file: str = "<string>") -> Module:
    """The module of a text that holds exactly one."""
    modules = parse_modules(text, file)
    if len(modules) != 1:
        raise InputError(f"expected one module, found {len(modules)}", file)
    return modules[0]


def _refuse_old_dialect(tokens: Tokens, file: str) -> None:
    """Its buffers would pass for values of unknown types, and take no memory."""
    for at, token in enumerate(tokens.texts if _OLD_DIALECT.search(tokens.text) else ()):
        is_attribute_name = tokens.peek(at + 1) == "="
        if _OLD_DIALECT.search(token) and not (is_attribute_name or token.startswith("loc(")):
            tokens.index = at
            raise tokens.error(
                "this is the `triton_gpu` dialect of Triton 3.2 and older, which ttsolve does not "
                "read; compile the kernel with Triton 3.4 or later"
            ).at(file)


def _syntax_of(name: str, is_generic: bool) -> Syntax:
    return read_generic if is_generic else SYNTAXES.get(name, read_custom)

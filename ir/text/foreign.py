"""Make IR from another front end, such as XLA, acceptable to a Triton that lacks its dialects."""

from __future__ import annotations

import re

from ttsolve.ir.core import Op, Value
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module

_TRITONS = "tt ttg ttng tti gluon nvg nvws amdg amdgpu arith cf gpu llvm math nvvm rocdl scf ub"
_FOREIGN = re.compile(rf"[#!](?!(?:{'|'.join(_TRITONS.split())})[.<])[A-Za-z_]\w*[.<]")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ALIAS = re.compile(r"[#!][\w$]+")
_FUNC_DIALECT = re.compile(r"(?m)(?:\bfunc\.(?=func |call |return\b)|(?<=\s)(?=return\b(?![\w.])))")


def for_stock_triton(text: str) -> str:
    """Without the attributes whose values belong to other dialects, and with `tt` for `func`."""
    if not (_FOREIGN.search(text) or "func.func" in text):
        return text
    module = parse_modules(text)[0]
    dropped: set[str] = set()

    def is_foreign(spelt: str) -> bool:
        code = _STRING.sub("", spelt)
        return bool(_FOREIGN.search(code)) or not dropped.isdisjoint(_ALIAS.findall(code))

    for name, spelt in list(module.aliases.items()):
        if is_foreign(spelt) and spelt.startswith("loc("):
            module.aliases[name] = "loc(unknown)"
        elif is_foreign(spelt):
            dropped.add(name)
            del module.aliases[name]
    holders: list[Op | Value] = [*module.op.walk(), *module.op.values_inside()]
    for holder in holders:
        for name, spelt in list(holder.spelt_attrs.items()):
            if is_foreign(spelt):
                holder.set_attr(name, None)
    return _FUNC_DIALECT.sub("tt.", print_module(module))

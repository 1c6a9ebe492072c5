"""Print a module as it is now, in text that the Triton it came from can parse.

An op is printed from its template. Without one, it takes the custom syntax written out below,
which all versions share, or else generic syntax.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from ttsolve.ir.core import Hole, Module, Op, Region, Value
from ttsolve.ir.literals import literal
from ttsolve.ir.text import inherent
from ttsolve.ir.text.names import Names
from ttsolve.ir.types import I1, INDEX, UNKNOWN

_INDENT = "  "
_BEFORE_WORD = re.compile(r"[\s,]*(?:\w+\s*=\s*)?")


def print_module(module: Module) -> str:
    aliases = "".join(f"{name} = {text}\n" for name, text in module.aliases.items())
    return f"{aliases}{print_op(module.op)}\n"


def print_op(op: Op) -> str:
    return _Printer(op).op(op)


class _Printer:
    def __init__(self, root: Op) -> None:
        self._names = Names(root)
        self._indent = ""
        self._types: dict[int, str] = {}
        expanded = reversed(list(root.origin.expanded_aliases.items()))
        self._aliases = {text: name for name, text in expanded if text.startswith(("#", "!"))}
        longest_first = map(re.escape, sorted(self._aliases, key=len, reverse=True))
        self._aliased = re.compile(rf"(?:{'|'.join(longest_first) or '(?!)'})(?![\w$.<])")

    def op(self, op: Op) -> str:
        if op.template:
            text = "".join([self._fill(op, piece) for piece in op.template])
        else:
            text = _CUSTOM.get(op.name, _Printer._generic)(self, op)
        results = self._names.defined_by.get(op)
        return f"{f'{results} = ' if results else ''}{text}{op.loc and ' '}{op.loc}"

    def _fill(self, op: Op, hole: str | Hole) -> str:
        if isinstance(hole, str):
            return hole
        kind, key, as_read = hole
        match kind:
            case "operand":
                return self._names[op.operands[key]]
            case "operand type" | "result type":
                text = self._type((op.operands if kind == "operand type" else op.results)[key])
                return text[text.find("<") :] if as_read.startswith("<") else text
            case "attributes":
                return self._attributes(op, key)
            case "properties":
                entries = (self._entry(op, name) for name in key if name in op.spelt_attrs)
                return f"<{{{', '.join(entries)}}}>"
            case "word" if key in op.spelt_attrs:
                return str(_BEFORE_WORD.findall(as_read)[0]) + inherent.bare_word(op, key)
            case "word" if key not in op.attrs:
                return ""
            case "region":
                return self._region(op.regions[key], args_are_bound=bool(as_read))
            case "arguments" if op.regions:
                return f"({self._arguments(op.body.args)})"
            case "returned" if (values := _returned(op)) is not None:
                if tuple(value.type for value in values) != key:
                    return f" -> {self._results(values)}" if values else ""
        return as_read

    def _type(self, value: Value) -> str:
        key = id(value.type)
        if key not in self._types:
            self._types[key] = self._aliased.sub(lambda it: self._aliases[it[0]], str(value.type))
        return self._types[key]

    def _type_list(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._type, values))

    def _results(self, values: Sequence[Value]) -> str:
        return self._type(values[0]) if len(values) == 1 else f"({self._type_list(values)})"

    def _signature(self, inputs: Sequence[Value], results: Sequence[Value]) -> str:
        return f"({self._type_list(inputs)}) -> {self._results(results)}"

    def _uses(self, values: Iterable[Value]) -> str:
        return ", ".join(self._names[value] for value in values)

    def _assignments(self, inner: Sequence[Value], outer: Sequence[Value]) -> str:
        pairs = zip(inner, outer, strict=True)
        return ", ".join(f"{self._names[one]} = {self._names[other]}" for one, other in pairs)

    def _arguments(self, values: Iterable[Value]) -> str:
        def argument(value: Value) -> str:
            attrs = f" {{{', '.join(value.spelt_attrs.values())}}}" if value.spelt_attrs else ""
            return f"{self._names[value]}: {self._type(value)}{attrs}{value.loc and ' '}{value.loc}"

        return ", ".join(map(argument, values))

    def _attributes(self, op: Op, keyword: str = "", but: Sequence[str] = ()) -> str:
        """The dictionary of those that have no other place."""
        if not op.spelt_attrs:
            return ""
        placed = set(but)
        for hole in op.template:
            if isinstance(hole, Hole) and hole.kind in ("word", "properties"):
                placed.update([hole.key] if hole.kind == "word" else hole.key)
        entries = ", ".join(self._entry(op, name) for name in op.spelt_attrs if name not in placed)
        return entries and f"{keyword and ' '}{keyword} {{{entries}}}"

    def _entry(self, op: Op, name: str) -> str:
        if name == "function_type" and (values := _returned(op)) is not None:
            return f"{name} = {self._signature(op.body.args, values)}"
        return inherent.enumerated(op, name) or op.spelt_attrs[name]

    def _region(self, region: Region, args_are_bound: bool = False) -> str:
        indent, lines = self._indent, [" {"]
        self._indent += _INDENT
        for at, block in enumerate(region.blocks):
            if at or (not args_are_bound if block.args else block.label):
                arguments = f"({self._arguments(block.args)})" if block.args else ""
                lines.append(f"{indent}{block.label or '^bb0'}{arguments}:")
            lines += [self._indent + self.op(op) for op in block.ops if not _is_implicit(op)]
        self._indent = indent
        return "\n".join([*lines, indent + "}"])

    def _generic(self, op: Op) -> str:
        regions = f" ({','.join(map(self._region, op.regions))})" if op.regions else ""
        head = f'"{op.name}"({self._uses(op.operands)}){regions}{self._attributes(op)}'
        return f"{head} : {self._signature(op.operands, op.results)}"

    def _constant(self, op: Op) -> str:
        value = literal(op.attrs["value"], op.result.type)
        type_ = "" if op.result.type == I1 else f" : {self._type(op.result)}"
        return f"{op.name}{self._attributes(op, but=['value'])} {value}{type_}"

    def _yield(self, op: Op) -> str:
        values = f" {self._uses(op.operands)} : {self._type_list(op.operands)}"
        return f"{op.name}{self._attributes(op)}{values if op.operands else ''}"

    def _for(self, op: Op) -> str:
        counter, *carried = op.body.args
        start, stop, step = (self._names[value] for value in op.operands[:3])
        text = f"scf.for{' unsigned' if op.attrs.get('unsignedCmp') else ''} "
        text += f"{self._names[counter]} = {start} to {stop} step {step}"
        if carried:
            text += f" iter_args({self._assignments(carried, op.operands[3:])})"
            text += f" -> ({self._type_list(op.results)})"
        text += "" if counter.type == INDEX else f"  : {self._type(counter)}"
        return text + self._region(op.regions[0], True) + self._attributes(op, but=["unsignedCmp"])

    def _if(self, op: Op) -> str:
        results = f" -> ({self._type_list(op.results)})" if op.results else ""
        regions = " else".join(self._region(region) for region in op.regions if region.blocks)
        return f"scf.if {self._uses(op.operands)}{results}{regions}{self._attributes(op)}"

    def _while(self, op: Op) -> str:
        carried = f" ({self._assignments(op.body.args, op.operands)})" if op.operands else ""
        regions = f"{self._region(op.regions[0], True)} do{self._region(op.regions[1])}"
        signature = self._signature(op.body.args, op.results)
        return f"scf.while{carried} : {signature}{regions}{self._attributes(op, 'attributes')}"

    def _warp_specialize(self, op: Op) -> str:
        attrs = self._attributes(op, "attributes", but=["partitionNumWarps"])
        parts = [f"{op.name}({self._uses(op.operands)}){attrs}"]
        parts.append(f"default{self._region(op.regions[0])}")
        captured = op.operands
        for at, region in enumerate(op.regions[1:]):
            captured, warps = region.blocks[0].args, op.attrs["partitionNumWarps"][at]
            head = f"partition{at}({self._arguments(captured)}) num_warps({warps})"
            parts.append(head + self._region(region, True))
        return f"\n{self._indent}".join(parts) + f" : {self._signature(captured, op.results)}"

    def _branch(self, op: Op) -> str:
        parts = [self._uses(op.operands[:1])] if op.name == "cf.cond_br" else []
        for to in op.successors:
            passed = f"({self._uses(to.args)} : {self._type_list(to.block.args)})"
            parts.append(to.block.label + (passed if to.args else ""))
        return f"{op.name} {', '.join(parts)}{self._attributes(op, but=['operandSegmentSizes'])}"


_CUSTOM: dict[str, Callable[[_Printer, Op], str]] = {
    "arith.constant": _Printer._constant,
    "scf.yield": _Printer._yield,
    "scf.for": _Printer._for,
    "scf.if": _Printer._if,
    "scf.while": _Printer._while,
    "ttg.warp_specialize": _Printer._warp_specialize,
    "cf.br": _Printer._branch,
    "cf.cond_br": _Printer._branch,
}


def _is_implicit(op: Op) -> bool:
    bare = op.name == "scf.yield" and not (op.template or op.operands or op.spelt_attrs)
    return bool(bare and op.parent and op.parent.name in ("scf.for", "scf.if"))


def _returned(function: Op) -> list[Value] | None:
    """What a function's body returns, where that tells its result types."""
    ends = (op.operands for op in function.children() if op.name == "tt.return")
    return next((values for values in ends if all(v.type is not UNKNOWN for v in values)), None)

"""The Python that tells Triton what it lacks. It quotes the kernel's source where that is found."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ttsolve.heuristics.axis import AxisInfo
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_text
from ttsolve.ir.locations import Source
from ttsolve.ir.types import pointee
from ttsolve.solver.axis.accesses import Access
from ttsolve.solver.axis.remedies import python_name
from ttsolve.solver.axis.widening import ArgumentFact, Fix, Vector

_SPECIALISED_MULTIPLE = 16
_EXEMPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment")
_FOLDERS_ABOVE = 2
_UNSIGNED = re.compile(r"\bu(int)?\d")
_DESCRIPTOR_PART = re.compile(r"(\w+)\.stride\.\d")
_DESCRIPTOR_ADVICE = (
    "without TMA, Triton forgets what it knows of a descriptor that is an argument: in place of "
    "{}, pass the tensor and call tl.make_tensor_descriptor in the kernel"
)


class KernelSource:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._files: dict[str, tuple[str, ast.Module] | None] = {}

    def _parsed(self, file: str) -> tuple[str, ast.Module] | None:
        """A relative path may be meant from the folder of the IR, or from one just above."""
        if file not in self._files:
            self._files[file] = None
            near = Path(self._function.op.origin.file).absolute().parents
            for folder in (*list(near)[:_FOLDERS_ABOVE], Path()) if file.endswith(".py") else ():
                try:
                    text = read_text(folder / file) if (folder / file).is_file() else ""
                    tree = ast.parse(text)
                except (InputError, OSError, SyntaxError, ValueError, RecursionError):
                    continue
                if text:
                    self._files[file] = text, tree
                    break
        return self._files[file]

    def _quoted(self, node: ast.AST, file: str) -> str:
        parsed = self._parsed(file)
        return (parsed and ast.get_source_segment(parsed[0], node)) or ast.unparse(node)

    def _definition(self) -> ast.FunctionDef | None:
        """`None` too if the file has changed so that the kernel is no longer at its line."""
        place = self._function.op.source
        parsed = self._parsed(place.file)
        for node in ast.walk(parsed[1]) if parsed else ():
            if isinstance(node, ast.FunctionDef) and self._function.name.startswith(node.name):
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if first <= place.line <= node.lineno:
                    return node
        return None

    def for_needs(self, needs: Sequence[ArgumentFact]) -> tuple[Fix, ...]:
        definition, place = self._definition(), self._function.op.source
        names = (python_name(argument) or "" for argument in self._function.args)
        descriptors = {part[1] for part in map(_DESCRIPTOR_PART.match, names) if part}
        lowered = {need.argument.partition(".")[0] for need in needs} & descriptors
        needs = [need for need in needs if need.argument.partition(".")[0] not in lowered]
        fixes = [Fix(place, _DESCRIPTOR_ADVICE.format(", ".join(sorted(lowered))))] * bool(lowered)
        if definition:
            fixes += self._edits(definition, [n for n in needs if _is_in(definition, n)], place)
            needs = [need for need in needs if not _is_in(definition, need)]
        fixes += (
            Fix(place, _in_words(self._told_apart(x))) for x in needs if not self._can_round(x)
        )
        return (*fixes, *_rounding([need for need in needs if self._can_round(need)], place))

    def _namesakes(self, need: ArgumentFact) -> list[int]:
        """Triton 3.6 gives each member of a tuple the tuple's name."""
        return [each.index for each in self._function.args if python_name(each) == need.argument]

    def _told_apart(self, need: ArgumentFact) -> ArgumentFact:
        namesakes = self._namesakes(need)
        if len(namesakes) < 2:
            return need
        which = f"{namesakes.index(need.position) + 1} of the {len(namesakes)} in the IR"
        return need._replace(argument=f"{need.argument} (member {which})")

    def _can_round(self, need: ArgumentFact) -> bool:
        is_number = not pointee(self._function.args[need.position].type)
        return bool(need.multiple_of and is_number and self._is_a_parameter(need))

    def _is_a_parameter(self, need: ArgumentFact) -> bool:
        definition = self._definition()
        nodes = ast.walk(definition) if definition else ()
        indexed = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Subscript)}
        name = need.argument
        return name.isidentifier() and len(self._namesakes(need)) < 2 and name not in indexed

    def _edits(
        self, definition: ast.FunctionDef, needs: Sequence[ArgumentFact], place: Source
    ) -> Iterator[Fix]:
        parameters, freed = _parameters(definition), set()
        # An argument that is 1 matters to the first list only.
        wanted = {
            _EXEMPTIONS[0]: [n for n in needs if n.equals or self._is_noticed(n)],
            _EXEMPTIONS[1]: [n for n in needs if self._is_noticed(n)],
        }
        calls = (each for each in definition.decorator_list if isinstance(each, ast.Call))
        for keyword in (k for call in calls for k in call.keywords if k.arg in wanted):
            names = {need.argument for need in wanted[keyword.arg or ""]}
            at = Source(place.file, keyword.lineno)
            try:
                entries = list(ast.literal_eval(keyword.value))
                listed = [list(parameters)[e] if isinstance(e, int) else e for e in entries]
            except (ValueError, TypeError, IndexError):
                freed |= names
                if names:
                    yield Fix(at, f"keep {', '.join(sorted(names))} out of {keyword.arg}")
                continue
            if dropped := [name for name in listed if name in names]:
                freed.update(dropped)
                kept = [e for e, name in zip(entries, listed, strict=True) if name not in names]
                advice = f"let Triton specialise {', '.join(dropped)}"
                yield Fix(at, advice, (f"{keyword.arg}={kept}",), self._quoted(keyword, at.file))
        casts = []
        for need in (need for need in needs if need.equals):
            name, bits = need.argument, self._function.args[need.position].type.bits
            if annotation := (parameter := parameters[name]).annotation:
                freed.add(name)
                at = Source(place.file, parameter.lineno)
                yield Fix(at, "drop the annotation", (name,), self._quoted(parameter, at.file))
                sign = "u" * bool(_UNSIGNED.search(ast.unparse(annotation)))
                casts.append(f"{name} = tl.cast({name}, tl.{sign}int{bits})")
            elif name in freed:  # a cast would cut a value that Triton passes in 64 bits
                casts.append(f"{name} = {name} + tl.cast(0, tl.int32)")
        if casts:
            yield Fix(place, "first in the kernel, so that a constant keeps its type", tuple(casts))
        rest = [need for need in needs if need.argument not in freed]
        for need in rest:
            # Triton looked at this one when it compiled, so rounding it would change the results.
            if not self._can_round(need) or self._is_noticed(need):
                yield Fix(place, _in_words(self._told_apart(need), is_specialised=True))
        rounded = [need for need in rest if self._can_round(need) and not self._is_noticed(need)]
        yield from _rounding(rounded, place)

    def _is_noticed(self, need: ArgumentFact) -> bool:
        """Whether Triton's own specialisation is the way to get this multiple across."""
        is_pointer = pointee(self._function.args[need.position].type) is not None
        return bool(need.multiple_of) and (is_pointer or need.multiple_of == _SPECIALISED_MULTIPLE)

    def for_call(self, access: Access, vector: Vector, lacking: Sequence[Value]) -> Fix:
        """Hints on the address and the mask of a load or store, as far as they are `lacking`."""
        op, pointer, mask = access
        name = "store" if op.name == "tt.store" else "load"
        call = self._call(op.source, name) if self._definition() else None
        slots = ["pointer", *["value"] * (name == "store"), "mask"]
        given = dict(zip(slots, call.args, strict=False)) if call else {}
        given |= {k.arg: k.value for k in call.keywords if k.arg in slots} if call else {}
        if call and not ("pointer" in given and (not mask or "mask" in given)):
            call, given = None, {}
        texts = {slot: ast.unparse(node) for slot, node in given.items()}
        texts = texts or {slot: slot.upper() for slot in slots}
        partners = {"mask": texts["pointer"], "pointer": texts.get("mask" if mask else "value")}
        for slot, value in (("pointer", pointer), ("mask", mask)):
            if value and value in lacking:
                source = _unspread(value)
                if source.op and source.op.name == "tt.expand_dims" and partners[slot]:
                    # Its rank in Python may be lower, and a hint has one figure for each axis.
                    texts[slot] = f"tl.broadcast({texts[slot]}, {partners[slot]})[0]"
                texts[slot] = hinted(texts[slot], vector.rests_on(access)[value])
        if not call:
            listed = ", ".join(texts[slot] for slot in slots if mask or slot != "mask")
            advice = "hint the address and the mask, which stand here in capitals"
            return Fix(op.source, advice, (f"tl.{name}({listed}, ...)",))
        new = {given[slot]: text for slot, text in texts.items()}
        arguments = [new.get(each) or ast.unparse(each) for each in call.args]
        arguments += (f"{k.arg}={new.get(k.value) or ast.unparse(k.value)}" for k in call.keywords)
        code = f"{ast.unparse(call.func)}({', '.join(arguments)})"
        what = " and the ".join("address" if v is pointer else "mask" for v in lacking)
        at = Source(op.source.file, call.lineno)
        return Fix(at, f"hint the {what}", (code,), self._quoted(call, at.file))

    def _call(self, place: Source, name: str) -> ast.Call | None:
        """Triton names the start of a call, counted from 1, or before 3.9 a place inside it."""
        parsed, at = self._parsed(place.file), (place.line, place.column)
        calls = [
            node
            for node in (ast.walk(parsed[1]) if parsed else ())
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name
            if (node.lineno, node.col_offset) <= at <= (node.end_lineno, node.end_col_offset)
            if all(keyword.arg for keyword in node.keywords)
        ]
        if len(calls) > 1:
            calls = [call for call in calls if (call.lineno, call.col_offset + 1) == at]
        return calls[0] if calls else None


def at_definition(value: Value, op: Op, info: AxisInfo) -> Fix:
    name = python_name(value) or value.name
    return Fix(op.source, f"after this sets {name}", (f"{name} = {hinted(name, info)}",))


def hinted(text: str, info: AxisInfo) -> str:
    def spelt(figures: tuple[int, ...]) -> str:
        return str(list(figures) if info.rank > 1 else figures[0])

    if max(info.contiguity) == 1:
        return f"tl.max_constancy({text}, {spelt(info.constancy)})"
    aligned = f"tl.multiple_of({text}, {spelt(info.divisibility)})"
    return f"tl.max_contiguous({aligned}, {spelt(info.contiguity)})"


def _unspread(value: Value) -> Value:
    while value.op and value.op.name in ("tt.broadcast", "ttg.convert_layout", "arith.andi"):
        # The pipeliner joins its own condition to a mask.
        tensors = [v for v in value.op.operands if not (v.op and v.op.name == "tt.splat")]
        if len(tensors) != 1:
            break
        value = tensors[0]
    return value


def _parameters(definition: ast.FunctionDef) -> dict[str, ast.arg]:
    listed = definition.args
    return {each.arg: each for each in (*listed.posonlyargs, *listed.args, *listed.kwonlyargs)}


def _is_in(definition: ast.FunctionDef, need: ArgumentFact) -> bool:
    return need.argument in _parameters(definition)


def _rounding(needs: Sequence[ArgumentFact], place: Source) -> list[Fix]:
    code = tuple(f"{name} = {name} // {n} * {n}" for name, _, _, n in needs)
    advice = "first in the kernel, if that holds at every launch (tl.assume has no such effect)"
    return [Fix(place, advice, code)] if code else []


def _in_words(need: ArgumentFact, is_specialised: bool = False) -> str:
    name = need.argument
    fact = f"{name} = 1" if need.equals else f"a multiple of {_SPECIALISED_MULTIPLE} for {name}"
    if need.multiple_of and need.multiple_of > _SPECIALISED_MULTIPLE:
        return f"round {name} down to a multiple of {need.multiple_of}, if it always is one"
    if is_specialised:
        return f"launch with {fact}, which Triton notices by itself"
    annotation = f"drop its annotation (`{name}: int`) and " if need.equals else ""
    return f"launch with {fact}, {annotation}keep it out of do_not_specialize"

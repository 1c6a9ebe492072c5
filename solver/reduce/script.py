"""A Python script in which a reduced false claim makes a load or a store go wrong on a GPU.

Its kernel is the reduced test in Triton's language, with an access that rests on the claim.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from ttsolve.encodings.axis.terms import signed
from ttsolve.heuristics.axis.info import hints_of
from ttsolve.ir.analysis.program.slices import Slice
from ttsolve.ir.analysis.program.statements import extents, step_of
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Block, Op, Value
from ttsolve.ir.types import is_integer, pointee
from ttsolve.solver.axis.accesses import WIDEST_BYTES
from ttsolve.solver.axis.concrete import Excluded, whole
from ttsolve.solver.axis.interpreter import Run, Skip
from ttsolve.solver.axis.undefined import Cell
from ttsolve.solver.axis.witness import statements_of
from ttsolve.solver.reduce.claims import Shown, used_by_a_vector

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "//", "rem": "%", "and": "&", "or": "|"}
_INFIX |= {"xor": "^", "shl": "<<", "shr": ">>", "eq": "==", "ne": "!="}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_HINTS = {"contiguity": "max_contiguous", "divisibility": "multiple_of"}
_HINTS["constancy"] = "max_constancy"
_ONE_WARP = 32 * WIDEST_BYTES
"""With this many bytes, each thread of one warp has a whole vector."""
_MOST_BYTES, _MOST_STEPS, _MOST_ELEMENTS = 2**28, 20_000, 2**16
_MODULUS = 127
_SCRIPT = """\
{heading}
# On a GPU this should {outcome}. It passes under TRITON_INTERPRET=1.

import triton
import triton.language as tl


@triton.jit(do_not_specialize={arguments})
def kernel({parameters}):
{body}


ARGUMENTS = {numbers}

if __name__ == "__main__":
    import torch

    device = "cpu" if triton.knobs.runtime.interpret else "cuda"
    table = (torch.arange({low}, {high}, device=device) % {modulus}).to(torch.int8)[{base}:]
    out = torch.zeros({size}, dtype=torch.int8, device=device)
    kernel[(1,)](table, out, *ARGUMENTS, num_warps=1)
    got, want = out[{start}:{stop}].tolist(), {want}
    print(f"got  {{got}}\\nwant {{want}}")
    assert got == want
"""


class NoScript(Exception):
    """The message says why."""


def gpu_script(shown: Shown, heading: Sequence[str]) -> str:
    """Raises `NoScript`."""
    value, breach = shown.op.result, shown.refuted.breach
    statement, shape = breach.statement, list(extents(value.type))
    if statement not in used_by_a_vector(statements_of(shown.claim, value.type)):
        raise NoScript("no vector of 16 bytes would rest on what is false")
    seen = _sightings(shown)
    visit = next(n for n, cell in enumerate(seen) if cell.breach_of(statement) is not None)
    axis, corner = statement.axis, list(seen[visit].breach_of(statement) or ())
    lanes = whole(seen[visit].array, value.type)[(*corner[:axis], slice(None), *corner[axis + 1 :])]
    corner[axis] -= corner[axis] % (statement.amount if statement.name != "divisibility" else 1)
    group = [int(n) for n in lanes[corner[axis] : corner[axis] + statement.amount]]
    writer = _KernelWriter(shown.op)
    for each in shown.op.function.values_inside():
        writer.name(each)
    offsets = f"tl.expand_dims({writer.name(value)}, 0)" if value.type.shape else writer.name(value)
    if statement.name == "divisibility" and statement.group == 1:
        # Each element starts a run of its own.
        offsets = f"tl.expand_dims({offsets}, -1)" if value.type.shape else offsets
        offsets += f" + tl.arange(0, {WIDEST_BYTES})"
        axis, group = len(shape), [group[0] + n for n in range(WIDEST_BYTES)]
        shape, corner = [*shape, WIDEST_BYTES], [*corner, 0]
    strides, size = _strides(shape, axis), max(prod(shape), _ONE_WARP)
    group = group[: shape[axis] - corner[axis]]
    rows = f"tl.arange(0, {size // prod(shape)})[:{', None' * len(shape)}]"
    places = [f"{rows} * {prod(shape)}"]
    for position, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        index = ", ".join(":" if n == position else "None" for n in range(-1, len(shape)))
        places.append(f"tl.arange(0, {length})[{index}]" + f" * {stride}" * (stride > 1))
    if statement.name == "constancy":
        first = group[0] & 1 if value.type.bits == 1 else group[0]
        access = f"tl.store(out + at, 1, mask={offsets} == {first})"
        want, reached = [int(n == group[0]) for n in group], [0]
    else:
        access = f"tl.store(out + at, tl.load(table + ({offsets} + {rows} * {WIDEST_BYTES})))"
        want = [n % _MODULUS for n in group]
        reached = [0, *(int(end) for cell in seen for end in (cell.array.min(), cell.array.max()))]
    low, high = min(reached) & -WIDEST_BYTES, max(reached) + (1 + _ONE_WARP) * WIDEST_BYTES
    if high - low > _MOST_BYTES or size > _MOST_ELEMENTS:
        raise NoScript("its witness needs too large a buffer")
    uses = [f"at = {' + '.join(places)}", access, *[f"out += {size}"] * (len(seen) > 1)]
    function = shown.op.function
    arguments = [writer.name(each) for each in function.body.args]
    start = visit * size + sum(n * stride for n, stride in zip(corner, strides, strict=True))
    return _SCRIPT.format(
        heading="\n".join(f"# {' '.join(line.split())}" for line in heading),
        outcome='fail with "misaligned address"' if statement.name == "divisibility" else "fail",
        arguments=arguments,
        parameters=", ".join(["table", "out", *arguments]),
        body="\n".join(f"    {line}" for line in writer.function(function.body, uses)),
        numbers=[shown.witness.args.get(each.name, 0) for each in function.body.args],
        **{"low": low, "high": high, "base": -low, "modulus": _MODULUS, "size": size * len(seen)},
        **{"start": start, "stop": start + len(want), "want": want},
    )


def _strides(shape: Sequence[int], fastest: int) -> list[int]:
    order = sorted(range(len(shape)), key=lambda axis: (axis != fastest, -axis))
    return [prod(shape[n] for n in order[: order.index(axis)]) for axis in range(len(shape))]


def _sightings(shown: Shown) -> list[Cell]:
    """Each value that the claim is about, in the order of the witness's run."""
    target, seen = shown.refuted.breach.cell.value, list[Cell]()

    def watch(cell: Cell) -> None:
        seen.extend([cell.alone()] * (cell.value is target))

    run = Run(Slice(shown.prover.slicer, target), shown.refuted.inputs, watch, skips=Skip.NOTHING)
    try:
        if run.finish(_MOST_STEPS):
            return seen
    except Excluded:
        pass
    raise NoScript("the run of its witness is too long")


class _KernelWriter:
    """Integers are signed in Python, and are cast for the ops that read them as unsigned.

    A scalar pointer becomes a number of bytes.
    """

    def __init__(self, claimed: Op) -> None:
        self._claimed, self._names = claimed, dict[Value, str]()

    def name(self, value: Value) -> str:
        is_address = pointee(value.type) and not value.type.shape
        if not (is_address or (is_integer(value.type) and value.type.bits in (1, 8, 16, 32, 64))):
            raise NoScript(f"{value.name} is not one of Triton's integers")
        return self._names.setdefault(value, f"v{len(self._names)}")

    def function(self, body: Block, uses: Sequence[str]) -> Iterator[str]:
        if len(body.region.blocks) > 1 or any(each.type.shape for each in body.args):
            raise NoScript("the test has tensors for arguments, or an early return")
        for argument in body.args:
            name, known = self.name(argument), hints_of(argument.attrs, 1)
            rounding = (f" // {n} * {n}" for n in known.get("divisibility", ()))
            yield f"{name} = {name}.to(tl.int{argument.type.bits}){''.join(rounding)}"
        yield from self._block(body, uses)

    def _block(self, block: Block, uses: Sequence[str]) -> Iterator[str]:
        for op in block.ops[:-1]:
            if op.name == "scf.for" and not op.attrs.get("unsignedCmp"):
                yield from self._loop(op, uses)
                continue
            text = self._expression(op, [*map(self.name, op.operands)])
            for field, figures in hints_of(op.attrs, len(extents(op.result.type))).items():
                text = f"tl.{_HINTS[field]}({text}, {list(figures)})"
            yield f"{self.name(op.result)} = {text}"
            yield from uses if op is self._claimed else ()

    def _loop(self, op: Op, uses: Sequence[str]) -> Iterator[str]:
        counter, *carried = map(self.name, op.body.args)
        self._names |= zip(op.results, carried, strict=True)

        def assigning(values: Sequence[Value]) -> list[str]:
            return [f"{', '.join(carried)} = {', '.join(map(self.name, values))}"] * bool(values)

        yield from assigning(op.operands[3:])
        yield f"for {counter} in range({', '.join(map(self.name, op.operands[:3]))}):"
        body = [*self._block(op.body, uses), *assigning(op.body.terminator.operands)]
        yield from (f"    {line}" for line in body or ["pass"])

    def _expression(self, op: Op, operands: list[str]) -> str:
        name = op.attrs.get("predicate") or op.name.partition(".")[2]
        if len(op.results) != 1 or op.regions or op.attrs.get("overflowFlags"):
            raise NoScript(f"{op.name} is not written as Python")
        shape, bits = list(op.result.type.shape), op.result.type.bits
        is_unsigned = name.endswith("ui") or (op.name == "arith.cmpi" and name[0] == "u")
        if is_unsigned and (width := op.operands[0].type.bits) > 1:
            operands = [f"{each}.to(tl.uint{width})" for each in operands]
        stem = name[-2:] if op.name == "arith.cmpi" else name.removesuffix("i")[:3]
        literal = op.attrs.get("value")
        numbers = literal.values if isinstance(literal, Dense) else (literal,)
        if op.name.startswith("arith.") and stem in _INFIX:
            text = f" {_INFIX[stem]} ".join(operands)
        elif op.name.startswith("arith.") and stem in ("min", "max"):
            text = f"tl.{stem}imum({', '.join(operands)})"
        elif name in ("extsi", "extui", "trunci") and 1 not in (bits, op.operands[0].type.bits):
            return f"{operands[0]}.to(tl.int{bits})"
        elif name == "addptr":
            return f"{operands[0]} + {operands[1]}.to(tl.int64) * {step_of(op.result.type)}"
        elif name == "constant" and len(numbers) == 1:
            number = int(numbers[0] or 0) % 2**bits
            return f"tl.full({shape}, {signed(number, bits) if bits > 1 else number}, tl.int{bits})"
        elif name in _SPELLINGS:
            return _SPELLINGS[name].format(*operands, shape=shape, **op.attrs)
        else:
            raise NoScript(f"{op.name} is not written as Python")
        return f"({text}).to(tl.int{bits})" if is_unsigned and bits > 1 else text


_SPELLINGS = {
    "make_range": "tl.arange({start}, {end})",
    "splat": "tl.broadcast_to({}, {shape})",
    "broadcast": "tl.broadcast_to({}, {shape})",
    "expand_dims": "tl.expand_dims({}, {axis})",
    "trans": "tl.permute({}, {order})",
    "select": "tl.where({}, {}, {})",
    "unrealized_conversion_cast": "{}",
}

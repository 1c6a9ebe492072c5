"""Read the installed compiler's own axis-info claims.

No wheel has a printer for them, but the coalescing pass logs the claim on the pointer of each
load. So each value of interest is cast to a pointer, which keeps its claim, and loaded.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ttsolve.compiler import child
from ttsolve.heuristics.axis.info import FIELDS, AxisInfo
from ttsolve.ir import ops
from ttsolve.ir.analysis.program.statements import extents
from ttsolve.ir.core import Block, Hole, Module, Op, Region, Value
from ttsolve.ir.target import WARP_SIZE, Target, threads_per_warp
from ttsolve.ir.text.printer import print_module
from ttsolve.ir.types import MemDescType, PointerType, ScalarType, TensorType, Type, is_integer

_LOG_SWITCH = "TRITON_LLVM_DEBUG_ONLY"
_LOGGED = re.compile(
    r"ttsolve\.probe = (\d+)[^\n]*\n[^\n]*axis info of pointer: contiguity = \[(.*?)\], "
    r"divisibility = \[(.*?)\], constancy = \[(.*?)\], constant_value = (-?\d+)?"
)
_ANY_TARGET = Target.cuda(80)
_COALESCED = ops.LOADS | ops.ATOMICS
_CAST = "builtin.unrealized_conversion_cast"


def read_claims(module: Module, values: Sequence[Value]) -> dict[Value, AxisInfo]:
    """What the installed Triton claims about these values. Raises `TritonFailed`."""
    target = Target.of(module.op)
    target = target if target and target.is_amd else _ANY_TARGET  # for its dialects
    _, log = child.call_with_output(_coalesce, _Probed(module, values).text, target)
    claims = {}
    for number, *figures, constant in _LOGGED.findall(log):
        contiguity, divisibility, constancy = (tuple(map(int, f.split(","))) for f in figures)
        known = int(constant) if constant else None
        claims[values[int(number)]] = AxisInfo(contiguity, divisibility, constancy, known)
    if len(claims) < len(set(values)):
        raise child.TritonFailed("this build of Triton does not log its axis info")
    return claims


def _coalesce(text: str, target: Target) -> None:
    from triton._C.libtriton import passes as triton_passes

    from ttsolve.compiler.passes import Backend, Pass, run

    module = Backend(target, {}).parse(text)
    try:
        os.environ[_LOG_SWITCH] = "tritongpu-coalesce"
        run([Pass("add_coalesce", triton_passes.ttgpuir.add_coalesce, ())], module)
    finally:
        # LLVM keeps logging until it is given another topic.
        os.environ[_LOG_SWITCH] = "nothing"
        run([], Backend(_ANY_TARGET, {}).parse("module {}"))
        del os.environ[_LOG_SWITCH]


class _Probed:
    """The text of a module with probes at the end of the blocks that define the values."""

    def __init__(self, module: Module, values: Sequence[Value]) -> None:
        self._numbers = {value: number for number, value in enumerate(values)}
        self._serial = 0
        casts = (
            op.operands[0]
            for op in module.op.walk()
            if op.name in ("tt.bitcast", _CAST) and op.operands
        )
        self._floats_matter = any(map(_is_float, (*values, *casts)))
        root = self._copy(module.op)
        defaults = {"ttg.num-warps": 4, "ttg.num-ctas": 1, "ttg.threads-per-warp": WARP_SIZE}
        root.template = ("module", Hole("attributes", "attributes"), Hole("region", 0))
        for name, number in defaults.items():
            root.spelt_attrs.setdefault(name, f'"{name}" = {number} : i32')
        self.text = print_module(Module(root, module.aliases))

    def _copy(self, op: Op) -> Op:
        regions = [Region(op, list(map(self._copy_block, one.blocks))) for one in op.regions]
        return replace(op, regions=regions, spelt_attrs=dict(op.spelt_attrs))

    def _copy_block(self, block: Block) -> Block:
        def spelt(lines: Iterator[str]) -> list[Op]:
            return [Op("", block.region.op.origin, 0, template=(line,)) for line in lines]

        body = []
        for op in block.ops:
            if self._is_idle(op):
                used = (v for v in op.results if not all(map(self._is_idle, v.users)))
                body += spelt(f"{value.name} = ub.poison : {value.type}" for value in used)
            elif op.name in _COALESCED and _lacks_layout(op):
                body += spelt(self._stand_in(op))
            else:
                body.append(self._copy(op) if op.regions else op)
        defined = (*block.args, *(result for op in block.ops for result in op.results))
        if probed := [value for value in defined if value in self._numbers]:
            body[-1:-1] = spelt(self._probes(probed, block.terminator))
        return replace(block, ops=body)

    def _is_idle(self, op: Op) -> bool:
        """Whether no claim rests on an op. Each line of the log costs time for each op kept."""
        steers = op.regions or op.name == "tt.call" or (op.block and op is op.block.terminator)
        if steers or len(op.results) > 1:
            return False
        return not any(
            _is_number(v) and (self._floats_matter or not _is_float(v)) for v in op.results
        )

    def _name(self) -> str:
        self._serial += 1
        return f"%ttsolve{self._serial}"

    def _probes(self, values: Sequence[Value], place: Op) -> Iterator[str]:
        """A loop carries the casts: for any other pointer, the pass logs every pair of loads."""
        types = [_laid_out((1,) * len(extents(v.type)), "!tt.ptr<i8>", place) for v in values]
        casts, carried = ([self._name() for _ in values] for _ in range(2))
        for value, cast, type_ in zip(values, casts, types, strict=True):
            yield f"{cast} = {_CAST} {value.name} : {value.type} to {type_}"
        start, bound = self._name(), self._name()
        yield f"{start} = tt.get_program_id x : i32"
        yield f"{bound} = tt.get_num_programs x : i32"
        yield f"{self._name()}:{len(values)} = scf.for {self._name()} = {start} to {bound}"
        starts = ", ".join(f"{arg} = {cast}" for arg, cast in zip(carried, casts, strict=True))
        yield f"step {bound} iter_args({starts}) -> ({', '.join(types)}) : i32 {{"
        for value, arg, type_ in zip(values, carried, types, strict=True):
            yield f"tt.load {arg} {{ttsolve.probe = {self._numbers[value]}}} : {type_}"
        yield f"scf.yield {', '.join(carried)} : {', '.join(types)} }}"

    def _stand_in(self, op: Op) -> Iterator[str]:
        """The pass crashes on an access without a layout, so that is spelt another way."""
        result = op.result
        hints = [text for name, text in op.spelt_attrs.items() if name[3:] in FIELDS]
        if op.name != "tt.load":
            attrs = ", ".join(['constraints = "", packed_element = 1 : i32, pure = false', *hints])
            yield f'{result.name} = tt.elementwise_inline_asm "" {{{attrs}}} -> {result.type}'
            return
        names = [self._name() for _ in op.operands]
        for name, operand in zip(names, op.operands, strict=True):
            yield f"{name} = {_CAST} {operand.name} : {operand.type} to {_like(operand.type, op)}"
        loaded, pointers = self._name(), _like(op.operands[0].type, op)
        yield f"{loaded} = tt.load {', '.join(names)} {{{', '.join(hints)}}} : {pointers}"
        yield f"{result.name} = {_CAST} {loaded} : {_like(result.type, op)} to {result.type}"


def _is_number(value: Value) -> bool:
    return isinstance(value.type.scalar, ScalarType | PointerType) and not isinstance(
        value.type, MemDescType
    )


def _is_float(value: Value) -> bool:
    return isinstance(value.type.scalar, ScalarType) and not is_integer(value.type)


def _lacks_layout(op: Op) -> bool:
    tensors = [v.type for v in (*op.operands, *op.results) if isinstance(v.type, TensorType)]
    block_pointer = op.name == "tt.load" and not op.operands[0].type.shape
    return any(not tensor.encoding for tensor in tensors) and not block_pointer


def _like(type_: Type, place: Op) -> str:
    return _laid_out(type_.shape, str(type_.scalar), place)


def _laid_out(shape: Sequence[int], element: str, place: Op) -> str:
    def first(number: int) -> list[int]:
        return [number] + [1] * (len(shape) - 1)

    lanes = threads_per_warp(place)
    return (
        f"tensor<{'x'.join(map(str, shape))}x{element}, #ttg.blocked<{{sizePerThread = {first(1)}, "
        f"threadsPerWarp = {first(lanes)}, warpsPerCTA = {first(place.num_warps)}, "
        f"order = {list(range(len(shape)))}}}>>"
    )

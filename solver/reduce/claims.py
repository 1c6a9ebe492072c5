"""From a false axis-info claim in a kernel to a lit test of a few ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.flow import sources_of
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.ir import ops
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.analysis.program.graph import Unsupported
from ttsolve.ir.analysis.program.statements import Property
from ttsolve.ir.core import Module, Op, Value
from ttsolve.ir.literals import UNIT, identifier
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder, clone
from ttsolve.ir.rewrite.retyping import map_types
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.ir.types import TensorType
from ttsolve.solver.axis.accesses import WIDEST_BYTES, ops_of
from ttsolve.solver.axis.premises import promised
from ttsolve.solver.axis.prover import Prover, Refuted
from ttsolve.solver.axis.witness import Witness, cause_of, statements_of, witness_of
from ttsolve.solver.budget import Budget
from ttsolve.solver.reduce import shrinking
from ttsolve.solver.reduce.shrinking import KEPT, Change, changed, comment, shrink
from ttsolve.solver.status import Limit

RUN = "RUN: triton-opt %s -test-print-alignment -verify-diagnostics=only-expected -o /dev/null"
_SMALL = 25
"""Ops. Above this, tensors too may become arguments."""
_DEEPEST = 60
_LIMIT = Limit(1, deterministic=True)
_VALUES_SHOWN = 16

ClaimsOf = Callable[[Module], AxisClaims]


class Shown(NamedTuple):
    """A module with a refutation of the claim on the result of its one kept op."""

    module: Module
    claim: AxisInfo
    refuted: Refuted
    prover: Prover

    @property
    def op(self) -> Op:
        return kept_op(self.module)

    @property
    def witness(self) -> Witness:
        return witness_of(self.refuted, self.prover.program)


@dataclass(frozen=True)
class SoughtFault:
    """What a smaller module must still show."""

    function: str
    claims_of: ClaimsOf
    overflow_only: bool
    kind: str | None
    """That of the cause. `None` for a claim that a user made, and that no rule follows from."""
    within_a_vector: bool = False

    def shown_by(self, module: Module) -> Shown | None:
        if not any(KEPT in op.attrs for op in module.op.walk()):
            return None
        value, claims = kept_op(module).result, self.claims_of(module)
        claim = claims.of(value)
        statements = statements_of(claim, value.type)
        statements = [*used_by_a_vector(statements)] if self.within_a_vector else statements
        try:
            program = flatten(module.function(self.function), lambda v: promised(v, claims))
        except (Unsupported, StopIteration):
            return None
        prover = Prover(program, copies := program.copies.get(value, []))
        for copy in copies:
            if self.overflow_only:
                verdict = prover.judge(copy, statements, Budget(_LIMIT))
            else:
                verdict = prover.decide(copy, statements, Budget(_LIMIT), no_overflow=True)
            if isinstance(verdict, Refuted) and verdict.overflow_only == self.overflow_only:
                cause = cause_of(verdict, program, claims)
                if self.kind in (None, cause and cause.kind):
                    return Shown(module, claim, verdict, prover)
        return None


def used_by_a_vector(statements: Sequence[Property]) -> Iterator[Property]:
    """What an access to bytes would rest on, if it had this value as its offset or in its mask."""
    for each in statements:
        width = min(each.amount, WIDEST_BYTES)
        if each.name == "divisibility" and each.group > 1:
            width = min(width, each.group)
            yield from (Property("contiguity", each.axis, width), Property(*each[:2], width, width))
        elif each.name in ("divisibility", "constancy"):
            yield each._replace(amount=width)


def kept_op(module: Module) -> Op:
    return next(op for op in module.op.walk() if KEPT in op.attrs)


def reduce_claim(module: Module, value: Value, fault: SoughtFault) -> Shown | None:
    """`None` if the fault is not found again at this value."""
    whole = _marked(module, value)
    if not fault.kind:
        # The claim does not change with the code, so any edit that it depends on would refute it.
        tried = [_erasing_all_but_premises]
        sliced = shrink(changed(whole) or whole, lambda each: bool(fault.shown_by(each)), tried)
        return fault.shown_by(sliced)
    starts = [_straight_line(whole, fault), changed(whole, _erase_effects), changed(whole)]
    for sought in (replace(fault, within_a_vector=not fault.overflow_only), fault):
        if start := next(filter(sought.shown_by, filter(None, starts)), None):
            return sought.shown_by(_smallest(start, sought))
    return None


def _folds(module: Module) -> bool:
    """Whether Triton would drop the kept op before it claims anything, as in `select c, x, x`."""
    op = kept_op(module)
    return len(set(op.operands)) < len(op.operands) and op.name not in ("arith.addi", "arith.muli")


def _smallest(module: Module, fault: SoughtFault) -> Module:
    def shows(candidate: Module) -> bool:
        return bool(fault.shown_by(candidate)) and _folds(candidate) <= _folds(module)

    # Scalars make a witness that can be read, and a kernel that can be launched.
    scalars = shrinking.cutting(fault.claims_of, lambda value: not value.type.shape)
    tried = [shrinking.erasing, shrinking.bypassing, scalars, shrinking.inlining]
    tried.append(shrinking.dropping_attributes)
    module = shrink(module, shows, tried)
    if (plain := changed(module, _drop_layouts)) and shows(plain):
        module = shrink(plain, shows, tried)
    if shrinking.op_count(module) > _SMALL:
        module = shrink(module, shows, [shrinking.cutting(fault.claims_of, bool), *tried])
    return module


def _marked(module: Module, value: Value) -> Module:
    """A remark is about the one result of an op. A cast gives any other value such an op."""
    copies: dict[Value, Value] = {}
    copy, value = Module(clone(module.op, copies), module.aliases), copies[value]
    op = value.op
    if not (op and len(op.results) == 1 and not op.regions):
        cast = f"%seen = builtin.unrealized_conversion_cast %0 : {value.type} to {value.type}"
        op = Builder.at_end(value.home).spell(cast, value)
    op.set_attr(KEPT, UNIT)
    return copy


def _straight_line(module: Module, fault: SoughtFault) -> Module | None:
    """The arithmetic that leads to the kept op, out of its loops, calls and partitions."""
    claims, old = fault.claims_of(module), module.function(fault.function)
    sources = sources_of(old, ops_of(old))
    line = parse_module(f"module {{ tt.func public @{identifier(old.name)}() {{ tt.return }} }}")
    function = line.functions[0]
    builder, copies = Builder.at_end(function.op.body), dict[Value, Value]()

    def copy_of(value: Value, depth: int) -> Value:
        op, is_near = value.op, depth < _DEEPEST
        if value in copies:
            return copies[value]
        is_plain = op and not op.regions and op.name not in (*ops.LOADS, "ub.poison")
        if op and (not depth or (is_near and is_plain and opcodes.is_modelled(op))):
            for operand in op.operands:
                copy_of(operand, depth + 1)
            builder.clone(op, copies)
        elif is_near and value.type.shape and value in sources:
            copies[value] = copy_of(sources[value][0], depth + 1)
        else:
            copies[value] = shrinking.argument_like(value, claims.of(value), function)
        return copies[value]

    copy_of(kept_op(module).result, 0)
    return changed(line, _drop_layouts)


def _drop_layouts(module: Module) -> None:
    for op in [op for op in module.op.walk() if op.name.startswith(("ttg.", "ttng.", "gluon."))]:
        if op.name not in opcodes.COPIES or KEPT in op.attrs:
            raise ValueError(f"{op.name} needs its layouts")
        edits.replace_uses(op.result, op.operands[0])
        edits.erase(op)
    map_types(module.op, lambda t: replace(t, encoding=None) if isinstance(t, TensorType) else t)
    for name in [*module.attrs]:
        module.op.set_attr(name, None)


def _erase_effects(module: Module) -> None:
    plain = (op for op in module.op.walk() if not (op.results or op.regions))
    edits.erase(*(op for op in plain if op.name not in ops.TERMINATORS))


def _erasing_all_but_premises(module: Module, op: Op) -> Iterator[Change]:
    if all(inner.name != opcodes.ASSUME for inner in op.walk()):
        yield from shrinking.erasing(module, op)


def lit_test(shown: Shown, heading: Sequence[str]) -> str:
    """The remark is the false claim, so Triton passes the test for as long as it has the fault."""
    position = [*shown.module.op.walk()].index(shown.op)
    plain = Module(clone(shown.module.op), shown.module.aliases)
    kept_op(plain).set_attr(KEPT, None)
    text, claim, witness = print_module(plain), shown.claim, shown.witness
    at = [*parse_module(text).op.walk()][position].line - 1
    figures = [f"{name} = {list(getattr(claim, name))}" for name in FIELDS]
    figures += [f"constant_value = {claim.constant}"] * (witness.field == "constant")
    lines = text.splitlines(keepends=True)
    indent = lines[at][: -len(lines[at].lstrip())]
    lines.insert(at, indent + comment(f"expected-remark @below {{{{{', '.join(figures)}}}}}"))
    return comment(RUN, "", *heading, *_told(shown)) + "\n" + "".join(lines)


def _told(shown: Shown) -> Iterator[str]:
    witness, name = shown.witness, shown.op.result.name
    along = f" along axis {witness.axis}" * (len(witness.index) > 1)
    overflow = ", after a signed overflow" * shown.refuted.overflow_only
    yield f"The {witness.field} of {name}{along} in the remark below is false{overflow}."
    inputs = ", ".join(f"{key} = {n}" for key, n in (witness.args | witness.others).items())
    for loop in (op for op in shown.module.op.walk() if op.regions and op.body.args):
        inputs = inputs.replace(f"at {loop.source} =", f"over {loop.body.args[0].name} =")
    start = max(witness.index[witness.axis] - _VALUES_SHOWN // 2, 0) & -4
    values, window = witness.values[start : start + _VALUES_SHOWN], [*map(str, witness.index)]
    window[witness.axis] = f"{start}:{start + len(values)}"
    yield f"Witness: {inputs or 'any input'}"
    yield f"gives {name}[{', '.join(window)}] = {list(values)}"

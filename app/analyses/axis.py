"""Prove or refute the axis-info claims on the pointers and masks of a kernel."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from ttsolve.analyses.proposed_rules import read_rules
from ttsolve.analyses.widening import Widenings
from ttsolve.compiler import installed
from ttsolve.heuristics.axis import AxisClaims, AxisInfo, infer_axis_info
from ttsolve.heuristics.axis.dataflow import JOIN
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.heuristics.axis.remarks import REMARKS, remarked_claims
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Unsupported
from ttsolve.ir.analysis.program.statements import extents
from ttsolve.ir.core import Function, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import make_folder, write_whole
from ttsolve.ir.types import MemDescType, is_integer, pointee
from ttsolve.options import Options
from ttsolve.solver.axis.accesses import Access, accesses_of, ops_of
from ttsolve.solver.axis.remedies import is_part_of_a_statement, python_name
from ttsolve.solver.axis.results import AxisResult, RuleEffect
from ttsolve.solver.axis.rule_effects import effects_of_rules
from ttsolve.solver.axis.verify import Verifier, unknown
from ttsolve.solver.budget import Budget
from ttsolve.solver.warps.exchanges import unordered_access

__all__ = ["AxisResult", "analyze_axis", "parse_claim"]

_SHARE_OF_ONE_CLAIM = 0.5
_CANNOT_ERR = opcodes.MOVES | opcodes.COPIES | {"arith.constant", "tt.make_range", "tt.addptr"}


def analyze_axis(kernel: Kernel, options: Options) -> AxisResult:
    proposed = read_rules(options.rule) if options.rule else None
    by_rules = partial(infer_axis_info, rules=kernel.rules, proposed=proposed)
    result = _checked(kernel.addressed, options, by_rules(kernel.addressed.module))
    present = {JOIN, *(op.name for op in kernel.addressed.module.op.walk())}
    if unused := [name for name in proposed or () if name not in present]:
        note = f"the rule for {', '.join(unused)} was not used: no op has that name"
        result = replace(result, notes=(*result.notes, note))
    if options.reduce:
        from ttsolve.analyses.reducing import write_reduced

        return replace(
            result,
            reduced=write_reduced(kernel, result, by_rules, Path(options.reduce), bool(proposed)),
        )
    return result


def _checked(kernel: Kernel, options: Options, by_rules: AxisClaims) -> AxisResult:
    accesses, values = accesses_of(kernel.function), _values_of(kernel.function)
    chosen = _chosen(kernel, options, accesses, values)
    remarks = {} if options.rule else remarked_claims(kernel.module, by_rules)
    remarks = {v: remarks[v] for v in (chosen if options.value else values) if v in remarks}
    notes: tuple[str, ...] = ()
    if options.rule:
        claims, claimed_by = by_rules, f"rules {kernel.rules} with {options.rule}"
    else:
        claims, claimed_by, notes = _claims(
            kernel, by_rules, [v for v in chosen if v not in remarks], values
        )
    if remarks:
        claimed_by = f"{claimed_by} and {REMARKS}" if set(chosen) - set(remarks) else REMARKS
        chosen = [*dict.fromkeys([*chosen, *remarks])]
        claims = replace(claims, known={**claims.known, **remarks})
    targets = {value: claims.of(value) for value in chosen}
    if options.claim:
        given, claimed_by = parse_claim(options.claim), "--claim"
        targets = {value: _fitted(given, value) for value in chosen}
    try:
        verifier = Verifier(
            kernel.function, claims, accesses, targets, bool(options.value), remarks
        )
    except Unsupported as reason:
        undecided = (unknown(v, claim, accesses, str(reason)) for v, claim in targets.items())
        return AxisResult(tuple(undecided), claimed_by, notes=notes)
    budget = Budget(options.limit, solver_time_only=True)
    premises = verifier.check_premises(budget.part(0.2))
    share = _SHARE_OF_ONE_CLAIM if len(targets) > 1 else 1
    results = {value: verifier.check(value, budget.part(share)) for value in targets}
    if any(result.fault for result in results.values()):
        # One fault often breaks many claims, and its witness may have come too late for some.
        for value in [value for value, result in results.items() if result.verdict == "unknown"]:
            results[value] = verifier.check(value, budget.part(share))
    extra = [] if options.value else [*verifier.check_equal_groups([*results.values()], budget)]
    truth = {}
    for value in targets if options.strongest or options.value else ():
        if found := verifier.strongest(value, Budget(options.limit, solver_time_only=True)):
            truth[value] = found[0]
            results[value] = replace(
                results[value], strongest=found[0], strongest_is_exact=found[1]
            )
    wider = Widenings(kernel, claims)

    def is_true(value: Value, info: AxisInfo) -> bool:
        other = Verifier(kernel.function, claims, [], {value: info})
        return other.check(value, budget.part(share)).verdict == "proved"

    by_hints = [*wider.by_hints(truth, is_true)]
    is_asked = not (options.value or options.rule)
    by_facts, doubts = wider.by_facts(options, kernel.launched_with) if is_asked else ([], [])
    reached = {(each.op, each.source): each.possible for each in by_hints}
    by_facts = [each for each in by_facts if each.possible > reached.get((each.op, each.source), 0)]
    if by_facts and (access := unordered_access(kernel.function)):  # threads get other elements
        verb = "overwrites" if effects.writes_global(access) else "reads"
        apart = f"{access.source} {verb} nothing that another thread stores"
        by_facts = [replace(each, provided=(*each.provided, apart)) for each in by_facts]
    needs = wider.needs_of_all(by_facts, options)
    if options.smtlib:
        _export(verifier, chosen, Path(options.smtlib), kernel)
    in_order = sorted([*results.values(), *extra], key=lambda result: result.line)
    return AxisResult(
        tuple(in_order),
        claimed_by,
        tuple(premises),
        tuple(dict.fromkeys([*by_facts, *by_hints])),
        (*notes, *doubts),
        wider.source.for_needs(needs) if needs else (),
        _rule_effects(kernel, options, claims) if options.rule else None,
    )


def _rule_effects(kernel: Kernel, options: Options, new: AxisClaims) -> tuple[RuleEffect, ...]:
    old, budget = (
        infer_axis_info(kernel.module, kernel.rules),
        Budget(options.limit, solver_time_only=True),
    )
    return tuple(effects_of_rules(kernel.function, accesses_of(kernel.function), old, new, budget))


def parse_claim(text: str) -> dict[str, tuple[int, ...]]:
    """The fields that the JSON of `--claim` gives."""
    example = '{"contiguity": [4], "divisibility": [16], "constancy": [1]}'
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    if not (isinstance(document, dict) and document and set(document) <= set(FIELDS)):
        raise InputError(f"a claim is JSON such as {example}")
    fields = {name: tuple(n) if isinstance(n, list) else (n,) for name, n in document.items()}
    for name, figures in fields.items():
        if not all(type(n) is int and n > 0 and n.bit_count() == 1 for n in figures):
            raise InputError(f"the {name} of a claim must be a power of two for each axis")
    return fields


def _fitted(fields: dict[str, tuple[int, ...]], value: Value) -> AxisInfo:
    shape = extents(value.type)
    for name, figures in fields.items():
        if len(figures) != len(shape):
            raise InputError(
                f"{value.name} needs {len(shape)} figures of {name}, one for each axis"
            )
        if name != "divisibility" and any(n > size for n, size in zip(figures, shape, strict=True)):
            raise InputError(f"the {name} of {value.name} cannot exceed its shape {list(shape)}")
    return replace(AxisInfo.nothing(value.type), **fields)  # type: ignore[arg-type]


def _values_of(function: Function) -> list[Value]:
    values = list(function.args)
    for op in ops_of(function):
        values += op.results
        values += (a for region in op.regions for block in region.blocks for a in block.args)
        if op.block and op is op.block.ops[0] and op.parent and op.parent.name == "tt.func":
            values += op.block.args
    return [value for value in dict.fromkeys(values) if value.type.bits and not _is_buffer(value)]


def _is_buffer(value: Value) -> bool:
    return isinstance(value.type, MemDescType)


def _chosen(
    kernel: Kernel, options: Options, accesses: list[Access], values: list[Value]
) -> list[Value]:
    """A kernel without accesses is a test of the rules, so all of its integers are checked."""
    if options.value:
        everywhere = [v for function in kernel.module.functions for v in _values_of(function)]
        spelt = "%" + options.value.removeprefix("%")
        in_ir = [value for value in everywhere if value.name == spelt]
        alike = (value for value in everywhere if python_name(value) == spelt[1:])
        in_python = [value for value in alike if not is_part_of_a_statement(value)]
        named = in_ir or in_python if options.value == spelt else in_python or in_ir
        if not named:
            raise InputError(f"no integer, float or pointer is called {spelt}")
        return [value for value in values if value in named]
    if accesses:
        return list(
            dict.fromkeys(v for access in accesses for v in access[1:] if isinstance(v, Value))
        )
    if any(
        op.name in ops.DESCRIPTOR_LOADS | ops.DESCRIPTOR_STORES or op.name.startswith("ttng.")
        for op in ops_of(kernel.function)
    ):
        return []
    return [v for v in values if v.op and (is_integer(v.type) or pointee(v.type))]


def _claims(
    kernel: Kernel, by_rules: AxisClaims, chosen: list[Value], values: list[Value]
) -> tuple[AxisClaims, str, tuple[str, ...]]:
    if not (kernel.build and chosen):
        return by_rules, f"rules {kernel.rules}", ()
    from ttsolve.compiler.axis_probe import read_claims
    from ttsolve.compiler.child import TritonFailed

    # A probe costs time, so the values between are asked only if Triton differs somewhere.
    telling = [
        v
        for v in values
        if v.op and v.type.shape and is_integer(v.type) and v.op.name not in _CANNOT_ERR
    ]
    try:
        asked = read_claims(kernel.module, list(dict.fromkeys(chosen + telling)))
        if any(claim.axes != by_rules.of(value).axes for value, claim in asked.items()):
            asked = read_claims(kernel.module, values)
    except TritonFailed as failure:
        note = f"the installed Triton could not be asked for its claims: {failure}"
        return by_rules, f"rules {kernel.rules}", (note,)
    # From 3.9 a probe loses the constant, so where the figures agree the copied claim is kept.
    differing = {v: claim for v, claim in asked.items() if claim.axes != by_rules.of(v).axes}
    return (
        replace(by_rules, known={**by_rules.known, **differing}),
        f"Triton {installed.triton_version()}",
        (),
    )


def _export(verifier: Verifier, values: list[Value], folder: Path, kernel: Kernel) -> None:
    make_folder(folder)
    for value in values:
        for script in verifier.queries(value):
            # Kernels of one name abound, so the text tells their files apart.
            stem = re.sub(r"[^\w.]+", "_", f"{kernel.name[:100]}.{value.name[1:50]}")
            name = f"{stem}.{zlib.crc32(script.encode()):08x}.smt2"
            write_whole(folder / name, f"; unsat: the claim on {stem} holds\n{script}")

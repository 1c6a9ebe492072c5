"""Axis info in the terminal: a count, then each fault with its witness and its remedy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ttsolve.heuristics.axis.info import FIELDS, AxisInfo

if TYPE_CHECKING:
    from ttsolve.solver.axis.audit import RuleAudit
    from ttsolve.solver.axis.results import AxisFault, AxisResult, ClaimResult, RuleEffect
    from ttsolve.solver.axis.widening import Fix, Widening
    from ttsolve.solver.axis.witness import Witness

_INDENT = 9
_FAULTS_SHOWN = 3
_VALUES_SHOWN = 8
_TRIGGERS = {
    "ordinary": "",
    "negative intermediate": ", if a value computed from the inputs is negative",
    "negative input": ", only if an input is negative",
    "overflow": ", only after a signed overflow",
}
_EFFECTS = {
    "access": "a vector access rests on it: misaligned or wrong addresses",
    "values": "Triton may compute one element for a whole group: wrong values",
    "none": "no access is as wide as it is because of this",
}


def render(result: AxisResult, verbose: bool) -> Iterator[RenderableType]:
    whose = Text(f" (claims of {result.claimed_by})" if result.claims else "", "dim")
    yield Text.assemble(("axis".ljust(_INDENT), "bold"), summary(result), whose)
    for depth, line in _details(result, verbose):
        yield Padding(line, (0, 0, 0, _INDENT + 2 * depth), expand=False)


def summary(result: AxisResult) -> Text:
    if not result.claims:
        return Text("no pointer or mask to check", "dim")
    counts = {
        ("proved", "green"): sum(claim.verdict == "proved" for claim in result.claims),
        ("false", "bold red"): len(result.faults),
        ("false only after a signed overflow", ""): sum(c.overflow_only for c in result.claims),
        ("undecided", "yellow"): len(result.undecided),
        ("could be wider", "cyan"): len(result.widenings),
    }
    parts = [Text(f"{count} {what}", style) for (what, style), count in counts.items() if count]
    return Text(", ").join(parts)


def _details(result: AxisResult, verbose: bool) -> Iterator[tuple[int, Text]]:
    yield from ((0, Text(f"note: {note}", "yellow")) for note in result.notes)
    alone = len(result.claims) == 1
    shown = [*result.faults, *(c for c in result.claims if c.overflow_only and (verbose or alone))]
    by_cause: dict[object, list[ClaimResult]] = {}
    for claim in shown:
        cause = claim.fault and claim.fault.cause
        by_cause.setdefault((cause.kind, cause.source) if cause else claim.value, []).append(claim)
    groups = list(by_cause.values())
    for group in groups if verbose else groups[:_FAULTS_SHOWN]:
        if group[0].fault:
            yield from fault_lines(group, group[0].fault)
    if len(groups) > _FAULTS_SHOWN and not verbose:
        yield 0, Text(f"{len(groups) - _FAULTS_SHOWN} more faults: see --verbose", "dim")
    for reason, count in Counter(claim.reason for claim in result.undecided).items():
        yield 0, Text(f"undecided ({count}): {reason}", "yellow")
    for note in result.premises:
        example = f": {_inputs(note.witness)} breaks it" if note.witness else ""
        style = {"contradiction": "bold red", "undecided": "yellow"}.get(note.kind, "dim")
        yield 0, Text(f"{note.sources[0]}: {note.message}{example}", style)
    for effect in result.rule_effects or ():
        yield 0, _effect_line(effect)
    for test in result.reduced or ():
        files = " and ".join(
            filter(None, (test.file and f"{test.file} ({test.ops} ops)", test.script))
        )
        told = "; ".join(filter(None, (files and f"wrote {files}", test.note)))
        yield 0, Text(f"{test.source}: {test.kind}: {told}")
    asked = [claim for claim in result.claims if claim.strongest]
    if asked and not (alone or result.widenings):
        yield 0, Text("no access could be wider", "dim")
    for claim in result.claims if verbose or alone else ():
        yield 0, claim_line(claim)


def fault_lines(group: Sequence[ClaimResult], fault: AxisFault) -> Iterator[tuple[int, Text]]:
    first, cause, witness = group[0], fault.cause, fault.witness
    harmful = fault.effect != "none" and fault.trigger != "overflow"
    if cause:
        wrong = _figures(cause.claim, cause.false_fields)
        headline = f"{cause.source}: {cause.kind}: {wrong} of {cause.value} ({cause.op}) is false"
    else:
        headline = f"{first.source}: {_figures(first.claim, fault.false_fields)} is false"
    yield 0, Text(headline + _TRIGGERS[fault.trigger], "red" if harmful else "yellow")
    yield 1, Text(f"{_inputs(witness)} gives {first.value}{_elements(witness)}")
    uses = dict.fromkeys(f"{u.role} of {u.op} at {u.source}" for claim in group for u in claim.uses)
    if uses:
        more = f" and {len(uses) - 1} more" if len(uses) > 1 else ""
        yield 1, Text(f"reaches the {next(iter(uses))}{more}; {_EFFECTS[fault.effect]}")
    else:
        yield 1, Text("no load, store or mask depends on it")
    if fault.remedy:
        proviso = ", if nothing overflows" if fault.remedy_barring_overflow else ""
        yield 1, Text.assemble(f"proved true{proviso}, given ", ("; ".join(fault.remedy), "bold"))


def _effect_line(each: RuleEffect) -> Text:
    verb = "may widen" if each.effect == "undecided" else each.effect
    text = (
        f"{each.source}: the rule {verb} {each.op}: {each.width} to {each.proposed_width} elements"
    )
    text += ", right if nothing overflows" * each.barring_overflow
    text += f"; wrong for {_inputs(each.witness)}" if each.witness else ""
    return Text(text, {"breaks": "red", "widens": "green"}.get(each.effect, "yellow"))


def _elements(witness: Witness) -> str:
    """Those around the first that is wrong."""
    start = max(witness.index[witness.axis] - _VALUES_SHOWN // 2, 0) & -4
    values = witness.values[start : start + _VALUES_SHOWN]
    listed = ", ".join(str(n) if n < 2**32 else hex(n) for n in values)
    window = [str(n) for n in witness.index]
    window[witness.axis] = f"{start}:{start + len(values)}"
    return f"[{', '.join(window)}] = [{listed}]" if len(witness.values) > 1 else f" = {listed}"


def render_widenings(result: AxisResult) -> Iterator[RenderableType]:
    """Shown before all else, since no schedule makes up for a narrow load."""
    lines = [line for each in result.widenings for line in widening_lines(each, not each.needs)]
    lines += (line for fix in result.fixes for line in _fix_lines(fix, 0))
    table = Table.grid()
    table.add_column(width=_INDENT, style="bold")
    table.add_column(overflow="fold")
    for position, (depth, line) in enumerate(lines):
        table.add_row("" if position else "wider", Padding(line, (0, 0, 0, 2 * depth)))
    yield from [table] if lines else ()


def widening_lines(each: Widening, with_fixes: bool = True) -> Iterator[tuple[int, Text]]:
    now, then = (width * each.element_bytes for width in (each.width, each.possible))
    gain = ", enough to be pipelined" if each.unblocks_pipelining else ""
    headline = f"{each.source}: {each.op} moves {now} B at a time and could move {then}{gain}"
    yield 0, Text(headline, "cyan")
    if each.needs:
        facts = " and ".join(
            f"{need.argument} is {need.equals or f'a multiple of {need.multiple_of}'}"
            for need in each.needs
        )
        provisos = [", if nothing overflows"] * each.barring_overflow
        provisos += [f", given {'; '.join(each.provided)}"] * bool(each.provided)
        asked = f"{each.confirmed_by} confirms" if each.confirmed_by else "by Triton's copied rules"
        yield 1, Text.assemble(f"if {facts}", (f" (proved{''.join(provisos)}; {asked})", "dim"))
    for fix in each.fixes if with_fixes else ():
        yield from _fix_lines(fix, 1)


def _fix_lines(fix: Fix, depth: int) -> Iterator[tuple[int, Text]]:
    old = f"; for `{' '.join(fix.replaces.split())}` write" if fix.replaces else ""
    yield depth, Text(f"{fix.source}: {fix.advice}{old}{':' * bool(fix.code)}")
    yield from ((depth + 1, Text(line, "bold")) for line in fix.code)


def claim_line(claim: ClaimResult) -> Text:
    text = f"{claim.value} at {claim.source}: {_figures(claim.claim, FIELDS)}: {claim.verdict}"
    if claim.strongest:
        least = "" if claim.strongest_is_exact else " at least"
        text += f"\n  strongest:{least} {_figures(claim.strongest, FIELDS)}"
    return Text(text)


def _figures(info: AxisInfo, fields: Sequence[str]) -> str:
    def spelt(number: int) -> str:
        large = number > 2**16 and number.bit_count() == 1
        return f"2^{number.bit_length() - 1}" if large else str(number)

    return ", ".join(
        f"{name} [{', '.join(map(spelt, getattr(info, name)))}]"
        if name in FIELDS
        else f"the value {info.constant}"
        for name in fields
    )


def _inputs(witness: Witness) -> str:
    """Zeros are the plainest inputs and the most frequent, so they are summed up."""
    named = {witness.labels[name]: number for name, number in witness.args.items()}
    inputs = named | witness.others
    listed = [f"{name} = {_brief(n)}" for name, n in inputs.items() if n or len(inputs) < 4]
    if len(listed) > 12:
        return ", ".join([*listed[:12], "... (see --json)"])
    if len(listed) < len(inputs):
        listed.append("all else 0" if listed else "all inputs 0")
    return ", ".join(listed) or "any input"


def _brief(numbers: int | list[int]) -> str:
    if isinstance(numbers, int) or len(numbers) <= 2 * _VALUES_SHOWN:
        return str(numbers)
    return f"[{', '.join(map(str, numbers[:_VALUES_SHOWN]))}, ..., {numbers[-1]}]"


def render_audit_summary(audits: Sequence[RuleAudit], whose: str) -> Iterator[RenderableType]:
    counts = Counter(audit.verdict for audit in audits)
    undecided = f", and {counts['unknown']} undecided" * bool(counts["unknown"])
    yield Text(f"{counts['unsound']} of {len(audits)} rules of {whose} are unsound{undecided}")
    yield Text('"Sound" holds for every input, within these bounds:', "dim")
    for bound in dict.fromkeys(bound for audit in audits for bound in audit.bounds):
        everywhere = all(bound in audit.bounds for audit in audits)
        scope = "" if everywhere else "for integer ops and tt.addptr: "
        yield Padding(Text(scope + bound, "dim"), (0, 0, 0, 2), expand=False)


def render_audit(audit: RuleAudit, verbose: bool) -> Iterator[RenderableType]:
    style = {"sound": "green", "unsound": "bold red"}.get(audit.verdict, "yellow")
    cases = f"  {audit.cases} cases" + f", {audit.undecided} undecided" * bool(audit.undecided)
    yield Text.assemble(audit.rule.ljust(18), (audit.verdict, style), (cases, "dim"))
    for field, example in audit.counterexamples.items():
        spelling = example.ir.partition("%v = ")[2].partition("\n")[0]
        lines = [f"%v = {spelling}"]
        for name, info in zip("abc", example.operands, strict=False):
            known = [each for each in FIELDS if max(getattr(info, each)) > 1]
            said = _figures(info, known if info.constant is None else ["constant"])
            lines.append(f"  %{name} has {said or 'no known property'}")
        lines.append(f"  the rule claims {_figures(example.claim, [field])}")
        lines.append(f"  but {_inputs(example.witness)} gives %v{_elements(example.witness)}")
        if example.overflow_only:
            lines.append("  (only where a run has overflowed)")
        lines += example.ir.splitlines() if verbose else []
        yield from (Text(f"  {line}") for line in lines)

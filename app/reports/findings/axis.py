"""False claims, each with its witness and its remedy; and accesses that could be wider."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING

from ttsolve.heuristics.axis.info import FIELDS, AxisInfo
from ttsolve.reports.findings.finding import FIX, WHY, KernelFinding, Statement, Topic, under
from ttsolve.reports.words import counted

if TYPE_CHECKING:
    from ttsolve.ir.locations import Source
    from ttsolve.solver.axis.results import (
        AxisFault,
        AxisResult,
        ClaimResult,
        PremiseNote,
        ReducedTest,
        RuleEffect,
    )
    from ttsolve.solver.axis.widening import Fix, Widening
    from ttsolve.solver.axis.witness import Witness

_ACCESSES_SHOWN = 3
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
_TOPICS_OF_A_RULE = {"breaks": Topic.FAULT, "widens": Topic.WIDER, "undecided": Topic.UNDECIDED}


def findings(result: AxisResult | None) -> Iterator[KernelFinding]:
    if result is None:
        return
    yield from map(_of_a_rule, result.rule_effects or ())
    yield from false_claims(result.faults, result.reduced or ())
    yield from _other_tests(result)
    if needy := [each for each in result.widenings if each.needs]:
        yield _wider(needy, result.fixes)
    yield from (_wider([each], each.fixes) for each in result.widenings if not each.needs)
    for reason, count in Counter(claim.reason for claim in result.undecided).items():
        headline = f"{counted(count, 'alignment claim')}: {reason}"
        yield KernelFinding(Topic.UNDECIDED, "axis", headline)
    for note in result.premises:
        if topic := {"contradiction": Topic.FAULT, "undecided": Topic.UNDECIDED}.get(note.kind):
            yield KernelFinding(topic, "axis", premise_in_words(note), source=note.sources[0])


def notes(result: AxisResult | None) -> Iterator[str]:
    return iter(result.notes if result else ())


def _other_tests(result: AxisResult) -> Iterator[KernelFinding]:
    """Of what is no finding otherwise: a ring's fault, or a claim that needs an overflow."""
    told, rare = set(map(_origin, result.faults)), set(map(_origin, result.claims))
    for test in result.reduced or ():
        if (origin := (test.kind, test.source)) not in told:
            topic = Topic.FALSE_CLAIM if origin in rare else Topic.FAULT
            headline = f"{test.source}: {test.kind}" + _TRIGGERS["overflow"] * (origin in rare)
            yield KernelFinding(topic, "axis", headline, tuple(_files(test)), test.source)


def _origin(claim: ClaimResult) -> tuple[str, Source]:
    """As a reduced test names it."""
    cause = claim.fault and claim.fault.cause
    return (cause.kind, cause.source) if cause else ("false claim", claim.source)


def _files(test: ReducedTest) -> Iterator[Statement]:
    """As code, which is never broken over lines."""
    for label, file in (("test", test.file), ("script", test.script)):
        if file:
            yield Statement(file, label, is_code=True)
    if test.note:
        yield Statement(test.note, "" if test.file else "no test")


def _of_a_rule(each: RuleEffect) -> KernelFinding:
    verb = "may widen" if each.effect == "undecided" else each.effect
    text = f"{each.source}: the rule {verb} {each.op}"
    text += f": {each.width} to {each.proposed_width} elements"
    text += ", right if nothing overflows" * each.barring_overflow
    text += f"; wrong for {inputs_in_words(each.witness)}" if each.witness else ""
    topic = _TOPICS_OF_A_RULE.get(each.effect, Topic.MAYBE)
    return KernelFinding(topic, "axis", text, source=each.source, weight=inf)


def premise_in_words(note: PremiseNote) -> str:
    example = f": {inputs_in_words(note.witness)} breaks it" if note.witness else ""
    return f"{note.sources[0]}: {note.message}{example}"


def false_claims(
    claims: Iterable[ClaimResult], tests: Sequence[ReducedTest] = ()
) -> Iterator[KernelFinding]:
    """One finding for all the claims that one op makes false."""
    by_cause: dict[object, list[ClaimResult]] = {}
    for claim in claims:
        cause = claim.fault and claim.fault.cause
        by_cause.setdefault((cause.kind, cause.source) if cause else claim.value, []).append(claim)
    for group in by_cause.values():
        if fault := group[0].fault:
            own = (test for test in tests if (test.kind, test.source) == _origin(group[0]))
            yield _false(group, fault, [line for test in own for line in _files(test)])


def _false(
    group: Sequence[ClaimResult], fault: AxisFault, files: Sequence[Statement]
) -> KernelFinding:
    first, cause, witness = group[0], fault.cause, fault.witness
    if cause:
        wrong = figures_in_words(cause.claim, cause.false_fields)
        headline = f"{cause.source}: {cause.kind}: {wrong} of {cause.value} ({cause.op}) is false"
    else:
        headline = f"{first.source}: {figures_in_words(first.claim, fault.false_fields)} is false"
    said = [Statement(line, "" if at else FIX, True) for at, line in enumerate(fault.remedy)]
    if said:
        proviso = ", if nothing overflows" * fault.remedy_barring_overflow
        said.append(Statement(f"given that, the claim is proved true{proviso}"))
    reach = "no load, store or mask depends on it"
    uses = dict.fromkeys(f"{u.role} of {u.op} at {u.source}" for claim in group for u in claim.uses)
    if uses:
        more = f" and {len(uses) - 1} more" * (len(uses) > 1)
        reach = f"reaches the {next(iter(uses))}{more}; {_EFFECTS[fault.effect]}"
    example = f"{inputs_in_words(witness)} gives {first.value}{elements_in_words(witness)}"
    is_harmful = fault.effect != "none" and fault.trigger != "overflow"
    return KernelFinding(
        Topic.FAULT if is_harmful else Topic.FALSE_CLAIM,
        "axis",
        headline + _TRIGGERS[fault.trigger],
        (*said, *under(WHY, [example, reach]), *files),
        (cause or first).source,
    )


def _wider(widenings: Sequence[Widening], fixes: Sequence[Fix]) -> KernelFinding:
    first = max(widenings, key=lambda each: each.possible / each.width)
    others = [each for each in widenings if each is not first]
    said = [statement for fix in fixes for statement in _fix(fix)]
    said += under(WHY, _needs(first))
    for at, each in enumerate(others, 1):
        texts = (_width(each), *_needs(each))
        said += (Statement(text, is_detail=at >= _ACCESSES_SHOWN) for text in texts)
    headline = _width(first) + f" (one of {len(widenings)} narrow accesses)" * bool(others)
    gain = first.possible / first.width
    return KernelFinding(Topic.WIDER, "axis", headline, tuple(said), first.source, gain)


def _width(each: Widening) -> str:
    now, then = (width * each.element_bytes for width in (each.width, each.possible))
    gain = ", enough to be pipelined" * each.unblocks_pipelining
    return f"{each.source}: {each.op} moves {now} B at a time and could move {then}{gain}"


def _needs(each: Widening) -> Iterator[str]:
    if each.needs:
        facts = " and ".join(
            f"{need.argument} is {need.equals or f'a multiple of {need.multiple_of}'}"
            for need in each.needs
        )
        provisos = [", if nothing overflows"] * each.barring_overflow
        provisos += [f", given {'; '.join(each.provided)}"] * bool(each.provided)
        asked = f"{each.confirmed_by} confirms" if each.confirmed_by else "by Triton's copied rules"
        yield f"it would, if Triton knew that {facts} (proved{''.join(provisos)}; {asked})"


def _fix(fix: Fix) -> Iterator[Statement]:
    old = f"; for `{' '.join(fix.replaces.split())}` write" if fix.replaces else ""
    yield Statement(f"{fix.source}: {fix.advice}{old}{':' * bool(fix.code)}", FIX)
    yield from (Statement(line, is_code=True) for line in fix.code)


def verdict(result: AxisResult) -> str:
    counts = {
        "proved": sum(claim.verdict == "proved" for claim in result.claims),
        "false": len(result.faults),
        "false only after a signed overflow": sum(one.overflow_only for one in result.claims),
        "undecided": len(result.undecided),
        "could be wider": len(result.widenings),
    }
    listed = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return listed or "no pointer or mask to check"


def standing(result: AxisResult | None) -> str:
    if not (result and result.claims):
        return ""
    return f"alignment: {verdict(result)}"


def claim_in_words(claim: ClaimResult) -> str:
    text = f"{claim.value} at {claim.source}: {figures_in_words(claim.claim, FIELDS)}"
    text += f": {claim.verdict}"
    if claim.strongest:
        least = "" if claim.strongest_is_exact else " at least"
        text += f"\n  strongest:{least} {figures_in_words(claim.strongest, FIELDS)}"
    return text


def elements_in_words(witness: Witness) -> str:
    """Those around the first that is wrong."""
    start = max(witness.index[witness.axis] - _VALUES_SHOWN // 2, 0) & -4
    values = witness.values[start : start + _VALUES_SHOWN]
    listed = ", ".join(str(n) if n < 2**32 else hex(n) for n in values)
    window = [str(n) for n in witness.index]
    window[witness.axis] = f"{start}:{start + len(values)}"
    return f"[{', '.join(window)}] = [{listed}]" if len(witness.values) > 1 else f" = {listed}"


def figures_in_words(info: AxisInfo, fields: Sequence[str]) -> str:
    def spelt(number: int) -> str:
        large = number > 2**16 and number.bit_count() == 1
        return f"2^{number.bit_length() - 1}" if large else str(number)

    return ", ".join(
        f"{name} [{', '.join(map(spelt, getattr(info, name)))}]"
        if name in FIELDS
        else f"the value {info.constant}"
        for name in fields
    )


def inputs_in_words(witness: Witness) -> str:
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

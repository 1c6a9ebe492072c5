"""The figures of axis info in the terminal, and audits of rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.reports.findings import axis
from ttsolve.reports.findings.axis import elements_in_words, figures_in_words, inputs_in_words
from ttsolve.reports.terminal.layout import section

if TYPE_CHECKING:
    from ttsolve.solver.axis.audit import RuleAudit
    from ttsolve.solver.axis.results import AxisResult


def render(result: AxisResult, verbose: bool) -> Iterator[RenderableType]:
    whose = f" (claims of {result.claimed_by})" * bool(result.claims)
    yield from section("axis", axis.verdict(result) + whose, _details(result, verbose))


def _details(result: AxisResult, verbose: bool) -> Iterator[Text]:
    alone = len(result.claims) == 1
    for finding in axis.false_claims(claim for claim in result.claims if claim.overflow_only):
        if verbose or alone:
            yield Text(finding.headline, "yellow")
            yield from (Text(f"  {statement.text}") for statement in finding.statements)
    for note in (note for note in result.premises if note.kind == "unfounded"):
        yield Text(axis.premise_in_words(note), "dim")
    if any(claim.strongest for claim in result.claims) and not (alone or result.widenings):
        yield Text("no access could be wider", "dim")
    yield from (Text(axis.claim_in_words(claim)) for claim in result.claims if verbose or alone)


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
            said = figures_in_words(info, known if info.constant is None else ["constant"])
            lines.append(f"  %{name} has {said or 'no known property'}")
        lines.append(f"  the rule claims {figures_in_words(example.claim, [field])}")
        inputs, elements = inputs_in_words(example.witness), elements_in_words(example.witness)
        lines.append(f"  but {inputs} gives %v{elements}")
        if example.overflow_only:
            lines.append("  (only where a run has overflowed)")
        lines += example.ir.splitlines() if verbose else []
        yield from (Text(f"  {line}") for line in lines)

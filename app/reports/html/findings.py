"""What the axis analysis found, gathered by source line and in the terminal's words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.text import Text

from ttsolve.ir.locations import Source
from ttsolve.reports.terminal import axis as terminal_axis
from ttsolve.solver.axis.results import AxisResult, ClaimResult


@dataclass(frozen=True)
class LineFinding:
    tone: str
    headline: str
    details: tuple[str, ...] = ()


Lines = dict[Source, list[LineFinding]]


def to_read(result: AxisResult) -> Lines:
    """The gravest first."""
    found = list(_faults(result.faults))
    for note in result.premises:
        tone = {"contradiction": "bad", "undecided": "warn"}.get(note.kind, "quiet")
        found.append((note.sources[0], LineFinding(tone, note.message)))
    found += [(claim.source, _verdict(claim, "warn")) for claim in result.undecided]
    for each in result.widenings:
        found.append((each.source, _told("good", each.source, terminal_axis.widening_lines(each))))
    return _by_line(found)


def after_overflow(result: AxisResult) -> Lines:
    return _by_line(_faults(claim for claim in result.claims if claim.overflow_only))


def proved(result: AxisResult) -> Lines:
    claims = (claim for claim in result.claims if claim.verdict == "proved")
    return _by_line((claim.source, _verdict(claim, "quiet")) for claim in claims)


def _verdict(claim: ClaimResult, tone: str) -> LineFinding:
    said = terminal_axis.claim_line(claim).plain.replace(f" at {claim.source}", "", 1)
    return LineFinding(tone, said, (claim.reason,) if claim.reason else ())


def _faults(claims: Iterable[ClaimResult]) -> Iterator[tuple[Source, LineFinding]]:
    """One finding for all the claims that one op makes false."""
    by_cause: dict[tuple[Source, str], list[ClaimResult]] = defaultdict(list)
    for claim in claims:
        cause = claim.fault and claim.fault.cause
        by_cause[(cause.source, cause.kind) if cause else (claim.source, claim.value)].append(claim)
    for (source, _), group in by_cause.items():
        if fault := group[0].fault:
            tone = "warn" if fault.effect == "none" or group[0].overflow_only else "bad"
            yield source, _told(tone, source, terminal_axis.fault_lines(group, fault))


def _told(tone: str, source: Source, lines: Iterable[tuple[int, Text]]) -> LineFinding:
    headline, *details = (line.plain for _, line in lines)
    return LineFinding(tone, headline.removeprefix(f"{source}: "), tuple(details))


def _by_line(found: Iterable[tuple[Source, LineFinding]]) -> Lines:
    lines: Lines = defaultdict(list)
    for source, finding in found:
        lines[Source(source.file, source.line)].append(finding)
    return dict(lines)

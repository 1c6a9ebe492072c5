"""What to do about a kernel. The terminal and the page both show this one list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ttsolve.analyses.results import KernelResult
from ttsolve.reports.findings import axis, memory, schedule
from ttsolve.reports.findings.finding import KernelFinding, Topic
from ttsolve.reports.words import counted


def findings_of(kernel: KernelResult) -> list[KernelFinding]:
    """The most valuable first."""
    found = [*schedule.findings(kernel), *memory.findings(kernel), *axis.findings(kernel.axis)]
    found += (KernelFinding(Topic.ERROR, "", str(error)) for error in kernel.errors)
    return sorted(found, key=lambda finding: finding.order)


def urgency(found: Sequence[KernelFinding]) -> tuple[int, float]:
    """Sorts kernels by their first finding."""
    return found[0].order if found else (len(Topic), 0)


def tally(found: Sequence[Sequence[KernelFinding]]) -> str:
    """The kernels, each counted by its first finding."""
    firsts = [findings[0].topic for findings in found if findings]
    counts = [(firsts.count(topic), _COUNTED_AS[topic]) for topic in Topic]
    counts.append((len(found) - len(firsts), "with nothing to fix"))
    listed = ", ".join(f"{count} {words}" for count, words in counts if count)
    return f"{counted(len(found), 'kernel')}: {listed}"


def standing(kernel: KernelResult, found: Sequence[KernelFinding]) -> str:
    """A few words on each analysis that found nothing to do."""
    words = {
        "memory": memory.standing(kernel),
        "schedule": schedule.standing(kernel.schedule),
        "axis": axis.standing(kernel.axis),
    }
    told = {finding.analysis for finding in found}
    return "; ".join(text for name, text in words.items() if text and name not in told)


def notes_on(kernel: KernelResult) -> Iterator[str]:
    """What the results rest on, and what was left out."""
    yield from kernel.notes
    if kernel.unknown_ops:
        yield f"assumed to touch all memory, being unknown: {', '.join(kernel.unknown_ops)}"
    yield from schedule.notes(kernel.schedule)
    yield from memory.notes(kernel.memory)
    yield from axis.notes(kernel.axis)


_COUNTED_AS = {
    Topic.FAULT: "with a fault",
    Topic.TOO_LARGE: "too large",
    Topic.ERROR: "with an error",
    Topic.WIDER: "with narrow accesses",
    Topic.FASTER: "could be faster",
    Topic.SMALLER: "could be smaller",
    Topic.FALSE_CLAIM: "with a false claim",
    Topic.UNDECIDED: "undecided",
    Topic.MAYBE: "may be worth a look",
}

"""The verdict of `check`, as lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from ttsolve.gate.verdict import Check, KernelVerdict, Outcome, Verdict
from ttsolve.reports.terminal import console
from ttsolve.reports.words import printable

_STYLES = {
    "failed": "bold red",
    "error": "bold red",
    "interrupted": "bold red",
    "undecided": "bold yellow",
    "skipped": "yellow",
    "accepted": "cyan",
    "passed": "green",
    "reported": "dim",
}
_WIDTH = max(len(outcome.value) for outcome in Outcome) + 1


def is_notable(check: Check) -> bool:
    """Worth a line although nobody asked for every check."""
    if check.outcome is Outcome.PASSED:
        return check.against == "baseline" and check.value != check.reference
    if check.outcome is Outcome.REPORTED and check.against == "optimum":
        return check.value != check.reference
    return True


def labels(kernels: Sequence[KernelVerdict]) -> list[str]:
    """Each kernel's name, numbered where one file has several of that name."""
    totals, seen = Counter((one.file, one.name) for one in kernels), Counter[object]()
    found = []
    for kernel in kernels:
        key = kernel.file, kernel.name
        seen[key] += 1
        found.append(f"{kernel.name}[{seen[key]}]" if totals[key] > 1 else kernel.name)
    return found


def lines(verdict: Verdict, verbose: bool = False) -> Iterator[Text]:
    """Failures come last, where the end of a CI log shows them."""
    named = zip(labels(verdict.kernels), verdict.kernels, strict=True)
    order = list(Outcome)
    for label, kernel in sorted(named, key=lambda pair: -order.index(pair[1].outcome)):
        if shown := [check for check in kernel.checks if verbose or is_notable(check)]:
            yield Text.assemble((label, "bold"), (f"  {kernel.file}, rules {kernel.rules}", "dim"))
            yield from _checks(shown, "  ")
    yield from _checks(verdict.general, "")
    yield Text(verdict.headline, _STYLES[verdict.outcome])


def _checks(checks: Iterable[Check], indent: str) -> Iterator[Text]:
    for check in checks:
        outcome = (check.outcome.value.ljust(_WIDTH), _STYLES[check.outcome.value])
        yield Text.assemble(indent, outcome, f"{check.title}: {check.message}")
        yield from (Text(f"{indent}{'':{_WIDTH}}  {detail}") for detail in check.details)


def print_lines(text: Iterable[Text]) -> None:
    output = console()
    for line in text:
        output.print(line, soft_wrap=True)


def plain_text(verdict: Verdict) -> str:
    *details, headline = (line.plain for line in lines(verdict))
    errors = (f"error: {error}" for error in verdict.report.errors)
    return printable("\n".join([headline, *errors, *details]))

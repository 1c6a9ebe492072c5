"""The verdict of `check` as a comment for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ttsolve.gate.reports.check import is_notable, labels
from ttsolve.gate.verdict import Check, Outcome, Verdict
from ttsolve.reports.words import printable

# GitHub takes comments of up to 65,536 characters.
_MOST_CHARACTERS_IN_A_TABLE = 28_000
_LONGEST_TEXT = 500


def markdown(verdict: Verdict) -> str:
    rows = [(Outcome.FAILED, _row("error", "", "input", [str(e)])) for e in verdict.report.errors]
    for label, kernel in zip(labels(verdict.kernels), verdict.kernels, strict=True):
        subject = f"{_code(label)}<br>{_code(kernel.file)}"
        rows += [_check_row(subject, check) for check in kernel.checks if is_notable(check)]
    rows += [_check_row("", check) for check in verdict.general]
    rows.sort(key=lambda row: list(Outcome).index(row[0]))
    urgent = [row for outcome, row in rows if outcome in (Outcome.FAILED, Outcome.UNDECIDED)]
    rest = [row for _, row in rows[len(urgent) :]]
    lines = [f"### ttsolve check {verdict.headline}", ""]
    lines += _table(urgent) if urgent else []
    if rest:
        lines += [f"<details><summary>{len(rest)} notes</summary>", "", *_table(rest), "</details>"]
    return "\n".join(lines) + "\n"


def _check_row(subject: str, check: Check) -> tuple[Outcome, str]:
    texts = [check.message, *check.details]
    return check.outcome, _row(check.outcome.value, subject, check.title, texts)


def _row(outcome: str, subject: str, title: str, texts: Sequence[str]) -> str:
    title = re.sub(r"[^\w ]", "", title)
    return f"| {outcome} | {subject} | {title} | {'<br>'.join(map(_code, texts))} |"


def _table(rows: Sequence[str]) -> Iterator[str]:
    yield from ("| | kernel | check | result |", "|---|---|---|---|")
    size = 0
    for shown, row in enumerate(rows):
        size += len(row)
        if size > _MOST_CHARACTERS_IN_A_TABLE:
            yield f"| | | | and {len(rows) - shown} more: see the log |"
            break
        yield row
    yield ""


def _code(text: str) -> str:
    """Only a code span keeps GitHub from making links and mentions of names from the IR."""
    text = printable(" ".join(text.split()))[:_LONGEST_TEXT]
    text = text.replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

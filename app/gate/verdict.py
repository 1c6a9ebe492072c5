"""The result of `check`, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from ttsolve.reports.report import Report


class Outcome(str, Enum):
    """Gravest first."""

    FAILED = "failed"
    UNDECIDED = "undecided"
    """Neither proved to hold nor proved to fail."""
    SKIPPED = "skipped"
    """It was asked for but cannot be judged here. `strict` makes that undecided."""
    ACCEPTED = "accepted"
    """A finding that the baseline lists."""
    PASSED = "passed"
    REPORTED = "reported"
    """No bound applies."""


@dataclass(frozen=True)
class Check:
    kind: str
    against: str
    """"optimum", "baseline" or "truth"."""
    outcome: Outcome
    message: str
    details: tuple[str, ...] = ()
    value: int | None = None
    reference: int | None = None
    """The best that was found, or the baseline's figure."""

    @property
    def title(self) -> str:
        return self.kind + {"optimum": " gap", "baseline": " against the baseline"}.get(
            self.against, ""
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"outcome": self.outcome.value, "details": list(self.details)}


def gravest(checks: Iterable[Check]) -> Outcome:
    """Failed, undecided or passed."""
    found = {check.outcome for check in checks}
    return next(
        (one for one in (Outcome.FAILED, Outcome.UNDECIDED) if one in found), Outcome.PASSED
    )


@dataclass(frozen=True)
class KernelVerdict:
    file: str
    name: str
    variant: str
    rules: str
    checks: tuple[Check, ...]

    @property
    def outcome(self) -> Outcome:
        return gravest(self.checks)

    def to_json(self) -> dict[str, Any]:
        checks = [check.to_json() for check in self.checks]
        return vars(self) | {"outcome": self.outcome.value, "checks": checks}


@dataclass(frozen=True)
class Verdict:
    kernels: tuple[KernelVerdict, ...]
    """In the order of `report.kernels`."""
    general: tuple[Check, ...]
    """About the run as a whole."""
    report: Report

    @property
    def checks(self) -> Iterator[Check]:
        yield from (check for kernel in self.kernels for check in kernel.checks)
        yield from self.general

    @property
    def outcome(self) -> str:
        """ "passed", "failed", "undecided", "error" for bad input, or "interrupted"."""
        if self.report.interrupted or self.report.errors:
            return "interrupted" if self.report.interrupted else "error"
        return gravest(self.checks).value

    @property
    def passed(self) -> bool:
        return self.outcome == Outcome.PASSED

    @property
    def headline(self) -> str:
        counts = Counter(check.outcome for check in self.checks)
        parts = [f"{counts[one]} {one.value}" for one in Outcome if counts[one]]
        if errors := len(self.report.errors):
            parts.insert(0, f"{errors} error{'s' * (errors > 1)}")
        kernels = f"{len(self.kernels)} kernel{'s' * (len(self.kernels) != 1)}"
        return f"{self.outcome}: {kernels}; {', '.join(parts) or 'nothing was checked'}"

    def to_json(self) -> dict[str, Any]:
        document = self.report.to_json()
        for record, kernel in zip(document["kernels"], self.kernels, strict=True):
            record |= kernel.to_json()
        general = [check.to_json() for check in self.general]
        return document | {"outcome": self.outcome, "checks": general}

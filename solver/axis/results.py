"""What the verifier found about one kernel, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ttsolve.heuristics.axis import AxisInfo
from ttsolve.ir.locations import Source
from ttsolve.solver.axis.widening import Fix, Widening
from ttsolve.solver.axis.witness import Cause, Witness

EFFECTS = ("access", "values", "none")
"""A vector access rests on the false figure; Triton computes one element for a group that it takes
to be equal; or neither."""
TRIGGERS = ("ordinary", "negative intermediate", "negative input", "overflow")
"""What it takes to hit a fault, likeliest first."""


@dataclass(frozen=True)
class Use:
    op: str
    role: str
    """"pointer", "mask", or "operand" for one that is only computed from the value."""
    source: Source


@dataclass(frozen=True)
class AxisFault:
    witness: Witness
    false_fields: tuple[str, ...]
    """Those that this witness breaks."""
    cause: Cause | None
    """`None` if only a claim given by the user is false."""
    effect: str
    trigger: str
    remedy: tuple[str, ...] = ()
    """Statements under which the claim is proved."""
    remedy_barring_overflow: bool = False

    @property
    def rank(self) -> tuple[bool, bool, int, int]:
        """Sorts the faults most worth reading first."""
        trigger, effect = TRIGGERS.index(self.trigger), EFFECTS.index(self.effect)
        return self.trigger == "overflow", self.effect == "none", trigger, effect


@dataclass(frozen=True)
class ClaimResult:
    value: str
    line: int
    """In the IR."""
    source: Source
    claim: AxisInfo
    uses: tuple[Use, ...]
    verdict: Literal["proved", "refuted", "unknown"]
    reason: str = ""
    holds_barring_overflow: bool = False
    """For an unknown verdict: the claim is proved for all inputs that overflow nothing."""
    fault: AxisFault | None = None
    strongest: AxisInfo | None = None
    strongest_is_exact: bool = False
    """Else its figures are proved, but larger ones could not be refuted."""

    @property
    def overflow_only(self) -> bool:
        return bool(self.fault and self.fault.trigger == "overflow")

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "value": self.value,
            "line": self.line,
            "source": str(self.source),
            "uses": [{"op": u.op, "role": u.role, "source": str(u.source)} for u in self.uses],
            "claim": self.claim.to_json(),
            "verdict": self.verdict,
            "overflow_only": self.overflow_only,
        }
        if self.reason:
            document["reason"] = self.reason
            document["holds_barring_overflow"] = self.holds_barring_overflow
        if fault := self.fault:
            document |= {
                "witness": fault.witness.to_json(),
                "false_fields": list(fault.false_fields),
                "cause": fault.cause and fault.cause.to_json(),
                "effect": fault.effect,
                "trigger": fault.trigger,
                "remedy": list(fault.remedy),
                "remedy_barring_overflow": fault.remedy_barring_overflow,
            }
        if self.strongest:
            document["strongest"] = self.strongest.to_json()
            document["strongest_is_exact"] = self.strongest_is_exact
        return document


@dataclass(frozen=True)
class PremiseNote:
    kind: Literal["contradiction", "undecided", "unfounded"]
    """No input keeps them; none was found that does; or a hint does not follow from the code."""
    sources: tuple[Source, ...]
    message: str
    witness: Witness | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "sources": list(map(str, self.sources)),
            "message": self.message,
            "witness": self.witness and self.witness.to_json(),
        }


class RuleEffect(NamedTuple):
    """What proposed rules do to one access. Widths are in elements."""

    op: str
    source: Source
    width: int
    proposed_width: int
    effect: Literal["widens", "breaks", "narrows", "undecided"]
    barring_overflow: bool = False
    witness: Witness | None = None

    def to_json(self) -> dict[str, Any]:
        witness = self.witness and self.witness.to_json()
        return self._asdict() | {"source": str(self.source), "witness": witness}


@dataclass(frozen=True)
class ReducedTest:
    kind: str
    source: Source
    file: str | None = None
    ops: int | None = None
    script: str | None = None
    note: str | None = None
    """Why there is no file or no script."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"source": str(self.source)}


@dataclass(frozen=True)
class AxisResult:
    claims: tuple[ClaimResult, ...]
    """In program order."""
    claimed_by: str
    """"Triton 3.9.0", "rules 3.9" or "--claim"."""
    premises: tuple[PremiseNote, ...] = ()
    widenings: tuple[Widening, ...] = ()
    notes: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """For the needs of all the widenings at once."""
    rule_effects: tuple[RuleEffect, ...] | None = None
    reduced: tuple[ReducedTest, ...] | None = None

    @property
    def faults(self) -> list[ClaimResult]:
        """The claims that are false without any overflow, those most worth reading first."""
        found = (
            (c.fault.rank, n) for n, c in enumerate(self.claims) if c.fault and not c.overflow_only
        )
        return [self.claims[position] for _, position in sorted(found)]

    @property
    def undecided(self) -> list[ClaimResult]:
        """Also those whose premises no input is known to keep."""
        return [claim for claim in self.claims if claim.verdict == "unknown"]

    def to_json(self) -> dict[str, Any]:
        asked_for = {"axis_rule_effects": self.rule_effects, "axis_reduced": self.reduced}
        return {
            **{
                key: [x.to_json() for x in part]
                for key, part in asked_for.items()
                if part is not None
            },
            "axis": [claim.to_json() for claim in self.claims],
            "axis_claimed_by": self.claimed_by,
            "axis_hints": [note.to_json() for note in self.premises],
            "axis_widenings": [each.to_json() for each in self.widenings],
            "axis_fixes": [fix.to_json() for fix in self.fixes],
            "axis_notes": list(self.notes),
        }

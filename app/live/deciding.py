"""Which of a kernel's builds the program keeps, and what is said of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ttsolve.compiler.entrants import Agreement, Entrant, Findings, typical
from ttsolve.compiler.first_launch import try_at_first_launch
from ttsolve.compiler.hooks import CompiledKernel
from ttsolve.compiler.launching import failure_to_load
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.live.choosing import Candidate, Chooser
from ttsolve.live.journal import Journal, KernelOutcome
from ttsolve.live.replay import memory_of


@dataclass
class Contest:
    """Candidates against the baseline, at the kernel's first launch. The baseline wins ties."""

    journal: Journal
    chooser: Chooser
    baseline: Candidate | None
    candidates: Sequence[Candidate]
    shown: Candidate
    """What a program gets that only compiles. If no trial is possible, it is used only where
    Triton's own build cannot be."""
    decided: bool = field(default=False, init=False)

    def kernel(self) -> CompiledKernel:
        if self.shown.plan.changes:
            remark = "; not compared with another build, since Triton has not launched it"
            settle(self.journal, self.chooser, self.shown, remark, provisional=True)
        entrants = [Entrant(each.compiled, each.keeps_order) for each in self.candidates]
        reference = self.baseline.compiled if self.baseline else None
        return try_at_first_launch(reference, entrants, self.shown.compiled, self._choose)

    def again(self, chooser: Chooser) -> Contest:
        """For another compilation of the same kernel, without solving it again."""
        baseline = self.baseline and chooser.rebuilt(self.baseline)
        candidates = list(map(chooser.rebuilt, self.candidates))
        return Contest(self.journal, chooser, baseline, candidates, chooser.rebuilt(self.shown))

    def _choose(self, findings: Findings) -> CompiledKernel:
        chooser = self.chooser
        placed = list(zip(self.candidates, findings.placings, strict=True))
        compared = any(each.agreement is not Agreement.NOT_COMPARED for each in findings.placings)
        if not (compared or chooser.plain_is_usable):
            for candidate in (self.shown, *self.candidates):
                if not failure_to_load(candidate.compiled):
                    settle(self.journal, chooser, candidate, not_compared=findings.placings[0].why)
                    self.decided = True
                    return candidate.compiled
        assert self.baseline
        reference = "the least pipelined build" if self.baseline.plan.changes else "Triton's own"
        chooser.refusals = [
            f"{candidate.plan.why} gives other results than {reference}: {placing.why}"
            if placing.agreement is Agreement.DIFFERENT
            else f"{candidate.plan.why} was not compared with {reference}: {placing.why}"
            for candidate, placing in placed
            if placing.agreement is not Agreement.SAME
        ]
        chosen, remark = self.baseline, ""
        times = tuple((each.plan.why, typical(at.rounds)) for each, at in placed if at.rounds)
        if times:
            own = typical(findings.reference_rounds)
            if findings.winner is None:
                best = min(time for _, time in times)
                remark = f"; measured {own:.4f} ms, and no other build clearly less ({best:.4f})"
            else:
                winner, placing = placed[findings.winner]
                best, why = typical(placing.rounds), f"{winner.plan.why}, fastest when timed"
                chosen = replace(winner, plan=replace(winner.plan, why=why))
                remark = f"; measured {best:.4f} ms, {own / best:.2f}x as fast as {reference}"
                remark += ", with the same results"
            times = ((self.baseline.plan.why, own), *times)
        settle(self.journal, chooser, chosen, remark, milliseconds=times)
        self.decided = True
        return chosen.compiled


def settle(
    journal: Journal,
    chooser: Chooser,
    chosen: Candidate,
    remark: str = "",
    *,
    milliseconds: tuple[tuple[str, float], ...] = (),
    not_compared: str | None = None,
    provisional: bool = False,
) -> None:
    """Record the choice. Raises `PlanRefused` where a strict session does not accept it."""
    plain, plan = chooser.plain, chosen.plan
    refusals = "; ".join(dict.fromkeys(chooser.refusals))
    passed_over = f" (passed over: {refusals})" if refusals else ""
    remark += "".join(f" ({each})" for each in dict.fromkeys(chooser.remarks))
    if plan.changes:
        action = "applied" if journal.apply else "planned"
        repair = f", since Triton's own is faulty ({chooser.fault})" if chooser.fault else ""
        message = f"{action} {plan.why}{repair}: {_memory_change(plain, chosen.compiled)}"
        message += remark + passed_over
    elif not chooser.plain_fits:
        action, message = "does not fit", chooser.why_nothing_fits()
        journal.explanations[plain.hash] = message
    elif chooser.fault:
        action, message = "fell back", f"no schedule repairs its fault ({chooser.fault})"
        message += passed_over
    elif (refusals and not milliseconds) or chooser.report.schedule is None:
        action, message = "fell back", refusals or "its loops could not be analysed"
    else:
        action, message = "kept", f"kept as Triton compiles it{remark}{passed_over}"
    if not_compared:
        message += f"; not compared with another build, since {not_compared}"
    outcome = KernelOutcome(
        plain.name, action, message, chosen.compiled.metadata.shared, milliseconds
    )
    # With nothing to plan, an entry would make the kernel's other configurations look stale.
    if plan.changes or loops_of(chooser.before.function):
        journal.choose(plan)
    journal.note(plain.hash, outcome, chooser.report, provisional, warn=bool(not_compared))


def _memory_change(plain: CompiledKernel, changed: CompiledKernel) -> str:
    before, after = memory_of(plain), memory_of(changed)
    text = f"shared memory {before.shared:,} -> {after.shared:,} bytes"
    return text + f", tensor memory {before.tmem} -> {after.tmem} columns" * (before.tmem > 0)

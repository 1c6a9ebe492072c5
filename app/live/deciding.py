"""Which of a kernel's builds the program keeps, and what is said of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ttsolve.compiler.entrants import Agreement, Entrant, Findings, LaunchCall, typical
from ttsolve.compiler.first_launch import try_builds, wants_the_same_bits
from ttsolve.compiler.hooks import CompiledKernel
from ttsolve.compiler.launching import failure_to_load
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.live.choosing import Candidate, Chooser, same_code
from ttsolve.live.journal import Decision, KernelOutcome
from ttsolve.live.launches import SeenLaunch
from ttsolve.live.replay import memory_of
from ttsolve.reports.report import KernelReport


@dataclass(frozen=True)
class Contest:
    """Candidates against the baseline, on the arguments of one launch. The baseline wins ties."""

    chooser: Chooser
    baseline: Candidate | None
    candidates: Sequence[Candidate]
    shown: Candidate
    """What a program gets that only compiles. If no trial is possible, it is used only where
    Triton's own build cannot be."""
    applies: bool = True
    """Whether the program gets the choice, or only a plan does."""

    @property
    def report(self) -> KernelReport:
        return self.chooser.report

    @property
    def builds(self) -> list[CompiledKernel]:
        return [each.compiled for each in (self.baseline, *self.candidates) if each]

    def again(self, chooser: Chooser) -> Contest:
        """For another compilation of the same kernel, without solving it again."""
        baseline = self.baseline and chooser.rebuilt(self.baseline)
        candidates = list(map(chooser.rebuilt, self.candidates))
        return Contest(chooser, baseline, candidates, chooser.rebuilt(self.shown))

    def with_more(self, more: Iterable[Candidate]) -> Contest:
        candidates = list(self.candidates)
        for new in more:
            if not any(same_code(new, old) for old in (self.baseline, *candidates)):
                candidates.append(new)
        return replace(self, candidates=candidates)

    def at(self, launch: SeenLaunch) -> Contest:
        """Without the candidates that would be wrong at this launch."""
        right = [each for each in self.candidates if launch.bears_out(each.plan.facts)]
        return replace(self, candidates=right)

    def before_any_launch(self) -> Decision:
        remark = "; not compared with another build, since Triton has not launched it"
        return self._decision(self.shown, self.chooser.refusals, remark)

    def unopposed(self) -> Decision:
        remark = ""
        if self.applies and self.shown.plan.changes:
            other = "Triton's own" if self.chooser.plain_is_usable else "the least pipelined build"
            remark = f"; its code is that of {other}, so there is nothing to compare"
        return self._decision(self.shown, self.chooser.refusals, remark)

    def decide(self, call: LaunchCall) -> tuple[Decision, CompiledKernel]:
        if not self.candidates:
            return self.unopposed(), self.shown.compiled
        is_exact = wants_the_same_bits()
        entrants = [
            Entrant(each.compiled, each.keeps_order or is_exact) for each in self.candidates
        ]
        findings = try_builds(self.baseline.compiled if self.baseline else None, entrants, call)
        chosen, decision = self._without_trial(findings) or self._after_trial(findings)
        return replace(decision, lasting=decision.lasting and findings.lasting), chosen.compiled

    def _without_trial(self, findings: Findings) -> tuple[Candidate, Decision] | None:
        """A rescue or a repair is used all the same."""
        compared = any(each.agreement is not Agreement.NOT_COMPARED for each in findings.placings)
        if compared or self.chooser.plain_is_usable:
            return None
        loading = (
            each for each in (self.shown, *self.candidates) if not failure_to_load(each.compiled)
        )
        chosen = next(loading, self.baseline or self.shown)
        remark = f"; not compared with another build, since {findings.placings[0].why}"
        decision = self._decision(chosen, self.chooser.refusals, remark)
        return chosen, replace(decision, uncompared=True)

    def _after_trial(self, findings: Findings) -> tuple[Candidate, Decision]:
        assert self.baseline
        placed = list(zip(self.candidates, findings.placings, strict=True))
        reference = "the least pipelined build" if self.baseline.plan.changes else "Triton's own"
        refusals = [
            f"{candidate.plan.why} gives other results than {reference}: {placing.why}"
            if placing.agreement is Agreement.DIFFERENT
            else f"{candidate.plan.why} was not compared with {reference}: {placing.why}"
            for candidate, placing in placed
            if placing.agreement in (Agreement.DIFFERENT, Agreement.NOT_COMPARED)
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
        return chosen, self._decision(chosen, refusals, remark, times)

    def _decision(
        self,
        chosen: Candidate,
        reasons: Sequence[str],
        remark: str,
        milliseconds: tuple[tuple[str, float], ...] = (),
    ) -> Decision:
        """`reasons` say why other builds were not chosen."""
        chooser, plan = self.chooser, chosen.plan
        refusals = "; ".join(dict.fromkeys(reasons))
        passed_over = f" (passed over: {refusals})" if refusals else ""
        remark += "".join(f" ({each})" for each in dict.fromkeys(chooser.remarks))
        if plan.changes:
            action = "applied" if self.applies else "planned"
            repair = f", since Triton's own is faulty ({chooser.fault})" if chooser.fault else ""
            change = _memory_change(chooser.plain, chosen.compiled)
            message = f"{action} {plan.why}{repair}: {change}{remark}{passed_over}"
        elif not chooser.plain_fits:
            action, message = "does not fit", chooser.why_nothing_fits()
        elif chooser.fault:
            action, message = "fell back", f"no schedule repairs its fault ({chooser.fault})"
            message += passed_over
        elif (refusals and not milliseconds) or chooser.report.schedule is None:
            action, message = "fell back", refusals or "its loops could not be analysed"
        else:
            action, message = "kept", f"kept as Triton compiles it{remark}{passed_over}"
        shared = chosen.compiled.metadata.shared
        return Decision(
            plan,
            KernelOutcome(chooser.plain.name, action, message, shared, milliseconds),
            # With nothing to plan, an entry would make its other configurations look stale.
            has_entry=plan.changes or bool(loops_of(chooser.before.function)),
            plain_is_usable=chooser.plain_is_usable,
            lasting=not chooser.report.errors,
        )


def _memory_change(plain: CompiledKernel, changed: CompiledKernel) -> str:
    before, after = memory_of(plain), memory_of(changed)
    text = f"shared memory {before.shared:,} -> {after.shared:,} bytes"
    return text + f", tensor memory {before.tmem} -> {after.tmem} columns" * (before.tmem > 0)

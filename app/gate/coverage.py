"""What a run of `check` was asked for and did not judge, and how far its model can be trusted."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ttsolve.gate.settings import Settings
from ttsolve.gate.snapshot import ANALYSIS_OF, Snapshot
from ttsolve.gate.survey import Surveyed
from ttsolve.gate.verdict import Check, KernelVerdict, Outcome
from ttsolve.inputs.omissions import omissions

_JUDGED = {Outcome.FAILED, Outcome.UNDECIDED, Outcome.ACCEPTED, Outcome.PASSED}


def left_out(searched: Sequence[str]) -> Iterator[Check]:
    return (Check("input", "truth", Outcome.SKIPPED, str(one)) for one in omissions(searched))


def idle_settings(
    verdicts: Sequence[KernelVerdict],
    run: Sequence[Snapshot],
    settings: Settings,
    only: Collection[str],
) -> Iterator[Check]:
    bounded = list(dict.fromkeys(kind for kernel in run for kind in settings.bounds_of(kernel)))
    kept = [kind for kind in bounded if ANALYSIS_OF[kind] in only]
    for kind in bounded:
        if kind not in kept:
            # One number for all kinds is meant for whichever of them are analysed.
            outcome = Outcome.SKIPPED if settings.names(kind) or not kept else Outcome.REPORTED
            message = f"its bound is not checked, because --only leaves out {ANALYSIS_OF[kind]}"
            yield Check(kind, "optimum", outcome, message)
    gaps = {one.outcome for kernel in verdicts for one in kernel.checks if one.against == "optimum"}
    if gaps - {Outcome.REPORTED} == {Outcome.SKIPPED}:
        message = "no bound could be checked on any kernel"
        yield Check("every", "optimum", Outcome.UNDECIDED, message)
    elif kept and not gaps & _JUDGED:
        message = f"no bound was checked: no kernel has a gap in {' or '.join(kept)}"
        yield Check("every", "optimum", Outcome.SKIPPED, message)
    for override in settings.overrides:
        if not any(settings.applies(override, kernel) for kernel in run):
            message = f"no kernel of this run has name '{override.name}' and path '{override.path}'"
            yield Check("settings", "truth", Outcome.REPORTED, message)


def nothing_checked(verdicts: Sequence[KernelVerdict]) -> Iterator[Check]:
    if verdicts and not any(one.outcome in _JUDGED for each in verdicts for one in each.checks):
        message = (
            "nothing to check: no bound or baseline applies, and the analyses that ran found no "
            "buffer, ring or claim to judge"
        )
        yield Check("every kernel", "truth", Outcome.SKIPPED, message)


def uncalibrated(verdicts: Sequence[KernelVerdict], kernels: Sequence[Surveyed]) -> Iterator[Check]:
    names = (
        kernel.gpu.name
        for kernel, verdict in zip(kernels, verdicts, strict=True)
        if not kernel.gpu.calibrated
        and any(one.kind == "cycles" and one.value for one in verdict.checks)
    )
    for name in dict.fromkeys(names):
        message = f"the {name} model is uncalibrated: its cycles rest on a data sheet"
        yield Check("model", "truth", Outcome.REPORTED, f"{message}; see `ttsolve calibrate`")

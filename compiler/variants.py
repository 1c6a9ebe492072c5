"""Compile one kernel's unscheduled TTGIR in several ways side by side, in the child process."""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.compiler import child
from ttsolve.compiler.binary import Binary, read_binary
from ttsolve.compiler.trial import Build, Trial, load, trial_compile

_Job = tuple[str, Build]


def assemble_all(jobs: Sequence[_Job], shared_limit: int) -> list[tuple[Trial, Binary] | None]:
    """`None` for one that Triton or ptxas refuses. What cannot fit stops before LLVM."""
    trials: dict[_Job, Trial] = {}
    for job in jobs:
        try:
            if (trial := trial_compile(*job)).shared <= shared_limit:
                trials[job] = trial
        except child.TritonFailed:
            continue
    finals = [(trial.final, build) for (_, build), trial in trials.items()]
    built = dict(zip(trials, _together_or_apart(finals), strict=True))
    return [(trials[job], binary) if (binary := built.get(job)) else None for job in jobs]


def _together_or_apart(finals: Sequence[_Job]) -> list[Binary | None]:
    """One that aborts the child takes the others with it, so they are then tried alone."""
    try:
        return child.call(_assemble_all, finals) if finals else []
    except child.TritonFailed:
        return [None] if len(finals) == 1 else [_together_or_apart([x])[0] for x in finals]


def _assemble_all(finals: Sequence[_Job]) -> list[Binary | None]:
    from concurrent.futures import ThreadPoolExecutor  # not importable once Python is ending

    with ThreadPoolExecutor(len(finals)) as threads:
        return list(threads.map(_assemble, finals))


def _assemble(job: _Job) -> Binary | None:
    from triton.runtime.errors import PTXASError

    backend, module = load(*job)
    try:
        _, ptx, cubin = backend.assemble(module)
    except PTXASError:  # as when a cap leaves too few registers for one wgmma
        return None
    return read_binary(cubin, ptx)

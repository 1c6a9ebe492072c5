"""Try builds of one kernel on the arguments of a launch, where the program allows that."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ttsolve.compiler.entrants import Entrant, Findings, LaunchCall

_NO_TORCH = "the program does not use PyTorch"


def try_builds(reference: Any | None, entrants: Sequence[Entrant], call: LaunchCall) -> Findings:
    """Compare and time them against `reference`. Never raises, nor imports PyTorch."""
    if reference is None:
        return Findings.without_trial(entrants, "no plainer build fits", lasting=True)
    if "torch" not in sys.modules:
        return Findings.without_trial(entrants, _NO_TORCH)
    from ttsolve.compiler.trial_launch import launch_trial

    try:
        return launch_trial(reference, entrants, call, timed=True)
    except Exception as error:
        # If the program's own launch is at fault, that raises the error in a moment.
        cause = str(error).strip().partition("\n")[0]
        return Findings.without_trial(entrants, f"its trial launch failed ({cause})")


def why_never_tried(build: Any) -> str | None:
    """What rules out a trial at any launch of this kernel."""
    if "torch" not in sys.modules:
        return _NO_TORCH
    from ttsolve.compiler.private_copies import NoTrial
    from ttsolve.compiler.trial_launch import uses_in

    try:
        uses_in(build)
    except NoTrial as obstacle:
        return str(obstacle)
    return None


def wants_the_same_bits() -> bool:
    """Whether the program has asked PyTorch for results that no timing may change."""
    torch, inductor = sys.modules.get("torch"), sys.modules.get("torch._inductor.config")
    asked = torch and torch.are_deterministic_algorithms_enabled()
    return bool(asked or getattr(inductor, "deterministic", False))

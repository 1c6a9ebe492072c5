"""Analyse kernels as a program compiles them, or have them compiled with better schedules."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ttsolve.compiler import inductor, installed
from ttsolve.compiler.patching import once_imported
from ttsolve.heuristics.rules import NEWEST
from ttsolve.inputs.heuristic import HeuristicFile, heuristic_of
from ttsolve.ir.errors import InputError
from ttsolve.live.heats import heats
from ttsolve.live.journal import ACTIVE, Journal, Session
from ttsolve.live.plan_keeper import PlanKeeper
from ttsolve.live.plans import load_plans
from ttsolve.options import ANALYSES, Options, search_of
from ttsolve.solver.machine.gpu import find_gpu

_OLDEST_RULES = "3.4"


@contextmanager
def session(
    options: Options | None = None,
    *,
    apply: bool = False,
    plan: str | Path | None = None,
    save_plan: str | Path | None = None,
    measure: int = 0,
    only: Collection[str] = (),
    strict: bool = False,
    verbosity: int = 1,
) -> Iterator[Session]:
    """Analyse every kernel that Triton compiles in the block, as `ttsolve run` does.

    The keywords are that command's options. `verbosity` 0 prints only warnings, and 2 everything.
    JIT functions that were compiled before the block are compiled again in it, and have their
    earlier builds back after it.
    """
    journal = journal_for(options, apply, plan, save_plan, measure, only, strict, verbosity)
    finished = False
    try:
        with following(journal):
            yield journal.results
        finished = True
    except SystemExit as ending:
        finished = not ending.code
        raise
    finally:
        close(journal, finished)


def journal_for(
    options: Options | None,
    apply: bool,
    plan: str | Path | None,
    save_plan: str | Path | None,
    measure: int,
    only: Collection[str],
    strict: bool,
    verbosity: int,
) -> Journal:
    options = options or Options()
    options = replace(options, search=search_of(options.search))
    apply = apply or measure > 0
    chooses = apply or save_plan is not None
    _check(options, only, chooses, save_plan)
    if options.heuristic:
        if callable(options.heuristic) and not isinstance(options.heuristic, HeuristicFile):
            raise InputError("a session needs the heuristic's file, whose text keys its builds")
        options = replace(options, heuristic=heuristic_of(options.heuristic))
    # The program may change its folder.
    if options.gpu and Path(options.gpu).is_file():
        options = replace(options, gpu=os.path.abspath(options.gpu))
    if installed.triton_is_newer_than_known():
        print(
            f"ttsolve: warning: Triton {installed.triton_version()} is newer than {NEWEST}, the "
            "newest that ttsolve knows; a change is made only if its own output passes the checks",
            file=sys.stderr,
        )
    return Journal(
        options=options,
        only=frozenset({*only, "schedule", "memory"} if chooses else only or ANALYSES),
        apply=apply,
        chooses=chooses,
        measure=measure,
        strict=strict,
        verbosity=verbosity,
        plan_file=None if plan is None else str(plan),
        loaded=() if plan is None else tuple({x.scope: x for x in load_plans(plan)}.values()),
        keeper=PlanKeeper.start(Path(save_plan).resolve()) if save_plan else None,
    )


@contextmanager
def following(journal: Journal) -> Iterator[None]:
    """Meanwhile, the journal's session answers this process's compilations."""
    ACTIVE.append(journal)
    try:
        with (
            once_imported("triton", lambda _: _hooked(journal)),
            inductor.through_triton_compile(journal.salt),
            inductor.tuning_within(heats) if journal.apply else nullcontext(),
        ):
            yield
    finally:
        ACTIVE.pop()


def close(journal: Journal, finished: bool) -> None:
    if journal.process != os.getpid():
        return  # a fork of the program is ending
    journal.say_the_rest()
    if finished and journal.verbosity:
        _say_what_never_came(journal)
    if journal.keeper:
        _save(journal, journal.keeper, finished)


def _check(
    options: Options, only: Collection[str], chooses: bool, save_plan: str | Path | None
) -> None:
    """Before the program starts, since it may run for hours."""
    version, rules = installed.triton_version(), installed.triton_rules()
    if version is None:
        raise InputError("Triton is not installed in this environment")
    if rules is None or not rules.startswith("3."):
        raise InputError(f"this needs Triton {_OLDEST_RULES} or later, and {version} is installed")
    if chooses and (not options.use_triton or options.rules not in (None, rules)):
        raise InputError(
            f"schedules can be applied only with the installed Triton's rules, {rules}"
        )
    if options.num_stages is not None:
        raise InputError("num_stages is the program's to give; max_stages allows more stages")
    for name in set(only) - set(ANALYSES):
        raise InputError(f"'{name}' is not an analysis ({', '.join(ANALYSES)})")
    if options.gpu:
        find_gpu(options.gpu)
    if save_plan is not None and (Path(save_plan).is_dir() or not Path(save_plan).parent.is_dir()):
        raise InputError("cannot write: not a file in a folder that exists", str(save_plan))


@contextmanager
def _hooked(journal: Journal) -> Iterator[None]:
    from ttsolve.compiler import hooks, launching, tuning
    from ttsolve.live import finalists
    from ttsolve.live.advising import sizes_that_fit
    from ttsolve.live.answering import Answerer

    answer = Answerer(journal).answer
    tune = partial(finalists.tune, journal, answer)
    with (
        hooks.intercepted(answer, journal.salt),
        launching.explained_overflows(
            lambda kernel: journal.explanations.get(kernel.hash),
            partial(sizes_that_fit, journal.options),
        ),
        tuning.tunings_intercepted(tune) if journal.apply else nullcontext(),
    ):
        yield


def _say_what_never_came(journal: Journal) -> None:
    results = journal.results
    planned = {plan.key.name for plan in journal.loaded if plan.changes}
    if unused := sorted(planned - {outcome.name for outcome in results.outcomes}):
        print(f"ttsolve: no plan was used for {', '.join(unused)} in this process", file=sys.stderr)
    elif not (
        journal.loaded or results.outcomes or results.report.kernels or results.report.errors
    ):
        print("ttsolve: no Triton kernel was compiled in this process", file=sys.stderr)


def _save(journal: Journal, keeper: PlanKeeper, finished: bool) -> None:
    destination = keeper.destination
    if not keeper.finish(journal.chosen.values(), journal.loaded, finished):
        cause = "compiled nothing to plan" if finished else "did not finish"
        print(f"ttsolve: {destination} is left as it was: the program {cause}", file=sys.stderr)
    elif journal.verbosity:
        print(f"ttsolve: saved the plan as {destination}", file=sys.stderr)

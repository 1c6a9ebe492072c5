"""Compile a kernel under a plan, and trust the result only once it is checked. Needs no solver."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttsolve.compiler import assembly, installed
from ttsolve.compiler.child import TritonFailed
from ttsolve.compiler.trial import Build, Trial, trial_allocate, trial_compile, trial_lower
from ttsolve.inputs.metadata import metadata_from
from ttsolve.ir import ops
from ttsolve.ir.core import Function, Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.rewrite.loop_plan import annotate
from ttsolve.ir.rewrite.moves import apply_moves
from ttsolve.ir.target import OnChipMemory
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module
from ttsolve.live.plans import KernelPlan, Key
from ttsolve.solver.axis.widening import ArgumentFact
from ttsolve.solver.schedule import emission, plan_check
from ttsolve.solver.schedule.races import findings_of

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import CompiledKernel, Request, Unscheduled


class Rejected(Exception):
    """A plan is not used, for the reason given."""


def memory_of(kernel: CompiledKernel) -> OnChipMemory:
    return OnChipMemory(kernel.metadata.shared, kernel.metadata.tmem_size or 0)


def key_of(kernel: Unscheduled) -> Key:
    return Key(kernel.name, kernel.content, installed.triton_version() or "", str(kernel.target))


def build_of(kernel: Unscheduled) -> Build:
    metadata = metadata_from({**kernel.options, "target": None})
    return Build(kernel.target, kernel.options["num_stages"], metadata.options)


def try_plan(before: str, build: Build, plan: KernelPlan) -> Trial:
    """Compile and check a plan in the child process, where an abort does no harm."""
    steps = _Steps(plan, before, build, partial(assembly.tidied, build=build))
    try:
        trial = trial_compile(steps.annotated(), build)
        if moved := steps.checked_and_moved(trial.final):
            trial = trial_allocate(moved, build)
        trial_lower(trial.final, build)
    except TritonFailed as failure:
        raise Rejected(f"Triton does not compile it: {failure}") from None
    return trial


def varied(request: Request, plan: KernelPlan) -> Request:
    """The compilation that the plan's loops are those of."""
    options = plan.options._asdict() if plan.options else {}
    return request.varied(options, partial(_with_facts, plan.facts) if plan.facts else None)


def compile_under(request: Request, plan: KernelPlan) -> CompiledKernel:
    """For a plan that is known to be this kernel's."""
    editor = _Editor({plan.key: plan}, plan.key if plan.is_varied else None)
    kernel, key = _compile(varied(request, plan), editor, salt_of([plan]))
    if key != plan.key:
        raise Rejected("Triton made other TTIR of the kernel the second time")
    return kernel


def compile_planned(
    request: Request, plans: Mapping[Key, KernelPlan], salt: str
) -> tuple[CompiledKernel, Key | None]:
    """The kernel under its plan, if there is one, and its key. `salt` must stand for `plans`."""
    return _compile(request, _Editor(plans), salt)


def _with_facts(facts: Sequence[ArgumentFact], ttir: str) -> str:
    from ttsolve.solver.axis.needs import specialised

    module = parse_modules(ttir)[0]
    kernel = next(each for each in module.functions if each.is_public)
    return print_module(specialised(module, kernel, facts)[0])


def _compile(request: Request, editor: _Editor, salt: str) -> tuple[CompiledKernel, Key | None]:
    try:
        kernel = request.edited(editor, salt)
    except Exception as error:
        if editor.steps is None and not editor.is_varied:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise Rejected(
            cause if isinstance(error, Rejected) else f"Triton failed: {cause}"
        ) from None
    key = getattr(kernel.metadata, "ttsolve_key", None)
    return kernel, Key(*key) if key else None


def salt_of(plans: Iterable[KernelPlan]) -> str:
    """A build from Triton's cache is not checked again, so the checker's version is part of it."""
    return "+".join([_own_version(), *sorted(plan.digest for plan in plans if plan.changes)])


@cache
def _own_version() -> str:
    """With a digest of the code, since installs from Git share a version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".toml") and path.is_file():
            digest.update(path.read_bytes())
    return f"{version('ttsolve')}-{digest.hexdigest()[:12]}"


class _Steps:
    """The two edits that a plan makes, with the checks on either side of them."""

    def __init__(
        self, plan: KernelPlan, text: str, build: Build, tidy: Callable[[str], str]
    ) -> None:
        self._plan, self._text, self._build, self._tidy = plan, text, build, tidy
        self._before: Function | None = None

    def annotated(self) -> str:
        module, self._before = read(self._text, self._plan.key.name)
        _reject_first(plan_check.misfits(self._before, self._plan.loops))
        annotate(self._before, self._plan.loops)
        if self._plan.ops:
            with _declined_as_rejected():
                emission.leave_unpipelined(self._before, [x.loop for x in self._plan.ops.loops])
        return print_module(module)

    def checked_and_moved(self, text: str) -> str | None:
        assert self._before
        module, final = read(text, self._plan.key.name)
        if installed.triton_is_newer_than_known():
            unknown = (op.name for op in module.op.walk() if not ops.is_known(op.name))
            _reject_first(f"this Triton emits {name}, which cannot be checked" for name in unknown)
        if self._plan.ops:
            with _declined_as_rejected():
                rules = installed.triton_rules() or ""
                return emission.checked_text(module, final.name, rules, self._plan.ops, self._tidy)
        loops = self._plan.loops
        if loops:
            _reject_first(plan_check.problems(self._before, loops, final, self._tritons_own))
        if self._plan.is_varied and not loops:
            _reject_first(plan_check.races([x for x in findings_of(final) if x.decided]))
        if not self._plan.moves:
            return None
        try:
            apply_moves(final, self._plan.moves)
        except InputError as error:
            raise Rejected(error.cause) from None
        return print_module(module)

    def _tritons_own(self) -> Function | None:
        with suppress(TritonFailed):
            return read(trial_compile(self._text, self._build).final, self._plan.key.name)[1]
        return None


def read(text: str, name: str) -> tuple[Module, Function]:
    """IR that Triton printed, and the kernel in it."""
    try:
        module = parse_modules(text, f"the IR of {name}")[0]
    except InputError as error:
        raise Rejected(f"ttsolve cannot read {error}") from None
    return module, module.function(name)


@contextmanager
def _declined_as_rejected() -> Iterator[None]:
    try:
        yield
    except Declined as cause:
        raise Rejected(str(cause)) from None


def _reject_first(reasons: Iterable[str]) -> None:
    for reason in reasons:
        raise Rejected(reason)


class _Editor:
    def __init__(self, plans: Mapping[Key, KernelPlan], key: Key | None = None) -> None:
        """`key` is given for a varied compilation, whose own is another."""
        self._plans, self._key, self.is_varied = plans, key, key is not None
        self.steps: _Steps | None = None

    def unscheduled(self, kernel: Unscheduled) -> str | None:
        self._key = self._key or key_of(kernel)
        plan = self._plans.get(self._key)
        if plan is None or not plan.changes:
            return None
        build, tidy = build_of(kernel), partial(assembly.tidied_here, target=kernel.target)
        self.steps = _Steps(plan, kernel.text, build, tidy)
        if plan.edited:
            try_plan(kernel.text, build, plan)
        return self.steps.annotated()

    def final(self, text: str) -> str | None:
        assert self.steps
        return self.steps.checked_and_moved(text)

    def metadata(self) -> dict[str, Any]:
        key = self._key and list(vars(self._key).values())
        return {"ttsolve_key": key, "ttsolve_changed": self.steps is not None}

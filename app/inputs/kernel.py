"""One public function, with everything that is known about how it was compiled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from ttsolve.compiler import installed
from ttsolve.compiler.recipe import Recipe
from ttsolve.compiler.trial import Build
from ttsolve.heuristics import rules as rule_sets
from ttsolve.inputs.gpus import choose_gpu, implied_target, notes_on
from ttsolve.ir.analysis.form import Form, form_of
from ttsolve.ir.analysis.pipelines import is_hand_scheduled
from ttsolve.ir.core import Function, Module
from ttsolve.ir.rewrite.buffer_accesses import with_pointer_accesses
from ttsolve.ir.target import Target
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import Gpu

DEFAULT_NUM_STAGES = 3
AMD_NUM_STAGES = 2


@dataclass(frozen=True)
class Metadata:
    """What Triton recorded about a compilation, where the input came with that."""

    triton_version: str | None = None
    target: str | None = None
    num_stages: int | None = None
    options: tuple[tuple[str, Any], ...] = ()
    """The other compile options, as `Build` takes them."""
    optimised: bool = False
    """Whether ttsolve changed this compilation."""
    shared: int | None = None
    """The bytes of shared memory that a launch asks for."""


@dataclass(frozen=True)
class Kernel:
    file: str
    module: Module
    function: Function
    """The latest form at hand: what memory and axis info are read from."""
    rules: str
    rules_from: str
    """Where `rules` came from: "option", "metadata", "syntax", "installed" or "default"."""
    num_stages: int
    target: Target | None
    gpu: Gpu
    smem_limit: int
    metadata: Metadata = Metadata()
    before: Kernel | None = None
    """The same kernel before latencies were assigned, where `function` is past that."""
    notes: tuple[str, ...] = ()
    build: Build | None = None
    """For `compiler.trial`. `None` where the installed Triton must not answer for this kernel."""
    given: Kernel | None = None
    """The TTIR that the user named, where `function` was compiled from that."""
    num_stages_from: str = "default"
    """"option", "metadata", "inferred" or "default"."""
    has_ttir: bool = False
    """Whether the compilation's TTIR is at hand. Gluon has none."""
    ttir: Module | None = None
    recipe: Recipe | None = None
    """Where the kernel's source is at hand, so that it can be compiled with other sizes."""
    stops_early: bool = False
    """Whether the compilation is known not to have come as far as final IR."""
    outlasts_triton: bool = False
    """Whether Triton was still compiling it when the time limit came."""
    launched_with: Mapping[int, int] | None = None
    """The integer arguments of a launch that was seen, by their position in the IR."""

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def built_for(self) -> Target:
        return self.target or self.gpu.target

    @cached_property
    def addressed(self) -> Kernel:
        """The form whose addresses are checked: the one named, with every access by pointers."""
        kernel = self.given or self
        module = with_pointer_accesses(kernel.module)
        if module is kernel.module:
            return kernel
        function = next(one for one in module.functions if one.name == kernel.name)
        return replace(kernel, module=module, function=function)

    @cached_property
    def form(self) -> Form:
        """That of a function which it calls, if only that one has anything to show it by."""
        forms = map(form_of, (self.function, *self.function.called()))
        return max(forms, key=list(Form).index)

    @property
    def is_final(self) -> bool:
        """Final IR in which nothing was pipelined looks unscheduled, unless something tells."""
        if self.form is Form.SCHEDULED:  # a compiler that gave stages, and then ignored them
            is_last = self.has_ttir or self._is_named("final")
            return is_last and not (self.stops_early or self._is_named("before", "scheduled"))
        if self.form is not Form.BEFORE:
            return self.form in (Form.FINAL, Form.ALLOCATED)
        if self.stops_early or self._is_named("before", "scheduled"):
            return self.before is not None
        is_never_staged = not self.built_for.assigns_latencies
        return bool(
            self.before or self._is_from_cache or self._is_named("final") or is_never_staged
        )

    @property
    def may_be_final(self) -> bool:
        """Whether nothing tells if this is unscheduled IR, or has passed a pipeliner in vain."""
        is_told = self.is_final or self._is_named("before")
        return self.form is Form.BEFORE and not is_told

    @property
    def _is_from_cache(self) -> bool:
        return bool(self.metadata.triton_version and self.metadata.target)

    @property
    def is_scheduled(self) -> bool:
        """Whether the IR is between the passes that give stages and that expand loops."""
        return (self.form is Form.SCHEDULED and not self.is_final) or (
            self.form is Form.BEFORE and self._is_named("scheduled")
        )

    def _is_named(self, *forms: str) -> bool:
        return not set(forms).isdisjoint(PurePath(self.module.file).name.split("."))

    @cached_property
    def is_hand_scheduled(self) -> bool:
        """As a Gluon kernel is. `run --apply` leaves those alone."""
        return not (self.has_ttir or self.before) and is_hand_scheduled(self.function)

    @property
    def may_be_gluon(self) -> bool:
        """Triton's cache has no TTIR for a Gluon kernel."""
        from_cache = self._is_from_cache and self.is_final
        return self.is_hand_scheduled or bool(from_cache and not (self.has_ttir or self.before))

    @property
    def recorded_shared(self) -> int | None:
        """Triton's own total for this very IR."""
        is_alone = sum(function.is_public for function in self.module.functions) == 1
        return self.metadata.shared if self.is_final and is_alone else None


def kernels_of(module: Module, options: Options, metadata: Metadata | None = None) -> list[Kernel]:
    """A kernel for each public function, with the options' defaults settled."""
    metadata = metadata or Metadata()
    rules, rules_from = _choose_rules(module, options, metadata)
    origins = {"option": options.num_stages, "metadata": metadata.num_stages}
    num_stages_from = next((name for name, n in origins.items() if n is not None), "default")
    compile_options = _compile_options(module, metadata)
    kernels = []
    for function in module.functions:
        if not function.is_public:
            continue
        target = Target.of(function.op, metadata.target)
        gpu = choose_gpu(options, target or implied_target(function))
        built_for = target or gpu.target
        default = AMD_NUM_STAGES if built_for.is_amd else DEFAULT_NUM_STAGES
        num_stages = _first(options.num_stages, metadata.num_stages, default)
        has_backend = bool(built_for.capability or built_for.is_amd)
        may_ask = may_ask_triton(options, metadata, rules) and has_backend
        build = Build(built_for, num_stages, compile_options)
        kernels.append(
            Kernel(
                file=module.file,
                module=module,
                function=function,
                rules=rules,
                rules_from=rules_from,
                num_stages=num_stages,
                num_stages_from=num_stages_from,
                target=target,
                gpu=gpu,
                smem_limit=_first(options.smem_limit, gpu.shared_per_block),
                metadata=metadata,
                notes=(*module.notes, *notes_on(gpu, target, function, options)),
                build=build if may_ask else None,
            )
        )
    return kernels


def _compile_options(module: Module, metadata: Metadata) -> tuple[tuple[str, Any], ...]:
    """The metadata's `num_warps` also counts the warps that specialisation added."""
    given = {"num_warps": module.attrs.get("ttg.num-warps")}
    return tuple((name, given.get(name) or value) for name, value in metadata.options)


def may_ask_triton(options: Options, metadata: Metadata, rules: str) -> bool:
    """Whether the installed Triton is the one that a kernel is to be judged by."""
    version = installed.triton_version() if options.use_triton else None
    if version is None or rules != installed.triton_rules():
        return False
    return installed.release(metadata.triton_version or version) == installed.release(version)


def _first(*choices: int | None) -> int:
    return next(choice for choice in choices if choice is not None)


def _choose_rules(module: Module, options: Options, metadata: Metadata) -> tuple[str, str]:
    if options.rules:
        return options.rules, "option"
    if metadata.triton_version:
        return rule_sets.rules_for_version(metadata.triton_version), "metadata"
    version = installed.triton_version() if options.use_triton else None
    if rules := rule_sets.rules_from_syntax(module, version and installed.release(version)):
        return rules, "syntax"
    return rule_sets.NEWEST, "default"

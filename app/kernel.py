"""One public function, with everything that is known about how it was compiled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ttsolve.heuristics import rules as rule_sets
from ttsolve.ir.core import Function, Module
from ttsolve.ir.stage import Stage, compute_capability, stage_of
from ttsolve.options import Options
from ttsolve.solver.gpu import Gpu, find_gpu, gpu_for_capability

DEFAULT_NUM_STAGES = 3


@dataclass(frozen=True)
class Metadata:
    """What Triton recorded about a compilation, where the input came with that."""

    triton_version: str | None = None
    target: str | None = None
    num_stages: int | None = None


@dataclass(frozen=True)
class Kernel:
    file: str
    module: Module
    function: Function
    """The latest stage at hand: what memory and axis info are read from."""
    rules: str
    rules_from: str
    """Where `rules` came from: "option", "metadata", "syntax" or "default"."""
    num_stages: int
    target: str | None
    gpu: Gpu
    smem_limit: int
    metadata: Metadata = Metadata()
    before: Kernel | None = None
    """The same kernel before latencies were assigned, where `function` is past that."""
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function.name

    @cached_property
    def stage(self) -> Stage:
        return stage_of(self.function)


def kernels_of(module: Module, options: Options, metadata: Metadata | None = None) -> list[Kernel]:
    """A kernel for each public function, with the options' defaults settled."""
    metadata = metadata or Metadata()
    rules, rules_from = _choose_rules(module, options, metadata)
    kernels = []
    for function in module.functions:
        if not function.is_public:
            continue
        if options.gpu:
            gpu = find_gpu(options.gpu)
        else:
            gpu = gpu_for_capability(compute_capability(function.op, metadata.target))
        kernels.append(
            Kernel(
                file=module.file,
                module=module,
                function=function,
                rules=rules,
                rules_from=rules_from,
                num_stages=_first(options.num_stages, metadata.num_stages, DEFAULT_NUM_STAGES),
                target=function.op.inherited("ttg.target", metadata.target),
                gpu=gpu,
                smem_limit=_first(options.smem_limit, gpu.shared_per_block),
                metadata=metadata,
            )
        )
    return kernels


def _first(*choices: int | None) -> int:
    return next(choice for choice in choices if choice is not None)


def _choose_rules(module: Module, options: Options, metadata: Metadata) -> tuple[str, str]:
    if options.rules:
        return options.rules, "option"
    if metadata.triton_version:
        return rule_sets.rules_for_version(metadata.triton_version), "metadata"
    if rules := rule_sets.rules_from_syntax(module):
        return rules, "syntax"
    return rule_sets.NEWEST, "default"

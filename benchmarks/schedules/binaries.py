"""Compile a case for a named target. No GPU is needed. Written for Triton 3.6."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import triton
from cases import CASES
from kernels.workload import Workload
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import mangle_type

from ttsolve.compiler import passes
from ttsolve.ir.target import Target

_PROJECT = Path(__file__).resolve().parents[2]
_PACKAGES = Path(triton.__file__).parents[1]


@dataclass(frozen=True)
class Recipe:
    """Enough to compile a variant in one process and find it in Triton's cache in another."""

    case: str
    capability: int
    num_stages: int
    final_ir: str | None = None
    """A file that replaces Triton's own final TTGIR."""

    @property
    def target(self) -> GPUTarget:
        return GPUTarget("cuda", self.capability, 32)

    @property
    def options(self) -> dict[str, Any]:
        warps = CASES[self.case].warps
        return {"num_warps": warps, "num_stages": self.num_stages, "ir_override": self.final_ir}


@cache
def outline(case: str) -> Workload:
    """The workload without its data."""
    with torch.device("meta"):
        return CASES[case].build()


def source(recipe: Recipe) -> ASTSource:
    """Specialised as a launch would be: every pointer and integer here is a multiple of 16."""
    workload = outline(recipe.case)
    arguments, constants = workload.named_arguments(), workload.constants_for(recipe.num_stages)
    signature = {name: mangle_type(value) for name, value in arguments.items()}
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, value in enumerate(arguments.values())
        if torch.is_tensor(value) or (isinstance(value, int) and value % 16 == 0)
    }
    absent = {name: None for name, value in arguments.items() if value is None}
    signature |= {name: "constexpr" for name in workload.kernel.arg_names if name in constants}
    return ASTSource(workload.kernel, signature, constants | absent, aligned)


def compiled(recipe: Recipe) -> Any:
    triton.knobs.compilation.store_binary_only = True
    # Trial compiles set switches in the environment, which would give each process its own key.
    return triton.compile(source(recipe), recipe.target, recipe.options, _env_vars={})


def fill_cache(recipe: Recipe) -> int:
    """Compile the variant, print the assembler's log, and give the shared memory."""
    triton.knobs.nvidia.dump_ptxas_log = True
    return int(compiled(recipe).metadata.shared)


def ttir(recipe: Recipe) -> str:
    """With locations that name no folder of this machine."""
    backend = make_backend(recipe.target)
    options = backend.parse_options(recipe.options)
    context = passes.Backend(Target.cuda(recipe.capability), {}).parse("module {}").context
    generators = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source(recipe).make_ir(recipe.target, options, *generators, context)
    text = str(backend.make_ttir(module, {}, options, recipe.capability))
    return text.replace(f"{_PACKAGES}/", "").replace(f"{_PROJECT}/", "")


def with_tritons_latencies(unscheduled: str, recipe: Recipe) -> str:
    backend = passes.Backend(Target.cuda(recipe.capability), {"num_stages": recipe.num_stages})
    module = backend.parse(unscheduled)
    steps = backend.passes("make_ttgir", module)
    passes.run([step for step in steps if step.name == passes.ASSIGN_LATENCIES], module)
    return str(module)

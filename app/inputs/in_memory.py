"""Kernels from Triton's own objects. Neither needs a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ttsolve.compiler import installed
from ttsolve.compiler.recipe import Recipe, recipe_of
from ttsolve.inputs.compilation import Compilation, kernels_from
from ttsolve.inputs.gpus import choose_gpu
from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.metadata import metadata_from
from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_modules
from ttsolve.options import Options


def from_compiled(compiled: Any, options: Options, before: str | None = None) -> Kernel:
    """From a `CompiledKernel`, whose TTIR is replayed unless its unscheduled IR is given."""
    name = compiled.name
    texts = {
        "ttir": None if before else compiled.asm.get("ttir"),
        "before": before,
        "final": compiled.asm.get("ttgir"),
    }
    if not any(texts.values()):
        raise InputError("Triton kept no IR of this kernel (TRITON_STORE_BINARY_ONLY)", name)
    metadata = compiled.metadata._asdict()
    kernel = from_texts(name, {**metadata, "target": vars(metadata["target"])}, options, **texts)
    return replace(kernel, recipe=recipe_of(compiled))


def from_jit(
    function: Any,
    signature: Mapping[str, str],
    constexprs: Mapping[str, Any] | None,
    target: str | None,
    compile_options: Mapping[str, Any],
    options: Options,
) -> Kernel:
    """From a `@triton.jit` function. A type such as `*fp16:16` promises a multiple of 16."""
    from ttsolve.compiler.frontend import source_of, ttir_from

    chosen = Target.named(target) if target else choose_gpu(options, None).target
    if chosen is None:
        raise InputError(f"'{target}' is not a target such as 'cuda:90', 'sm_90' or 'gfx942'")
    if options.num_stages is not None:
        compile_options = {**compile_options, "num_stages": options.num_stages}
    source = source_of(function, signature, constexprs or {})
    ttir, settled = ttir_from(source, chosen, compile_options)
    kernel = from_texts(settled["name"], record_of(chosen, settled), options, ttir=ttir)
    return replace(kernel, recipe=Recipe(source, chosen, compile_options))


def record_of(target: Target, compile_options: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata that the installed Triton would store for such a compilation."""
    return {**compile_options, "target": vars(target), "triton_version": installed.triton_version()}


def from_texts(
    name: str, metadata: Mapping[str, Any], options: Options, **stages: str | None
) -> Kernel:
    """The kernel is named by the place of its `def`, since it has no file of IR."""
    modules: dict[str, Module] = {
        stage: parse_modules(text, f"the {stage} IR of {name}")[0]
        for stage, text in stages.items()
        if text
    }
    compilation = Compilation(name, metadata=metadata_from(metadata), **modules)
    kernel = kernels_from(compilation, options)[0]
    source = kernel.function.op.source
    return replace(kernel, file=str(source)) if source.file != kernel.module.file else kernel

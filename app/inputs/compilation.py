"""Join the forms of one compilation into one kernel, asking Triton for those that are missing."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from ttsolve.compiler import installed
from ttsolve.compiler.child import GRACE_SECONDS, OutOfTime, TritonFailed, limited_to
from ttsolve.compiler.trial import Build, trial_compile, trial_from_ttir, unscheduled, work_of
from ttsolve.inputs.kernel import DEFAULT_NUM_STAGES, Kernel, Metadata, kernels_of
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.core import Module
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.solver.status import DEFAULT_SECONDS

# Tried in this order where nothing says what Triton was given.
_LIKELY_NUM_STAGES = (3, 2, 4, 1, 5, 6, 7, 8)
_OUT_OF_TIME = (
    "Triton did not finish compiling this within the time limit, so figures are estimated"
)


@dataclass(frozen=True)
class Compilation:
    """What is at hand of one compilation: at least one of the modules."""

    file: str
    ttir: Module | None = None
    before: Module | None = None
    final: Module | None = None
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def latest(self) -> Module:
        module = self.final or self.before or self.ttir
        assert module
        return module


def kernels_from(compilation: Compilation, options: Options, replay: bool = True) -> list[Kernel]:
    """A kernel for each public function, in the latest form, with its unscheduled one."""
    kernels = _join(compilation, options)
    notes: list[str] = []
    is_unrecorded = options.num_stages is None and compilation.metadata.num_stages is None
    if kernels and replay:
        first = kernels[0]
        if compilation.ttir and first.rules_from == "default" and options.use_triton:
            # Nothing speaks against the installed Triton, so it is the one to replay with.
            assumed = replace(compilation.metadata, triton_version=installed.triton_version())
            if assumed.triton_version:
                compilation = replace(compilation, metadata=assumed)
                kernels = kernels_from(compilation, options)
                return [replace(kernel, rules_from="installed") for kernel in kernels]
        if first.build:
            try:
                compilation, notes = _complete(compilation, first.build, options)
                kernels = _join(compilation, options)
                if _OUT_OF_TIME in notes:
                    kernels = [replace(each, build=None, outlasts_triton=True) for each in kernels]
            except TritonFailed as failure:
                notes = [f"Triton {installed.triton_version()} could not compile this: {failure}"]
        elif compilation.ttir and not compilation.before and _needs_replay(first):
            notes = [_why_no_replay(first, options)]
    if is_unrecorded and compilation.metadata.num_stages is not None:
        kernels = [replace(kernel, num_stages_from="inferred") for kernel in kernels]
    elif is_unrecorded and compilation.before and compilation.final and not notes:
        notes.append(f"num_stages is not recorded: {DEFAULT_NUM_STAGES} is assumed")
    if compilation.metadata.optimised:
        notes.append("compiled under ttsolve: the memory shown is that of the changed kernel")
    return [replace(kernel, notes=(*kernel.notes, *notes)) for kernel in kernels]


def _join(compilation: Compilation, options: Options) -> list[Kernel]:
    kernels = kernels_of(compilation.latest, options, compilation.metadata)
    earlier: dict[str, Kernel] = {}
    if kernels and compilation.before and compilation.final:
        same_rules = replace(options, rules=kernels[0].rules)
        for kernel in kernels_of(compilation.before, same_rules, compilation.metadata):
            earlier[kernel.name] = replace(kernel, rules_from=kernels[0].rules_from)
    return [
        replace(
            kernel,
            file=compilation.file,
            before=earlier.get(kernel.name),
            has_ttir=compilation.ttir is not None,
            ttir=compilation.ttir,
            stops_early=compilation.final is None,
        )
        for kernel in kernels
    ]


def _complete(
    compilation: Compilation, build: Build, options: Options
) -> tuple[Compilation, list[str]]:
    """With `before`, `final` and `num_stages`, as far as Triton can supply them."""
    ttir, before, final = compilation.ttir, compilation.before, compilation.final
    if not ttir and not (before and final):
        return compilation, []
    build, notes = _with_warps(build, compilation)

    seconds = None if options.deterministic else options.time_limit
    source = before or ttir
    assert source
    text = print_module(source)

    def unscheduled_for(build: Build) -> str:
        return text if compilation.before else unscheduled(text, build)

    metadata = compilation.metadata
    try:
        if not build.target.assigns_latencies:
            if not final:
                with limited_to(seconds and max(seconds, DEFAULT_SECONDS)):
                    final = _parse(
                        trial_from_ttir(text, build).final, f"{compilation.file} (final)"
                    )
                metadata = replace(metadata, shared=None)
            return replace(compilation, final=final, metadata=metadata), notes
        if final and options.num_stages is None and metadata.num_stages is None:
            with limited_to(seconds):
                guesses = (replace(build, num_stages=count) for count in _LIKELY_NUM_STAGES)
                made = ((x, trial_compile(unscheduled_for(x), x).final) for x in guesses)
                same = (x for x, ir in made if _outline(_parse(ir, "trial")) == _outline(final))
                guess = next(same, None)
            if guess:
                build, metadata = guess, replace(metadata, num_stages=guess.num_stages)
            else:
                notes.append(
                    f"Triton {installed.triton_version()} does not reproduce this kernel with any "
                    f"num_stages, so {build.num_stages} is assumed; is it from another version?"
                )
        if not before:
            # Without these loops a TTIR has no answer at all, so they may take a little longer.
            with limited_to(seconds and max(seconds, DEFAULT_SECONDS)):
                before = _parse(unscheduled_for(build), f"{compilation.file} (unscheduled)")
        if not final:
            metadata = replace(metadata, shared=None)  # the options may differ from those recorded
            if options.deterministic and work_of(before) > max(options.time_limit, GRACE_SECONDS):
                raise OutOfTime
            with limited_to(seconds and max(seconds, GRACE_SECONDS)):
                trial = trial_compile(unscheduled_for(build), build)
            final = _parse(trial.final, f"{compilation.file} (final)")
    except OutOfTime:
        notes.append(_OUT_OF_TIME)
    return replace(compilation, before=before, final=final, metadata=metadata), notes


def _with_warps(build: Build, compilation: Compilation) -> tuple[Build, list[str]]:
    """The metadata's `num_warps` also counts the warps that specialisation added."""
    options = dict(build.options)
    notes = []
    attrs = compilation.latest.attrs
    if "ttg.num-warps" in attrs:
        options.update(num_warps=attrs["ttg.num-warps"], num_ctas=attrs.get("ttg.num-ctas", 1))
    elif "num_warps" not in options:
        notes.append(
            f"no metadata: compiled for {build.target.short_name} with 4 warps and "
            f"num_stages={build.num_stages}"
        )
    elif any("tt.warp_specialize" in op.attrs for op in compilation.latest.op.walk()):
        options["num_warps"] = 4
        notes.append("warp-specialised, and no .ttgir gives the number of warps: 4 are assumed")
    return replace(build, options=tuple(options.items())), notes


def _parse(text: str, label: str) -> Module:
    return parse_modules(text, label)[0]


def _outline(module: Module) -> Counter[object]:
    """What `num_stages` changes: the buffers, and the copies and loads of each prologue."""
    return Counter(
        (op.name, op.result.type.shape if op.results else None)
        for op in module.op.walk()
        if re.search("alloc|load|copy|gather", op.name)
    )


def _needs_replay(kernel: Kernel) -> bool:
    return kernel.form is Form.TTIR or kernel.built_for.assigns_latencies


def _why_no_replay(kernel: Kernel, options: Options) -> str:
    version = installed.triton_version()
    consequence = "the TTIR is not replayed, and other schedules are estimated, not compiled"
    if kernel.form is Form.TTIR:
        consequence = "the TTIR is not compiled further"
    if not options.use_triton:
        return f"without Triton, {consequence}"
    if version is None:
        return f"Triton is not installed, so {consequence}"
    if kernel.target and not (kernel.target.is_nvidia or kernel.target.is_amd):
        return f"Triton has no backend for {kernel.target}, so {consequence}"
    wanted = kernel.metadata.triton_version if kernel.rules_from == "metadata" else kernel.rules
    return f"this needs Triton {wanted}, but {version} is installed, so {consequence}"

"""Compile a launched kernel's TTIR under other options and latencies. Needs no GPU."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from table import MAX_STAGES, Variant

from ttsolve.compiler.binary import read_binary
from ttsolve.compiler.trial import Build, trial_compile, unscheduled
from ttsolve.ir.target import Target
from ttsolve.solver.machine.gpu import gpu_for_capability
from ttsolve.solver.schedule.option_search import caps_worth_trying

_LOOP_BODY = re.compile(r"^.*\bscf\.for\b.*\{$|^ *\} do \{$(?:\n *\^bb.*$)?", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    ttir: Path
    capability: int
    options: dict[str, Any]
    """All that the package gave the compiler."""

    def build(self, num_warps: int, num_stages: int) -> Build:
        options = {"num_warps": num_warps, "num_ctas": self.options["num_ctas"]}
        return Build(Target.cuda(self.capability), num_stages, tuple(options.items()))

    def unscheduled(self, num_warps: int) -> str:
        return unscheduled(self.ttir.read_text(), self.build(num_warps, 1))


@dataclass(frozen=True)
class Built:
    variant: Variant
    annotated: Path | None = None
    """Unscheduled TTGIR with other latencies than Triton's."""
    files: dict[str, str] | None = None
    """Its entry in Triton's cache."""


def over_stages(source: Source, num_warps: int) -> list[Built]:
    """Where a `num_stages` changes nothing, the variant names the one that it repeats."""
    limit, text = (
        gpu_for_capability(source.capability).shared_per_block,
        source.unscheduled(num_warps),
    )
    first: dict[str, int] = {}
    found = []
    for num_stages in range(1, max(MAX_STAGES, source.options["num_stages"]) + 1):
        trial = trial_compile(text, source.build(num_warps, num_stages))
        same = first.setdefault(trial.final, num_stages)
        status = (
            "too_large" if trial.shared > limit else "repeat" if same < num_stages else "wanted"
        )
        variant = Variant(num_warps=num_warps, num_stages=num_stages, status=status)
        repeats = same if status == "repeat" else None
        found.append(Built(replace(variant, shared=trial.shared, repeats=repeats)))
    return found


def over_caps(source: Source, uncapped: Built) -> list[Built]:
    variant, gpu = uncapped.variant, gpu_for_capability(source.capability)
    if variant.binary is None or variant.latencies:
        return []
    caps = caps_worth_trying(gpu, variant.num_warps, variant.shared, variant.binary.registers)
    plain = replace(variant, status="wanted", binary=None)
    return [Built(replace(plain, maxnreg=cap)) for cap in caps]


def assemble(source: Source, wanted: Built) -> Built:
    variant, final = wanted.variant, None
    if wanted.annotated:
        build = source.build(variant.num_warps, variant.num_stages)
        trial = trial_compile(wanted.annotated.read_text(), build)
        if trial.shared > gpu_for_capability(source.capability).shared_per_block:
            return Built(replace(variant, status="too_large", shared=trial.shared))
        final = wanted.annotated.with_suffix(".final.ttgir")
        final.write_text(trial.final)
    kernel = _compile(
        source,
        num_warps=variant.num_warps,
        num_stages=variant.num_stages,
        maxnreg=variant.maxnreg,
        ir_override=final and str(final),
    )
    binary = read_binary(kernel.asm["cubin"], kernel.asm["ptx"])
    variant = replace(variant, status="compiled", shared=kernel.metadata.shared, binary=binary)
    return replace(wanted, variant=variant, files=_to_launch(kernel))


def count_loops(source: Source) -> int:
    return len(_LOOP_BODY.findall(source.ttir.read_text()))


def counting_trips(source: Source, address: int, grid: tuple[int, int, int]) -> dict[str, str]:
    """A build in which each iteration adds 1 to the `int32` at `address[loop][block]`."""
    (x, y, z), loops = grid, iter(range(count_loops(source)))

    def count(start: re.Match) -> str:
        loop = next(loops)
        lines = [f"%_{axis} = tt.get_program_id {axis} : i32" for axis in "xyz"]
        lines += [
            f"%_width = arith.constant {x} : i32",
            f"%_area = arith.constant {x * y} : i32",
            "%_one = arith.constant 1 : i32",
            f"%_address = arith.constant {address + 4 * loop * x * y * z} : i64",
            "%_row = arith.muli %_y, %_width : i32",
            "%_layer = arith.muli %_z, %_area : i32",
            "%_start = arith.addi %_row, %_layer : i32",
            "%_block = arith.addi %_start, %_x : i32",
            "%_base = tt.int_to_ptr %_address : i64 -> !tt.ptr<i32>",
            "%_place = tt.addptr %_base, %_block : !tt.ptr<i32>, i32",
            "%_old = tt.atomic_rmw add, relaxed, gpu, %_place, %_one : (!tt.ptr<i32>, i32) -> i32",
        ]
        return "\n".join([start[0], *(line.replace("%_", f"%count{loop}_") for line in lines)])

    counting = source.ttir.with_name("counting.ttir")
    counting.write_text(_LOOP_BODY.sub(count, source.ttir.read_text()))
    return _to_launch(_compile(replace(source, ttir=counting), num_stages=1))


def _compile(source: Source, **changes: Any) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("cuda", source.capability, 32)
    return triton.compile(str(source.ttir), target, source.options | changes)


def _to_launch(kernel: Any) -> dict[str, str]:
    files = kernel.metadata_group.items()
    return {name: str(path) for name, path in files if name.endswith((".json", ".cubin"))}

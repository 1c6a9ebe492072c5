"""Compile the kernels of kernels.py with the installed Triton, into ir/. Needs no GPU."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import kernels
import triton
from triton.backends.compiler import GPUTarget

from ttsolve.compiler.frontend import source_of
from ttsolve.compiler.trial import Build, unscheduled
from ttsolve.ir.files import write_whole
from ttsolve.ir.target import Target

HERE = Path(__file__).resolve().parent
KEPT_METADATA = ("name", "triton_version", "num_warps", "num_ctas", "num_stages", "shared")


@dataclass(frozen=True)
class Example:
    kernel: triton.JITFunction
    types: list[str]
    """Of the arguments that are not constexprs."""
    constexprs: dict[str, int]
    num_warps: int
    num_stages: int
    capability: int = 90


HALF, INT = "*fp16", "i32:16"  # sizes are multiples of 16
GEMM = [HALF] * 3 + [INT] * 3
EXAMPLES = {
    "gemm": Example(kernels.gemm, GEMM, {"BM": 128, "BN": 128, "BK": 64}, 4, 3),
    # With one slot fewer, two blocks would share an SM.
    "deep_gemm": Example(kernels.gemm, GEMM, {"BM": 128, "BN": 128, "BK": 64}, 4, 4),
    # Three slots fit for A, but not for B as well.
    "wide_gemm": Example(kernels.gemm, GEMM, {"BM": 128, "BN": 256, "BK": 128}, 8, 3),
    # Four slots for each of the three rings are more than an H100 or H200 has.
    "gated_gemm": Example(
        kernels.gated_gemm, [HALF, *GEMM], {"BM": 128, "BN": 64, "BK": 128}, 8, 4
    ),
    # With --max-stages 3, a third slot fits for K or for V, but not for both.
    "attention": Example(
        kernels.attention, [HALF] * 4 + ["fp32", INT, INT], {"D": 256, "BM": 128, "BN": 64}, 8, 2
    ),
    "paged_attention": Example(
        kernels.paged_attention,
        [HALF] * 3 + ["*i32", HALF, "fp32", INT, INT],
        {"D": 128, "GROUP": 16, "PAGE": 64},
        4,
        4,
    ),
    "row_distance": Example(
        kernels.row_distance, [HALF, HALF, "*fp32", INT], {"BLOCK": 2048, "STAGES": 3}, 4, 3
    ),
    "tma_gemm": Example(
        kernels.tma_gemm,
        [f"tensordesc<fp16[{shape}]>" for shape in ("128,64", "256,64", "128,256")] + [INT],
        {"BM": 128, "BN": 256, "BK": 64},
        8,
        3,
    ),
    "blackwell_attention": Example(
        kernels.attention,
        [HALF] * 4 + ["fp32", INT, INT],
        {"D": 128, "BM": 128, "BN": 64},
        4,
        3,
        capability=100,
    ),
}


def compile_example(example: Example) -> triton.compiler.CompiledKernel:
    signature = dict(zip(example.kernel.arg_names, example.types, strict=False))
    source = source_of(example.kernel, signature, example.constexprs)
    options = {"num_warps": example.num_warps, "num_stages": example.num_stages}
    return triton.compile(source, GPUTarget("cuda", example.capability, 32), options)


def with_relative_locations(text: str) -> str:
    for root in (HERE.parent, Path(triton.__file__).parent.parent):
        text = re.sub(f'"{re.escape(str(root) + os.sep)}(?=examples|triton)', '"', text)
    return text


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    triton.knobs.compilation.always_compile = True  # a cached kernel has its old locations
    for name, example in EXAMPLES.items():
        compiled = compile_example(example)
        build = Build(
            Target.cuda(example.capability), example.num_stages, (("num_warps", example.num_warps),)
        )
        metadata = {key: getattr(compiled.metadata, key) for key in KEPT_METADATA}
        metadata["tmem_size"] = compiled.metadata.tmem_size
        metadata["target"] = vars(compiled.metadata.target)
        for suffix, text in {
            "ttir": compiled.asm["ttir"],
            "before.ttgir": unscheduled(compiled.asm["ttir"], build),
            "ttgir": compiled.asm["ttgir"],
            "json": json.dumps(metadata, indent=2) + "\n",
        }.items():
            write_whole(folder / f"{name}.{suffix}", with_relative_locations(text))
        print(f"{name}: {metadata['shared']} bytes shared, {metadata['tmem_size']} TMEM columns")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else HERE / "ir")

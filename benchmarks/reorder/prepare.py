"""Compile the kernels for Hopper and write each one's final IR, before and after the moves.

Needs Triton but no GPU. `on_gpu.py` then runs what this wrote, under the same Triton.
"""

import argparse
from pathlib import Path

import triton
from kernels import CASES
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ttsolve.analyses.memory import analyze_memory
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.files import read_modules, write_whole
from ttsolve.ir.rewrite.moves import apply_moves
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.solver.memory.moves import safe_moves


def final_ir(case: str, capability: int = 90) -> str:
    kernel, rows, columns, warps = CASES[case]
    types = ["*fp16"] * 4 + ["i32", "constexpr", "constexpr"]
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = ASTSource(kernel, signature, {"M": rows, "N": columns}, aligned)
    target = GPUTarget("cuda", capability, 32)
    return triton.compile(source, target, {"num_warps": warps}).asm["ttgir"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for case in CASES:
        path = folder / f"{case}.ttgir"
        write_whole(path, final_ir(case))
        [kernel] = kernels_of(read_modules(path)[0], Options(), Metadata(triton.__version__))
        shared = analyze_memory(kernel, Options()).shared
        moves = safe_moves(shared.reordered)
        if moves:
            apply_moves(kernel.function, moves)
            write_whole(folder / f"{case}.moved.ttgir", print_module(kernel.module))
        names = " ".join(move.op for move in shared.reordered.moves)
        print(f"{case:36}{shared.heuristic:8}{shared.reordered.allocated:8}  {names}")


if __name__ == "__main__":
    main()

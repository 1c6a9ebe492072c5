"""Run the allocation, alias and tensor-memory expectations of Triton's own tests.

Those tests run one analysis alone, so `scf` is not lowered first.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ttsolve.heuristics.memory.allocators import allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.ir.core import Function, Module, Op, Region, Value
from ttsolve.ir.files import read_modules, read_text

Remark = tuple[int, str]
Outcome = tuple[int, str, bool]


def expected_remarks(lines: list[str]) -> Iterator[Remark]:
    for number, line in enumerate(lines, 1):
        if found := re.search(r"expected-remark @(?:below|\+(\d+)) \{\{(.*)\}\}", line):
            later = range(number + int(found[1] or 1), len(lines) + 1)
            yield next(at for at in later if "expected-remark" not in lines[at - 1]), found[2]


def compare_remarks(path: Path, given: list[Remark]) -> Iterator[Outcome]:
    """As with -verify-diagnostics, a remark that nobody expects fails too."""
    left = Counter(given)
    for line, text in expected_remarks(read_text(path).splitlines()):
        same_line = [remark for remark in +left if remark[0] == line and remark[1].endswith(text)]
        left.subtract(sorted(same_line, key=lambda remark: len(remark[1]))[:1])
        yield line, f"expected '{text}'", bool(same_line)
    for line, text in left.elements():
        yield line, f"unexpected '{text}'", False


def functions_of(path: Path) -> list[Function]:
    return [function for module in read_modules(path) for function in module.functions]


def allocation(path: Path, rules: str) -> Iterator[Outcome]:
    remarks = []
    for function in functions_of(path):
        buffers = FunctionBuffers(function, rules, lowered=False).shared
        answer = allocate_shared(buffers)
        remarks += [(function.op.line, function.name), (function.op.line, f"size = {answer.total}")]
        for buffer, offset in zip(buffers, answer.offsets, strict=True):
            kind = {"explicit": "", "scratch": "scratch ", "call": "virtual "}[buffer.kind]
            remarks.append((buffer.op.line, f"{kind}offset = {offset}, size = {buffer.size}"))
    yield from compare_remarks(path, remarks)
    constant = [
        buffer.size
        for function in functions_of(path)
        for buffer in FunctionBuffers(function, rules, lambda op: 128, lowered=False).shared
        if buffer.kind == "scratch" and buffer.op.name not in ("tt.func", "ttg.warp_specialize")
    ]
    yield 2, "a size function of 128 sizes all scratch", set(constant) == {128}


def printed_names(region: Region, values: int, arguments: int, names: dict[Value, str]) -> None:
    """The numbers that MLIR prints: a region's own values first, then each nested region's."""
    for block in region.blocks:
        for argument in block.args:
            is_entry = block is region.blocks[0]
            names[argument] = f"%arg{arguments}" if is_entry else f"%{values}"
            values, arguments = values + (not is_entry), arguments + is_entry
        for op in block.ops:
            if op.results and op.name != "arith.constant":
                for result in op.results:
                    names[result] = f"%{values}" + f"#{result.index}" * (len(op.results) > 1)
                values += 1
    for block in region.blocks:
        for inner in (inner for op in block.ops for inner in op.regions):
            printed_names(inner, values, arguments, names)


def shown_aliases(op: Op) -> list[tuple[Value, Value]]:
    """The values that the test prints at an op, each with the value whose aliases it shows."""
    if op.successors:
        return [(argument, argument) for argument in op.block.args]
    is_loop = op.name == "scf.for" and op.results
    carried = list(zip(op.body.args[1:], op.operands[3:], strict=True)) if is_loop else []
    return carried + [(result, result) for result in op.results]


def alias(path: Path, rules: str) -> Iterator[Outcome]:
    remarks = []
    for function in functions_of(path):
        names: dict[Value, str] = {}
        printed_names(function.op.regions[0], 0, 0, names)
        buffers = FunctionBuffers(function, rules, lambda op: 0, lowered=False).shared
        for op in function.walk():
            for value, judged in shown_aliases(op):
                roots = sorted(names[one.op.result] for one in buffers if judged in one.values)
                remarks += [(op.line, f"{names[value]} -> {','.join(roots)}")] if roots else []
    yield from compare_remarks(path, remarks)


def tmem_output(module: Module, rules: str) -> Iterator[str]:
    """The lines of the pass's output that the test's CHECK lines look at."""
    allocated = {
        function: allocate_tmem(FunctionBuffers(function, rules, lowered=False).tmem)
        for function in module.functions
    }
    yield f"ttg.tensor_memory_size = {max(answer.total for answer in allocated.values())} "
    for function, answer in allocated.items():
        yield f"@{function.name}("
        allocs = [op for op in function.walk() if op.name == "ttng.tmem_alloc"]
        for op, column, half in zip(allocs, answer.offsets, answer.halves, strict=True):
            yield (
                f"ttng.tmem_alloc {'%0 ' * len(op.operands)}{{tensor_memory_col_offset = {column} "
                f": i32, tensor_memory_row_offset = {16 * half} : i32}}"
            )


def tmem(path: Path, rules: str) -> Iterator[Outcome]:
    output = [line for module in read_modules(path) for line in tmem_output(module, rules)]
    at = 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        found = re.search(r"// CHECK(-LABEL|-NOT|-COUNT-(\d+))?: (.*)", line)
        if not found:
            continue
        parts = re.split(r"\{\{(.*?)\}\}", " ".join(found[3].split()))
        pattern = "".join(part if odd % 2 else re.escape(part) for odd, part in enumerate(parts))
        # Stricter than FileCheck, which would skip lines until one matches.
        if found[1] == "-NOT":
            holds = not any(re.search(pattern, text) for text in output[at : at + 1])
        else:
            while "tmem_alloc" not in pattern and not re.search(pattern, output[at]):
                at += 1
            count = int(found[2] or 1)
            holds = sum(bool(re.search(pattern, text)) for text in output[at : at + count]) == count
            at += count
        yield number, f"expected '{found[3]}'", holds


TESTS = {
    "test-allocation.mlir": allocation,
    "test-alias.mlir": alias,
    "test_tensor_memory_allocation.mlir": tmem,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds triton-tests/")
    data = parser.parse_args().data
    failed = False
    for rules in ("2025-05", "3.6"):
        for name, run in TESTS.items():
            outcomes = list(run(data / "triton-tests" / rules / name, rules))
            misses = [(line, what) for line, what, holds in outcomes if not holds]
            for line, what in misses:
                print(f"MISS {rules}/{name}:{line}: {what}")
            print(f"{rules}/{name}: {len(outcomes) - len(misses)} of {len(outcomes)}")
            failed |= bool(misses) or not outcomes
    return failed


if __name__ == "__main__":
    sys.exit(main())

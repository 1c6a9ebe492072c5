"""The copies of Triton's rules against the installed Triton, on random IR.

TTSOLVE_RANDOM_CASES sets how many of each kind are tried.
"""

import os

import memory_oracle
import pytest
from memory_random import AmdGenerator, Generator, memdesc, tensor

from ttsolve.compiler import child
from ttsolve.compiler.installed import triton_rules, triton_version
from ttsolve.compiler.scratch_probe import shared_totals
from ttsolve.heuristics.memory.allocators import allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.heuristics.memory.tmem_layouts import suitable_layout, suits
from ttsolve.heuristics.memory.versions import MEMORY_RULES, memory_rules
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_modules

VERSION = triton_version()
pytestmark = pytest.mark.skipif(VERSION is None, reason="needs Triton")
RULES = VERSION and memory_rules(triton_rules(), VERSION)
SEEDS = range(int(os.environ.get("TTSOLVE_RANDOM_CASES", 30)))


def function_of(text):
    return parse_modules(text, "random.mlir")[0].functions[0]


@pytest.mark.parametrize("vendor", [Generator, AmdGenerator])
@pytest.mark.parametrize("kind", ["conversion", "reduce", "scan", "gather", "histogram", "atomic"])
def test_scratch_sizes_equal_tritons(kind, vendor):
    by_target = {}
    for seed in SEEDS:
        generator = vendor(seed, VERSION)
        text = getattr(generator, kind)()
        # Up to 3.5, Triton aborts on some conversions of slices across CTAs.
        if not (generator.release < (3, 6) and generator.ctas > 1 and "slice" in text):
            by_target.setdefault(generator.target, []).append(text)
    sizes = set()
    for target, texts in by_target.items():
        for text, real in zip(
            texts, child.call(shared_totals, texts, Target.parse(target)), strict=True
        ):
            assert FunctionBuffers(function_of(text), RULES).shared_total == real, text
            sizes.add(real)
    assert len(sizes) > 2


def test_offsets_in_random_control_flow_equal_tritons():
    texts = [Generator(seed, VERSION).program() for seed in SEEDS]
    for text, output in zip(texts, child.call(memory_oracle.allocated, texts), strict=True):
        lowered = function_of(output)
        attrs = [op.attrs for op in lowered.walk()]
        shared = tuple(one["allocation.offset"] for one in attrs if "allocation.offset" in one)
        tmem = [
            (one["tensor_memory_col_offset"], one["tensor_memory_row_offset"] // 16)
            for one in attrs
            if "tensor_memory_col_offset" in one
        ]
        for function in (function_of(text), lowered):
            buffers = FunctionBuffers(function, RULES)
            assert allocate_shared(buffers.shared).offsets == shared, text
            columns = allocate_tmem(buffers.tmem, buffers.tmem_steps)
            assert list(zip(columns.offsets, columns.halves, strict=True)) == tmem, text
            assert columns.total == lowered.op.inherited("ttg.tensor_memory_size"), text


def tmem_store(generator, tile, layout):
    source, target = tensor(*tile[:2], layout), memdesc(*tile)
    body = f"ttng.tmem_store %x, %m, %c : {source} -> {target}"
    return generator.module(body, f"%x: {source}, %m: {target}, %c: i1")


def test_tmem_layouts_are_judged_as_tritons_verifier_does():
    if MEMORY_RULES[RULES].lists_tmem_layouts:
        pytest.skip("this Triton does not verify them")
    texts, suggested = [], []
    for seed in SEEDS:
        generator = Generator(seed, VERSION)
        generator.warps, generator.ctas, generator.capability = 4 << seed % 3, 1, 100
        tile = generator.tmem_tile()
        tile_type = function_of(generator.module("", f"%m: {memdesc(*tile)}")).args[0].type
        suggested.append(
            tmem_store(generator, tile, suitable_layout(tile_type, generator.warps, RULES))
        )
        layout = function_of(suggested[-1]).args[0].type.encoding
        for _ in range(4):
            bits = [
                list(basis) for level in ("lane", "warp", "register") for basis in layout[level]
            ]
            for _ in range(generator.rng.randint(1, 2)):
                one, other = generator.rng.sample(range(len(bits)), 2)
                bits[one], bits[other] = bits[other], bits[one]
            texts.append(tmem_store(generator, tile, generator.linear(bits)))
        texts.append(tmem_store(generator, tile, generator.mma([1, 1], 3)))
    assert all(child.call(memory_oracle.verifies, suggested))
    verdicts = child.call(memory_oracle.verifies, texts + suggested)
    for text, verdict in zip(texts + suggested, verdicts, strict=True):
        function = function_of(text)
        source, target = (argument.type for argument in function.args[:2])
        assert suits(source, target, function.op.num_warps, RULES) == verdict, text
    assert set(verdicts[: len(texts)]) == {True, False}

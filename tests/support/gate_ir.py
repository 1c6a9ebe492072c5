"""Small kernels with planted faults, and a way to run the gate on them."""

import json
import shutil
from pathlib import Path

from click.testing import CliRunner

from ttsolve.cli import main

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "ir"
_LAYOUTS = """#flat = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
#row = #ttg.blocked<{sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]}>
"""
_INDICES, _POINTERS = "tensor<512xi32, #row>", "tensor<512x!tt.ptr<f32>, #row>"


def run(*arguments):
    arguments = [*map(str, arguments), "--no-triton"]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def module(body, name="kernel", arguments="", attrs="", warps=4):
    return (
        f'{_LAYOUTS}module attributes {{"ttg.num-warps" = {warps} : i32, ttg.target = "cuda:100"{attrs}}} {{\n'
        f"tt.func public @{name}({arguments}) {{\n{body}\ntt.return\n}}\n}}\n"
    )


def buffers(*sizes, offsets=None, **more):
    """All live at once. With `offsets`, the IR is allocated."""
    lines, ends = [], []
    for at, size in enumerate(sizes):
        type_ = f"!ttg.memdesc<{size}xi8, #flat, #ttg.shared_memory, mutable>"
        placed = f"{{allocation.offset = {offsets[at]} : i32}}" if offsets else ""
        lines.append(
            f'%b{at} = ttg.local_alloc {placed} : () -> {type_} loc("tile{at}"("k.py":{at + 1}:0))'
        )
        ends.append(f"ttg.local_dealloc %b{at} : {type_}")
    if offsets:
        more["attrs"] = f", ttg.shared = {max(map(sum, zip(offsets, sizes, strict=True)))} : i32"
    return module("\n".join(lines + ends), **more)


def tensor_memory(columns):
    layout = f"#ttng.tensor_memory_encoding<blockM = 128, blockN = {columns}, colStride = 1>"
    return module(
        f"%t = ttng.tmem_alloc : () -> !ttg.memdesc<128x{columns}xf32, {layout}, #ttng.tensor_memory, mutable>"
    )


def loads(*divisors, alignment=16, line=1):
    """Loads at (n + arange) // divisor. For a negative n, Triton is wrong about all but 1."""
    lines = [
        f"%range = tt.make_range {{start = 0 : i32, end = 512 : i32}} : {_INDICES}",
        f"%ns = tt.splat %n : i32 -> {_INDICES}",
        f"%sum = arith.addi %ns, %range : {_INDICES}",
        f"%base = tt.splat %p : !tt.ptr<f32> -> {_POINTERS}",
    ]
    for at, divisor in enumerate(divisors):
        place, index = f'loc("x"("k.py":{line + at}:0))', f"%i{line}_{at}"
        lines += [
            f"%d{at} = arith.constant dense<{divisor}> : {_INDICES}",
            f"{index} = arith.divsi %sum, %d{at} : {_INDICES} {place}",
            f"%a{line}_{at} = tt.addptr %base, {index if divisor > 1 else '%range'} : {_POINTERS}, {_INDICES} {place}",
            f"%x{at} = tt.load %a{line}_{at} : {_POINTERS} {place}",
        ]
    arguments = f"%p: !tt.ptr<f32> {{tt.divisibility = {alignment} : i32}}, %n: i32 {{tt.divisibility = 16 : i32}}"
    return module("\n".join(lines), arguments=arguments)


def cached(folder, letter, text, name="kernel", **metadata):
    """As Triton's cache holds a kernel, in a folder whose name is a hash."""
    home = Path(folder) / (letter * 52)
    metadata = {"triton_version": "3.9.0", "num_warps": 4, "num_stages": 3} | metadata
    write(home / f"{name}.json", json.dumps(metadata))
    return write(home / f"{name}.ttgir", text)


def example(name, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(EXAMPLES / name, target)

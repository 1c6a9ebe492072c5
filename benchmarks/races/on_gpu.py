"""Launch what `prepare.py` made, and compare each buffer with the unpipelined build, bit for bit.

Needs a Hopper GPU, PyTorch and CuPy.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import cupy
import numpy
import torch

ELEMENTS = 1 << 25
DTYPES = {"*f16": torch.float16, "*bf16": torch.bfloat16, "*f32": torch.float32}


def load(folder: Path, build: dict[str, Any]) -> Any:
    kernel = cupy.RawModule(path=str(folder / build["cubin"])).get_function(build["entry"])
    kernel.max_dynamic_shared_size_bytes = build["shared"]
    return kernel


def launch(kernel: Any, build: dict[str, Any], case: dict[str, Any], data: list[Any]) -> list[Any]:
    buffers = [tensor.clone() for tensor in data]
    pointers = (numpy.uint64(buffer.data_ptr()) for buffer in buffers)
    scalars = {"i32": numpy.int32(case["integer"]), "f32": numpy.float32(0.125)}
    arguments = [scalars[type_] if type_ in scalars else next(pointers) for type_ in build["types"]]
    arguments += [numpy.uint64(0)] * (build["parameters"] - len(arguments))
    kernel(tuple(case["grid"]), (build["threads"],), tuple(arguments), shared_mem=build["shared"])
    torch.cuda.synchronize()
    return buffers


def differing(ours: list[Any], theirs: list[Any]) -> int:
    pairs = zip(ours, theirs, strict=True)
    return sum(int((a.view(torch.int32) != b.view(torch.int32)).sum()) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--launches", type=int, default=100)
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name())
    torch.manual_seed(0)
    for path in sorted(arguments.folder.glob("*.json")):
        case = json.loads(path.read_text())
        types = [DTYPES[type_] for type_ in case["plain"]["types"] if type_ in DTYPES]
        data = [0.25 * torch.randn(ELEMENTS, device="cuda", dtype=dtype) for dtype in types]
        right = launch(load(arguments.folder, case["plain"]), case["plain"], case, data)
        print(f"{path.stem}: writes {differing(data, right)} words", flush=True)
        for name in ("plain", "suspect"):
            kernel = load(arguments.folder, case[name])
            wrong = [
                differing(launch(kernel, case[name], case, data), right)
                for _ in range(arguments.launches)
            ]
            launches = f"{sum(map(bool, wrong))} of {len(wrong)} launches differ"
            print(f"  {name}: {launches}, in {min(wrong)} to {max(wrong)} words", flush=True)


if __name__ == "__main__":
    main()

"""Launch what `prepare_edges.py` made at 0, 1, 2, 3 and 37 trips, the last of each masked.

Every launch must equal the first bit for bit, and that the plain build's to rounding. Needs a
Hopper GPU and CuPy. With `--launches 1`, it is short enough to run under `compute-sanitizer`.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import cupy
import numpy

ROWS = (0, 50, 100, 190, 37 * 64 - 5)
TILE = 128 * 64
TOLERANCE = 2e-3  # of the largest result


def random_bytes(element: str, count: int, seeded: numpy.random.Generator) -> Any:
    if element == "i8":
        return seeded.integers(-20, 20, count, numpy.int8)
    if element == "fp8e4nv":  # a sign, and a magnitude under 2
        return seeded.integers(0, 256, count, numpy.uint8) & 0xBF
    numbers = 0.4 * seeded.standard_normal(count, numpy.float32)
    is_half = element == "fp16"
    return numbers.astype(numpy.float16) if is_half else numbers.view(numpy.uint16)[1::2].copy()


class Launcher:
    def __init__(self, folder: Path, build: dict[str, Any], blocks: int) -> None:
        self.build, self.blocks = build, blocks
        self.kernel = cupy.RawModule(path=str(folder / build["cubin"])).get_function(build["entry"])
        self.kernel.max_dynamic_shared_size_bytes = build["shared"]
        self.scratch = cupy.zeros(blocks * 1024, cupy.uint8)  # for descriptors

    def __call__(self, inputs: list[Any], rows: int) -> Any:
        out, build = cupy.zeros(3 * self.blocks * TILE, cupy.float32), self.build
        arguments = [*inputs, out, numpy.int32(rows), self.scratch, numpy.uint64(0)]
        given = tuple(arguments[: build["parameters"]])
        self.kernel((self.blocks,), (build["threads"],), given, shared_mem=build["shared"])
        return out


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="*", help="a pattern of cases, such as '3.9*'")
    parser.add_argument("--builds", nargs="+", default=["ops", "roles"])
    parser.add_argument("--launches", type=int, default=100)
    parser.add_argument("--blocks", type=int, default=400)
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    arguments = parser.parse_args()
    blocks, seeded, data, wrong = arguments.blocks, numpy.random.default_rng(0), {}, 0
    index = cupy.asarray(seeded.integers(0, 4096, 8192, numpy.int32))
    for path in sorted(arguments.folder.glob(f"{arguments.match}.json")):
        case = json.loads(path.read_text())
        if (element := case["element"]) not in data:
            counts = ((3 * blocks + 64) * TILE, 64 * TILE, 64 * TILE)
            data[element] = [cupy.asarray(random_bytes(element, n, seeded)) for n in counts]
        inputs, verdicts = [*data[element], index], []
        print(f"{path.stem}:", end=" ", flush=True)
        plain = Launcher(arguments.folder, case["builds"]["plain"], blocks)
        for name in arguments.builds:
            launch, error, unsteady = Launcher(arguments.folder, case["builds"][name], blocks), 0, 0
            for rows in arguments.rows:
                first = launch(inputs, rows)
                if arguments.launches > 1:
                    expected = plain(inputs, rows)
                    off = float(abs(first - expected).max() / (abs(expected).max() + 1e-9))
                    error = max(off, error) if numpy.isfinite(off) else numpy.inf
                again = (launch(inputs, rows) for _ in range(arguments.launches - 1))
                unsteady += int(sum((each != first).any() for each in again))
            cupy.cuda.runtime.deviceSynchronize()
            wrong += bool(unsteady or error > TOLERANCE)
            verdicts.append(f"{name} is off by {error:.0e}, and {unsteady} launches differ")
        print("; ".join(verdicts), flush=True)
    print(f"{wrong} builds are wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())

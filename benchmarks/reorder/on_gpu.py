"""Run what `prepare.py` wrote: moved kernels must give the same bits, and no new race.

As a control, one kernel is also run with its barriers taken out, which racecheck must notice.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch
import triton
from kernels import STRIDE
from triton.backends.nvidia.compiler import CUDABackend

BLOCKS, TRIPS, SEEDS = 264, 7, 5
CONTROL = "control.ttgir"


def launcher(path: Path, blocks: int, seed: int):
    compiled = triton.compile(str(path))
    generator = torch.Generator("cuda").manual_seed(seed)
    size = blocks * STRIDE.value
    inputs = [(torch.randn(size, device="cuda", generator=generator) / 8).half() for _ in range(3)]
    output = torch.zeros_like(inputs[0])
    return compiled, output, lambda: compiled[blocks, 1, 1](*inputs, output, TRIPS)


def same_results(original: Path, moved: Path) -> tuple[bool, str]:
    same = True
    for seed in range(SEEDS):
        runs = [launcher(path, BLOCKS, seed) for path in (original, moved)]
        for _, _, launch in runs:
            launch()
        expected, got = (output for _, output, _ in runs)
        same &= torch.equal(expected, got) and bool(expected.any() and expected.isfinite().all())
    figures = [
        (kernel.metadata.shared, kernel.n_regs, kernel.n_spills, triton.testing.do_bench(launch))
        for kernel, _, launch in runs
    ]
    return same, "  ->  ".join(
        f"{shared:6} B {registers:3} regs {spills:2} spills {time * 1000:6.1f} us"
        for shared, registers, spills, time in figures
    )


def hazards(path: Path) -> int | None:
    """`None` if the sanitizer did not see the kernel through."""
    command = ["compute-sanitizer", "--tool", "racecheck"]
    done = subprocess.run(
        [*command, sys.executable, __file__, "--once", str(path)], capture_output=True, text=True
    )
    summary = re.search(r"RACECHECK SUMMARY: (\d+) hazard", done.stdout)
    if not summary or "launched" not in done.stdout:
        print(done.stdout[-600:], done.stderr[-600:], file=sys.stderr)
        return None
    return int(summary[1])


def build_control(original: Path) -> Path:
    """The comment gives it an entry of its own in Triton's cache."""
    path = original.with_name(CONTROL)
    path.write_text(f"{original.read_text()}\n// without barriers\n")
    make_ptx = CUDABackend.make_ptx
    with patch.object(
        CUDABackend, "make_ptx", lambda *given: re.sub(r"bar\.sync\s+0;", "", make_ptx(*given))
    ):
        triton.compile(str(path))
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the folder that prepare.py filled")
    parser.add_argument("--once", action="store_true", help="just launch the kernel of one file")
    arguments = parser.parse_args()
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    if arguments.once:
        launcher(arguments.path, 2, 0)[2]()
        torch.cuda.synchronize()
        print("launched")
        return 0

    print(torch.cuda.get_device_name(), "Triton", triton.__version__)
    moved = sorted(arguments.path.glob("*.moved.ttgir"))
    pairs = [(path.with_name(path.name.replace(".moved", "")), path) for path in moved]
    passed = bool(pairs)
    for original, path in pairs:
        same, figures = same_results(original, path)
        print(f"{original.stem:34}{'same' if same else 'DIFFERENT':10}{figures}", flush=True)
        passed &= same
    paths = [build_control(pairs[0][0]), *(path for pair in pairs for path in pair)]
    with ThreadPoolExecutor(14) as pool:
        found = dict(zip(paths, pool.map(hazards, paths), strict=True))
    print(f"{'control':34}hazards {found[paths[0]]}")
    for original, path in pairs:
        print(f"{original.stem:34}hazards {found[original]} -> {found[path]}")
        passed &= found[path] is not None and (found[path] == 0 or bool(found[original]))
    return 0 if passed and found[paths[0]] else 1


if __name__ == "__main__":
    sys.exit(main())

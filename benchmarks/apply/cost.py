"""What `ttsolve run --apply` costs a program on a GPU, beside the plain program. Needs PyTorch.

Times the first call of a GEMM with 25 configurations, with empty caches and again in a second
process, and then the host's time for a launch. Exits with 1 if a cost is above its limit.
Arguments that it does not know, such as `--max-stages 6`, go to `ttsolve run`.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_COLD, MOST_WARM, MOST_MICROSECONDS = 1.5, 1.1, 2.0
TILES = [(64, 64, 32), (64, 128, 64), (128, 128, 32), (128, 128, 64), (128, 256, 64)]
STAGES = (2, 3, 4, 5, 6)  # the largest tile overflows from 5 on
SIZE = 4096
BATCHES, LAUNCHES = 50, 200


def batch(launch):
    """Microseconds for each of so few launches that the host never waits for the GPU."""
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        launch()
    return (time.perf_counter() - start) / LAUNCHES * 1e6


def program(batches):
    import torch
    import triton

    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
    import kernels

    configs = [
        triton.Config({"BM": bm, "BN": bn, "BK": bk}, 8 if bn > 128 else 4, stages)
        for bm, bn, bk in TILES
        for stages in STAGES
    ]
    a, b, out = (torch.randn(SIZE, SIZE, device="cuda").half() / 4 for _ in range(3))
    expected = a @ b
    torch.cuda.synchronize()

    start = time.perf_counter()
    tuned = triton.autotune(configs, ["K"])(kernels.gemm)
    tuned[lambda meta: (SIZE // meta["BM"], SIZE // meta["BN"])](a, b, out, SIZE, SIZE, SIZE)
    torch.cuda.synchronize()
    first_call = time.perf_counter() - start
    torch.testing.assert_close(out, expected, rtol=1e-2, atol=5e-2)

    def small():
        kernels.gemm[1, 1](a, b, out, 64, 64, 64, 64, 64, 32)

    launch = min((batch(small) for _ in range(batches)), default=0)
    print(json.dumps({"seconds": first_call, "launch": launch}))


def cold_and_warm(prefix, batches=BATCHES):
    with tempfile.TemporaryDirectory() as cache:
        caches = dict.fromkeys(("TRITON_CACHE_DIR", "TTSOLVE_CACHE_DIR"), cache)
        command = [sys.executable, *prefix, __file__, "--program", str(batches)]
        cold, warm = (
            json.loads(subprocess.check_output(command, env=os.environ | caches)) for _ in range(2)
        )
    return cold["seconds"], warm["seconds"], min(cold["launch"], warm["launch"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=int, help="be the program, with so many batches")
    arguments, flags = parser.parse_known_args()
    if arguments.program is not None:
        return program(arguments.program)
    arms = {"plain": [], "applied": ["-m", "ttsolve", "run", "--apply", *flags]}
    rounds = {name: [] for name in arms}
    for _ in range(arguments.rounds):
        for name in random.sample(list(arms), len(arms)):
            rounds[name].append(cold_and_warm(arms[name]))
            print(name, rounds[name][-1], file=sys.stderr, flush=True)
    plain, ours = ([*map(statistics.median, zip(*rounds[name], strict=True))] for name in arms)
    cold, warm, extra = ours[0] / plain[0], ours[1] / plain[1], ours[2] - plain[2]
    print(f"cold first call: {ours[0]:.2f} s against {plain[0]:.2f} s, {cold:.2f}x")
    print(f"warm first call: {ours[1]:.2f} s against {plain[1]:.2f} s, {warm:.2f}x")
    print(f"a launch: {ours[2]:.2f} us against {plain[2]:.2f} us, {extra:+.2f} us")
    sys.exit(cold > MOST_COLD or warm > MOST_WARM or extra > MOST_MICROSECONDS)


if __name__ == "__main__":
    main()

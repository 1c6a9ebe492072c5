"""What `run --apply --search facts` gains on a GPU, and what `--search all` costs. Needs PyTorch.

An int8 GEMM whose strides are annotated is timed plainly and with its facts, and is checked at
other strides, in a CUDA graph, from threads and from a plan. Beside it, cost.py's first call runs
plainly and under `--search all`, so all times are those of a busy machine. Exits with 1 on a miss.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cost
import triton
import triton.language as tl

import ttsolve

LEAST_GAIN = 10
ROUNDS = 5
TILE, DEPTH = 128, 64


@triton.jit(do_not_specialize=["b_step"])  # so that only the guard tells its values apart
def product(
    a, b, out, size: int, a_row: int, a_step: int, b_step: int, b_column: int,
    TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    left = a + rows * a_row + tl.arange(0, DEPTH)[None, :] * a_step
    right = b + tl.arange(0, DEPTH)[:, None] * b_step + columns * b_column
    total = tl.zeros((TILE, TILE), tl.int32)
    for _ in range(0, size, DEPTH):
        total = tl.dot(tl.load(left), tl.load(right), total, out_dtype=tl.int32)
        left, right = left + DEPTH * a_step, right + DEPTH * b_step
    tl.store(out + rows * size + columns, total)


class Strides:
    def __init__(self, size):
        import torch

        self.torch, self.size = torch, size
        a, b = (torch.randint(-8, 8, (size, size), device="cuda", dtype=torch.int8) for _ in "ab")
        self.expected = (a.double() @ b.double()).int()
        self.usual = a, b.T.contiguous().T
        self.others = [
            (a, b.T.repeat_interleave(3, 1)[:, ::3].T),
            (a.repeat_interleave(3, 1)[:, ::3], self.usual[1]),
        ]
        self.out = torch.zeros_like(self.expected)

    def launch(self, operands, out, blocks=None):
        a, b = operands
        grid = (blocks or self.size // TILE,) * 2
        product[grid](a, b, out, self.size, *a.stride(), *b.stride(), TILE, DEPTH, num_warps=8)

    def is_right(self, operands):
        out = self.torch.zeros_like(self.expected)
        self.launch(operands, out)
        return out.equal(self.expected)

    def is_right_in_a_graph(self, operands):
        cuda, out = self.torch.cuda, self.torch.zeros_like(self.expected)
        with cuda.graph(graph := cuda.CUDAGraph()):
            self.launch(operands, out)
        graph.replay()
        return out.equal(self.expected)

    def milliseconds(self):
        self.launch(self.usual, self.out)
        start, end = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.launch(self.usual, self.out)
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    def host_microseconds(self):
        self.launch(self.usual, self.out, blocks=1)
        return min(cost.batch(lambda: self.launch(self.usual, self.out, 1)) for _ in range(3))


def facts(size, folder):
    """Gives each line of the report, and whether it is as it should be."""
    os.environ["TRITON_CACHE_DIR"] = folder
    strides, options, plan = Strides(size), ttsolve.Options(search=("facts",)), f"{folder}/plan"
    kinds = [strides.usual, *strides.others]
    with ttsolve.session(options, apply=True, save_plan=plan, verbosity=0) as results:
        yield "right at the first launch", strides.is_right(strides.usual)
        yield "right at other strides", all(map(strides.is_right, strides.others))
        yield "right in CUDA graphs", all(map(strides.is_right_in_a_graph, kinds))
        with ThreadPoolExecutor(4) as threads:
            yield "right from threads", all(threads.map(strides.is_right, kinds * 4))
        strides.host_microseconds()
    for outcome in results.outcomes:
        yield outcome.message, outcome.action != "fell back"
    arms = {
        "plain": nullcontext,
        "facts": lambda: ttsolve.session(options, apply=True, verbosity=0),
        "plan": lambda: ttsolve.session(plan=plan, strict=True, verbosity=0),
    }
    with arms["plan"]():
        yield "right from the plan", all(map(strides.is_right, reversed(kinds)))
    times = {arm: [] for arm in arms}
    for _ in range(ROUNDS):
        for arm in random.sample(list(arms), len(arms)):
            with arms[arm]():
                times[arm].append((strides.milliseconds(), strides.host_microseconds()))
    # The least, since the other processes only ever add time.
    (plain, host), *others = ([*map(min, zip(*each, strict=True))] for each in times.values())
    for arm, (ours, our_host) in zip(list(arms)[1:], others, strict=True):
        gain, extra = plain / ours, our_host - host
        yield f"{arm}: {ours:.3f} ms against {plain:.3f} ms, {gain:.1f}x", gain >= LEAST_GAIN
        line = f"{arm}: a launch takes {our_host:.2f} us against {host:.2f} us, {extra:+.2f} us"
        yield line, extra <= cost.MOST_MICROSECONDS


def first_calls(plain, ours):
    limits = {"cold": cost.MOST_COLD, "warm": cost.MOST_WARM}
    for (kind, most), own, other in zip(
        limits.items(), plain.result(), ours.result(), strict=False
    ):
        line = f"{kind} first call: {other:.2f} s against {own:.2f} s, {other / own:.2f}x"
        yield line, other <= most * own


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="of the int8 matrices")
    size, started, verdicts = parser.parse_args().size, time.monotonic(), []
    applied = "-m ttsolve run --apply --search all".split()
    with ThreadPoolExecutor(2) as threads, tempfile.TemporaryDirectory() as folder:
        arms = [threads.submit(cost.cold_and_warm, each, 0) for each in ([], applied)]
        for part in (facts(size, folder), first_calls(*arms)):
            try:
                for line, is_met in part:
                    verdicts.append(is_met)
                    seconds = time.monotonic() - started
                    print(
                        f"{seconds:3.0f} s  {'ok    ' if is_met else 'MISSED'}  {line}", flush=True
                    )
            except Exception as error:
                verdicts.append(False)
                sys.excepthook(type(error), error, error.__traceback__)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()

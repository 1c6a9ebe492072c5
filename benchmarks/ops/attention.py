"""Time unedited attention: Triton's best configuration, ttsolve's best schedule, and cuDNN.

Every variant's result is checked against single precision. A heat picks the fastest of each kind,
and those then run in fresh shuffled rounds, which give the figures. Needs a Hopper GPU.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import random
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import triton
from attention_kernels import Config, Problem, Shape

LONG = [
    Shape(2**26 // (tokens * size), tokens, size, causal)
    for tokens, size, causal in itertools.product((4096, 8192), (128, 256), (False, True))
]
OTHERS = [
    Shape(64, 4096, 128, backward=True),
    Shape(128, 4096, 64),
    Shape(128, 4096, 64, causal=True),
    Shape(512, 1024, 128, causal=True),
    Shape(1024, 512, 128),
]
TOLERANCE = 5e-3  # of the largest result
_RACED, _HEAT_ROUNDS = 4, 3
_REST_CYCLES = 8_000_000  # keeps the GPU under its power limit


@dataclass(frozen=True)
class Variant:
    config: Config
    final: str | None = None
    """The file that ttsolve wrote."""
    what: str = ""

    @property
    def kind(self) -> str:
        return "ttsolve" if self.final else "Triton"


def plain_configs(shape: Shape) -> list[Config]:
    tiles = [(64, 64, 4), (64, 128, 4), (128, 64, 8), (128, 128, 8)]
    if shape.size == 256 or shape.backward:
        tiles = [(64, 32, 4), (64, 64, 4), (128, 32, 8), (128, 64, 8)]
    grid = itertools.product(tiles, (2, 3), (False, True))
    configs = [Config(*tile, stages, tma) for tile, stages, tma in grid]
    specialised = [] if shape.backward else [(128, 64), (128, 128), (256, 64)]
    return configs + [Config(*tile, 4, 2, True, True) for tile in specialised]


def solved_configs(shape: Shape) -> list[Config]:
    if shape.backward:
        return [Config(128, 64, 8, 3, False), Config(64, 64, 4, 3, True)]
    tiles = {64: [(128, 128, 8), (64, 128, 4)], 128: [(128, 128, 8), (64, 64, 4)]}
    return [Config(*tile, 3, True) for tile in tiles.get(shape.size, [(128, 64, 8)])]


def compiled_as(shape: Shape) -> Shape:
    """Long sequences share their builds."""
    return replace(shape, heads=1, tokens=min(shape.tokens, 4096))


def build(folder: Path, seconds: float, shape: Shape, config: Config, solve: bool) -> list[Variant]:
    """Into Triton's cache."""
    from ttsolve import Options
    from ttsolve.analyses.schedule import ranked_op_builds
    from ttsolve.inputs.in_memory import from_compiled

    problem = Problem(shape)
    try:
        plain = problem.call(config, warm=True)()
    except RuntimeError:
        return []  # Triton fails to specialise some
    if not solve:
        return [Variant(config)]
    trips = shape.tokens // config.columns // (1 + shape.causal)
    options = Options(search=("roles",), trip_count=trips, grid=4096, time_limit=seconds)
    builds, _ = ranked_op_builds(from_compiled(plain, options), options, _RACED, must_change=True)
    variants = []
    for number, each in enumerate(builds):
        path = folder / f"{shape} {config} {number}.ttgir"
        path.write_text(each.final)
        problem.call(config, warm=True, ir_override=str(path))()
        variants.append(Variant(config, str(path), each.what))
    return variants


def race(launches: dict[object, Callable[[], object]], rounds: int) -> dict[object, float]:
    """The median of each one's milliseconds."""
    times: dict[object, list[float]] = {name: [] for name in launches}
    for _ in range(rounds):
        for name in random.sample(list(launches), len(launches)):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(_REST_CYCLES)
            start.record()
            launches[name]()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end))
    return {name: statistics.median(own) for name, own in times.items()}


def right_launches(problem: Problem, variants: list[Variant]) -> dict[object, Callable[[], object]]:
    expected, launches = problem.expected(), {}
    for variant in variants:
        launch = problem.call(
            variant.config, **{"ir_override": variant.final} if variant.final else {}
        )
        for output in problem.outputs:
            output.fill_(torch.nan)
        try:
            launch()
        except triton.OutOfResources:
            continue
        pairs = zip(problem.outputs, expected, strict=True)
        if all((got - want).abs().max() <= TOLERANCE * want.abs().max() for got, want in pairs):
            launches[variant] = launch
        else:
            print(f"  WRONG: {variant.kind}, {variant.config} {variant.what}")
    return launches


def measure(shape: Shape, variants: list[Variant], rounds: int, verbose: bool) -> dict[str, float]:
    problem = Problem(shape)
    launches = right_launches(problem, variants)
    heat = race(launches, _HEAT_ROUNDS)
    best = {variant.kind: variant for variant in sorted(heat, key=heat.get, reverse=True)}
    final = {kind: launches[variant] for kind, variant in best.items()}
    if not shape.backward:
        final["cuDNN"] = problem.cudnn()
        final["cuDNN"]()
    rates = {kind: shape.flops / time / 1e9 for kind, time in race(final, rounds).items()}
    print(f"{shape}:", ", ".join(f"{kind} {rate:.0f}" for kind, rate in sorted(rates.items())))
    shown = sorted(heat, key=heat.get)[:12] if verbose else best.values()
    for variant in shown:
        rate = shape.flops / heat[variant] / 1e9
        print(
            f"  {rate:4.0f} in the heat: {variant.kind}, {variant.config} {variant.what}",
            flush=True,
        )
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--time-limit", type=float, default=10)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--only", default="", help="a part of the shapes' names, such as 'D256'")
    arguments = parser.parse_args()
    shapes = [shape for shape in LONG + OTHERS if arguments.only in str(shape)]
    jobs = [
        (shape, config, solve)
        for solve, configs in ((True, solved_configs), (False, plain_configs))
        for shape in dict.fromkeys(map(compiled_as, reversed(shapes)))
        for config in configs(shape)
    ]
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            task = partial(build, Path(folder), arguments.time_limit)
            built = list(zip(jobs, pool.map(task, *zip(*jobs, strict=True)), strict=True))
        print(f"TFLOP/s on an {torch.cuda.get_device_name()}, Triton {triton.__version__}")
        rates = {}
        for shape in shapes:
            own = [each for job, some in built if job[0] == compiled_as(shape) for each in some]
            rates[shape] = measure(shape, own, arguments.rounds, arguments.verbose)
    for other in ("Triton", "cuDNN") if rates.keys() >= set(LONG) else ():
        gain = statistics.geometric_mean(rates[x]["ttsolve"] / rates[x][other] for x in LONG)
        print(f"forward, D128 and D256, long: {gain:.3f}x over {other}")


if __name__ == "__main__":
    main()

"""The measured table: what each build of each launch took. Needs neither Triton nor a GPU."""

from __future__ import annotations

import json
import math
import statistics
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ttsolve.compiler.binary import Binary
from ttsolve.compiler.machine_code import Counts

FORMAT = 1
FOLDER = Path(__file__).parent / "h200"
LATENCIES_FOLDER = FOLDER.with_name("h200_latencies")
MAX_STAGES = 6
FITTED = ("flag-gems", "flash-attn-triton", "gemlite", "torch")
HELD_OUT = ("fla-core", "liger-kernel")
UNSEEN = tuple(
    "triangle-trifast grouped-attention-dense grouped-attention-sparse quantised-fbgemm-rows "
    "quantised-fbgemm-blocks quantised-fbgemm-experts sparse-fbgemm-experts recurrent-lstm "
    "recurrent-slstm recurrent-scan dense-kmeans linear-kimi-delta decode-gated-delta "
    "sparse-gems-experts joint-attention-gems sparse-gems-mla conv-gems-3d loss-grpo "
    "loss-jensen-shannon decode-flex conv-inductor".split()
)
GROUPS = ("fitted", "held-out", "further", "unseen")
"""The model is fitted on the first alone. The example heuristic is derived on all but the last."""


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One build. A figure is `None` if it did not get that far."""

    num_warps: int
    num_stages: int
    maxnreg: int | None = None
    latencies: tuple[tuple[int, ...] | None, ...] = ()
    """For each loop, those of its loads, or `None` for Triton's. Empty if all are Triton's."""
    status: str
    """`correct`, `wrong`, `repeat`, `too_large` (for shared memory), `not_compiled`, `crashed`."""
    repeats: int | None = None
    """The smaller `num_stages` that gives the same IR."""
    shared: int | None = None
    binary: Binary | None = None
    error: float | None = None
    microseconds: float | None = None
    """The median of the rounds."""
    spread: float | None = None
    """The interquartile range of the rounds over their median."""

    @property
    def time(self) -> float:
        """Microseconds; infinite for a variant that is of no use."""
        return self.microseconds or math.inf


@dataclass(frozen=True, kw_only=True)
class Launch:
    name: str
    """As `build.py` names its folder."""
    package: str
    package_version: str
    workload: str
    gpu: str
    triton: str
    grid: tuple[int, int, int]
    num_warps: int
    num_stages: int
    maxnreg: int | None
    offered: tuple[tuple[int, int], ...]
    """The warps and stages among which the package's autotuner chooses, for this tile."""
    scalars: Mapping[str, Any]
    constexprs: Mapping[str, Any]
    tensors: Mapping[str, list]
    """Each one's element type, and then its shape."""
    trips: tuple[tuple[float, int], ...] = ()
    """For each loop of the TTIR, a block's iterations as counted on the GPU: mean and most."""
    variants: tuple[Variant, ...] = ()

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def group(self) -> str:
        if self.workload in UNSEEN:
            return "unseen"
        if self.package in FITTED:
            return "fitted"
        return "held-out" if self.package in HELD_OUT else "further"

    def find(self, num_warps: int, num_stages: int, maxnreg: int | None = None) -> Variant | None:
        for each in self.variants:
            key = each.num_warps, each.num_stages
            if key == (num_warps, num_stages) and each.repeats:
                return self.find(num_warps, each.repeats, maxnreg)
            if key == (num_warps, num_stages) and each.maxnreg == maxnreg and not each.latencies:
                return each
        return None

    @property
    def shipped(self) -> Variant:
        """What the package's autotuner would end up with."""
        found = ((self.find(*each, self.maxnreg), each[1]) for each in self.offered)
        variants = (replace(variant, num_stages=stages) for variant, stages in found if variant)
        return min(variants, key=lambda each: each.time)

    def best(self, latencies: bool = False) -> Variant:
        allowed = (each for each in self.variants if latencies or not each.latencies)
        return min(allowed, key=lambda each: each.time)


def append(folder: Path, launch: Launch) -> None:
    record = {"format": FORMAT, **asdict(launch)}
    record["variants"] = [
        {key: value for key, value in each.items() if value not in (None, ())}
        for each in record["variants"]
    ]
    with (folder / "launches.jsonl").open("a") as file:
        file.write(json.dumps(record, separators=(",", ":")) + "\n")


def load(folder: Path = FOLDER) -> list[Launch]:
    file, launches = folder / "launches.jsonl", []
    for record in map(json.loads, file.read_text().splitlines() if file.exists() else []):
        if record.pop("format") != FORMAT:
            sys.exit(f"{file} is not of format {FORMAT}")
        launch = Launch(**{key: _frozen(value) for key, value in record.items()})
        launches.append(replace(launch, variants=tuple(map(_variant, launch.variants))))
    return launches


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _variant(record: dict[str, Any]) -> Variant:
    if binary := record.get("binary"):
        *loops, rest = (Counts(*each) for each in (*binary["loops"], binary["rest"]))
        binary = Binary(**binary | {"loops": tuple(loops), "rest": rest})
    latencies = _frozen(record.get("latencies", ()))
    return Variant(**record | {"binary": binary, "latencies": latencies})


def main() -> None:
    launches = load(*map(Path, sys.argv[1:]))
    gains = []
    for each in launches:
        shipped, best = each.shipped, each.best()
        gains.append((shipped.time / best.time, shipped.time / each.best(latencies=True).time))
        print(f"{shipped.time:8.0f} us {gains[-1][0]:5.2f}x {gains[-1][1]:5.2f}x  {each.name}")
    options, both = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"{len(launches)} launches: {options:.3f}x from options, {both:.3f}x with latencies too")


if __name__ == "__main__":
    main()

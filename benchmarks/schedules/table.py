"""The measured table: what each schedule of each kernel took. Needs neither Triton nor a GPU."""

from __future__ import annotations

import csv
import gzip
import json
import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

FORMAT = 1
FOLDER = Path(__file__).parent / "h200"
HELD_OUT_FOLDER = FOLDER.with_name("h200_held_out")


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One way to schedule a kernel. A figure is `None` if the variant did not get that far."""

    num_stages: int | None = None
    """Set if Triton chose the latencies itself from this `num_stages`."""
    latencies: tuple[int, ...] = ()
    """For each load of the loop, in program order."""
    stages: int | None = None
    status: str
    """`correct`, `wrong`, `too_large` (for shared memory), `not_compiled` or `crashed`."""
    shared: int | None = None
    registers: int | None = None
    spills: int | None = None
    """Four-byte words of local memory for each thread."""
    serialised: bool | None = None
    """Whether ptxas made each wgmma wait for the one before, whatever the IR says."""
    error: float | None = None
    microseconds: float | None = None
    """The median of the rounds."""
    spread: float | None = None
    """The interquartile range of the rounds over their median."""
    clock_mhz: float | None = None
    """The SM clock while it ran, from the SMs' own counters."""

    @property
    def time(self) -> float:
        """Microseconds; infinite for a variant that is of no use."""
        return self.microseconds or math.inf


@dataclass(frozen=True, kw_only=True)
class Measured:
    name: str
    family: str
    gpu: str
    capability: int
    driver: str
    triton: str
    torch: str
    rounds: int
    blocks: int
    trips: float
    """Iterations of the loop in one block, as a mean over the blocks."""
    warps: int
    num_stages: int
    """The kernel's default."""
    tensor_bytes: Mapping[str, int]
    """The size of each tensor argument; a launch touches all of it."""
    scalars: Mapping[str, float]
    ir: Path
    """The TTGIR just before latencies are assigned."""
    variants: Sequence[Variant]

    @property
    def global_bytes(self) -> int:
        return sum(self.tensor_bytes.values())

    @property
    def uniform(self) -> dict[int, Variant]:
        """Triton's own schedules, by `num_stages`."""
        return {each.num_stages: each for each in self.variants if each.num_stages}

    @property
    def assigned(self) -> dict[tuple[int, ...], Variant]:
        """The schedules that were set load by load, by their latencies."""
        return {each.latencies: each for each in self.variants if not each.num_stages}

    @property
    def default(self) -> Variant:
        return self.uniform[self.num_stages]

    @property
    def best_uniform(self) -> Variant:
        return min(self.uniform.values(), key=lambda each: each.time)

    @property
    def best(self) -> Variant:
        return min(self.assigned.values(), key=lambda each: each.time)


_COLUMNS = ["kernel", *(field.name for field in fields(Variant))]
_READERS: dict[str, Any] = {
    "latencies": lambda text: tuple(map(int, text.split())),
    "status": str,
    "serialised": lambda text: text.lower() == "true",
    **dict.fromkeys(("error", "microseconds", "spread", "clock_mhz"), float),
}


def ir_path(folder: Path, name: str) -> Path:
    return folder / "ir" / f"{name}.ttgir.gz"


def load(folder: Path = FOLDER) -> list[Measured]:
    variants = defaultdict(list)
    with (folder / "variants.csv").open(newline="", encoding="utf-8-sig") as stream:
        for row in csv.DictReader(stream):
            name = row.pop("kernel")
            figures = {key: _READERS.get(key, int)(text) for key, text in row.items() if text}
            variants[name].append(Variant(**figures))
    kernels = []
    for line in (folder / "kernels.jsonl").read_text("utf-8-sig").splitlines():
        record = json.loads(line)
        if record.pop("format") != FORMAT:
            raise ValueError(f"{folder} is not a table of format {FORMAT}")
        name = record["name"]
        kernels.append(Measured(**record, ir=ir_path(folder, name), variants=variants[name]))
    return kernels


def append(folder: Path, kernel: Measured, ir_text: str) -> None:
    kernel.ir.parent.mkdir(parents=True, exist_ok=True)
    kernel.ir.write_bytes(gzip.compress(ir_text.encode(), mtime=0))
    record = {"format": FORMAT, **asdict(kernel)}
    del record["ir"]
    with (folder / "variants.csv").open("a", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, _COLUMNS, lineterminator="\n")
        if not stream.tell():
            writer.writeheader()
        for row in record.pop("variants"):
            latencies = " ".join(map(str, row["latencies"]))
            writer.writerow({**row, "kernel": kernel.name, "latencies": latencies})
    with (folder / "kernels.jsonl").open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(record) + "\n")


def summary(kernel: Measured) -> str:
    best, uniform = kernel.best, kernel.best_uniform
    timed = sum(each.status == "correct" for each in kernel.variants)
    return (
        f"{kernel.name:30} {timed:3} timed  best {best.time:7.1f} us at {best.latencies!s:13}"
        f"{kernel.default.time / best.time:5.2f}x the default, "
        f"{uniform.time / best.time:4.2f}x num_stages={uniform.num_stages}, {best.clock_mhz} MHz"
    )


if __name__ == "__main__":
    print(*map(summary, load(*map(Path, sys.argv[1:2]))), sep="\n")

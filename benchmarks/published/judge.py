"""Hold the picks of `--search options` against the measured table. Needs no GPU.

Prints a Markdown table. All but its last two columns are ratios of measured times.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import table
from replay import IR_HELP, Replay, replays

from ttsolve.analyses.schedule.launch_options import best_options

MOST_OVER_BEST = 1.06
LEAST_SPEED_UP = 1 / 1.03
MOST_TIME_ERROR = 0.2


@dataclass(frozen=True)
class Row:
    launch: table.Launch
    pick: str
    speed_up: float
    """Of what is recommended, over what is shipped."""
    over_best: float
    timed_over_best: float
    """The same for the fastest of the builds that the search made."""
    predicted: float
    """Over the measured time of what is recommended."""
    builds: int


def judge(replay: Replay, knows_launch: bool) -> Row:
    launch = replay.launch
    options = replay.options if knows_launch else replace(replay.options, grid=None)
    result = best_options(replay.kernel, options, replay.trips if knows_launch else (), replay)
    chosen = result.to_paste or result.heuristic
    time, best = launch.find(*chosen.options).time, launch.best().time
    return Row(
        launch=launch,
        pick=chosen.line if result.to_paste else "keep",
        speed_up=launch.shipped.time / time,
        over_best=time / best,
        timed_over_best=min(launch.find(*each.options).time for each in result.builds) / best,
        predicted=chosen.microseconds / time if knows_launch else math.nan,
        builds=len(result.builds),
    )


def time_error(rows: list[Row]) -> float:
    return statistics.median(abs(row.predicted - 1) for row in rows)


def mean(rows: list[Row], name: str) -> float:
    return statistics.geometric_mean(getattr(row, name) for row in rows)


def summary(label: str, rows: list[Row]) -> str:
    room = statistics.geometric_mean(row.speed_up * row.over_best for row in rows)
    least, most = min(row.speed_up for row in rows), max(row.over_best for row in rows)
    return (
        f"| **{label}** ({len(rows)}) | | {room:.3f} | {mean(rows, 'speed_up'):.3f} "
        f"(least {least:.3f}) | {mean(rows, 'over_best'):.3f} (worst {most:.2f}) "
        f"| {mean(rows, 'timed_over_best'):.3f} | {time_error(rows):.0%} off at the median "
        f"| {statistics.mean(row.builds for row in rows):.1f} |"
    )


def shortfalls(rows: list[Row]) -> Iterator[str]:
    if (over := mean(rows, "over_best")) > MOST_OVER_BEST:
        yield f"the recommended options take {over:.3f} of the best time"
    for row in (row for row in rows if row.speed_up < LEAST_SPEED_UP):
        yield f"{row.launch.name} runs at {row.speed_up:.3f} of its shipped speed"
    if time_error(rows) > MOST_TIME_ERROR:
        yield f"the predicted times are {time_error(rows):.0%} off at the median"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ir", type=Path, help=IR_HELP)
    parser.add_argument("--table", type=Path, default=table.FOLDER)
    parser.add_argument("--packages", choices=table.GROUPS, help="default: all")
    parser.add_argument("--blind", action="store_true", help="withhold the grid and trip counts")
    arguments = parser.parse_args()
    print(
        "| launch | recommended | best over shipped | speed-up | time / best | if all builds "
        "are timed | predicted / measured | builds |\n" + "|---" * 8 + "|"
    )
    groups: dict[str, list[Row]] = {}
    launches = (x for x in table.load(arguments.table) if arguments.packages in (None, x.group))
    for replay in replays(launches, arguments.ir):
        row = judge(replay, not arguments.blind)
        groups.setdefault(row.launch.group, []).append(row)
        ratios = row.speed_up, row.over_best, row.timed_over_best, row.predicted
        figures = (f"{each:.2f}" for each in (row.speed_up * row.over_best, *ratios))
        print("|", " | ".join([row.launch.name, row.pick, *figures, str(row.builds)]), "|")
    left_out = [row for group, rows in groups.items() if group != "fitted" for row in rows]
    if len(groups.keys() - {"fitted"}) > 1:
        groups["all but fitted"] = left_out
    failures = []
    for group, rows in groups.items():
        print(summary(group, rows))
        failures += [f"MISSED ({group}): {each}" for each in shortfalls(rows)]
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

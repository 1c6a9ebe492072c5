"""Write the tables of docs/results.md from a saved run."""

from __future__ import annotations

import argparse
import json
import math
import re
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ttsolve.ir.files import write_whole
from ttsolve.solver.schedule.causes import CAUSES

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
WORTH_MOVING = 0.05

Record = dict[str, Any]
Row = dict[str, object]


def table(rows: Sequence[Row]) -> str:
    if not rows:
        return "No case in this run."
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def share(flags: Iterable[object]) -> str:
    found = [bool(flag) for flag in flags]
    return f"{sum(found):,} ({sum(found) / len(found):.1%})" if found else "-"


def percent(measure: Callable[[list[float]], float], gaps: list[float]) -> str:
    return f"{measure(gaps):.1%}" if gaps else "-"


def mean_gap(gaps: list[float]) -> float:
    return statistics.geometric_mean(1 + gap for gap in gaps) - 1


def grouped(cases: Iterable[Record], *keys: str) -> list[tuple[Any, list[Record]]]:
    groups = defaultdict(list)
    for case in cases:
        groups[tuple(case[key] for key in keys)].append(case)
    return sorted(groups.items())


def is_overrated(kernel: Record) -> bool:
    """Its gap would come from rings in a loop without a dot, which a GPU does not bear out."""
    facts = [loop["facts"] for loop in kernel.get("loops", ()) if loop["facts"]]
    doubt = (kernel.get("schedule") or {}).get("doubt") or ""
    return "overrates" in doubt or (bool(facts) and not any(each["dots"] for each in facts))


def schedules(cases: Iterable[Record]) -> list[Record]:
    found = (case["before"].get("schedule") for case in cases if not is_overrated(case["before"]))
    return [each for each in found if each and each["status"] != "skipped"]


def comparable(cases: Iterable[Record]) -> list[Record]:
    """Triton's schedule keeps the limits, and the optimum is proved."""
    return [s for s in schedules(cases) if s["heuristic_allowed"] and s["status"] == "optimal"]


def spaces(cases: Iterable[Record], kind: str) -> list[Record]:
    return [space for case in cases if (space := case["final"].get(kind)) and space["buffers"]]


def false_claims(case: Record) -> list[Record]:
    claims = case["before"].get("axis", [])
    return [one for one in claims if one["verdict"] == "refuted" and not one["overflow_only"]]


def is_optimal(result: Record) -> bool:
    return result["status"] == "optimal" and result["gap"] == 0


def summary_rows(cases: dict[str, Record]) -> Iterator[Row]:
    versions = {case["triton"] for case in cases.values()}
    compiled_by = Counter(name.partition("/")[2] for name in cases)
    common = (
        c for name, c in cases.items() if compiled_by[name.partition("/")[2]] == len(versions)
    )
    for (version,), group in grouped(common, "triton"):
        yield {
            "Triton": version,
            "cases": len(group),
            "schedule optimal": share(map(is_optimal, comparable(group))),
            "mean schedule gap (modelled)": percent(
                mean_gap, [s["gap"] for s in comparable(group)]
            ),
            "shared memory optimal": share(map(is_optimal, spaces(group, "shared"))),
            "tensor memory optimal": share(map(is_optimal, spaces(group, "tmem"))),
            "cases with a false axis claim": share(map(false_claims, group)),
        }


def schedule_rows(cases: Iterable[Record]) -> Iterator[Row]:
    for (version, sm), group in grouped(cases, "triton", "sm"):
        found, compared = schedules(group), comparable(group)
        gaps = [each["gap"] for each in compared]
        gpu = next((case["before"]["gpu"] for case in group if "gpu" in case["before"]), None)
        model = gpu and f"{gpu['name']} v{gpu['version']}" + "*" * (not gpu["calibrated"])
        over = [each for each in found if not each["heuristic_allowed"]]
        yield {
            "Triton": version,
            "target": f"sm_{sm}",
            "GPU model": model,
            "left out": sum(is_overrated(case["before"]) for case in group),
            "compared": len(compared),
            "optimal": share(map(is_optimal, compared)),
            "worth changing": share(each["recommended"] == "best" for each in compared),
            "median gap": percent(statistics.median, gaps),
            "mean gap": percent(mean_gap, gaps),
            "largest gap": percent(max, gaps),
            "over the limits": len(over),
            "of those, another fits": sum(each["best"] is not None for each in over),
            "not proved": sum(each["status"] in ("feasible", "timeout") for each in found),
        }


def memory_rows(cases: Iterable[Record], kind: str, unit: str) -> Iterator[Row]:
    for (version,), group in grouped(cases, "triton"):
        if found := spaces(group, kind):
            savings = [1 - each["reordered"]["allocated"] / each["heuristic"] for each in found]
            yield {
                "Triton": version,
                "cases": len(found),
                "optimal": share(map(is_optimal, found)),
                "largest gap": percent(max, [each["gap"] for each in found]),
                f"most {unit} lost": f"{max(one['heuristic'] - one['best'] for one in found):,}",
                f"moving ops saves {WORTH_MOVING:.0%}+": share(s >= WORTH_MOVING for s in savings),
                "largest such saving": percent(max, savings),
                "with a fault": sum(bool(each["faults"]) for each in found),
                "not proved": sum(each["status"] != "optimal" for each in found),
            }


def axis_rows(cases: Iterable[Record]) -> Iterator[Row]:
    for (version,), group in grouped(cases, "triton"):
        claims = [claim for case in group for claim in case["before"].get("axis", [])]
        false = [false_claims(case) for case in group]
        yield {
            "Triton": version,
            "claims": f"{len(claims):,}",
            "proved": share(claim["verdict"] == "proved" for claim in claims),
            "false": sum(map(len, false)),
            "false only after an overflow": sum(claim["overflow_only"] for claim in claims),
            "undecided": sum(claim["verdict"] == "unknown" for claim in claims),
            "cases with a false claim": share(false),
            "of those, with an effect on the code": sum(
                any(claim["effect"] != "none" for claim in found) for found in false
            ),
            "cases with an access that could be wider": share(
                case["before"].get("axis_widenings") for case in group
            ),
        }


def cost(run: Record) -> str:
    cases = list(run["cases"].values())
    rows: list[Row] = []
    for name, stage in (("schedule", "before"), ("memory", "final"), ("axis", "before")):
        timed = [case for case in cases if name in case[stage].get("seconds", {})]
        if name == "schedule":
            timed = [case for case in timed if schedules([case])]
            decided = [each["status"] in ("optimal", "infeasible") for each in schedules(timed)]
        elif name == "memory":
            both = (spaces([case], "shared") + spaces([case], "tmem") for case in timed)
            decided = [all(each["status"] == "optimal" for each in found) for found in both]
        else:
            claims = (case[stage].get("axis", []) for case in timed)
            decided = [all(each["verdict"] != "unknown" for each in found) for found in claims]
        if seconds := sorted(case[stage]["seconds"][name] for case in timed):
            places = {"median": 0.5, "95th percentile": 0.95, "slowest": 1}
            rows.append(
                {"analysis": name, "cases": len(timed), "decided with proof": share(decided)}
                | {
                    k: f"{seconds[round(at * (len(seconds) - 1))]:.2f} s"
                    for k, at in places.items()
                }
            )
    triton = f"Triton {run['triton']}" if run["triton"] else "no Triton"
    stages = ("before", "final", *run["searches"])
    errors = sum(any(case[x]["errors"] for x in stages if x in case) for case in cases)
    others = "".join(f" `{x}` took {run[x]['cpu_seconds']:.0f} s." for x in run["searches"])
    return (
        f"All three analyses of {len(cases)} cases took {run['before']['cpu_seconds']:.0f} s "
        f"of CPU and at most {run['before']['peak_bytes'] / 1e6:.0f} MB, on {run['machine']} with "
        f"{triton} installed.{others} The limit was {run['time_limit']:g} s of the solvers' work "
        f"for each problem, and {errors} cases ended in an error.\n\n{table(rows)}"
    )


def searched(run: Record, search: str) -> list[Record]:
    """The kernels that all searches were run on, as this one found them."""
    cases = (case for case in run["cases"].values() if case.keys() >= set(run["searches"]))
    cases = (case for case in cases if schedules([case]))
    found = (case["before" if search == "latencies" else search] for case in cases)
    return [kernel for kernel in found if kernel.get("schedule")]


def search_rows(run: Record) -> Iterator[Row]:
    for search in ("latencies", *run["searches"]):
        found = [kernel["schedule"] for kernel in searched(run, search)]
        count = len(found)
        if search == "options":
            found = [each["options"] for each in found if each["options"]["best"]]
            found = [each for each in found if "microseconds" in each["heuristic"]]
            times = ([each[key]["microseconds"] for key in ("heuristic", "best")] for each in found)
            gaps = [max(own / best - 1, 0) for own, best in times]
        else:
            found = [each for each in found if has_gap(each, search)]
            gaps = [each["gap"] for each in found]
        yield {
            "`--search`": f"`{search}`",
            "cases": count,
            "compared": len(found),
            "proved": share(each.get("status") == "optimal" for each in found),
            "worth changing": share(each["recommended"] == "best" for each in found),
            "median gap": percent(statistics.median, gaps),
            "mean gap": percent(mean_gap, gaps),
            "largest gap": percent(max, gaps),
        }


def has_gap(schedule: Record, search: str) -> bool:
    is_compared = schedule["heuristic_allowed"] and schedule["gap"] is not None
    return is_compared and schedule["search"] == search


def gaps_by_cause(kernels: list[Record], search: str) -> dict[str, list[float]]:
    """Each kernel's gap, as a logarithm, is shared among its loops as the lost cycles are."""
    parts = defaultdict(list)
    for kernel in (each for each in kernels if has_gap(each["schedule"], search)):
        loops = [loop for loop in kernel["loops"] if loop["cause"]]
        lost = [x["trips"] * (x["heuristic"]["cycles"] - x["best"]["cycles"]) for x in loops]
        for loop, cycles in zip(loops, lost, strict=True):
            parts[loop["cause"]].append(math.log1p(kernel["schedule"]["gap"]) * cycles / sum(lost))
    return parts


def cause_rows(run: Record) -> Iterator[Row]:
    whole = [case["before"] for case in run["cases"].values() if schedules([case])]
    columns = {"latencies": gaps_by_cause(whole, "latencies")} | {
        search: gaps_by_cause(searched(run, search), search)
        for search in run["searches"]
        if search != "options"
    }
    for cause in CAUSES:
        row: Row = {"cause": cause}
        for search, parts in columns.items():
            own, everything = parts.get(cause, []), sum(map(sum, parts.values()))
            row[f"`{search}`"] = f"{sum(own) / everything:.0%} ({len(own)})" if everything else "-"
        yield row


def corpus(run: Record) -> str:
    cases = list(run["cases"].values())

    def listed(key: str, prefix: str = "") -> str:
        return ", ".join(f"{prefix}{each}" for each in sorted({case[key] for case in cases}))

    sample = f"**Only {len(cases)} of {run['corpus']} cases were run.** " * (
        len(cases) < run["corpus"]
    )
    kernels = {(case["package"], case["kernel"]) for case in cases}
    return (
        f"{sample}The corpus is {len(cases)} compilations of {len(kernels)} kernels from "
        f"{listed('package')}, by Triton {listed('triton')} for {listed('sm', 'sm_')}."
    )


def sections(run: Record) -> dict[str, str]:
    cases = list(run["cases"].values())
    return {
        "corpus": corpus(run),
        "summary": table([*summary_rows(run["cases"])]),
        "schedule": table([*schedule_rows(cases)]),
        "searches": table([*search_rows(run)]),
        "causes": table([*cause_rows(run)]),
        "shared": table([*memory_rows(cases, "shared", "bytes")]),
        "tmem": table([*memory_rows(cases, "tmem", "columns")]),
        "axis": table([*axis_rows(cases)]),
        "cost": cost(run),
    }


def write(run: Record, page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    for name, body in sections(run).items():
        place = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if place is None:
            sys.exit(f"{page} has no <!-- {name} --> ... <!-- end -->")
        text = f"{text[: place.start(1)]}{body}\n\n{text[place.end(1) :]}"
        print(f"{name}\n{body}\n")
    write_whole(page, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the file that run.py saved")
    parser.add_argument("--page", type=Path, default=PAGE)
    arguments = parser.parse_args()
    run = json.loads(arguments.run.read_text())
    if run.get("format") != 2:
        parser.error(f"{arguments.run} is not a run that this script knows")
    write(run, arguments.page)


if __name__ == "__main__":
    main()

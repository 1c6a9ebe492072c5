"""Run `edges_on_gpu.py` under each tool of `compute-sanitizer`, and sort what racecheck reports.

Needs a Hopper GPU, CuPy and the CUDA toolkit. Exits with 1 on a report of neither known kind.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

TOOLS, BUILDS = ("memcheck", "synccheck", "racecheck"), ("plain", "ops", "idle", "roles", "lanes")
HAND_OVER = "Triton's hand-over to its extra warps, on either side of its barrier 1"
ONE_LANE = "a refill after reads for which one lane of the warp arrived"
KNOWN = {"idle": {HAND_OVER}, "lanes": {HAND_OVER}, "roles": {HAND_OVER, ONE_LANE}}
_ACCESS = re.compile(r"(between|and) (Read|Write) access at (\w+)\+0x(\w+)")


@cache
def machine_code(cubin: Path) -> dict[int, str]:
    text = subprocess.check_output(
        ["cuobjdump", "-sass", cubin], text=True, stderr=subprocess.DEVNULL
    )
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(.*?) *;", text)
    return {int(offset, 16): instruction for offset, instruction in lines}


def kind_of(code: dict[int, str], write: int, read: int) -> str:
    writer, reader = (code[at].split()[0] for at in (write, read))
    barriers = [at for at, instruction in code.items() if instruction.startswith("BAR.")]
    after = min((at for at in barriers if at > write), default=write)
    before = max((at for at in barriers if at < read), default=read)
    if writer.startswith("STS") and all(code[at].endswith(" 0x1") for at in (after, before)):
        return HAND_OVER
    return ONE_LANE if writer.startswith("LDGSTS") else f"UNEXPLAINED: {writer} and {reader}"


def races_in(log: str, folder: Path, version: str, build: str) -> Iterator[tuple[str, str]]:
    """The kind of each, and its kernel."""
    first: dict[str, int] = {}
    for joint, access, kernel, offset in _ACCESS.findall(log):
        if joint == "between":
            first = {access: int(offset, 16)}
        elif len(pair := first | {access: int(offset, 16)}) < 2:
            yield "UNEXPLAINED: two writes", kernel
        else:
            code = machine_code(folder / f"{version}-{kernel}-{build}.cubin")
            yield kind_of(code, pair["Write"], pair["Read"]), kernel


def log_of(folder: Path, version: str, build: str, tool: str) -> str:
    sanitizer = f"compute-sanitizer --tool {tool} --print-limit 0 --show-backtrace no".split()
    script = [sys.executable, Path(__file__).with_name("edges_on_gpu.py"), folder]
    few = f"--match {version}* --builds {build} --launches 1 --blocks 1".split()
    return subprocess.run([*sanitizer, *script, *few], capture_output=True, text=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from prepare_edges.py")
    folder, failed = parser.parse_args().folder, False
    versions = sorted({path.name.partition("-")[0] for path in folder.glob("*.json")})
    runs = list(product(versions, BUILDS, TOOLS))
    with ThreadPoolExecutor(8) as threads:
        logs = list(threads.map(lambda run: log_of(folder, *run), runs))
    for (version, build, tool), log in zip(runs, logs, strict=True):
        summary = re.search(r"SUMMARY: (\d+) .*", log)
        kernels = defaultdict(set)
        for kind, kernel in races_in(log, folder, version, build):
            kernels[kind].add(kernel)
        has_ended = summary and "0 builds are wrong" in log
        is_known = kernels and KNOWN.get(build, set()).issuperset(kernels)
        failed |= not (has_ended and (summary[1] == "0" or is_known))
        print(f"{version} {build}, {tool}: {summary[0] if has_ended else 'IT DID NOT END'}")
        for kind, names in kernels.items():
            print(f"    {kind}: {', '.join(sorted(names)) if len(names) < 4 else len(names)}")
    return int(failed or not runs)


if __name__ == "__main__":
    sys.exit(main())

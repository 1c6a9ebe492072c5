"""What the tests of release 042c408 share with the script that wrote their files."""

import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

from click.testing import CliRunner

from ttsolve import Buffer, Gap, Operation, PackingProblem, loop_problem

HERE = Path(__file__).parent
(main,) = (each.load() for each in entry_points(group="console_scripts", name="ttsolve"))

CHECK = (
    "check inputs inputs/gemm.before.ttgir --no-triton --gpu h200 --max-gap 0 --smem-limit 90000"
)
SWEEP = "sweep inputs/gemm.ttgir inputs/movable.ttgir --no-triton --only memory --rules 3.6,3.9"

BY_HAND = loop_problem(
    [
        Operation("load", "copy engine", 50, latency=900, bytes=1024, slots=(1, 2, 3, 4)),
        Operation("dot", "tensor cores", 400, needs=["load", ("dot", 1)]),
    ],
    shared_limit=3072,
    trips=10,
)
PLAIN_PACKING = PackingProblem(
    (Buffer("a", range(0, 3), 4), Buffer("b", range(3, 9), 4), Buffer("c", range(0, 9), 6, 2))
)
FULL_PACKING = PackingProblem(
    buffers=(
        Buffer("a", range(0, 9), 8, alignment=4, gaps=(Gap(range(2, 4), window=range(0, 2)),)),
        Buffer("b", range(2, 4), 4, half=True, hint=4),
        Buffer("c", range(5, 9), 4, half=True, pinned=8),
    ),
    conflicts=((1, 2),),
    same_half=((1, 2),),
    steps=(16, 32),
    capacity=32,
)

_LAUNCH = "--trip-count 8 --grid 64 --time-limit 20 --no-triton"
_SOLVER = f"--rules 3.9 --num-stages 3 --max-stages 3 --gpu h100 --smem-limit 200000 {_LAUNCH}"
_BATCH = f"{_SOLVER} --jobs 1 --verbose --json"
_CLAIM = """--value a1_1 --claim '{"contiguity": [512]}'"""
# Each with its exit status. Together they draw out the keys that 042c408 writes only at times.
COMMANDS = {
    f"analyze inputs missing.ttgir {_BATCH} --html page.html": 2,
    f"schedule inputs/gemm.ttgir {_BATCH} --curve -o out.ttgir --form stages": 0,
    "schedule inputs/gemm.ttgir --no-triton --json --rules 2022": 0,
    f"memory inputs/movable.ttgir {_BATCH} --at %a --export-csv out.csv --no-reorder": 0,
    f"axis inputs/divided.ttgir {_BATCH} --strongest --smtlib queries": 0,
    f"axis inputs/divided.ttgir {_BATCH} {_CLAIM}": 0,
    "axis inputs/divided.ttgir --no-triton --json --time-limit 0.000001": 0,
    "axis inputs/divided.ttgir --no-triton --json": 0,
    "axis --audit --rule released_rule.py --json": 0,
    f"check inputs/overlap.ttgir {_BATCH} --only memory --max-gap shared=5 --strict "
    "--config inputs/settings.toml --junit out.xml --markdown out.md": 1,
    "check inputs/movable.ttgir --no-triton --json --baseline written/baseline.json "
    "--write-baseline new.json --config inputs/settings.toml": 0,
    f"diff inputs/gemm.before.ttgir inputs/gemm.ttgir {_BATCH} --only memory --only schedule": 0,
    "diff inputs/overlap.ttgir inputs/divided.ttgir --no-triton --json": 0,
    "diff inputs/divided.ttgir edited/divided.ttgir --no-triton --json --only axis": 0,
    "diff inputs/gemm.before.ttgir edited/gemm.before.ttgir --no-triton --json --only schedule": 0,
    "diff inputs inputs/gemm.ttgir --no-triton --json --only memory": 0,
    "diff inputs/gemm.ttgir inputs --no-triton --json --only memory": 0,
    "pack written/packing.json --capacity 32 --minimize -o out.csv --time-limit 20 "
    "--deterministic --export-model model.txt --json": 0,
    "pack missing.csv --json": 2,
}
RUN = (
    "run --apply --measure 0 --save-plan new.json --strict --only memory --rules 3.9 "
    "--max-stages 4 --gpu h100 --smem-limit 10000 --trip-count 8 --grid 64 --time-limit 20 "
    "--verbose --quiet --json --module released_kernel"
)
# The keys under these are the user's names, or those of GPUs.
_NAMED_BY_DATA = ("args", "others", "fits")


def copy_to(folder):
    """This folder, with a later build of the inputs in edited/."""
    shutil.copytree(HERE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    edited = shutil.copytree(HERE / "inputs", Path(folder, "edited"))
    for name, old, new in (
        ("divided.ttgir", "<f32> {tt.divisibility = 16", "<f32> {tt.divisibility = 4"),
        ("gemm.json", '"num_stages": 3', '"num_stages": 4'),
    ):
        (edited / name).write_text((edited / name).read_text().replace(old, new))


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def run_apart(line):
    """For a command that takes over the process's output."""
    command = [sys.executable, "-c", "import released_support as s; s.main()", *shlex.split(line)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def keys_in(value, path):
    """Such as `analyze.kernels[].shared.best`."""
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2] in _NAMED_BY_DATA:
        return set()
    places = {f"{path}.{key}": item for key, item in value.items()}
    return set(places).union(*(keys_in(item, place) for place, item in places.items()))


def keys_of(line, stdout):
    return keys_in(json.loads(stdout), line.split()[0])


def flags():
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    return {
        f"{name} {flag}"
        for name, command in commands.items()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("-")
    }

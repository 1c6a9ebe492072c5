import csv
import io
import json
import random
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from packing_random import tiny_problem

from ttsolve.cli import main
from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.files import load_problem, save_problem
from ttsolve.ir.problems.packing import Buffer, Gap, PackingProblem
from ttsolve.ir.problems.packing_csv import dump_csv, parse_csv
from ttsolve.solver import cpsat
from ttsolve.solver.memory.packing import compare_packing, pack, pack_kernel, packing_model
from ttsolve.solver.status import Limit, Status

PLAIN = "id,lower,upper,size\na,0,3,4\nb,3,9,4\nc,0,9,6\n"
PROBLEM = PackingProblem(
    (Buffer("a", range(3), 4), Buffer("b", range(3, 9), 4), Buffer("c", range(9), 6))
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options, name="in.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return CliRunner().invoke(main, ["pack", name, *options], catch_exceptions=False)

    return run


def cut_up(count, seed, height=1000):
    """A full rectangle cut into buffers, so that `height` is the optimum."""
    rng = random.Random(seed)
    parts = [(0, 1000, height)]
    while len(parts) < count:
        parts.sort(key=lambda part: (part[1] - part[0]) * part[2])
        start, stop, size = parts.pop(-rng.randint(1, min(3, len(parts))))
        if size > 1 and (stop - start < 2 or rng.random() < 0.5):
            cut = rng.randrange(1, size)
            parts += [(start, stop, cut), (start, stop, size - cut)]
        else:
            cut = rng.randrange(start + 1, stop)
            parts += [(start, cut, size), (cut, stop, size)]
    buffers = (Buffer(str(at), range(*part[:2]), part[2]) for at, part in enumerate(parts))
    return PackingProblem(tuple(buffers))


def test_the_output_is_an_input_with_every_buffer_pinned(run):
    result = run(PLAIN, "-o", "out.csv")
    assert (result.exit_code, result.stdout.split(" (")[0]) == (0, "optimal: 3 buffers in 10")
    packed = load_problem("out.csv")
    assert [replace(buffer, pinned=None) for buffer in packed.buffers] == list(PROBLEM.buffers)
    assert pack(packed).packing.offsets == tuple(buffer.pinned for buffer in packed.buffers)
    assert parse_csv(run(PLAIN, "-o", "-").stdout)[0] == packed


def test_exit_statuses(run, tmp_path):
    assert run(PLAIN, "--capacity", "10").exit_code == 0
    result = run(PLAIN, "--capacity", "9", "-o", "out.csv")
    assert (result.exit_code, (tmp_path / "out.csv").exists()) == (1, False)
    assert "at least 10, and the capacity is 9" in result.stdout
    result = run("id,lower,upper,size,offset\na,0,2,4,0\nb,1,3,4,2\nc,0,1,1,\n")
    assert (result.exit_code, "'a' and 'b' overlap" in result.stdout) == (1, True)
    hard = dump_csv(cut_up(200, 0))
    result = run(hard, "--capacity", "1000", "--time-limit", "1e-9", "--deterministic", "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (3, "timeout")
    result = run("nonsense", "--json")
    assert (result.exit_code, json.loads(result.stdout)["errors"][0]["file"]) == (2, "in.csv")


def test_every_column_of_minimalloc(run):
    text = (
        "id,lower,upper,size,alignment,hint,gaps,offset\n"
        "pinned,0,10,3,1,-1,,1\n"
        "gappy,0,10,8,4,-1,2-4 6-8@0:2,\n"
        "inside,2,4,8,1,-1,,\n"
        "above,6,8,6,1,-1,,\n"
        "hinted,10,11,2,1,7,,\n"
    )
    document = json.loads(run(text, "--json").stdout)
    assert (document["status"], document["best"], document["bound"]) == ("optimal", 12, 12)
    assert [buffer["offset"] for buffer in document["buffers"]] == [1, 4, 4, 6, 7]


def test_the_old_end_column_is_inclusive(run):
    problem, _ = parse_csv("buffer,start,end,size,gaps\na,0,5,4,1-2\n")
    assert problem.buffers == (Buffer("a", range(6), 4, gaps=(Gap(range(1, 3)),)),)
    result = run("id,lower,end,size,alignement\na,0,3,4,2\nb,3,9,4,2\n")
    assert "2 buffers in 8" in result.stdout
    assert "inclusive" in result.stderr
    assert "'alignement' is not used" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        "Buffers, by layer\n\n" + PLAIN.replace("\nb", "\n,,,\n\n# the rest\nb"),
        PLAIN.replace("id,lower,upper,size", '"ID","Lower","Upper","SIZE"'),
        PLAIN.replace("4\n", "4.0,\n"),
        PLAIN.replace("4\n", "4.000000e+00\n"),
        PLAIN.replace("\nb", "\nid,lower,upper,size\nb"),
        "size,upper,lower,id,alignment\n4,3,0,a\n4,9,3,b,\n6,9,0,c,1",
    ],
)
def test_ordinary_spellings_give_the_same_problem(tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert load_problem(tmp_path / "in.csv") == PROBLEM


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "in.csv: the file is empty"),
        ("a,0,3,4\n", "in.csv:1: no header"),
        ("\nid,lower,upper\na,0,3\n", "in.csv:2: the header has no column `size`"),
        ("id,lower,upper,end,size\n", "two columns give `upper`"),
        (PLAIN + "d,0,1", "in.csv:5: the row has no `size`"),
        (PLAIN + "d,0,1,1,024", "in.csv:5: 5 cells under a header of 4"),
        (PLAIN + "d,0,1,1.000", "in.csv:5: `size` is '1.000'"),
        (PLAIN + "d,0,1,1E+06", "plain digits"),
        (PLAIN + "d,5,1,1", "in.csv:5: buffer 'd': its life ends at 1"),
        (PLAIN + f"d,0,1,{10**18}", "over the limit"),
        (PLAIN + "Total,3,21,14", "in.csv:5: this row sums up the others"),
        (PLAIN + "a,0,1,1", "already used on line 2"),
        (PLAIN + '"' + "d" * 200_000, "in.csv:5: field larger"),
        ("id,lower,upper,size,gaps\na,0,3,4,1:2", "in.csv:2: the gap '1:2'"),
        ("id,lower,upper,size,conflicts\na,0,3,4,z", "in.csv:2: the conflict 'z'"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_csv_is_explained(run, text, message):
    result = run(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2 is not supported"),
        ({"format": "other"}, "not a packing problem"),
        ({"buffers": [{"name": "a", "size": 1}]}, "'live' is missing"),
        (
            {"buffers": [{"name": "a", "live": [0, 1], "size": 1.5}]},
            "'buffers[0].size' must be a whole",
        ),
        ({"buffers": 3}, "'buffers' must be a list"),
        ({"conflicts": [[0, 7]]}, "not among the 3"),
        ({"capacity": "9"}, "'capacity' must be a whole number, not '9'"),
    ],
)
def test_bad_json_is_explained(run, tmp_path, change, message):
    save_problem(tmp_path / "good.json", PROBLEM)
    document = json.loads((tmp_path / "good.json").read_text()) | change
    result = run(json.dumps(document), name="in.json")
    assert result.exit_code == 2
    assert message in result.stderr


def test_problems_survive_both_file_forms(tmp_path):
    for seed in range(60):
        problem = tiny_problem(seed)
        save_problem(tmp_path / "p.json", problem)
        assert load_problem(tmp_path / "p.json") == problem
        save_problem(tmp_path / "p.csv", problem)
        read = load_problem(tmp_path / "p.csv")
        assert (read.conflicts, read.half_groups()) == (problem.conflicts, problem.half_groups())
        assert [(b.pieces, replace(b, gaps=())) for b in read.buffers] == [
            (b.pieces, replace(b, gaps=())) for b in problem.buffers
        ]


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "@x", "-1", "'=kept", 'a,"b"']
    problem = PackingProblem(tuple(Buffer(name, range(1), 1) for name in names))
    cells = [row["id"] for row in csv.DictReader(io.StringIO(dump_csv(problem)))]
    assert cells == ["'=1+1", "'@x", "-1", "''=kept", 'a,"b"']
    assert parse_csv(dump_csv(problem))[0] == problem


def test_the_library_packs_what_first_fit_cannot():
    problem = replace(cut_up(120, 3), capacity=1000)
    limit = Limit(5, deterministic=True)
    result = pack(problem, limit, minimize=False)
    assert (result.status, result.value, result.found_by) == (Status.OPTIMAL, 1000, "omnimalloc")
    assert pack(problem, limit, minimize=False) == result


def test_a_kernels_gap_under_a_limit_on_work_does_not_depend_on_the_machine(monkeypatch):
    problem, limit = cut_up(120, 3), Limit(0.3, deterministic=True)
    assert pack(problem, limit).found_by == "omnimalloc"
    on_a_quick_machine = pack_kernel(problem, limit)
    monkeypatch.setattr("ttsolve.solver.memory.packing_library._SLOWEST_MACHINE", 1e-9)
    assert pack_kernel(problem, limit) == on_a_quick_machine


def test_a_large_problem_gets_a_packing_however_short_the_time():
    rng = random.Random(0)
    buffers = (Buffer(str(at), range(at, at + 9), rng.randint(1, 99), 8) for at in range(3000))
    problem = PackingProblem(tuple(buffers))
    result = pack(problem, Limit(1e-9, deterministic=True))
    assert result.status is Status.FEASIBLE
    assert 9 * 50 < result.bound < result.value < sum(one.size for one in problem.buffers) / 2


def test_a_heuristic_is_measured_and_checked():
    comparison = compare_packing(PROBLEM, lambda problem: [0, 4, 8])
    assert (comparison.heuristic, comparison.best.value, comparison.gap) == (14, 10, 0.4)
    with pytest.raises(InputError, match="a and c overlap"):
        compare_packing(PROBLEM, lambda problem: [0, 9, 2])


def test_an_extra_constraint():
    result = pack(PROBLEM, constrain=lambda it: it.model.add(it.offsets[1] >= it.offsets[0] + 101))
    assert (result.status, result.value) == (Status.OPTIMAL, 105)
    result = pack(PROBLEM, constrain=lambda it: it.model.add(it.offsets[0] == it.offsets[2]))
    assert result.status is Status.INFEASIBLE


def test_or_tools_solves_the_exported_model(run, tmp_path):
    from ortools.sat.python import cp_model

    run(PLAIN, "--export-model", "model.txt")
    exported = cp_model.CpModel()
    assert exported.proto.parse_text_format((tmp_path / "model.txt").read_text())
    ours = packing_model(PROBLEM)
    extended = cp_model.CpModel(ours.model.proto)
    extended.add_all_different(ours.offsets)
    for model, optimum in ((exported, 10), (extended, 11)):
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        assert (solver.solve(model), solver.objective_value) == (cp_model.OPTIMAL, optimum)


@pytest.mark.parametrize("further", [0, 2], ids=["once", "again while it stops"])
def test_ctrl_c_while_the_search_starts_leaves_none_running(monkeypatch, further):
    began, stopped = threading.Event(), threading.Event()
    solver = SimpleNamespace(
        solve=lambda _: (began.set(), stopped.wait(30)), stop_search=stopped.set
    )

    class Interrupted(threading.Thread):
        def start(self):
            super().start()
            began.wait()
            raise KeyboardInterrupt

    pauses = chain([KeyboardInterrupt] * further, repeat(None))
    monkeypatch.setattr(cpsat, "sleep", Mock(side_effect=pauses))
    monkeypatch.setattr(cpsat, "Thread", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        cpsat._interruptibly(solver, None)
    assert stopped.is_set()


@pytest.mark.parametrize("conflicts", [(), ((0, 1),)], ids=["in the library", "in CP-SAT"])
def test_ctrl_c_gives_the_packing_so_far(tmp_path, conflicts):
    rng = random.Random(1)
    starts = [rng.randrange(60) for _ in range(300)]
    buffers = (
        Buffer(str(at), range(start, start + rng.randint(1, 30)), rng.randint(1, 999))
        for at, start in enumerate(starts)
    )
    save_problem(tmp_path / "in.csv", PackingProblem(tuple(buffers), conflicts))
    # Both searches run in a thread, which is how the test knows that one has begun.
    script = (
        "import sys, threading, ttsolve.cli\n"
        "threading.setprofile(lambda *_: (sys.setprofile(None), print(file=sys.stderr, flush=True)))\n"
        "ttsolve.cli.main()"
    )
    command = [sys.executable, "-c", script, "pack", "in.csv", "--time-limit", "600", "-o", "o.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as child:
        watchdog = threading.Timer(60, child.kill)
        watchdog.start()
        child.stderr.readline()
        child.send_signal(signal.SIGINT)
        child.communicate()
        watchdog.cancel()
    assert child.returncode == 130
    assert pack(load_problem(tmp_path / "o.csv")).status is Status.OPTIMAL

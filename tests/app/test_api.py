import ast
import inspect
import json
import random
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner

import ttsolve
from ttsolve import Buffer, InputError, Operation, Options, PackingProblem, Status
from ttsolve.cli import main

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "ir"
ALONE = Options(use_triton=False)


@pytest.fixture(scope="module")
def kernel():
    return next(ttsolve.schedule_problems(EXAMPLES / "gated_gemm.ttgir", ALONE))


def test_every_public_name_is_typed_loadable_and_documented():
    tree = ast.parse(inspect.getsource(ttsolve))
    typed = {
        alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ttsolve.")
        for alias in node.names
    }
    assert sorted(typed) == sorted(ttsolve.__all__) == dir(ttsolve)
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name, module in typed.items():
        assert getattr(ttsolve, name) is getattr(sys.modules[module], name)
        assert re.search(rf"`@?{name}\b", manual), name
    assert not hasattr(ttsolve, "analyse")


def test_importing_the_package_loads_nothing_else():
    script = "import sys, ttsolve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if re.match("ttsolve|ortools|z3|triton", name)] == ["ttsolve"]


def test_a_path_its_text_and_the_command_agree(tmp_path):
    path, text = tmp_path / "k.ttgir", (EXAMPLES / "tma_gemm.before.ttgir").read_text()
    path.write_text(text)
    printed = CliRunner().invoke(main, ["analyze", str(path), "--no-triton", "--json"]).stdout
    report = ttsolve.analyze([path, "\ufeff" + text.replace("\n", "\r\n")], ALONE)
    of_path, of_text = (json.dumps(each.to_json()) for each in report.kernels)
    assert json.loads(of_path) == json.loads(printed)["kernels"][0]
    assert of_text == of_path.replace(str(path), "<text>")
    assert "schedule" in str(report) and repr(report) == "<Report: 2 kernels, 0 errors>"


def test_bad_input_is_listed_beside_results_and_raised_without_any(tmp_path):
    report = ttsolve.analyze(["module {\n", EXAMPLES / "gemm.ttgir"], ALONE, only="memory")
    assert [error.file for error in report.errors] == ["<text>"]
    assert report.kernels[0].memory.shared.heuristic == 98304
    assert report.kernels[0].schedule is None
    with pytest.raises(InputError, match=r"gone\.ttgir"):
        ttsolve.analyze(tmp_path / "gone.ttgir")
    with pytest.raises(TypeError, match="int is no path"):
        ttsolve.analyze(3)
    with pytest.raises(InputError, match="only takes"):
        ttsolve.analyze(EXAMPLES, only="speed")


@pytest.mark.parametrize(
    "wrong",
    [{"rules": 3.9}, {"max_stages": 0}, {"num_stages": "3"}, {"time_limit": 0}, {"gpu": "x"}],
)
def test_options_are_checked_as_on_the_command_line(wrong):
    with pytest.raises(InputError, match=f"(?i){next(iter(wrong))}"):
        ttsolve.analyze(EXAMPLES, Options(**wrong))


def test_a_jit_function_and_its_compiled_kernel_give_tritons_total(tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from ttsolve.compiler.frontend import source_of

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    (tmp_path / "total.py").write_text(
        "import triton, triton.language as tl\n"
        "@triton.jit\n"
        "def total(x, out, n, BLOCK: tl.constexpr):\n"
        "    sums = tl.zeros([BLOCK], tl.float32)\n"
        "    for start in tl.range(0, n, BLOCK, num_stages=3):\n"
        "        sums += tl.load(x + start + tl.arange(0, BLOCK))\n"
        "    tl.store(out, tl.sum(sums))\n"
    )
    function = runpy.run_path(str(tmp_path / "total.py"))["total"]
    arguments = function, {"x": "*fp32", "out": "*fp32", "n": "i32"}, {"BLOCK": 1024}
    compiled = triton.compile(source_of(*arguments), GPUTarget("cuda", 90, 32))
    report = ttsolve.analyze([ttsolve.Jit(*arguments, "sm_90"), compiled])
    assert [each.memory.shared.heuristic for each in report.kernels] == [
        compiled.metadata.shared
    ] * 2
    assert [each.schedule.loops[0].heuristic.load_latencies for each in report.kernels] == [
        (2,)
    ] * 2
    with pytest.raises(TypeError, match="Jit"):
        ttsolve.analyze(function)


def test_the_search_for_problems_goes_on_after_a_bad_file(tmp_path):
    with pytest.warns(UserWarning, match="gone"):
        found = ttsolve.schedule_problems([tmp_path / "gone.ttgir", EXAMPLES / "gemm.ttgir"], ALONE)
        assert [(each.name, each.heuristic) for each in found] == [("gemm", ((0, 2, 2),))]
    with pytest.warns(UserWarning), pytest.raises(InputError, match="TTIR has no layouts"):
        next(ttsolve.schedule_problems((EXAMPLES / "gemm.ttir").read_text(), ALONE))


def random_loop(dice):
    count = dice.randint(2, 4)
    operations = []
    for at in range(count):
        needs = [f"op{other}" for other in range(at) if dice.random() < 0.6]
        needs += [(f"op{dice.randrange(count)}", dice.randint(1, 2))] * (dice.random() < 0.4)
        ring = {"bytes": dice.randint(1, 4), "slots": (1, 2, 3)} if dice.random() < 0.6 else {}
        unit, cycles, latency = dice.choice("abc"), dice.randint(1, 5), dice.randint(0, 12)
        operations.append(Operation(f"op{at}", unit, cycles, latency=latency, needs=needs, **ring))
    return operations


def simulated_interval(operations, depths, rounds=120):
    """Run the loop on its units, in order. `None` if it deadlocks or a slot is overwritten."""
    slots = dict(zip((one.name for one in operations if one.slots), depths, strict=True))
    by_name = {one.name: one for one in operations}
    reads = [
        (one, *((need, 0) if isinstance(need, str) else need))
        for one in operations
        for need in one.needs
    ]
    start, free = {}, {}
    for turn, one in product(range(2 * rounds), operations):
        waits = [free.get(one.unit, 0)]
        for reader, name, back in reads:
            if reader is one and turn >= back:
                waits.append(
                    start[name, turn - back] + by_name[name].cycles + by_name[name].latency
                )
            if name == one.name and name in slots and turn >= slots[name]:
                if (last := start.get((reader.name, turn - slots[name] + back))) is None:
                    return None
                waits.append(last + reader.cycles)
        start[one.name, turn] = max(waits)
        free[one.unit] = max(waits) + one.cycles
    last, middle = 2 * rounds - 1, rounds - 1
    return -(-max(start[name, last] - start[name, middle] for name in by_name) // rounds)


@pytest.mark.parametrize("seed", range(25))
def test_a_handwritten_loop_is_solved_as_a_simulation_runs_it(seed):
    dice = random.Random(seed)
    operations, limit = random_loop(dice), dice.randint(4, 16)
    ringed = [one for one in operations if one.slots]
    intervals = {
        simulated_interval(operations, depths)
        for depths in product(*(one.slots for one in ringed))
        if sum(depth * one.bytes for depth, one in zip(depths, ringed, strict=True)) <= limit
    } - {None}
    found = ttsolve.solve_schedule(ttsolve.loop_problem(operations, shared_limit=limit))
    assert found.status is (Status.OPTIMAL if intervals else Status.INFEASIBLE)
    assert (found.score and found.score.total) == min(intervals, default=None)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Operation("a", "u", 1, needs=["b"]), Operation("b", "u", 1)], "listed before"),
        (lambda: [Operation("a", "u", 1)] * 2, "same name"),
        (lambda: [Operation("a", "u", 1, needs="load")], "is a list"),
        (lambda: [Operation("a", "u", 1.5)], "integers"),
        (lambda: [Operation("a", "u", 1, bytes=8)], "needs slots"),
    ],
)
def test_a_senseless_loop_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        ttsolve.loop_problem(make(), shared_limit=1)


def test_a_heuristic_is_scored_and_a_disallowed_one_has_no_gap():
    load = Operation("load", "copy", 1, latency=9, bytes=10, slots=(1, 2, 4))
    problem = ttsolve.loop_problem(
        [load, Operation("use", "alu", 2, needs=["load"])], shared_limit=20
    )
    assert ttsolve.compare_schedule(problem, [[1]]).gap == 1.0  # 12 cycles against 6
    assert ttsolve.compare_schedule(problem, lambda _: [[2]]).gap == 0
    assert ttsolve.compare_schedule(problem, [[4]]).gap is None
    assert "not offered" in ttsolve.compare_schedule(problem, [[3]]).heuristic.broken[0]
    with pytest.raises(InputError, match="a list for each loop"):
        ttsolve.compare_schedule(problem, [2])


def test_problems_come_back_as_they_were_saved(kernel, tmp_path):
    packing = PackingProblem((Buffer("a", range(2), 8, 4), Buffer("b", range(1, 3), 4)))
    no_tmem = replace(kernel.problem, tmem_limit=0)
    for name, problem in (("s.json", no_tmem), ("p.json", packing), ("p.csv", packing)):
        ttsolve.save_problem(tmp_path / name, problem)
        assert ttsolve.load_problem(tmp_path / name) == problem
    with pytest.raises(InputError, match="as JSON"):
        ttsolve.save_problem(tmp_path / "s.csv", kernel.problem)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "version 99 is not supported"),
        ('"trips": ', '"trips": "3", "_": ', r"'loops\[0\].trips' must"),
        ('"shared_limit"', '"limit"', "unknown key 'limit'"),
        ('"source": 0, ', "", r"'source' is missing from loops\[0\].edges\[0\]"),
        ('"source": 0', '"source": 9999', "event that does not exist"),
        ('"amount": ', '"amount": 99999999999', "to 2147483648"),
        ("[[1024, 0], [0, 1024]]", "[]", "weights is empty"),
        ("[[1024, 0]", "[[1024]", "a list of 2"),
        ("}\n", "", "not JSON"),
    ],
)
def test_a_damaged_problem_file_names_its_fault(tmp_path, old, new, message):
    path, use = tmp_path / "s.json", Operation("use", "alu", 2)
    ttsolve.save_problem(path, ttsolve.loop_problem([use], shared_limit=1))
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message) as caught:
        ttsolve.load_problem(path)
    assert caught.value.file == str(path)


def optimum_of_smtlib(text):
    import z3

    solver = z3.Optimize()
    solver.from_string(text)
    return (
        solver.model().eval(solver.objectives()[0]).as_long() if solver.check() == z3.sat else None
    )


def optimum_of_proto(text):
    from ortools.sat.python import cp_model

    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    assert model.proto.parse_text_format(text)
    solver.parameters.num_workers, solver.parameters.linearization_level = 1, 2
    return round(solver.objective_value) if solver.solve(model) == cp_model.OPTIMAL else None


@pytest.mark.parametrize("seed", range(8))
def test_exported_models_have_the_same_optimum(seed):
    dice = random.Random(seed)
    loop = ttsolve.loop_problem(random_loop(dice), shared_limit=dice.randint(2, 12))
    buffers = tuple(
        Buffer(f"b\n{at}", range(start, start + 3), dice.randint(1, 9), 2 ** (at % 3), half=at > 1)
        for at, start in enumerate(dice.choices(range(4), k=4))
    )
    packing = PackingProblem(buffers, conflicts=((0, 1),), steps=(16, 24, 32) * (seed % 2))
    score = ttsolve.solve_schedule(loop).score
    for problem, best in ((loop, score and score.total), (packing, ttsolve.pack(packing).value)):
        assert optimum_of_smtlib(ttsolve.export_model(problem, "smtlib")) == best
        assert optimum_of_proto(ttsolve.export_model(problem)) == best


def test_export_writes_what_the_api_gives_and_goes_on_after_a_bad_file(kernel, tmp_path):
    files = [tmp_path / "gone.ttgir", EXAMPLES / "gated_gemm.ttgir", EXAMPLES / "gated_gemm.ttir"]
    arguments = ["export", *map(str, files), "-o", str(tmp_path / "out"), "--no-triton"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and "gone.ttgir" in result.stderr
    stem, best = tmp_path / "out" / "gated_gemm", ttsolve.solve_schedule(kernel.problem).score.total
    assert ttsolve.load_problem(f"{stem}.schedule.json") == kernel.problem
    assert optimum_of_proto(Path(f"{stem}.schedule.pb.txt").read_text()) == best
    assert optimum_of_smtlib(Path(f"{stem}-2.shared.smt2").read_text()) == 256 * 1024


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / "research" / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


def figures(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


def test_the_example_by_hand_prints_what_the_manual_shows(capsys):
    assert run_example("by_hand", capsys) in (ROOT / "docs" / "research.md").read_text("utf-8")


def test_the_example_heuristics_are_compared(capsys):
    printed = run_example("heuristic", capsys)
    assert "gated_gemm, Triton: not allowed" in printed
    assert len(figures(r"double_buffer: ([\d.]+)%", printed)) == 2
    assert min(figures(r"never_reuse: ([\d.]+)%", printed)) > 0


def test_the_example_objectives_trade_cycles_for_memory(capsys):
    printed = run_example("objective", capsys)
    cycles, sizes = figures(r"(\d+) modelled", printed), figures(r"(\d+) bytes", printed)
    assert cycles == sorted(cycles) and sizes == sorted(sizes, reverse=True) and sizes[0] > sizes[2]


def test_the_example_constraint_holds_and_costs(capsys):
    printed = run_example("constraint", capsys)
    free, uniform = figures(r"(\d+) modelled", printed)
    assert free <= uniform and re.search(r"uniform: latencies \[(\d), \1, \1\]", printed)


def test_the_example_gpu_file_changes_the_cycles(capsys):
    printed = run_example("machine", capsys)
    assert "far memory" in printed and len(set(figures(r"Triton (\d+)", printed))) == 2

"""What researchers take out of ttsolve, and the questions that need no kernel."""

import re
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest
import z3
from click.testing import CliRunner

import ttsolve
from ttsolve import Operation, TmemTile
from ttsolve.cli import main
from ttsolve.solver import cpsat
from ttsolve.solver.schedule.graph import to_dot

ATTENTION = Path(__file__).parents[2] / "examples" / "ir" / "attention.before.ttgir"
ALONE = ttsolve.Options(use_triton=False)
LOOP = ttsolve.loop_problem(
    [
        Operation("tile", "copy engine", 50, latency=1000, bytes=1000, slots=(1, 2, 3, 4)),
        Operation("dot", "tensor cores", 400, needs=["tile", ("dot", 1)]),
    ],
    shared_limit=4000,
)


@pytest.fixture(scope="module")
def bounds():
    options = ttsolve.Options(use_triton=False, max_stages=1)
    return ttsolve.analyze(ATTENTION, options, only="schedule").kernels[0].schedule.loops[0].mii


def longest_cycle(graph):
    def ratio(cycle):
        edges = [graph[a][b] for a, b in nx.utils.pairwise(cycle, cyclic=True)]
        return sum(edge["delay"] for edge in edges) / sum(edge["distance"] for edge in edges)

    return max(map(ratio, nx.simple_cycles(graph)))


def test_the_graph_gives_the_bounds_that_are_reported(bounds):
    (graph,) = ttsolve.dependence_graphs(ATTENTION, ALONE)
    busy = sum((Counter(node["units"]) for node in graph.nodes.values()), Counter())
    assert busy.most_common(1) == [(bounds.unit, bounds.resource)]
    assert longest_cycle(nx.DiGraph(graph)) == bounds.recurrence
    graph.nodes[0]["name"] = '&a"b\\'
    assert r'0 [label="&amp;a\"b\\\n' in to_dot(graph)


def test_the_ssp_instance_has_those_bounds_in_its_steps(bounds, tmp_path):
    command = ["export", str(ATTENTION), "-o", str(tmp_path), "--format=ssp", "--no-triton"]
    assert CliRunner().invoke(main, command).exit_code == 0
    (text,) = (file.read_text() for file in tmp_path.iterdir())
    step = int(re.search(r"One step is (\d+) cycles", text)[1])
    found = re.findall(r"operation<@takes(\d+)> @(\w+)\((.*?)\)", text)
    latency, graph = {name: int(n) for n, name, _ in found}, nx.DiGraph()
    for _, name, needs in found:
        for source, distance in re.findall(r"@(\w+)(?: \[dist<(\d+)>\])?", needs):
            graph.add_edge(source, name, delay=latency[source], distance=int(distance or 0))
    assert [name for name in graph if not graph.succ[name]] == ["last"]
    assert longest_cycle(graph) == pytest.approx(bounds.recurrence / step, abs=1)
    assert text.count("uses[@tensor_cores]") == pytest.approx(bounds.resource / step, abs=1)


def test_the_smtlib_script_prints_a_model():
    script, context = ttsolve.export_model(LOOP, "smtlib"), z3.Context()
    answer = z3.Z3_eval_smtlib2_string(context.ref(), script)
    assert answer.startswith("sat") and "(define-fun v0 () Int" in answer and "error" not in answer


@pytest.mark.parametrize("weight", [0.001, 0.25, 1 / 3, 2.0, 1e30])
def test_an_objective_may_have_floats(weight):
    scores = (ttsolve.compare_schedule(LOOP, [[slots]]).heuristic for slots in (1, 2, 3, 4))
    least = min(score.total + weight * score.shared + 0.5 for score in scores)
    found = ttsolve.solve_schedule(LOOP, objective=lambda x: x.total + weight * x.shared + 0.5)
    assert found.score.total + weight * found.score.shared + 0.5 == pytest.approx(least)
    assert found.bound == pytest.approx(least)


@pytest.mark.parametrize("objective", [lambda x: None, lambda x: x.total <= 3])
def test_an_objective_must_be_an_expression(objective):
    with pytest.raises(TypeError, match="must return a linear expression"):
        ttsolve.solve_schedule(LOOP, objective=objective)


def test_a_constraint_may_be_enforced_by_a_list():
    def no_four(encoded):
        picks = encoded.loops[0].picks[0]
        encoded.model.add(encoded.shared <= 0).only_enforce_if([picks[4], True])
        encoded.model.add(encoded.shared <= 0).only_enforce_if([picks[3], False])

    assert ttsolve.solve_schedule(LOOP).schedule == ((4,),)
    assert ttsolve.solve_schedule(LOOP, constrain=no_four).schedule == ((3,),)


def test_the_seed_reaches_the_solver(monkeypatch):
    from ortools.sat.python import cp_model_helper

    seeds = []

    class Watched(cp_model_helper.SolveWrapper):
        def set_parameters(self, settings):
            seeds.append(settings.random_seed)
            super().set_parameters(settings)

    monkeypatch.setattr(cp_model_helper, "SolveWrapper", Watched)
    assert ttsolve.solve_schedule(LOOP, cpsat.Limit(seed=7)).status == "optimal"
    assert set(seeds) == {7}


@pytest.mark.parametrize("rules", ["3.4", "3.9"])
@pytest.mark.parametrize(
    ("shape", "size"), [((128, 256), (128, 256)), ((64, 128), (64, 128)), ((256, 8), (128, 16))]
)
def test_a_tile_of_tensor_memory_has_a_size_and_layouts(rules, shape, size):
    tile = TmemTile(shape, rules=rules)
    assert (tile.rows, tile.columns, tile.allocated_columns) == (*size, max(size[1], 32))
    assert tile.layouts(4) and tile.layouts(8) and not tile.layouts(2)
    assert [tile.suits(tile.layouts(8)[0], warps) for warps in (4, 8, 16)] == [False, True, False]
    rows = "sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]"
    assert not tile.suits(f"#ttg.blocked<{{{rows}}}>", 4)


@pytest.mark.parametrize(
    "wrong", [{"shape": (100, 64)}, {"shape": (32, 64)}, {"rules": "9"}, {"element": "fp16"}]
)
def test_a_tile_that_cannot_be_is_refused(wrong):
    with pytest.raises(ttsolve.InputError):
        TmemTile(**{"shape": (128, 64)} | wrong)

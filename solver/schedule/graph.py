"""A loop's dependence graph, and its modulo scheduling problem, for other tools."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import networkx as nx

from ttsolve.solver.schedule.bounds import as_written, data_edges
from ttsolve.solver.schedule.check import total
from ttsolve.solver.schedule.kernel_model import KernelModel

_STEPS_OF_THE_BUSIEST_UNIT = 50


def graphs_of(model: KernelModel) -> Iterator[nx.MultiDiGraph[int]]:
    """For each loop whose ops may be reordered. Its longest cycle gives the loop's RecMII."""
    for at, body in enumerate(model.bodies):
        if written := as_written(model, body):
            graph: nx.MultiDiGraph[int] = nx.MultiDiGraph(loop=at, source=str(body.loop.source))
            for event, name in enumerate(written.names):
                graph.add_node(event, name=name, units=dict(written.reservations[event].units))
            # Of parallel edges with one distance, the longest comes last, and stays.
            for edge in sorted(data_edges(written), key=lambda edge: total(edge.delay, ())):
                facts = {"delay": total(edge.delay, ()), "distance": edge.distance}
                graph.add_edge(edge.source, edge.target, edge.distance, **facts, cause=edge.cause)
            yield graph


def to_dot(graph: nx.MultiDiGraph[int]) -> str:
    """An edge into a later iteration is dashed."""
    lines = [f"digraph {_quoted(graph.graph['source'])} {{", "  node [shape=box];"]
    for event, node in graph.nodes.items():
        held = (f"{unit}: {cycles}" for unit, cycles in node["units"].items())
        lines.append(f"  {event} [label={_quoted(node['name'], *held)}];")
    for source, target, edge in graph.edges(data=True):
        delay, distance = edge["delay"], edge["distance"]
        look = f'"{delay}, distance {distance}", style=dashed' if distance else delay
        lines.append(f"  {source} -> {target} [label={look}, delay={delay}, distance={distance}];")
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    escaped = (re.sub(r'["\\]', r"\\\g<0>", " ".join(line.split())) for line in lines)
    return '"' + r"\n".join(escaped).replace("&", "&amp;") + '"'  # Graphviz reads entities


def to_ssp(graph: nx.MultiDiGraph[int]) -> str:
    """An instance of CIRCT's `ModuloProblem`, in which an operation has a unit for one step.

    So an event is a chain of operations for each unit that it holds, between two that take no time.
    """
    busy = sum((Counter(node["units"]) for node in graph.nodes.values()), Counter[str]())
    step = max(max(busy.values(), default=0) // _STEPS_OF_THE_BUSIEST_UNIT, 1)
    units = {unit: re.sub(r"\W", "_", unit) for unit in busy}
    operations: dict[str, tuple[int, str]] = {}
    needs: dict[str, list[str]] = defaultdict(list)
    held = {}
    for event, node in graph.nodes.items():
        operations[f"e{event}"] = 0, f" // {' '.join(node['name'].split())}"
        steps = {units[unit]: round(cycles / step) for unit, cycles in node["units"].items()}
        for unit, count in steps.items():
            chain = [f"e{event}_{unit}_{at}" for at in range(count)]
            operations |= dict.fromkeys(chain, (1, f" uses[@{unit}]"))
            for earlier, later in zip(
                [f"e{event}", *chain], [*chain, f"e{event}_end"], strict=True
            ):
                needs[later].append(f"@{earlier}")
        needs[f"e{event}_end"] += [] if steps else [f"@e{event}"]
        operations[f"e{event}_end"], held[event] = (0, ""), max(steps.values(), default=0)
        needs["last"].append(f"@e{event}_end")
    for at, (source, target, edge) in enumerate(graph.edges(data=True)):
        # A unit may be held for longer than the next event has to wait.
        delay = round(edge["delay"] / step)
        is_after_the_end = delay >= held[source]
        operations[f"delay{at}"] = delay - held[source] * is_after_the_end, ""
        needs[f"delay{at}"].append(f"@e{source}{'_end' * is_after_the_end}")
        distance = f" [dist<{edge['distance']}>]" * bool(edge["distance"])
        needs[f"e{target}"].append(f"@delay{at}{distance}")
        needs["last"].append(f"@delay{at}")
    operations["last"] = 0, ""
    latencies = sorted({latency for latency, _ in operations.values()})
    sections = {
        "library": (f"operator_type @takes{n} [latency<{n}>]" for n in latencies),
        "resource": (f"resource_type @{unit} [limit<1>]" for unit in units.values()),
        "graph": (
            f"operation<@takes{latency}> @{name}({', '.join(dict.fromkeys(needs[name]))}){more}"
            for name, (latency, more) in operations.items()
        ),
    }
    lines = [f"// One step is {step} cycles.", 'ssp.instance @loop of "ModuloProblem" {']
    for name, section in sections.items():
        lines += [f"  {name} {{", *(f"    {line}" for line in section), "  }"]
    return "\n".join([*lines, "}", ""])

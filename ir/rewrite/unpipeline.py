"""Recover from final IR the loops that the pipeliner was given.

The result has the ops, tiles and dependences of those loops, which is what a schedule is scored
by. It is not a program to run: a pointer may be some iterations off, and it is never printed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import networkx as nx

from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.pipelines import Buffers, LoopReading, PipelinedLoop
from ttsolve.ir.core import Function, Module, Op, Value
from ttsolve.ir.rewrite import edits, unlower
from ttsolve.ir.rewrite.builder import Builder, clone
from ttsolve.ir.rewrite.dead_code import remove_dead_code
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.partitions import merge_partitions
from ttsolve.ir.types import TOKEN


@dataclass(frozen=True)
class Recovered:
    module: Module
    function: Function
    readings: Mapping[Op, LoopReading]
    """For each loop of `function`, what the pipeliner had made of it."""


def read_loops(function: Function) -> list[LoopReading]:
    """What the pipeliner made of each loop. The partitions of one count as one."""
    if any(op.name == "ttg.warp_specialize" for op in function.walk()):
        function = Function(clone(function.op))
    return [loop.reading() for loop in _pipelined_loops(function)]


def _pipelined_loops(function: Function) -> list[PipelinedLoop]:
    producers = merge_partitions(function)
    buffers = Buffers(function)
    return [PipelinedLoop(loop, buffers, producers) for loop in loops_of(function)]


def unpipeline(module: Module, name: str) -> Recovered:
    """Works on a copy. Raises `unlower.Unrecoverable` for code of another shape."""
    module = replace(module, op=clone(module.op))
    function = module.function(name)
    loops = _pipelined_loops(function)
    readings = {loop.body.loop: loop.reading() for loop in loops}
    accesses = {loop.body.loop: loop.accumulator_accesses() for loop in loops}
    staging = {loop.body.loop: list(_staging_arguments(loop)) for loop in loops}
    prologues = [op for loop in loops for op in loop.prologue if op.name != "tt.load"]
    for loop in readings:
        _restore_last_trip(loop)
        _drop_epilogue(loop)
    loads = unlower.undo_lowering(function, prologues)
    readings = {loop: reading.of_ops(loads) for loop, reading in readings.items()}
    for loop in readings:
        for chain in accesses[loop]:
            _thread_tokens(loop, [op for op in chain if op.block])
        _use_directly(LoopBody(loop), staging[loop])
    remove_dead_code(function, {op for each in readings.values() for op in each.fetches})
    for loop, reading in readings.items():
        _sort(LoopBody(loop), list(reading.fetches))
    return Recovered(module, function, readings)


def _restore_last_trip(loop: Op) -> None:
    """With constant bounds, a peeled iteration shows only in a wait on what the loop hands out."""
    assert loop.block
    upper, step = map(ops.constant_int, loop.operands[1:3])
    waits = (op for op in loop.block.ops if op.name == "ttng.wait_barrier")
    if upper is not None and step and any(x.op is loop for op in waits for x in op.operands):
        text = f"%whole = arith.constant {upper + step} : {loop.operands[1].type}"
        whole = Builder.before(loop).spell(text).result
        edits.link(loop, [loop.operands[0], whole, *loop.operands[2:]])


def _drop_epilogue(loop: Op) -> None:
    """A last iteration that was peeled off is a conditional with the loop's own location."""
    assert loop.block
    for op in loop.block.ops[loop.block.ops.index(loop) + 1 :]:
        if op.name == "scf.for" or (op.loc != loop.loc and op.name == "scf.if"):
            break
        if op.name == "scf.if" and any(inner.name == "ttng.wait_barrier" for inner in op.walk()):
            skipped = op.regions[-1].blocks[0].terminator.operands if op.results else []
            for result, value in zip(op.results, skipped, strict=True):
                own = value.op is not None and op in value.op.ancestors()
                edits.replace_uses(result, unlower.poison(op, result.type) if own else value)
            edits.erase(op)
            return


def _staging_arguments(loop: PipelinedLoop) -> Iterator[Value]:
    """Those in which a value waits for a later stage: the prologue has made its first instance."""
    body = loop.body
    for argument in body.block.args[1:] if loop.prologue else ():
        first, source = _chain(body, argument)
        if source is None or source.type == TOKEN:
            continue
        start, maker = body.loop.operands[2 + first.index].op, source.op
        is_instance = start and maker and (start.name, start.loc) == (maker.name, maker.loc)
        if maker in loop.fetches and maker and not body.users(maker):
            is_instance = loop.fetches[maker].ahead > 0  # or it was written for the next iteration
        if is_instance or maker not in body.position or first is not argument:
            yield argument


def _use_directly(body: LoopBody, arguments: Iterable[Value]) -> None:
    """An argument stays where it also closes a recurrence."""
    graph, end = body.graph, body.block.terminator
    chains = {argument: _chain(body, argument) for argument in arguments}
    for argument, (first, source) in chains.items():
        assert source
        maker = source.op if source.op in graph else None
        upstream = nx.ancestors(graph, maker) | {maker} if maker else set()
        for user in dict.fromkeys(argument.users):
            if (top := body.block.enclosing(user)) and top is not end:
                edits.remap(user, {argument: first if top in upstream else source})
                graph.add_edges_from([(maker, top)] if maker and top not in upstream else [])
    sources = {argument: source for argument, (_, source) in chains.items() if source}
    edits.link(
        end, [sources.get(*pair) for pair in zip(body.block.args[1:], end.operands, strict=True)]
    )


def _chain(body: LoopBody, argument: Value) -> tuple[Value, Value | None]:
    """The argument that hands its value on to this one, and what the loop yields for that."""
    for _ in body.block.args:
        source = body.yielded(argument)
        if source is None or body.yielded(source) is None:
            return argument, source
        argument = source
    return argument, None


def _thread_tokens(loop: Op, chain: Sequence[Op]) -> None:
    """Tokens order the accesses to an accumulator. Final IR has lost them."""
    loop.template, end = (), loop.body.terminator
    edits.link(loop, [*loop.operands, unlower.poison(loop, TOKEN)])
    edits.add_result(loop, TOKEN)
    token = edits.add_argument(loop.body, TOKEN)
    for op in chain:
        op.template = ()
        edits.link(op, [*op.operands, token])
        token = edits.add_result(op, TOKEN)
    edits.set_operands(end, [*end.operands, token])


def _sort(body: LoopBody, loads: Sequence[Op]) -> None:
    """Each op comes where it stood, or else just before the first op that needs it."""
    graph = body.graph
    if not nx.is_directed_acyclic_graph(graph):
        raise unlower.Unrecoverable(f"the stages of the loop at {body.loop.source} are tangled")
    for earlier, later in pairwise(load for load in loads if load in graph):
        if not nx.has_path(graph, later, earlier):
            graph.add_edge(earlier, later)
    placed: dict[Op, None] = {}
    pending = list(reversed(body.ops))
    while pending:
        if missing := graph.pred[pending[-1]].keys() - placed.keys():
            pending += sorted(missing, key=body.position.__getitem__, reverse=True)
        else:
            placed[pending.pop()] = None
    body.block.ops[:-1] = placed

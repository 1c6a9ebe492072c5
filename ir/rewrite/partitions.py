"""Put the partitions of a warp-specialised loop back into one loop, for analysis only."""

from __future__ import annotations

from ttsolve.ir import ops
from ttsolve.ir.core import Block, Function, Op
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder


def merge_partitions(function: Function) -> set[Op]:
    """Gives the TMA copies that a partition issued for others."""
    producers: set[Op] = set()
    for op in [op for op in function.walk() if op.name == "ttg.warp_specialize"]:
        default, *others = (region.blocks[0] for region in op.regions)
        for block in others:
            for argument, captured in zip(block.args, op.operands, strict=True):
                edits.replace_uses(argument, captured)
            producers.update(x for top in block.ops for x in top.walk() if x.name in ops.TMA_LOADS)
            _merge(block, default)
        for result, yielded in zip(op.results, default.terminator.operands, strict=True):
            edits.replace_uses(result, yielded)
        for inner in default.ops[:-1]:
            Builder.before(op).move(inner)
        edits.erase(op)
    return producers


def _merge(source: Block, target: Block) -> None:
    """The n-th loop of one becomes part of the n-th of the other, with what comes before it."""
    loops = [op for op in target.ops if op.name == "scf.for"]
    for op in source.ops[:-1]:
        if op.name == "scf.for" and loops:
            _fuse(op, loops.pop(0))
        else:
            (Builder.before(loops[0]) if loops else Builder.at_end(target)).move(op)


def _fuse(loop: Op, into: Op) -> None:
    into.template, end = (), into.body.terminator
    edits.replace_uses(loop.body.args[0], into.body.args[0])
    for argument, result in zip(loop.body.args[1:], loop.results, strict=True):
        edits.replace_uses(argument, edits.add_argument(into.body, argument.type))
        edits.replace_uses(result, edits.add_result(into, result.type))
    edits.link(into, [*into.operands, *loop.operands[3:]])
    edits.set_operands(end, [*end.operands, *loop.body.terminator.operands])
    edits.link(loop.body.terminator, [])
    _merge(loop.body, into.body)
    edits.erase(loop)

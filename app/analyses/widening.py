"""What would make a kernel's accesses wider: facts about its arguments, or hints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ttsolve.analyses.fixes import KernelSource, at_definition
from ttsolve.compiler import installed
from ttsolve.heuristics.axis import AxisClaims, AxisInfo, infer_axis_info
from ttsolve.heuristics.axis.flow import sources_of
from ttsolve.inputs.kernel import Kernel, Metadata, kernels_of
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.analysis.program.graph import Unsupported
from ttsolve.ir.core import Value
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options
from ttsolve.solver.axis.accesses import Access, accesses_of, ops_of
from ttsolve.solver.axis.needs import NeedSearch, ops_in_loops, specialised
from ttsolve.solver.axis.verify import Provisos, Verifier
from ttsolve.solver.axis.widening import (
    ArgumentFact,
    Fix,
    Vector,
    Widening,
    together,
    vector_of,
    widening,
    widest,
)
from ttsolve.solver.budget import Budget

__all__ = ["ArgumentFact", "needed_facts"]


def needed_facts(
    text: str,
    launch: Mapping[int, int] | None = None,
    num_warps: int | None = None,
    options: Options | None = None,
    *,
    with_provisos: bool = False,
) -> tuple[ArgumentFact, ...]:
    """From TTIR or TTGIR, the facts that are proved to widen accesses in loops: one an argument.

    `launch` has the integers and addresses of one launch, by their position among the arguments
    in the IR. With it, only facts that are true of them are given. `num_warps` is for TTIR.
    `with_provisos` adds those whose proof also assumes what Triton does, such as that an index
    under `%` is not negative.
    """
    options = options or Options(use_triton=False, rules=installed.triton_rules())
    metadata = Metadata(options=(("num_warps", num_warps),) if num_warps else ())
    kernel = kernels_of(parse_module(text), options, metadata)[0]
    claims = infer_axis_info(kernel.module, kernel.rules)
    if launch is not None:  # nothing is true of the others
        launch = {each.index: launch.get(each.index, -1) for each in kernel.function.args}
    wider = Widenings(kernel, claims)
    found, _ = wider.by_facts(options, launch)
    usable = [each for each in found if with_provisos or not each.provided]
    return wider.needs_of_all(usable, options, with_provisos)


_Narrow = Mapping[Access, tuple[Vector, int]]
"""The vector that each access has, and the width that it could have at most."""


class _Proposal(NamedTuple):
    access: Access
    now: Vector
    then: Vector


class _Specialised:
    """The kernel as Triton would see it with some needs, which widen every access that they can."""

    def __init__(self, kernel: Kernel, needs: Sequence[ArgumentFact], narrow: _Narrow) -> None:
        self.module, self._function, self.copies = specialised(
            kernel.module, kernel.function, needs
        )
        self.claims = infer_axis_info(self.module, kernel.rules)
        self.widened = {
            access: then
            for access, (now, most) in narrow.items()
            if (then := self.vector_of(access, self.claims, most)).width > now.width
        }
        self.values = [self.copies[v] for a, then in self.widened.items() for v in then.rests_on(a)]

    def vector_of(self, access: Access, claims: AxisClaims, most: int) -> Vector:
        return vector_of(access, lambda value: claims.of(self.copies[value]), most)

    def proofs(self, budget: Budget) -> dict[Access, list[Provisos] | None]:
        """For each widened access; `None` without a proof. Raises `Unsupported`."""
        claims = self.claims
        verifier = Verifier(self._function, claims, [], {v: claims.of(v) for v in self.values})
        verifier.check_premises(budget.part(0.2), doubt_hints=False)
        found: dict[Access, list[Provisos] | None] = {}
        for access, then in self.widened.items():
            wanted = then.rests_on(access).items()
            each = [verifier.provisos(self.copies[v], it, budget.part(0.5)) for v, it in wanted]
            proved = [proof for proof in each if proof is not None]
            found[access] = proved if len(proved) == len(each) else None
        return found


class Widenings:
    def __init__(self, kernel: Kernel, claims: AxisClaims) -> None:
        self._kernel, self._claims = kernel, claims
        self.source = KernelSource(kernel.function)
        is_ttir = kernel.form is Form.TTIR
        warps = dict(kernel.metadata.options).get("num_warps") if is_ttir else None
        self._most = {access: widest(access, warps) for access in accesses_of(kernel.function)}
        vectors = {a: vector_of(a, claims.of, most) for a, most in self._most.items() if most > 1}
        self._narrow = {a: now for a, now in vectors.items() if now.width < self._most[a]}
        self._room = {access: (now, self._most[access]) for access, now in self._narrow.items()}

    def by_facts(
        self, options: Options, launch: Mapping[int, int] | None = None
    ) -> tuple[list[Widening], list[str]]:
        """Those of the accesses in loops, and a note on each that could not be proved."""
        kernel, groups = self._kernel, defaultdict(list)
        repeated = ops_in_loops(kernel.function) if self._narrow else set()
        narrow = {access: now for access, now in self._narrow.items() if access.op in repeated}
        if not narrow:
            return [], []
        search = NeedSearch(kernel.module, kernel.function, kernel.rules, launch)
        for access, now in narrow.items():
            if least := search.least(access, now, self._most[access]):
                groups[least[0]].append(_Proposal(access, now, least[1]))
        budget = Budget(options.limit, solver_time_only=True)
        found: list[Widening] = []
        notes = []
        for needs, proposals in groups.items():
            for proposal, answer in self._checked(needs, proposals, budget):
                if isinstance(answer, Widening):
                    found.append(answer)
                else:
                    op, names = proposal.access.op, ", ".join(need.argument for need in needs)
                    notes.append(f"{op.source}: facts about {names} may widen {op.name}, {answer}")
        return sorted(found, key=lambda each: each.source.line), [*dict.fromkeys(notes)]

    def needs_of_all(
        self, found: Sequence[Widening], options: Options, with_provisos: bool = True
    ) -> tuple[ArgumentFact, ...]:
        """Together they may widen an access that none does alone, and that needs a proof too."""
        groups = [*dict.fromkeys(each.needs for each in found)]
        budget = Budget(options.limit, solver_time_only=True)
        while (needs := together(chain(*groups))) and needs not in groups:
            with suppress(Unsupported):
                proofs = _Specialised(self._kernel, needs, self._room).proofs(budget).values()
                assumes = any(proof.assumptions for each in proofs for proof in each or ())
                if None not in proofs and (with_provisos or not assumes):
                    break
            groups.pop()
        return needs

    def _checked(
        self, needs: tuple[ArgumentFact, ...], proposals: Sequence[_Proposal], budget: Budget
    ) -> Iterator[tuple[_Proposal, Widening | str]]:
        """Z3 proves all that the needs widen, and the installed Triton must take the width."""
        kernel = _Specialised(self._kernel, needs, self._room)
        confirmed_by, asked = None, kernel.claims
        if self._kernel.build:
            from ttsolve.compiler.axis_probe import read_claims
            from ttsolve.compiler.child import TritonFailed

            try:
                known = read_claims(kernel.module, [*dict.fromkeys(kernel.values)])
                asked = replace(asked, known=known)
                confirmed_by = f"Triton {installed.triton_version()}"
            except TritonFailed:
                pass  # the report then says that no Triton has confirmed it
        try:
            proofs = kernel.proofs(budget)
        except Unsupported as reason:
            yield from ((proposal, f"but {reason}") for proposal in proposals)
            return
        unproved = [access for access, each in proofs.items() if each is None]
        proved = [proof for each in proofs.values() for proof in each or ()]
        fixes = self.source.for_needs(needs)
        for proposal in proposals:
            access, _, then = proposal
            if kernel.vector_of(access, asked, self._most[access]).width < then.width:
                yield proposal, f"but {confirmed_by} does not make use of them"
            elif access in unproved:
                yield proposal, "but it is not proved that the result would be right"
            elif unproved:
                other = unproved[0].op.source
                yield proposal, f"but they also widen {other}, which is not proved to be right"
            else:
                found = replace(
                    widening(*proposal),
                    fixes=fixes,
                    needs=needs,
                    provided=tuple(dict.fromkeys(line for p in proved for line in p.assumptions)),
                    barring_overflow=any(proof.barring_overflow for proof in proved),
                    confirmed_by=confirmed_by,
                )
                yield proposal, found

    def by_hints(
        self, truth: Mapping[Value, AxisInfo], is_true: Callable[[Value, AxisInfo], bool]
    ) -> Iterator[Widening]:
        """Those that the strongest facts allow as the code stands."""
        for access, now in self._narrow.items():
            if {access.pointer, access.mask or access.pointer} <= set(truth):
                then = vector_of(access, truth.__getitem__, self._most[access])
                if then.width > now.width:
                    fixes = tuple(self._hints(access, then, is_true))
                    yield replace(widening(access, now, then), fixes=fixes)

    def _hints(
        self, access: Access, vector: Vector, is_true: Callable[[Value, AxisInfo], bool]
    ) -> Iterator[Fix]:
        wanted, in_call = vector.rests_on(access), []
        is_python = access.op.source.file != access.op.origin.file
        for value, info in wanted.items():
            alone = {**wanted, value: self._claims.of(value)}
            if vector_of(access, alone.__getitem__, vector.width).width == vector.width:
                continue
            origins = self._origins(value, access)
            if origins == [value] and is_python:
                in_call.append(value)
            elif all(each is value or is_true(each, info) for each in origins):
                made = (at_definition(each, each.op, info) for each in origins if each.op)
                yield from dict.fromkeys(made)
        if in_call:
            yield self.source.for_call(access, vector, in_call)

    def _origins(self, value: Value, access: Access) -> list[Value]:
        """Where it is computed, since Triton ignores a hint on what a loop or branch passes on."""
        sources = sources_of(self._kernel.function, ops_of(self._kernel.function))
        found, made, at = [value], value.op, access.op.source
        if made and made.name == "tt.addptr" and made.operands[0] in sources:
            # The pipeliner puts the step of a pointer before its load.
            is_later = made.source.file == at.file and made.source.line > at.line
            found += made.operands[:1] if is_later and made.source.name else ()
        for each in found:
            found += (source for source in sources.get(each, ()) if source not in found)
        return [each for each in found if each not in sources]

"""Write a small test, ready to file, for each fault of Triton's that a kernel shows."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ttsolve.compiler.axis_probe import read_claims
from ttsolve.compiler.child import TritonFailed
from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.remarks import REMARKS
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.core import Module, Value
from ttsolve.ir.files import make_folder, write_whole
from ttsolve.solver.axis.results import AxisFault, AxisResult, ClaimResult, ReducedTest
from ttsolve.solver.axis.witness import place_of
from ttsolve.solver.reduce.claims import ClaimsOf, SoughtFault, kept_op, lit_test, reduce_claim
from ttsolve.solver.reduce.rings import RingSubject, reduce_ring, ring_test
from ttsolve.solver.reduce.script import NoScript, gpu_script
from ttsolve.solver.reduce.shrinking import op_count

_NOT_AGAIN = "the fault was not found again in a smaller kernel"


def write_reduced(
    kernel: Kernel, result: AxisResult, by_rules: ClaimsOf, folder: Path, is_proposed: bool
) -> tuple[ReducedTest, ...]:
    """Claims with one cause share a test. So do the faults of one ring."""
    make_folder(folder)
    causes: dict[object, tuple[ClaimResult, AxisFault]] = {}
    for claim in (*result.faults, *result.claims):
        if fault := claim.fault:
            place = fault.cause or claim
            causes.setdefault((place.value, place.line), (claim, fault))
    writer = _TestWriter(kernel, folder, is_proposed)
    tests = [writer.of_claim(*each, by_rules, result.claimed_by) for each in causes.values()]
    return (*tests, *writer.of_rings())


class _TestWriter:
    def __init__(self, kernel: Kernel, folder: Path, is_proposed: bool) -> None:
        self._kernel, self._folder, self._is_proposed = kernel, folder, is_proposed

    def of_claim(
        self, claim: ClaimResult, fault: AxisFault, by_rules: ClaimsOf, claimed_by: str
    ) -> ReducedTest:
        kernel, place = self._kernel.addressed, fault.cause or claim
        value = next(
            value
            for value in kernel.module.op.values_inside()
            if (value.name, place_of(value).line) == (place.value, place.line)
        )
        kind, shown = fault.cause.kind if fault.cause else "false claim", None
        # The copied rules are quick. The compiler confirms, and takes over if they differ.
        askers: list[ClaimsOf] = [by_rules]
        askers += [partial(_asked, by_rules)] * claimed_by.startswith("Triton")
        for claims_of in askers if fault.cause and claimed_by != "--claim" else ():
            with suppress(TritonFailed):
                sought = SoughtFault(kernel.name, claims_of, claim.overflow_only, kind)
                if not shown and (found := reduce_claim(kernel.module, value, sought)):
                    shown = replace(sought, claims_of=askers[-1]).shown_by(found.module)
                    shown = found if shown and shown.claim.axes == found.claim.axes else None
        is_a_rules = shown is not None
        if not shown:
            stated = partial(_stated, by_rules, place.claim)
            sought = SoughtFault(kernel.name, stated, claim.overflow_only, None)
            shown = reduce_claim(kernel.module, value, sought)
        if not shown:
            return ReducedTest(kind, place.source, note=_NOT_AGAIN)
        is_remarked = not is_a_rules and place.line in kernel.module.remarks
        author = "an expected-remark" if is_remarked else claimed_by.removesuffix(f" and {REMARKS}")
        heading = [f"{kind}: a false claim of {author}, from {kernel.name} at {place.source}."]
        path = self._write(kind, lit_test(shown, heading), "")
        test = ReducedTest(kind, place.source, str(path), op_count(shown.module))
        if not is_a_rules:
            return replace(test, note="no rule makes this claim, so only unrelated ops are cut")
        if self._is_proposed:
            return replace(test, note="no script for a GPU: Triton does not have the proposed rule")
        try:
            write_whole(path.with_suffix(".py"), gpu_script(shown, heading))
        except NoScript as reason:
            return replace(test, note=f"no script for a GPU: {reason}")
        return replace(test, script=str(path.with_suffix(".py")))

    def of_rings(self) -> Iterator[ReducedTest]:
        for subject in self._ring_subjects():
            try:
                faults = {(f.buffer or f.op).source: f for f in reversed(subject.faults())}
            except TritonFailed:
                continue
            for source, fault in reversed(faults.items()):
                kind = fault.kind.value
                if not (reduced := reduce_ring(subject, fault)):
                    yield ReducedTest(kind, source, note=_NOT_AGAIN)
                    continue
                heading = f"From {subject.function} at {source}, for the rules of {subject.rules}."
                text = ring_test(subject, reduced, fault, heading)
                path = self._write(fault.kind.name, text, ".before" if subject.build else ".final")
                yield ReducedTest(kind, source, str(path), op_count(reduced))
            if faults:
                return

    def _ring_subjects(self) -> Iterator[RingSubject]:
        kernel = self._kernel
        before = kernel.before or kernel
        if before.form is Form.BEFORE and kernel.build and not before.is_hand_scheduled:
            yield RingSubject(before.module, kernel.name, kernel.rules, kernel.build)
        if kernel.is_final:
            yield RingSubject(kernel.module, kernel.name, kernel.rules)

    def _write(self, kind: str, text: str, form: str) -> Path:
        """Kernels of one name abound, so the text tells their files apart."""
        words = re.sub(r"\W+", "_", f"{self._kernel.name[:100]} {kind.lower()}", flags=re.ASCII)
        digest = zlib.crc32(text.encode(errors="replace"))
        path = self._folder / f"{words}_{digest:08x}{form}.mlir"
        write_whole(path, text)
        return path


def _asked(by_rules: ClaimsOf, module: Module) -> AxisClaims:
    values: Sequence[Value] = [value for value in module.op.values_inside() if value.type.bits]
    claims, asked = by_rules(module), read_claims(module, values)
    differing = {v: claim for v, claim in asked.items() if claim.axes != claims.of(v).axes}
    return replace(claims, known={**claims.known, **differing})


def _stated(by_rules: ClaimsOf, claim: AxisInfo, module: Module) -> AxisClaims:
    claims = by_rules(module)
    return replace(claims, known={**claims.known, kept_op(module).result: claim})

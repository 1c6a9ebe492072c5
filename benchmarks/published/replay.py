"""A measured launch as the options search sees it, with the table in place of the compiler."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from table import MAX_STAGES, Launch

from ttsolve.analyses.schedule.launch_options import TritonBuilder
from ttsolve.compiler import installed
from ttsolve.compiler.trial import Build, unscheduled
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.inputs.compilation import Compilation, kernels_from
from ttsolve.inputs.kernel import Kernel, Metadata
from ttsolve.ir.core import Module, Op
from ttsolve.ir.files import read_modules, write_whole
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.solver.schedule.block_work import LOOPS
from ttsolve.solver.schedule.option_search import Assembled, Proposal

IR_HELP = "what `measure.py --ir` wrote, or the folder of `build.py` named after Triton's version"


class Replay(TritonBuilder):
    """Only what was measured can be built."""

    def __init__(self, launch: Launch, folder: Path) -> None:
        self.launch, self.folder, start = launch, folder / launch.name, launch.shipped
        self.ttir = read_modules(next(self.folder.glob("*.ttir")))[0]
        self.options = Options(
            rules=rules_for_version(launch.triton),
            gpu=launch.gpu,
            max_stages=MAX_STAGES,
            search=("options",),
            grid=launch.blocks,
            use_triton=False,
            deterministic=True,
        )
        given = (("maxnreg", start.maxnreg),) if start.maxnreg else ()
        metadata = Metadata(launch.triton, "cuda:90", start.num_stages, given)
        before = self._module(start.num_warps)
        compilation = Compilation(launch.name, self.ttir, before, metadata=metadata)
        kernel: Kernel = kernels_from(compilation, self.options, replay=False)[0]
        super().__init__(kernel)

    @property
    def trips(self) -> list[float | None]:
        """They were counted in the TTIR, where Triton has not yet fused or removed any loop."""
        loops = [op for op in self.ttir.op.walk() if op.name in LOOPS]
        counted = dict(zip(loops, (mean for mean, _ in self.launch.trips), strict=False))

        def each_run(loop: Op) -> float | None:
            runs = next((counted.get(op) for op in loop.ancestors() if op.name in LOOPS), 1)
            return counted[loop] / runs if runs and loop in counted else counted.get(loop)

        return [each_run(op) for op in loops if op.name == "scf.for"]

    def _module(self, num_warps: int) -> Module:
        file = self.folder / f"w{num_warps}.unscheduled"  # not an ending that ttsolve looks for
        if not file.exists():
            build = Build(Target.cuda(90), options=(("num_warps", num_warps),))
            write_whole(file, unscheduled(print_module(self.ttir), build))
        return parse_module(file.read_text(), str(file))

    def _unscheduled(self, num_warps: int) -> tuple | None:
        if not any(each.num_warps == num_warps for each in self.launch.variants):
            return None
        module = self._module(num_warps)
        return module, self._function_in(module), Copies(module, self.kernel.rules)

    def assemble(self, candidates: Sequence[Proposal]) -> list[Assembled | None]:
        found = (self.launch.find(*each.options) for each in candidates)
        return [Assembled(x.shared, 0, x.binary) if x and x.binary else None for x in found]

    def is_sound(self, candidate: Proposal) -> bool:
        return True  # a wrong build has no time, which the judge counts as infinite


def replays(launches: Iterable[Launch], folder: Path) -> Iterator[Replay]:
    missing, found = [], 0
    for launch in launches:
        if not any((folder / launch.name).glob("*.ttir")):
            missing.append(launch.name)
            continue
        if installed.triton_version() != launch.triton:
            sys.exit(f"The table is of Triton {launch.triton}, which must be installed")
        found += 1
        yield Replay(launch, folder)
    if not found:
        sys.exit(f"{folder} has the IR of no launch; README.md says how to build it")
    for name in missing:
        print(f"left out, since {folder} lacks it: {name}", file=sys.stderr)

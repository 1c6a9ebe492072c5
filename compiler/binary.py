"""What ptxas made of a kernel, read from its machine code. Needs no GPU."""

from __future__ import annotations

import re
import subprocess
import tempfile
from dataclasses import dataclass

from ttsolve.compiler.machine_code import Counts, count, instructions_in


@dataclass(frozen=True)
class Binary:
    registers: int
    spilled_bytes: int
    """Each thread's stack, where ptxas puts the registers that it spills."""
    spills_in_loops: int
    """The instructions that move them, in innermost loops that hold a dot or a copy."""
    serialised: bool
    """Whether ptxas made each wgmma wait for the one before, whatever the IR says."""
    loops: tuple[Counts, ...]
    rest: Counts

    @property
    def spills_beside_dots(self) -> int:
        return sum(loop.spills for loop in self.loops if loop.mmas)

    @property
    def spills_in_producer(self) -> int:
        return self.spills_in_loops - self.spills_beside_dots


def read_binary(cubin: bytes, ptx: str) -> Binary:
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", "-res-usage", file.name]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = instructions_in(dump)
    loops, rest = count(code)
    # Only the last wgmma of a group names the scoreboard that a wait watches.
    closing = ["gsb0" in each.text for each in code if "GMMA" in each.text]
    has_groups = ptx.count("wgmma.mma_async") > ptx.count("wgmma.commit_group")
    return Binary(
        registers=max(map(int, re.findall(r"REG:(\d+)", dump))),
        spilled_bytes=sum(map(int, re.findall(r"STACK:(\d+)", dump))),
        spills_in_loops=sum(loop.spills for loop in loops if loop.mmas or loop.copies),
        serialised=has_groups and all(closing),
        loops=loops,
        rest=rest,
    )

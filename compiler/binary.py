"""What ptxas made of a kernel, read from its machine code. Needs no GPU."""

from __future__ import annotations

import re
import subprocess
import tempfile
from dataclasses import dataclass

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([^;]*);")
_BRANCH = re.compile(r"BRA\b.*0x([0-9a-f]+)")
_PIPELINED = re.compile(r"\wGMMA|HMMA|IMMA|LDGSTS|UTMALDG")
_SPILL = re.compile("LDL|STL")


@dataclass(frozen=True)
class Binary:
    registers: int
    spilled_bytes: int
    """Each thread's stack, where ptxas puts the registers that it spills."""
    spills_in_loops: int
    """The instructions that move them, in innermost loops that hold a dot or a copy."""
    serialised: bool
    """Whether ptxas made each wgmma wait for the one before, whatever the IR says."""


def read_binary(cubin: bytes, ptx: str) -> Binary:
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", "-res-usage", file.name]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = {int(address, 16): text for address, text in _INSTRUCTION.findall(dump)}
    # Only the last wgmma of a group names the scoreboard that a wait watches.
    closing = ["gsb0" in text for text in code.values() if "GMMA" in text]
    has_groups = ptx.count("wgmma.mma_async") > ptx.count("wgmma.commit_group")
    return Binary(
        registers=max(map(int, re.findall(r"REG:(\d+)", dump))),
        spilled_bytes=sum(map(int, re.findall(r"STACK:(\d+)", dump))),
        spills_in_loops=sum(bool(_SPILL.match(text)) for loop in _loops(code) for text in loop),
        serialised=has_groups and all(closing),
    )


def _loops(code: dict[int, str]) -> list[list[str]]:
    """The retry of a failed wait stands after the kernel's end, and jumps back without looping."""
    jumps = ((at, _BRANCH.match(text)) for at, text in code.items())
    spans = [range(int(jump[1], 16), at + 1) for at, jump in jumps if jump]
    bodies = {span: [text for at, text in code.items() if at in span] for span in spans}
    loops = [
        span
        for span, body in bodies.items()
        if any(map(_PIPELINED.match, body))
        and not any(x.startswith(("EXIT", "USETMAXREG")) for x in body)
    ]
    inner = (a for a in loops if not any(b != a and b.start in a and b[-1] in a for b in loops))
    return [bodies[span] for span in inner]

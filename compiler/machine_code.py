"""What one warp executes in each innermost loop of a kernel's machine code, and in the rest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([^;]*);.*\n\s*/\* 0x([0-9a-f]{16})")
_BRANCH = re.compile(r"BRA\b.*0x([0-9a-f]+)")
_MMA = re.compile(r"\wGMMA|HMMA|IMMA|QMMA|DMMA")
_WGMMA = re.compile(r"\wGMMA\.64x")
_COPY = re.compile("LDGSTS|UTMALDG")
_LOAD = re.compile(r"LDG(STS)?\b")
_ACCESS = re.compile(r"(LDG|LDGSTS|STG|ATOMG|REDG?)\b")
_WORK = re.compile("|".join(kind.pattern for kind in (_MMA, _COPY, _ACCESS)))
_SYNCHRONOUS_LOAD = re.compile(r"LDG\b")
_BARRIER = re.compile(r"BAR\b")
_SHARED = re.compile(r"(LDSM?|STSM?)\b")
_SHORT = re.compile(r"(LDSM?|SHFL|LDL)\b")
_SPILL = re.compile("LDL|STL")
_BITS = re.compile(r"\.[US]?(8|16|64|128)\b")
_MATRICES = re.compile(r"\.M\w*88\.([24])")
_CONTROL_SHIFT = 41  # in an instruction's second word


class Instruction(NamedTuple):
    address: int
    text: str
    control: int

    @property
    def stall(self) -> int:
        """The cycles before its warp may issue the next."""
        return self.control & 0xF

    @property
    def scoreboard(self) -> int:
        """The bit of the one that its result sets."""
        return 1 << (self.control >> 5 & 0x7)

    @property
    def awaited(self) -> int:
        """The bits of the scoreboards that it waits for."""
        return self.control >> 11 & 0x3F


class Counts(NamedTuple):
    """For one pass through some code, which may be several iterations unrolled."""

    instructions: int
    stalls: int
    """The cycles that a warp takes if it never has to wait."""
    spills: int
    accesses: int
    """Instructions that load from, copy from or store to global memory."""
    loaded_bytes: int
    """By one thread, with its copies."""
    shared_bytes: int
    """That one thread reads and writes in shared memory."""
    round_trips: int
    """To global memory, one after another: loads that are issued together count once."""
    short_waits: int
    """The same for shared memory, shuffles and spilt registers; and the barriers."""
    mmas: int
    wgmma_columns: int
    copies: int


def instructions_in(dump: str) -> list[Instruction]:
    """Of what `cuobjdump -sass` printed."""
    return [
        Instruction(int(address, 16), text, int(word, 16) >> _CONTROL_SHIFT)
        for address, text, word in _INSTRUCTION.findall(dump)
    ]


def count(code: Sequence[Instruction]) -> tuple[tuple[Counts, ...], Counts]:
    """The innermost loops with a dot or a global access, and all the rest.

    The retry of a failed wait stands after the kernel's end, and jumps back without looping.
    """
    jumps = ((each.address, _BRANCH.match(each.text)) for each in code)
    spans = [range(int(jump[1], 16), at + 1) for at, jump in jumps if jump]
    index = {each.address: position for position, each in enumerate(code)}
    bodies = {span: code[index[span.start] : index[span[-1]] + 1] for span in spans if span}
    loops = [
        span
        for span, body in bodies.items()
        if any(_WORK.match(each.text) for each in body)
        and not any(each.text.startswith(("EXIT", "USETMAXREG")) for each in body)
    ]
    inner = [a for a in loops if not any(b != a and b.start in a and b[-1] in a for b in loops)]
    inside = {each.address for span in inner for each in bodies[span]}
    rest = [each for each in code if each.address not in inside and each.text != "NOP"]
    return tuple(_counted(bodies[span]) for span in inner), _counted(rest)


def _counted(body: Sequence[Instruction]) -> Counts:
    texts = Counter(each.text.partition(" ")[0] for each in body)

    def total(kind: re.Pattern[str], each: Callable[[str], int] = lambda _: 1) -> int:
        return sum(times * each(text) for text, times in texts.items() if kind.match(text))

    return Counts(
        instructions=len(body),
        stalls=sum(each.stall for each in body),
        spills=total(_SPILL),
        accesses=total(_ACCESS),
        loaded_bytes=total(_LOAD, _bytes),
        shared_bytes=total(_SHARED, _bytes),
        round_trips=_waits(body, _SYNCHRONOUS_LOAD),
        short_waits=_waits(body, _SHORT) + total(_BARRIER),
        mmas=total(_MMA),
        wgmma_columns=total(_WGMMA, lambda text: int(text.split("x")[1])),
        copies=total(_COPY),
    )


def _bytes(opcode: str) -> int:
    if opcode.startswith(("LDSM", "STSM")):
        matrices = _MATRICES.search(opcode)
        return 4 * int(matrices[1]) if matrices else 4
    bits = _BITS.search(opcode)
    return int(bits[1]) // 8 if bits else 4


def _waits(body: Sequence[Instruction], kind: re.Pattern[str]) -> int:
    """A wait for one result is taken to be long enough for all that were asked for before it."""
    pending = waits = 0
    for each in body:
        if pending and each.awaited & pending:
            pending, waits = 0, waits + 1
        if kind.match(each.text):
            pending |= each.scoreboard
    return waits

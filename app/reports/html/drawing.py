"""What the charts share: scales, ticks and the path of a set of boxes.

A chart is stretched to the width that it gets, but its text is not. So a label is chosen twice:
for the full width, and for a telephone's.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

CHARACTER_WIDTH = 6.1
"""Of the charts' type, on average, in the units of their view boxes."""
_NARROWEST = 0.53


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Label(NamedTuple):
    x: float
    y: float
    text: str
    only: str = ""
    """"roomy" or "tight", if it is not for every width."""


@dataclass(frozen=True)
class Scale:
    """Linear between neighbouring stops, and constant beyond the outer ones."""

    values: Sequence[float]
    places: Sequence[float]

    def __call__(self, value: float) -> float:
        after = bisect_right(self.values, value)
        if after in (0, len(self.values)):
            return self.places[-1 if after else 0]
        low, high = self.values[after - 1 : after + 1]
        left, right = self.places[after - 1 : after + 1]
        return round(left + (right - left) * (value - low) / (high - low), 1)


def ticks(highest: float, most: int = 5, binary: bool = False) -> list[int]:
    """Round numbers from 0 up to `highest`."""
    least = max(highest / most, 1)
    if binary:
        step = 2 ** math.ceil(math.log2(least))
    else:
        power = 10 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return list(range(0, int(highest) + 1, step))


def outline(boxes: Iterable[Box]) -> str:
    """One SVG path, which is a fraction of the size of an element for each box."""
    sides = ([round(side, 1) for side in box] for box in boxes)
    return "".join(f"M{x:g} {y:g}h{w:g}v{h:g}h{-w:g}z" for x, y, w, h in sides)


def centred(box: Box, *texts: str) -> list[Label]:
    """The first of the texts that fits in the box, if one does."""
    x, y = round(box.x + box.width / 2, 1), round(box.y + box.height / 2, 1)
    roomy, tight = (
        next((text for text in texts if len(text) * CHARACTER_WIDTH + 2 <= width), None)
        for width in (box.width, box.width * _NARROWEST)
    )
    chosen = {"": roomy} if roomy == tight else {"roomy": roomy, "tight": tight}
    return [Label(x, y, text, only) for only, text in chosen.items() if text and box.height >= 11]


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"

"""The `expected-remark` comments of a lit test."""

from __future__ import annotations

import re

_REMARK = re.compile(r"//\s*expected-remark\s*(?:@\s*(below|above|[+-]\d{1,9}))?\s*\{\{(.*)\}\}")


def remarks_in(text: str, first_line: int) -> dict[int, list[str]]:
    """What is expected of each line. `@below` and `@above` pass over comments."""
    if "expected-remark" not in text:
        return {}
    lines = dict(enumerate(text.split("\n"), first_line))
    matches = {at: match for at, line in lines.items() if (match := _REMARK.search(line))}
    found: dict[int, list[str]] = {}
    for at, match in matches.items():
        step = {"below": 1, "above": -1}.get(match[1], 0)
        at += step or int(match[1] or 0)
        while step and at in lines and not lines[at].partition("//")[0].strip():
            at += step
        found.setdefault(at, []).append(match[2])
    return found

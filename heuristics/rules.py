"""The rule sets, and which one a Triton version or a module's syntax calls for.

A rule set is only a name here. Each heuristic keeps a table from that name to its own switches.
"""

from __future__ import annotations

import re

from ttsolve.ir.core import Module
from ttsolve.ir.text.printer import print_module

RULE_SETS = ("2022", "2025-05", "3.4", "3.6", "3.9")
NEWEST = RULE_SETS[-1]

_FIRST_RELEASE = {"3.9": (3, 9), "3.6": (3, 6), "3.4": (3, 4)}


def rules_for_version(version: str) -> str:
    """The nearest rule set that is not newer than this release of Triton."""
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    return next((name for name, first in _FIRST_RELEASE.items() if release >= first), "2025-05")


_RELEASES = ("3.4", "3.5", "3.6", "3.7", "3.8", "3.9")
_DIALECT_OF_2022 = re.compile(r"(?m)^\s*func (public )?@")

# Spellings that only some releases print, with the first and last of those, surest first.
_TELLTALES = [
    (re.compile(pattern), _RELEASES[_RELEASES.index(first) : _RELEASES.index(last) + 1])
    for pattern, first, last in (
        (r'"ttng\.two-ctas"|allocation\.size|#tt\.cache_policy', "3.9", "3.9"),
        (r"!tt\.tensordesc<\d", "3.8", "3.9"),
        (r"ttg\.memdesc_subview|async_commit_group %", "3.4", "3.4"),
        (r'%arg0: [^%]* loc\("[^"]*":\d+:0\)', "3.4", "3.4"),
        (r"unpacked = ", "3.4", "3.5"),
        (r"colStride = ", "3.6", "3.9"),
        (r'loc\("[^"]*":\d+:0\)|!tt\.tensordesc<tensor|tt\.make_tensor_ptr', "3.4", "3.7"),
        (r'"ttg\.total-num-warps"', "3.4", "3.8"),
        # Compiler output, by its named arguments, but without the attribute of the first row.
        (r'ttg\.target = .*\n.*tt\.func .* loc\("\w+"\(', "3.5", "3.8"),
        (r'tt\.func .* loc\("\w+"\(', "3.5", "3.9"),
        (r'(?m)^#loc = loc\("[^"]*\.py":\d+:[1-9]', "3.8", "3.9"),
    )
]


def rules_from_syntax(module: Module, preferred_release: str | None = None) -> str | None:
    """The rule set that a module's spelling points to, if it does.

    Where several releases spell alike, the preferred one is taken, or else the newest.
    """
    text = print_module(module)
    if _DIALECT_OF_2022.search(text):
        return "2022"
    releases = _releases(text)
    if not releases:
        return None
    return rules_for_version(preferred_release if preferred_release in releases else releases[-1])


def _releases(text: str) -> tuple[str, ...] | None:
    possible: tuple[str, ...] = _RELEASES
    for pattern, releases in _TELLTALES:
        narrower = tuple(release for release in possible if release in releases)
        if narrower not in ((), possible) and pattern.search(text):
            possible = narrower
    return None if possible == _RELEASES else possible

"""The rule sets, and which one a Triton version or a module's syntax calls for.

A rule set is only a name here. Each heuristic keeps a table from that name to its own switches.
"""

from __future__ import annotations

import re

from ttsolve.ir.core import Module
from ttsolve.ir.printer import print_module

RULE_SETS = ("2022", "2025-05", "3.4", "3.6", "3.9")
NEWEST = RULE_SETS[-1]

_FIRST_RELEASE = {"3.9": (3, 9), "3.6": (3, 6), "3.4": (3, 4)}


def rules_for_version(version: str) -> str:
    """The nearest rule set that is not newer than this release of Triton."""
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    return next((name for name, first in _FIRST_RELEASE.items() if release >= first), "2025-05")


# Spellings that only some releases print, and the rule set that each suggests, surest first.
_TELLTALES = [
    (re.compile(pattern), rules)
    for pattern, rules in (
        (r"(?m)^\s*func (public )?@", "2022"),
        (r'"ttng\.two-ctas"|allocation\.size|#tt\.cache_policy|!tt\.tensordesc<\d', "3.9"),
        (r"ttg\.memdesc_subview|unpacked = |async_commit_group %", "3.4"),
        (r'%arg0: [^%]* loc\("[^"]*":\d+:0\)', "3.4"),
        (r'loc\("[^"]*":\d+:0\)|!tt\.tensordesc<tensor|tt\.make_tensor_ptr', "3.6"),
        (r'"ttg\.total-num-warps"', "3.6"),
    )
]


def rules_from_syntax(module: Module) -> str | None:
    """The rule set that a module's spelling points to, if it does."""
    text = print_module(module)
    return next((rules for pattern, rules in _TELLTALES if pattern.search(text)), None)

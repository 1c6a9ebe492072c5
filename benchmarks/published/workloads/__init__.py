"""Published kernels, unedited, each reached through its package's own entry point."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatch

from workloads import (
    attention,
    further,
    further_layers,
    products,
    rows,
    sequences,
    unseen,
    unseen_layers,
)
from workloads.workload import Workload

_MODULES = attention, sequences, products, rows, further, further_layers, unseen, unseen_layers
WORKLOADS = {each.name: each for module in _MODULES for each in module.WORKLOADS}


def select(patterns: Sequence[str]) -> list[Workload]:
    """The workloads whose name or package matches a pattern such as `attention-*`."""
    chosen: dict[str, Workload] = {}
    for pattern in patterns:
        found = {
            name: each
            for name, each in WORKLOADS.items()
            if fnmatch(name, pattern) or each.package == pattern
        }
        if not found:
            raise ValueError(f"no workload matches '{pattern}'; there are {', '.join(WORKLOADS)}")
        chosen |= found
    return list(chosen.values())

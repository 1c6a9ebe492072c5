"""What can be reached in a graph of values, ops or nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def closure(start: Iterable[_Node], step: Callable[[_Node], Iterable[_Node]]) -> dict[_Node, None]:
    """All that repeated steps reach, in a repeatable order."""
    found = dict.fromkeys(start)
    pending = list(found)
    while pending:
        for node in step(pending.pop()):
            if node not in found:
                found[node] = None
                pending.append(node)
    return found

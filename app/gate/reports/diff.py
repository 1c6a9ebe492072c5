"""What `diff` found, as lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from ttsolve.gate.changes import amount, growth
from ttsolve.gate.comparison import BuildComparison, FigurePair, KernelDiff

_MOST_OF_A_KIND = 6


def lines(comparison: BuildComparison, verbose: bool = False) -> Iterator[Text]:
    for kernel in comparison.kernels:
        if kernel.changed or verbose:
            yield from _kernel(kernel, verbose)
    for side, kernels in (("A", comparison.removed), ("B", comparison.added)):
        for one in kernels:
            yield Text.assemble(f"only in {side}: ", (one.name, "bold"), (f"  {one.file}", "dim"))
    yield Text(headline(comparison), "bold")


def headline(comparison: BuildComparison) -> str:
    kernels = comparison.kernels
    changed = sum(kernel.changed for kernel in kernels)
    parts = [f"{changed} of {len(kernels)} kernel{'s' * (len(kernels) != 1)} changed"]
    moves = Counter(
        (kind, pair.new > pair.old)
        for kernel in kernels
        for kind, pair in kernel.figures.items()
        if pair.new != pair.old
    )
    for kind in dict.fromkeys(kind for kind, _ in moves):
        ways = (("up", moves[kind, True]), ("down", moves[kind, False]))
        parts.append(f"{kind} " + ", ".join(f"{way} in {count}" for way, count in ways if count))
    counts = {
        "loads that lost their pipelining": sum(
            change.change == "lost" for kernel in kernels for change in kernel.changes
        ),
        "only in A": len(comparison.removed),
        "only in B": len(comparison.added),
    }
    return "; ".join([*parts, *(f"{what}: {count}" for what, count in counts.items() if count)])


def _kernel(kernel: KernelDiff, verbose: bool) -> Iterator[Text]:
    yield Text(" -> ".join(dict.fromkeys((kernel.old.name, kernel.new.name))), "bold")
    for side, one in (("A", kernel.old), ("B", kernel.new)):
        yield Text(f"  {side}: {one.file}, rules {one.rules}", "dim")
    yield from (Text(f"  note: {note}", "yellow") for note in kernel.notes)
    yield from (_figure(kind, pair) for kind, pair in kernel.figures.items())
    seen = Counter[str]()
    for change in kernel.changes:
        seen[change.kind] += 1
        if verbose or seen[change.kind] <= _MOST_OF_A_KIND or change.change == "lost":
            yield Text(f"    {change.message}", "red" if change.worse else "")
    for kind, count in seen.items():
        if count > _MOST_OF_A_KIND and not verbose:
            yield Text(f"    --verbose lists all {count} {kind} changes", "dim")
    yield Text()


def _figure(kind: str, pair: FigurePair) -> Text:
    basis = " (modelled)" if kind == "cycles" else " (estimated)" * pair.estimated
    if pair.old == pair.new:
        return Text(f"  {kind}: {amount(kind, pair.new)} in both{basis}", "dim")
    style = "red" if pair.new > pair.old else "green"
    return Text(f"  {kind}: {growth(kind, pair.old, pair.new)}{basis}", style)

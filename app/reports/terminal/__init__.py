"""The terminal report: what to do about each kernel, and on request the figures behind it.

The views import the results' types only for checking, so that showing one loads no other solver.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.console import Console, RenderableType
from rich.text import Text

from ttsolve.analyses.results import KernelResult
from ttsolve.reports.findings import findings_of, notes_on, standing, tally, urgency
from ttsolve.reports.findings.finding import WHY, KernelFinding, Statement
from ttsolve.reports.printing import TextConsole
from ttsolve.reports.terminal import axis, memory, schedule
from ttsolve.reports.terminal.layout import GLUE, INDENT, labelled
from ttsolve.reports.words import build_of, short_path, some_of

_WIDTH_OF_A_PIPE = 120
_OF_ONE_TOPIC = 3
_STYLES = {"bad": "bold red", "warn": "bold yellow", "quiet": "bold"}


def console(stderr: bool = False) -> Console:
    """Names and paths from the IR are printed as they are, never read as markup."""
    output = TextConsole(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = _WIDTH_OF_A_PIPE
    return output


def print_kernels(output: Console, kernels: Sequence[KernelResult]) -> None:
    """The most valuable first. Who asks for one analysis of one kernel gets its figures too."""
    if len(kernels) == 1 and _has_one_analysis(kernels[0]):
        print_in_full(output, kernels[0], verbose=False, curve=False)
        return
    ranked = sorted(((one, findings_of(one)) for one in kernels), key=lambda one: urgency(one[1]))
    told: set[KernelFinding] = set()
    names = Counter(kernel.name for kernel in kernels)
    for kernel, found in ranked:
        if found:
            _print(output, _to_do(kernel, found, told))
            told.update(found)
        else:
            _print(output, [_all_is_well(kernel, has_namesakes=names[kernel.name] > 1)])
    _print(output, _notes(kernels))
    if len(kernels) > 1:
        _print(
            output, [Text(f"{tally([found for _, found in ranked])}. --verbose has the figures")]
        )


def print_kernel(kernel: KernelResult, verbose: bool = False, stderr: bool = False) -> None:
    """One of several that come one by one."""
    output, notes = console(stderr), list(notes_on(kernel))
    if verbose:
        print_in_full(output, kernel, verbose, curve=False)
    elif found := findings_of(kernel):
        _print(output, _to_do(kernel, found, set(), notes))
    else:
        line = _all_is_well(kernel, has_namesakes=True)
        _print(output, [line.append("".join(f"; {note}" for note in notes), "dim")])


def print_in_full(output: Console, kernel: KernelResult, verbose: bool, curve: bool) -> None:
    parts = [_heading(kernel), *_findings(findings_of(kernel), set(), verbose)]
    parts += map(_note, notes_on(kernel))
    rules = f"Triton {kernel.rules} (from {kernel.rules_from}), on {kernel.stage} IR"
    parts.append(labelled(Text("  rules", "bold"), Text(rules)))
    parts += schedule.render(kernel.schedule, verbose, curve) if kernel.schedule else ()
    parts += memory.render(kernel, kernel.memory, verbose) if kernel.memory else ()
    parts += axis.render(kernel.axis, verbose) if kernel.axis else ()
    _print(output, [*parts, Text()])


def _has_one_analysis(kernel: KernelResult) -> bool:
    return sum(map(bool, (kernel.schedule, kernel.memory, kernel.axis))) == 1


def _print(output: Console, parts: Iterable[RenderableType]) -> None:
    """Bare text is never broken, so that paths and code can be copied. No line is padded."""
    for part in parts:
        if isinstance(part, Text):
            output.print(part, soft_wrap=True)
            continue
        for line in output.render_lines(part, pad=False):
            text = Text.assemble(*((it.text.replace(GLUE, " "), it.style or "") for it in line))
            text.rstrip()
            output.print(text, soft_wrap=True)


def _heading(kernel: KernelResult) -> Text:
    facts = f"{short_path(kernel.file)}  {kernel.gpu.label}, {build_of(kernel)}"
    return Text.assemble((kernel.name, "bold"), "  ", (facts, "dim"))


def _all_is_well(kernel: KernelResult, has_namesakes: bool) -> Text:
    file = short_path(kernel.file)
    is_cached = has_namesakes and file != kernel.file
    return Text.assemble(
        (kernel.name, "bold"),
        (f"  {build_of(kernel) if is_cached else file}  ", "dim"),
        ("nothing to fix", "green"),
        f" on {kernel.gpu.label}: {standing(kernel, ())}",
    )


def _to_do(
    kernel: KernelResult,
    found: Sequence[KernelFinding],
    told: set[KernelFinding],
    notes: Iterable[str] = (),
) -> Iterator[RenderableType]:
    yield _heading(kernel)
    yield from _findings(found, told, verbose=False)
    if rest := standing(kernel, found):
        yield labelled(Text("  otherwise", "dim"), Text(rest, "dim"))
    yield from map(_note, notes)
    yield Text()


def _findings(
    found: Sequence[KernelFinding], told: set[KernelFinding], verbose: bool
) -> Iterator[RenderableType]:
    """An autotuner's builds share most of their findings, and each is spelt out once."""
    for topic, group in groupby(found, lambda finding: finding.topic):
        alike = list(group)
        shown = alike if verbose or len(alike) == _OF_ONE_TOPIC + 1 else alike[:_OF_ONE_TOPIC]
        for finding in shown:
            is_repeated = finding in told and len(finding.statements) > 1
            headline = Text.assemble(finding.headline, (" (as above)" * is_repeated, "dim"))
            yield labelled(Text(f"  {topic.value}", _STYLES[topic.tone]), headline)
            yield from () if is_repeated else _statements(finding, verbose)
        if alike[len(shown) :]:
            more = f"and {len(alike) - len(shown)} more (--verbose)"
            yield labelled(Text(f"  {topic.value}", "dim"), Text(more, "dim"))


def _statements(finding: KernelFinding, verbose: bool) -> Iterator[RenderableType]:
    is_reason = False
    for is_hidden, group in groupby(finding.statements, lambda one: one.is_detail and not verbose):
        for one in [Statement("... (--verbose)")] if is_hidden else group:
            is_reason = one.label == WHY if one.label else is_reason
            label = Text(one.label.rjust(INDENT - 2), "dim" if is_reason else "bold green")
            if one.is_code:
                label.pad_right(2)
                yield Text.assemble(label, (one.text, "bold"))
            else:
                yield labelled(label, Text(one.text))


def _note(note: str) -> RenderableType:
    return labelled(Text("  note", "yellow"), Text(note))


def _notes(kernels: Sequence[KernelResult]) -> Iterator[RenderableType]:
    """Each once, since most hold of a whole cache."""
    about: dict[str, list[str]] = {}
    for kernel in kernels:
        for note in dict.fromkeys(notes_on(kernel)):
            about.setdefault(note, []).append(kernel.name)
    for note, names in about.items():
        text = Text.assemble(note, (f" ({some_of(names)})" * (len(kernels) > 1), "dim"))
        yield Text.assemble(("note: ", "yellow"), text)

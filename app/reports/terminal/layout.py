"""The two columns of a kernel's report: a label, and what it labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

INDENT = 13


def labelled(label: Text, text: RenderableType) -> Table:
    """Long text is wrapped within its column."""
    row = Table.grid()
    row.add_column(width=INDENT, no_wrap=True)
    row.add_column(overflow="fold")
    row.add_row(label, text)
    return row


def section(
    label: str, headline: str, details: Iterable[RenderableType] = ()
) -> Iterator[RenderableType]:
    yield labelled(Text(f"  {label}", "bold"), Text(headline))
    yield from (Padding(detail, (0, 0, 0, INDENT), expand=False) for detail in details)

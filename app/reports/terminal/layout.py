"""The two columns of a kernel's report: a label, and what it labels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

INDENT = 13
GLUE = "\ue000"
"""Stands for a space until the lines are broken, since rich also breaks at a no-break space."""
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(KiB|B|columns?)\b)")


def labelled(label: Text, text: Text) -> Table:
    """Long text is wrapped within its column, and a number stays with its unit."""
    text = Text(_BEFORE_A_UNIT.sub(GLUE, text.plain), text.style, spans=text.spans)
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

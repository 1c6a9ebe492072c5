"""MiniMalloc's CSV form of a packing problem, with columns of our own for what it cannot say."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.packing import MAX_BUFFERS, Buffer, Gap, Packing, PackingProblem

REQUIRED = ("id", "lower", "upper", "size")
OPTIONAL = ("alignment", "hint", "gaps", "conflicts", "half_group", "half", "offset")
_OLDER_NAMES = {
    "buffer": "id",
    "buffer_id": "id",
    "begin": "lower",
    "start": "lower",
    "end": "upper",
}
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50

# "1024.0" is how data frames write whole numbers; "1.000" may be a thousand.
_WHOLE = re.compile(r"([-+]?[0-9]{1,19})(?:[.,]00?)?")
_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]{1,30})?[eE]\+?[0-9]{1,2}")
_GAP = re.compile(r"(-?[0-9]{1,19})-(-?[0-9]{1,19})(?:@([0-9]{1,19}):([0-9]{1,19}))?")
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+@-](?![0-9]+$)")


def parse_csv(text: str, file: str | None = None) -> tuple[PackingProblem, tuple[str, ...]]:
    """The problem, and notes on what was assumed or ignored."""
    try:
        separator, header_line, titles = _find_header(text)
        columns = [_column(title) for title in titles]
        for name in (*REQUIRED, *OPTIONAL):
            if columns.count(name) > 1:
                raise InputError(f"two columns give `{name}`", line=header_line)
        inclusive = "end" in map(_normal, titles)
        rows = [
            (line, _named(cells, columns, line))
            for line, cells in islice(_rows(text, separator, header_line), MAX_BUFFERS + 1)
            if cells != titles
        ]
        problem = _problem(rows, inclusive)
    except InputError as error:
        raise error.at(file) from None
    notes = [
        f"column {title!r} is not used"
        for title, name in zip(titles, columns, strict=True)
        if title and name not in REQUIRED + OPTIONAL
    ]
    if inclusive:
        notes.append("`end` is read as inclusive; call the column `upper` if it is exclusive")
    return problem, tuple(notes)


def _normal(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.lstrip("# ").lower())


def _column(title: str) -> str:
    return _OLDER_NAMES.get(_normal(title), _normal(title))


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The first line that names the required columns, under any of the usual separators."""
    nearest: tuple[int, list[str]] = (1, list(REQUIRED))
    for line, content in enumerate(islice(io.StringIO(text, None), _MAX_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            reader = csv.reader(
                [content[: csv.field_size_limit()].replace("\0", "")],
                delimiter=separator,
                skipinitialspace=True,
            )
            titles = [cell.strip() for cell in next(reader)]
            missing = [name for name in REQUIRED if name not in map(_column, titles)]
            if not missing:
                return separator, line, titles
            if len(missing) < len(nearest[1]):
                nearest = (line, missing)
    line, missing = nearest
    if not text.strip():
        raise InputError("the file is empty")
    if len(missing) == len(REQUIRED):
        raise InputError(f"no header; expected a line such as `{','.join(REQUIRED)}`", line=line)
    raise InputError(f"the header has no column `{'`, `'.join(missing)}`", line=line)


def _rows(text: str, separator: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text, None), header_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = header_line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            is_comment = bool(cells) and cells[0].startswith(("#", "```")) and not any(cells[1:])
            if any(cells) and not is_comment:
                yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(str(error), line=line) from None


def _named(cells: list[str], columns: list[str], line: int) -> dict[str, str]:
    if any(cells[len(columns) :]):
        raise InputError(f"{len(cells)} cells under a header of {len(columns)}", line=line)
    row = dict.fromkeys(REQUIRED + OPTIONAL, "") | dict(zip(columns, cells, strict=False))
    for name in REQUIRED:
        if not row[name]:
            raise InputError(f"the row has no `{name}`", line=line)
    return row


def _problem(rows: list[tuple[int, dict[str, str]]], inclusive: bool) -> PackingProblem:
    buffers: list[Buffer] = []
    indices: dict[str, int] = {}
    groups = defaultdict(list)
    for index, (line, row) in enumerate(rows):
        if _is_sum(row, buffers):
            raise InputError("this row sums up the others; delete it", line=line)
        try:
            buffer = _buffer(row, inclusive)
        except InputError as error:
            raise error.at(None, line) from None
        if indices.setdefault(buffer.name, index) != index:
            first = rows[indices[buffer.name]][0]
            raise InputError(f"id {buffer.name!r} was already used on line {first}", line=line)
        buffers.append(buffer)
        if buffer.half:
            groups[row["half_group"]].append(index)
    conflicts = set()
    for index, (line, row) in enumerate(rows):
        for name in _from_cell(row["conflicts"]).split():
            other = indices.get(name, index)
            if other == index:
                raise InputError(f"the conflict {name!r} is not another buffer's id", line=line)
            conflicts.add((min(index, other), max(index, other)))
    same_half = tuple(tuple(group) for group in groups.values() if len(group) > 1)
    return PackingProblem(tuple(buffers), tuple(sorted(conflicts)), same_half)


def _is_sum(row: dict[str, str], above: list[Buffer]) -> bool:
    is_named_so = row["id"].lower().rstrip("s:") in ("total", "sum", "grand total")
    return is_named_so and len(above) > 1 and row["size"] == str(sum(one.size for one in above))


def _buffer(row: dict[str, str], inclusive: bool) -> Buffer:
    def number(column: str) -> int:
        if match := _WHOLE.fullmatch(row[column]):
            return int(match[1])
        if _SCIENTIFIC.fullmatch(row[column]):
            # With fewer digits than places, a spreadsheet may have rounded the number.
            value = Decimal(row[column])
            if int(value.as_tuple().exponent) <= 0 and value == int(value):
                return int(value)
        raise InputError(
            f"`{column}` is {row[column][:40]!r}; write a whole number in plain digits, "
            "with no separator, exponent or unit"
        )

    return Buffer(
        name=_from_cell(row["id"]),
        live=range(number("lower"), number("upper") + inclusive),
        size=number("size"),
        alignment=number("alignment") if row["alignment"] else 1,
        half=bool(row["half_group"]),
        gaps=tuple(_gap(word, inclusive) for word in _from_cell(row["gaps"]).split()),
        pinned=number("offset") if row["offset"] else None,
        hint=number("hint") if row["hint"] and number("hint") != -1 else None,
    )


def _gap(word: str, inclusive: bool) -> Gap:
    match = _GAP.fullmatch(word)
    if not match:
        raise InputError(f"the gap {word[:40]!r} is neither LOWER-UPPER nor LOWER-UPPER@LOW:HIGH")
    lower, upper, low, high = (int(group or 0) for group in match.groups())
    return Gap(range(lower, upper + inclusive), range(low, high))


def dump_csv(problem: PackingProblem, packing: Packing | None = None) -> str:
    """Optional columns appear only where needed. The capacity and the steps have no column."""
    buffers = problem.buffers
    ids = _ids(problem)
    conflicts = defaultdict(list)
    for a, b in problem.conflicts:
        conflicts[a].append(ids[b])
    leaders = problem.half_groups()
    rows = []
    for index, buffer in enumerate(buffers):
        rows.append(
            {
                "id": _to_cell(ids[index]),
                "lower": buffer.live.start,
                "upper": buffer.live.stop,
                "size": buffer.size,
                "alignment": buffer.alignment,
                "hint": -1 if buffer.hint is None else buffer.hint,
                "gaps": _to_cell(" ".join(map(_gap_text, buffer.gaps))),
                "conflicts": _to_cell(" ".join(conflicts[index])),
                "half_group": leaders[index] if buffer.half else None,
                "half": packing.half_of(index) if packing and buffer.half else None,
                "offset": packing.offsets[index] if packing else buffer.pinned,
            }
        )
    defaults = {"alignment": 1, "hint": -1, "gaps": "", "conflicts": ""}
    used = [name for name in OPTIONAL if any(row[name] != defaults.get(name) for row in rows)]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*REQUIRED, *used], extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _ids(problem: PackingProblem) -> list[str]:
    """The buffers' names, numbered if they would not tell the rows apart."""
    names = [buffer.name.strip() for buffer in problem.buffers]
    if problem.conflicts:
        names = ["_".join(name.split()) for name in names]
    if len(set(names) - {""}) == len(names):
        return names
    return [f"{name}#{index}" for index, name in enumerate(names)]


def _gap_text(gap: Gap) -> str:
    window = f"@{gap.window.start}:{gap.window.stop}" if gap.window else ""
    return f"{gap.live.start}-{gap.live.stop}{window}"


def _to_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _from_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell

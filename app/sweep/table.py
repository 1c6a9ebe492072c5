"""The output file, which is also the record of what is done.

Rows are only ever appended, one to a line, so a kill can leave no worse than an unfinished line.
"""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from ttsolve.ir.errors import InputError
from ttsolve.sweep.rows import COLUMNS, FIRST_COLUMNS, FORMAT, Row

SUFFIXES = (".csv", ".jsonl", ".ndjson")
_FORMULA = re.compile(r"\s*[=+\-@]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LONGEST_CELL = 2000


class SweepTable:
    def __init__(self, path: str, stream: BinaryIO) -> None:
        self._path, self._stream = path, stream
        self._is_csv = path.lower().endswith(".csv")
        self._present: dict[str, set[int]] = defaultdict(set)
        self.done: set[str] = set()
        """The points that have all their rows."""
        self.failed: set[str] = set()
        """Those with an error in a row."""
        self._columns = COLUMNS
        self._resume()

    def require(self, columns: Iterable[str]) -> None:
        if not set(columns) <= set(self._columns):
            cause = "it was begun without the columns that this sweep needs; name another file"
            raise InputError(cause, self._path)

    def add(self, rows: Iterable[Row]) -> None:
        """Rows that were written before a kill are not written again."""
        new = [row for row in rows if row["row"] not in self._present[row["point"]]]
        self._write("".join(map(self._line, new)))
        for row in new:
            self._note(row)

    def _line(self, row: Row) -> str:
        return (
            _csv_line(row[name] for name in self._columns)
            if self._is_csv
            else json.dumps(row) + "\n"
        )

    def _note(self, row: Row) -> None:
        present = self._present[row["point"]]
        present.add(int(row["row"]))
        if len(present) == int(row["rows"]):
            self.done.add(row["point"])
        if row["error"]:
            self.failed.add(row["point"])

    def _resume(self) -> None:
        self._stream.seek(0)
        whole, number = 0, 0
        for number, raw in enumerate(self._stream, 1):
            line = raw.decode("utf-8-sig", "replace")
            if raw.endswith(b"\n"):
                self._read(line, number)
                whole += len(raw)
            elif not self._is_unfinished(line, number):
                raise self._foreign(number)
        self._stream.truncate(whole)
        if self._is_csv and not whole:
            self._write(_csv_line(COLUMNS))

    def _read(self, line: str, number: int) -> None:
        try:
            if self._is_csv and number == 1:
                self._columns = tuple(next(csv.reader([line])))
                if self._columns != COLUMNS[: max(len(self._columns), len(FIRST_COLUMNS))]:
                    raise self._foreign(number)
            elif line.strip(", \r\n"):
                if self._is_csv:
                    row = dict(zip(self._columns, next(csv.reader([line])), strict=True))
                else:
                    row = json.loads(line)
                if int(row["format"]) != FORMAT:
                    raise self._foreign(number)
                self._note(row)
        except (ValueError, KeyError, TypeError, RecursionError, csv.Error):
            raise self._foreign(number) from None

    def _is_unfinished(self, line: str, number: int) -> bool:
        if not self._is_csv:
            opening = f'{{"format": {FORMAT}, "point": "p'
        else:
            opening = _csv_line(COLUMNS) if number == 1 else f"{FORMAT},p"
        return opening.startswith(line[: len(opening)])

    def _foreign(self, number: int) -> InputError:
        cause = "this is not a line that this sweep writes"
        if self._is_csv and number == 1:
            cause = "this is not a sweep's header, with its columns in order and between commas"
        return InputError(f"{cause}; the file is left as it is", self._path, number)

    def _write(self, text: str) -> None:
        try:
            self._stream.write(text.encode(errors="backslashreplace"))
            self._stream.flush()
            os.fsync(self._stream.fileno())
        except OSError as error:
            with suppress(OSError):
                self._stream.close()  # which tries the same write again
            raise InputError(f"cannot write: {error.strerror}", self._path) from None


@contextmanager
def open_table(path: str) -> Iterator[SweepTable]:
    if not path.lower().endswith(SUFFIXES):
        raise InputError("the output's name must end in .csv or .jsonl", path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError("cannot write: a sweep reads its rows back, so it needs a file", path)
    try:
        stream = open(path, "a+b")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot write: {error.strerror}", path) from None
    with stream:
        try:
            import fcntl

            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another sweep is writing this file", path) from None
        except (ImportError, OSError):
            pass  # Windows, and some clusters' file systems, have no such locks
        yield SweepTable(path, stream)


def _csv_line(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = _CONTROL.sub(" ", value[:_LONGEST_CELL])
    return f"'{text}" if _FORMULA.match(text) else text

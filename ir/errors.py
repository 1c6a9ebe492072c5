"""The error that every reader raises for input it cannot use."""

from __future__ import annotations


class InputError(Exception):
    """Bad input, with its place when that is known."""

    def __init__(self, cause: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(cause, file, line)
        self.cause = cause
        self.file = file
        self.line = line

    def at(self, file: str | None, line: int | None = None) -> InputError:
        """The same error, with the parts of its place that were missing filled in."""
        is_elsewhere = self.file and file and self.file != file
        return InputError(
            self.cause, self.file or file, self.line or (None if is_elsewhere else line)
        )

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}: {self.cause}" if place else self.cause

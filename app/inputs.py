"""From the paths that a user names to kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import SUFFIXES, ir_files_under, parse_splits, read_text
from ttsolve.kernel import Kernel, kernels_of
from ttsolve.options import Options


def find_inputs(paths: Iterable[str]) -> Iterator[str | InputError]:
    """The units of work under these paths. Nothing is parsed yet, so this is quick."""
    for path in dict.fromkeys(paths):
        if not Path(path).is_dir():
            yield path
        elif found := ir_files_under(Path(path)):
            yield from map(str, found)
        else:
            yield InputError(f"no {', '.join(SUFFIXES)} file in this folder", path)


def load_kernels(path: str, options: Options) -> Iterator[Kernel | InputError]:
    """The kernels of one unit of work. A bad part gives its error, and the rest go on."""
    try:
        text = read_text(path)
    except InputError as error:
        yield error
        return
    items = [
        item
        for part in parse_splits(text, path)
        for item in ([part] if isinstance(part, InputError) else kernels_of(part, options))
    ]
    yield from items or [InputError("no public function in this file", path, 1)]

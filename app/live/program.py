"""Run a script or module in this process, as the `python` command would."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType

_replaced_mains: list[ModuleType] = []  # their code is still running


def put_on_path(script: str, module: bool) -> None:
    """In place of the entry that Python made for ttsolve itself."""
    if _holds_main(script, module):
        first = [os.path.abspath(script)]
    elif getattr(sys.flags, "safe_path", sys.flags.isolated):
        first = []
    else:
        first = [os.getcwd() if module else str(Path(script).resolve().parent)]
    sys.path[: not getattr(sys.flags, "safe_path", sys.flags.isolated)] = first


def run_as_main(script: str, args: Sequence[str], module: bool) -> None:
    """It stays `__main__`, with its arguments, for its threads and exit handlers."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    _replaced_mains.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    sys.argv = ["-m" if module else script, *args]
    if module or _holds_main(script, module):
        # This is what the interpreter calls. `run_module` would undo its changes on returning.
        runpy._run_module_as_main(script if module else "__main__", module)  # type: ignore[attr-defined]
        return
    path = os.path.abspath(script)
    if path.endswith(".pyc"):
        loader: SourceFileLoader | SourcelessFileLoader = SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
    else:
        loader = SourceFileLoader("__main__", path)
        code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    assert code
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(code, vars(main))


def report_uncaught(error: BaseException) -> None:
    """Through the script's `sys.excepthook`, with a traceback that starts in the script."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("ttsolve."):
        frames = frames.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, frames
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def _holds_main(script: str, module: bool) -> bool:
    """A folder or a zip file."""
    return not module and pkgutil.get_importer(script) is not None

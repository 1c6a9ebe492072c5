"""Run the manual's commands and snippets in a copy of the checkout. Needs Triton, and no GPU.

A command must end with status 0, or print every line that the page shows under it; `...` stands for
any text. Commands within a sentence are mostly patterns, so only their flags and files are checked.
A block under `<!-- not run: WHY -->` is listed instead.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from ttsolve.cli import main as ttsolve

ROOT = Path(__file__).resolve().parents[1]
READERS_SCRIPTS = ("train.py", "your_kernels.py")
_BLOCK = re.compile(r"(?:<!-- not run: (.*) -->\n+)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)
_IN_A_SENTENCE = re.compile(r"`((?:ttsolve|python) [^`]+)`")
_CALL_TESTS = (
    "\nfor _name in list(globals()):\n    _name.startswith('test_') and globals()[_name]()\n"
)


class Checkout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shutil.copytree(ROOT / "examples", folder / "examples")
        shutil.copytree(ROOT / "benchmarks", folder / "benchmarks")
        for name in READERS_SCRIPTS:
            (folder / name).write_text(
                "import runpy, sys\nsys.path.insert(0, 'examples')\n"
                "runpy.run_path('examples/launch.py', run_name='__main__')\n"
            )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        cache = str(folder / ".triton" / "cache")
        self.environment = os.environ | {
            "PATH": path,
            "HOME": str(folder),
            "TRITON_CACHE_DIR": cache,
        }
        self.run(f"python {READERS_SCRIPTS[0]}")

    def run(self, command: str) -> subprocess.CompletedProcess[str]:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(
            command, shell=True, cwd=self.folder, env=self.environment, text=True, **streams
        )

    def faults_of(self, command: str, shown: list[str]) -> Iterator[str]:
        if shown and command.startswith("cat "):  # the page's way to give a file
            (self.folder / command[4:]).write_text("\n".join([*shown, ""]))
        done = self.run(command)
        printed = " ".join(done.stdout.split())
        lacking = [line for line in shown if not re.search(_pattern(line), printed)]
        if lacking or (done.returncode and not shown) or "Traceback" in printed:
            lacks = "".join(f"\nit lacks: {line.strip()}" for line in lacking)
            yield f"$ {command}\n{done.stdout}it ended with {done.returncode}{lacks}"

    def faults_in_block(self, language: str, text: str) -> Iterator[str]:
        text = text.replace("\\\n", "")
        if language == "python":
            (self.folder / "snippet.py").write_text(text + _CALL_TESTS)
            yield from self.faults_of("python snippet.py", [])
        elif language == "sh":
            for command in text.splitlines():
                yield from self.faults_of(command, [])
        else:
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *shown = part.splitlines()
                yield from self.faults_of(command, shown)

    def faults_in_sentence(self, command: str) -> Iterator[str]:
        program, *words = shlex.split(re.sub(r"[\[\]]", "", command))
        if program == "ttsolve":
            yield from (f"`{command}` has no {flag}" for flag in _unknown_flags(words))
        elif words[0].startswith("examples/"):
            yield from self.faults_of(command, [])
        elif "/" in words[0] and not (ROOT / words[0]).exists():
            yield f"`{command}`: there is no such file"


def _pattern(line: str) -> str:
    return ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))


def _unknown_flags(words: list[str]) -> set[str]:
    context = click.Context(ttsolve)
    command = ttsolve if words[0].startswith("-") else ttsolve.get_command(context, words[0])
    if command is None:
        return {words[0]}
    known = {
        name for each in command.get_params(context) for name in each.opts + each.secondary_opts
    }
    return {word.split("=")[0] for word in words if word.startswith("-")} - known


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    parser.add_argument("pages", nargs="*", type=Path, default=pages)
    blocks = failures = 0
    with tempfile.TemporaryDirectory() as folder:
        checkout = Checkout(Path(folder))
        for page in parser.parse_args().pages:
            text, faults = page.read_text("utf-8"), []
            for why_not, language, block in _BLOCK.findall(text):
                if why_not:
                    print(f"{page.name}: not run ({why_not}): {block.splitlines()[0]}")
                elif language in ("python", "sh", "console"):
                    blocks += 1
                    faults += checkout.faults_in_block(language, block)
            for command in dict.fromkeys(_IN_A_SENTENCE.findall(text)):
                faults += checkout.faults_in_sentence(command)
            print(*(f"\nFAILED in {page.name}:\n{fault}\n" for fault in faults), end="", flush=True)
            failures += len(faults)
    print(f"{blocks} blocks were run, with {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

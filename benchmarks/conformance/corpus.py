"""The corpus of recorded compilations, as the scripts beside this one read it."""

from __future__ import annotations

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttsolve.heuristics.rules import rules_for_version
from ttsolve.ir.core import Module
from ttsolve.ir.files import read_modules


@dataclass(frozen=True)
class Case:
    folder: Path
    record: dict[str, Any]
    """The case's line of `index.jsonl`."""

    @property
    def name(self) -> str:
        return self.record["case"]

    @property
    def rules(self) -> str:
        return rules_for_version(self.record["triton"])

    def path(self, stage: str) -> Path:
        return self.folder / f"{stage}.ttgir.gz"

    def module(self, stage: str) -> Module:
        return read_modules(self.path(stage))[0]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/")
    parser.add_argument("--match", default="", help="only cases whose name contains this")
    parser.add_argument("--every", type=int, default=1, help="only every n-th case")
    return parser


def cases(arguments: argparse.Namespace) -> list[Case]:
    corpus = arguments.data / "corpus"
    records = map(json.loads, (corpus / "index.jsonl").read_text().splitlines())
    chosen = [record for record in records if arguments.match in record["case"]]
    return [Case(corpus / record["case"], record) for record in chosen[:: arguments.every]]

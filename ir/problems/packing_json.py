"""The JSON form of a packing problem, which keeps everything in it."""

from __future__ import annotations

import json
from typing import Any

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.packing import Buffer, Gap, PackingProblem

FORMAT = "ttsolve packing problem"
VERSION = 1


def dump_json(problem: PackingProblem) -> str:
    buffers = [
        vars(buffer)
        | {
            "live": _ends(buffer.live),
            "gaps": [{"live": _ends(gap.live), "window": _ends(gap.window)} for gap in buffer.gaps],
        }
        for buffer in problem.buffers
    ]
    document = {"format": FORMAT, "version": VERSION} | vars(problem) | {"buffers": buffers}
    return json.dumps(document, indent=1) + "\n"


def parse_json(text: str, file: str | None = None) -> PackingProblem:
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise InputError(f'expected an object with "format": "{FORMAT}"')
        if (version := document.pop("version", None)) != VERSION:
            raise InputError(f"version {version} is not supported; this ttsolve reads {VERSION}")
        document["buffers"] = tuple(map(_buffer, document["buffers"]))
        for key in ("conflicts", "same_half"):
            document[key] = tuple(map(tuple, document.get(key, ())))
        document["steps"] = tuple(document.get("steps", ()))
        return PackingProblem(**document)
    except InputError as error:
        raise error.at(file) from None
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg}", file, error.lineno) from None
    except KeyError as error:
        raise InputError(f"the key {error} is missing", file) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"not a packing problem: {error}", file) from None


def _buffer(fields: Any) -> Buffer:
    fields = dict(fields)
    gaps = tuple(
        Gap(_range(gap["live"]), _range(dict(gap).get("window", (0, 0))))
        for gap in fields.get("gaps", ())
    )
    return Buffer(**fields | {"live": _range(fields["live"]), "gaps": gaps})


def _ends(span: range) -> list[int]:
    return [span.start, span.stop]


def _range(ends: Any) -> range:
    start, stop = ends
    return range(start, stop)

"""Have an earlier release write a baseline of the corpus, and judge the same IR against it now.

The cases take turns among the forms of IR. A kernel may stop passing only for a fault of its build.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

from corpus import Case, argument_parser, cases

FORMS = ("cache", "final", "before", "scheduled", "allocated")


def lay_out(case: Case, form: str, folder: Path) -> None:
    """A cache has the final IR and the metadata; the unscheduled IR stands for its TTIR."""
    folder.mkdir(parents=True)
    shutil.copyfile(case.path("final" if form == "cache" else form), folder / "kernel.ttgir.gz")
    if form == "cache":
        shutil.copyfile(case.path("before"), folder / "kernel.before.ttgir.gz")
        metadata = {key: case.record[key] for key in ("num_warps", "num_stages", "shared")}
        target = {"backend": "cuda", "arch": case.record["sm"], "warp_size": 32}
        metadata |= {"triton_version": case.record["triton"], "target": target}
        (folder / "kernel.json").write_text(json.dumps(metadata))


def verdicts(command: list[str], folder: Path, *options: str) -> dict[str, dict]:
    arguments = ["check", "ir", "--max-gap", "5", "--json", *options]
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, check=False)
    document = json.loads(done.stdout)
    assert not document["errors"], document["errors"]
    return {kernel["file"]: kernel for kernel in document["kernels"]}


def compare(old: dict, new: dict) -> str:
    blamed = [one for one in new["checks"] if one["outcome"] in ("failed", "undecided")]
    if old["outcome"] != "passed":
        return "did not pass then"
    for one in blamed:
        print(f"{new['file']}: {one['outcome']} {one['kind']}: {one['message']}", flush=True)
    if not blamed:
        return "passes"
    is_fault = any((one["kind"], one["outcome"]) == ("schedule fault", "failed") for one in blamed)
    return "hid a fault" if is_fault else "NO LONGER PASSES"


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("old", type=Path, help="the earlier release's ttsolve")
    parser.add_argument("--form", choices=FORMS, help="only this one")
    arguments, options = parser.parse_known_args()
    forms = [arguments.form] if arguments.form else FORMS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, form in zip(cases(arguments), cycle(forms)):
            lay_out(case, form, folder / "ir" / form / case.name)
        old = verdicts([arguments.old.absolute()], folder, "--write-baseline", "b.json", *options)
        new = verdicts([sys.executable, "-m", "ttsolve"], folder, "--baseline", "b.json", *options)
    counts = Counter((compare(old[file], new[file]), Path(file).parts[1]) for file in old)
    for (outcome, form), count in sorted(counts.items()):
        print(f"{count} {form}: {outcome}")
    return int(any(outcome == "NO LONGER PASSES" for outcome, _ in counts))


if __name__ == "__main__":
    sys.exit(main())

"""How written/ was made: by release 042c408, with Triton 3.9.0. Never run it with a later one."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import released_kernel
import released_support as released

import ttsolve
from ttsolve.solver.gpu import dump_gpu, find_gpu  # what `calibrate` writes with, given a GPU


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in sorted(lines)))


def write_files():
    os.mkdir("written")
    Path("written/gpu.toml").write_text(dump_gpu(replace(find_gpu("h100"), name="mine", sms=99)))
    ttsolve.save_problem("written/by_hand.json", released.BY_HAND)
    ttsolve.save_problem("written/packing.json", released.FULL_PACKING)
    ttsolve.save_problem(
        "written/packing.csv", replace(released.FULL_PACKING, capacity=None, steps=())
    )
    (kernel,) = ttsolve.schedule_problems("inputs/gemm.ttgir", ttsolve.Options(use_triton=False))
    ttsolve.save_problem("written/gemm.schedule.json", kernel.problem)
    tight = ttsolve.Options(smem_limit=released_kernel.PLAIN_BYTES - 1)
    with ttsolve.session(tight, apply=True, save_plan="written/plan.json"):
        released_kernel.compiled()
    for line in (
        f"{released.CHECK} --write-baseline written/baseline.json",
        f"{released.SWEEP} -o written/sweep.csv",
        f"{released.SWEEP} -o written/sweep.jsonl",
    ):
        assert released.run(line).exit_code == 0, line


def write_interface():
    keys = released.keys_of(released.RUN, released.run_apart(released.RUN).stdout)
    for line, status in released.COMMANDS.items():
        result = released.run(line)
        assert result.exit_code == status, (line, result.stderr)
        keys |= released.keys_of(line, result.stdout)
    # The others print the document of `analyze` too, so only what they add is listed.
    common = {key.partition(".")[2] for key in keys if key.startswith("analyze.")}
    own = ("analyze.", "diff.", "pack.")
    write_lines(
        "written/keys.txt",
        (
            k
            for k in keys
            if k.startswith(own) or k.count(".") < 3 or k.partition(".")[2] not in common
        ),
    )
    write_lines("written/flags.txt", released.flags())
    write_lines("written/names.txt", ttsolve.__all__)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shutil.rmtree(released.HERE / "written", ignore_errors=True)
        released.copy_to(folder)
        os.chdir(folder)
        write_files()
        write_interface()
        shutil.copytree("written", released.HERE / "written", dirs_exist_ok=True)

"""`ttsolve run SCRIPT` does what `python SCRIPT` does, and follows its threads and workers."""

import subprocess
import sys

import pytest
from triton_support import EXAMPLES

from ttsolve.live.plans import KernelPlan, Key, load_plans, save_plans

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

RUN = ["-m", "ttsolve", "run", "-q"]

WHO_AM_I = """
import atexit, multiprocessing, os, pickle, sys, threading, __main__

class Settings: pass

def say(when, value=None):
    print(when, pickle.loads(pickle.dumps(Settings())).__class__.__name__, sys.argv, flush=True)

def outlive():
    threading.main_thread().join()
    say("thread")

if __name__ == "__main__":
    print(__file__, __main__.__file__, sorted(globals()), __spec__ and __spec__.name, __package__)
    print(type(__loader__).__name__, sys.path, repr(sys.stdin.read()))
    for method in sys.argv[2:]:
        worker = multiprocessing.get_context(method).Process(target=say, args=(method, Settings()))
        worker.start()
        worker.join()
    sys.excepthook = lambda kind, error, frames: print("hook", error, frames.tb_frame.f_code.co_name)
    atexit.register(say, "atexit")
    threading.Thread(target=outlive).start()
    raise KeyError("uncaught")
"""

COMPILES = f"""
import atexit, multiprocessing, os, sys, threading
sys.path.append({str(EXAMPLES.parent / "tests" / "support")!r})

def work(stages):
    from triton_support import compile_gemm
    print(stages, compile_gemm(stages).metadata.shared, flush=True)

def outlive():
    threading.main_thread().join()
    work(4)

if __name__ == "__main__":
"""
LIMIT = 8000
APPLY = [*RUN, "--apply", "--smem-limit", str(LIMIT), "--save-plan", "plan.json", "script.py"]


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "run-cache"))
    return tmp_path


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, input="typed", capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(
    "arguments",
    [["inner/__main__.py", "--json", "fork", "spawn", "forkserver"], ["-m", "inner"], ["inner"]],
    ids=["script", "module", "folder"],
)
def test_a_script_cannot_tell(folder, arguments):
    (folder / "inner").mkdir()
    (folder / "inner" / "__main__.py").write_text(WHO_AM_I)
    plain, ours = python(*arguments), python(*RUN, *arguments)
    assert "atexit Settings" in plain.stdout and "hook 'uncaught'" in plain.stdout, plain.stderr
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout), ours.stderr
    assert "Traceback" not in ours.stderr


def test_workers_late_threads_and_exit_handlers_are_followed_into_one_plan(folder):
    (folder / "script.py").write_text(
        COMPILES
        + """
    for method, stages in (("fork", 6), ("spawn", 7)):
        worker = multiprocessing.get_context(method).Process(target=work, args=(stages,))
        worker.start()
        worker.join()
    threading.Thread(target=outlive).start()
    atexit.register(work, 5)
"""
    )
    done = python(*APPLY)
    shared = dict(map(int, line.split()) for line in done.stdout.splitlines())
    assert sorted(shared) == [4, 5, 6, 7] and max(shared.values()) <= LIMIT, done.stderr
    assert [plan.changes for plan in load_plans("plan.json")] == [True] * 4


@pytest.mark.parametrize(
    ("ending", "names"),
    [("os._exit(0)", ["earlier", "gemm"]), ("sys.exit(3)", ["earlier"]), ("pass", ["gemm"])],
)
def test_a_plan_survives_a_sudden_end_and_a_failure_leaves_the_earlier_one(folder, ending, names):
    save_plans("plan.json", [KernelPlan(Key("earlier", "0", "3.9.0", "cuda:90"))])
    (folder / "script.py").write_text(f"{COMPILES}    work(4)\n    {ending}\n")
    done = python(*APPLY)
    assert [plan.key.name for plan in load_plans("plan.json")] == names, done.stderr


def test_ctrl_c_ends_it_by_the_signal_once_its_files_are_written(folder):
    (folder / "script.py").write_text(
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "log = open('log', 'a')\n"
        "log.write('kept')\n"
        "signal.raise_signal(signal.SIGINT)\n"
    )
    plain, ours = python("script.py"), python(*RUN, "script.py")
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)
    assert plain.returncode < 0 and (folder / "log").read_text() == "kept" * 2

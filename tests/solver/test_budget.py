import subprocess
import sys
import time

from ttsolve.solver.budget import Budget
from ttsolve.solver.status import Limit


def test_a_part_charges_the_whole():
    whole = Budget(Limit(8, deterministic=True))
    part = whole.part(0.5)
    part.part(0.5, most=1).charge(3)
    assert (whole.left, part.left, whole.share(0.2)) == (5, 1, Limit(1, deterministic=True))
    part.charge(2)
    assert (whole.left, part.left) == (3, 0)


def test_the_clock_counts_unless_only_the_solvers_time_does(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    wall, solver = Budget(Limit(8)), Budget(Limit(8), solver_time_only=True)
    parts = [wall.part(0.5), solver.part(0.5)]
    monkeypatch.setattr(time, "monotonic", lambda: 103)
    for part in parts:
        part.charge(1)
    assert [each.left for each in (wall, solver, *parts)] == [5, 7, 1, 3]


def test_a_late_thread_and_an_exit_handler_can_still_solve():
    script = """
import atexit, threading, ttsolve
def solve():
    problem = ttsolve.loop_problem([ttsolve.Operation("a", "alu", 100)], shared_limit=0)
    print(ttsolve.solve_schedule(problem).score.total)
threading.Thread(target=lambda: (threading.main_thread().join(), solve())).start()
atexit.register(solve)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["100", "100"], done.stderr

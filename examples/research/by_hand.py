"""Write a loop by hand, solve it under several memory limits, and save the problem."""

import tempfile
from pathlib import Path

import ttsolve
from ttsolve import Operation

KIB = 1024
DEPTHS = (1, 2, 3, 4)

operations = [
    Operation("small", "copy engine", 50, latency=1000, bytes=8 * KIB, slots=DEPTHS),
    Operation("large", "copy engine", 100, latency=700, bytes=32 * KIB, slots=DEPTHS),
    Operation("dot", "tensor cores", 400, needs=["small", "large", ("dot", 1)]),
]

for limit in (128, 96, 64, 32):
    problem = ttsolve.loop_problem(operations, shared_limit=limit * KIB)
    found = ttsolve.solve_schedule(problem)
    answer = f"slots {found.schedule[0]}, {found.score.total} cycles" if found.score else "-"
    print(f"{limit:3} KiB: {found.status.value}, {answer}")

with tempfile.TemporaryDirectory() as folder:
    ttsolve.save_problem(Path(folder, "loop.json"), problem)
    print("read back unchanged:", ttsolve.load_problem(Path(folder, "loop.json")) == problem)

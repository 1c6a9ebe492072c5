"""The schedules that are tried when ptxas shows that another block is near."""

from pathlib import Path

from ttsolve.analyses.schedule import model_of
from ttsolve.inputs.paths import load_kernels
from ttsolve.options import Options
from ttsolve.solver.budget import Budget
from ttsolve.solver.machine.occupancy import shared_for_blocks
from ttsolve.solver.schedule.lean import lean_schedules

GATED = Path(__file__).parents[2] / "examples/ir/gated_gemm.before.ttgir"


def test_each_leaves_room_for_the_blocks_and_each_large_load_is_once_without_a_ring():
    options = Options(gpu="h200", max_stages=4, use_triton=False, deterministic=True)
    model = model_of(next(load_kernels(str(GATED), options)), options)
    (space,) = model.spaces
    blocks = 2
    found = lean_schedules(model, blocks, Budget(options.limit))
    room = shared_for_blocks(model.setting.gpu, blocks)
    assert model.footprint.totals((space.heuristic_values,))[0] > room
    assert all(model.footprint.totals(each)[0] <= room for each in found)
    latencies = [model.plans(each, unchanged_too=True)[0].latencies for each in found]
    positions = {space.body.position[load] for load in space.loads}
    without_a_ring = [{at for at in positions if not each.get(at)} for each in latencies]
    assert len(positions) == 3 and all({at} in without_a_ring for at in positions)

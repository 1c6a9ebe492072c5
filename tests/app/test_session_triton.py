"""Sessions and `ttsolve run`, with the real compiler.

Schedules are forced by a limit on memory, so that nothing here depends on the cost model.
"""

import json
import pickle
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest
from triton_support import EXAMPLES, AbsentGpu, compile_gemm

from ttsolve.compiler import installed
from ttsolve.compiler.trial import Build
from ttsolve.ir import effects
from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.ir.target import Target
from ttsolve.live.journal import PlanRefused
from ttsolve.live.plans import KernelPlan, load_plans
from ttsolve.live.pruning import prune
from ttsolve.live.replay import Rejected, key_of, read, try_plan
from ttsolve.live.session import session
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import dump_gpu, find_gpu

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
GPUTarget = pytest.importorskip("triton.backends.compiler").GPUTarget
source_of = pytest.importorskip("ttsolve.compiler.frontend").source_of
pytestmark = pytest.mark.slow

PLAIN = 4 * (64 * 16 + 16 * 16) * 2
TIGHT = Options(smem_limit=PLAIN - 1)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("session")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="module")
def solved(folder):
    with session(TIGHT, apply=True, save_plan=folder / "plan.json", verbosity=0) as results:
        kernel = compile_gemm()
    return kernel, results, folder / "plan.json"


@pytest.fixture
def jit_gemm(monkeypatch):
    import kernels

    config = triton.runtime.driver
    monkeypatch.setattr(type(config), "active", AbsentGpu(), raising=False)
    if "active" in vars(config):  # an attribute in Triton 3.4, and later a property
        monkeypatch.setitem(vars(config), "active", AbsentGpu())
    return triton.jit(kernels.gemm.fn)


def gemm_arguments():
    return [triton.MockTensor(triton.language.float16)] * 3 + [4096] * 3


def actions(results):
    return [outcome.action for outcome in results.outcomes]


def test_the_schedule_of_a_heuristic_is_applied_and_its_text_keys_the_build(folder):
    slots = (64 * 16 * 2, 16 * 16 * 2)
    for ahead in (1, 2), (2, 1):
        (folder / "rule.py").write_text(f"latencies = lambda loop: {ahead}")
        with session(replace(TIGHT, heuristic=folder / "rule.py"), apply=True, verbosity=0) as seen:
            shared = compile_gemm().metadata.shared
        assert shared == sum((n + 1) * size for n, size in zip(ahead, slots, strict=True))
        assert "the heuristic's schedule" in seen.outcomes[0].message


def test_a_kernel_that_is_too_big_gets_a_schedule_that_fits(solved):
    kernel, results, _ = solved
    assert actions(results) == ["applied"]
    assert 0 < kernel.metadata.shared < PLAIN
    assert results.report.kernels[0].memory.shared.heuristic == PLAIN


def test_the_cache_keeps_plain_and_changed_kernels_apart(solved):
    kernel, _, plan = solved
    assert all(file.with_suffix(".json").exists() for file in plan.parent.glob("cache/*/*.ttir"))
    assert compile_gemm().metadata.shared == PLAIN
    for _ in ("compiled", "from the cache"):
        with session(plan=plan, verbosity=0) as results:
            assert compile_gemm().asm["cubin"] == kernel.asm["cubin"]
        assert actions(results) == ["replayed"]
    assert compile_gemm().metadata.shared == PLAIN


def test_analysis_alone_changes_nothing_and_sees_cached_kernels():
    plain = compile_gemm()
    with session(only=["memory"], verbosity=0) as results:
        assert compile_gemm().hash == compile_gemm().hash == plain.hash
    assert [kernel.name for kernel in results.report.kernels] == ["gemm"]


def test_a_stale_plan_is_refused_by_name(solved, capsys):
    with session(plan=solved[2], verbosity=0) as results:
        assert compile_gemm(num_stages=2).metadata.shared == PLAIN // 2
    assert actions(results) == ["stale"]
    assert "gemm: its plan in" in capsys.readouterr().err
    with pytest.raises(PlanRefused, match="gemm"), session(plan=solved[2], strict=True):
        compile_gemm(num_stages=2)


def test_a_plan_outlives_comments_and_renaming_but_not_a_change(solved, tmp_path):
    def outcome(name, old, new):
        text = (EXAMPLES / "kernels.py").read_text()
        (tmp_path / name).write_text("# moved down\n" + text.replace(old, new))
        with session(plan=solved[2], verbosity=0) as results:
            compile_gemm(function=runpy.run_path(str(tmp_path / name))["gemm"])
        return actions(results)

    assert outcome("renamed.py", "total", "accumulator") == ["replayed"]
    assert outcome("changed.py", "other=0.0", "other=1.0") == ["stale"]


def test_an_edit_that_triton_does_not_follow_falls_back(solved, tmp_path):
    document = json.loads(solved[2].read_text())
    document["kernels"][0]["loops"][0]["ops"][0]["slots"] = 9
    (tmp_path / "plan.json").write_text(json.dumps(document))
    with session(plan=tmp_path / "plan.json", verbosity=0) as results:
        assert compile_gemm().metadata.shared == PLAIN
    assert actions(results) == ["fell back"]
    assert "ring of 9 slots" in results.outcomes[0].message


def test_the_wrong_code_that_triton_emits_in_silence_is_caught():
    from ttsolve.compiler.hooks import intercepted

    with intercepted(lambda request: request.unscheduled(), ""):
        found = compile_gemm()
    body = loops_of(read(found.text, "gemm")[1])[0].body.ops
    delayed = [at for at, op in enumerate(body) if op.name in ("tt.load", "ttg.local_alloc")]
    plan = KernelPlan(key_of(found), (LoopPlan(0, dict.fromkeys(delayed, 2)),))
    with pytest.raises(Rejected, match="a slot is refilled before it was read"):
        try_plan(found.text, Build(Target.cuda(90), 4), plan)


@triton.jit
def specialised_gemm(a, b, c, K):
    total = tl.zeros((128, 16), tl.float32)
    for start in tl.range(0, K, 64, warp_specialize=True):
        total = tl.dot(a.load([0, start]), b.load([0, start]).T, total)
    c.store([0, 0], total)


@triton.jit
def two_layers(x_ptr, first_ptr, second_ptr, out_ptr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    first, second = tl.load(first_ptr + tile), tl.load(second_ptr + tile)
    hidden = tl.dot(tl.load(x_ptr + tile), first).to(tl.float16)
    tl.store(out_ptr + tile, tl.dot(hidden, second).to(tl.float16))


def compile_for(capability, function, types, **options):
    source = source_of(function, dict(zip(function.arg_names, types, strict=True)), {})
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def test_a_warp_specialised_loop_gets_shorter_rings():
    blocks = ("fp16[128,64]", "fp16[16,64]", "fp32[128,16]")
    types = [*(f"tensordesc<{block}>" for block in blocks), "i32"]
    with session(Options(smem_limit=70_000), apply=True, verbosity=0) as results:
        kernel = compile_for(100, specialised_gemm, types, num_stages=5)
    assert actions(results) == ["applied"]
    assert kernel.metadata.shared <= 70_000
    assert len(kernel.metadata.tensordesc_meta) == 3


def test_ops_are_moved_to_save_memory_and_the_moves_replay(tmp_path):
    plain = compile_for(80, two_layers, ["*fp16"] * 4)
    with session(apply=True, save_plan=tmp_path / "plan.json", verbosity=0):
        moved = compile_for(80, two_layers, ["*fp16"] * 4)
    assert moved.metadata.shared < plain.metadata.shared
    assert load_plans(tmp_path / "plan.json")[0].moves
    with session(plan=tmp_path / "plan.json", verbosity=0):
        assert compile_for(80, two_layers, ["*fp16"] * 4).asm["cubin"] == moved.asm["cubin"]


def test_a_newer_triton_gets_a_warning_and_only_changes_that_can_be_checked(monkeypatch, capsys):
    monkeypatch.setattr("ttsolve.compiler.installed.triton_is_newer_than_known", lambda: True)
    monkeypatch.setattr("ttsolve.live.replay._own_version", lambda: "with an empty cache")
    monkeypatch.delitem(effects.TABLE, "tt.get_program_id")  # as if it were a new op
    with session(TIGHT, apply=True, verbosity=0) as results:
        assert compile_gemm().metadata.shared == PLAIN
    assert "is newer than" in capsys.readouterr().err
    assert actions(results) == ["does not fit"]


@pytest.mark.parametrize(("version", "newer"), [("3.9.2", False), ("3.10.0+git", True)])
def test_which_triton_is_newer(monkeypatch, version, newer):
    monkeypatch.setattr(installed, "triton_version", lambda: version)
    assert installed.triton_is_newer_than_known() == newer


def test_the_salt_covers_the_gpu_file_and_the_version(tmp_path, monkeypatch):
    from triton.compiler import make_backend

    def backend_hash(**changes):
        (tmp_path / "gpu.toml").write_text(dump_gpu(replace(find_gpu("h200"), **changes)))
        with session(Options(gpu=str(tmp_path / "gpu.toml")), apply=True, verbosity=0):
            return make_backend(GPUTarget("cuda", 90, 32)).hash()

    first = backend_hash()
    assert backend_hash() == first != backend_hash(sms=7)
    monkeypatch.setattr("ttsolve.live.replay._own_version", lambda: "another")
    assert backend_hash() != first


def test_a_failed_program_leaves_an_older_plan_alone(solved):
    with pytest.raises(KeyError), session(save_plan=solved[2], verbosity=0):
        raise KeyError
    assert load_plans(solved[2])[0].changes


def test_the_error_says_what_must_go_if_nothing_fits(jit_gemm):
    from triton.runtime.errors import OutOfResources

    with session(Options(smem_limit=1024), apply=True, verbosity=0) as results:
        kernel = compile_gemm()
        with pytest.raises(OutOfResources, match=r"(?s)bytes must go.*kernels\.py:\d+") as error:
            kernel[1, 1, 1]
    assert actions(results) == ["does not fit"]
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_a_jit_function_has_its_own_build_back_after_the_block(solved, jit_gemm):
    def shared():
        arguments = gemm_arguments()
        return jit_gemm.warmup(*arguments, 64, 16, 16, grid=(1,), num_stages=4).metadata.shared

    assert shared() == PLAIN
    with session(plan=solved[2], verbosity=0):
        assert shared() == solved[0].metadata.shared
    assert shared() == PLAIN


def test_other_tools_hooks_still_run(solved, monkeypatch):
    from triton.backends.nvidia.compiler import CUDABackend

    seen, add_stages = [], CUDABackend.add_stages

    def watch_stages(backend, stages, *rest):
        add_stages(backend, stages, *rest)
        make = stages["ttgir"]
        stages["ttgir"] = lambda *arguments: seen.append("stage") or make(*arguments)

    monkeypatch.setattr(CUDABackend, "add_stages", watch_stages)
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        triton.knobs.compilation.listener = lambda **_: seen.append("listener")
        with session(plan=solved[2], verbosity=0):
            assert compile_gemm().metadata.shared < PLAIN
    assert seen == ["stage", "listener"]


def test_the_pruner_drops_what_cannot_fit_and_ranks_by_the_whole_launch(jit_gemm):
    tiny, large, too_big = (
        triton.Config({"BM": side, "BN": side, "BK": depth}, num_stages=3)
        for side, depth in ((16, 16), (64, 32), (64, 128))
    )

    def kept(keep, limit):
        tuner = prune(keep, replace(TIGHT, smem_limit=limit))(
            triton.autotune([tiny, too_big, large], [])(jit_gemm)
        )
        tuner.nargs = dict(zip(jit_gemm.arg_names, gemm_arguments(), strict=False))
        return tuner.prune_configs({"grid": lambda meta: (4096 // meta["BM"], 4096 // meta["BN"])})

    assert kept(None, 32768) == [large, tiny]
    assert kept(1, 32768) == [large]


@pytest.mark.parametrize(
    "keywords",
    [{"options": Options(rules="2025-05"), "apply": True}, {"save_plan": "no/such/folder.json"}],
)
def test_what_cannot_work_is_refused_before_the_program_starts(keywords):
    with pytest.raises(InputError), session(**keywords):
        pytest.fail("the program was started")


def test_run_replays_without_a_solver_and_passes_everything_through(solved, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "assert 'triton' not in sys.modules and __name__ == '__main__'\n"
        "sys.path.append(sys.argv[2])\n"
        "from triton_support import compile_gemm\n"
        "print('shared', compile_gemm().metadata.shared)\n"
        "assert not {'ortools', 'z3'} & set(sys.modules)\n"
        "sys.exit(7)\n"
    )
    command = [sys.executable, "-m", "ttsolve", "run", "--json", "--plan", solved[2], "script.py"]
    command += ["--json", EXAMPLES.parent / "tests" / "support"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert f"shared {solved[0].metadata.shared}" in done.stderr
    assert json.loads(done.stdout)["outcomes"][0]["action"] == "replayed"

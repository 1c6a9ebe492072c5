"""Check on an H100 or H200 that applied schedules give Triton's results. Needs PyTorch.

Also tries --measure, autotuning, the pruner and torch.compile. Exits with 1 if a check fails.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
import triton
from launches import CASES, NEVER_FITS, TOO_BIG, kernels, more_kernels, noise
from triton.runtime.errors import OutOfResources

import ttsolve
from ttsolve.compiler.entrants import Agreement, Entrant, LaunchCall
from ttsolve.compiler.first_launch import try_builds

OPTIONS = ttsolve.Options(max_stages=5)
SMALL_GRID = ttsolve.Options(max_stages=5, grid=32)
LONG_LOOPS = ttsolve.Options(max_stages=5, grid=32, trip_count=256)


def forget_results():
    for folder in Path(triton.knobs.cache.dir).glob("ttsolve-*"):
        shutil.rmtree(folder)


def results_of(case, num_stages):
    return {trips: case.launch(length, num_stages) for trips, length in case.lengths().items()}


def compare(results, expected):
    torch.testing.assert_close(results, expected, rtol=2e-3, atol=2e-3)
    return "identical" if all(map(torch.equal, results.values(), expected.values())) else "close"


def overflows(case):
    try:
        case.launch(case.step, case.num_stages)
    except OutOfResources as error:
        return str(error)
    return None


def same_results(name):
    case = (CASES | TOO_BIG)[name]
    expected = results_of(case, 1 if name in TOO_BIG else case.num_stages)
    assert bool(overflows(case)) == (name in TOO_BIG)
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan.json")
        # A plan that no trial has weighed, so that a slower schedule is launched too.
        with ttsolve.session(LONG_LOOPS, save_plan=plan, verbosity=0) as planned:
            overflows(case)
        with ttsolve.session(SMALL_GRID, apply=True, verbosity=0) as solved:
            applied = compare(results_of(case, case.num_stages), expected)
        with ttsolve.session(plan=plan, strict=True, verbosity=0):
            replayed = compare(results_of(case, case.num_stages), expected)
    assert bool(overflows(case)) == (name in TOO_BIG), "a plain launch got the changed kernel"
    assert "other results" not in said_by(solved), said_by(solved)
    return f"{applied}, replayed {replayed} ({planned.outcomes[0].action}): {said_by(solved)}"


def never_fits():
    with ttsolve.session(apply=True, verbosity=0):
        message = overflows(NEVER_FITS)
    assert "must go" in message and "kernels.py:" in message, message
    return message


def compiled_by_torch():
    def layer(x, weights):
        return torch.relu(x @ weights).softmax(-1)

    torch._inductor.config.max_autotune_gemm_backends = "TRITON"
    # The first two have at most 2 stages, and this product is long enough to want more.
    torch._inductor.config.test_configs.max_mm_configs = 2
    torch._inductor.config.triton.num_decompose_k_splits = 0
    x, weights = noise(256, 16384), noise(16384, 256, seed=1) / 64
    changed = []
    triton.knobs.compilation.listener = lambda metadata, **_: changed.append(
        metadata.get("ttsolve_changed", False)
    )

    def run(context):
        torch._dynamo.reset()
        changed.clear()
        with context as session:
            result = torch.compile(layer, mode="max-autotune-no-cudagraphs")(x, weights)
        torch.testing.assert_close(result, layer(x, weights), rtol=1e-2, atol=1e-4)
        assert not (session and session.report.errors), session.report.errors
        return session and Counter(outcome.action for outcome in session.outcomes)

    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan.json")
        cold = run(ttsolve.session(OPTIONS, apply=True, save_plan=plan, verbosity=0))
        warm = run(ttsolve.session(OPTIONS, apply=True, verbosity=0))
        replayed = run(ttsolve.session(plan=plan, verbosity=0))
    torch._inductor.config.compile_threads = 1  # so that the listener hears of plain kernels too
    run(nullcontext())
    summary = f"cold {dict(cold)}, warm {dict(warm)}, from the plan {dict(replayed)}"
    assert cold["applied"] and warm["applied"] and replayed["replayed"], summary
    assert changed and not any(changed), f"a plain run got a changed kernel: {changed}; {summary}"
    return summary


def measured():
    size = 4096
    a, b = (noise(size, size, dtype=torch.float32, seed=seed) for seed in (0, 1))

    def launch():
        total = torch.ones(size, size, device=a.device)
        run = more_kernels.accumulating_gemm[size // 128, size // 128]
        run(a, b, total, size, size, size, 128, 128, 32, num_warps=8, num_stages=2)
        return total

    expected = launch()
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan.json")
        with ttsolve.session(OPTIONS, measure=4, save_plan=plan, verbosity=0) as session:
            assert launch().equal(expected), "timing left a trace in C += A B"
            assert launch().equal(expected)
        with ttsolve.session(plan=plan, strict=True, verbosity=0) as replay:
            assert launch().equal(expected)
    (outcome,) = session.outcomes
    assert len(outcome.milliseconds) > 1
    assert [each.shared for each in replay.outcomes] in ([outcome.shared], [])
    return f"{outcome.message}; {[round(time, 4) for _, time in outcome.milliseconds]}"


def autotuned():
    size = 4096
    a, b, out = (noise(size, size, seed=seed) for seed in range(3))
    expected = a @ b
    tiles = [(64, 64, 32), (64, 128, 64), (128, 128, 32), (128, 128, 64), (128, 256, 64)]
    configs = [
        triton.Config({"BM": bm, "BN": bn, "BK": bk}, 8 if bn > 128 else 4, stages)
        for bm, bn, bk in tiles
        for stages in (2, 3, 6)
    ]

    def tune(candidates, decorate=lambda tuner: tuner):
        tuner = decorate(triton.autotune(candidates, ["K"])(kernels.gemm))
        out.zero_()
        tuner[lambda meta: (size // meta["BM"], size // meta["BN"])](a, b, out, size, size, size)
        torch.testing.assert_close(out, expected, rtol=1e-2, atol=5e-2)
        return {config: times[0] for config, times in tuner.configs_timings.items()}

    start = time.perf_counter()
    kept = tune(configs, ttsolve.prune(keep=4))
    pruned_seconds = time.perf_counter() - start
    everything = tune(configs)
    loss = min(everything[config] for config in kept) / min(everything.values())
    assert len(kept) == 4 and max(kept.values()) < float("inf")
    assert everything[configs[-1]] == float("inf")
    with ttsolve.session(apply=True, verbosity=0):
        rescued = tune(configs[-2:])[configs[-1]]
    assert rescued < float("inf")
    return (
        f"the best of the 4 kept of {len(configs)} takes {loss:.3f}x the best of all "
        f"({min(everything.values()):.4f} ms; pruning and tuning took {pruned_seconds:.1f} s); "
        f"under --apply, a configuration that overflowed runs in {rescued:.4f} ms"
    )


def wrong_build_caught():
    """A build that computes something else stands in for one that ptxas got wrong."""
    x = noise(32, 2048, dtype=torch.float32)
    out = torch.zeros_like(x)
    builds = [more_kernels.softmax.warmup(x, out, 2048, block, grid=(1,)) for block in (1024, 256)]
    builds.append(more_kernels.running_sum.warmup(x, out, 2048, 1024, grid=(1,)))
    entrants = [Entrant(build, keeps_order=False) for build in builds[1:]]
    call = LaunchCall((16, 1, 1), torch.cuda.current_stream().cuda_stream, (x, out, 2048, 1024))
    findings = try_builds(builds[0], entrants, call)
    verdicts = [placing.agreement for placing in findings.placings]
    assert verdicts == [Agreement.SAME, Agreement.DIFFERENT] and not out.any(), findings
    return "another order of summing is accepted, another result is not, and no trace is left"


def row_sums():
    """Inputs whose rows sum to 1, followed by room for the sums in the same storage."""
    rows, length = 32, 2**18
    whole = torch.full((rows * length + rows,), 1 / length, device="cuda")
    x, out = whole[:-rows], whole[-rows:].zero_()
    kernel = more_kernels.add_row_sums
    return out, partial(kernel.run, x, N=length, BLOCK=1024, grid=(rows,), warmup=False)


def said_by(session):
    return "; ".join(outcome.message for outcome in session.outcomes)


def pointer_as_number():
    said = []
    for is_apart in (False, True):
        forget_results()
        out, launch = row_sums()
        out = torch.zeros_like(out) if is_apart else out
        with ttsolve.session(SMALL_GRID, apply=True, verbosity=0) as session:
            launch(out.data_ptr())
        assert out.eq(1).all(), out
        assert bool(session.outcomes[0].milliseconds) != is_apart, said_by(session)
        said.append(said_by(session))
    return " / ".join(said)


def captured():
    out, launch = row_sums()
    graph = torch.cuda.CUDAGraph()
    with ttsolve.session(SMALL_GRID, apply=True, verbosity=0) as session, torch.cuda.graph(graph):
        launch(out)
    graph.replay()
    graph.replay()
    assert out.eq(2).all() and "not compared" in said_by(session), (out, said_by(session))
    strict = ttsolve.session(SMALL_GRID, apply=True, strict=True, verbosity=0)
    try:
        with strict, torch.cuda.graph(torch.cuda.CUDAGraph()):
            launch(out)
    except ttsolve.PlanRefused:
        return f"{said_by(session)}; refused under --strict"
    raise AssertionError("--strict accepted a build that was not compared")


def later_launches():
    """Each size of launch has its own trial, and a CUDA graph keeps the build that it captured."""
    rows, long, short = 32, 2**18, 2**11
    x, out = torch.ones(4096 * long // 64, device="cuda"), torch.zeros(4096, device="cuda")
    graph = torch.cuda.CUDAGraph()

    def launch(blocks, length):
        more_kernels.add_row_sums[blocks,](x, out, length, 1024)

    with ttsolve.session(OPTIONS, apply=True, verbosity=0) as session:
        launch(rows, long)
        with torch.cuda.graph(graph):
            launch(rows, long)
        launch(4096, short)
        launch(rows, long)
        graph.replay()
    assert out[:rows].eq(3 * long + short).all() and out[rows:].eq(short).all(), out
    assert len(session.outcomes) == 2 and session.outcomes[0].milliseconds, said_by(session)
    return said_by(session)


def beside_a_waiting_kernel():
    """One kernel spins on another stream until a later one, and a trial comes between them."""
    out, launch = row_sums()
    flag, streams = torch.zeros(1, device="cuda").int(), [torch.cuda.Stream() for _ in range(2)]
    with ttsolve.session(SMALL_GRID, apply=True, verbosity=0) as session:
        launch(out, warmup=True)._init_handles()  # loading a kernel may wait for the device
        more_kernels.raise_flag.warmup(flag, grid=(1,))._init_handles()
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[0]):
            more_kernels.await_flag[1,](flag)
        with torch.cuda.stream(streams[1]):
            launch(out)
            more_kernels.raise_flag[1,](flag)
    torch.cuda.synchronize()
    assert out.eq(1).all(), out
    assert session.outcomes[0].milliseconds, said_by(session)
    return session.outcomes[0].message


def misaligned_slots():
    """At 2 stages Triton's own build is sound. At 3, that of Triton 3.6 needs a repair."""
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    x, out = torch.ones(4096, dtype=torch.float16, device="cuda"), torch.zeros(16, device="cuda")
    with ttsolve.session(ttsolve.Options(max_stages=6), apply=True, verbosity=0) as session:
        for stages in (2, 3):
            more_kernels.narrow_tiles[1,](x, out.zero_(), len(x), stages)
            assert out.eq(256).all(), out
            print(session.outcomes[-1].message, end=" / ")
    return "both are right"


def race_repaired():
    x, y, blocks = noise(64 * 64, 128), noise(64 * 64, 128, seed=1), 1024

    def launch(num_stages):
        out = torch.empty(blocks, 128, 128, device="cuda")
        more_kernels.product_and_sums[blocks,](x, y, out, 64, num_stages=num_stages)
        return out

    def wrong_blocks(num_stages):
        far = ~launch(num_stages).isclose(expected, rtol=1e-4, atol=1e-3)
        return int(far.flatten(1).any(1).sum())

    expected = launch(1)
    plain = [wrong_blocks(stages) for stages in (2, 3, 4)]
    with ttsolve.session(apply=True, verbosity=0) as session:
        applied = [wrong_blocks(stages) for stages in (2, 3, 4)]
    summary = f"wrong of {blocks} blocks: plain {plain}, applied {applied}: {said_by(session)}"
    assert not any(applied), summary
    return summary


def readme_example():
    script = str(Path(kernels.__file__).with_name("launch.py"))
    plain, applied = (
        subprocess.run([sys.executable, *prefix, script], capture_output=True, text=True)
        for prefix in ([], ["-m", "ttsolve", "run", "--apply"])
    )
    assert "OutOfResources" in plain.stderr, plain.stderr
    assert applied.returncode == 0, applied.stderr
    return " / ".join(applied.stdout.splitlines())


OTHERS = {
    check.__name__: check
    for check in (
        compiled_by_torch,
        never_fits,
        pointer_as_number,
        captured,
        later_launches,
        beside_a_waiting_kernel,
        misaligned_slots,
        race_repaired,
        wrong_build_caught,
        readme_example,
        measured,
        autotuned,
    )
}
TIMED = ("measured", "autotuned", "compiled_by_torch")


def in_own_process(name, seconds):
    command = [sys.executable, __file__, "--one", name]
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), cache)
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=seconds, env=os.environ | caches
            )
    except subprocess.TimeoutExpired:
        print(f"{name}: FAILED, with no end in {seconds} s", flush=True)
        return False
    text = done.stdout.strip() + f"\nFAILED\n{done.stderr[-1500:]}" * bool(done.returncode)
    print(f"{name}: {text}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*OTHERS, *CASES, *TOO_BIG])
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=300, help="for each check")
    parser.add_argument("--one", help="run this check, in this process")
    arguments = parser.parse_args()
    if arguments.one:
        print(OTHERS[arguments.one]() if arguments.one in OTHERS else same_results(arguments.one))
        return
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}", flush=True)
    check = partial(in_own_process, seconds=arguments.seconds)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(check, [n for n in arguments.names if n not in TIMED]))
    passed += [check(name) for name in arguments.names if name in TIMED]
    print(f"{sum(passed)} of {len(passed)} checks passed")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()

"""Trial launches, with the real compiler and PyTorch, and a stand-in for the driver."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl
from stand_in_gpu import StandInGpu, memory
from triton.tools.tensor_descriptor import TensorDescriptor

from ttsolve.compiler import agreement, trial_launch
from ttsolve.compiler.dispatching import dispatching
from ttsolve.compiler.entrants import (
    Agreement,
    Entrant,
    Findings,
    GuardedBuild,
    LaunchCall,
    Placing,
)
from ttsolve.compiler.first_launch import try_builds

SAME, DIFFERENT, NOT_COMPARED, BEATEN = Agreement
N = 16


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def gpu(monkeypatch):
    gpu = StandInGpu().install(lambda *what: monkeypatch.setattr(*what, raising=False))
    gpu.execute = add
    return gpu


def accumulate(x, out):
    at = tl.arange(0, 16)
    tl.store(out + at, tl.load(out + at) + tl.load(x + at))


def through_a_number(x, out: tl.pointer_type(tl.float32)):
    at = tl.arange(0, 16)
    tl.store(out + at, tl.load(out + at) + tl.load(x + at))


def through_a_descriptor(x, out):
    out.store([0], out.load([0]) + tl.load(x + tl.arange(0, 16)))


def through_a_tuple(pair, FLAG: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(pair[1] + at, tl.load(pair[1] + at) + tl.load(pair[0] + at))


def overwrite(x, out):
    tl.store(out + tl.arange(0, 16), tl.load(x + tl.arange(0, 16)))


def atomically(x, out):
    tl.atomic_add(out + tl.arange(0, 16), tl.load(x + tl.arange(0, 16)))


def add(metadata, x, out):
    memory(out, N).add_(memory(x, N))


def builds(function, *arguments):
    """The reference has 4 warps, and the others 1 and 2."""
    jit = triton.jit(function)
    return [jit.warmup(*arguments, grid=(1,), num_warps=warps) for warps in (4, 1, 2)]


def trial(function, *arguments, keeps_order=True, timed=False):
    reference, *others = builds(function, *arguments)
    entrants = [Entrant(each, keeps_order) for each in others]
    return trial_launch.launch_trial(
        reference, entrants, LaunchCall((1, 1, 1), 0, arguments), timed
    )


def verdicts(findings):
    return [each.agreement for each in findings.placings]


def off_by(error, warps=1):
    def execute(metadata, x, out):
        add(metadata, x, out)
        memory(out, N)[3] += error * (metadata.num_warps == warps)

    return execute


@pytest.mark.parametrize(
    ("function", "passed"),
    [
        (accumulate, lambda out: out),
        (accumulate, lambda out: triton.reinterpret(out.view(torch.int32), tl.float32)),
        (through_a_number, lambda out: out.data_ptr()),
        (through_a_descriptor, lambda out: TensorDescriptor.from_tensor(out, [N])),
    ],
    ids=["view", "reinterpreted", "number", "descriptor"],
)
def test_a_trial_leaves_no_trace_and_sees_a_wrong_build(gpu, function, passed):
    whole = torch.arange(4.0 * N)
    gpu.execute = off_by(1)
    findings = trial(function, whole[:N], passed(whole[2 * N : 3 * N]), timed=True)
    assert verdicts(findings) == [DIFFERENT, SAME]
    assert findings.placings[0].why == "out differs"
    assert whole.equal(torch.arange(4.0 * N))


def test_pointers_in_a_tuple_are_redirected(gpu):
    gpu.execute = lambda metadata, pair, flag: add(metadata, *pair)
    out = torch.zeros(N)
    assert verdicts(trial(through_a_tuple, (torch.ones(N), out), 1)) == [SAME, SAME]
    assert not out.any()


def test_aliases_stay_aliases_and_what_is_only_read_is_not_copied(gpu):
    gaps, inputs = set(), set()
    gpu.execute = lambda metadata, x, out: (
        gaps.add(out.data_ptr() - x.data_ptr()) or inputs.add(x.data_ptr()) or add(None, x, out)
    )
    whole = torch.ones(2 * N)
    trial(accumulate, memory(whole, N + 8), memory(whole[8:], N))  # two storages that overlap
    assert gaps == {32} and whole.data_ptr() not in inputs and whole.sum() == 2 * N
    inputs.clear()
    trial(accumulate, whole, torch.ones(N))
    assert inputs == {whole.data_ptr()}


def test_what_another_thread_writes_meanwhile_is_kept(gpu):
    whole = torch.zeros(2 * N)

    def execute(metadata, x, out):
        whole[-1] += 1
        add(metadata, x, out)

    gpu.execute = execute
    assert verdicts(trial(accumulate, torch.ones(N), whole[:N])) == [SAME, SAME]
    assert whole[-1] == len(gpu.launches) == 3


def test_a_missing_store_shows_though_the_output_is_already_right(gpu):
    def execute(metadata, x, out):
        count = N - (metadata.num_warps == 1)
        memory(out, count).copy_(memory(x, count))

    gpu.execute = execute
    assert verdicts(trial(overwrite, torch.ones(N), torch.ones(N))) == [DIFFERENT, SAME]


@pytest.mark.parametrize(
    ("function", "keeps_order", "error", "verdict"),
    [
        (accumulate, True, 2**-22, DIFFERENT),
        (accumulate, False, 2**-22, SAME),
        (accumulate, False, 2**-10, DIFFERENT),
        (atomically, True, 2**-22, SAME),
        (atomically, True, 2**-10, DIFFERENT),
    ],
)
def test_bits_may_differ_only_with_the_order(gpu, function, keeps_order, error, verdict):
    gpu.execute = off_by(error)
    findings = trial(function, torch.ones(N), torch.ones(N), keeps_order=keeps_order)
    assert verdicts(findings) == [verdict, SAME]


@pytest.mark.parametrize(("noise", "verdict"), [(2**-22, SAME), (1, NOT_COMPARED)])
def test_a_reference_that_does_not_repeat_itself(gpu, noise, verdict):
    gpu.execute = lambda metadata, x, out: (memory(out, N).add_(noise * len(gpu.launches)), 1)[1]
    assert verdicts(trial(accumulate, torch.ones(N), torch.ones(N))) == [verdict] * 2


def prints(x, out):
    tl.device_print("x", tl.load(x))


def follows_a_table(x, out):
    tl.store(tl.load(x.to(tl.pointer_type(tl.int64))).to(tl.pointer_type(tl.float32)), 1.0)


def waits(x, out):
    while tl.atomic_add(x, 0.0) == 0:
        pass
    tl.store(out, 1.0)


@pytest.mark.parametrize(
    ("function", "state", "why"),
    [
        (through_a_number, {}, "an address with no PyTorch tensor"),
        (prints, {}, "it prints"),
        (follows_a_table, {}, "not among its arguments"),
        (waits, {}, "may wait for another kernel"),
        (accumulate, {"capturing": True}, "CUDA graph"),
        (accumulate, {"free": 1000}, "no room"),
        (accumulate, {"busy": True}, "has not finished"),
    ],
)
def test_nothing_is_launched_where_that_is_not_safe(gpu, monkeypatch, function, state, why):
    monkeypatch.setattr(trial_launch, "PATIENCE_SECONDS", 0.01)
    vars(gpu).update(state)
    out = torch.zeros(N)
    findings = trial(
        function, torch.ones(N), out.data_ptr() if function is through_a_number else out
    )
    assert verdicts(findings) == [NOT_COMPARED] * 2 and why in findings.placings[0].why
    assert not gpu.launches


def test_the_programs_dispatch_modes_see_nothing(gpu):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, function, *_, **__):
            pytest.fail(f"the mode saw {function}")

    arguments = torch.ones(N), torch.ones(N)
    with torch.inference_mode(), Refusing():
        assert verdicts(trial(accumulate, *arguments, timed=True)) == [SAME, SAME]


def test_of_large_results_only_those_that_would_win_are_compared(gpu, monkeypatch):
    monkeypatch.setattr(trial_launch, "COMPARED_BYTES", 0)
    x, out = torch.ones(N), torch.zeros(N)
    reference, slower, fastest = builds(accumulate, x, out)
    for wrong, expected in ((None, [BEATEN, SAME]), (2, [SAME, DIFFERENT])):

        def execute(metadata, x, out, *_, wrong=wrong):
            memory(out, N).add_(1 + (metadata.num_warps == wrong))
            return {4: 3, 1: 2, 2: 1}[metadata.num_warps]

        gpu.execute, call = execute, LaunchCall((1, 1, 1), 0, (x, out))
        found = try_builds(reference, [Entrant(slower), Entrant(fastest)], call)
        assert verdicts(found) == expected and found.winner == expected.index(SAME)


def test_a_cooperative_grid_gets_no_trial(gpu):
    x, out = torch.ones(N), torch.zeros(N)
    build = builds(accumulate, x, out)[0]
    metadata = build.metadata._replace(launch_cooperative_grid=True)
    cooperative = SimpleNamespace(asm=build.asm, metadata=metadata)
    found = try_builds(cooperative, [Entrant(build)], LaunchCall((1, 1, 1), 0, (x, out)))
    assert "cooperative" in found.placings[0].why and not gpu.launches


def test_a_winner_must_be_clearly_and_steadily_faster():
    def winner(*entrants):
        return Findings([Placing(SAME, rounds=each) for each in entrants], (1.0,) * 9).winner

    assert winner((0.9,) * 9, (0.8,) * 9, ()) == 1
    assert winner((0.99,) * 9) is None
    assert winner((0.5,) * 5 + (1.1,) * 4) is None


def try_at_first_launch(reference, entrants, shown, choose):
    picker = SimpleNamespace(
        stopgap=lambda call: None,
        pick=lambda call: [GuardedBuild(choose(try_builds(reference, entrants, call)))],
    )
    return dispatching(shown, [reference], [], picker)


def test_the_kernel_becomes_the_chosen_build_also_for_those_who_hold_its_handles(gpu):
    x, out = torch.ones(N), torch.zeros(N)
    reference, shown, fastest = builds(accumulate, x, out)
    gpu.execute = lambda metadata, *rest: (
        add(metadata, *rest) or {4: 3, 1: 2, 2: 1}[metadata.num_warps]
    )
    others = [shown, fastest]
    kernel = try_at_first_launch(
        reference, list(map(Entrant, others)), shown, lambda found: others[found.winner]
    )
    assert kernel.metadata.num_warps == 1
    run, handles = kernel.run, (kernel.function, kernel.packed_metadata)
    run(0, 1, 1, 0, *handles, None, None, None, x, out)
    assert not gpu.launches  # an empty grid decides nothing
    for _ in range(2):
        run(1, 1, 1, 0, *handles, None, None, None, x, out)
    kernel[1, 1, 1](x, out)
    assert [each.num_warps for each in gpu.launches[-3:]] == [2, 2, 2]
    assert out.tolist() == [3.0] * N and kernel.metadata.num_warps == 2


def test_a_build_that_cannot_be_loaded_does_not_break_the_program(gpu):
    x, out = torch.ones(N), torch.zeros(N)
    shown, reference, _ = builds(accumulate, x, out)
    gpu.most_threads = lambda shared: 64
    seen = []
    kernel = try_at_first_launch(
        reference, [Entrant(shown)], shown, lambda found: seen.append(found) or reference
    )
    kernel[1, 1, 1](x, out)
    assert out.tolist() == [1.0] * N and seen[0].placings[0].why == "it is short of threads"


def close(result, expected, element):
    result, expected = result.view(torch.uint8), expected.view(torch.uint8)
    return agreement.close(result, expected, torch.full_like(expected, 0xA5), element)


FLOATS = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


@pytest.mark.parametrize("element", FLOATS)
def test_another_order_of_summing_passes_and_a_dropped_term_does_not(element):
    dtype = FLOATS[element]
    terms = torch.randn(512, 2048, generator=torch.Generator().manual_seed(0))
    terms = terms.to(torch.promote_types(dtype, torch.float32)) / 3
    expected = terms.sum(1).to(dtype)
    assert close(sum(terms.T.flip(0)).to(dtype), expected, element)
    assert not close(terms[:, 8:].sum(1).to(dtype), expected, element)
    assert not close(expected * 1.02, expected, element)


@pytest.mark.parametrize("sentinels", [1, 60])
@pytest.mark.parametrize("wrong", [-777, 1.01, float("nan"), float("inf")])
def test_sentinels_hide_nothing(sentinels, wrong):
    expected = torch.ones(64)
    expected[:sentinels] = -1e6
    result = expected.clone()
    result[-1] = wrong
    assert not close(result, expected, "f32") and not close(expected, result, "f32")


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_few_8_bit_floats_may_round_the_other_way_and_packed_ones_none(dtype):
    expected = torch.linspace(1, 8, 1000).to(dtype)

    def moved(count, steps):
        result = expected.clone().view(torch.uint8)
        result[:count] += steps
        return result

    assert close(moved(5, 1), expected, "f8E5M2")
    assert not close(moved(50, 1), expected, "f8E5M2") and not close(
        moved(1, 2), expected, "f8E5M2"
    )
    assert not close(moved(1, 1), expected, "i8") and close(moved(0, 0), expected, "i8")

import pytest

from ttsolve.ir.target import OnChipMemory, Target, threads_per_warp
from ttsolve.ir.text.parser import parse_modules
from ttsolve.solver.machine.gpu import known_gpus


def function_in(attrs):
    text = f"module attributes {{{attrs}}} {{\n  tt.func @k() {{\n    tt.return\n  }}\n}}"
    return parse_modules(text)[0].functions[0].op


@pytest.mark.parametrize(
    ("text", "vendor", "capability", "warp_size"),
    [
        ("cuda:90", "NVIDIA", 90, 32),
        ("hip:gfx942", "AMD", 0, 64),
        ("hip:gfx1100", "AMD", 0, 32),
        ("xpu", "xpu", 0, 32),
    ],
)
def test_a_target_is_read_from_its_module_and_prints_as_written(
    text, vendor, capability, warp_size
):
    target = Target.of(function_in(f'ttg.target = "{text}"'))
    assert (target.vendor, target.capability, target.warp_size) == (vendor, capability, warp_size)
    assert (str(target), target.is_nvidia) == (text, vendor == "NVIDIA")


def test_what_the_module_says_wins():
    op = function_in('ttg.target = "hip:gfx1100", "ttg.threads-per-warp" = 64 : i32')
    assert Target.of(op, "cuda:90") == Target("hip", "gfx1100", 64)
    assert threads_per_warp(op) == 64


def test_a_module_may_name_no_target():
    op = function_in('"ttg.num-warps" = 4 : i32')
    assert (Target.of(op), Target.of(op, "cuda:80")) == (None, Target.cuda(80))
    assert threads_per_warp(op) == 32


def test_the_limits_are_those_of_the_gpu_models():
    for gpu in known_gpus():
        limits = OnChipMemory(gpu.shared_per_block, gpu.tmem_columns)
        assert Target.cuda(gpu.capability).limits == limits, gpu.name
    assert Target.parse("hip:gfx942").limits == OnChipMemory(65536)
    assert Target.parse("xpu").limits is None

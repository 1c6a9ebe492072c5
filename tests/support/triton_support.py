"""Compile with the real Triton, for a GPU that need not be there."""

import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.append(str(EXAMPLES))

GEMM_SIGNATURE = dict.fromkeys(("a_ptr", "b_ptr", "c_ptr"), "*fp16") | dict.fromkeys(
    "MNK", "i32:16"
)


def compile_gemm(num_stages=4, tile=(64, 16, 16), capability=90, function=None):
    import kernels
    import triton
    from triton.backends.compiler import GPUTarget

    from ttsolve.compiler.frontend import source_of

    constexprs = dict(zip(("BM", "BN", "BK"), tile, strict=True))
    source = source_of(function or kernels.gemm, GEMM_SIGNATURE, constexprs)
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": num_stages})


class AbsentGpu:
    """Enough of a driver for a JIT function to compile. Nothing can be launched."""

    def __init__(self):
        from triton.compiler import compiler

        self.utils = self
        if hasattr(compiler, "max_shared_mem"):  # it remembers another test's driver
            compiler.max_shared_mem.cache_clear()

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 90, 32)

    def get_device_properties(self, device):
        return {"max_shared_mem": 1024}

    def launcher_cls(self, source, metadata):
        return None

    def get_benchmarker(self):
        return None

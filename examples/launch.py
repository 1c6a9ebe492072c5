"""A gated GEMM whose four stages need more shared memory than an H100 or H200 has.

    python examples/launch.py                   raises OutOfResources
    ttsolve run --apply examples/launch.py      runs

Without PyTorch and a GPU, the kernel is only compiled, for an H200.
"""

from importlib.util import find_spec

from kernels import gated_gemm
from regenerate import EXAMPLES, compile_example

EXAMPLE = EXAMPLES["gated_gemm"]
SIZE = 2048


def has_gpu():
    return find_spec("torch") is not None and __import__("torch").cuda.is_available()


def launch():
    import torch

    x, gate, up, y = (torch.randn(SIZE, SIZE, device="cuda").half() / 8 for _ in range(4))
    tile = EXAMPLE.constexprs
    kernel = gated_gemm[SIZE // tile["BM"], SIZE // tile["BN"]](
        *(x, gate, up, y, SIZE, SIZE, SIZE),
        **tile,
        num_warps=EXAMPLE.num_warps,
        num_stages=EXAMPLE.num_stages,
    )
    expected = torch.nn.functional.silu(x @ gate) * (x @ up)
    torch.testing.assert_close(y, expected, rtol=1e-2, atol=1e-2)
    print("the result matches PyTorch's")
    return kernel


if __name__ == "__main__":
    kernel = launch() if has_gpu() else compile_example(EXAMPLE)
    print(f"{kernel.name} takes {kernel.metadata.shared:,} bytes of shared memory")

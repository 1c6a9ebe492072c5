"""The kernel of written/plan.json. A change to its code makes that plan stale."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

SIGNATURE = dict.fromkeys("abc", "*fp16") | {"steps": "i32"}
PLAIN_BYTES = 4 * (64 * 16 + 16 * 16) * 2


@triton.jit
def product(a, b, c, steps, M: tl.constexpr):
    rows, columns = tl.arange(0, M)[:, None] * 16, tl.arange(0, 16)
    total = tl.zeros((M, 16), tl.float32)
    for step in range(steps):
        left = tl.load(a + step * M * 16 + rows + columns[None, :])
        right = tl.load(b + step * 256 + columns[:, None] * 16 + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows + columns[None, :], total.to(tl.float16))


def compiled(num_stages=4):
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(3)}
    source = triton.compiler.ASTSource(product, SIGNATURE | {"M": "constexpr"}, {"M": 64}, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_stages": num_stages})


if __name__ == "__main__":
    compiled()

"""The product of kernels.tile in Triton, for sizes that the tiles divide."""

import triton
import triton.language as tl


@triton.jit
def gemm(a, b, c, N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, SALT: tl.constexpr):
    """A new SALT makes Triton compile afresh."""
    rows = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    columns = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    sums = tl.zeros((BM, BN), tl.float32)
    for step in range(K // 64):
        depth = step * 64 + tl.arange(0, 64)
        sums = tl.dot(tl.load(a + rows * K + depth[None, :]), tl.load(b + columns * K + depth[:, None]), sums)
    tl.store(c + rows * N + columns, sums.to(tl.bfloat16))

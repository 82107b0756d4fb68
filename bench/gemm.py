"""Matrix products, against cuBLAS."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom

from .harness import Case, Setting

#: M, N and K: a large square, the two products of a FLUX single block, and one on FLUX's text tokens.
SHAPES = [(8192, 8192, 8192), (4608, 21504, 3072), (4608, 3072, 15360), (512, 3072, 3072)]
#: The most that rounding an exact result to bf16 can cost.
ERROR_LIMIT = 2**-8


def product_case(
    setting: Setting,
    x: Tensor,
    weight: Tensor,
    ours: Callable[[], Tensor],
    peers: dict[str, Callable[[], Tensor]],
    epilogue: Callable[[Tensor], Tensor] = lambda sums: sums,
) -> Case:
    (m, k), n = x.shape, len(weight)
    rows = setting.sample(m)
    expected = epilogue(x.float()[rows].double() @ weight.double().T)
    return Case(
        f"{m}×{n}×{k}",
        ours,
        peers,
        expected,
        lambda y: y.flatten(0, -2)[rows],
        ERROR_LIMIT,
        operations=2 * m * n * k,
        bytes_moved=x.nbytes + weight.nbytes + 2 * m * n,
        operand_bits=min(16, 8 * x.element_size()),
    )


def operands(setting: Setting) -> Iterator[tuple[Tensor, Tensor]]:
    for m, n, k in SHAPES if setting.is_real else [(24, 48, 64)]:
        yield setting.gaussian(m, k), setting.gaussian(n, k)


def plain_case(setting: Setting, x: Tensor, weight: Tensor) -> Case:
    ours, peer = partial(warploom.linear, x, weight), partial(F.linear, x, weight)
    return product_case(setting, x.flatten(0, -2), weight, ours, {"cuBLAS": peer})


def gelu_case(setting: Setting, x: Tensor, weight: Tensor) -> Case:
    # Sums near 1 fall on the curved part of GELU.
    weight, bias = weight * x.shape[1] ** -0.5, setting.gaussian(len(weight))
    ours = partial(warploom.linear, x, weight, bias, activation="gelu_tanh")
    peers = {"cuBLASLt, fused": lambda: torch._addmm_activation(bias, x, weight.T, use_gelu=True)}
    return product_case(setting, x, weight, ours, peers, lambda sums: F.gelu(sums + bias, approximate="tanh"))


def fp8_case(setting: Setting, x: Tensor, weight: Tensor) -> Case:
    first, second = (torch.tensor(scale, device=setting.device) for scale in (0.5, 0.25))
    x, weight = x.to(torch.float8_e4m3fn), weight.to(torch.float8_e4m3fn)
    ours = partial(warploom.linear, x, weight, x_scale=first, weight_scale=second, out_dtype=setting.dtype)
    peer = partial(torch._scaled_mm, x, weight.T, first, second, out_dtype=setting.dtype, use_fast_accum=False)
    return product_case(setting, x, weight, ours, {"cuBLASLt": peer}, lambda sums: sums * first * second)


def plain(setting: Setting) -> Iterator[Case]:
    """bf16 GEMM"""
    return (plain_case(setting, *pair) for pair in operands(setting))


def with_gelu(setting: Setting) -> Iterator[Case]:
    """bf16 GEMM with bias and GELU"""
    return (gelu_case(setting, *pair) for pair in operands(setting))


def fp8(setting: Setting) -> Iterator[Case]:
    """fp8 GEMM, sums promoted to f32"""
    return (fp8_case(setting, *pair) for pair in operands(setting))

"""Matrix products. A shape is M, N and K."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom

from .. import gemm, products
from ..harness import Case, Setting
from .table import Shapes, swept

#: Those that every product gets.
COMMON: Shapes = {
    "SDXL, f16": (2048, 10240, 1280),
    "SDXL, on text": (154, 1280, 2048),
    "SD3": (8858, 1536, 6144),
    "Qwen-Image": (6889, 12288, 3072),
    "Wan 1.3B": (32760, 1536, 1536),
    "a few rows": (16, 3072, 12288),
    "tiny": (64, 64, 64),
}
MORE: Shapes = {
    "SD 1.5, f16": (8192, 320, 320),
    "SDXL, second level": (2048, 1280, 1280),
    "Wan 14B": (32760, 5120, 5120),
    "T5": (256, 4096, 10240),
    "last layer": (4096, 64, 3072),
    "modulation": (1, 18432, 3072),
    "ten times": (46080, 3072, 3072),
}
ODD: Shapes = {"odd": (1001, 1003, 1000), "odd, no row aligned": (1001, 1003, 1005)}


def on_gaussians(make: Callable[[Setting, Tensor, Tensor], Case]) -> Callable[..., Case]:
    return lambda setting, m, n, k: make(setting, setting.gaussian(m, k), setting.gaussian(n, k))


def packed_case(setting: Setting, m: int, n: int, k: int) -> Case:
    """The picture's tokens of a batch of two, out of a wider tensor."""
    return gemm.plain_case(setting, setting.gaussian(2, m + 77, 3 * k)[:, 77:, k : 2 * k], setting.gaussian(n, k))


def gated_case(setting: Setting, x: Tensor, weight: Tensor) -> Case:
    bias, gate, residual = (setting.gaussian(*rows, len(weight)) for rows in [(), (), (len(x),)])
    residual[:] = residual[0].clone()
    ours = partial(warploom.linear, x, weight, bias, gate=gate, residual=residual)
    peers = {"cuBLAS, then `addcmul`": lambda: torch.addcmul(residual, gate, F.linear(x, weight, bias))}
    return gemm.product_case(setting, x, weight, ours, peers, lambda sums: residual[0] + gate * (sums + bias))


def swiglu_case(setting: Setting, x: Tensor, weight: Tensor) -> Case:
    def swiglu(sums: Tensor) -> Tensor:
        return F.silu(sums[:, : len(weight) // 2]) * sums[:, len(weight) // 2 :]

    weight = weight * x.shape[1] ** -0.5
    ours = partial(warploom.linear, x, weight, activation="swiglu")
    peers = {"cuBLAS, then SiLU and a product": lambda: swiglu(F.linear(x, weight))}
    return gemm.product_case(setting, x, weight, ours, peers, swiglu)


def plain(setting: Setting) -> Iterator[Case]:
    """16-bit GEMM, untuned shapes"""
    yield from swept(setting, COMMON | MORE | ODD, on_gaussians(gemm.plain_case))
    yield from swept(setting, {"SD3": (4096, 1536, 1536), "tiny": (8, 64, 64)}, packed_case, "packed")


def fused(setting: Setting) -> Iterator[Case]:
    """GEMM with an epilogue, untuned shapes"""
    for kind, make in {"GELU": gemm.gelu_case, "gated residual": gated_case, "SwiGLU": swiglu_case}.items():
        yield from swept(setting, COMMON, on_gaussians(make), kind)


def fp8(setting: Setting) -> Iterator[Case]:
    """fp8 GEMM, untuned shapes"""
    return swept(setting, COMMON | MORE, on_gaussians(gemm.fp8_case))


def quantized_weights(setting: Setting) -> Iterator[Case]:
    """AWQ and INT8 linear layers, untuned shapes"""
    yield from swept(setting, COMMON, products.awq, "AWQ")
    yield from swept(setting, COMMON, products.int8_case, "INT8")


def quantized_operands(setting: Setting) -> Iterator[Case]:
    """SVDQuant, NVFP4 and MXFP8 GEMMs, untuned shapes"""
    padded: Shapes = {name.removesuffix(", f16"): (-(-m // 32) * 32, n, k) for name, (m, n, k) in COMMON.items()}
    yield from swept(setting, padded, products.svdquant_case, "SVDQuant")
    yield from swept(setting, padded, products.block_scaled_cases)

"""Products of quantized operands, on the shapes of FLUX's layers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom

from .gemm import SHAPES, product_case
from .harness import Case, Setting

OUTPUTS, INPUTS, GROUP, RANK = 12288, 3072, 64, 32
#: Of 8-bit codes for Gaussian rows.
INT8_ERROR_LIMIT = 0.012


def kitchen(name: str, *arguments: object) -> Any:
    return getattr(import_module("comfy_kitchen"), name)(*arguments)


def sizes(setting: Setting, rows: int, outputs: int = OUTPUTS, inputs: int = INPUTS) -> tuple[int, int, int]:
    return setting.size(rows, 16), setting.size(outputs, 32), setting.size(inputs, 128)


def random_bytes(setting: Setting, *shape: int) -> Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8, device=setting.device)


def nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4 & 15], -1).flatten(1).float()


def by_columns(scales: Tensor) -> Tensor:
    return scales.T.float().repeat_interleave(GROUP, 1)


def int4_values(packed: Tensor, scales: Tensor) -> Tensor:
    return ((nibbles(packed) + 8) % 16 - 8) * by_columns(scales)


def svdquant_case(setting: Setting, *shape: int) -> Case:
    m, n, k = sizes(setting, *shape)
    smooth, up = torch.ones(k, dtype=setting.dtype, device=setting.device), setting.gaussian(n, RANK)
    act, ascales, down = warploom.quantize_svdquant_w4a4(setting.gaussian(m, k), smooth, setting.gaussian(k, RANK), 16)
    operands = act, random_bytes(setting, n, k // 2), ascales, setting.gaussian(k // GROUP, n), down, up

    def values(packed: Tensor, scales: Tensor, lora: Tensor) -> Tensor:
        return torch.cat([int4_values(packed, scales), lora], 1)

    ours = partial(warploom.scaled_mm_svdquant_w4a4, *operands)
    peers: dict[str, Callable[[], Tensor]] = {"Comfy Kitchen": partial(kitchen, "scaled_mm_svdquant_w4a4", *operands)}
    case = product_case(setting, values(*operands[::2]), values(*operands[1::2]), ours, peers)
    return replace(case, workload=f"{m}×{n}×{k}", bytes_moved=(m + n) * k / 2 + 2 * m * n)


def svdquant(setting: Setting) -> Iterator[Case]:
    """SVDQuant's 4-bit GEMM, with a branch of rank 32"""
    yield svdquant_case(setting, 4608)


def awq(setting: Setting, *shape: int) -> Case:
    m, n, k = sizes(setting, *shape)
    x, codes = setting.gaussian(m, k), random_bytes(setting, n, k // 2)
    scales, zeros = setting.gaussian(k // GROUP, n), setting.gaussian(k // GROUP, n)
    weight = (nibbles(codes) - 8) * by_columns(scales) + by_columns(zeros)
    peers: dict[str, Callable[[], Tensor]] = {
        "cuBLAS, bf16": partial(F.linear, x, weight.to(x.dtype)),
        "Comfy Kitchen": partial(kitchen, "gemv_awq_w4a16", x, codes, scales, zeros),
    }
    case = product_case(setting, x, weight, partial(warploom.gemv_awq_w4a16, x, codes, scales, zeros), peers)
    return replace(case, bytes_moved=x.nbytes + codes.nbytes + 2 * scales.nbytes + 2 * m * n)


def awq_few_rows(setting: Setting) -> Iterator[Case]:
    """AWQ's 4-bit weights on a few rows"""
    return (awq(setting, rows) for rows in (1, 16))


def awq_many_rows(setting: Setting) -> Iterator[Case]:
    """AWQ's 4-bit weights on many rows"""
    return (awq(setting, rows) for rows in (256, 4608))


def awq_other_shapes(setting: Setting) -> Iterator[Case]:
    """AWQ's 4-bit weights on narrow and odd shapes"""
    return (awq(setting, *shape) for shape in [(1, 3072, 12288), (77, 3072, 3072), (1001, 5000, 3136)])


def block_scaled_cases(setting: Setting, *shape: int) -> Iterator[Case]:
    one, (m, n, k) = torch.ones((), device=setting.device), sizes(setting, *shape)

    def dequantized(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
        return F.linear(kitchen("dequantize_nvfp4", a, one, a_scales), kitchen("dequantize_nvfp4", b, one, b_scales))

    pair = setting.gaussian(m, k), setting.gaussian(n, k)
    (a, a_scales), (b, b_scales) = fp4 = [warploom.quantize_nvfp4(operand, one) for operand in pair]
    # Comfy Kitchen has no kernel that dequantizes MXFP8, so this stands in there too.
    peers: dict[str, Callable[[], Tensor]] = {
        "NVFP4 dequantized, then cuBLAS": partial(dequantized, a, a_scales, b, b_scales)
    }
    x, weight = (warploom.dequantize_nvfp4(codes, one, scales) for codes, scales in fp4)
    case = product_case(
        setting, x, weight, partial(warploom.scaled_mm_nvfp4, a, b, one, one, a_scales, b_scales), peers
    )
    yield replace(case, workload=f"NVFP4 {m}×{n}×{k}", bytes_moved=a.nbytes + b.nbytes + 2 * m * n)

    (a, a_scales), (b, b_scales) = fp8 = [warploom.quantize_mxfp8(operand) for operand in (x, weight)]
    x, weight = (warploom.dequantize_mxfp8(*operand) for operand in fp8)
    case = product_case(setting, x, weight, partial(warploom.scaled_mm_mxfp8, a, b, a_scales, b_scales), peers)
    yield replace(case, workload=f"MXFP8 {m}×{n}×{k}", bytes_moved=a.nbytes + b.nbytes + 2 * m * n)


def block_scaled(setting: Setting) -> Iterator[Case]:
    """NVFP4 and MXFP8 GEMMs"""
    return (case for rows in (256, 4608) for case in block_scaled_cases(setting, rows))


def int8_case(setting: Setting, *shape: int) -> Case:
    m, n, k = sizes(setting, *shape)
    x, weight, bias = setting.gaussian(m, k), random_bytes(setting, n, k), setting.gaussian(n)
    operands = x, weight, torch.ones((), device=setting.device), bias, x.dtype
    peers: dict[str, Callable[[], Tensor]] = {"Comfy Kitchen": partial(kitchen, "int8_linear", *operands)}
    case = product_case(setting, x, weight, partial(warploom.int8_linear, *operands), peers, lambda sums: sums + bias)
    return replace(case, error_limit=INT8_ERROR_LIMIT, operand_bits=8)


def int8(setting: Setting) -> Iterator[Case]:
    """INT8 linear layer, quantizing included"""
    return (int8_case(setting, *shape) for shape in SHAPES[:3])


def int8_other_shapes(setting: Setting) -> Iterator[Case]:
    """INT8 linear layer on small and odd shapes"""
    return (int8_case(setting, *shape) for shape in [(1, 3072, 12288), (512, 3072, 3072), (1001, 5000, 3136)])


def int8_rotated(setting: Setting) -> Iterator[Case]:
    """INT8 linear layer with an activation and a Hadamard rotation"""
    quarter = (1 - 2 * torch.eye(4, device=setting.device).flip(0)) / 2
    rotation = torch.kron(torch.kron(quarter, quarter), torch.kron(quarter, quarter))
    activations: list[tuple[str, int, Callable[[Tensor], Tensor]]] = [
        ("rms_norm", 3072, lambda x: F.rms_norm(x, x.shape[1:], eps=0)),
        ("gelu_tanh", 12288, partial(F.gelu, approximate="tanh")),
        ("swiglu", 8192, lambda x: F.silu(x.chunk(2, 1)[0]) * x.chunk(2, 1)[1]),
    ]
    for name, inputs, activation in activations:
        (m, n, _), k = sizes(setting, 4608, 3072), setting.size(inputs, len(rotation))
        x, weight = setting.gaussian(m, 2 * k if name == "swiglu" else k), random_bytes(setting, n, k)
        one, gain = torch.ones((), device=setting.device), x.new_ones(k) if name == "rms_norm" else None
        operands = x, weight, one, None, torch.bfloat16, True, len(rotation), name, gain
        rotated = (activation(x.float()).unflatten(1, (-1, len(rotation))) @ rotation).flatten(1)
        peers: dict[str, Callable[[], Tensor]] = {"Comfy Kitchen": partial(kitchen, "int8_linear", *operands)}
        case = product_case(setting, rotated, weight, partial(warploom.int8_linear, *operands), peers)
        yield replace(case, workload=f"`{name}`, {case.workload}", error_limit=INT8_ERROR_LIMIT)

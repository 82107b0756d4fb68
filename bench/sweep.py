"""Shapes of other models, odd lengths and tiny calls. No variant was chosen for them, and none has a tuning result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F

import warploom

from . import low_bit
from .attention import dense_case, reference
from .gemm import product_case
from .harness import Case, Setting

Shapes = dict[str, tuple[int, ...]]

#: Batch, heads, queries, keys and head size.
ATTENTION: Shapes = {
    "SD 1.5": (2, 8, 4096, 4096, 40),
    "SD 1.5, second level": (2, 8, 1024, 1024, 80),
    "SDXL": (2, 20, 1024, 1024, 64),
    "SDXL, on text": (2, 10, 4096, 77, 64),
    "SD3": (2, 24, 4429, 4429, 64),
    "Qwen-Image": (1, 24, 6913, 6913, 128),
    "Wan 1.3B": (1, 12, 32760, 32760, 128),
    "HunyuanVideo, a short clip": (1, 24, 14656, 14656, 128),
    "tiny": (1, 4, 100, 100, 128),
}
#: M, N and K.
PRODUCTS: Shapes = {
    "SDXL": (2048, 10240, 1280),
    "SDXL, on text": (154, 1280, 2048),
    "SD3": (8858, 1536, 6144),
    "Qwen-Image": (6889, 12288, 3072),
    "Wan 14B": (32760, 5120, 5120),
    "Wan 1.3B": (32760, 1536, 1536),
    "modulation": (1, 18432, 3072),
    "a few rows": (16, 3072, 12288),
    "tiny": (64, 64, 64),
}


def some(setting: Setting, shapes: Shapes) -> Iterator[tuple[str, tuple[int, ...]]]:
    return ((model, shape) for model, shape in shapes.items() if setting.is_real or model == "tiny")


def named(model: str, case: Case) -> Case:
    return replace(case, workload=f"{model}: {case.workload}")


def products(setting: Setting) -> Iterator[Case]:
    """bf16 GEMM, untuned shapes"""
    for model, (m, n, k) in some(setting, PRODUCTS):
        x, weight = setting.gaussian(m, k), setting.gaussian(n, k)
        ours, peer = partial(warploom.linear, x, weight), partial(F.linear, x, weight)
        yield named(model, product_case(setting, x, weight, ours, {"cuBLAS": peer}))


def exact_attention(setting: Setting) -> Iterator[Case]:
    """bf16 attention, untuned shapes"""
    for model, (batch, heads, queries, keys, size) in some(setting, ATTENTION):
        yield named(model, dense_case(setting, batch, heads, queries, keys, size, causal=False))


def int8_attention(setting: Setting) -> Iterator[Case]:
    """8-bit attention, untuned shapes"""
    for model, (batch, heads, queries, keys, size) in some(setting, ATTENTION):
        q, k, v = (setting.gaussian(batch, length, heads, size).transpose(1, 2) for length in (queries, keys, keys))
        yield Case(
            f"{model}: B{batch} H{heads} {queries}×{keys} D{size}",
            partial(warploom.int8_attention, q, k, v),
            {"Comfy Kitchen": partial(low_bit.kitchen, q, k, v)},
            *reference(setting, q, k, v, lambda *_: torch.ones((), dtype=torch.bool, device=setting.device)),
            error_limit=0.03,
            operations=4 * q.numel() * keys,
        )

"""Attention of every kind. A shape is the batch, heads, queries, keys and head size, unless noted."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warploom

from .. import attention, low_bit
from ..draft import case as draft_case
from ..harness import Case, Setting
from ..routed import SIZE, routed_case, spike
from .table import Shapes, swept

DENSE: Shapes = {
    "SD 1.5, f16": (2, 8, 4096, 4096, 40),
    "SD 1.5, second level": (2, 8, 1024, 1024, 80),
    "SD 1.5, third level": (2, 8, 256, 256, 160),
    "SDXL, f16": (2, 20, 1024, 1024, 64),
    "SDXL, on text": (2, 10, 4096, 77, 64),
    "SD3": (2, 24, 4429, 4429, 64),
    "Qwen-Image": (1, 24, 6913, 6913, 128),
    "Wan 1.3B": (1, 12, 32760, 32760, 128),
    "HunyuanVideo, a short clip": (1, 24, 14656, 14656, 128),
    "wide heads": (1, 8, 4096, 4096, 256),
    "across frames": (1024, 8, 16, 16, 64),
    "few queries": (1, 16, 64, 16384, 128),
    "ten times": (1, 4, 46080, 46080, 128),
    "tiny": (1, 4, 100, 100, 128),
}
MASKED: Shapes = {
    "T5": (2, 64, 512, 512, 64),
    "SDXL, on text, f16": (2, 10, 4096, 77, 64),
    "Qwen-Image": (2, 24, 4173, 4173, 128),
    "tiny": (1, 4, 100, 100, 128),
}
CAUSAL: Shapes = {
    "CLIP, f16": (2, 20, 77, 77, 64),
    "a prompt": (1, 28, 1100, 1100, 128),
    "a batch": (8, 16, 2048, 2048, 64),
    "long": (1, 8, 20001, 20001, 128),
    "tiny": (1, 4, 100, 100, 128),
}
#: The batch, heads and tokens.
ROUTED: Shapes = {
    "a small picture": (1, 24, 1536),
    "Qwen-Image": (2, 24, 6913),
    "Wan 1.3B": (1, 12, 32760),
    "HunyuanVideo": (1, 3, 119056),
    "ten times": (1, 1, 377750),
    "tiny": (1, 1, 270),
}
#: Heads, frames, height, width and the tokens of the prefix.
VIDEOS: Shapes = {
    "a short clip": (24, 9, 30, 52, 256),
    "Wan 1.3B": (12, 21, 30, 52, 0),
    "HunyuanVideo": (3, 33, 45, 80, 256),
    "tiny": (1, 2, 7, 16, 5),
}
#: The size of a block, heads, tokens and head size.
SPARSE: Shapes = {"SD3, f16": (64, 48, 4429, 64), "Wan 1.3B": (128, 12, 32760, 128), "tiny": (64, 1, 192, 128)}


def padding(q: Tensor, k: Tensor) -> Tensor:
    """Hides more of the last keys in each item of the batch."""
    keys = torch.arange(k.shape[2], device=q.device)
    return (keys < len(keys) - 13 * torch.arange(1, len(q) + 1, device=q.device)[:, None])[:, None, None]


def bias(q: Tensor, k: Tensor) -> Tensor:
    return q.new_empty(q.shape[2], k.shape[2]).normal_()


def exact_case(setting: Setting, *shape: int, mask: Callable[[Tensor, Tensor], Tensor] | None = None) -> Case:
    q, k, v = attention.by_head(setting, *shape)
    return attention.exact_case(setting, q, k, v, mask=mask(q, k) if mask else None)


def packed_case(setting: Setting, batch: int, heads: int, tokens: int, _: int, size: int) -> Case:
    """Causal, with a quarter as many heads of keys, all in one tensor."""
    packed = setting.gaussian(batch, tokens, heads + heads // 2, size).transpose(1, 2)
    q, k, v = packed.tensor_split([heads, heads + heads // 4], 1)
    return attention.exact_case(setting, q, k, v, causal=True)


def int8_case(setting: Setting, *shape: int, mask: Callable[[Tensor, Tensor], Tensor] | None = None) -> Case:
    q, k, v = attention.by_head(setting, *shape)
    made = mask(q, k) if mask else None
    return replace(
        attention.exact_case(setting, q, k, v, mask=made),
        ours=partial(warploom.int8_attention, q, k, v, attn_mask=made),
        peers={"Comfy Kitchen": partial(low_bit.kitchen, q, k, v, attn_mask=made)},
        error_limit=0.03,
        operand_bits=8,
    )


def selected_case(setting: Setting, batch: int, heads: int, tokens: int, **options: Any) -> Case:
    packed = setting.gaussian(batch, tokens, 3, heads, SIZE)
    return routed_case(setting, f"B{batch} H{heads} S{tokens}", list(packed.unbind(2)), **options)


def exact(setting: Setting) -> Iterator[Case]:
    """16-bit attention, untuned shapes"""
    return swept(setting, DENSE, exact_case)


def masked(setting: Setting) -> Iterator[Case]:
    """16-bit attention with a mask, untuned shapes"""
    yield from swept(setting, CAUSAL, packed_case, "grouped and packed")
    yield from swept(setting, MASKED, partial(exact_case, mask=padding), "padding")
    yield from swept(setting, MASKED, partial(exact_case, mask=bias), "bias")


def int8(setting: Setting) -> Iterator[Case]:
    """8-bit attention, untuned shapes"""
    yield from swept(setting, DENSE, int8_case)
    yield from swept(setting, MASKED, partial(int8_case, mask=padding), "padding")
    yield from swept(setting, MASKED, partial(int8_case, mask=bias), "bias")


def routed(setting: Setting) -> Iterator[Case]:
    """Sol and spike attention on packed views, untuned shapes"""
    yield from swept(setting, ROUTED, partial(selected_case, topk_ratio=0.05), "Sol, top-k")
    yield from swept(setting, ROUTED, partial(selected_case, tau=1.6), "Sol, tau 1.6")
    shorter = {name: shape for name, shape in ROUTED.items() if name != "ten times"}
    yield from swept(setting, shorter, partial(selected_case, ours=spike, topk_ratio=0.35, tail=False), "spike")


def draft(setting: Setting) -> Iterator[Case]:
    """Draft attention, untuned shapes"""
    return swept(setting, VIDEOS, lambda setting, *sizes: draft_case(setting, False, sizes))


def sparse(setting: Setting) -> Iterator[Case]:
    """16-bit block-sparse attention, untuned shapes"""
    return swept(setting, SPARSE, attention.sparse_case)

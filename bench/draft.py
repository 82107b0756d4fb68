"""Draft attention against Comfy Kitchen's Sol attention at the same share of blocks."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

import warploom

from .attention import reference
from .harness import Case, Setting

KEPT_SHARE = 0.2
#: Heads, frames, height, width and the tokens of the prefix.
VIDEO = (56, 37, 24, 42, 479)
#: That of 8-bit attention on Gaussian inputs, against full precision on the same route.
ERROR_LIMIT = 0.03


def kitchen(*tokens: Tensor) -> Tensor:
    """It keeps other blocks, so its time can be compared and its error cannot."""
    result: Tensor = import_module("comfy_kitchen").sol_attn(*tokens, topk_ratio=KEPT_SHARE)
    return result.transpose(1, 2)


def case(setting: Setting, is_smooth: bool, sizes: tuple[int, ...] = VIDEO) -> Case:
    heads, frames, height, width, prefix = map(setting.size, sizes, (1, 2, 7, 16, 5))
    make = setting.smooth if is_smooth else setting.gaussian
    q, k, v = (make(1, prefix + frames * height * width, heads, 128) for _ in range(3))
    shape = (frames, height, width)
    ours = partial(
        warploom.draft_attention, q, k, v, video_shape=shape, prefix_tokens=prefix, sparsity_ratio=1 - KEPT_SHARE
    )
    # One more block stands for the prefix.
    kept = torch.nn.functional.pad(ours(return_route=True)[3][0], (0, 1, 0, 1), value=1) > 0
    patches = warploom.draft_partition(height, width)
    count = max(patches) + 1
    blocks = torch.tensor([-1] * prefix + [f * count + p for f in range(frames) for p in patches], device=q.device)
    by_head = [x.transpose(1, 2) for x in (q, k, v)]
    return Case(
        f"H{q.shape[2]} {frames}×{height}×{width} + {prefix} D128, {'smooth' if is_smooth else 'Gaussian'}",
        lambda: ours().transpose(1, 2),
        {"Comfy Kitchen's Sol": partial(kitchen, q, k, v)},
        *reference(setting, by_head[0], by_head[1], by_head[2], lambda head, rows: kept[head][blocks[rows]][:, blocks]),
        ERROR_LIMIT,
        operations=4 * q.numel() * (prefix + KEPT_SHARE * (q.shape[1] - prefix)),
        operand_bits=8,
    )


def video(setting: Setting) -> Iterator[Case]:
    """Draft attention in a video model, 20% of the blocks"""
    return (case(setting, is_smooth) for is_smooth in (False, True))

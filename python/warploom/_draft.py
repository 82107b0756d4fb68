"""Draft attention: video attention over the pairs of patches that a pooled map ranks best."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._availability import is_available
from ._dispatch import run_operator

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch
    from torch import Tensor

PrefixPrecision = Literal["auto", "nvfp4", "int8", "mxfp8", "fp16"]


def draft_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    video_shape: Sequence[int],
    prefix_tokens: int = 0,
    sparsity_ratio: float = 0.8,
    query_block_size: int = 64,
    nvfp4_ratio: float = 0.0,
    int8_ratio: float = 1.0,
    mxfp8_ratio: float = 0.0,
    fp16_ratio: float = 0.0,
    prefix_kv_precision: PrefixPrecision = "auto",
    prefix_query_precision: PrefixPrecision = "auto",
    draftmap_proxy: Literal["mean", "k_tail_r1", "k_tail_r2"] = "mean",
    diag_jensen: bool = False,
    maxpool_weight: float = 0.0,
    enable_anchors: bool = False,
    smooth_k: bool = False,
    nvfp4_scales: Sequence[float] = (1.0, 1.0, 1.0),
    return_route: bool = False,
) -> Any:
    """Attention over a prefix and a video, where each head keeps a budget of pairs of blocks.

    Args:
        q: `[1, tokens, H, D]` like `k` and `v`, in float16 or bfloat16, with `D` 64 or 128. The prefix comes first.
        video_shape: Frames, height and width, in tokens.
        prefix_tokens: They see all keys, and all queries see them.
        sparsity_ratio: The share of pairs to drop, in `[0, 1)`.
        query_block_size: The most tokens in a block: 64 or 128.
        fp16_ratio: The share of the kept pairs, from the best, that keeps 16 bits. The four ratios add up to 1. A GPU
            without NVFP4 and MXFP8 runs the pairs of the other three in INT8.
        prefix_kv_precision: The class of prefix keys. `"auto"` is `"fp16"` below sm120 or if `fp16_ratio` is above 0,
            and else the least precise class in use.
        prefix_query_precision: Prefix queries run in INT8 with `"int8"`, and else keep 16 bits. `"auto"` is `"int8"`
            from sm120 on, if `int8_ratio` is above 0.
        draftmap_proxy: `"k_tail_r1"` and `"k_tail_r2"` score the one or two outlying keys of a block exactly.
        diag_jensen: Adds half the variance of a pair's logits to its mean logit.
        maxpool_weight: The share of the map that comes from each block's maxima instead of its means.
        enable_anchors: Keeps each patch's pair with itself and its neighbours in the frame, within the budget.
        smooth_k: Centres the keys before quantizing them.
        nvfp4_scales: Finite and positive. They have no effect.
        return_route: Returns `(out, block_indices, block_counts, block_classes)`, for the `R` video blocks: int32
            `[1, H, R, R]`, int32 `[1, H, R]`, and uint8 `[1, H, R, R]` with 0 dropped, 1 low, 2 middle and 3 high.
    """
    layout = (video_shape, prefix_tokens, sparsity_ratio, query_block_size)
    classes = (nvfp4_ratio, int8_ratio, mxfp8_ratio, fp16_ratio, prefix_kv_precision, prefix_query_precision)
    drafting = (draftmap_proxy, diag_jensen, maxpool_weight, enable_anchors)
    results = run_operator(
        "draft_attention", q, k, v, *layout, *classes, *drafting, smooth_k, nvfp4_scales, return_route
    )
    return tuple(results) if return_route else results[0]


def draft_attention_is_available(device: str | torch.device | None = None) -> bool:
    """Whether `draft_attention` runs on tensors of this device, which by default is the current GPU."""
    return is_available("draft_attention", "cuda" if device is None else device)


def draft_partition(height: int, width: int, query_block_size: int = 64) -> list[int]:
    """Each cell's patch, in row-major order. With `n` patches, block `f * n + p` is patch `p` of frame `f`."""
    return _native.draft_partition(height, width, query_block_size)

"""Draft attention."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch import define
from .dense import HEADS


def fake_draft_attention(q: Tensor, k: Tensor, v: Tensor, video_shape: list[int], *options: Any) -> list[Tensor]:
    (frames, height, width), block_size, return_route = video_shape, options[2], options[-1]
    blocks = frames * ((height * width + block_size - 1) // block_size)
    pairs = (1, q.shape[2], blocks, blocks)
    route = [(pairs, torch.int32), (pairs[:3], torch.int32), (pairs, torch.uint8)] if return_route else []
    return [q.new_empty(q.shape), *(q.new_empty(shape, dtype=dtype) for shape, dtype in route)]


define(
    "draft_attention",
    f"({HEADS}, SymInt[3] video_shape, SymInt prefix_tokens, float sparsity_ratio, int query_block_size,"
    " float nvfp4_ratio, float int8_ratio, float mxfp8_ratio, float fp16_ratio, str prefix_kv_precision,"
    " str prefix_query_precision, str draftmap_proxy, bool diag_jensen, float maxpool_weight, bool enable_anchors,"
    " bool smooth_k, float[] nvfp4_scales, bool return_route) -> Tensor[]",
    _native.draft_attention,
    fake_draft_attention,
)

"""8-bit attention."""

import torch
from torch import Tensor

from .. import _native
from .._torch import define
from .dense import HEADS, LAYOUT, fake_attention, fake_dense_attention


def fake_codes(q: Tensor, *_: object) -> Tensor:
    # Only the operator knows how it lays them out.
    return q.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.uint8)


def fake_from_codes(codes: Tensor, dtype: torch.dtype, q: list[int], k: list[int], v: list[int], _: object) -> Tensor:
    return codes.new_empty((*q[:-1], v[-1]), dtype=dtype)


define(
    "int8_attention",
    f"({HEADS}, Tensor? attn_mask=None, float? scale=None) -> Tensor",
    _native.int8_attention,
    fake_attention,
)
define(
    "prequantize_int8_attention",
    f"({HEADS}, float? scale=None, Tensor? attn_mask=None) -> Tensor",
    _native.prequantize_int8_attention,
    fake_codes,
)
define(
    "int8_attention_from_prequantized",
    "(Tensor codes, ScalarType dtype, SymInt[4] q_shape, SymInt[4] k_shape, SymInt[4] v_shape, Tensor? attn_mask=None)"
    " -> Tensor",
    _native.int8_attention_from_prequantized,
    fake_from_codes,
)
POLICY = "Tensor frame_times, SymInt[6] bounds, float[] penalty"
define(
    "temporal_int8_attention",
    f"({HEADS}, {POLICY}, float? scale=None, {LAYOUT}) -> Tensor",
    _native.temporal_int8_attention,
    fake_dense_attention,
)

"""The FLUX single-stream block."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch import define


def fake_prepare(x: Tensor, vec: Tensor, *rest: Any) -> list[Tensor]:
    (batch, tokens, channels), l1w, quantize_mlp = x.shape, rest[4], rest[-1]
    qkv = x.new_empty((batch, tokens, 3, channels))
    mlp = x.new_empty((batch, tokens, l1w.shape[0] - 3 * channels), dtype=l1w.dtype if quantize_mlp else x.dtype)
    gate = x.new_empty((batch, vec.shape[1] if vec.ndim == 3 else 1, channels))
    return [qkv, mlp, gate, *([x.new_empty((batch, tokens), dtype=torch.float32)] if quantize_mlp else [])]


def fake_block(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


OPTIONS = "bool? fp8_activations, SymInt[]? modulation_dims"
PREPARE = (
    "Tensor x, Tensor vec, Tensor? pe, Tensor mod_w, Tensor? mod_w_scale, Tensor mod_b, Tensor l1w, Tensor? l1w_scale,"
    f" Tensor l1b, Tensor q_norm_w, Tensor k_norm_w, float eps, {OPTIONS}"
)
LINEAR2 = "Tensor l2w, Tensor? l2w_scale, Tensor l2b"
define("ssb_prepare", f"({PREPARE}, bool quantize_mlp) -> Tensor[]", _native.ssb_prepare, fake_prepare)
define(
    "ssb_finish",
    f"(Tensor x, Tensor attn, Tensor mlp, Tensor? mlp_scales, Tensor gate, {LINEAR2}, {OPTIONS}) -> Tensor",
    _native.ssb_finish,
    fake_block,
)
define(
    "flux_single_block",
    f"({PREPARE}, {LINEAR2}, Tensor? attn_mask, str precision) -> Tensor",
    _native.flux_single_block,
    fake_block,
)

"""`linear`, and attention over all keys or over given lists."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch import define


def fake_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, *rest: Any) -> Tensor:
    gate, residual, _, _, out_dtype = rest
    typed = [x] if x.element_size() == 2 else [addend for addend in (residual, gate, bias) if addend is not None]
    columns = weight.shape[0] // (2 if activation == "swiglu" else 1)
    return x.new_empty((*x.shape[:-1], columns), dtype=out_dtype or (typed[0].dtype if typed else torch.bfloat16))


def fake_attention(q: Tensor, k: Tensor, v: Tensor, *_: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


def fake_dense_attention(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> Tensor:
    tokens_first = rest[-1]
    return fake_attention(q.transpose(1, 2) if tokens_first else q, k, v)


def fake_attention_with_lse(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    return fake_dense_attention(q, k, v, *rest), q.new_empty(q.shape[:-1], dtype=torch.float32)


HEADS = "Tensor q, Tensor k, Tensor v"
SOFTMAX = 'float? scale=None, str precision="exact"'
LAYOUT = "bool tokens_first=False"
ATTENTION = f"({HEADS}, Tensor? attn_mask=None, bool is_causal=False, {SOFTMAX}, {LAYOUT})"
LINEAR = (
    "Tensor x, Tensor weight, Tensor? bias=None, str? activation=None, Tensor? gate=None, Tensor? residual=None,"
    " Tensor? x_scale=None, Tensor? weight_scale=None, ScalarType? out_dtype=None"
)
define("linear", f"({LINEAR}) -> Tensor", _native.linear, fake_linear)
define("linear_out", f"(Tensor(a!) out, {LINEAR}) -> ()", _native.linear_out, lambda *_: None)
define("attention", f"{ATTENTION} -> Tensor", _native.attention, fake_dense_attention)
define("attention_with_lse", f"{ATTENTION} -> (Tensor, Tensor)", _native.attention_with_lse, fake_attention_with_lse)
define(
    "block_sparse_attention",
    f"({HEADS}, Tensor block_indices, Tensor block_counts, int[2] block_size=[64, 64], {SOFTMAX}, {LAYOUT}) -> Tensor",
    _native.block_sparse_attention,
    fake_dense_attention,
)

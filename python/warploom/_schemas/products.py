"""Products of quantized operands."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch import define


def fake_scaled(a: Tensor, b: Tensor, out_dtype: torch.dtype | None) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[0]), dtype=out_dtype or torch.bfloat16)


def fake_quantize_svdquant(x: Tensor, _: Tensor, lora_down: Tensor, pad_size: int, *rest: Any) -> tuple[Tensor, ...]:
    rows, k = (x.shape[0] + pad_size - 1) // pad_size * pad_size, x.shape[1]
    codes = x.new_empty((rows, k // 2), dtype=torch.int8)
    return codes, x.new_empty((k // 64, rows)), x.new_empty((rows, lora_down.shape[1]))


def fake_svdquant(act: Tensor, wgt: Tensor, *rest: Any) -> Tensor:
    lora_up: Tensor = rest[3]
    return lora_up.new_empty((act.shape[0], wgt.shape[0] * (128 if wgt.dim() == 4 else 1)))


def fake_int8_linear(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    out_dtype = rest[2]
    return x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=out_dtype or torch.bfloat16)


BLOCK_SCALED = "Tensor block_scale_a, Tensor block_scale_b, Tensor? bias=None, ScalarType? out_dtype=None"
define(
    "scaled_mm_nvfp4",
    f"(Tensor a, Tensor b, Tensor tensor_scale_a, Tensor tensor_scale_b, {BLOCK_SCALED}, Tensor? alpha=None) -> Tensor",
    _native.scaled_mm_nvfp4,
    lambda a, b, *rest: fake_scaled(a, b, rest[-2]),
)
define(
    "scaled_mm_mxfp8",
    f"(Tensor a, Tensor b, {BLOCK_SCALED}) -> Tensor",
    _native.scaled_mm_mxfp8,
    lambda a, b, *rest: fake_scaled(a, b, rest[-1]),
)
define(
    "quantize_svdquant_w4a4",
    "(Tensor x, Tensor smooth, Tensor lora_down, int pad_size=256, bool act_unsigned=False, Tensor? lora_x=None)"
    " -> (Tensor, Tensor, Tensor)",
    _native.quantize_svdquant_w4a4,
    fake_quantize_svdquant,
)
define(
    "scaled_mm_svdquant_w4a4",
    "(Tensor act, Tensor wgt, Tensor ascales, Tensor wscales, Tensor lora_act_in, Tensor lora_up, Tensor? bias=None,"
    " bool act_unsigned=False) -> Tensor",
    _native.scaled_mm_svdquant_w4a4,
    fake_svdquant,
)
define(
    "gemv_awq_w4a16",
    "(Tensor x, Tensor qweight, Tensor wscales, Tensor wzeros, Tensor? bias=None, int group_size=64) -> Tensor",
    _native.gemv_awq_w4a16,
    lambda x, qweight, wscales, *_: wscales.new_empty((*x.shape[:-1], qweight.shape[0])),
)
define(
    "mm_int8",
    "(Tensor a, Tensor b) -> Tensor",
    _native.mm_int8,
    lambda a, b: a.new_empty((a.shape[0], b.shape[1]), dtype=torch.int32),
)
define(
    "int8_linear",
    "(Tensor x, Tensor weight, Tensor weight_scale, Tensor? bias=None, ScalarType? out_dtype=None, bool convrot=False,"
    " int convrot_groupsize=256, str? input_act=None, Tensor? input_act_weight=None, float input_act_eps=0.0,"
    " Tensor? residual=None, Tensor? residual_scale=None, bool weight_tiled=False) -> Tensor",
    _native.int8_linear,
    fake_int8_linear,
)

"""Products of quantized operands, under the names and signatures of Comfy Kitchen."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._dispatch import run_operator

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def scaled_mm_nvfp4(
    a: Tensor,
    b: Tensor,
    tensor_scale_a: Tensor,
    tensor_scale_b: Tensor,
    block_scale_a: Tensor,
    block_scale_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    alpha: Tensor | None = None,
) -> Tensor:
    """`a · bᵀ + bias` for operands from `quantize_nvfp4`. `alpha` replaces the product of the tensors' scales."""
    y: Tensor = run_operator(
        "scaled_mm_nvfp4", a, b, tensor_scale_a, tensor_scale_b, block_scale_a, block_scale_b, bias, out_dtype, alpha
    )
    return y


def scaled_mm_mxfp8(
    a: Tensor,
    b: Tensor,
    block_scale_a: Tensor,
    block_scale_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`a · bᵀ + bias` for operands from `quantize_mxfp8`."""
    y: Tensor = run_operator("scaled_mm_mxfp8", a, b, block_scale_a, block_scale_b, bias, out_dtype)
    return y


def quantize_svdquant_w4a4(
    x: Tensor,
    smooth: Tensor,
    lora_down: Tensor,
    pad_size: int = 256,
    act_unsigned: bool = False,
    lora_x: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The 4-bit codes and group scales of `x / smooth`, and `(lora_x or x) · lora_down`, with rows padded by zeros."""
    results: tuple[Tensor, Tensor, Tensor] = run_operator(
        "quantize_svdquant_w4a4", x, smooth, lora_down, pad_size, act_unsigned, lora_x
    )
    return results


def scaled_mm_svdquant_w4a4(
    act: Tensor,
    wgt: Tensor,
    ascales: Tensor,
    wscales: Tensor,
    lora_act_in: Tensor,
    lora_up: Tensor,
    bias: Tensor | None = None,
    act_unsigned: bool = False,
) -> Tensor:
    """`act · wgtᵀ + lora_act_in · lora_upᵀ + bias`, with the weights in the natural or the tile-packed layout."""
    y: Tensor = run_operator(
        "scaled_mm_svdquant_w4a4", act, wgt, ascales, wscales, lora_act_in, lora_up, bias, act_unsigned
    )
    return y


def gemv_awq_w4a16(
    x: Tensor, qweight: Tensor, wscales: Tensor, wzeros: Tensor, bias: Tensor | None = None, group_size: int = 64
) -> Tensor:
    """`x · weightsᵀ + bias` for any number of rows, where a weight is `(code - 8) · scale + zero`."""
    y: Tensor = run_operator("gemv_awq_w4a16", x, qweight, wscales, wzeros, bias, group_size)
    return y


def mm_int8(a: Tensor, b: Tensor) -> Tensor:
    """`a · b` in int32, exactly. It is fastest where `b` is the transpose of a contiguous matrix."""
    y: Tensor = run_operator("mm_int8", a, b)
    return y


def int8_linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    convrot: bool = False,
    convrot_groupsize: int = 256,
    input_act: str | None = None,
    input_act_weight: Tensor | None = None,
    input_act_eps: float = 0.0,
    residual: Tensor | None = None,
    residual_scale: Tensor | None = None,
    weight_tiled: bool = False,
) -> Tensor:
    """`residual + residual_scale · (x · weightᵀ · weight_scale + bias)`, with each row of `x` quantized to int8.

    Before that, `x` goes through `input_act`, and with `convrot` through a Hadamard rotation.
    """
    steps = convrot, convrot_groupsize, input_act, input_act_weight, input_act_eps
    y: Tensor = run_operator(
        "int8_linear", x, weight, weight_scale, bias, out_dtype, *steps, residual, residual_scale, weight_tiled
    )
    return y

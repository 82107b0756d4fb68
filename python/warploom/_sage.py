"""The entry points of SageAttention, over `attention`.

Their options for scale groups, accumulators and smoothing are checked and have no effect: keys are always centred and
rotated, each query has a scale of its own, and sums are kept in float32. Keywords that they do not know are ignored.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, cast

from ._dispatch import run_operator
from ._operators import Precision, attention

if TYPE_CHECKING:
    from torch import Tensor

    Results = Tensor | tuple[Tensor, Tensor]

GRANULARITIES = ("per_thread", "per_warp")
FP8_ACCUMULATORS = ("fp32", "fp32+fp32", "fp32+fp16")


def check_choice(name: str, given: str, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise ValueError(f"`{name}` is {given!r}, but must be one of {', '.join(choices)}")


def attend(
    heads: tuple[Tensor, Tensor, Tensor],
    tensor_layout: str,
    is_causal: bool,
    scale: float | None,
    return_lse: bool,
    precision: Precision,
    attn_mask: Tensor | None,
    ignored: dict[str, object],
) -> Results:
    # Our other operators take this keyword, and to ignore it would attend across heads.
    if "tokens_first" in ignored:
        raise TypeError("`tokens_first` is not for SageAttention's entry points; use `tensor_layout`, or `attention`")
    check_choice("tensor_layout", tensor_layout, ("HND", "NHD"))
    tokens_first = tensor_layout == "NHD"
    q, k, v = (tensor.transpose(1, 2) if tokens_first else tensor for tensor in heads)
    name = "attention_with_lse" if return_lse else "attention"
    results: Results = run_operator(name, q, k, v, attn_mask, bool(is_causal), scale, precision, tokens_first)
    return results


def sageattn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
    *,
    attn_mask: Tensor | None = None,
    **ignored: object,
) -> Results:
    """`attention` in `"int8"`, on `[B, H, S, D]` (`"HND"`) or `[B, S, H, D]` (`"NHD"`)."""
    return attend((q, k, v), tensor_layout, is_causal, sm_scale, return_lse, "int8", attn_mask, ignored)


def sageattn_qk_int8_pv_fp16_cuda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32",
    smooth_k: bool = True,
    smooth_v: bool = False,
    return_lse: bool = False,
    *,
    attn_mask: Tensor | None = None,
    **ignored: object,
) -> Results:
    """As `sageattn`, in `"int8-fp16"`."""
    check_choice("qk_quant_gran", qk_quant_gran, GRANULARITIES)
    check_choice("pv_accum_dtype", pv_accum_dtype, ("fp32", "fp16", "fp16+fp32"))
    return attend((q, k, v), tensor_layout, is_causal, sm_scale, return_lse, "int8-fp16", attn_mask, ignored)


def sageattn_qk_int8_pv_fp8_cuda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32+fp16",
    smooth_k: bool = True,
    smooth_v: bool = False,
    return_lse: bool = False,
    *,
    attn_mask: Tensor | None = None,
    **ignored: object,
) -> Results:
    """As `sageattn`, in `"int8-fp8"`."""
    check_choice("qk_quant_gran", qk_quant_gran, GRANULARITIES)
    check_choice("pv_accum_dtype", pv_accum_dtype, FP8_ACCUMULATORS)
    return attend((q, k, v), tensor_layout, is_causal, sm_scale, return_lse, "int8-fp8", attn_mask, ignored)


def sageattn_qk_int8_pv_fp8_cuda_sm90(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32+fp32",
    smooth_k: bool = True,
    return_lse: bool = False,
    *,
    attn_mask: Tensor | None = None,
    **ignored: object,
) -> Results:
    """As `sageattn_qk_int8_pv_fp8_cuda`, on any GPU."""
    check_choice("qk_quant_gran", qk_quant_gran, GRANULARITIES)
    check_choice("pv_accum_dtype", pv_accum_dtype, FP8_ACCUMULATORS)
    return attend((q, k, v), tensor_layout, is_causal, sm_scale, return_lse, "int8-fp8", attn_mask, ignored)


def sageattn_qk_int8_pv_fp16_triton(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    quantization_backend: str = "triton",
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    sm_scale: float | None = None,
    smooth_k: bool = True,
    return_lse: bool = False,
    **ignored: object,
) -> Results:
    """As `sageattn`, in `"int8-fp16"`, with a mask that broadcasts to `[B, H, Sq, Sk]`. It does not use Triton."""
    check_choice("quantization_backend", quantization_backend, ("triton", "cuda"))
    return attend((q, k, v), tensor_layout, is_causal, sm_scale, return_lse, "int8-fp16", attn_mask, ignored)


def sageattn_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    is_causal: bool = False,
    sm_scale: float | None = None,
    **ignored: object,
) -> Tensor:
    """`sageattn` on each of the sequences that `[tokens, H, D]` packs. It waits for the GPU, to read their bounds."""
    o = q.new_zeros((*q.shape[:-1], v.shape[-1]))
    bounds = (itertools.pairwise(starts.tolist()) for starts in (cu_seqlens_q, cu_seqlens_k))
    for queries, keys in zip(*bounds, strict=True):
        heads = (x[None, slice(*own)].transpose(1, 2) for x, own in [(q, queries), (k, keys), (v, keys)])
        o[slice(*queries)] = attention(*heads, is_causal=is_causal, scale=sm_scale, precision="int8")[0].transpose(0, 1)
    return o


def sageattn3_blackwell(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: None = None,
    is_causal: bool = False,
    per_block_mean: bool = True,
    **ignored: object,
) -> Tensor:
    """`attention` in `"nvfp4"`, which is `"int8"` before Blackwell. It takes no mask, and leaves `k` as it is."""
    if attn_mask is not None:
        raise ValueError("`attn_mask` must be None; `attention` takes a mask")
    return cast("Tensor", attend((q, k, v), "HND", is_causal, None, False, "nvfp4", None, ignored))

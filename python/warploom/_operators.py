"""The stock operators. They run on the current stream of the inputs' GPU, and by default allocate their results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

from ._dispatch import run_operator

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Activation = Literal["gelu_tanh", "gelu", "silu", "relu", "swiglu"]
Precision = Literal["exact", "int8", "int8-fp16", "int8-fp8", "nvfp4"]


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    gate: Tensor | None = None,
    residual: Tensor | None = None,
    x_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`residual + gate * activation(x_scale * weight_scale * x @ weight.T + bias)`, summed in f32 and rounded once.

    Args:
        x: `[..., K]`, in float16, bfloat16, float8_e4m3fn or float8_e5m2.
        weight: `[N, K]`, of the type of a 16-bit `x`, and fp8 for an fp8 `x`.
        bias: `[N]`, of the type of a 16-bit `x`, or else of the result.
        activation: `"swiglu"` is SiLU of the first half of the columns times the second, and so gives `N / 2`.
        gate: Broadcasts to the result, and has its type.
        residual: Broadcasts to the result, and has its type.
        x_scale: One float32, or one for each row of `x`.
        weight_scale: One float32, or one for each row of `weight`.
        out_dtype: By default the type of a 16-bit `x`; for fp8, that of `residual`, `gate` or `bias`, or bfloat16.
        out: Takes the result, and is returned. It has the result's shape, and its type is the default `out_dtype`.
            It may have any strides, but may share no memory with another argument.
    """
    if out is not None:
        run_operator("linear_out", out, x, weight, bias, activation, gate, residual, x_scale, weight_scale, out_dtype)
        return out
    y: Tensor = run_operator("linear", x, weight, bias, activation, gate, residual, x_scale, weight_scale, out_dtype)
    return y


def heads_first(q: Tensor, k: Tensor, v: Tensor, tokens_first: bool) -> tuple[Tensor, Tensor, Tensor]:
    return (q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)) if tokens_first else (q, k, v)


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    attn_mask: Tensor | None = ...,
    is_causal: bool = ...,
    scale: float | None = ...,
    precision: Precision = ...,
    return_lse: Literal[False] = ...,
    tokens_first: bool = ...,
) -> Tensor: ...
@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    attn_mask: Tensor | None = ...,
    is_causal: bool = ...,
    scale: float | None = ...,
    precision: Precision = ...,
    return_lse: Literal[True],
    tokens_first: bool = ...,
) -> tuple[Tensor, Tensor]: ...
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    precision: Precision = "exact",
    return_lse: bool = False,
    tokens_first: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`softmax(scale * q @ k.mT + attn_mask) @ v`. A query that sees no key gives zeros.

    Args:
        q: `[B, H, Sq, D]` with any strides, in float16 or bfloat16. Head sizes go up to 256.
        k: `[B, Hk, Sk, D]`, where `Hk` divides `H`.
        v: `[B, Hk, Sk, Dv]`.
        attn_mask: Broadcasts to `[B, H, Sq, Sk]`. A bool is true where a key is visible, and a float is added.
        is_causal: Query `i` sees the keys up to `i`.
        scale: `D ** -0.5` by default.
        precision: `"exact"` multiplies in the type of `q`. `"int8"` quantizes queries, keys, weights and values,
            `"int8-fp16"` only the first two, and `"int8-fp8"` the last two to e4m3. `"nvfp4"` takes all four to
            4-bit floats on Blackwell, and runs as `"int8"` elsewhere.
        return_lse: Also return each query's log-sum-exp of its scores, as float32 `[B, H, Sq]`.
        tokens_first: `q`, `k`, `v` and the result are `[B, S, H, D]`.
    """
    name = "attention_with_lse" if return_lse else "attention"
    options = attn_mask, is_causal, scale, precision, tokens_first
    results: Tensor | tuple[Tensor, Tensor] = run_operator(name, *heads_first(q, k, v, tokens_first), *options)
    return results


def block_sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block_indices: Tensor,
    block_counts: Tensor,
    *,
    block_size: tuple[int, int] = (64, 64),
    scale: float | None = None,
    precision: Precision = "exact",
    tokens_first: bool = False,
) -> Tensor:
    """As `attention`, where each block of queries sees only the blocks of keys on its list.

    Args:
        block_indices: int32 `[B, H, query blocks, most]`, in any order.
        block_counts: int32 `[B, H, query blocks]`: how many entries of each list count.
        block_size: The queries and the keys in a block: 64 or 128 each.
    """
    options = block_indices, block_counts, block_size, scale, precision, tokens_first
    o: Tensor = run_operator("block_sparse_attention", *heads_first(q, k, v, tokens_first), *options)
    return o

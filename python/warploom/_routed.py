"""Sol and spike attention, which choose among blocks of 64 tokens by their means.

With `return_route`, each also returns `block_indices` and `block_counts`, as `block_sparse_attention` takes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from ._availability import is_available
from ._dispatch import run_operator
from ._operators import heads_first

if TYPE_CHECKING:
    import torch
    from torch import Tensor

NO_BLOCKS = (0, 0)
SOL_HEAD_SIZE = 128


def one_or_several(results: Sequence[object]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def sol_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tau: float = 1.0,
    scale: float | None = None,
    sink_blocks: Sequence[int] | None = None,
    sink_q: Sequence[int] | None = None,
    key_bias: Tensor | None = None,
    topk_ratio: float = 0.0,
    tail: bool = True,
    block_len: Tensor | None = None,
    coarse_gate: Tensor | None = None,
    token_aug: int = 0,
    q_offset: int = 0,
    *,
    return_route: bool = False,
) -> Any:
    """8-bit attention to the blocks that score highly. The others count through their mean key and value.

    Args:
        q: `[B, T, H, 128]`, in float16 or bfloat16.
        k: `[B, Tk, H, 128]`, as `v` is, with `Tk >= T`.
        tau: A block is kept if its score is this many deviations above the mean.
        scale: `128 ** -0.5` by default.
        sink_blocks: The start and end of the key blocks that every query sees.
        sink_q: The start and end of the query blocks that see every key.
        key_bias: `[Tk]`, `[B, Tk]` or `[B, 1, 1, Tk]`; added, or bool. Only kept blocks get it, so use sinks.
        topk_ratio: Above 0, this share of the blocks outside `sink_blocks` is kept, and `tau` is ignored.
        tail: Whether the blocks left out count.
        block_len: int32 `[blocks]`: the live tokens at the front of each block. The rows of dead queries hold anything.
        coarse_gate: Of the shape of `q`. Times the attention of the block means, it is added to the result.
        token_aug: 0, 64, 128, 192 or 256. It has no effect.
        q_offset: The place of the first query among the keys.
        return_route: Return `(o, block_indices, block_counts)`.
    """
    sinks = [NO_BLOCKS if blocks is None else blocks for blocks in (sink_blocks, sink_q)]
    gate = None if coarse_gate is None else coarse_gate.to(q.dtype)
    rest = key_bias, topk_ratio, tail, block_len, gate, token_aug, q_offset, return_route
    return one_or_several(run_operator("sol_attn", q, k, v, tau, scale, *sinks, *rest))


def sol_attn_rows(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    tau: float = 1.0,
    thresh_type: Literal["diag", "exact"] = "diag",
    int8_qk: bool = False,
    int8_pv: bool = False,
    sink_blocks: Sequence[int] = NO_BLOCKS,
    sink_q: Sequence[int] = NO_BLOCKS,
    sink_tokens: int = 0,
    sink_start: int | None = None,
    kv_splits: int = 1,
    return_route: bool = False,
) -> Any:
    """As `sol_attn`, in 16 bits by default, where each query scores the blocks left out by itself.

    Args:
        q: `[B, T, H, 128]`, as `k` and `v` are.
        thresh_type: Whether the deviation is estimated from each channel's variance, or is that of the scores.
        int8_qk: Score the kept blocks in 8 bits.
        int8_pv: Weigh their values in 8 bits too. It needs `int8_qk`.
        sink_tokens: Every query sees the blocks that overlap this many keys from `sink_start` on.
        sink_start: By default `sink_tokens` are the last ones.
        kv_splits: 1, 2 or 4. It has no effect.
    """
    rest = int8_qk, int8_pv, sink_blocks, sink_q, sink_tokens, sink_start, kv_splits, return_route
    return one_or_several(run_operator("sol_attn_rows", q, k, v, scale, tau, thresh_type, *rest))


def spike_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    tau: float = 0.05,
    event_cap_pct: float = 0.35,
    sink_tokens: int = 0,
    precision: Literal["exact", "int8"] = "exact",
    scale: float | None = None,
    return_stats: bool = False,
    return_route: bool = False,
    tokens_first: bool = False,
) -> Any:
    """Each block of queries sees itself, and the other blocks that score highest, up to a cap.

    Args:
        q: `[B, H, T, D]`, as `k` and `v` are, in float16 or bfloat16. `D` is 64 or 128.
        tau: From 0 to 1: how far from its row's lowest score to the highest a block must be.
        event_cap_pct: The cap, as a fraction of the blocks.
        sink_tokens: Every query also sees the blocks that overlap this many keys at the front.
        scale: `D ** -0.5` by default.
        return_stats: After the result, return a dict of `kept_events_pct` and `flops_saved_pct`. They are tensors of
            one number, so that the call need not wait for the GPU.
        return_route: Return `block_indices` and `block_counts` last.
        tokens_first: `q`, `k`, `v` and the result are `[B, T, H, D]`.
    """
    options = tau, event_cap_pct, sink_tokens, precision, scale, return_stats, return_route, tokens_first
    results = run_operator("spike_attention", *heads_first(q, k, v, tokens_first), *options)
    if return_stats:
        o, stats, *route = results
        return (o, {"kept_events_pct": stats[0], "flops_saved_pct": stats[1]}, *route)
    return one_or_several(results)


def sol_attn_is_available(device: str | torch.device | None = None, head_dim: int = SOL_HEAD_SIZE) -> bool:
    """Whether `sol_attn` runs on this device, by default the current GPU, with heads of this size."""
    return head_dim == SOL_HEAD_SIZE and is_available("sol_attn", device or "cuda")


def sol_attn_rows_is_available(device: str | torch.device | None = None, head_dim: int = SOL_HEAD_SIZE) -> bool:
    """Whether `sol_attn_rows` runs on this device, by default the current GPU, with heads of this size."""
    return head_dim == SOL_HEAD_SIZE and is_available("sol_attn_rows", device or "cuda")


def spike_attention_is_available(device: str | torch.device | None = None) -> bool:
    """Whether `spike_attention` runs on this device, by default the current GPU."""
    return is_available("spike_attention", device or "cuda")

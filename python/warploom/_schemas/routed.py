"""Sol and spike attention."""

import functools

import torch
from torch import Tensor

from .. import _native
from .._torch import define
from .dense import HEADS, LAYOUT
from .low_bit import POLICY


def fake_route(q: Tensor, k: Tensor, token_axis: int) -> list[Tensor]:
    lists = (q.shape[0], q.shape[3 - token_axis], (q.shape[token_axis] + 63) // 64)
    return [q.new_empty(shape, dtype=torch.int32) for shape in [(*lists, (k.shape[token_axis] + 63) // 64), lists]]


def fake_routed(token_axis: int, q: Tensor, k: Tensor, *rest: object) -> list[Tensor]:
    return_route = rest[-1]
    return [q.new_empty(q.shape), *(fake_route(q, k, token_axis) if return_route else [])]


def fake_by_head(q: Tensor, k: Tensor, *rest: object) -> list[Tensor]:
    *rest_of_call, tokens_first = rest
    if tokens_first:
        return fake_routed(1, q.transpose(1, 2), k.transpose(1, 2), *rest_of_call)
    return fake_routed(2, q, k, *rest_of_call)


def fake_spike(q: Tensor, k: Tensor, *rest: object) -> list[Tensor]:
    (o, *route), return_stats = fake_by_head(q, k, *rest), rest[-3]
    return [o, *([q.new_empty(2, dtype=torch.float32)] if return_stats else []), *route]


SINKS = "int[] sink_blocks, int[] sink_q"
ROUTED = "bool return_route) -> Tensor[]"
BY_HEAD = f"bool return_route, {LAYOUT}) -> Tensor[]"
define(
    "sol_attn",
    f"({HEADS}, float tau, float? scale, {SINKS}, Tensor? key_bias, float topk_ratio, bool tail, Tensor? block_len,"
    f" Tensor? coarse_gate, int token_aug, SymInt q_offset, {ROUTED}",
    _native.sol_attn,
    functools.partial(fake_routed, 1),
)
define(
    "sol_attn_rows",
    f"({HEADS}, float? scale, float tau, str thresh_type, bool int8_qk, bool int8_pv, {SINKS}, SymInt sink_tokens,"
    f" SymInt? sink_start, int kv_splits, {ROUTED}",
    _native.sol_attn_rows,
    functools.partial(fake_routed, 1),
)
define(
    "temporal_sol_attn",
    f"({HEADS}, {POLICY}, float tau, int token_aug, int[] sink_q, {BY_HEAD}",
    _native.temporal_sol_attn,
    fake_by_head,
)
define(
    "spike_attention",
    f"({HEADS}, float tau, float event_cap_pct, SymInt sink_tokens, str precision, float? scale, bool return_stats,"
    f" {BY_HEAD}",
    _native.spike_attention,
    fake_spike,
)

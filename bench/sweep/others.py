"""The operators and precisions that no other row calls. One that no peer has is held against the nearest that does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warploom
from warploom import temporal_attention

from .. import gemm, low_bit, products, routed
from ..attention import by_head, exact_case
from ..harness import Case, Setting
from . import attention, blocks
from .products import COMMON
from .table import Shapes, swept

#: Heads, frames and the tokens of a frame.
CLIPS: Shapes = {"small frames": (24, 9, 240), "Wan 1.3B": (12, 10, 1560), "tiny": (1, 2, 50)}
PREFIX = 77
PRECISION_LIMITS = {"int8-fp16": 0.02, "int8-fp8": 0.05}
TABLE_ROWS = 3


def some(shapes: Shapes, *names: str) -> Shapes:
    return {name: shapes[name] for name in (*names, "tiny")}


def integer_case(setting: Setting, m: int, n: int, k: int) -> Case:
    a, b = products.random_bytes(setting, m, k), products.random_bytes(setting, n, k)
    peer = partial(products.kitchen, "mm_int8", a, b.T)
    return gemm.product_case(setting, a, b, partial(warploom.mm_int8, a, b.T), {"Comfy Kitchen": peer})


def modulation_case(setting: Setting, tokens: int, columns: int) -> Case:
    x, (scale, shift) = setting.gaussian(tokens, columns), setting.gaussian(2, TABLE_ROWS, columns)
    rows, sampled = torch.randint(TABLE_ROWS, (tokens,), device=setting.device).int(), setting.sample(tokens)

    def eager(x: Tensor, rows: Tensor) -> Tensor:
        return torch.addcmul(shift[rows], x, 1 + scale[rows])

    return Case(
        f"{tokens}×{columns}",
        partial(warploom.modulate_rows, x, scale, shift, rows),
        {"eager": partial(eager, x, rows)},
        x[sampled].double() * (1 + scale[rows[sampled]].double()) + shift[rows[sampled]],
        lambda y: y[sampled],
        gemm.ERROR_LIMIT,
        bytes_moved=2 * x.nbytes,
    )


def precision_case(setting: Setting, *shape: int, precision: str) -> Case:
    q, k, v = by_head(setting, *shape)
    options: dict[str, Any] = {"precision": precision}
    return replace(
        exact_case(setting, q, k, v),
        ours=partial(warploom.attention, q, k, v, **options),
        peers={"Comfy Kitchen": partial(low_bit.kitchen, q, k, v)},
        error_limit=PRECISION_LIMITS[precision],
        operand_bits=8,
    )


def by_row_case(setting: Setting, batch: int, heads: int, tokens: int) -> Case:
    ours = partial(warploom.sol_attn_rows, tau=1.6, int8_qk=True, int8_pv=True)
    return attention.selected_case(setting, batch, heads, tokens, ours=ours, by_row=True, tau=1.6)


def temporal_cases(setting: Setting, heads: int, frames: int, rows: int) -> Iterator[Case]:
    tokens = PREFIX + 2 * frames * rows
    q, k, v = by_head(setting, 1, heads, tokens, tokens, routed.SIZE)
    dense = low_bit.temporal_case(setting, q, k, v, frames, rows)
    unbiased = {"Comfy Kitchen, with no policy": partial(low_bit.kitchen, q, k, v)}
    yield replace(dense, workload=f"8-bit, {dense.workload}", peers={}, yardsticks={**unbiased}, error_limit=0.03)

    # The kernel does the same work at any strength, and at 0 the reference and the peer need no policy.
    policy: Any = replace(low_bit.policy_for(tokens, frames, rows), strength=0.0)
    ours = partial(routed.by_token, partial(temporal_attention.sol_attn, policy=policy))
    sinks = [0, -(-policy.target_start // routed.BLOCK)]
    views = [own.transpose(1, 2) for own in (q, k, v)]
    yield routed.routed_case(setting, f"Sol, H{heads} S{tokens}", views, ours, tau=1.3, sink_blocks=sinks)


def others(setting: Setting) -> Iterator[Case]:
    """The other operators and precisions, untuned shapes"""
    yield from swept(setting, some(COMMON, "SDXL, on text", "SD3", "Qwen-Image"), integer_case, "`mm_int8`")
    yield from swept(setting, blocks.ACTIVATIONS, modulation_case, "`modulate_rows`")
    for precision in PRECISION_LIMITS:
        shapes = some(attention.DENSE, "SDXL, f16", "SD3", "Qwen-Image")
        yield from swept(setting, shapes, partial(precision_case, precision=precision), f"`{precision}`")
    yield from swept(setting, some(attention.ROUTED, "Qwen-Image", "Wan 1.3B"), by_row_case, "`sol_attn_rows`")
    yield from swept(setting, CLIPS, temporal_cases, "temporal")

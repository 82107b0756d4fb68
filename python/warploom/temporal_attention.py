"""Attention in which a target video attends less to the frames of a source video that are far from it in time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from . import _native
from ._dispatch import float_tensor, is_traced, run_operator
from ._int8 import int8_attention_is_available as is_available
from ._operators import heads_first
from ._routed import NO_BLOCKS, one_or_several

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["VERSION", "TemporalPolicy", "int8_attention", "is_available", "sol_attn"]

#: Callers of Comfy Kitchen's module of this name check it.
VERSION = "h3_native_temporal_kernel_v1"


@dataclass(frozen=True)
class TemporalPolicy:
    """Where the two videos lie among the tokens, and the penalty between their frames.

    Each has `len(frame_times)` frames, and the source comes first. The score of a target query in frame `f` and a
    source key in frame `g` is lowered by `min(strength * δ**2, cap)`, where
    `δ = max(abs(frame_times[f] - frame_times[g]) - window, 0) / falloff`.
    """

    source_start: int
    source_stop: int
    target_start: int
    target_stop: int
    source_frame_rows: int
    target_frame_rows: int
    frame_times: Sequence[float]
    strength: float = 2.0
    window: float = 0.2
    falloff: float = 0.25
    cap: float = 6.0

    def __post_init__(self) -> None:
        for field, value in zip(fields(self), self._bounds(), strict=False):
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"`{field.name}` is {value!r}, but must be an integer that is not negative")
        times = tuple(float(time) for time in self.frame_times)
        if not all(earlier < later for earlier, later in itertools.pairwise((-math.inf, *times, math.inf))):
            raise ValueError("`frame_times` must be finite and strictly increasing")
        object.__setattr__(self, "frame_times", times)
        if not is_traced():
            _native.check_temporal_policy(len(times), self._bounds(), self._penalty())

    def _bounds(self) -> list[int]:
        ranges = [self.source_start, self.source_stop, self.target_start, self.target_stop]
        return [*ranges, self.source_frame_rows, self.target_frame_rows]

    def _penalty(self) -> list[float]:
        return [self.strength, self.window, self.falloff, self.cap]

    def _arguments(self, like: Tensor) -> tuple[Tensor, list[int], list[float]]:
        return float_tensor(self.frame_times, like), self._bounds(), self._penalty()


def int8_attention(
    q: Tensor, k: Tensor, v: Tensor, policy: TemporalPolicy, *, scale: float | None = None, tokens_first: bool = False
) -> Tensor:
    """`warploom.int8_attention` with the policy's bias, on float16 or bfloat16 `[B, H, tokens, 128]` of one shape."""
    heads = heads_first(q, k, v, tokens_first)
    o: Tensor = run_operator("temporal_int8_attention", *heads, *policy._arguments(q), scale, tokens_first)
    return o


def sol_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy,
    *,
    tau: float = 1.3,
    token_aug: int = 256,
    sink_q: Sequence[int] = NO_BLOCKS,
    return_route: bool = False,
    tokens_first: bool = False,
) -> Any:
    """`warploom.sol_attn` with the policy's bias, on `[B, H, tokens, 128]`. Blocks before the target are sinks.

    `tau` is from 0 to 4, `token_aug` has no effect, and `sink_q` must lie within the blocks of queries.
    """
    heads, options = heads_first(q, k, v, tokens_first), (tau, token_aug, sink_q, return_route, tokens_first)
    return one_or_several(run_operator("temporal_sol_attn", *heads, *policy._arguments(q), *options))

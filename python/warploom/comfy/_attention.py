"""The node that chooses a model's attention."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._draft import draft_attention
from .._operators import attention
from .._routed import sol_attn
from ..step_cache import first_step
from ._host import Declined, ModelCall, model_call, patched_clone, require
from ._node import Node, choice, number, whole
from ._override import HAS_SPIKE, AttentionCall, override_attention

BLOCK = 64
OPERATORS = {"exact": "attention", "8-bit": "int8_attention", "Sol": "sol_attn", "Draft": "draft_attention"}


@dataclass(frozen=True)
class Choice:
    kind: str
    start: float
    keep: float
    #: That of a video which comes last among the tokens, if the user gave it.
    grid: tuple[int, int, int] | None

    def attend(self, call: AttentionCall) -> Tensor | None:
        state = model_call(call.options)
        if self.start > 0:
            if state.progress is None:
                raise Declined("the sampler does not say which step this is")
            if state.progress[0] < first_step(state.progress[1], self.start):
                return None
        kind = self.kind if call.may_quantize else "exact"
        require(OPERATORS[kind], call.q, call.k, call.v)
        if kind in ("Sol", "Draft"):
            call.check_is_plain()
            return self.sol(call, state) if kind == "Sol" else self.draft(call, state)
        options: dict[str, Any] = {"attn_mask": call.mask, "precision": "exact" if kind == "exact" else "int8"}
        o: Tensor = attention(call.q, call.k, call.v, scale=call.scale, tokens_first=True, **options)
        return o

    def prefix(self, call: AttentionCall, state: ModelCall) -> int:
        """The tokens ahead of the picture, which see all and are seen by all."""
        last = self.grid or (state.grid if state.is_picture_last else None)
        if last is None:
            return state.text_tokens or 0
        if call.q.shape[1] < math.prod(last):
            raise Declined("it has fewer tokens than the video")
        return call.q.shape[1] - math.prod(last)

    def sol(self, call: AttentionCall, state: ModelCall) -> Tensor:
        sinks = 0, -(-self.prefix(call, state) // BLOCK)
        o: Tensor = sol_attn(call.q, call.k, call.v, 1.0, call.scale, sinks, sinks, topk_ratio=self.keep)
        return o

    def draft(self, call: AttentionCall, state: ModelCall) -> Tensor:
        grid, prefix = self.grid or state.grid, self.prefix(call, state)
        if grid is None or prefix + math.prod(grid) != call.q.shape[1]:
            raise Declined("Draft cannot tell where the video lies among the tokens; give its frames, height and width")
        if call.scale is not None and not math.isclose(call.scale, call.q.shape[3] ** -0.5):
            raise Declined("Draft takes no scale of the model's own")
        videos = [
            draft_attention(q, k, v, video_shape=grid, prefix_tokens=prefix, sparsity_ratio=1 - self.keep)
            for q, k, v in zip(call.q.split(1), call.k.split(1), call.v.split(1), strict=True)
        ]
        return videos[0] if len(videos) == 1 else torch.cat(videos)


class WarploomAttention(Node):
    TITLE = "Warploom attention"
    DESCRIPTION = "Runs the model's attention with Warploom: exact, in 8 bits, or sparse."
    SETTINGS = {
        "attention": choice(list(OPERATORS), "All but exact approximate."),
        "start": number(0.0, 0.0, 1.0, "The share of the steps that stays with the model's earlier attention."),
    }
    OPTIONAL = {
        "keep": number(0.2, 0.01, 0.99, "Sol and Draft: the share of the blocks that is kept."),
        "frames": whole("Sol and Draft: the video's frames in tokens, if it comes last. 0 takes the latent's."),
        "height": whole("Its height in tokens."),
        "width": whole("Its width in tokens."),
    }

    def patch(
        self,
        model: Any,
        attention: str = "exact",
        start: float = 0.0,
        keep: float = 0.2,
        frames: int = 0,
        height: int = 0,
        width: int = 0,
    ) -> tuple[Any]:
        if model.model_options["transformer_options"].get(HAS_SPIKE):
            raise ValueError(f"put {self.TITLE} before the spike node, or it takes every call from that one")
        self.check(attention=attention, start=start, keep=keep, frames=frames, height=height, width=width)
        grid = frames, height, width
        if any(grid) and not all(grid):
            raise ValueError(f"frames, height and width are {grid}; give all three, or leave all at 0")
        clone = patched_clone(model)
        override_attention(clone, self.TITLE, Choice(attention, start, keep, grid if all(grid) else None).attend)
        return (clone,)

"""8-bit attention against Comfy Kitchen, and the cost of a temporal policy."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

import warploom
from warploom import temporal_attention

from .attention import reference
from .harness import Case, Setting

#: Heads and tokens of a video model and of an image model.
VIDEO, IMAGE = (56, 37775), (24, 4608)
#: 1.1 times the error that Comfy Kitchen has on Gaussian inputs.
ERROR_LIMIT = 1.1 * 0.016
FRAMES = 18


def kitchen(*heads: Tensor, attn_mask: Tensor | None = None) -> Tensor:
    result: Tensor = import_module("comfy_kitchen").int8_attention(*heads, attn_mask=attn_mask)
    return result


def inputs(setting: Setting, heads: int, tokens: int, is_smooth: bool = False) -> list[Tensor]:
    """Tokens before heads, as a model's projections leave them."""
    shape = (1, setting.size(tokens, 150), setting.size(heads, 1), 128)
    make = setting.smooth if is_smooth else setting.gaussian
    return [make(*shape).transpose(1, 2) for _ in range(3)]


def cases(setting: Setting, heads: int, tokens: int) -> Iterator[Case]:
    for is_smooth in (False, True):
        q, k, v = inputs(setting, heads, tokens, is_smooth)
        yield Case(
            f"H{q.shape[1]} S{q.shape[2]} D128, {'smooth' if is_smooth else 'Gaussian'}",
            partial(warploom.int8_attention, q, k, v),
            {"Comfy Kitchen": partial(kitchen, q, k, v)},
            *reference(setting, q, k, v, lambda *_: torch.ones((), dtype=torch.bool, device=setting.device)),
            ERROR_LIMIT,
            operations=4 * q.numel() * q.shape[2],
            operand_bits=8,
        )


def video(setting: Setting) -> Iterator[Case]:
    """8-bit attention in a video model"""
    return cases(setting, *VIDEO)


def image(setting: Setting) -> Iterator[Case]:
    """8-bit attention in an image model"""
    return cases(setting, *IMAGE)


def policy_for(tokens: int, frames: int, rows: int) -> temporal_attention.TemporalPolicy:
    """The two videos are the last tokens."""
    source, target, times = tokens - 2 * frames * rows, tokens - frames * rows, [frame / 6 for frame in range(frames)]
    return temporal_attention.TemporalPolicy(source, target, target, tokens, rows, rows, times)


def temporal_case(setting: Setting, q: Tensor, k: Tensor, v: Tensor, frames: int, rows: int) -> Case:
    tokens, policy = q.shape[2], policy_for(q.shape[2], frames, rows)
    source, target, keys = policy.source_start, policy.target_start, torch.arange(tokens, device=setting.device)

    def bias(queries: Tensor) -> Tensor:
        apart = ((queries[:, None] - target) // rows - (keys - source) // rows).abs() / 6
        penalty = (policy.strength * ((apart - policy.window).clamp(min=0) / policy.falloff) ** 2).clamp(max=policy.cap)
        return -penalty * ((queries[:, None] >= target) & (keys >= source) & (keys < target))

    sampled = setting.sample(tokens)
    scores = q[:, 0, sampled].double() @ k[:, 0].double().mT * q.shape[-1] ** -0.5 + bias(sampled)
    return Case(
        f"H{q.shape[1]} S{tokens} D128, twice {frames} frames",
        partial(temporal_attention.int8_attention, q, k, v, policy),
        {"no policy": partial(warploom.int8_attention, q, k, v)},
        scores.softmax(-1) @ v[:, 0].double(),
        lambda o: o[:, 0, sampled],
        ERROR_LIMIT,
        operations=4 * q.numel() * tokens,
        operand_bits=8,
    )


def temporal(setting: Setting) -> Iterator[Case]:
    """8-bit attention with a temporal policy, against ours without one"""
    q, k, v = inputs(setting, *VIDEO)
    yield temporal_case(setting, q, k, v, FRAMES, setting.size(24 * 42, 4))

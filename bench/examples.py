"""Kernels of examples/kernels, with no schedule file, against what PyTorch compiles from the same formulas."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import warploom

from .attention import ERROR_LIMIT
from .harness import Case, Setting

FOLDER = Path(__file__).parent.parent / "examples" / "kernels"
CAP = 30.0

#: Takes a score, its batch, its head, and the positions of its query and its key.
Change = Callable[[Tensor, Any, Any, Tensor, Tensor], Tensor]


def launcher(name: str, output: Tensor, **arguments: Any) -> Callable[[], Tensor]:
    kernel = getattr(warploom.compile(FOLDER / f"{name}.tile"), name)

    def call() -> Tensor:
        kernel(**arguments)
        return output

    return call


def attention_case(
    setting: Setting, name: str, change: Change, flex_options: dict[str, Any], **arguments: Any
) -> Iterator[Case]:
    batch, heads, length, size = shape(setting)
    q, k, v, o = (setting.gaussian(batch, heads, length, size) for _ in range(4))
    rows, keys = setting.sample(length), torch.arange(length, device=setting.device)
    scores = q[:, -1, rows].double() @ k[:, -1].double().mT * size**-0.5
    expected = change(scores, None, -1, rows[:, None], keys).softmax(-1) @ v[:, -1].double()
    flex = torch.compile(flex_attention, dynamic=False, backend="inductor" if setting.is_real else "eager")
    yield Case(
        f"B{batch} H{heads} S{length} D{size}",
        launcher(name, o, q=q, k=k, v=v, o=o, scale=size**-0.5, **arguments),
        {"FlexAttention": partial(flex, q, k, v, **flex_options)},
        expected,
        lambda result: result[:, -1, rows],
        ERROR_LIMIT,
    )


def shape(setting: Setting) -> tuple[int, int, int, int]:
    return setting.size(2, 1), setting.size(16, 1), setting.size(8192, 40), setting.size(128, 64)


def alibi(setting: Setting) -> Iterator[Case]:
    """Example: attention with ALiBi"""
    slopes = torch.rand(shape(setting)[1], device=setting.device) / 64

    def biased(score: Tensor, batch: Any, head: Any, i: Tensor, j: Tensor) -> Tensor:
        return score - slopes[head] * (i - j).abs()

    return attention_case(setting, "alibi", biased, {"score_mod": biased}, slopes=slopes)


def soft_cap(setting: Setting) -> Iterator[Case]:
    """Example: attention with a soft cap"""

    def capped(score: Tensor, batch: Any, head: Any, i: Tensor, j: Tensor) -> Tensor:
        return CAP * torch.tanh(score / CAP)

    return attention_case(setting, "soft_cap", capped, {"score_mod": capped}, cap=CAP)


def sliding_window(setting: Setting) -> Iterator[Case]:
    """Example: attention within ±1024 tokens"""
    length, radius = shape(setting)[2], setting.size(1024, 8)

    def near(batch: Any, head: Any, i: Tensor, j: Tensor) -> Tensor:
        return (i - j).abs() <= radius

    def masked(score: Tensor, batch: Any, head: Any, i: Tensor, j: Tensor) -> Tensor:
        return score.masked_fill(~near(batch, head, i, j), -torch.inf)

    mask = create_block_mask(near, None, None, length, length, setting.device)
    return attention_case(setting, "sliding_window", masked, {"block_mask": mask}, radius=radius)


def swiglu(setting: Setting) -> Iterator[Case]:
    """Example: SwiGLU GEMM"""

    def gated(x: Tensor, weight: Tensor) -> Tensor:
        gates, ups = F.linear(x, weight).chunk(2, -1)
        return F.silu(gates) * ups

    m, n, k = setting.size(4608, 24), setting.size(8192, 48), setting.size(3072, 64)
    x, weight, y = setting.gaussian(m, k), setting.gaussian(2 * n, k) * k**-0.5, setting.gaussian(m, n)
    peer = torch.compile(gated, mode="max-autotune-no-cudagraphs") if setting.is_real else gated
    rows = setting.sample(m)
    yield Case(
        f"{m}×(2·{n})×{k}",
        launcher("swiglu", y, x=x, gate=weight[:n], up=weight[n:], y=y),
        {"torch.compile, max-autotune": partial(peer, x, weight)},
        gated(x[rows].double(), weight.double()),
        lambda result: result[rows],
        ERROR_LIMIT,
        operations=4 * m * n * k,
    )

"""Sol and spike attention against comfy-kitchen's `sol_attn`, routing and quantizing included."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom

from .harness import Case, Setting

BLOCK = 64
SIZE = 128
#: Heads and tokens.
H3 = (56, 37775)
FLUX = (24, 4608)
#: For 8 bits on Gaussian inputs, whose results nearly cancel.
ERROR_LIMIT = 0.03


def exact_rows(q: Tensor, k: Tensor, v: Tensor, lists: Tensor, rows: Tensor, tail: bool) -> Tensor:
    """Some rows of one head in f64, under its lists. With `tail`, each key left out takes its block's pooled score."""
    q, k, v = q.double(), k.double(), v.double()
    blocks = torch.arange(len(k), device=k.device) // BLOCK
    members = F.one_hot(blocks).double().T
    q_means, k_means = (members @ x / members.sum(-1, keepdim=True) for x in (q, k))
    kept = F.one_hot(lists[rows // BLOCK].long() + 1, len(members) + 1).any(1)[:, 1:].bool()
    centre = k_means.mean(0)
    pooled = (q_means[rows // BLOCK] @ (k_means - centre).T)[:, blocks]
    scores = torch.where(kept[:, blocks], q[rows] @ (k - centre).T, pooled if tail else -torch.inf)
    return torch.matmul((scores * SIZE**-0.5).softmax(-1), v)


def kitchen(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    o: Tensor = import_module("comfy_kitchen").sol_attn(q, k, v, **options)
    return o


def spike(q: Tensor, k: Tensor, v: Tensor, return_route: bool = False) -> Any:
    """In the order of axes that `sol_attn` has."""
    by_head = (x.transpose(1, 2) for x in (q, k, v))
    results = warploom.spike_attention(*by_head, precision="int8", return_route=return_route)
    return (results[0].transpose(1, 2), *results[1:]) if return_route else results.transpose(1, 2)


def cases(
    setting: Setting, name: str, shape: tuple[int, int], ours: Callable[..., Any] | None = None, **options: Any
) -> Iterator[Case]:
    """`options` are those of the peer, and of our `sol_attn` unless there is another `ours`."""
    heads, tokens = setting.size(shape[0], 1), setting.size(shape[1], 270)
    ours = ours or partial(warploom.sol_attn, **options)
    makers: dict[str, Callable[..., Tensor]] = {"Gaussian": setting.gaussian, "smooth": setting.smooth}
    for inputs, make in makers.items():
        q, k, v = (make(1, tokens, heads, SIZE) for _ in range(3))
        _, lists, counts = ours(q, k, v, return_route=True)
        rows, tail = setting.sample(tokens), options.get("tail", True)
        expected = [exact_rows(q[0, :, h], k[0, :, h], v[0, :, h], lists[0, h], rows, tail) for h in (0, -1)]
        yield Case(
            f"{name}, {inputs}, {int(counts.sum()) / lists.numel():.0%} kept",
            partial(ours, q, k, v),
            {"Comfy Kitchen": partial(kitchen, q, k, v, **options)},
            torch.stack(expected, 1),
            partial(lambda rows, o: o[0, rows][:, [0, -1]], rows),
            ERROR_LIMIT,
            operations=4 * int(counts.sum()) * BLOCK * BLOCK * SIZE,
        )


def top_k(setting: Setting) -> Iterator[Case]:
    """Sol attention, the best 20% of the blocks"""
    return cases(setting, "H56 S37775", H3, topk_ratio=0.2)


def threshold(setting: Setting) -> Iterator[Case]:
    """Sol attention, tau 1.3"""
    return cases(setting, "H56 S37775", H3, tau=1.3)


def short(setting: Setting) -> Iterator[Case]:
    """Sol and 8-bit spike attention at H24 S4608, the best 35% of the blocks"""
    yield from cases(setting, "Sol", FLUX, topk_ratio=0.35)
    yield from cases(setting, "spike", FLUX, spike, topk_ratio=0.35, tail=False)

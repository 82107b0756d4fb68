"""Sol and spike attention against comfy-kitchen's `sol_attn`, routing and quantizing included."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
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


def exact_rows(
    q: Tensor, k: Tensor, v: Tensor, lists: Tensor, rows: Tensor, tail: bool, by_row: bool = False
) -> Tensor:
    """Some rows of one head in f64, under its lists. With `tail`, each key left out takes its block's pooled score.

    That is the score of the query's block, or with `by_row` of the query itself.
    """
    q, k, v = q.double(), k.double(), v.double()
    blocks = torch.arange(len(k), device=k.device) // BLOCK
    counts = blocks.bincount()[:, None]
    q_means, k_means = (x.new_zeros(len(counts), x.shape[1]).index_add_(0, blocks, x) / counts for x in (q, k))
    kept = blocks.new_zeros(len(rows), len(counts) + 1).scatter_(1, lists[rows // BLOCK].long() + 1, 1)[:, 1:].bool()
    centre = k_means.mean(0)
    pooled = ((q[rows] if by_row else q_means[rows // BLOCK]) @ (k_means - centre).T)[:, blocks]
    scores = torch.where(kept[:, blocks], q[rows] @ (k - centre).T, pooled if tail else -torch.inf)
    return torch.matmul((scores * SIZE**-0.5).softmax(-1), v)


def kitchen(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    o: Tensor = import_module("comfy_kitchen").sol_attn(q, k, v, **options)
    return o


def by_token(operator: Callable[..., Any], *heads: Tensor, return_route: bool = False) -> Any:
    """Calls an operator that takes heads before tokens, in the order of axes that `sol_attn` has."""
    results = operator(*(x.transpose(1, 2) for x in heads), return_route=return_route)
    return (results[0].transpose(1, 2), *results[1:]) if return_route else results.transpose(1, 2)


spike = partial(by_token, partial(warploom.spike_attention, precision="int8"))


def routed_case(
    setting: Setting,
    name: str,
    heads: list[Tensor],
    ours: Callable[..., Any] | None = None,
    by_row: bool = False,
    **options: Any,
) -> Case:
    """`options` are those of the peer, and of our `sol_attn` unless there is another `ours`."""
    (q, k, v), ours = heads, ours or partial(warploom.sol_attn, **options)
    _, lists, counts = ours(q, k, v, return_route=True)
    rows, tail = setting.sample(q.shape[1]), options.get("tail", True)
    expected = [exact_rows(q[-1, :, h], k[-1, :, h], v[-1, :, h], lists[-1, h], rows, tail, by_row) for h in (0, -1)]
    return Case(
        f"{name}, {int(counts.sum()) / lists.numel():.0%} kept",
        partial(ours, q, k, v),
        {"Comfy Kitchen": partial(kitchen, q, k, v, **options)},
        torch.stack(expected, 1),
        lambda o: o[-1, rows][:, [0, -1]],
        ERROR_LIMIT,
        operations=4 * int(counts.sum()) * BLOCK * BLOCK * SIZE,
        bytes_moved=4 * q.nbytes,
        operand_bits=8,
    )


def cases(
    setting: Setting, name: str, shape: tuple[int, int], ours: Callable[..., Any] | None = None, **options: Any
) -> Iterator[Case]:
    heads, tokens = setting.size(shape[0], 1), setting.size(shape[1], 270)
    makers: dict[str, Callable[..., Tensor]] = {"Gaussian": setting.gaussian, "smooth": setting.smooth}
    for inputs, make in makers.items():
        yield routed_case(
            setting, f"{name}, {inputs}", [make(1, tokens, heads, SIZE) for _ in range(3)], ours, **options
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

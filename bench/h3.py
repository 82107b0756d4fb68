"""The attention module of MiniMax H3 on NVFP4 weights, against comfy-kitchen's operators round cuBLAS."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom
from warploom.h3 import H3Attention, Projection, rope_table

from .harness import Case, Setting
from .routed import H3, SIZE, exact_rows

CHANNELS = 5376
KEPT = 0.2
EPS = 1e-5
#: Codes, the tensor's scale and the block scales.
Weight = tuple[Tensor, Tensor, Tensor]


def random_weight(setting: Setting, outputs: int, inputs: int) -> Weight:
    weight = setting.gaussian(outputs, inputs) * inputs**-0.5
    scale = weight.abs().max().float() / 2688
    codes, block_scales = warploom.quantize_nvfp4(weight, scale)
    return codes, scale, block_scales


def with_kitchen(x: Tensor, table: Tensor, norm: Tensor, weights: list[Weight]) -> Tensor:
    kitchen = import_module("comfy_kitchen")
    q, k, v = F.linear(x, kitchen.dequantize_nvfp4(*weights[0])).view(1, len(x), 3, -1, SIZE).unbind(2)
    kitchen.rms_rope_split_half_(q, k, table, norm, norm, EPS, 2 * table.shape[3])
    attended = kitchen.sol_attn(q, k, v, topk_ratio=KEPT)[0].flatten(1)
    del q, k, v
    return F.linear(attended, kitchen.dequantize_nvfp4(*weights[1]))


def exact(x: Tensor, table: Tensor, weights: list[Weight], lists: Tensor, rows: Tensor) -> Tensor:
    """Some rows of the result under these lists of blocks, where the norms' weights are 1."""
    first, last = (warploom.dequantize_nvfp4(*weight, torch.float32).double() for weight in weights)
    x, turns, pairs = x.double(), table[0, :, 0].double(), table.shape[3]

    def turned(t: Tensor) -> Tensor:
        t = F.rms_norm(t, [SIZE], eps=EPS)
        halves = (turns * t[:, : 2 * pairs].view(-1, 2, pairs).mT[:, :, None]).sum(-1)
        return torch.cat([halves.mT.flatten(1), t[:, 2 * pairs :]], 1)

    def head(index: int) -> Tensor:
        q, k, v = (x @ weight.T for weight in first.view(3, len(lists), SIZE, -1)[:, index])
        return exact_rows(turned(q), turned(k), v, lists[index], rows, tail=True)

    return torch.matmul(torch.cat([head(index) for index in range(len(lists))], 1), last.T)


def module(setting: Setting, tokens: int = H3[1]) -> Iterator[Case]:
    """MiniMax H3 attention module, NVFP4 weights, the best 20% of the blocks"""
    heads, tokens, channels = setting.size(H3[0], 1), setting.size(tokens, 70), setting.size(CHANNELS, 64)
    x, rows = setting.gaussian(tokens, channels), setting.sample(tokens)
    norm = torch.ones(SIZE, dtype=x.dtype, device=x.device)
    table = rope_table(torch.randint(40, (tokens, 3), device=x.device), torch.logspace(0, -4, 16, device=x.device))
    weights = [random_weight(setting, 3 * heads * SIZE, channels), random_weight(setting, channels, heads * SIZE)]
    sparse = partial(warploom.sol_attn, topk_ratio=KEPT)
    routes: list[Tensor] = []

    def noting_route(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        results: tuple[Tensor, Tensor, Tensor] = sparse(q, k, v, return_route=True)
        routes.append(results[1][0])
        return results[0]

    for bits, limit in [(16, 0.03), (8, 0.05)]:
        first, last = (Projection(*weight, activations="int8" if bits == 8 else "exact") for weight in weights)
        H3Attention(first, last, norm, norm, attention=noting_route, heads_at_once=None)(x, table)
        ours = H3Attention(first, last, norm, norm, attention=sparse)
        yield Case(
            f"S{tokens}, {bits}-bit projections",
            partial(ours, x, table),
            {"Comfy Kitchen and cuBLAS": partial(with_kitchen, x, table, norm, weights)},
            exact(x, table, weights, routes.pop(), rows),
            lambda y: y[rows],
            limit,
            shows_memory=True,
        )

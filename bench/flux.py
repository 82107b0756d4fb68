"""The FLUX single-stream block on fp8 weights, against ComfyUI's eager block on the same weights in bf16."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import warploom

from .harness import Case, Setting

HEAD = 128
#: Text and the tokens of a picture of 1024×1024.
TOKENS, CHANNELS = 4608, 3072
ERROR_LIMIT = 0.06
Rope = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Block:
    """A weight, its scale and a bias for the modulation and the two layers, and the weights of the two norms."""

    layers: list[tuple[Tensor, Tensor | None, Tensor]]
    norms: tuple[Tensor, Tensor]

    @staticmethod
    def random(setting: Setting, channels: int) -> "Block":
        def layer(outputs: int, inputs: int) -> tuple[Tensor, Tensor, Tensor]:
            scale = torch.tensor(inputs**-0.5 / 64, device=setting.device)
            return (
                (64 * setting.gaussian(outputs, inputs)).to(torch.float8_e4m3fn),
                scale,
                setting.gaussian(outputs) / 8,
            )

        shapes = (3 * channels, channels), (7 * channels, channels), (channels, 5 * channels)
        return Block(
            [layer(*shape) for shape in shapes], (1 + setting.gaussian(HEAD) / 8, 1 + setting.gaussian(HEAD) / 8)
        )

    def widened(self, dtype: torch.dtype) -> "Block":
        def layer(weight: Tensor, scale: Tensor | None, bias: Tensor) -> tuple[Tensor, None, Tensor]:
            return (weight.float() * (1 if scale is None else scale)).to(dtype), None, bias.to(dtype)

        return Block([layer(*own) for own in self.layers], (self.norms[0].to(dtype), self.norms[1].to(dtype)))

    @property
    def arguments(self) -> tuple[Any, ...]:
        return *self.layers[0], *self.layers[1], *self.norms, *self.layers[2]

    def eager(self, x: Tensor, vec: Tensor, pe: Tensor, rope: Rope) -> Tensor:
        channels = x.shape[-1]
        modulation, first, second = (partial(F.linear, weight=weight, bias=bias) for weight, _, bias in self.layers)
        shift, scale, gate = modulation(F.silu(vec))[:, None].chunk(3, -1)
        y = first(torch.addcmul(shift, 1 + scale, F.layer_norm(x, [channels], eps=1e-6)))
        q, k, v = y[..., : 3 * channels].unflatten(2, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
        q, k = (rope(F.rms_norm(own, [HEAD], weight, 1e-6), pe) for own, weight in zip((q, k), self.norms, strict=True))
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], set_priority=True):
            attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        del q, k
        return torch.addcmul(
            x, gate, second(torch.cat([attended, F.gelu(y[..., 3 * channels :], approximate="tanh")], 2))
        )


def plain_rope(t: Tensor, pe: Tensor) -> Tensor:
    return (pe * torch.unflatten(t, -1, (-1, 1, 2))).sum(-1).flatten(-2).to(t.dtype)


def kitchen_rope(t: Tensor, pe: Tensor) -> Tensor:
    turned: Tensor = import_module("comfy_kitchen").apply_rope1(t, pe)
    return turned


def rotations(setting: Setting, tokens: int) -> Tensor:
    rates = 10000 ** -torch.linspace(0, 1, HEAD // 2, device=setting.device)
    angles = torch.arange(tokens, device=setting.device)[:, None] * rates
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], -1).view(1, 1, tokens, -1, 2, 2)


def single_block(setting: Setting, batch: int = 1, tokens: int = TOKENS) -> Iterator[Case]:
    """FLUX single-stream block, fp8 weights"""
    tokens, channels = setting.size(tokens, 9), setting.size(CHANNELS, HEAD)
    x, vec = setting.gaussian(batch, tokens, channels), setting.gaussian(batch, channels)
    pe = rotations(setting, tokens)
    block = Block.random(setting, channels)
    update = block.widened(torch.float64).eager(x.double(), vec.double(), pe, plain_rope) - x
    peers = {"eager bf16": partial(block.widened(x.dtype).eager, x, vec, pe, kitchen_rope)}
    for name, precision in [("exact", "exact"), ("8-bit", "int8")]:
        options: dict[str, Any] = {"precision": precision}
        yield Case(
            f"B{batch} S{tokens} C{channels}, {name} attention",
            partial(warploom.flux_single_block, x, vec, pe, *block.arguments, **options),
            {**peers},
            update,
            lambda y: y.double() - x,
            ERROR_LIMIT,
            operations=batch * (24 * tokens * channels**2 + 4 * tokens**2 * channels),
            operand_bits=8,
            shows_memory=True,
        )

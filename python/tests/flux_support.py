"""Random FLUX single-stream blocks, and what they should give in f64."""

import torch
import torch.nn.functional as F
from support import gaussian

FP8 = torch.float8_e4m3fn


def random_layer(device, outputs, inputs, dtype=torch.bfloat16, stored=None):
    """A weight, its scale and a bias."""
    weight, bias = (
        torch.randn(outputs, inputs, device=device) * inputs**-0.5,
        gaussian(device, outputs, dtype=dtype) / 4,
    )
    if stored is None:
        return weight.to(dtype), None, bias
    scale = weight.abs().max() / 448
    return (weight / scale).to(stored), scale, bias


def random_block(device, channels=128, width=64, dtype=torch.bfloat16, stored=None):
    """The weights, in the order of `flux_single_block`."""
    shapes = (3 * channels, channels), (3 * channels + width, channels), (channels, channels + width)
    modulation, first, second = (random_layer(device, *shape, dtype, stored) for shape in shapes)
    return *modulation, *first, gaussian(device, 128, dtype=dtype), gaussian(device, 128, dtype=dtype), *second


def rotations(angles):
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], -1).unflatten(-1, (2, 2))


def random_inputs(device, batch, tokens, channels=128, dtype=torch.bfloat16):
    """`x` is small, so that rounding the result does not hide the update."""
    pe = rotations(7 * torch.rand(batch, 1, tokens, 64, device=device))
    return (
        gaussian(device, batch, tokens, channels, dtype=dtype) / 8,
        gaussian(device, batch, channels, dtype=dtype),
        pe,
    )


def affine(x, weight, scale, bias):
    return F.linear(x, weight.double() * (1 if scale is None else scale), bias.double())


def block_update(x, vec, pe, *weights, attn_mask=None, modulation_dims=((0, None, 0),), eps=1e-6):
    (batch, tokens, channels), norms = x.shape, weights[6:8]
    shift, scale, gate = affine(F.silu(vec.double()), *weights[:3]).view(batch, -1, 3, channels).unbind(2)
    u = F.layer_norm(x.double(), [channels], eps=1e-6)
    for start, end, row in modulation_dims:
        u[:, start:end] = u[:, start:end] * (1 + scale[:, row, None]) + shift[:, row, None]
    y = affine(u, *weights[3:6])
    q, k, v = y[..., : 3 * channels].view(batch, tokens, 3, -1, 128).permute(2, 0, 3, 1, 4)
    q, k = (F.rms_norm(t, [128], weight.double(), eps) for t, weight in zip((q, k), norms, strict=True))
    if pe is not None:
        q, k = ((pe.double() @ t.unflatten(-1, (64, 2, 1))).flatten(-3) for t in (q, k))
    attn = F.scaled_dot_product_attention(q, k, v, attn_mask).transpose(1, 2).flatten(2)
    o = affine(torch.cat([attn, F.gelu(y[..., 3 * channels :], approximate="tanh")], -1), *weights[8:])
    for start, end, row in modulation_dims:
        o[:, start:end] *= gate[:, row, None]
    return o


def error(found, expected):
    assert found.shape == expected.shape
    return float((found.double() - expected.double()).norm() / expected.double().norm())

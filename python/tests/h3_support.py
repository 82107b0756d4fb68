"""Random H3 attention modules, and what they should give in f64. Run by torchrun, it checks the parallel forms."""

import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from flux_support import error
from support import gaussian

from warploom.h3 import H3Attention, TensorParallelAttention, UlyssesAttention, rope_table

CHANNELS = 80
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)


def nvfp4_layer(name, rows, columns):
    """Random tensors as a checkpoint has them, and the matrix that they stand for."""
    codes, scales = (
        torch.randint(16, (rows, columns)),
        (64 + 384 * torch.rand(rows, columns // 16)).to(torch.float8_e4m3fn),
    )
    row, block, across = torch.arange(rows)[:, None], torch.arange(columns // 16), -(-columns // 64)
    tiled = torch.zeros(-(-rows // 128) * 128, 4 * across, dtype=torch.uint8)
    places = 512 * (row // 128 * across + block // 4) + 16 * (row % 32) + 4 * (row % 128 // 32) + block % 4
    tiled.view(-1)[places] = scales.view(torch.uint8)
    scale = torch.tensor(columns**-0.5 / 800)
    tensors = {
        f"{name}.weight": (codes[:, ::2] << 4 | codes[:, 1::2]).to(torch.uint8),
        f"{name}.weight_scale": tiled.view(torch.float8_e4m3fn),
        f"{name}.weight_scale_2": scale,
    }
    return tensors, E2M1[codes] * scales.double().repeat_interleave(16, 1) * scale


def checkpoint(heads):
    """The tensors of a module, in NVFP4 and as plain matrices."""
    norms = {f"{name}_norm.weight": 1 + gaussian("cpu", 128) / 4 for name in "qk"}
    first, qkv = nvfp4_layer("qkv_proj", 3 * 128 * heads, CHANNELS)
    last, out = nvfp4_layer("out_proj", CHANNELS, 128 * heads)
    return first | last | norms, {"qkv_proj.weight": qkv, "out_proj.weight": out} | norms


def random_inputs(tokens, device="cpu"):
    table = rope_table(torch.randint(9, (tokens, 3), device=device), torch.logspace(0, -2, 16, device=device))
    shift, scale = gaussian(device, 2, 3, CHANNELS) / 2
    return gaussian(device, tokens, CHANNELS), table, (shift, scale, torch.randint(3, (tokens,), device=device))


def expected(plain, x, table=None, modulation=None):
    weights, h = {key.split(".")[0]: own.to(x.device).double() for key, own in plain.items()}, x.double()
    if modulation is not None:
        shift, scale, rows = modulation
        h = h * (1 + scale.double()[rows]) + shift[rows]
    q, k, v = (h @ weights["qkv_proj"].T).view(len(x), 3, -1, 128).unbind(1)
    q, k = F.rms_norm(q, [128], weights["q_norm"], 1e-5), F.rms_norm(k, [128], weights["k_norm"], 1e-5)
    for t in (q, k) if table is not None else ():
        cosine, sine, first, second = table[0, ..., 0, 0], table[0, ..., 1, 0], t[..., :48], t[..., 48:96]
        t[..., :96] = torch.cat([first * cosine - second * sine, first * sine + second * cosine], -1)
    attended = F.scaled_dot_product_attention(*(t.transpose(0, 1) for t in (q, k, v)))
    return attended.transpose(0, 1).flatten(1) @ weights["out_proj"].T


def check_parallel_forms(counts):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    (quantized, plain), (x, table, (shift, scale, rows)) = checkpoint(heads=4), random_inputs(sum(counts))
    plain = {key: own.bfloat16() for key, own in plain.items()} | {"out_proj.bias": gaussian("cpu", CHANNELS)}
    # One token sets the scale of all processes' activations.
    x[0] *= 3
    start = sum(counts[: dist.get_rank()])
    own = slice(start, start + counts[dist.get_rank()])
    for tensors, activations, given in [(plain, "exact", None), (quantized, "nvfp4", counts)]:
        module = H3Attention.from_state_dict(tensors, activations=activations)
        whole = module(x, table, (shift, scale, rows)) if dist.get_rank() == 0 else torch.empty_like(x)
        dist.broadcast(whole, 0)
        inputs = x[own], table[:, own], (shift, scale, rows[own]), given
        assert torch.equal(UlyssesAttention(module)(*inputs), whole[own])
        split = TensorParallelAttention(module)(*inputs)
        # Each process rounds its part of the sum.
        assert split.shape == whole[own].shape and (not len(split) or error(split, whole[own]) < 2**-7)
    module.heads_at_once = 1
    assert torch.equal(UlyssesAttention(module)(*inputs), whole[own])
    with pytest.raises(ValueError, match=f"1 heads cannot be shared equally among {len(counts)}"):
        UlyssesAttention(H3Attention.from_state_dict(checkpoint(heads=1)[0]))
    print("passed")
    dist.destroy_process_group()


if __name__ == "__main__":
    check_parallel_forms([int(count) for count in sys.argv[1:]])

"""Every argument reaches the operators. Their numerics are tested in depth in Rust."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, attend, gaussian, product, scores

import warploom

ACTIVATIONS = {
    None: lambda sums: sums,
    "gelu_tanh": lambda sums: F.gelu(sums, approximate="tanh"),
    "gelu": F.gelu,
    "silu": F.silu,
    "relu": F.relu,
    "swiglu": lambda sums: F.silu(sums[..., :24]) * sums[..., 24:],
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_applies_its_epilogue(device, activation):
    x, weight, bias = gaussian(device, 2, 9, 64), gaussian(device, 48, 64) / 8, gaussian(device, 48)
    activated = ACTIVATIONS[activation](product(x, weight) + bias)
    gate, residual = gaussian(device, 2, 1, activated.shape[-1]), gaussian(device, *activated.shape)
    y = warploom.linear(x, weight, bias, activation=activation, gate=gate, residual=residual)
    assert (y.dtype, y.device, y.is_contiguous()) == (x.dtype, x.device, True)
    assert_close(y, residual + gate * activated)


@pytest.mark.parametrize("out_dtype", [None, torch.float16, torch.float32])
def test_linear_scales_fp8(device, out_dtype):
    x, weight = gaussian(device, 9, 64, dtype=torch.float8_e5m2), gaussian(device, 48, 64, dtype=torch.float8_e4m3fn)
    x_scale, weight_scale = torch.tensor(0.5, device=device), torch.rand(48, device=device)
    y = warploom.linear(x, weight, x_scale=x_scale, weight_scale=weight_scale, out_dtype=out_dtype)
    assert y.dtype == (out_dtype or torch.bfloat16)
    assert_close(y, product(x, weight) * x_scale * weight_scale)


def test_linear_writes_out_in_its_type_and_by_its_strides(device):
    x, weight, whole = gaussian(device, 2, 9, 64), gaussian(device, 48, 64), torch.zeros(2, 48, 10, device=device)
    out, version = whole[..., :9].mT, whole._version
    assert warploom.linear(x, weight, activation="relu", out=out) is out
    assert_close(out, product(x, weight).relu())
    assert not whole[..., 9].any() and whole._version > version


def test_a_refused_out_is_left_alone(device):
    x, weight, cubes = gaussian(device, 8, 8), gaussian(device, 8, 8), gaussian(device, 3, 3, 3, 8)
    out, corner = torch.ones_like(x), cubes[:2, :2, :2]
    before = cubes.clone()
    mistakes = [
        (r"`out` is bf16\[4, 8\], but must be bf16\[8, 8\]", x, {"out": out[:4]}),
        ("`out` is f16, but must be bf16 or f32", x, {"out": out.half()}),
        ("`out` is bf16.*but must be f32", x, {"out": out, "out_dtype": torch.float32}),
        ("`out` is written, but its strides", x, {"out": out[:1].expand(8, 8)}),
        ("`out` is written, but may share memory with `x`", out, {"out": out}),
        ("`out` is written, but may share memory with `residual`", x, {"out": out, "residual": out}),
        # This takes two launches, and the first would write what only the second reads.
        ("`out` is written, but may share memory with `x`", corner, {"out": cubes[1:, 1:, 1:]}),
    ]
    for message, given, options in mistakes:
        with pytest.raises(ValueError, match=message):
            warploom.linear(given, weight, **options)
    with pytest.raises(RuntimeError, match="`out` requires grad"):
        warploom.linear(x, weight, out=out.clone().requires_grad_())
    assert warploom.scratch_bytes(warploom.linear, x, weight, out=out) == 0
    assert out.eq(1).all() and cubes.equal(before)


def test_views_are_read_by_their_strides(device):
    x, weight = gaussian(device, 9, 67)[:, 1:65], gaussian(device, 64, 48).T
    assert_close(warploom.linear(x, weight), product(x, weight))
    assert_close(warploom.linear(x[:1].expand(5, 64), weight), product(x[:1], weight).expand(5, 48))
    assert_close(warploom.linear(torch._neg_view(x), weight), -product(x, weight))
    assert warploom.linear(x[:0], weight).shape == (0, 48)


def test_attention_on_packed_heads(device):
    q, k, v = gaussian(device, 1, 77, 3, 2, 64).permute(2, 0, 3, 1, 4)
    causal = torch.ones(77, 77, dtype=torch.bool, device=device).tril()
    assert_close(warploom.attention(q, k, v), attend(scores(q, k), v))
    assert_close(warploom.attention(q, k, v, is_causal=True, scale=0.2), attend(scores(q, k, 0.2), v, causal))


def test_attention_takes_masks_and_gives_lse(device):
    q, k, v = gaussian(device, 1, 2, 4, 64), gaussian(device, 1, 1, 70, 64), gaussian(device, 1, 1, 70, 32)
    visible, added = torch.rand(4, 70, device=device) < 0.5, gaussian(device, 70)
    visible[2] = False
    assert_close(warploom.attention(q, k, v, attn_mask=visible), attend(scores(q, k), v, visible))
    o, lse = warploom.attention(q, k, v, attn_mask=added, return_lse=True)
    assert_close(o, attend(scores(q, k) + added, v))
    torch.testing.assert_close(lse, (scores(q, k) + added).logsumexp(-1).float())


def test_block_sparse_attention_follows_its_lists(device):
    q, k, v = gaussian(device, 1, 1, 130, 64), gaussian(device, 1, 1, 300, 64), gaussian(device, 1, 1, 300, 64)
    indices = torch.tensor([[[[2, 0], [1, 0], [0, 0]]]], dtype=torch.int32, device=device)
    counts = torch.tensor([[[2, 1, 0]]], dtype=torch.int32, device=device)
    blocks = torch.tensor([[True, False, True], [False, True, False], [False] * 3], device=device)
    visible = blocks.repeat_interleave(64, 0).repeat_interleave(128, 1)[:130, :300]
    o = warploom.block_sparse_attention(q, k, v, indices, counts, block_size=(64, 128), scale=0.1)
    assert_close(o, attend(scores(q, k, 0.1), v, visible))


def test_threads_share_the_operators(device):
    xs, weight = gaussian(device, 8, 9, 64), gaussian(device, 48, 64)
    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.stack(list(pool.map(lambda x: warploom.linear(x, weight), xs))), product(xs, weight))


def test_a_gradient_is_refused(device):
    x, weight = gaussian(device, 9, 64), torch.nn.Parameter(gaussian(device, 48, 64))
    for linear in (warploom.linear, torch.ops.warploom.linear, torch.compile(warploom.linear, backend="aot_eager")):
        with pytest.raises(RuntimeError, match="`weight` requires grad, but Warploom is for inference only"):
            linear(x, weight)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert_close(linear(x, weight), product(x, weight))


X, HEADS = gaussian("cpu", 8, 8), gaussian("cpu", 1, 1, 8, 8)
REFUSALS = [
    (lambda: warploom.linear(X, X[:, :4]), ValueError, "`weight` has shape"),
    (lambda: warploom.linear(X, X.half()), ValueError, "`weight` is f16"),
    (lambda: warploom.linear(X.double(), X), ValueError, "`x` is .*float64"),
    (lambda: warploom.linear(X, X, activation="tanh"), ValueError, "`activation` is .tanh., but must be gelu_tanh"),
    (lambda: warploom.linear(X, X, out_dtype="half"), ValueError, "`out_dtype` is 'half'"),
    (lambda: warploom.linear(X, X.to("meta")), ValueError, "`weight` is on meta"),
    (lambda: warploom.linear(X, [1.0]), TypeError, "`weight` must be a tensor, not list"),
    (lambda: warploom.linear(*np.ones((2, 8, 8), np.float16)), TypeError, "torch.from_dlpack"),
    (lambda: warploom.attention(HEADS, HEADS, HEADS, precision="fast"), ValueError, "`precision`"),
    (lambda: warploom.attention(X, X, X), ValueError, "`q` has shape"),
    (lambda: warploom.is_available("softmax"), ValueError, "the operators are linear, attention"),
]


@pytest.mark.parametrize(("call", "kind", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize(("setting", "message"), [("", "set WARPLOOM_DEVICE=sim:"), ("sim:sm1", "the targets are")])
def test_cpu_tensors_need_the_simulator(monkeypatch, setting, message):
    assert all(warploom.is_available(operator, "cpu") for operator in warploom.OPERATORS)
    monkeypatch.setenv("WARPLOOM_DEVICE", setting)
    assert not any(warploom.is_available(operator, "cpu") for operator in warploom.OPERATORS)
    with pytest.raises(RuntimeError, match=message):
        warploom.linear(X, X)

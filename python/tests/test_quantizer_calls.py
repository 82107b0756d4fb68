"""Calling the quantizers and norms: mistakes, tracing, graphs, and the smallest and largest tensors."""

import pytest
import torch
from exactness import assert_same
from support import gaussian, needs_gpu

import warploom

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu


def test_empty_tensors(device):
    x, one = gaussian(device, 0, 32), torch.ones((), device=device)
    assert warploom.dequantize_mxfp8(*warploom.quantize_mxfp8(x)).shape == (0, 32)
    codes, scales = warploom.quantize_nvfp4(x.T, one)
    assert warploom.dequantize_nvfp4(codes, one, scales).shape == (32, 0)
    assert_same(warploom.quantize_int8_rowwise(x.T)[1], torch.full((32, 1), 1e-30))
    assert_same(warploom.quantize_int8_tensorwise(x)[1], torch.tensor(1e-30))
    assert warploom.adaln(x, one, one).shape == (0, 32)


def test_mistakes_are_named(device):
    x, one = gaussian(device, 4, 32), torch.ones((), device=device)
    codes, scales = warploom.quantize_nvfp4(x, one)
    mistakes = {
        "`x` has 24 columns.*set `pad_16x`": lambda: warploom.quantize_nvfp4(x[:, :24], one),
        "`x` has shape .* the axes": lambda: warploom.quantize_mxfp8(x[0]),
        "`scale` is bf16": lambda: warploom.quantize_per_tensor_fp8(x, x[0, 0]),
        "`scale` has shape .* one number": lambda: warploom.quantize_int8_tensorwise(x, x[0]),
        "`scale` is 'auto'": lambda: warploom.quantize_int8_tensorwise(x, "auto"),
        "`output_type` is f16": lambda: warploom.quantize_per_tensor_fp8(x, one, torch.float16),
        "`rng` has shape": lambda: warploom.stochastic_rounding_fp8(x, codes),
        r"`block_scales` has shape \[4, 128\]": lambda: warploom.dequantize_nvfp4(codes, one, scales.T),
        "`blocked_matrix` has shape": lambda: warploom.from_blocked(scales, 129, 4),
        "`num_rows` is -1": lambda: warploom.from_blocked(scales, -1, 4),
        "`scale` has shape .* broadcast": lambda: warploom.dequantize_int8_simple(codes.char(), x.float()),
        "`shift` has shape": lambda: warploom.adaln(x, one, x.T),
    }
    for message, call in mistakes.items():
        with pytest.raises(ValueError, match=message):
            call()


def samples(device):
    x, one = gaussian(device, 5, 32), torch.ones((), device=device)
    codes, scales = torch.ones(5, 32, dtype=torch.uint8, device=device), torch.ones(128, 4, device=device).to(E4M3)
    return {
        "quantize_per_tensor_fp8": (x, one, E5M2),
        "dequantize_per_tensor_fp8": (x.to(E4M3), one, torch.float16),
        "stochastic_rounding_fp8": (x, codes, E4M3),
        "quantize_nvfp4": (x[:, :20], one, True),
        "dequantize_nvfp4": (codes, one, scales, torch.float32),
        "quantize_mxfp8": (x,),
        "dequantize_mxfp8": (x.to(E4M3), scales.view(E8M0), torch.float32),
        "to_blocked": (codes,),
        "from_blocked": (scales, 5, 3),
        "swap_nibbles": (codes.T,),
        "quantize_int8_rowwise": (x,),
        "quantize_int8_tensorwise": (x, one),
        "dequantize_int8_simple": (codes.char(), one),
        "adaln": (x, x[0], x[1]),
        "rms_adaln": (x.T, one, one),
    }


@pytest.mark.parametrize("name", samples("cpu"))
def test_fakes_agree_with_the_operators(device, name):
    torch.library.opcheck(getattr(torch.ops.warploom, name), samples(device)[name], test_utils="test_faketensor")


def test_a_round_trip_compiles_whole_for_any_size(device):
    def round_trip(x, g):
        codes, scales = warploom.quantize_nvfp4(warploom.rms_adaln(x, g, g), g, pad_16x=True)
        return warploom.quantize_int8_tensorwise(warploom.dequantize_nvfp4(codes, g, scales), "recalculate")[0]

    compiled, g = (
        torch.compile(round_trip, fullgraph=True, dynamic=True, backend="aot_eager"),
        torch.full((), 0.5, device=device),
    )
    for rows in (77, 130):
        x = gaussian(device, rows, 32)
        assert_same(compiled(x, g), round_trip(x, g))


@needs_gpu
def test_a_graph_replays_on_new_values_and_scales():
    x, g = gaussian("cuda", 77, 96), torch.ones((), device="cuda")
    table = torch.randn(1, 1, 77, 48, 2, 2, device="cuda").mT

    def block():
        y = warploom.adaln(x, x[0], x[1].half())
        warploom.apply_rope1_(y[None, None], table)
        return *warploom.quantize_nvfp4(y, g), *warploom.quantize_int8_tensorwise(y)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = block()
    x.normal_()
    g.fill_(0.01)
    graph.replay()
    for got, want in zip(captured, block(), strict=True):
        assert_same(got, want)


@needs_gpu
def test_more_than_2_to_the_32_elements():
    rows = gaussian("cuda", 128, 4096)
    x, one = rows.repeat(2**13 + 1, 1), torch.ones((), device="cuda")
    noise = torch.full((), 77, dtype=torch.uint8, device="cuda")
    table = torch.randn(1, 1, 1, 64, 2, 2, device="cuda")

    def via_nvfp4(x):
        codes, scales = warploom.quantize_nvfp4(x, one)
        return warploom.dequantize_nvfp4(codes, one, scales)

    for operator in [
        lambda x: warploom.dequantize_per_tensor_fp8(warploom.quantize_per_tensor_fp8(x.flatten(), one), one).view_as(
            x
        ),
        lambda x: warploom.stochastic_rounding_fp8(x, noise.expand_as(x)),
        via_nvfp4,
        lambda x: warploom.dequantize_mxfp8(*warploom.quantize_mxfp8(x)),
        lambda x: warploom.quantize_int8_rowwise(x)[0],
        lambda x: warploom.quantize_int8_tensorwise(x)[0],
        lambda x: warploom.adaln(x, rows[0], rows[1]),
        lambda x: warploom.rms_rope1(x.view(1, -1, 32, 128), table, rows[0, :128]).view_as(x),
    ]:
        assert_same(operator(x)[-128:], operator(rows))

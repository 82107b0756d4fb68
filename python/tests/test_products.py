"""The quantized products as PyTorch sees them. Their numbers are checked in Rust, and against the vectors."""

import pytest
import torch
from exactness import UNIT, assert_near, assert_same
from support import gaussian, needs_gpu, product

import warploom

OPERATORS = [name for name in warploom.OPERATORS if "mm_" in name or "w4a" in name or name == "int8_linear"]


def codes(device, *shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8, device=device)


def arguments(operator, device, m=5, n=16, k=128):
    """By name, and in order."""
    x, weight, one = gaussian(device, m, k), gaussian(device, n, k), torch.ones((), device=device)
    by_group = gaussian(device, k // 64, n)
    match operator:
        case "scaled_mm_nvfp4" | "scaled_mm_mxfp8":
            scales = {"tensor_scale_a": one, "tensor_scale_b": one} if "fp4" in operator else {}
            (a, a_scales), (b, b_scales) = (
                warploom.quantize_nvfp4(own, one) if scales else warploom.quantize_mxfp8(own) for own in (x, weight)
            )
            a_scales, b_scales, a, b = (own.view(torch.uint8) for own in (a_scales, b_scales, a, b))
            return {"a": a, "b": b, **scales, "block_scale_a": a_scales, "block_scale_b": b_scales}
        case "quantize_svdquant_w4a4":
            return {"x": x, "smooth": weight[0].abs() + 1, "lora_down": gaussian(device, k, 8), "pad_size": 8}
        case "scaled_mm_svdquant_w4a4":
            packed = {"act": codes(device, m, k // 2), "wgt": codes(device, n, k // 2)}
            scales = {"ascales": gaussian(device, k // 64, m), "wscales": by_group}
            return packed | scales | {"lora_act_in": x[:, :8], "lora_up": weight[:, :8]}
        case "gemv_awq_w4a16":
            return {"x": x, "qweight": codes(device, n, k // 2), "wscales": by_group, "wzeros": by_group.flip(1)}
        case "mm_int8":
            return {"a": codes(device, m, k), "b": codes(device, k, n)}
    return {"x": x, "weight": codes(device, n, k), "weight_scale": one, "bias": by_group[0]}


def last(results):
    return results[-1] if isinstance(results, tuple) else results


@pytest.mark.parametrize("operator", OPERATORS)
def test_opcheck(device, operator):
    outcome = torch.library.opcheck(getattr(torch.ops.warploom, operator), tuple(arguments(operator, device).values()))
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize("operator", OPERATORS)
def test_offsets_pass_two_to_the_31(device, operator):
    given = arguments(operator, device, m=130)
    name, near = next(iter(given.items()))
    # Only the pages that are written take up memory.
    far = torch.empty_strided(near.shape, (1 << 24, 1), dtype=near.dtype, device=device).copy_(near)
    found, expected = (last(getattr(warploom, operator)(**given | {name: own})) for own in (far, near))
    assert found.equal(expected)


@pytest.mark.parametrize("operator", OPERATORS)
def test_no_rows(device, operator):
    assert len(last(getattr(warploom, operator)(**arguments(operator, device, m=0)))) == 0


@pytest.mark.parametrize("group", [32, 64, 192])
def test_awq_decodes_its_weights_first_for_many_rows(device, group):
    x, packed, bias = gaussian(device, 4096, 192), codes(device, 8, 96), gaussian(device, 8)
    scales, zeros = gaussian(device, 2, 192 // group, 8)
    nibbles = torch.stack([packed & 15, packed >> 4 & 15], -1).view(8, -1, group)
    weights = ((nibbles - 8) * scales.T[..., None].double() + zeros.T[..., None]).flatten(1)
    y = warploom.gemv_awq_w4a16(x, packed, scales, zeros, bias, group)
    assert_near(y, x.double() @ weights.to(x.dtype).double().T + bias, 2 * UNIT[x.dtype])


def test_svdquant_divides_exactly_beside_ties(device):
    """Each group has its largest quotient, and then quotients that are odd multiples of a fourteenth of it."""
    smooth = gaussian(device, 192).abs() + 0.5
    multiples = torch.cat([torch.tensor([14]), torch.arange(63) % 14 * 2 - 13]).to(device)
    smooth[:64], smooth[64:128], smooth[191] = 3, smooth[64], torch.inf
    x = (multiples.repeat(3) * torch.arange(1, 71, device=device)[:, None]).bfloat16()
    packed, scales, _ = warploom.quantize_svdquant_w4a4(x, smooth, gaussian(device, 192, 1), 1)
    quotients = (x.cpu().float() / smooth.cpu().float()).unflatten(1, (3, 64))
    steps = quotients.abs().amax(2, keepdim=True) / 7
    nibbles = (quotients / steps).round().flatten(1).to(torch.int8)
    assert_same(packed, nibbles[:, ::2] & 15 | nibbles[:, 1::2] << 4)
    assert_same(scales, steps[..., 0].T.bfloat16().contiguous())


def test_no_columns_leave_the_bias(device):
    bias, groups = gaussian(device, 16), gaussian(device, 0, 16)
    y = warploom.gemv_awq_w4a16(gaussian(device, 3, 0), codes(device, 16, 0), groups, groups, bias)
    assert_same(y, bias.expand(3, 16).contiguous())
    assert not warploom.mm_int8(codes(device, 3, 0), codes(device, 0, 16)).any()


@pytest.mark.parametrize("operator", ["scaled_mm_nvfp4", "scaled_mm_mxfp8"])
def test_a_nan_scale_spoils_only_its_row_or_column(device, operator):
    given = arguments(operator, device)
    given["block_scale_a"].view(-1)[2 * 16 + 1] = given["block_scale_b"].view(-1)[7 * 16] = 255
    rows, columns = torch.arange(5, device=device)[:, None], torch.arange(16, device=device)
    assert torch.equal(getattr(warploom, operator)(**given).isnan(), (rows == 2) | (columns == 7))


def test_svdquant_terms_may_pass_the_range_of_f16(device):
    """Each value of `act` is 7 times 60000."""
    act = torch.full((8, 32), 0x77, dtype=torch.int8, device=device)
    large, small = (torch.full((1, 8), value, dtype=torch.float16, device=device) for value in (60000, 2**-14))
    y = warploom.scaled_mm_svdquant_w4a4(act, act, large, small, 0 * large.T, 0 * large.T)
    assert_near(y, torch.full((8, 8), 64 * 49 * 60000 * 2**-14), UNIT[torch.float16])


@pytest.mark.parametrize(
    ("operator", "name", "change", "message"),
    [
        ("scaled_mm_nvfp4", "block_scale_b", lambda old: old[:64], "128×4 tiling"),
        ("scaled_mm_nvfp4", "a", lambda old: old[:, :4], "multiple of 16"),
        ("scaled_mm_nvfp4", "tensor_scale_a", lambda old: old.expand(2), "one number"),
        ("scaled_mm_mxfp8", "b", lambda old: old[:, :32], "as long as those of `a`"),
        ("scaled_mm_mxfp8", "out_dtype", lambda _: torch.int32, "f16, bf16 or f32"),
        ("quantize_svdquant_w4a4", "pad_size", lambda _: 0, "positive"),
        ("quantize_svdquant_w4a4", "smooth", lambda old: old.float(), "as `x` is"),
        ("scaled_mm_svdquant_w4a4", "ascales", lambda old: old.T, "each group and row"),
        ("scaled_mm_svdquant_w4a4", "lora_up", lambda old: old[None], r"must be \[16, 8\]"),
        ("gemv_awq_w4a16", "group_size", lambda _: 48, "32, 64, 128"),
        ("gemv_awq_w4a16", "bias", lambda _: torch.ones(3), "each column"),
        ("mm_int8", "b", lambda old: old.T, "each column of `a`"),
        ("int8_linear", "weight_tiled", lambda _: True, "AMD"),
        ("int8_linear", "weight_scale", lambda old: old.expand(3), "1 or 16"),
    ],
)
def test_refusals_name_the_argument(operator, name, change, message):
    given = arguments(operator, "cpu")
    with pytest.raises(ValueError, match=f"`{name}` .*{message}"):
        getattr(warploom, operator)(**given | {name: change(given.get(name))})


def test_a_residual_needs_its_scale():
    with pytest.raises(ValueError, match="`residual_scale` is missing"):
        warploom.int8_linear(**arguments("int8_linear", "cpu"), residual=torch.ones(5, 16))


@needs_gpu
@pytest.mark.parametrize("sizes", [(1, 3072, 12288), (300, 1000, 3072), (2100, 3072, 1088)])
def test_real_sizes(sizes):
    given = arguments("gemv_awq_w4a16", "cuda", *sizes)
    nibbles = torch.stack([given["qweight"] & 15, given["qweight"] >> 4 & 15], -1).view(sizes[1], -1, 64)
    weight = (nibbles - 8) * given["wscales"].T[..., None].double() + given["wzeros"].T[..., None]
    assert_near(warploom.gemv_awq_w4a16(**given), product(given["x"], weight.flatten(1)), 4 * UNIT[torch.bfloat16])
    a, b = arguments("mm_int8", "cuda", *sizes).values()
    assert torch.equal(warploom.mm_int8(a, b).double(), product(a, b.T))
    m, n, k = sizes
    (a, a_scales), (b, b_scales) = pair = [warploom.quantize_mxfp8(gaussian("cuda", rows, k)) for rows in (m, n)]
    want = product(*(warploom.dequantize_mxfp8(*operand) for operand in pair))
    assert_near(warploom.scaled_mm_mxfp8(a, b, a_scales, b_scales), want, 2 * UNIT[torch.bfloat16])


@needs_gpu
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_graph_of_a_split_product_repeats_its_bits(operator):
    given, graph = arguments(operator, "cuda", 16, 1024, 8192), torch.cuda.CUDAGraph()
    first = last(getattr(warploom, operator)(**given))
    with torch.cuda.graph(graph):
        again = last(getattr(warploom, operator)(**given))
    for _ in range(3):
        again.zero_()
        graph.replay()
        assert_same(again, first)

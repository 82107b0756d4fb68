"""The quantizers against their rules, written out in PyTorch."""

import pytest
import torch
from exactness import assert_near, assert_same
from support import gaussian, needs_gpu

import warploom

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
FLOATS = [torch.bfloat16, torch.float16, torch.float32]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


def to_fp8(x, dtype):
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)


def tiled(scales):
    """By the formula for the offset of each scale."""
    (rows, columns), across = scales.shape, (scales.shape[1] + 3) // 4
    r, c = torch.arange(rows)[:, None], torch.arange(columns)
    flat = torch.zeros((rows + 127) // 128 * across * 512, dtype=torch.uint8)
    flat[(r // 128 * across + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales.view(torch.uint8)
    return flat.view((rows + 127) // 128 * 128, 4 * across).view(scales.dtype)


def nvfp4(x, g):
    """The bytes, the tiled scales, and the values that they stand for."""
    blocks = x.cpu().float().unflatten(1, (-1, 16))
    largest = blocks.abs().amax(2, keepdim=True)
    scales = to_fp8(torch.where(largest == 0, 0, largest / 6 / g), E4M3)
    step = g * scales.float()
    ratio = torch.where(step == 0, 0, blocks / step).double()
    # Among codes that are equally near, the even ones come first.
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    magnitudes = order[(ratio.abs().clamp(max=6)[..., None] - E2M1[order]).abs().argmin(-1)]
    codes = (magnitudes + 8 * ratio.signbit()).flatten(1).byte()
    values = (E2M1[magnitudes].copysign(ratio).float() * step).flatten(1)
    return codes[:, ::2] << 4 | codes[:, 1::2], tiled(scales[..., 0]), values


def mxfp8(x):
    blocks = x.cpu().double().unflatten(1, (-1, 32))
    largest = blocks.abs().amax(2, keepdim=True)
    powers = 2.0 ** torch.arange(-127, 128, dtype=torch.float64)
    biased = (powers * 448 < largest).sum(2, keepdim=True)
    codes = torch.where(largest == 0, 0, blocks / powers[biased]).float().to(E4M3)
    return codes.flatten(1), tiled(biased[..., 0].byte()).view(E8M0), (codes.double() * powers[biased]).flatten(1)


def int8(x, scale):
    divisor = scale.to(x.dtype)
    divisor = torch.where(divisor == 0, torch.finfo(x.dtype).tiny, divisor)
    return (x.cpu().float() / divisor.float()).to(x.dtype).round().clamp(-128, 127).to(torch.int8)


def int8_scale(largest):
    return (largest.cpu().float() / 127).clamp(min=1e-30)


def layouts(x):
    """The same values: plain, one element off, with gaps between the rows, and with the first axis innermost."""
    shifted = x.new_empty(x.numel() + 1)[1:].view(x.shape)
    spaced = x.new_empty(*x.shape[:-1], x.shape[-1] + 3)[..., : x.shape[-1]]
    turned = x.new_empty(*x.shape[1:], x.shape[0]).movedim(-1, 0)
    return [x, *(view.copy_(x) for view in (shifted, spaced, turned))]


def wide_ranging(device, rows, columns, dtype):
    return (torch.randn(rows, columns) * 2.0 ** torch.randint(-14, 8, (rows, 1))).to(device, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fp8", [E4M3, E5M2])
def test_per_tensor_fp8(device, dtype, fp8):
    x, scale = wide_ranging(device, 6, 48, dtype).view(2, 3, 48), torch.tensor(0.37)
    x[0, 0, :4] = torch.tensor([torch.inf, -torch.inf, torch.nan, -0.0])
    want = to_fp8(x.cpu().float() * (1 / scale), fp8)
    for view, codes in zip(layouts(x), layouts(want.to(device)), strict=True):
        assert_same(warploom.quantize_per_tensor_fp8(view, scale.to(device), fp8), want)
        assert_same(
            warploom.dequantize_per_tensor_fp8(codes, scale.to(device), dtype), (want.float() * scale).to(dtype)
        )


@pytest.mark.parametrize("shape", [(), (0, 5), (70001,), (2, 2, 2, 2, 2, 2, 2, 3)])
def test_elementwise_operators_take_any_shape(device, shape):
    x = gaussian(device, *shape).permute(*reversed(range(len(shape)))) if shape else gaussian(device)
    codes = warploom.quantize_per_tensor_fp8(x, torch.ones(1, device=device))
    assert_same(codes, x.cpu().to(E4M3))
    packed = codes.view(torch.uint8)
    assert_same(warploom.swap_nibbles(packed), packed << 4 | packed >> 4)


@pytest.mark.parametrize(("fp8", "kept_bits", "least"), [(E4M3, 3, -6), (E5M2, 2, -14)])
def test_stochastic_rounding_of_every_f16(device, fp8, kept_bits, least):
    x, rng = torch.arange(2**16).short().view(torch.float16), torch.randint(256, (2**16,), dtype=torch.uint8)
    size = x.double().abs().clamp(max=torch.finfo(fp8).max)
    step = 2 ** (size.log2().floor().clamp(min=least) - kept_bits)
    want = ((size / step + rng / 256).floor() * step * torch.where(x < 0, -1, 1)).float().to(fp8)
    noise = rng.to(device, copy=True)
    assert_same(warploom.stochastic_rounding_fp8(x.to(device), noise, fp8), want)
    assert_same(noise, rng)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nvfp4(device, dtype):
    x, g = wide_ranging(device, 35, 80, dtype), torch.tensor(0.0123)
    x[0, :16], x[1, 0], x[2, 0] = -0.0, torch.inf, -torch.inf
    codes, scales, values = nvfp4(x, g)
    for view, stored in zip(layouts(x), layouts(codes.to(device)), strict=True):
        for got, want in zip(warploom.quantize_nvfp4(view, g.to(device)), (codes, scales), strict=True):
            assert_same(got, want)
        assert_same(warploom.dequantize_nvfp4(stored, g.to(device), scales.to(device), dtype), values.to(dtype))


@pytest.mark.parametrize("g", [1e-42, 3e-38, 2e-18, 1e-3, 0.7, 9e17, 1e33])
def test_nvfp4_divides_exactly_beside_every_tie(device, g):
    g, midpoints = torch.tensor(g), (E2M1[1:] + E2M1[:-1]).float() / 2
    steps = g * torch.arange(8, 127, dtype=torch.uint8).view(E4M3).float()[:, None]
    ties = torch.cat([6 * steps, midpoints * steps], 1)
    x = torch.cat([ties, -ties.nextafter(ties * 0), ties, ties.nextafter(ties * 2)], 1)
    assert_same(warploom.quantize_nvfp4(x.to(device), g.to(device))[0], nvfp4(x, g)[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("g", [1.0, 1 - 2**-24, 1 - 2**-23, 1 + 2**-23, 0.75 - 2**-24, 0.875 + 2**-24])
def test_nvfp4_divides_16_bit_numbers_exactly(device, dtype, g):
    """These steps put each quotient on a tie, or as near to one as it can be."""
    g, midpoints = torch.tensor(g), (E2M1[1:] + E2M1[:-1]).float() / 2
    steps = g * torch.arange(8, 127, dtype=torch.uint8).view(E4M3).float()[:, None]
    ties = torch.cat([6 * steps, midpoints * steps], 1).to(dtype)
    x = torch.cat([ties, -ties], 1)
    assert_same(warploom.quantize_nvfp4(x.to(device), g.to(device))[0], nvfp4(x, g)[0])


@pytest.mark.parametrize("g", [2e-18, 0.0123, 9e17, 1e25])
def test_nvfp4_scales_beside_every_tie_and_in_every_binade(device, g):
    g, scales = torch.tensor(g), torch.arange(127, dtype=torch.uint8).view(E4M3).float()
    ties = (scales[1:] + scales[:-1]) / 2 * g * 6
    beside = (ties.view(torch.int32) + torch.arange(-2, 3, dtype=torch.int32)[:, None]).view(torch.float32)
    largest = torch.cat([beside.flatten(), 1.3 * 2.0 ** torch.arange(-149, 127)]).view(-1, 6, 1)
    x = (largest * torch.linspace(-1, 0.9, 16)).flatten(1)
    for got, want in zip(warploom.quantize_nvfp4(x.to(device), g.to(device)), nvfp4(x, g), strict=False):
        assert_same(got, want)


def test_nvfp4_pads_and_swaps(device):
    x, g = gaussian(device, 130, 21), torch.tensor(0.01)
    codes, scales, values = nvfp4(torch.nn.functional.pad(x, (0, 11, 0, 14)), g)
    got = warploom.quantize_nvfp4(x, g.to(device), pad_16x=True, hi_first=False)
    assert_same(warploom.swap_nibbles(got[0]), codes)
    assert_same(got[1], scales)
    assert_same(warploom.dequantize_nvfp4(got[0], g.to(device), got[1], torch.float32, hi_first=False), values)


def test_zero_and_nonfinite_blocks(device):
    x, zero = torch.zeros(3, 32, device=device), torch.zeros((), device=device)
    assert not any(part.view(torch.uint8).any() for part in warploom.quantize_nvfp4(-x, zero))
    x[1, 20], x[2, 3] = torch.nan, -torch.inf
    scales = warploom.from_blocked(warploom.quantize_nvfp4(x, zero + 1)[1], 3, 2)
    assert_same(scales.float(), torch.tensor([[0, 0], [0, torch.nan], [448, 0]]))
    assert warploom.from_blocked(warploom.quantize_mxfp8(x)[1], 3, 1).view(torch.uint8).tolist() == [[0], [255], [255]]
    codes, scales = warploom.quantize_int8_rowwise(x)
    assert_same(scales, torch.tensor([[1e-30], [torch.nan], [torch.inf]]))
    assert not codes[0].any() and warploom.quantize_int8_tensorwise(x)[1].isnan()


@pytest.mark.parametrize("dtype", FLOATS)
def test_mxfp8(device, dtype):
    x = wide_ranging(device, 35, 160, dtype)
    x[0], x[1, 0], x[2], x[3, 0] = -0.0, torch.finfo(dtype).max, torch.finfo(dtype).tiny / 4, 448
    codes, scales, values = mxfp8(x)
    for view, stored in zip(layouts(x), layouts(codes.to(device)), strict=True):
        for got, want in zip(warploom.quantize_mxfp8(view), (codes, scales), strict=True):
            assert_same(got, want)
        assert_same(warploom.dequantize_mxfp8(stored, scales.to(device), dtype), values.float().to(dtype))
    assert warploom.quantize_mxfp8(x[:, :33], pad_32x=True)[0].shape == (64, 64)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_mxfp8_scale_of_every_finite_magnitude(device, dtype):
    sizes = torch.arange(2**15).short().view(dtype).nan_to_num()
    x = torch.nn.functional.pad(-sizes[:, None], (5, 26)).view(-1, 256)
    for got, want in zip(warploom.quantize_mxfp8(x.to(device)), mxfp8(x), strict=False):
        assert_same(got, want)


@pytest.mark.parametrize("shape", [(130, 5), (1, 37), (0, 3), (3, 0)])
def test_tiling(device, shape):
    scales = torch.randint(127, shape, dtype=torch.uint8).view(E4M3)
    blocked = warploom.to_blocked(scales.to(device).T.contiguous().T)
    assert_same(blocked, tiled(scales).flatten())
    assert_same(warploom.from_blocked(blocked, *shape), scales)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(34, 136), (10, 520), (6, 1096), (6, 2056), (2, 8264)])
def test_int8(device, dtype, shape):
    x = wide_ranging(device, *shape, dtype).unflatten(0, (2, -1))
    x[0, 0] *= 1e-7
    by_row, whole = int8_scale(x.abs().amax(-1, keepdim=True)), int8_scale(x.abs().max())
    for view in layouts(x):
        for (codes, scale), want in [
            (warploom.quantize_int8_rowwise(view), by_row),
            (warploom.quantize_int8_tensorwise(view), whole),
        ]:
            assert_same(scale, want)
            assert_same(codes, int8(x, want))
            assert_same(warploom.dequantize_int8_simple(codes, scale), codes.cpu() * want)


def test_int8_divides_bf16_fractions_by_each_other_exactly(device):
    fractions = torch.arange(128, 256).bfloat16()
    # The first column sets each row's scale to about one of them.
    x = torch.cat([fractions[:, None] * 127, (fractions * 64).expand(128, -1)], 1)
    codes, scales = warploom.quantize_int8_rowwise(x.to(device))
    assert_same(codes, int8(x, scales.cpu()))


@pytest.mark.parametrize("scale", [0.013, 1e-30, -2.0, 1e6])
def test_int8_under_a_given_scale(device, scale):
    x = wide_ranging(device, 4, 33, torch.float16)
    for given in (scale, torch.tensor([scale])):
        codes, returned = warploom.quantize_int8_tensorwise(x, given)
        assert_same(returned, torch.tensor(scale))
        assert_same(codes, int8(x, torch.tensor(scale)))


@pytest.mark.parametrize("quantize", [warploom.quantize_int8_rowwise, warploom.quantize_int8_tensorwise])
def test_stochastic_int8_is_repeatable_and_unbiased(device, quantize):
    x = torch.tensor([127, -127, 2.25, -0.875], device=device).repeat(32, 64)
    first, again, other = (quantize(x, stochastic_rounding=key)[0] for key in (7, 7, 8))
    assert first.equal(again) and not first.equal(other) and not first[0].equal(first[1])
    assert ((first - x).abs() < 1).all()
    # Five deviations of the mean of 2048.
    assert (first - x).view(-1, 4).mean(0).abs().max() < 0.05
    assert quantize(x, stochastic_rounding=-1)[0].equal(x.round().char())


def test_int8_scales_broadcast_both_ways(device):
    codes, scale = (
        torch.randint(-128, 128, (3, 1, 20), dtype=torch.int8, device=device),
        torch.rand(5, 20, device=device),
    )
    assert_same(warploom.dequantize_int8_simple(codes, scale), codes * scale)


def test_empty_tensors(device):
    x, one = gaussian(device, 0, 32), torch.ones((), device=device)
    assert warploom.dequantize_mxfp8(*warploom.quantize_mxfp8(x)).shape == (0, 32)
    codes, scales = warploom.quantize_nvfp4(x.T, one)
    assert warploom.dequantize_nvfp4(codes, one, scales).shape == (32, 0)
    assert_same(warploom.quantize_int8_rowwise(x.T)[1], torch.full((32, 1), 1e-30))
    assert_same(warploom.quantize_int8_tensorwise(x)[1], torch.tensor(1e-30))
    assert warploom.adaln(x, one, one).shape == (0, 32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [100, 1100, 8264])
def test_modulated_norms(device, dtype, width):
    x = gaussian(device, 2, 3, width, dtype=dtype) + 8
    scale, shift = gaussian(device, 2, 1, 2 * width, dtype=dtype).chunk(2, -1)
    norms = {warploom.adaln: torch.nn.functional.layer_norm, warploom.rms_adaln: torch.nn.functional.rms_norm}
    for (operator, norm), view, offset in zip(norms.items(), layouts(x)[::3], (shift, shift[0].float()), strict=True):
        got = operator(view, scale, offset, eps=0.25)
        assert got.dtype == dtype
        want = norm(x.double(), (width,), eps=0.25) * (1 + scale.double()) + offset
        assert_near(got, want, max(torch.finfo(dtype).eps / 2, 2**-18))


@pytest.mark.parametrize("width", [100, 8264])
def test_layer_norm_is_accurate_far_from_zero(device, width):
    x, zero = gaussian(device, 2, width, dtype=torch.float32) + 1000, torch.zeros((), device=device)
    x[1] = 1000
    got = warploom.adaln(x, zero, zero)
    # float32 holds the mean to 2⁻¹⁴.
    assert_near(got[0], torch.nn.functional.layer_norm(x[0].double(), (width,)), 2**-12)
    assert not got[1].any()


@pytest.mark.parametrize("width", [100, 520, 2056])
def test_layer_norm_of_a_row_does_not_depend_on_its_neighbours(device, width):
    x, zero = gaussian(device, 3, width, dtype=torch.float32), torch.zeros((), device=device)
    alone = warploom.adaln(x, zero, zero)
    assert_near(alone, torch.nn.functional.layer_norm(x.double(), (width,), eps=1e-6), 2**-18)
    x[1] += 1000
    assert_same(warploom.adaln(x, zero, zero)[::2], alone[::2])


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

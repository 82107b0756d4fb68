"""The quantizers against their rules, written out in PyTorch."""

import pytest
import torch
from exactness import assert_same
from support import FLOATS, gaussian, layouts

import warploom

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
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


@pytest.mark.parametrize("seed", [0, 7])
def test_short_int8_rows_do_not_depend_on_how_many_there_are(device, seed):
    x = torch.randn(2049, 40).bfloat16().to(device)
    x[1, 3], x[2, 5] = torch.nan, torch.inf
    few, many = (warploom.quantize_int8_rowwise(rows, stochastic_rounding=seed) for rows in (x[:9], x))
    for own, other in zip(few, many, strict=True):
        assert_same(own, other[:9].cpu())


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

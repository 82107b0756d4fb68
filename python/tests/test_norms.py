"""The modulated norms against f64."""

import pytest
import torch
from exactness import assert_near, assert_same
from support import FLOATS, gaussian, layouts

import warploom


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [100, 520, 1100, 2056, 4096, 8264])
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


@pytest.mark.parametrize("width", [100, 1100])
def test_rows_that_are_held_keep_their_own_modulation_and_mean(device, width):
    x, scale, shift = gaussian(device, 3, 19, width, dtype=torch.float16)
    x[1] += 1000
    x[2] = 1000
    want = torch.nn.functional.rms_norm(x.double(), (width,), eps=1e-6) * (1 + scale.double()) + shift
    assert_near(warploom.rms_adaln(x, scale, shift), want, 2**-11)
    got = warploom.adaln(x, scale, shift)
    assert_near(
        got, torch.nn.functional.layer_norm(x.double(), (width,), eps=1e-6) * (1 + scale.double()) + shift, 2**-11
    )
    assert_same(got[2], shift[2])


@pytest.mark.parametrize("width", [100, 520, 2056])
def test_layer_norm_of_a_row_does_not_depend_on_its_neighbours(device, width):
    x, zero = gaussian(device, 3, width, dtype=torch.float32), torch.zeros((), device=device)
    alone = warploom.adaln(x, zero, zero)
    assert_near(alone, torch.nn.functional.layer_norm(x.double(), (width,), eps=1e-6), 2**-18)
    x[1] += 1000
    assert_same(warploom.adaln(x, zero, zero)[::2], alone[::2])

"""The two ways in which the results of quantized operators are compared."""

import torch

#: The unit of a tolerance. That of float32 has room for the order of a sum.
UNIT = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 2**-19}
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def assert_same(got, want):
    """The same bits, but that any NaN matches any other."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.cpu(), want.cpu()
    same = got.view(INTEGERS[got.element_size()]) == want.view(INTEGERS[got.element_size()])
    wrong = ~(same | got.float().isnan() & want.float().isnan())
    assert not wrong.any(), (
        f"at {wrong.nonzero()[:4].tolist()}: {got.float()[wrong][:4]}, not {want.float()[wrong][:4]}"
    )


def assert_near(got, want, tolerance):
    """Each element is within `tolerance` of its own size plus the root mean square of its row. A NaN fails."""
    assert got.shape == want.shape
    want = want.double().cpu()
    bound = tolerance * (want.abs() + want.square().mean(-1, keepdim=True).sqrt())
    excess = (got.double().cpu() - want).abs() - bound - (2**-24 if got.dtype == torch.float16 else 0)
    assert (excess <= 0).all(), f"{(~(excess <= 0)).sum()} elements are too far off, by up to {excess.max()}"

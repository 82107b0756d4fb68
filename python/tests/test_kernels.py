"""Calling kernels of one's own."""

import numpy as np
import pytest
import torch
from support import KERNELS, assert_close, gaussian, needs_gpu, product

import warploom


@pytest.fixture(scope="module")
def kernels():
    return warploom.compile(KERNELS)


def test_a_module_describes_itself(kernels):
    assert list(kernels) == ["axpy", "gemm", "count", "widen"]
    assert (repr(kernels["axpy"]), kernels.axpy.__doc__) == ("<warploom kernel axpy(x, y, a)>", "y = a · x + y")
    with pytest.raises(AttributeError, match="the kernels are axpy, gemm"):
        kernels.missing()


def test_variants_are_added_as_calls_need_them(device):
    gemm = warploom.compile(KERNELS).gemm
    for dtype, start in [(torch.bfloat16, 0), (torch.bfloat16, 1), (torch.float16, 1), (torch.bfloat16, 0)]:
        a, b = gaussian(device, 70, 80, dtype=dtype)[:, start : start + 72], gaussian(device, 40, 72, dtype=dtype)
        bias, c = gaussian(device, 40, dtype=dtype), a.new_empty(70, 40)
        gemm(a, b, bias, c)
        assert_close(c, product(a, b) + bias)
        gemm(a, b, c=c)
        assert_close(c, product(a, b))


def test_scalars_take_values_and_defaults(kernels, device):
    y = torch.empty(3, dtype=torch.int32, device=device)
    for arguments, expected in [((5,), [5, 6, 7]), ((-5, True), [-5, -6, -7]), ((np.int64(1), np.True_), [1, 0, -1])]:
        kernels.count(y, *arguments)
        assert y.tolist() == expected
    total = torch.zeros(1, 1, device=device)
    for a in (None, 2, 0.5, np.float32(0.25)):
        kernels.axpy(torch.ones_like(total), total, a)
    assert total.item() == 3.75


@pytest.mark.parametrize(
    "name", ["bool", "int8", "uint8", "int32", "uint32", "int64", "float8_e4m3fn", "float8_e5m2", "half", "bfloat16"]
)
def test_every_type_is_recognised(kernels, name):
    x, y = torch.tensor([0, 1, -3, 96]).to(getattr(torch, name)), torch.empty(4)
    kernels.widen(x, y)
    assert torch.equal(y, x.float())


def test_interleaved_views_keep_their_neighbours(kernels, device):
    packed = gaussian(device, 9, 40, 3, dtype=torch.float32)
    expected = packed.clone()
    expected[..., 1] += expected[..., 0]
    kernels.axpy(packed[..., 0], packed[..., 1])
    assert torch.equal(packed, expected)


def test_autograd_sees_a_write(kernels):
    saved = torch.ones(2, 2)
    loss = (torch.ones(2, 2, requires_grad=True) * saved).sum()
    kernels.axpy(torch.ones(2, 2), saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        kernels.axpy(saved, total := torch.ones(2, 2))
    assert total.tolist() == [[3, 3], [3, 3]]


class OldProducer:
    """Knows DLPack as it was before version 1."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [np.asarray, OldProducer])
def test_dlpack_arrays_mix_with_tensors(kernels, wrap):
    x, y = np.arange(15, dtype=np.float32).reshape(3, 5)[::-1], np.ones((5, 3), np.float32).T
    kernels.axpy(wrap(x), wrap(y), 2)
    kernels.axpy(torch.ones(3, 5), wrap(y))
    np.testing.assert_array_equal(y, 2 * x + 2)


@needs_gpu
def test_cupy_arrays_on_a_stream_of_their_own(kernels):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.full((4096, 4096), 3, cupy.float32), cupy.ones((4096, 4096), cupy.float32)
        kernels.axpy(x, y, 2)
        assert (y.get() == 7).all()


X, Y, COUNTS = torch.ones(4, 4), torch.ones(4, 4), torch.zeros(4, dtype=torch.int32)
READ_ONLY = np.frombuffer(bytes(64), np.float32).reshape(4, 4)
REFUSALS = [
    (lambda module: module.axpy(X), ValueError, "argument `y` is missing"),
    (lambda module: module.axpy(X, Y[:2]), ValueError, "axis 0 of `y` has size 2, but must be M = 4"),
    (lambda module: module.axpy(X, Y.half()), ValueError, "`y` is f16, but must be f32"),
    (lambda module: module.axpy(Y.T, Y), ValueError, "`y` is written, but may share memory with `x`"),
    (lambda module: module.axpy(X, Y[:1].expand(4, 4)), ValueError, "may reach an element twice"),
    (lambda module: module.axpy(X, READ_ONLY), ValueError, "`y` is written, but the array is read-only"),
    (lambda module: module.count(COUNTS, 2**31), ValueError, "`start` is 2147483648"),
    (lambda module: module.count(COUNTS, 1.5), ValueError, "`start` is 1.5"),
    (lambda module: module.axpy(X, Y, 1, 2), TypeError, "4 arguments were given for 3 parameters"),
    (lambda module: module.axpy(X, Y, b=1), TypeError, "there is no parameter `b`"),
    (lambda module: module.axpy(X, Y, x=X), TypeError, "`x` is given twice"),
    (lambda module: module.axpy(X, Y, "2"), TypeError, "`a` must be a number or a bool, not str"),
    (lambda module: module.axpy(X, Y, X[0, 0]), TypeError, "`a` must be a number or a bool, not Tensor"),
    (lambda module: module.axpy(1, Y), TypeError, "`x` must be a tensor, not int"),
]


@pytest.mark.parametrize(("call", "kind", "message"), REFUSALS, ids=[message for *_, message in REFUSALS])
def test_bad_calls_are_refused_before_the_launch(kernels, call, kind, message):
    with pytest.raises(kind, match=message):
        call(kernels)
    assert Y.eq(1).all() and COUNTS.eq(0).all()

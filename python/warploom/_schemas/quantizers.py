"""The quantizers, their inverses, and the norms."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .. import _native
from .._torch import define


def padded(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def fake_converted(x: Tensor, _: Tensor, output_type: torch.dtype) -> Tensor:
    return x.new_empty(x.shape, dtype=output_type)


def fake_same(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def fake_to_blocked(matrix: Tensor, flatten: bool) -> Tensor:
    rows, columns = padded(matrix.shape[0], 128), padded(matrix.shape[1], 4)
    return matrix.new_empty((rows * columns,) if flatten else (rows, columns))


def fake_block_scaled(
    x: Tensor, pads: bool, block: int, per_byte: int, codes: torch.dtype, scales: torch.dtype
) -> tuple[Tensor, Tensor]:
    rows, columns = (padded(size, block if pads else 1) for size in x.shape)
    plain_scales = x.new_empty((rows, columns // block), dtype=scales)
    return x.new_empty((rows, columns // per_byte), dtype=codes), fake_to_blocked(plain_scales, False)


def fake_int8(by_row: bool, x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=torch.int8), x.new_empty(
        (*x.shape[:-1], 1) if by_row else (), dtype=torch.float32
    )


PAIR = "(Tensor, Tensor)"
OPERATORS: dict[str, tuple[str, Callable[..., object]]] = {
    "quantize_per_tensor_fp8": ("(Tensor x, Tensor scale, ScalarType output_type) -> Tensor", fake_converted),
    "dequantize_per_tensor_fp8": ("(Tensor x, Tensor scale, ScalarType output_type) -> Tensor", fake_converted),
    "stochastic_rounding_fp8": ("(Tensor x, Tensor rng, ScalarType output_type) -> Tensor", fake_converted),
    "quantize_nvfp4": (
        f"(Tensor x, Tensor per_tensor_scale, bool pad_16x=False, bool hi_first=True) -> {PAIR}",
        lambda x, _, pads, __: fake_block_scaled(x, pads, 16, 2, torch.uint8, torch.float8_e4m3fn),
    ),
    "dequantize_nvfp4": (
        "(Tensor qx, Tensor per_tensor_scale, Tensor block_scales, ScalarType output_type, bool hi_first=True)"
        " -> Tensor",
        lambda qx, _, __, dtype, ___: qx.new_empty((qx.shape[0], 2 * qx.shape[1]), dtype=dtype),
    ),
    "quantize_mxfp8": (
        f"(Tensor x, bool pad_32x=False) -> {PAIR}",
        lambda x, pads: fake_block_scaled(x, pads, 32, 1, torch.float8_e4m3fn, torch.float8_e8m0fnu),
    ),
    "dequantize_mxfp8": ("(Tensor qx, Tensor block_scales, ScalarType output_type) -> Tensor", fake_converted),
    "to_blocked": ("(Tensor input_matrix, bool flatten=True) -> Tensor", fake_to_blocked),
    "from_blocked": (
        "(Tensor blocked_matrix, SymInt num_rows, SymInt num_cols) -> Tensor",
        lambda blocked, *shape: blocked.new_empty(shape),
    ),
    "swap_nibbles": ("(Tensor packed) -> Tensor", fake_same),
    "quantize_int8_rowwise": (
        f"(Tensor x, SymInt stochastic_rounding=0) -> {PAIR}",
        functools.partial(fake_int8, True),
    ),
    "quantize_int8_tensorwise": (
        f"(Tensor x, Tensor? scale=None, float? scale_number=None, SymInt stochastic_rounding=0) -> {PAIR}",
        functools.partial(fake_int8, False),
    ),
    "dequantize_int8_simple": (
        "(Tensor q, Tensor scale) -> Tensor",
        lambda q, scale: q.new_empty(torch.broadcast_shapes(q.shape, scale.shape), dtype=torch.float32),
    ),
    "adaln": ("(Tensor x, Tensor scale, Tensor shift, float eps=1e-06) -> Tensor", fake_same),
    "rms_adaln": ("(Tensor x, Tensor scale, Tensor shift, float eps=1e-06) -> Tensor", fake_same),
}
for name, (schema, fake) in OPERATORS.items():
    define(name, schema, getattr(_native, name), fake)

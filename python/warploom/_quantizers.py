"""The quantizers and their inverses, with comfy-kitchen's names, signatures and bytes.

Float tensors are float16, bfloat16 or float32, with any strides. A `scale` tensor is one float32 on their device.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._dispatch import BFLOAT16, FLOAT8_E4M3, FLOAT32, run_operator

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def quantize_per_tensor_fp8(x: Tensor, scale: Tensor, output_type: torch.dtype = FLOAT8_E4M3) -> Tensor:
    """`x * (1 / scale)` as float8_e4m3fn or float8_e5m2, saturating."""
    y: Tensor = run_operator("quantize_per_tensor_fp8", x, scale, output_type)
    return y


def dequantize_per_tensor_fp8(x: Tensor, scale: Tensor, output_type: torch.dtype = BFLOAT16) -> Tensor:
    """`x * scale`, for an `x` in float8_e4m3fn or float8_e5m2."""
    y: Tensor = run_operator("dequantize_per_tensor_fp8", x, scale, output_type)
    return y


def stochastic_rounding_fp8(x: Tensor, rng: Tensor, output_type: torch.dtype = FLOAT8_E4M3) -> Tensor:
    """`x` as float16 and then as fp8, away from zero where the part of a step that is dropped plus `rng / 256` is 1.

    `rng` is uint8 with the shape of `x`, and is only read.
    """
    y: Tensor = run_operator("stochastic_rounding_fp8", x, rng, output_type)
    return y


def quantize_nvfp4(
    x: Tensor, per_tensor_scale: Tensor, epsilon: float = 0.0, pad_16x: bool = False, hi_first: bool = True
) -> tuple[Tensor, Tensor]:
    """Gives e2m1 codes as uint8 `[M, K / 2]`, and a float8_e4m3fn scale for every 16, tiled as by `to_blocked`.

    Args:
        x: `[M, K]`, where 16 divides `K` unless it is padded.
        per_tensor_scale: Usually the largest magnitude over 2688.
        epsilon: Has no effect.
        pad_16x: Extend both axes with zeros to multiples of 16.
        hi_first: The even column is the high nibble of its byte.
    """
    results: tuple[Tensor, Tensor] = run_operator("quantize_nvfp4", x, per_tensor_scale, pad_16x, hi_first)
    return results


def dequantize_nvfp4(
    qx: Tensor,
    per_tensor_scale: Tensor,
    block_scales: Tensor,
    output_type: torch.dtype = BFLOAT16,
    hi_first: bool = True,
) -> Tensor:
    """The inverse of `quantize_nvfp4`, with any padding."""
    y: Tensor = run_operator("dequantize_nvfp4", qx, per_tensor_scale, block_scales.contiguous(), output_type, hi_first)
    return y


def quantize_mxfp8(x: Tensor, pad_32x: bool = False) -> tuple[Tensor, Tensor]:
    """Gives float8_e4m3fn codes `[M, K]`, and a float8_e8m0fnu scale for every 32, tiled as by `to_blocked`.

    32 divides `K`, unless `pad_32x` extends both axes with zeros to multiples of 32.
    """
    results: tuple[Tensor, Tensor] = run_operator("quantize_mxfp8", x, pad_32x)
    return results


def dequantize_mxfp8(qx: Tensor, block_scales: Tensor, output_type: torch.dtype = BFLOAT16) -> Tensor:
    """The inverse of `quantize_mxfp8`, with any padding."""
    y: Tensor = run_operator("dequantize_mxfp8", qx, block_scales.contiguous(), output_type)
    return y


def to_blocked(input_matrix: Tensor, flatten: bool = True) -> Tensor:
    """A matrix of one-byte scales in cuBLAS's tiles of 128 rows by 4 columns, padded with zeros."""
    blocked: Tensor = run_operator("to_blocked", input_matrix, flatten)
    return blocked


def from_blocked(blocked_matrix: Tensor, num_rows: int, num_cols: int) -> Tensor:
    """The inverse of `to_blocked`."""
    matrix: Tensor = run_operator("from_blocked", blocked_matrix.contiguous(), num_rows, num_cols)
    return matrix


def swap_nibbles(packed: Tensor) -> Tensor:
    """Turns each uint8 0xAB into 0xBA."""
    swapped: Tensor = run_operator("swap_nibbles", packed)
    return swapped


def quantize_int8_rowwise(x: Tensor, stochastic_rounding: int | None = 0) -> tuple[Tensor, Tensor]:
    """Gives int8 codes, and float32 scales `[..., 1]`: each row's largest magnitude over 127.

    A positive `stochastic_rounding` keys the noise with which to round stochastically.
    """
    results: tuple[Tensor, Tensor] = run_operator("quantize_int8_rowwise", x, stochastic_rounding or 0)
    return results


def quantize_int8_tensorwise(
    x: Tensor, scale: Tensor | float | str | None = None, stochastic_rounding: int | None = 0
) -> tuple[Tensor, Tensor]:
    """As `quantize_int8_rowwise` with one scale, which has no axes. None and "recalculate" have it computed."""
    given: tuple[Tensor | None, float | None]
    if isinstance(scale, str) and scale != "recalculate":
        raise ValueError(f'`scale` is {scale!r}, but must be a tensor, a number, "recalculate" or None')
    if scale is None or isinstance(scale, str):
        given = None, None
    else:
        given = (None, float(scale)) if isinstance(scale, (int, float)) else (scale.to(x.device, FLOAT32), None)
    results: tuple[Tensor, Tensor] = run_operator("quantize_int8_tensorwise", x, *given, stochastic_rounding or 0)
    return results


def dequantize_int8_simple(q: Tensor, scale: Tensor) -> Tensor:
    """`q * scale` in float32, for an int8 `q` and a float32 `scale` that broadcast together."""
    y: Tensor = run_operator("dequantize_int8_simple", q, scale)
    return y

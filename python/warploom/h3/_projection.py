"""A linear layer whose weights stay as a checkpoint stores them."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from .._availability import multiplies
from .._operators import linear
from .._products import int8_linear, scaled_mm_nvfp4
from .._quantizers import dequantize_nvfp4, dequantize_per_tensor_fp8, quantize_int8_rowwise, quantize_nvfp4

Activations = Literal["auto", "exact", "int8", "nvfp4"]
#: Activations as a product takes them: themselves, or NVFP4 codes, block scales and a tensor scale.
Operand = tuple[Tensor, ...]
#: Turns this process's largest magnitude into that of all processes.
SharePeak = Callable[[Tensor], Tensor]

#: Block scales lie in tiles that cover this many rows and columns of the weights, in this many bytes.
TILE_ROWS, TILE_COLUMNS, TILE_BYTES = 128, 64, 512
#: The largest e2m1 times the largest e4m3.
NVFP4_MAX = 6 * 448
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
WIDE = (torch.bfloat16, torch.float16, torch.float32)


def scale_bits(name: str, scale: Tensor | None) -> Tensor | None:
    """Scales are held as integers, which `Module.to(dtype)` leaves alone."""
    if scale is not None and scale.numel() != 1:
        raise ValueError(f"`{name}` has shape {list(scale.shape)}, but must be one number")
    return None if scale is None else scale.float().reshape(1).view(torch.int32)


class Projection(torch.nn.Module):
    """`x @ weight.T + bias`, with weights in NVFP4, in fp8 with one scale, or in 16 bits.

    Args:
        weight: `[N, K]`, or for NVFP4 uint8 `[N, K / 2]`.
        scale: One number that multiplies quantized weights.
        block_scales: For NVFP4, tiled as `quantize_nvfp4` gives them.
        input_scale: The tensor scale of NVFP4 activations. By default it is found on the GPU.
        pre_quant_scale: `[K]`. It multiplies `x` first.
        activations: `"exact"` leaves them as they are. `"auto"` is `"nvfp4"` for such weights on a GPU that has FP4,
            and else `"exact"`. `"int8"` quantizes each row of both operands.
    """

    weight: Tensor
    scale: Tensor | None
    block_scales: Tensor | None
    input_scale: Tensor | None
    pre_quant_scale: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        scale: Tensor | None = None,
        block_scales: Tensor | None = None,
        *,
        input_scale: Tensor | None = None,
        pre_quant_scale: Tensor | None = None,
        bias: Tensor | None = None,
        activations: Activations = "auto",
    ) -> None:
        super().__init__()
        self.stored, self.activations = weight.dtype, activations
        if activations not in get_args(Activations):
            raise ValueError(f"`activations` is {activations!r}, but must be one of {get_args(Activations)}")
        if weight.ndim != 2 or self.stored not in (torch.uint8, *FP8, *WIDE):
            raise ValueError(f"`weight` is {self.stored} {list(weight.shape)}, but must be an NVFP4 or float matrix")
        self.out_features, self.in_features = weight.shape[0], weight.shape[1] * (2 if self.is_nvfp4 else 1)
        if self.is_nvfp4:
            block_scales = self._tiles(block_scales, scale)
        elif activations == "nvfp4" or block_scales is not None:
            raise ValueError(f"`weight` is {self.stored}, but NVFP4 activations and block scales need NVFP4 weights")
        self.register_buffer("weight", weight.detach().view(torch.uint8) if self.stored in FP8 else weight.detach())
        self.register_buffer(
            "scale", scale_bits("scale", weight.new_ones(1, dtype=WIDE[2]) if scale is None else scale)
        )
        self.register_buffer("block_scales", block_scales)
        self.register_buffer("input_scale", scale_bits("input_scale", input_scale))
        self.register_buffer("pre_quant_scale", pre_quant_scale)
        self.register_buffer("bias", bias)

    def _tiles(self, block_scales: Tensor | None, scale: Tensor | None) -> Tensor:
        shape = -(-self.out_features // TILE_ROWS), -(-self.in_features // TILE_COLUMNS), TILE_BYTES
        count = shape[0] * shape[1] * shape[2]
        if scale is None or block_scales is None or block_scales.nbytes != count or block_scales.numel() != count:
            raise ValueError(f"NVFP4 weights of this shape need a tensor scale, and {count} tiled e4m3 block scales")
        return block_scales.view(torch.uint8).reshape(shape)

    @classmethod
    def from_state_dict(cls, tensors: Mapping[str, Tensor], name: str, activations: Activations = "auto") -> Projection:
        """The layer whose weight is `name + ".weight"`, with ComfyUI's names for its scales."""

        def own(*keys: str) -> Tensor | None:
            return next((tensors[f"{name}.{key}"] for key in keys if f"{name}.{key}" in tensors), None)

        weight, note = tensors[f"{name}.weight"], own("comfy_quant")
        settings = {} if note is None else json.loads(bytes(note.tolist()))
        if settings.get("format", "nvfp4") not in ("nvfp4", "float8_e4m3fn", "float8_e5m2"):
            raise ValueError(f"`{name}` is in the format {settings['format']!r}, but must be in NVFP4, fp8 or 16 bits")
        if activations == "auto" and settings.get("full_precision_matrix_mult"):
            activations = "exact"
        is_nvfp4 = weight.dtype == torch.uint8
        scales = (own("weight_scale_2"), own("weight_scale")) if is_nvfp4 else (own("weight_scale", "scale_weight"),)
        others = {key: own(key) for key in ("input_scale", "pre_quant_scale", "bias")}
        try:
            return cls(weight, *scales, **others, activations=activations)
        except ValueError as error:
            raise ValueError(f"`{name}`: {error}") from None

    @property
    def is_nvfp4(self) -> bool:
        return self.stored == torch.uint8

    def part(self, rows: Sequence[slice], columns: slice = slice(None), with_bias: bool = True) -> Projection:
        """A copy of these runs of outputs, joined, from these inputs. Runs start on multiples of 128."""

        def cut(run: slice, step: int) -> slice:
            return slice((run.start or 0) // step, None if run.stop is None else -(-run.stop // step))

        weight = torch.cat([self.weight[run, cut(columns, 2 if self.is_nvfp4 else 1)] for run in rows])
        tiles, smoothing, bias = self.block_scales, self.pre_quant_scale, self.bias if with_bias else None
        return Projection(
            weight.view(self.stored) if self.stored in FP8 else weight,
            self._float(self.scale),
            None
            if tiles is None
            else torch.cat([tiles[cut(run, TILE_ROWS), cut(columns, TILE_COLUMNS)] for run in rows]),
            input_scale=None if self.input_scale is None else self._float(self.input_scale),
            pre_quant_scale=None if smoothing is None else smoothing[columns],
            bias=None if bias is None else torch.cat([bias[run] for run in rows]),
            activations=self.activations,
        )

    @staticmethod
    def _float(bits: Tensor | None) -> Tensor:
        assert bits is not None
        return bits.view(torch.float32)

    def operand(self, x: Tensor, share_peak: SharePeak | None = None) -> Operand:
        """What `multiply` takes for `x`, here and in each `part` that has all the columns."""
        if self.pre_quant_scale is not None:
            x = x * self.pre_quant_scale.to(x.dtype)
        is_automatic = self.activations == "auto" and self.is_nvfp4 and has_fp4(x.device)
        if self.activations != "nvfp4" and not is_automatic:
            return (x,)
        if self.input_scale is not None:
            scale = self._float(self.input_scale)
        else:
            peak = (torch.linalg.vector_norm(x, torch.inf) if x.numel() else x.new_zeros(())).float().reshape(1)
            peak = share_peak(peak) if share_peak else peak
            scale = torch.where(peak > 0, peak / NVFP4_MAX, 1.0)
        return *quantize_nvfp4(x, scale), scale

    def multiply(self, operand: Operand, dtype: torch.dtype) -> Tensor:
        bias, scale = None if self.bias is None else self.bias.to(dtype), self._float(self.scale)
        if len(operand) > 1:
            codes, blocks, x_scale = operand
            return scaled_mm_nvfp4(codes, self.weight, x_scale, scale, blocks, self._blocked(), bias, dtype)
        # Codes times block scales are exact in 16 bits, so the tensor's scale waits until after the sum.
        one = torch.ones_like(scale)
        if self.is_nvfp4:
            weight = dequantize_nvfp4(self.weight, one, self._blocked(), dtype)
        elif self.stored in FP8:
            weight = dequantize_per_tensor_fp8(self.weight.view(self.stored), one, dtype)
        else:
            weight = self.weight.to(dtype)
        if self.activations == "int8":
            weight, row_scales = quantize_int8_rowwise(weight)
            return int8_linear(operand[0], weight, row_scales * scale, bias, dtype)
        return linear(operand[0], weight, bias, weight_scale=scale.expand(len(weight)).contiguous())

    def _blocked(self) -> Tensor:
        assert self.block_scales is not None
        return self.block_scales.view(torch.float8_e4m3fn).view(len(self.block_scales) * TILE_ROWS, -1)

    def forward(self, x: Tensor, share_peak: SharePeak | None = None) -> Tensor:
        return self.multiply(self.operand(x, share_peak), x.dtype)


has_fp4: Callable[[torch.device], bool] = torch.compiler.assume_constant_result(lambda own: multiplies("e2m1", own))

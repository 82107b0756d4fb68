"""A layer's weights, fetched through ComfyUI for each call so that LoRA and offloading take effect."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._host import Declined, host

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


class Weights(NamedTuple):
    weight: Tensor
    scale: Tensor | None
    bias: Tensor


def unpacked(layer: Any, weight: Any) -> tuple[Tensor, Tensor | None]:
    """The numbers and their scale, which is on the layer in older checkpoints and inside the weight in newer ones."""
    if not hasattr(weight, "_qdata"):
        return weight, getattr(layer, "scale_weight", None)
    scale = weight._params.scale if hasattr(weight, "_params") else weight._layout_params["scale"]
    if weight._qdata.dtype not in FP8 or scale is not None and scale.numel() != 1:
        raise Declined("its weights are quantized, but not to fp8 with one scale")
    return weight._qdata, scale


def check_layer(layer: Any) -> None:
    if type(layer).__module__ != "comfy.ops" or getattr(layer, "pre_quant_scale", None) is not None:
        raise Declined("its layers are not ComfyUI's plain ones")
    if layer.bias is None:
        raise Declined("its layers have no biases")
    unpacked(layer, layer.weight)


def held_type(weight: Any) -> torch.dtype:
    """A host with dynamic VRAM leaves a weight in its file, and converts it on the way to the GPU."""
    dtype: torch.dtype = getattr(weight, "_model_dtype", weight.dtype)
    return dtype


def fp8_type(layer: Any) -> torch.dtype | None:
    """The type in which `fetched` gives the weight, if that is fp8. The host applies a pending LoRA in 16 bits."""
    dtype = held_type(unpacked(layer, layer.weight)[0])
    return dtype if dtype in FP8 and not layer.weight_function else None


@functools.cache
def can_requantize(cast_bias_weight: Callable[..., Any]) -> bool:
    """Newer hosts merge a LoRA while they load a weight, and must be told in which type to do it and to give it."""
    return "want_requant" in inspect.signature(cast_bias_weight).parameters


@contextmanager
def fetched(layer: Any, x: Tensor, to_keep: bool = False) -> Iterator[Weights]:
    """On the device of `x`. Afterwards the host may stream other weights into their memory, unless `to_keep` holds."""
    ops, is_fp8 = host("ops"), fp8_type(layer) is not None
    wanted = {"dtype": held_type(layer.weight) if is_fp8 else x.dtype, "device": x.device, "bias_dtype": x.dtype}
    merging = {"compute_dtype": x.dtype, "want_requant": is_fp8} if can_requantize(ops.cast_bias_weight) else {}
    cast, bias, stream = ops.cast_bias_weight(layer, offloadable=True, **wanted, **merging)
    try:
        weight, scale = unpacked(layer, cast)
        scale = None if scale is None else scale.to(x.device, torch.float32, non_blocking=True)
        is_copied = to_keep and layer.weight.device != x.device
        yield Weights(weight.clone(), scale, bias.clone()) if is_copied else Weights(weight, scale, bias)
    finally:
        ops.uncast_bias_weight(layer, cast, bias, stream)


def norm_weight(norm: Any, x: Tensor) -> Tensor:
    if hasattr(norm, "scale"):
        weight: Tensor = norm.scale.to(x.device, x.dtype, non_blocking=True)
    else:
        weight, _ = host("ops").cast_bias_weight(norm, x)
    return weight


def norm_epsilon(norm: Any) -> float:
    return 1e-6 if hasattr(norm, "scale") else norm.eps or torch.finfo(torch.float32).eps

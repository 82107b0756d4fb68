"""Warploom as a backend of comfy-kitchen."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import warploom

from .. import _native
from .._dispatch import is_traced

BACKEND = "warploom"
Operator = Callable[..., Any]

#: comfy-kitchen tells torch.compile that the results of these have the strides of `empty_like` of their inputs.
LIKE_INPUTS = re.compile(
    r"\w+_per_tensor_fp8|dequantize_mxfp8|dequantize_int8_simple|(rms_)?adaln|\w+_rope(_split_half)?1?"
)
MAIN_INPUTS = ("x", "xq", "xk", "q", "k", "qx")


def register() -> None:
    """Makes Warploom comfy-kitchen's first backend for every operator that both have. Calling it again does no harm.

    A call that Warploom would refuse, for its arguments or its device, goes to the next backend.
    """
    import comfy_kitchen
    from comfy_kitchen.constraints import FunctionConstraints

    registry = comfy_kitchen.registry
    shared = [name for name in warploom.OPERATORS if registry.get_constraints("eager", name) is not None]
    operators = {name: adapted(name) for name in shared}
    rules = {name: FunctionConstraints(call_rules=(functools.partial(judge, own),)) for name, own in operators.items()}
    registry.register(BACKEND, SimpleNamespace(**operators), rules)
    comfy_kitchen.set_backend_priority([BACKEND, *(name for name in registry.selection_state()[0] if name != BACKEND)])


def judge(operator: Operator, arguments: Mapping[str, Any]) -> Any:
    """comfy-kitchen tries no other backend after an exception, so each call is first checked without a launch."""
    from comfy_kitchen.constraints import ValidationResult

    if is_traced():
        return ValidationResult.fail("arguments", "a traced call cannot be checked")
    try:
        _native.rehearse(lambda: operator(**arguments))
    except (OverflowError, RuntimeError, TypeError, ValueError) as refusal:
        return ValidationResult.fail("arguments", str(refusal))
    return ValidationResult.ok()


def adapted(name: str) -> Operator:
    """The operator as comfy-kitchen calls it: by keyword, and with its promises about strides."""
    operator: Operator = sol_attn if name == "sol_attn" else getattr(warploom, name)
    return functools.partial(laid_out_like_inputs, operator) if LIKE_INPUTS.fullmatch(name) else operator


def sol_attn(key_order_from: int | None = None, **arguments: Any) -> Any:
    if key_order_from is not None:
        raise ValueError("`key_order_from` is given, but Warploom keeps keys in their order")
    return warploom.sol_attn(**arguments)


def laid_out_like_inputs(operator: Operator, **arguments: Any) -> Any:
    inputs = {name: arguments[name] for name in MAIN_INPUTS if name in arguments}
    if all(tensor.is_contiguous() for tensor in inputs.values()):
        return operator(**arguments)
    swaps = "freqs_cis" in arguments and is_stored_swapped(next(iter(inputs.values())), arguments["freqs_cis"])
    if swaps:
        arguments |= {name: arguments[name].transpose(1, 2) for name in (*inputs, "freqs_cis")}
    results = operator(**arguments)
    pairs = zip(results if len(inputs) > 1 else [results], inputs.values(), strict=True)
    laid_out = [laid_out_like(result.transpose(1, 2) if swaps else result, given) for result, given in pairs]
    return tuple(laid_out) if len(inputs) > 1 else laid_out[0]


def is_stored_swapped(x: Tensor, table: Tensor) -> bool:
    """Whether RoPE gives the right strides with no copy if heads and positions change places, and means the same."""
    if (x.dim(), table.dim()) != (4, 6):
        return False
    return x.stride(1) < x.stride(2) and table.shape[1] <= x.shape[1] and table.shape[2] <= x.shape[2]


def laid_out_like(result: Tensor, given: Tensor) -> Tensor:
    if result.shape != given.shape or result.stride() == torch.empty_like(given, device="meta").stride():
        return result
    return torch.empty_like(given, dtype=result.dtype).copy_(result)

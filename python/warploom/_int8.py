"""8-bit attention, under the names and signatures of Comfy Kitchen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._availability import is_available
from ._dispatch import run_operator

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class PrequantizedAttention:
    """What `prequantize_int8_attention` gives. It keeps the mask alive, but not `q`, `k` or `v`."""

    codes: Tensor
    dtype: torch.dtype
    shapes: tuple[torch.Size, torch.Size, torch.Size]
    attn_mask: Tensor | None


def int8_attention(
    q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = None, attn_mask: Tensor | None = None
) -> Tensor:
    """`attention` with `precision="int8"`, which here takes float32 too, and a mask of any float type.

    A mask whose query axis has size 1 costs little, and keys that it hides at the end cost nothing.
    """
    o: Tensor = run_operator("int8_attention", q, k, v, attn_mask, scale)
    return o


def prequantize_int8_attention(
    q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = None, attn_mask: Tensor | None = None
) -> PrequantizedAttention:
    """The first half of `int8_attention`, after which `q`, `k` and `v` can be freed."""
    codes = run_operator("prequantize_int8_attention", q, k, v, scale, attn_mask)
    return PrequantizedAttention(codes, q.dtype, (q.shape, k.shape, v.shape), attn_mask)


def int8_attention_from_prequantized(handle: PrequantizedAttention) -> Tensor:
    """The second half of `int8_attention`, whose result it gives bit for bit."""
    o: Tensor = run_operator(
        "int8_attention_from_prequantized", handle.codes, handle.dtype, *handle.shapes, handle.attn_mask
    )
    return o


def int8_attention_is_available(device: str | int | torch.device | None = None) -> bool:
    """Whether `int8_attention` runs on tensors of this device, by default the current GPU."""
    return is_available("int8_attention", f"cuda:{device}" if isinstance(device, int) else device or "cuda")

"""The FLUX single-stream block, in one call or in two round any attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._dispatch import float_tensor, run_operator

if TYPE_CHECKING:
    from torch import Tensor

    from ._operators import Precision

    Scale = Tensor | float | None
    Ranges = Sequence[tuple[int | None, int | None, int]] | None

HEAD_SIZE = 128


def typed_like(x: Tensor, small: Tensor) -> Tensor:
    """Checkpoints keep biases and norms in any float type."""
    return small if small.dtype == x.dtype else small.to(x.dtype)


def layer(x: Tensor, weight: Tensor, scale: Scale, bias: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
    if bias is None:
        raise ValueError("a bias is None, but every layer of this block must have one")
    return weight, float_tensor([scale], x) if isinstance(scale, int | float) else scale, typed_like(x, bias)


def flat_ranges(ranges: Ranges, x: Tensor) -> list[int] | None:
    """Starts and ends mean what they do in a slice."""

    def place(end: int | None, default: int) -> int:
        return default if end is None else max(x.shape[1] + end, 0) if end < 0 else end

    if ranges is None:
        return None
    return [own for start, end, row in ranges for own in (place(start, 0), place(end, x.shape[1]), row)]


def ssb_prepare(
    x: Tensor,
    vec: Tensor,
    pe: Tensor | None,
    mod_w: Tensor,
    mod_w_scale: Scale,
    mod_b: Tensor,
    l1w: Tensor,
    l1w_scale: Scale,
    l1b: Tensor,
    q_norm_w: Tensor,
    k_norm_w: Tensor,
    *,
    modulation_dims: Ranges = None,
    eps: float = 1e-6,
    fp8_activations: bool | None = None,
    quantize_mlp: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Any, Tensor]:
    """All of the block that comes before its attention. Gives `q`, `k`, `v`, `mlp` and `gate`.

    The first three are `[B, H, S, 128]` views of one tensor, normalised and turned. `mlp` is `[B, S, F]`, after GELU,
    and `gate` is `[B, M, C]`.

    Args:
        x: `[B, S, C]`, in float16 or bfloat16.
        vec: `[B, C]`, or `[B, M, C]` with `modulation_dims`.
        pe: float32 rotations `[B or 1, 1, S, 64, 2, 2]`, or cosines and sines `[S, 64, 2]`.
        mod_w: `[3C, C]`. Each weight is fp8 or of the type of `x`, and has one number or `None` for its scale.
        l1w: `[3C + F, C]`.
        modulation_dims: `(start, end, row)`: these tokens take that row of `vec`. Overlapping ranges apply in order.
        eps: That of the norms of queries and keys.
        fp8_activations: Whether to quantize what meets float8_e4m3fn weights. By default, where the GPU has fp8.
        quantize_mlp: Give `mlp` as fp8 codes and their scales, which spares `ssb_finish` a pass. Both layers must
            then be float8_e4m3fn, and have fp8 activations.
    """
    layers = *layer(x, mod_w, mod_w_scale, mod_b), *layer(x, l1w, l1w_scale, l1b)
    options = eps, fp8_activations, flat_ranges(modulation_dims, x), quantize_mlp
    norms = typed_like(x, q_norm_w), typed_like(x, k_norm_w)
    qkv, mlp, gate, *scales = run_operator("ssb_prepare", x, vec, pe, *layers, *norms, *options)
    q, k, v = qkv.unflatten(3, (x.shape[2] // HEAD_SIZE, HEAD_SIZE)).permute(2, 0, 3, 1, 4).unbind()
    return q, k, v, (mlp, *scales) if quantize_mlp else mlp, gate


def ssb_finish(
    x: Tensor,
    attn: Tensor,
    mlp: Tensor | tuple[Tensor, Tensor],
    gate: Tensor,
    l2w: Tensor,
    l2w_scale: Scale,
    l2b: Tensor,
    *,
    modulation_dims: Ranges = None,
    fp8_activations: bool | None = None,
) -> Tensor:
    """`x + gate * linear2(cat([attn, mlp]))`, as a new tensor. In float16 it is then made finite, as by `nan_to_num`.

    `attn` is `[B, S, C]` and `l2w` is `[C, C + F]`. The rest is as for `ssb_prepare`, or as it gives it.
    """
    operands = x, attn, *(mlp if isinstance(mlp, tuple) else (mlp, None)), gate, *layer(x, l2w, l2w_scale, l2b)
    y: Tensor = run_operator("ssb_finish", *operands, fp8_activations, flat_ranges(modulation_dims, x))
    return y


def flux_single_block(
    x: Tensor,
    vec: Tensor,
    pe: Tensor | None,
    mod_w: Tensor,
    mod_w_scale: Scale,
    mod_b: Tensor,
    l1w: Tensor,
    l1w_scale: Scale,
    l1b: Tensor,
    q_norm_w: Tensor,
    k_norm_w: Tensor,
    l2w: Tensor,
    l2w_scale: Scale,
    l2b: Tensor,
    *,
    attn_mask: Tensor | None = None,
    modulation_dims: Ranges = None,
    eps: float = 1e-6,
    precision: Precision = "exact",
    fp8_activations: bool | None = None,
) -> Tensor:
    """`ssb_prepare`, `attention` in this `precision`, and `ssb_finish`.

    `attn_mask` is `[S, S]`, `[B, S, S]` or `[B, H, S, S]`, where an axis of size 1 repeats.
    """
    layers = *layer(x, mod_w, mod_w_scale, mod_b), *layer(x, l1w, l1w_scale, l1b)
    options = typed_like(x, q_norm_w), typed_like(x, k_norm_w), eps, fp8_activations, flat_ranges(modulation_dims, x)
    rest = *layer(x, l2w, l2w_scale, l2b), attn_mask, precision
    y: Tensor = run_operator("flux_single_block", x, vec, pe, *layers, *options, *rest)
    return y

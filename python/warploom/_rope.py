"""RoPE, alone or after RMSNorm, with comfy-kitchen's names and signatures.

RoPE takes `[B, heads, positions, D]` or `[B, positions, heads, D]` with any strides, and a table `[..., pairs, 2, 2]`
whose first three axes broadcast to those. Pairs are neighbouring columns, or in the `split_half` forms `i` and
`i + pairs`. Tables and weights have any float type. A form whose name ends in `_` overwrites its inputs, and returns
them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._dispatch import FLOAT64, run_operator

if TYPE_CHECKING:
    from torch import Tensor


def narrowed(tensor: Tensor | None) -> Tensor | None:
    """Kernels compute in float32, and read nothing wider."""
    return tensor.float() if tensor is not None and tensor.dtype is FLOAT64 else tensor


def apply_rope(xq: Tensor, xk: Tensor, freqs_cis: Tensor) -> tuple[Tensor, Tensor]:
    """Multiplies each pair of neighbouring columns by its matrix."""
    turned: tuple[Tensor, Tensor] = run_operator("apply_rope", xq, xk, narrowed(freqs_cis))
    return turned


def apply_rope_(xq: Tensor, xk: Tensor, freqs_cis: Tensor) -> tuple[Tensor, Tensor]:
    """`apply_rope` in place."""
    run_operator("apply_rope_", xq, xk, narrowed(freqs_cis))
    return xq, xk


def apply_rope1(x: Tensor, freqs_cis: Tensor) -> Tensor:
    """`apply_rope` of one tensor."""
    turned: Tensor = run_operator("apply_rope1", x, narrowed(freqs_cis))
    return turned


def apply_rope1_(x: Tensor, freqs_cis: Tensor) -> Tensor:
    """`apply_rope1` in place."""
    run_operator("apply_rope1_", x, narrowed(freqs_cis))
    return x


def apply_rope_split_half(xq: Tensor, xk: Tensor, freqs_cis: Tensor) -> tuple[Tensor, Tensor]:
    """Multiplies each pair of columns `i` and `i + D / 2` by its matrix."""
    turned: tuple[Tensor, Tensor] = run_operator("apply_rope_split_half", xq, xk, narrowed(freqs_cis))
    return turned


def apply_rope_split_half_(xq: Tensor, xk: Tensor, freqs_cis: Tensor) -> tuple[Tensor, Tensor]:
    """`apply_rope_split_half` in place."""
    run_operator("apply_rope_split_half_", xq, xk, narrowed(freqs_cis))
    return xq, xk


def apply_rope_split_half1(x: Tensor, freqs_cis: Tensor) -> Tensor:
    """`apply_rope_split_half` of one tensor."""
    turned: Tensor = run_operator("apply_rope_split_half1", x, narrowed(freqs_cis))
    return turned


def apply_rope_split_half1_(x: Tensor, freqs_cis: Tensor) -> Tensor:
    """`apply_rope_split_half1` in place."""
    run_operator("apply_rope_split_half1_", x, narrowed(freqs_cis))
    return x


def rms_rope(
    q: Tensor, k: Tensor, freqs_cis: Tensor, q_scale: Tensor, k_scale: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """RMSNorm with weights `[D]`, and then `apply_rope`. `k_scale` is `q_scale` by default."""
    turned: tuple[Tensor, Tensor] = run_operator(
        "rms_rope", q, k, narrowed(freqs_cis), narrowed(q_scale), narrowed(k_scale), epsilon
    )
    return turned


def rms_rope_(
    q: Tensor, k: Tensor, freqs_cis: Tensor, q_scale: Tensor, k_scale: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """`rms_rope` in place."""
    run_operator("rms_rope_", q, k, narrowed(freqs_cis), narrowed(q_scale), narrowed(k_scale), epsilon)
    return q, k


def rms_rope1(x: Tensor, freqs_cis: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Tensor:
    """`rms_rope` of one tensor."""
    turned: Tensor = run_operator("rms_rope1", x, narrowed(freqs_cis), narrowed(scale), epsilon)
    return turned


def rms_rope1_(x: Tensor, freqs_cis: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Tensor:
    """`rms_rope1` in place."""
    run_operator("rms_rope1_", x, narrowed(freqs_cis), narrowed(scale), epsilon)
    return x


def rms_rope_split_half(
    q: Tensor,
    k: Tensor,
    freqs_cis: Tensor,
    q_scale: Tensor,
    k_scale: Tensor | None = None,
    epsilon: float = 1e-6,
    rot_dim: int = 0,
) -> tuple[Tensor, Tensor]:
    """RMSNorm of all columns, and then `apply_rope_split_half` of the first `rot_dim`, or of all if that is 0."""
    turned: tuple[Tensor, Tensor] = run_operator(
        "rms_rope_split_half", q, k, narrowed(freqs_cis), narrowed(q_scale), narrowed(k_scale), epsilon, rot_dim
    )
    return turned


def rms_rope_split_half_(
    q: Tensor,
    k: Tensor,
    freqs_cis: Tensor,
    q_scale: Tensor,
    k_scale: Tensor | None = None,
    epsilon: float = 1e-6,
    rot_dim: int = 0,
) -> tuple[Tensor, Tensor]:
    """`rms_rope_split_half` in place."""
    run_operator(
        "rms_rope_split_half_", q, k, narrowed(freqs_cis), narrowed(q_scale), narrowed(k_scale), epsilon, rot_dim
    )
    return q, k


def rms_rope_split_half1(x: Tensor, freqs_cis: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Tensor:
    """`rms_rope_split_half` of one tensor."""
    turned: Tensor = run_operator("rms_rope_split_half1", x, narrowed(freqs_cis), narrowed(scale), epsilon)
    return turned


def rms_rope_split_half1_(x: Tensor, freqs_cis: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Tensor:
    """`rms_rope_split_half1` in place."""
    run_operator("rms_rope_split_half1_", x, narrowed(freqs_cis), narrowed(scale), epsilon)
    return x

"""Norms with a modulation, under comfy-kitchen's names and signatures."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._dispatch import run_operator

if TYPE_CHECKING:
    from torch import Tensor


def adaln(x: Tensor, scale: Tensor, shift: Tensor, eps: float = 1e-6) -> Tensor:
    """`layer_norm(x) * (1 + scale) + shift` along the last axis, in the type of `x`, to which the others broadcast."""
    y: Tensor = run_operator("adaln", x, scale, shift, eps)
    return y


def rms_adaln(x: Tensor, scale: Tensor, shift: Tensor, eps: float = 1e-6) -> Tensor:
    """As `adaln`, with RMSNorm."""
    y: Tensor = run_operator("rms_adaln", x, scale, shift, eps)
    return y

"""A modulation that differs from token to token."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._dispatch import run_operator

if TYPE_CHECKING:
    from torch import Tensor


def modulate_rows(x: Tensor, scale: Tensor, shift: Tensor, rows: Tensor) -> Tensor:
    """`x * (1 + scale[rows]) + shift[rows]`, for 16-bit `x` `[S, C]`, tables `[M, C]` and int32 `rows` `[S]`.

    A token whose row is outside the tables, as a negative one is, stays as it is.
    """
    y: Tensor = run_operator("modulate_rows", x, scale, shift, rows)
    return y

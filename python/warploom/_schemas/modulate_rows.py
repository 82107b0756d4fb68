"""A modulation that differs from token to token."""

from .. import _native
from .._torch import define

define(
    "modulate_rows",
    "(Tensor x, Tensor scale, Tensor shift, Tensor rows) -> Tensor",
    _native.modulate_rows,
    lambda x, *_: x.new_empty(x.shape),
)

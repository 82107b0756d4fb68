"""Whether an operator will launch, which PyTorch's CUDA version has no say in, and how much scratch it will take."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec

from . import _native
from ._dispatch import current_gpu

if TYPE_CHECKING:
    import torch

Arguments = ParamSpec("Arguments")


def gpu_of(device: str | torch.device) -> int | None:
    named = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if not named:
        raise RuntimeError(f"{device} is neither an NVIDIA GPU nor the CPU")
    return None if named[0] == "cpu" else int(named[1] or current_gpu())


def multiplies(element: str, device: str | torch.device) -> bool:
    """Whether the tensor cores that serve this device take `"e4m3"` or `"e2m1"` as it is."""
    return _native.multiplies(element, gpu_of(device))


def check_available(operator: str, device: str | torch.device = "cuda") -> None:
    """Raises the RuntimeError that a call of one of `OPERATORS` would raise on tensors of this device."""
    if operator not in _native.OPERATORS:
        raise ValueError(f"there is no operator {operator!r}; the operators are {', '.join(_native.OPERATORS)}")
    _native.check_available(operator, gpu_of(device))


def is_available(operator: str, device: str | torch.device = "cuda") -> bool:
    """Whether one of `OPERATORS` runs on tensors of this device. `check_available` says why not."""
    try:
        check_available(operator, device)
    except RuntimeError:
        return False
    return True


def scratch_bytes(
    operator: Callable[Arguments, object], /, *positional: Arguments.args, **named: Arguments.kwargs
) -> int:
    """The bytes that this call would take from PyTorch's allocator beside its results. It launches nothing."""
    return _native.rehearse(lambda: operator(*positional, **named))

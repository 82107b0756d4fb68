"""The one place that knows whether PyTorch is installed."""

from importlib.util import find_spec

if find_spec("torch"):
    from torch import bfloat16 as BFLOAT16
    from torch import float8_e4m3fn as FLOAT8_E4M3
    from torch import float32 as FLOAT32
    from torch import float64 as FLOAT64

    from . import _schemas as _schemas
    from ._torch import current_gpu, float_tensor, is_traced, kernel_operator, run_operator
else:
    from collections.abc import Callable, Sequence
    from typing import TYPE_CHECKING, Any

    from . import _native

    if TYPE_CHECKING:
        from torch import Tensor

    if not TYPE_CHECKING:
        BFLOAT16 = FLOAT8_E4M3 = FLOAT32 = FLOAT64 = None

    def current_gpu() -> int:
        return 0

    def is_traced() -> bool:
        return False

    def kernel_operator(kernel: _native.Kernel) -> Callable[..., None]:
        return lambda *positional, **named: kernel.launch(positional, named)

    def float_tensor(values: Sequence[float], like: "Tensor") -> "Tensor":
        raise ImportError("operators need PyTorch, which is not installed")

    def run_operator(name: str, *arguments: object) -> Any:
        raise ImportError(f"warploom.{name} needs PyTorch, which is not installed")


__all__ = [
    "BFLOAT16",
    "FLOAT8_E4M3",
    "FLOAT32",
    "FLOAT64",
    "current_gpu",
    "float_tensor",
    "is_traced",
    "kernel_operator",
    "run_operator",
]

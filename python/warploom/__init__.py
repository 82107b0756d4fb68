"""Stock GPU operators for PyTorch, and kernels of your own in the Warploom tile language.

CUDA tensors run on their GPU. CPU tensors run on the simulator if WARPLOOM_DEVICE is set, as to `sim:sm90`.
"""

from ._availability import check_available, is_available
from ._draft import draft_attention, draft_attention_is_available, draft_partition
from ._kernels import Kernel, Module, compile, load
from ._native import OPERATORS, VERSION, CompileError
from ._operators import attention, block_sparse_attention, linear
from ._tuning import tune

__version__ = VERSION
__all__ = [
    "OPERATORS",
    "CompileError",
    "Kernel",
    "Module",
    "attention",
    "block_sparse_attention",
    "check_available",
    "compile",
    "draft_attention",
    "draft_attention_is_available",
    "draft_partition",
    "is_available",
    "linear",
    "load",
    "tune",
]

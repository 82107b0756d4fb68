"""Stock GPU operators for PyTorch, and kernels of your own in the Warploom tile language.

CUDA tensors run on their GPU. CPU tensors run on the simulator if WARPLOOM_DEVICE is set, as to `sim:sm90`.
"""

from . import temporal_attention
from ._aliases import install_aliases
from ._availability import check_available, is_available, scratch_bytes
from ._draft import draft_attention, draft_attention_is_available, draft_partition
from ._flux import flux_single_block, ssb_finish, ssb_prepare
from ._int8 import (
    PrequantizedAttention,
    int8_attention,
    int8_attention_from_prequantized,
    int8_attention_is_available,
    prequantize_int8_attention,
)
from ._kernels import Kernel, Module, compile, load
from ._modulate_rows import modulate_rows
from ._native import OPERATORS, VERSION, CompileError
from ._norms import adaln, rms_adaln
from ._operators import attention, block_sparse_attention, linear
from ._products import (
    gemv_awq_w4a16,
    int8_linear,
    mm_int8,
    quantize_svdquant_w4a4,
    scaled_mm_mxfp8,
    scaled_mm_nvfp4,
    scaled_mm_svdquant_w4a4,
)
from ._quantizers import (
    dequantize_int8_simple,
    dequantize_mxfp8,
    dequantize_nvfp4,
    dequantize_per_tensor_fp8,
    from_blocked,
    quantize_int8_rowwise,
    quantize_int8_tensorwise,
    quantize_mxfp8,
    quantize_nvfp4,
    quantize_per_tensor_fp8,
    stochastic_rounding_fp8,
    swap_nibbles,
    to_blocked,
)
from ._rope import (
    apply_rope,
    apply_rope1,
    apply_rope1_,
    apply_rope_,
    apply_rope_split_half,
    apply_rope_split_half1,
    apply_rope_split_half1_,
    apply_rope_split_half_,
    rms_rope,
    rms_rope1,
    rms_rope1_,
    rms_rope_,
    rms_rope_split_half,
    rms_rope_split_half1,
    rms_rope_split_half1_,
    rms_rope_split_half_,
)
from ._routed import (
    sol_attn,
    sol_attn_is_available,
    sol_attn_rows,
    sol_attn_rows_is_available,
    spike_attention,
    spike_attention_is_available,
)
from ._sage import (
    sageattn,
    sageattn3_blackwell,
    sageattn_qk_int8_pv_fp8_cuda,
    sageattn_qk_int8_pv_fp8_cuda_sm90,
    sageattn_qk_int8_pv_fp16_cuda,
    sageattn_qk_int8_pv_fp16_triton,
    sageattn_varlen,
)
from ._tuning import tune

__version__ = VERSION
__all__ = [
    "OPERATORS",
    "CompileError",
    "Kernel",
    "Module",
    "PrequantizedAttention",
    "adaln",
    "apply_rope",
    "apply_rope1",
    "apply_rope1_",
    "apply_rope_",
    "apply_rope_split_half",
    "apply_rope_split_half1",
    "apply_rope_split_half1_",
    "apply_rope_split_half_",
    "attention",
    "block_sparse_attention",
    "check_available",
    "compile",
    "dequantize_int8_simple",
    "dequantize_mxfp8",
    "dequantize_nvfp4",
    "dequantize_per_tensor_fp8",
    "draft_attention",
    "draft_attention_is_available",
    "draft_partition",
    "flux_single_block",
    "from_blocked",
    "gemv_awq_w4a16",
    "install_aliases",
    "int8_attention",
    "int8_attention_from_prequantized",
    "int8_attention_is_available",
    "int8_linear",
    "is_available",
    "linear",
    "load",
    "modulate_rows",
    "mm_int8",
    "prequantize_int8_attention",
    "quantize_int8_rowwise",
    "quantize_int8_tensorwise",
    "quantize_mxfp8",
    "quantize_nvfp4",
    "quantize_per_tensor_fp8",
    "quantize_svdquant_w4a4",
    "rms_adaln",
    "rms_rope",
    "rms_rope1",
    "rms_rope1_",
    "rms_rope_",
    "rms_rope_split_half",
    "rms_rope_split_half1",
    "rms_rope_split_half1_",
    "rms_rope_split_half_",
    "sageattn",
    "sageattn3_blackwell",
    "sageattn_qk_int8_pv_fp8_cuda",
    "sageattn_qk_int8_pv_fp8_cuda_sm90",
    "sageattn_varlen",
    "scratch_bytes",
    "sageattn_qk_int8_pv_fp16_cuda",
    "sageattn_qk_int8_pv_fp16_triton",
    "scaled_mm_mxfp8",
    "scaled_mm_nvfp4",
    "scaled_mm_svdquant_w4a4",
    "sol_attn",
    "sol_attn_is_available",
    "sol_attn_rows",
    "sol_attn_rows_is_available",
    "spike_attention",
    "spike_attention_is_available",
    "ssb_finish",
    "ssb_prepare",
    "stochastic_rounding_fp8",
    "swap_nibbles",
    "temporal_attention",
    "to_blocked",
    "tune",
]

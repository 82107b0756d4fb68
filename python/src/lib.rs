//! `warploom._native`: reads Python's tensors, and hands them to the runtime and the stock operators.
//!
//! It links neither PyTorch nor CUDA nor the compiler, which runs as a process of its own.

mod arguments;
mod call;
mod dlpack;
mod draft;
mod error;
mod flux;
mod kernel;
mod lazy;
mod low_bit;
mod modulate_rows;
mod operators;
mod products;
mod quantizers;
mod rehearsal;
mod rope;
mod routed;
mod site;
mod source;
mod staging;
mod torch;
mod tuning;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        draft::{draft_attention, draft_partition},
        error::{CompileError, NeedsDispatcher},
        flux::{flux_single_block, ssb_finish, ssb_prepare},
        kernel::{Kernel, compile, load},
        low_bit::{
            check_temporal_policy, int8_attention, int8_attention_from_prequantized, prequantize_int8_attention,
            temporal_int8_attention,
        },
        modulate_rows::modulate_rows,
        operators::{
            attention, attention_with_lse, block_sparse_attention, check_available, linear, linear_out, multiplies,
        },
        products::{
            gemv_awq_w4a16, int8_linear, mm_int8, quantize_svdquant_w4a4, scaled_mm_mxfp8, scaled_mm_nvfp4,
            scaled_mm_svdquant_w4a4,
        },
        rehearsal::rehearse,
        routed::{sol_attn, sol_attn_rows, spike_attention, temporal_sol_attn},
        torch::{attach_torch, refuse_gradient},
        tuning::{RecordedCall, record},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const OPERATORS: [&str; warploom_ops::OPERATOR_NAMES.len()] = warploom_ops::OPERATOR_NAMES;

    #[pymodule_init]
    fn export_families(module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::quantizers::export(module)?;
        crate::rope::export(module)
    }
}

//! Whether a device can run an operator at all.

use crate::check::{self, refusal};
use crate::{
    DraftAttention, Error, Operator, Operators, Output, attention, block_sparse_attention, draft_attention,
    int8_attention, linear, sol_attn, sol_attn_rows, spike_attention,
};
use warploom_runtime::Element::{F16, I32};
use warploom_runtime::TensorView;

/// The names that [`Operators::check_available`] takes.
pub const OPERATOR_NAMES: [&str; 50] = [
    "linear",
    "attention",
    "block_sparse_attention",
    "int8_attention",
    "draft_attention",
    "sol_attn",
    "sol_attn_rows",
    "spike_attention",
    "gemv_awq_w4a16",
    "int8_linear",
    "mm_int8",
    "quantize_svdquant_w4a4",
    "scaled_mm_mxfp8",
    "scaled_mm_nvfp4",
    "scaled_mm_svdquant_w4a4",
    "ssb_prepare",
    "ssb_finish",
    "flux_single_block",
    "modulate_rows",
    "quantize_per_tensor_fp8",
    "dequantize_per_tensor_fp8",
    "stochastic_rounding_fp8",
    "quantize_nvfp4",
    "dequantize_nvfp4",
    "quantize_mxfp8",
    "dequantize_mxfp8",
    "to_blocked",
    "from_blocked",
    "swap_nibbles",
    "quantize_int8_rowwise",
    "quantize_int8_tensorwise",
    "dequantize_int8_simple",
    "adaln",
    "rms_adaln",
    "apply_rope",
    "apply_rope_",
    "apply_rope1",
    "apply_rope1_",
    "apply_rope_split_half",
    "apply_rope_split_half_",
    "apply_rope_split_half1",
    "apply_rope_split_half1_",
    "rms_rope",
    "rms_rope_",
    "rms_rope1",
    "rms_rope1_",
    "rms_rope_split_half",
    "rms_rope_split_half_",
    "rms_rope_split_half1",
    "rms_rope_split_half1_",
];

impl Operators {
    /// Succeeds if some variant of the operator suits the device and its driver; the error says why none does.
    pub fn check_available(&self, operator: &str) -> Result<(), Error> {
        // These views are unaligned, so what serves them serves any call. Ranking reads no memory.
        let single = |element, rank| TensorView::contiguous(0, element, &[1; 4][..rank]);
        let (matrix, heads) = (single(F16, 2)?, single(F16, 4)?);
        let wide = TensorView::contiguous(F16.bytes() as u64, F16, &[1, 1, 1, 128])?;
        let call: &dyn Operator = match operator {
            "linear" => &linear(matrix, matrix),
            "attention" => &attention(heads, heads, heads),
            "block_sparse_attention" => &block_sparse_attention(heads, heads, heads, single(I32, 4)?, single(I32, 3)?),
            "int8_attention" => &int8_attention(heads, heads, heads),
            "draft_attention" => {
                let tokens = TensorView::contiguous(2, F16, &[1, 2, 1, 64])?;
                &DraftAttention { prefix_tokens: 1, ..draft_attention(tokens, tokens, tokens, [1; 3]) }
            }
            "sol_attn" => &sol_attn(wide, wide, wide),
            "sol_attn_rows" => &sol_attn_rows(wide, wide, wide),
            "spike_attention" => &spike_attention(wide, wide, wide),
            "ssb_prepare" | "ssb_finish" | "flux_single_block" => &crate::flux::smallest_block()?,
            "modulate_rows" => &crate::modulate_rows(matrix, matrix, matrix, single(I32, 1)?),
            _ => &*crate::quantizers::probe(operator)?.or(crate::products::probe(operator)?).ok_or_else(|| {
                refusal!("operator", "is {operator:?}, but must be {}", check::either(&OPERATOR_NAMES))
            })?,
        };
        self.check(call)
    }

    /// Succeeds if [`Operators::run`] would queue the call, given outputs of its own. It launches nothing.
    pub fn check(&self, call: &dyn Operator) -> Result<(), Error> {
        // Beyond any memory, so that they overlap no input.
        let apart = |(place, output): (u64, Output)| TensorView::contiguous(place << 57, output.element, &output.shape);
        let outputs: Vec<_> = (8..).zip(call.outputs()?).map(apart).collect::<Result<_, _>>()?;
        call.launches_on(self, &outputs, &mut |kernel, arguments| self.kernel(kernel)?.candidates(arguments).map(drop))
    }
}

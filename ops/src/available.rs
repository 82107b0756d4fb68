//! Whether a device can run an operator at all.

use crate::check::{self, refusal};
use crate::{
    DraftAttention, Error, Operator, Operators, Output, attention, block_sparse_attention, draft_attention,
    int8_attention, linear,
};
use warploom_runtime::Element::{F16, I32};
use warploom_runtime::TensorView;

/// The names that [`Operators::check_available`] takes.
pub const OPERATOR_NAMES: [&str; 5] =
    ["linear", "attention", "block_sparse_attention", "int8_attention", "draft_attention"];

impl Operators {
    /// Succeeds if some variant of the operator suits the device and its driver; the error says why none does.
    pub fn check_available(&self, operator: &str) -> Result<(), Error> {
        // Views of one element are unaligned, so what serves them serves any call. Ranking reads no memory.
        let single = |element, rank| TensorView::contiguous(0, element, &[1; 4][..rank]);
        let (matrix, heads) = (single(F16, 2)?, single(F16, 4)?);
        let call: &dyn Operator = match operator {
            "linear" => &linear(matrix, matrix),
            "attention" => &attention(heads, heads, heads),
            "block_sparse_attention" => &block_sparse_attention(heads, heads, heads, single(I32, 4)?, single(I32, 3)?),
            "int8_attention" => &int8_attention(heads, heads, heads),
            "draft_attention" => {
                let tokens = TensorView::contiguous(2, F16, &[1, 2, 1, 64])?;
                &DraftAttention { prefix_tokens: 1, ..draft_attention(tokens, tokens, tokens, [1; 3]) }
            }
            _ => return Err(refusal!("operator", "is {operator:?}, but must be {}", check::either(&OPERATOR_NAMES))),
        };
        let apart = |(place, output): (u64, Output)| TensorView::contiguous(place << 32, output.element, &output.shape);
        let outputs: Vec<_> = (1..).zip(call.outputs()?).map(apart).collect::<Result<_, _>>()?;
        call.launches(&outputs, &mut |kernel, arguments| self.kernel(kernel)?.candidates(arguments).map(drop))
    }
}

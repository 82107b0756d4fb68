//! Whether a device can run an operator at all.

use crate::check::{self, refusal};
use crate::{Error, Operator, Operators, attention, block_sparse_attention, linear};
use warploom_runtime::Element::{F16, I32};
use warploom_runtime::TensorView;

/// The names that [`Operators::check_available`] takes.
pub const OPERATOR_NAMES: [&str; 3] = ["linear", "attention", "block_sparse_attention"];

impl Operators {
    /// Succeeds if some variant of the operator suits the device and its driver; the error says why none does.
    pub fn check_available(&self, operator: &str) -> Result<(), Error> {
        // Views of one element are unaligned, so what serves them serves any call. Ranking reads no memory.
        let single = |element, rank| TensorView::contiguous(0, element, &[1; 4][..rank]);
        let (matrix, heads) = (single(F16, 2)?, single(F16, 4)?);
        let (call, output): (&dyn Operator, _) = match operator {
            "linear" => (&linear(matrix, matrix), matrix),
            "attention" => (&attention(heads, heads, heads), heads),
            "block_sparse_attention" => {
                (&block_sparse_attention(heads, heads, heads, single(I32, 4)?, single(I32, 3)?), heads)
            }
            _ => return Err(refusal!("operator", "is {operator:?}, but must be {}", check::either(&OPERATOR_NAMES))),
        };
        call.launches(&[output], &mut |kernel, arguments| self.kernel(kernel)?.candidates(arguments).map(drop))
    }
}

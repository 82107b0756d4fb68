//! The smallest call of each quantizer, norm and form of RoPE, with which to ask whether it can run.

use crate::*;
use warploom_runtime::Element::{self, E4m3, E8m0, F16, F32, I8, U8};
use warploom_runtime::TensorView;

pub(crate) fn probe(operator: &str) -> Result<Option<Box<dyn Operator>>, Error> {
    let view = |element: Element, shape: &[usize]| TensorView::contiguous(0, element, shape);
    let (x, scale, bytes) = (view(F16, &[1, 32])?, view(F32, &[])?, view(U8, &[1, 32])?);
    Ok(Some(match operator {
        "quantize_per_tensor_fp8" => Box::new(quantize_per_tensor_fp8(x, scale)),
        "dequantize_per_tensor_fp8" => Box::new(dequantize_per_tensor_fp8(view(E4m3, &[1])?, scale)),
        "stochastic_rounding_fp8" => Box::new(stochastic_rounding_fp8(x, bytes)),
        "quantize_nvfp4" => Box::new(quantize_nvfp4(x, scale)),
        "dequantize_nvfp4" => Box::new(dequantize_nvfp4(bytes, scale, view(E4m3, &[128, 4])?)),
        "quantize_mxfp8" => Box::new(quantize_mxfp8(x)),
        "dequantize_mxfp8" => Box::new(dequantize_mxfp8(view(E4m3, &[1, 32])?, view(E8m0, &[128, 4])?)),
        "to_blocked" => Box::new(to_blocked(bytes)),
        "from_blocked" => Box::new(from_blocked(view(U8, &[128, 4])?, 1, 1)),
        "swap_nibbles" => Box::new(swap_nibbles(bytes)),
        "quantize_int8_rowwise" => Box::new(quantize_int8_rowwise(x)),
        "quantize_int8_tensorwise" => Box::new(quantize_int8_tensorwise(x)),
        "dequantize_int8_simple" => Box::new(dequantize_int8_simple(view(I8, &[1])?, scale)),
        "adaln" | "rms_adaln" => Box::new(adaln(x, x, x)),
        // All forms with one pairing share a kernel.
        _ if operator.contains("_rope") && OPERATOR_NAMES.contains(&operator) => {
            let call = apply_rope1(view(F16, &[1, 1, 1, 2])?, view(F32, &[1, 1, 1, 1, 2, 2])?);
            Box::new(Rope { split_half: operator.contains("split_half"), ..call })
        }
        _ => return Ok(None),
    }))
}

//! The smallest call of each product, to ask whether a device can run it.

use super::*;
use crate::Operator;
use warploom_runtime::Element::{F16, F32, I8};

/// `None` for a name that is no product's. The views are unaligned, so what serves them serves any call.
pub(crate) fn probe(operator: &str) -> Result<Option<Box<dyn Operator>>, Error> {
    let view = |element: Element, shape: &[usize]| TensorView::contiguous(element.bytes() as u64, element, shape);
    let (one, half, row) = (view(F32, &[])?, view(F16, &[1, 1])?, view(F16, &[1, 64])?);
    let (bytes, codes, scales) = (view(U8, &[1, 32])?, view(I8, &[1, 64])?, view(U8, &[128, 4])?);
    Ok(Some(match operator {
        "scaled_mm_nvfp4" => Box::new(scaled_mm_nvfp4(bytes, bytes, one, one, scales, scales)),
        "scaled_mm_mxfp8" => Box::new(scaled_mm_mxfp8(bytes, bytes, scales, scales)),
        "quantize_svdquant_w4a4" => Box::new(quantize_svdquant_w4a4(row, row.index(0, 0)?, row.transpose(0, 1)?)),
        "scaled_mm_svdquant_w4a4" => Box::new(scaled_mm_svdquant_w4a4(bytes, bytes, half, half, half, half)),
        "gemv_awq_w4a16" => Box::new(gemv_awq_w4a16(row, bytes, half, half)),
        "mm_int8" => Box::new(mm_int8(codes, codes.transpose(0, 1)?)),
        "int8_linear" => Box::new(int8_linear(row, codes, one)),
        _ => return Ok(None),
    }))
}

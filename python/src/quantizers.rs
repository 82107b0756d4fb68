//! The quantizers and the norms. Each takes its arguments in the order of its schema.

use crate::arguments::{Object, count, element};
use crate::call::Call;
use pyo3::prelude::*;
use warploom_ops as ops;

/// Adds this module's functions to `_native`.
pub fn export(module: &Bound<PyModule>) -> PyResult<()> {
    macro_rules! add {
        ($($function:ident)+) => { $(module.add_function(wrap_pyfunction!($function, module)?)?;)+ };
    }
    add!(quantize_per_tensor_fp8 dequantize_per_tensor_fp8 stochastic_rounding_fp8);
    add!(quantize_nvfp4 dequantize_nvfp4 quantize_mxfp8 dequantize_mxfp8 to_blocked from_blocked swap_nibbles);
    add!(quantize_int8_rowwise quantize_int8_tensorwise dequantize_int8_simple adaln rms_adaln);
    Ok(())
}

/// A key that is not positive turns stochastic rounding off.
fn noise_key(given: i64) -> u64 {
    given.try_into().unwrap_or(0)
}

#[pyfunction]
fn quantize_per_tensor_fp8<'py>(
    x: &Object<'py>,
    scale: &Object<'py>,
    output_type: &Object<'py>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, scale) = (call.input("x", x)?, call.input("scale", scale)?);
    call.run(ops::QuantizePerTensorFp8 { x, scale, output_type: element("output_type", output_type)? })
}

#[pyfunction]
fn dequantize_per_tensor_fp8<'py>(
    x: &Object<'py>,
    scale: &Object<'py>,
    output_type: &Object<'py>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, scale) = (call.input("x", x)?, call.input("scale", scale)?);
    call.run(ops::DequantizePerTensorFp8 { x, scale, output_type: element("output_type", output_type)? })
}

#[pyfunction]
fn stochastic_rounding_fp8<'py>(
    x: &Object<'py>,
    rng: &Object<'py>,
    output_type: &Object<'py>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, rng) = (call.input("x", x)?, call.input("rng", rng)?);
    call.run(ops::StochasticRoundingFp8 { x, rng, output_type: element("output_type", output_type)? })
}

#[pyfunction]
fn quantize_nvfp4<'py>(
    x: &Object<'py>,
    per_tensor_scale: &Object<'py>,
    pad_16x: bool,
    hi_first: bool,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, per_tensor_scale) = (call.input("x", x)?, call.input("per_tensor_scale", per_tensor_scale)?);
    call.run(ops::QuantizeNvfp4 { x, per_tensor_scale, pad_16x, hi_first })
}

#[pyfunction]
fn dequantize_nvfp4<'py>(
    qx: &Object<'py>,
    per_tensor_scale: &Object<'py>,
    block_scales: &Object<'py>,
    output_type: &Object<'py>,
    hi_first: bool,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(qx.py());
    let (qx, per_tensor_scale) = (call.input("qx", qx)?, call.input("per_tensor_scale", per_tensor_scale)?);
    let (block_scales, output_type) = (call.input("block_scales", block_scales)?, element("output_type", output_type)?);
    call.run(ops::DequantizeNvfp4 { qx, per_tensor_scale, block_scales, output_type, hi_first })
}

#[pyfunction]
fn quantize_mxfp8<'py>(x: &Object<'py>, pad_32x: bool) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let x = call.input("x", x)?;
    call.run(ops::QuantizeMxfp8 { x, pad_32x })
}

#[pyfunction]
fn dequantize_mxfp8<'py>(
    qx: &Object<'py>,
    block_scales: &Object<'py>,
    output_type: &Object<'py>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(qx.py());
    let (qx, block_scales) = (call.input("qx", qx)?, call.input("block_scales", block_scales)?);
    call.run(ops::DequantizeMxfp8 { qx, block_scales, output_type: element("output_type", output_type)? })
}

#[pyfunction]
fn to_blocked<'py>(input_matrix: &Object<'py>, flatten: bool) -> PyResult<Object<'py>> {
    let mut call = Call::new(input_matrix.py());
    let input_matrix = call.input("input_matrix", input_matrix)?;
    call.run(ops::ToBlocked { input_matrix, flatten })
}

#[pyfunction]
fn from_blocked<'py>(blocked_matrix: &Object<'py>, num_rows: i64, num_cols: i64) -> PyResult<Object<'py>> {
    let mut call = Call::new(blocked_matrix.py());
    let blocked_matrix = call.input("blocked_matrix", blocked_matrix)?;
    call.run(ops::from_blocked(blocked_matrix, count("num_rows", num_rows)?, count("num_cols", num_cols)?))
}

#[pyfunction]
fn swap_nibbles<'py>(packed: &Object<'py>) -> PyResult<Object<'py>> {
    let mut call = Call::new(packed.py());
    let packed = call.input("packed", packed)?;
    call.run(ops::swap_nibbles(packed))
}

#[pyfunction]
fn quantize_int8_rowwise<'py>(x: &Object<'py>, stochastic_rounding: i64) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let plain = ops::quantize_int8_rowwise(call.input("x", x)?);
    call.run(ops::QuantizeInt8Rowwise { stochastic_rounding: noise_key(stochastic_rounding), ..plain })
}

#[pyfunction]
fn quantize_int8_tensorwise<'py>(
    x: &Object<'py>,
    scale: Option<&Object<'py>>,
    scale_number: Option<f32>,
    stochastic_rounding: i64,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let x = call.input("x", x)?;
    let given = call.optional("scale", scale)?.map(ops::Int8Scale::Tensor).or(scale_number.map(ops::Int8Scale::Number));
    let scale = given.unwrap_or(ops::Int8Scale::Computed);
    call.run(ops::QuantizeInt8Tensorwise { x, scale, stochastic_rounding: noise_key(stochastic_rounding) })
}

#[pyfunction]
fn dequantize_int8_simple<'py>(q: &Object<'py>, scale: &Object<'py>) -> PyResult<Object<'py>> {
    let mut call = Call::new(q.py());
    let (q, scale) = (call.input("q", q)?, call.input("scale", scale)?);
    call.run(ops::dequantize_int8_simple(q, scale))
}

fn modulate<'py>([x, scale, shift]: [&Object<'py>; 3], eps: f32, centred: bool) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, scale, shift) = (call.input("x", x)?, call.input("scale", scale)?, call.input("shift", shift)?);
    call.run(ops::Adaln { x, scale, shift, eps, centred })
}

#[pyfunction]
fn adaln<'py>(x: &Object<'py>, scale: &Object<'py>, shift: &Object<'py>, eps: f32) -> PyResult<Object<'py>> {
    modulate([x, scale, shift], eps, true)
}

#[pyfunction]
fn rms_adaln<'py>(x: &Object<'py>, scale: &Object<'py>, shift: &Object<'py>, eps: f32) -> PyResult<Object<'py>> {
    modulate([x, scale, shift], eps, false)
}

//! Products of quantized operands. Each takes its arguments in the order of its schema in `_schemas`.
#![allow(clippy::too_many_arguments)]

use crate::arguments::{Object, result_type};
use crate::{call::Call, error};
use pyo3::prelude::*;
use warploom_ops::{
    GemvAwqW4a16, Int8Linear, MmInt8, QuantizeSvdquantW4a4, ScaledMmMxfp8, ScaledMmNvfp4, ScaledMmSvdquantW4a4,
};

#[pyfunction]
pub fn scaled_mm_nvfp4<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    tensor_scale_a: &Object<'py>,
    tensor_scale_b: &Object<'py>,
    block_scale_a: &Object<'py>,
    block_scale_b: &Object<'py>,
    bias: Option<&Object<'py>>,
    out_dtype: Option<&Object<'py>>,
    alpha: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(a.py());
    let operator = ScaledMmNvfp4 {
        a: call.input("a", a)?,
        b: call.input("b", b)?,
        tensor_scale_a: call.input("tensor_scale_a", tensor_scale_a)?,
        tensor_scale_b: call.input("tensor_scale_b", tensor_scale_b)?,
        block_scale_a: call.input("block_scale_a", block_scale_a)?,
        block_scale_b: call.input("block_scale_b", block_scale_b)?,
        bias: call.optional("bias", bias)?,
        out_dtype: result_type(out_dtype)?,
        alpha: call.optional("alpha", alpha)?,
    };
    call.run(operator)
}

#[pyfunction]
pub fn scaled_mm_mxfp8<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    block_scale_a: &Object<'py>,
    block_scale_b: &Object<'py>,
    bias: Option<&Object<'py>>,
    out_dtype: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(a.py());
    let operator = ScaledMmMxfp8 {
        a: call.input("a", a)?,
        b: call.input("b", b)?,
        block_scale_a: call.input("block_scale_a", block_scale_a)?,
        block_scale_b: call.input("block_scale_b", block_scale_b)?,
        bias: call.optional("bias", bias)?,
        out_dtype: result_type(out_dtype)?,
    };
    call.run(operator)
}

#[pyfunction]
pub fn quantize_svdquant_w4a4<'py>(
    x: &Object<'py>,
    smooth: &Object<'py>,
    lora_down: &Object<'py>,
    pad_size: usize,
    act_unsigned: bool,
    lora_x: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, smooth) = (call.input("x", x)?, call.input("smooth", smooth)?);
    let (lora_down, lora_x) = (call.input("lora_down", lora_down)?, call.optional("lora_x", lora_x)?);
    call.run(QuantizeSvdquantW4a4 { x, smooth, lora_down, pad_size, act_unsigned, lora_x })
}

#[pyfunction]
pub fn scaled_mm_svdquant_w4a4<'py>(
    act: &Object<'py>,
    wgt: &Object<'py>,
    ascales: &Object<'py>,
    wscales: &Object<'py>,
    lora_act_in: &Object<'py>,
    lora_up: &Object<'py>,
    bias: Option<&Object<'py>>,
    act_unsigned: bool,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(act.py());
    let operator = ScaledMmSvdquantW4a4 {
        act: call.input("act", act)?,
        wgt: call.input("wgt", wgt)?,
        ascales: call.input("ascales", ascales)?,
        wscales: call.input("wscales", wscales)?,
        lora_act_in: call.input("lora_act_in", lora_act_in)?,
        lora_up: call.input("lora_up", lora_up)?,
        bias: call.optional("bias", bias)?,
        act_unsigned,
    };
    call.run(operator)
}

#[pyfunction]
pub fn gemv_awq_w4a16<'py>(
    x: &Object<'py>,
    qweight: &Object<'py>,
    wscales: &Object<'py>,
    wzeros: &Object<'py>,
    bias: Option<&Object<'py>>,
    group_size: usize,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, qweight, bias) = (call.input("x", x)?, call.input("qweight", qweight)?, call.optional("bias", bias)?);
    let (wscales, wzeros) = (call.input("wscales", wscales)?, call.input("wzeros", wzeros)?);
    call.run(GemvAwqW4a16 { x, qweight, wscales, wzeros, bias, group_size })
}

#[pyfunction]
pub fn mm_int8<'py>(a: &Object<'py>, b: &Object<'py>) -> PyResult<Object<'py>> {
    let mut call = Call::new(a.py());
    let (a, b) = (call.input("a", a)?, call.input("b", b)?);
    call.run(MmInt8 { a, b })
}

#[pyfunction]
pub fn int8_linear<'py>(
    x: &Object<'py>,
    weight: &Object<'py>,
    weight_scale: &Object<'py>,
    bias: Option<&Object<'py>>,
    out_dtype: Option<&Object<'py>>,
    convrot: bool,
    convrot_groupsize: usize,
    input_act: Option<&str>,
    input_act_weight: Option<&Object<'py>>,
    input_act_eps: f32,
    residual: Option<&Object<'py>>,
    residual_scale: Option<&Object<'py>>,
    weight_tiled: bool,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let operator = Int8Linear {
        x: call.input("x", x)?,
        weight: call.input("weight", weight)?,
        weight_scale: call.input("weight_scale", weight_scale)?,
        bias: call.optional("bias", bias)?,
        out_dtype: result_type(out_dtype)?,
        convrot,
        convrot_groupsize,
        input_act: input_act
            .filter(|&name| name != "none")
            .map(str::parse)
            .transpose()
            .map_err(error::from_operator)?,
        input_act_weight: call.optional("input_act_weight", input_act_weight)?,
        input_act_eps,
        residual: call.optional("residual", residual)?,
        residual_scale: call.optional("residual_scale", residual_scale)?,
        weight_tiled,
    };
    call.run(operator)
}

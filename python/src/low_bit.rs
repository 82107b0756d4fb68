//! The operators of 8-bit attention. Each takes its arguments in the order of its schema in `_schemas`.
#![allow(clippy::too_many_arguments)]

use crate::arguments::{Object, element};
use crate::{call::Call, error};
use pyo3::prelude::*;
use warploom_ops::{
    Int8Attention, Int8AttentionFromPrequantized, Operator, PrequantizeInt8Attention, TemporalInt8Attention,
    TemporalPolicy,
};
use warploom_runtime::{Element, TensorView};

#[pyfunction]
pub fn int8_attention<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    attn_mask: Option<&Object<'py>>,
    scale: Option<f32>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(q.py());
    let (q, k, v) = (call.input("q", q)?, call.input("k", k)?, call.input("v", v)?);
    let attn_mask = call.optional("attn_mask", attn_mask)?;
    call.run(Int8Attention { q, k, v, attn_mask, scale })
}

#[pyfunction]
pub fn prequantize_int8_attention<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    scale: Option<f32>,
    attn_mask: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(q.py());
    let (q, k, v) = (call.input("q", q)?, call.input("k", k)?, call.input("v", v)?);
    // By the second step, the caller may have freed what a corrected call would need.
    let attn_mask = call.optional("attn_mask", attn_mask)?;
    Int8Attention { q, k, v, attn_mask, scale }.outputs().map_err(error::from_operator)?;
    call.run(PrequantizeInt8Attention { q, k, v, scale })
}

#[pyfunction]
pub fn int8_attention_from_prequantized<'py>(
    codes: &Object<'py>,
    dtype: &Object<'py>,
    q_shape: [usize; 4],
    k_shape: [usize; 4],
    v_shape: [usize; 4],
    attn_mask: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(codes.py());
    let (codes, attn_mask) = (call.input("codes", codes)?, call.optional("attn_mask", attn_mask)?);
    let (element, shapes) = (element("dtype", dtype)?, [q_shape, k_shape, v_shape]);
    call.run(Int8AttentionFromPrequantized { codes, element, shapes, attn_mask })
}

#[pyfunction]
pub fn temporal_int8_attention<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    frame_times: &Object<'py>,
    bounds: [usize; 6],
    penalty: [f32; 4],
    scale: Option<f32>,
    tokens_first: bool,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(q.py());
    let (q, k, v) = (call.input("q", q)?, call.input("k", k)?, call.input("v", v)?);
    let policy = TemporalPolicy::from_fields(call.input("frame_times", frame_times)?, bounds, penalty);
    call.attend(TemporalInt8Attention { q, k, v, policy, scale }, tokens_first)
}

#[pyfunction]
pub fn check_temporal_policy(frames: usize, bounds: [usize; 6], penalty: [f32; 4]) -> PyResult<()> {
    let frame_times = TensorView::contiguous(0, Element::F32, &[frames]).map_err(error::from_runtime)?;
    TemporalPolicy::from_fields(frame_times, bounds, penalty).check().map_err(error::from_operator)
}

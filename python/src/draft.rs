//! Draft attention. It takes its arguments in the order of its schema in `_schemas`.
#![allow(clippy::too_many_arguments)]

use crate::arguments::Object;
use crate::{call::Call, error};
use pyo3::prelude::*;
use warploom_ops::{DraftAttention, DraftProxy, PrefixPrecision};

/// Gives the result, and with `return_route` three tensors more.
#[pyfunction]
pub fn draft_attention<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    video_shape: [usize; 3],
    prefix_tokens: usize,
    sparsity_ratio: f64,
    query_block_size: usize,
    nvfp4_ratio: f64,
    int8_ratio: f64,
    mxfp8_ratio: f64,
    fp16_ratio: f64,
    prefix_kv_precision: &str,
    prefix_query_precision: &str,
    draftmap_proxy: &str,
    diag_jensen: bool,
    maxpool_weight: f64,
    enable_anchors: bool,
    smooth_k: bool,
    nvfp4_scales: [f64; 3],
    return_route: bool,
) -> PyResult<Vec<Object<'py>>> {
    let mut call = Call::new(q.py());
    let precision = |option, name| PrefixPrecision::named(option, name).map_err(error::from_operator);
    let operator = DraftAttention {
        q: call.input("q", q)?,
        k: call.input("k", k)?,
        v: call.input("v", v)?,
        video_shape,
        prefix_tokens,
        sparsity_ratio,
        query_block_size,
        nvfp4_ratio,
        int8_ratio,
        mxfp8_ratio,
        fp16_ratio,
        prefix_kv_precision: precision("prefix_kv_precision", prefix_kv_precision)?,
        prefix_query_precision: precision("prefix_query_precision", prefix_query_precision)?,
        draftmap_proxy: DraftProxy::named(draftmap_proxy).map_err(error::from_operator)?,
        diag_jensen,
        maxpool_weight,
        enable_anchors,
        smooth_k,
        nvfp4_scales,
        return_route,
    };
    let results = call.run(operator)?;
    if return_route { results.extract() } else { Ok(vec![results]) }
}

#[pyfunction]
pub fn draft_partition(height: usize, width: usize, query_block_size: usize) -> PyResult<Vec<usize>> {
    warploom_ops::draft_partition(height, width, query_block_size).map_err(error::from_operator)
}

//! Sol and spike attention. Each takes its arguments in the order of its schema in `_schemas`, and gives a list.
#![allow(clippy::too_many_arguments)]

use crate::arguments::{Object, count};
use crate::{call::Call, error};
use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyList, PyTuple},
};
use warploom_ops::{SolAttention, SolAttentionRows, SpikeAttention, TemporalPolicy, TemporalSolAttention};

type Results<'py> = PyResult<Bound<'py, PyList>>;

fn listed(results: Object) -> Results {
    match results.cast::<PyTuple>() {
        Ok(several) => Ok(several.to_list()),
        Err(_) => PyList::new(results.py(), [&results]),
    }
}

fn range(name: &str, bounds: &[i64]) -> PyResult<(usize, usize)> {
    match *bounds {
        [start, end] => Ok((count(name, start)?, count(name, end)?)),
        _ => Err(PyValueError::new_err(format!("`{name}` is {bounds:?}, but must be a start and an end"))),
    }
}

#[pyfunction]
pub fn sol_attn<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    tau: f32,
    scale: Option<f32>,
    sink_blocks: Vec<i64>,
    sink_q: Vec<i64>,
    key_bias: Option<&Object<'py>>,
    topk_ratio: f64,
    tail: bool,
    block_len: Option<&Object<'py>>,
    coarse_gate: Option<&Object<'py>>,
    token_aug: i64,
    q_offset: i64,
    return_route: bool,
) -> Results<'py> {
    let mut call = Call::new(q.py());
    let operator = SolAttention {
        q: call.input("q", q)?,
        k: call.input("k", k)?,
        v: call.input("v", v)?,
        tau,
        scale,
        sink_blocks: range("sink_blocks", &sink_blocks)?,
        sink_q: range("sink_q", &sink_q)?,
        key_bias: call.optional("key_bias", key_bias)?,
        topk_ratio,
        tail,
        block_len: call.optional("block_len", block_len)?,
        coarse_gate: call.optional("coarse_gate", coarse_gate)?,
        token_aug: count("token_aug", token_aug)?,
        q_offset: count("q_offset", q_offset)?,
        return_route,
    };
    listed(call.run(operator)?)
}

#[pyfunction]
pub fn sol_attn_rows<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    scale: Option<f32>,
    tau: f32,
    thresh_type: &str,
    int8_qk: bool,
    int8_pv: bool,
    sink_blocks: Vec<i64>,
    sink_q: Vec<i64>,
    sink_tokens: i64,
    sink_start: Option<i64>,
    kv_splits: i64,
    return_route: bool,
) -> Results<'py> {
    let mut call = Call::new(q.py());
    let operator = SolAttentionRows {
        q: call.input("q", q)?,
        k: call.input("k", k)?,
        v: call.input("v", v)?,
        scale,
        tau,
        thresh_type: thresh_type.parse().map_err(error::from_operator)?,
        int8_qk,
        int8_pv,
        sink_blocks: range("sink_blocks", &sink_blocks)?,
        sink_q: range("sink_q", &sink_q)?,
        sink_tokens: count("sink_tokens", sink_tokens)?,
        sink_start: sink_start.map(|start| count("sink_start", start)).transpose()?,
        kv_splits: count("kv_splits", kv_splits)?,
        return_route,
    };
    listed(call.run(operator)?)
}

#[pyfunction]
pub fn temporal_sol_attn<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    frame_times: &Object<'py>,
    bounds: [usize; 6],
    penalty: [f32; 4],
    tau: f32,
    token_aug: i64,
    sink_q: Vec<i64>,
    return_route: bool,
    tokens_first: bool,
) -> Results<'py> {
    let mut call = Call::new(q.py());
    let (q, k, v) = (call.input("q", q)?, call.input("k", k)?, call.input("v", v)?);
    let policy = TemporalPolicy::from_fields(call.input("frame_times", frame_times)?, bounds, penalty);
    let (token_aug, sink_q) = (count("token_aug", token_aug)?, range("sink_q", &sink_q)?);
    listed(call.attend(TemporalSolAttention { q, k, v, policy, tau, token_aug, sink_q, return_route }, tokens_first)?)
}

#[pyfunction]
pub fn spike_attention<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    tau: f32,
    event_cap_pct: f64,
    sink_tokens: i64,
    precision: &str,
    scale: Option<f32>,
    return_stats: bool,
    return_route: bool,
    tokens_first: bool,
) -> Results<'py> {
    let mut call = Call::new(q.py());
    let operator = SpikeAttention {
        q: call.input("q", q)?,
        k: call.input("k", k)?,
        v: call.input("v", v)?,
        tau,
        event_cap_pct,
        sink_tokens: count("sink_tokens", sink_tokens)?,
        precision: precision.parse().map_err(error::from_operator)?,
        scale,
        return_stats,
        return_route,
    };
    listed(call.attend(operator, tokens_first)?)
}

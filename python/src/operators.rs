//! The stock operators. Each takes its arguments in the order of its schema in `_schemas`.
#![allow(clippy::too_many_arguments)]

use crate::arguments::{Object, result_type};
use crate::{
    call::Call,
    error,
    site::{Place, Site},
};
use pyo3::prelude::*;
use warploom_ops::{Attention, BlockSparseAttention, Linear};

/// A schema says whether an operator writes an argument, so there are two of these.
macro_rules! linear {
    ($name:ident($($out:ident)?), $finish:expr) => {
        #[pyfunction]
        pub fn $name<'py>(
            $($out: &Object<'py>,)?
            x: &Object<'py>,
            weight: &Object<'py>,
            bias: Option<&Object<'py>>,
            activation: Option<&str>,
            gate: Option<&Object<'py>>,
            residual: Option<&Object<'py>>,
            x_scale: Option<&Object<'py>>,
            weight_scale: Option<&Object<'py>>,
            out_dtype: Option<&Object<'py>>,
        ) -> PyResult<Object<'py>> {
            let mut call = Call::new(x.py());
            let operator = Linear {
                x: call.input("x", x)?,
                weight: call.input("weight", weight)?,
                bias: call.optional("bias", bias)?,
                activation: activation.map(str::parse).transpose().map_err(error::from_operator)?,
                gate: call.optional("gate", gate)?,
                residual: call.optional("residual", residual)?,
                x_scale: call.optional("x_scale", x_scale)?,
                weight_scale: call.optional("weight_scale", weight_scale)?,
                out_dtype: result_type(out_dtype)?,
            };
            $finish(call, operator $(, $out)?)
        }
    };
}

linear!(linear(), Call::run);
linear!(linear_out(out), fill_linear);

/// The result has the type of `out`, unless the call names another.
fn fill_linear<'a, 'py>(mut call: Call<'a, 'py>, mut operator: Linear, out: &'a Object<'py>) -> PyResult<Object<'py>> {
    let view = call.tensor("out", out, true)?;
    let is_typed_by_out = operator.out_dtype.is_none();
    operator.out_dtype.get_or_insert(view.element());
    let is_out = |name: &str| name == "y" || name == "out_dtype" && is_typed_by_out;
    call.run_into(&operator, &[view], |refusal| error::from_operator(error::renamed(refusal, is_out, "out")))?;
    Ok(out.py().None().into_bound(out.py()))
}

/// An operator's schema fixes the number of its results, so there are two of these.
macro_rules! attention {
    ($name:ident, return_lse: $return_lse:literal) => {
        #[pyfunction]
        pub fn $name<'py>(
            q: &Object<'py>,
            k: &Object<'py>,
            v: &Object<'py>,
            attn_mask: Option<&Object<'py>>,
            is_causal: bool,
            scale: Option<f32>,
            precision: &str,
            tokens_first: bool,
        ) -> PyResult<Object<'py>> {
            let precision = precision.parse().map_err(error::from_operator)?;
            let mut call = Call::new(q.py());
            let (q, k, v) = (call.input("q", q)?, call.input("k", k)?, call.input("v", v)?);
            let attn_mask = call.optional("attn_mask", attn_mask)?;
            let operator = Attention { q, k, v, attn_mask, is_causal, scale, return_lse: $return_lse, precision };
            call.attend(operator, tokens_first)
        }
    };
}

attention!(attention, return_lse: false);
attention!(attention_with_lse, return_lse: true);

#[pyfunction]
pub fn block_sparse_attention<'py>(
    q: &Object<'py>,
    k: &Object<'py>,
    v: &Object<'py>,
    block_indices: &Object<'py>,
    block_counts: &Object<'py>,
    block_size: [usize; 2],
    scale: Option<f32>,
    precision: &str,
    tokens_first: bool,
) -> PyResult<Object<'py>> {
    let precision = precision.parse().map_err(error::from_operator)?;
    let mut call = Call::new(q.py());
    let (q, k, v) = (call.input("q", q)?, call.input("k", k)?, call.input("v", v)?);
    let block_indices = call.input("block_indices", block_indices)?;
    let block_counts = call.input("block_counts", block_counts)?;
    let block_size = block_size.into();
    call.attend(
        BlockSparseAttention { q, k, v, block_indices, block_counts, block_size, scale, precision },
        tokens_first,
    )
}

/// Raises what a call would on this GPU, or with `None` on CPU tensors.
#[pyfunction]
pub fn check_available(operator: &str, gpu: Option<usize>) -> PyResult<()> {
    Site::of(gpu.map_or(Place::Host, Place::Gpu))?.operators.check_available(operator).map_err(error::from_operator)
}

/// Whether the tensor cores of this GPU, or with `None` of the simulated one, take a type such as `e4m3` as it is.
#[pyfunction]
pub fn multiplies(element: &str, gpu: Option<usize>) -> PyResult<bool> {
    let operators = &Site::of(gpu.map_or(Place::Host, Place::Gpu))?.operators;
    Ok(element.parse().is_ok_and(|element| operators.multiplies(element)))
}

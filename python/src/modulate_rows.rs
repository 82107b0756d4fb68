//! A modulation that differs from token to token.

use crate::arguments::Object;
use crate::call::Call;
use pyo3::prelude::*;

#[pyfunction]
pub fn modulate_rows<'py>(
    x: &Object<'py>,
    scale: &Object<'py>,
    shift: &Object<'py>,
    rows: &Object<'py>,
) -> PyResult<Object<'py>> {
    let mut call = Call::new(x.py());
    let (x, rows) = (call.input("x", x)?, call.input("rows", rows)?);
    let (scale, shift) = (call.input("scale", scale)?, call.input("shift", shift)?);
    call.run(warploom_ops::modulate_rows(x, scale, shift, rows))
}

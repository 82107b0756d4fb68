//! Reads the arguments of operators that are not tensors.

use crate::torch::Torch;
use pyo3::{exceptions::PyValueError, prelude::*};
use warploom_runtime::Element;

pub type Object<'py> = Bound<'py, PyAny>;

pub fn count(name: &str, given: i64) -> PyResult<usize> {
    given.try_into().map_err(|_| PyValueError::new_err(format!("`{name}` is {given}, but must not be negative")))
}

/// From one of PyTorch's types.
pub fn element(name: &str, dtype: &Object) -> PyResult<Element> {
    Torch::attached().expect("operators are called through PyTorch").element(name, dtype)
}

pub fn result_type(out_dtype: Option<&Object>) -> PyResult<Option<Element>> {
    out_dtype.map(|dtype| element("out_dtype", dtype)).transpose()
}

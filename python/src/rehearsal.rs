//! Checks a call of an operator, and launches nothing.

use crate::{error, site::Site};
use pyo3::{create_exception, exceptions::PyBaseException, exceptions::PyTypeError, prelude::*};
use std::cell::Cell;
use warploom_ops::Operator;

create_exception!(warploom._native, Rehearsed, PyBaseException, "The operator would have launched.");

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

/// Raises what `call`, which calls an operator, would raise, or else gives the bytes of its scratch. Nothing is
/// allocated or launched.
#[pyfunction]
pub fn rehearse(call: &Bound<PyAny>) -> PyResult<usize> {
    let before = IS_ON.replace(true);
    let outcome = call.call0();
    IS_ON.set(before);
    match outcome {
        Err(stop) if stop.is_instance_of::<Rehearsed>(call.py()) => {
            stop.value(call.py()).getattr("args")?.get_item(0)?.extract()
        }
        Err(refusal) => Err(refusal),
        Ok(_) => Err(PyTypeError::new_err("the tensors have no memory on a device")),
    }
}

pub fn is_on() -> bool {
    IS_ON.get()
}

/// What ends the call in place of a result.
pub fn verdict(site: &Site, operator: &impl Operator) -> PyErr {
    let bytes = site.operators.check(operator).and_then(|()| operator.scratch_bytes());
    bytes.map_or_else(error::from_operator, Rehearsed::new_err)
}

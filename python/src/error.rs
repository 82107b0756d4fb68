//! Which exception each failure becomes.

use pyo3::{
    PyErr, create_exception,
    exceptions::{PyException, PyRuntimeError, PyValueError},
};
use std::io;
use warploom_runtime::{BundleError, CallError, Error};

create_exception!(
    warploom,
    CompileError,
    PyException,
    "A kernel's source has a mistake, or the compiler failed on it."
);
create_exception!(
    warploom._native,
    NeedsDispatcher,
    PyException,
    "A tensor is not plain memory; go through torch.ops."
);

pub fn from_runtime(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::Device(_) | Error::Call { cause: CallError::NoVariant { .. }, .. } => PyRuntimeError::new_err(message),
        Error::Bundle(BundleError::File { cause, .. }) => io::Error::new(cause.kind(), message).into(),
        _ => PyValueError::new_err(message),
    }
}

pub fn from_operator(error: warploom_ops::Error) -> PyErr {
    match error {
        warploom_ops::Error::Runtime(error) => from_runtime(error),
        refusal => PyValueError::new_err(refusal.to_string()),
    }
}

/// The refusal with `name` in place of each that `is_meant` picks, where the caller knows an argument by that name.
pub fn renamed(
    mut error: warploom_ops::Error,
    is_meant: impl Fn(&str) -> bool,
    name: &'static str,
) -> warploom_ops::Error {
    use {CallError::*, warploom_ops::Error::*};
    match &mut error {
        Argument { name: own, .. } if is_meant(own) => *own = name,
        Runtime(Error::Call {
            cause: Overlap { written: own, .. } | SelfOverlap(own) | Address { name: own, .. },
            ..
        }) if is_meant(own) => {
            name.clone_into(own);
        }
        _ => {}
    }
    error
}

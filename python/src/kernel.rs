//! Users' own kernels, from source or from a bundle.

use crate::{
    call::{Call, wrong_class},
    error,
    lazy::LazyKernel,
    source::Source,
};
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple},
};
use std::{path::PathBuf, sync::Arc};
use warploom_runtime::{Bundle, BundleError, CallError, Element, Value};
use warploom_types::{Param, ParamKind, Signature};

#[pyclass(frozen, weakref, module = "warploom._native")]
pub struct Kernel(LazyKernel);

/// Checks a source file. `compiler` is the command that will build its kernels, as calls need them.
#[pyfunction]
pub fn compile(py: Python, path: PathBuf, compiler: PathBuf) -> PyResult<Vec<Kernel>> {
    let (source, declared) = py.detach(|| Source::read(&path, compiler))?;
    kernels(&declared, Some(Arc::new(source)))
}

#[pyfunction]
pub fn load(path: PathBuf) -> PyResult<Vec<Kernel>> {
    kernels(&Bundle::read(path).map_err(error::from_runtime)?, None)
}

fn kernels(bundle: &Bundle, source: Option<Arc<Source>>) -> PyResult<Vec<Kernel>> {
    let kernel = |(index, declared): (_, &warploom_runtime::manifest::Kernel)| match declared.specializations.is_empty()
    {
        true => Err(error::from_runtime(BundleError::Malformed(format!("`{}` has no specialisation", declared.name)))),
        false => Ok(Kernel(LazyKernel::new(bundle.clone(), index, source.clone()))),
    };
    bundle.manifest().kernels.iter().enumerate().map(kernel).collect()
}

#[pymethods]
impl Kernel {
    #[getter]
    fn name(&self) -> &str {
        &self.0.declared().name
    }

    #[getter]
    fn doc(&self) -> &str {
        &self.0.declared().doc
    }

    /// The name and the kind of each.
    #[getter]
    fn parameters(&self) -> Vec<(&str, &'static str)> {
        let kind = |param: &Param| match (&param.kind, param.element) {
            (ParamKind::Tensor { .. }, _) if param.is_written() => "written",
            (ParamKind::Tensor { .. }, _) => "read",
            (_, Element::Bool) => "bool",
            (_, Element::F32) => "float",
            _ => "int",
        };
        self.signature().params.iter().map(|param| (param.name.as_str(), kind(param))).collect()
    }

    fn launch<'py>(&self, positional: &Bound<'py, PyTuple>, named: &Bound<'py, PyDict>) -> PyResult<()> {
        let objects = self.order(positional, named)?;
        let mut call = Call::new(positional.py());
        let mut arguments = Vec::with_capacity(objects.len());
        for (param, object) in self.signature().params.iter().zip(&objects) {
            arguments.push(match (object.as_ref().filter(|object| !object.is_none()), &param.kind) {
                (None, _) => Value::Nothing,
                (Some(object), ParamKind::Scalar { .. }) => scalar(&param.name, object)?,
                (Some(object), _) => call.tensor(&param.name, object, param.is_written())?.into(),
            });
        }
        call.launch(|site, stream| self.0.launch(site, &arguments, stream))
    }
}

impl Kernel {
    /// Names, kinds and access are the same in every specialisation.
    fn signature(&self) -> &Signature {
        &self.0.declared().specializations[0].signature
    }

    /// What was passed for each parameter.
    fn order<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let params = &self.signature().params;
        let refuse =
            |cause: &dyn std::fmt::Display| PyTypeError::new_err(format!("cannot launch `{}`: {cause}", self.name()));
        if positional.len() > params.len() {
            return Err(refuse(&warploom_types::BindError::Count { given: positional.len(), expected: params.len() }));
        }
        let mut objects: Vec<_> = positional.iter().map(Some).collect();
        objects.resize(params.len(), None);
        for (name, object) in named {
            let name = name.cast::<PyString>()?.to_str()?;
            let Some(id) = self.signature().find(name) else {
                let known = params.iter().map(|param| param.name.clone()).collect();
                return Err(refuse(&CallError::UnknownArgument { name: name.to_owned(), known }));
            };
            if objects[id.0 as usize].replace(object).is_some() {
                return Err(refuse(&CallError::RepeatedArgument(name.to_owned())));
            }
        }
        Ok(objects)
    }
}

fn scalar(name: &str, object: &Bound<PyAny>) -> PyResult<Value<'static>> {
    let is_number = object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>();
    // A tensor converts to a number too, but by waiting for the GPU.
    if is_number || !object.hasattr(intern!(object.py(), "__dlpack__"))? {
        if (object.is_instance_of::<PyBool>() || !is_number)
            && let Ok(truth) = object.extract()
        {
            return Ok(Value::Bool(truth));
        }
        if !object.is_instance_of::<PyFloat>()
            && let Ok(integer) = object.extract()
        {
            return Ok(Value::Integer(integer));
        }
        if let Ok(number) = object.extract() {
            return Ok(Value::Float(number));
        }
    }
    Err(wrong_class(name, object, "a number or a bool"))
}

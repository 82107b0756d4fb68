//! PyTorch, reached through Python alone so that one build serves every release.

use crate::{
    dlpack::{self, Exchange},
    error::{self, NeedsDispatcher},
    site::Place,
};
use pyo3::{
    exceptions::PyRuntimeError,
    intern,
    prelude::*,
    types::{IntoPyDict, PyTuple, PyType},
};
use std::sync::OnceLock;
use warploom_ops::Output;
use warploom_runtime::{Element, Stream, TensorView};

const DTYPES: [(Element, &str); 12] = [
    (Element::Bf16, "bfloat16"),
    (Element::F16, "float16"),
    (Element::F32, "float32"),
    (Element::E4m3, "float8_e4m3fn"),
    (Element::E5m2, "float8_e5m2"),
    (Element::E8m0, "float8_e8m0fnu"),
    (Element::I32, "int32"),
    (Element::U32, "uint32"),
    (Element::I64, "int64"),
    (Element::I8, "int8"),
    (Element::U8, "uint8"),
    (Element::Bool, "bool"),
];

static TORCH: OnceLock<Torch> = OnceLock::new();

pub struct Torch {
    tensor: Py<PyType>,
    /// `Tensor.__torch_dispatch__`. A subclass that has another may have no memory of its own.
    plain_dispatch: Py<PyAny>,
    /// Releases before 2.11 have none.
    exchange: Option<Exchange>,
    dtypes: Vec<(Element, Py<PyAny>)>,
    is_grad_enabled: Py<PyAny>,
    increment_version: Py<PyAny>,
    /// A build without CUDA has none.
    raw_stream: Option<Py<PyAny>>,
    current_gpu: Option<Py<PyAny>>,
    /// Whether PyTorch sees one GPU, which is then the current one. It is asked once there is a tensor there.
    has_one_gpu: OnceLock<bool>,
    /// What compiled graphs allocate with. It skips the dispatcher, and so takes half as long as `new_empty`.
    empty_on_current_gpu: Option<Py<PyAny>>,
}

/// From now on, the tensors of this module are read directly.
#[pyfunction]
pub fn attach_torch(torch: &Bound<PyModule>) -> PyResult<()> {
    let tensor = torch.getattr("Tensor")?.cast_into::<PyType>()?;
    let dtypes = DTYPES.iter().filter_map(|&(element, name)| Some((element, torch.getattr(name).ok()?.unbind())));
    let core = torch.getattr("_C")?;
    let attached = Torch {
        plain_dispatch: tensor.getattr("__torch_dispatch__")?.unbind(),
        exchange: Exchange::of(&tensor),
        tensor: tensor.unbind(),
        dtypes: dtypes.collect(),
        is_grad_enabled: torch.getattr("is_grad_enabled")?.unbind(),
        increment_version: core.getattr("_increment_version")?.unbind(),
        has_one_gpu: OnceLock::new(),
        current_gpu: core.getattr_opt("_cuda_getDevice")?.map(Bound::unbind),
        empty_on_current_gpu: core
            .getattr("_dynamo")?
            .getattr("guards")?
            .getattr_opt("_empty_strided_cuda")?
            .map(Bound::unbind),
        raw_stream: core.getattr_opt("_cuda_getCurrentRawStream")?.map(Bound::unbind),
    };
    TORCH.get_or_init(|| attached);
    Ok(())
}

/// Raises if autograd would want to follow a call on this tensor.
#[pyfunction]
pub fn refuse_gradient(name: &str, tensor: &Bound<PyAny>) -> PyResult<()> {
    let py = tensor.py();
    if tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
        && let Some(torch) = TORCH.get()
        && torch.records_gradients(py)?
    {
        return Err(PyRuntimeError::new_err(format!(
            "`{name}` requires grad, but Warploom is for inference only and computes no gradient; \
             call it under torch.no_grad() or torch.inference_mode(), or detach `{name}`"
        )));
    }
    Ok(())
}

impl Torch {
    pub fn attached() -> Option<&'static Self> {
        TORCH.get()
    }

    pub fn is_tensor(&self, object: &Bound<PyAny>) -> PyResult<bool> {
        let (own, tensor) = (object.get_type(), self.tensor.bind(object.py()));
        Ok(own.is(tensor) || own.is_subclass(tensor)?)
    }

    pub fn records_gradients(&self, py: Python) -> PyResult<bool> {
        self.is_grad_enabled.call0(py)?.is_truthy(py)
    }

    /// `tensor` has passed [`Torch::is_tensor`].
    pub fn read(&self, name: &str, tensor: &Bound<PyAny>) -> PyResult<(Place, TensorView<'static>)> {
        let py = tensor.py();
        let class = tensor.get_type();
        let is_plain =
            class.is(&self.tensor) || class.getattr(intern!(py, "__torch_dispatch__"))?.is(&self.plain_dispatch);
        // A lazily negated view holds the opposite of its values.
        if !is_plain || tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Err(NeedsDispatcher::new_err(()));
        }
        match self.describe(name, tensor) {
            Err(_) if tensor.getattr("is_meta")?.is_truthy()? => Err(NeedsDispatcher::new_err(())),
            described => described,
        }
    }

    fn describe(&self, name: &str, tensor: &Bound<PyAny>) -> PyResult<(Place, TensorView<'static>)> {
        if let Some(exchange) = &self.exchange {
            return exchange.read(name, tensor);
        }
        let py = tensor.py();
        let place = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            Place::Gpu(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            Place::Host
        } else {
            return Err(dlpack::unknown_place(name));
        };
        let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
        let element = self.element(name, &tensor.getattr(intern!(py, "dtype"))?)?;
        let shape: Vec<usize> = tensor.call_method0(intern!(py, "size"))?.extract()?;
        let strides: Vec<i64> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
        Ok((place, TensorView::from_raw(address, element, &shape, &strides).map_err(error::from_runtime)?))
    }

    pub fn element(&self, name: &str, dtype: &Bound<PyAny>) -> PyResult<Element> {
        let known = self.dtypes.iter().find(|(_, known)| dtype.is(known));
        known.map(|&(element, _)| element).ok_or_else(|| dlpack::unknown_element(name, format_args!("{dtype:?}")))
    }

    /// A contiguous tensor from PyTorch's allocator, beside `like`, which is in `place`.
    pub fn allocate<'py>(
        &self,
        like: &Bound<'py, PyAny>,
        place: Place,
        output: &Output,
    ) -> PyResult<(Bound<'py, PyAny>, TensorView<'static>)> {
        let py = like.py();
        let (_, dtype) =
            self.dtypes.iter().find(|(element, _)| *element == output.element).expect("outputs have common types");
        let shape = PyTuple::new(py, &output.shape)?;
        let tensor = match (&self.empty_on_current_gpu, place) {
            (Some(empty), Place::Gpu(gpu)) if like.get_type().is(&self.tensor) && self.is_current(py, gpu)? => {
                let stride = |axis: usize| output.shape[axis + 1..].iter().map(|&size| size.max(1)).product::<usize>();
                empty.bind(py).call1((shape, PyTuple::new(py, (0..output.shape.len()).map(stride))?, dtype))?
            }
            _ => like.call_method(
                intern!(py, "new_empty"),
                (shape,),
                Some(&[(intern!(py, "dtype"), dtype)].into_py_dict(py)?),
            )?,
        };
        // A subclass or a mode may have had a say in the allocation, so it is read like any other tensor.
        let view = self.describe(output.name, &tensor)?.1;
        Ok((tensor, view))
    }

    fn is_current(&self, py: Python, gpu: usize) -> PyResult<bool> {
        let Some(current) = &self.current_gpu else { return Ok(false) };
        if self.has_one_gpu.get().is_none() {
            let count: usize = py.import("torch.cuda")?.call_method0("device_count")?.extract()?;
            self.has_one_gpu.get_or_init(|| count == 1);
        }
        Ok(self.has_one_gpu.get() == Some(&true) || current.call0(py)?.extract::<usize>(py)? == gpu)
    }

    pub fn current_stream(&self, py: Python, gpu: usize) -> PyResult<Stream> {
        let raw_stream = self.raw_stream.as_ref().expect("a build that has CUDA tensors has streams");
        Ok(Stream(raw_stream.call1(py, (gpu,))?.extract(py)?))
    }

    /// Lets autograd notice that a tensor which it saved has been overwritten.
    pub fn note_write(&self, tensor: &Bound<PyAny>) -> PyResult<()> {
        self.increment_version.call1(tensor.py(), ((tensor,),)).map(drop)
    }
}

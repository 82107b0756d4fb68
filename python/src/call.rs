//! Gathers the tensors of one call, and finds the device and the stream that they imply.

use crate::{
    dlpack, error, rehearsal,
    site::{Place, Site},
    torch::{Torch, refuse_gradient},
};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    types::{PyCapsule, PyTuple},
};
use std::borrow::Cow;
use warploom_ops::{Error, Launcher, Operator, Operators, Outputs};
use warploom_runtime::{Stream, TensorView};

pub struct Call<'a, 'py> {
    py: Python<'py>,
    /// The first tensor's name and place, which all others must share.
    first: Option<(&'a str, Place)>,
    /// The first of PyTorch's tensors, beside which outputs are allocated.
    like: Option<(&'static Torch, &'a Bound<'py, PyAny>, Place)>,
    /// Asked at the first of PyTorch's tensors.
    records_gradients: bool,
    written: Vec<&'a Bound<'py, PyAny>>,
    /// The tensors of other libraries.
    capsules: Vec<Bound<'py, PyCapsule>>,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self { py, first: None, like: None, records_gradients: false, written: Vec::new(), capsules: Vec::new() }
    }

    pub fn input(&mut self, name: &'a str, object: &'a Bound<'py, PyAny>) -> PyResult<TensorView<'a>> {
        self.tensor(name, object, false)
    }

    // Otherwise each absent tensor costs two copies of a view.
    #[inline(always)]
    pub fn optional(
        &mut self,
        name: &'a str,
        object: Option<&'a Bound<'py, PyAny>>,
    ) -> PyResult<Option<TensorView<'a>>> {
        let Some(object) = object else { return Ok(None) };
        self.input(name, object).map(Some)
    }

    pub fn tensor(
        &mut self,
        name: &'a str,
        object: &'a Bound<'py, PyAny>,
        is_written: bool,
    ) -> PyResult<TensorView<'a>> {
        let (place, view) = match Torch::attached() {
            Some(torch) if torch.is_tensor(object)? => {
                if self.like.is_none() {
                    self.records_gradients = torch.records_gradients(self.py)?;
                }
                if self.records_gradients {
                    refuse_gradient(name, object)?;
                }
                let (place, view) = torch.read(name, object)?;
                self.like.get_or_insert((torch, object, place));
                self.written.extend(is_written.then_some(object));
                (place, view)
            }
            _ if object.hasattr(intern!(self.py, "__dlpack__"))? => {
                let exported = dlpack::export(name, object)?;
                if is_written && exported.is_read_only {
                    return Err(PyValueError::new_err(format!("`{name}` is written, but the array is read-only")));
                }
                self.capsules.push(exported.capsule);
                (exported.place, exported.view)
            }
            _ => return Err(wrong_class(name, object, "a tensor")),
        };
        match *self.first.get_or_insert((name, place)) {
            (_, shared) if shared == place => Ok(view),
            (first, shared) => Err(PyValueError::new_err(format!(
                "`{name}` is on {place}, but `{first}` is on {shared}; move them to one device"
            ))),
        }
    }

    /// Where the tensors so far are.
    pub fn site(&self) -> PyResult<&'static Site> {
        Site::of(self.place()?)
    }

    fn place(&self) -> PyResult<Place> {
        Ok(self.first.ok_or_else(|| PyTypeError::new_err("a call needs a tensor, to say where it runs"))?.1)
    }

    /// Lets `work` launch on the tensors' device, while other Python threads run.
    pub fn launch(self, work: impl FnOnce(&'static Site, Stream) -> PyResult<()> + Send) -> PyResult<()> {
        let (place, site) = (self.place()?, self.site()?);
        let stream = match (place, self.like) {
            (Place::Gpu(ordinal), Some((torch, ..))) => torch.current_stream(self.py, ordinal)?,
            _ => Stream::DEFAULT,
        };
        // DLPack has no way to make another library's later work wait for ours, so the host waits.
        let is_foreign = !self.capsules.is_empty();
        let wait =
            |stream| if is_foreign { site.device.synchronize(stream).map_err(error::from_runtime) } else { Ok(()) };
        self.py.detach(|| {
            if stream != Stream::DEFAULT {
                wait(Stream::DEFAULT)?;
            }
            work(site, stream)?;
            wait(stream)
        })?;
        self.like.iter().try_for_each(|(torch, ..)| self.written.iter().try_for_each(|tensor| torch.note_write(tensor)))
    }

    /// Allocates the operator's outputs and launches it. Several outputs come as a tuple.
    pub fn run(self, operator: impl Operator + Sync) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        let mut tensors = self.run_into(&operator, &[], error::from_operator)?;
        Ok(if tensors.len() == 1 { tensors.remove(0) } else { PyTuple::new(py, tensors)?.into_any() })
    }

    /// Launches the operator on its first outputs as `given`, and gives the others. `explain` words a refusal.
    pub fn run_into(
        self,
        operator: &(impl Operator + Sync),
        given: &[TensorView],
        explain: impl Fn(Error) -> PyErr + Sync,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let outputs = operator.outputs().map_err(&explain)?;
        let wanted = &outputs[given.len()..];
        let (torch, like, place) = self.like.ok_or_else(|| {
            PyTypeError::new_err("operators allocate their results with PyTorch; pass torch.from_dlpack(array)")
        })?;
        if rehearsal::is_on() {
            return Err(rehearsal::verdict(Site::of(place)?, operator));
        }
        let (mut tensors, mut views) = (Vec::new(), Cow::Borrowed(given));
        for output in wanted {
            let (tensor, view) = torch.allocate(like, place, output)?;
            tensors.push(tensor);
            views.to_mut().push(view);
        }
        self.launch(|site, stream| {
            operator
                .launches_on(&site.operators, &views, &mut |kernel, arguments| {
                    site.launch(site.operators.kernel(kernel)?, None, arguments, stream)
                })
                .map_err(&explain)
        })?;
        // PyTorch's allocator hands the scratch out again only to later work on this stream.
        tensors.truncate(wanted.iter().filter(|output| !output.is_scratch()).count());
        Ok(tensors)
    }

    /// As `run`, for an attention whose result is `[B, H, S, D]`, or with `tokens_first` is to be `[B, S, H, D]`.
    pub fn attend(self, operator: impl Operator + Sync, tokens_first: bool) -> PyResult<Bound<'py, PyAny>> {
        if tokens_first { self.run(TokensFirst(operator)) } else { self.run(operator) }
    }
}

struct TokensFirst<O>(O);

impl<O: Operator> Operator for TokensFirst<O> {
    fn outputs(&self) -> Result<Outputs, Error> {
        let mut outputs = self.0.outputs()?;
        outputs[0].shape.swap(1, 2);
        Ok(outputs)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        self.0.launches(&heads_first(outputs)?, launch)
    }

    fn launches_on(&self, operators: &Operators, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        self.0.launches_on(operators, &heads_first(outputs)?, launch)
    }
}

fn heads_first<'a>(outputs: &[TensorView<'a>]) -> Result<Vec<TensorView<'a>>, Error> {
    Ok([&[outputs[0].transpose(1, 2)?], &outputs[1..]].concat())
}

pub fn wrong_class(name: &str, given: &Bound<PyAny>, expected: &str) -> PyErr {
    match given.get_type().name() {
        Ok(class) => PyTypeError::new_err(format!("`{name}` must be {expected}, not {class}")),
        Err(error) => error,
    }
}

//! The FLUX single-stream block. Each function takes its arguments in the order of its schema, where a layer is a
//! weight, a scale and a bias.

use crate::arguments::Object;
use crate::{call::Call, error};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::PyList,
};
use warploom_ops::{FluxSingleBlock, Layer, ModulationRange, SsbFinish, SsbPrepare};
use warploom_runtime::{Element, TensorView};

/// Reads the arguments of a call in turn.
struct Reader<'a, 'py> {
    call: Call<'a, 'py>,
    rest: std::slice::Iter<'a, Object<'py>>,
}

impl<'a, 'py> Reader<'a, 'py> {
    fn new(py: Python<'py>, arguments: &'a [Object<'py>]) -> Self {
        Self { call: Call::new(py), rest: arguments.iter() }
    }

    fn next(&mut self) -> PyResult<&'a Object<'py>> {
        self.rest.next().ok_or_else(|| PyTypeError::new_err("the call has too few arguments"))
    }

    fn tensor(&mut self, name: &'static str) -> PyResult<TensorView<'a>> {
        let object = self.next()?;
        self.call.input(name, object)
    }

    fn optional(&mut self, name: &'static str) -> PyResult<Option<TensorView<'a>>> {
        let object = Some(self.next()?).filter(|object| !object.is_none());
        self.call.optional(name, object)
    }

    fn layer(&mut self, [weight, scale, bias]: [&'static str; 3]) -> PyResult<Layer<'a>> {
        Ok(Layer { weight: self.tensor(weight)?, scale: self.optional(scale)?, bias: self.tensor(bias)? })
    }

    /// `None` leaves it to the device.
    fn fp8_activations(&mut self) -> PyResult<bool> {
        match self.next()?.extract()? {
            Some(chosen) => Ok(chosen),
            None => Ok(self.call.site()?.operators.multiplies(Element::E4m3)),
        }
    }

    /// They come as one flat list.
    fn ranges(&mut self) -> PyResult<Option<Vec<ModulationRange>>> {
        let Some(flat) = self.next()?.extract::<Option<Vec<i64>>>()? else { return Ok(None) };
        let range = |own: &[i64]| match *own {
            [start, end, row] if start.min(end).min(row) >= 0 => {
                Ok(ModulationRange { start: start as usize, end: end as usize, row: row as usize })
            }
            _ => Err(PyValueError::new_err(format!(
                "`modulation_dims` has {own:?}, but needs a start, an end and a row from 0"
            ))),
        };
        flat.chunks(3).map(range).collect::<PyResult<_>>().map(Some)
    }

    fn prepare(&mut self) -> PyResult<SsbPrepare<'a>> {
        let (x, vec, pe) = (self.tensor("x")?, self.tensor("vec")?, self.optional("pe")?);
        let layers = [self.layer(["mod_w", "mod_w_scale", "mod_b"])?, self.layer(["l1w", "l1w_scale", "l1b"])?];
        let call = warploom_ops::ssb_prepare(x, vec, pe, layers, [self.tensor("q_norm_w")?, self.tensor("k_norm_w")?]);
        Ok(SsbPrepare { eps: self.next()?.extract()?, fp8_activations: self.fp8_activations()?, ..call })
    }
}

const LINEAR2: [&str; 3] = ["l2w", "l2w_scale", "l2b"];

#[pyfunction(signature = (*arguments))]
pub fn ssb_prepare<'py>(py: Python<'py>, arguments: Vec<Object<'py>>) -> PyResult<Bound<'py, PyList>> {
    let mut reader = Reader::new(py, &arguments);
    let (call, ranges, quantize_mlp) = (reader.prepare()?, reader.ranges()?, reader.next()?.extract()?);
    let results = reader.call.run(SsbPrepare { modulation_dims: ranges.as_deref(), quantize_mlp, ..call })?;
    PyList::new(py, results.extract::<Vec<Object>>()?)
}

#[pyfunction(signature = (*arguments))]
pub fn ssb_finish<'py>(py: Python<'py>, arguments: Vec<Object<'py>>) -> PyResult<Object<'py>> {
    let mut reader = Reader::new(py, &arguments);
    let (x, attn, mlp) = (reader.tensor("x")?, reader.tensor("attn")?, reader.tensor("mlp")?);
    let (mlp_scales, gate, linear2) = (reader.optional("mlp_scales")?, reader.tensor("gate")?, reader.layer(LINEAR2)?);
    let (fp8_activations, ranges) = (reader.fp8_activations()?, reader.ranges()?);
    let modulation_dims = ranges.as_deref();
    reader.call.run(SsbFinish { x, attn, mlp, mlp_scales, gate, linear2, modulation_dims, fp8_activations })
}

#[pyfunction(signature = (*arguments))]
pub fn flux_single_block<'py>(py: Python<'py>, arguments: Vec<Object<'py>>) -> PyResult<Object<'py>> {
    let mut reader = Reader::new(py, &arguments);
    let (prepare, ranges) = (reader.prepare()?, reader.ranges()?);
    let (linear2, attn_mask) = (reader.layer(LINEAR2)?, reader.optional("attn_mask")?);
    let precision = reader.next()?.extract::<&str>()?.parse().map_err(error::from_operator)?;
    let prepare = SsbPrepare { modulation_dims: ranges.as_deref(), ..prepare };
    reader.call.run(FluxSingleBlock { prepare, linear2, attn_mask, precision })
}

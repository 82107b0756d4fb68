//! The arguments of one of `torch.ops.warploom`, by the names in its schema.

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};
use warploom_ops::{
    Activation, DraftProxy, InputActivation, Precision, PrefixPrecision, TemporalPolicy, ThresholdType,
};
use warploom_runtime::tuning::{Contents, StandIn};
use warploom_runtime::{Device, Element, Stream, TensorView};

pub struct Arguments {
    values: Map<String, Value>,
    tensors: BTreeMap<String, StandIn>,
}

#[derive(Deserialize)]
struct Tensor {
    element: Element,
    shape: Vec<usize>,
    strides: Vec<i64>,
    address: u64,
    /// Its memory. With none, it is random.
    file: Option<PathBuf>,
}

impl Arguments {
    pub fn new(device: &Arc<dyn Device>, values: Map<String, Value>) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (seed, (name, value)) in (0..).zip(&values).filter(|(_, (_, value))| value.is_object()) {
            let Tensor { element, shape, strides, address, file } = Tensor::deserialize(value)?;
            let contents = file.map(fs::read).transpose()?.map_or(Contents::Random, |own| Contents::Bytes(own.into()));
            let like = TensorView::from_raw(address, element, &shape, &strides)?;
            tensors.insert(name.clone(), StandIn::new(device, Stream::DEFAULT, &like, Some(&contents), seed)?);
        }
        Ok(Self { values, tensors })
    }

    pub fn get<T: Field>(&self, name: &'static str) -> Result<T> {
        T::read(self, name).with_context(|| format!("cannot read `{name}`"))
    }

    fn plain<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        Ok(T::deserialize(self.values.get(name).context("it is missing")?)?)
    }
}

/// The type of a field of an operator.
pub trait Field: Sized {
    fn read(from: &Arguments, name: &'static str) -> Result<Self>;
}

macro_rules! fields {
    ($(|$from:ident, $name:ident| $($type:ty),+ => $value:expr;)+) => {$($(
        impl Field for $type {
            fn read($from: &Arguments, $name: &'static str) -> Result<Self> {
                Ok($value)
            }
        }
    )+)+};
}

fields! {
    |from, name| bool, usize, f32, f64, Element, (usize, usize), [usize; 3], [f64; 3] => from.plain(name)?;
    |from, name| Activation, InputActivation, Precision, ThresholdType => from.plain::<String>(name)?.parse()?;
    |from, name| PrefixPrecision => Self::named(name, &from.plain::<String>(name)?)?;
    |from, name| DraftProxy => Self::named(&from.plain::<String>(name)?)?;
    |from, name| TensorView<'static> => from.tensors.get(name).context("it is no tensor")?.view();
}

impl<T: Field> Field for Option<T> {
    fn read(from: &Arguments, name: &'static str) -> Result<Self> {
        from.values.get(name).filter(|value| !value.is_null()).map(|_| T::read(from, name)).transpose()
    }
}

impl Field for TemporalPolicy<'static> {
    fn read(from: &Arguments, _: &'static str) -> Result<Self> {
        Ok(Self::from_fields(from.get("frame_times")?, from.plain("bounds")?, from.plain("penalty")?))
    }
}

//! The cases in the `attention` folder of the test vectors, which `WARPLOOM_VECTORS` names.

use crate::memory::View;
use crate::rig::Rig;
use safetensors::{Dtype, SafeTensors};
use std::{env, fs, path::PathBuf};
use warploom_ops::runtime::{Element, HostTensor};

pub struct Case(Vec<u8>);

impl Case {
    /// `name` is that of the file, with or without its extension.
    pub fn open(name: &str) -> Self {
        let folder = PathBuf::from(env::var_os("WARPLOOM_VECTORS").expect("WARPLOOM_VECTORS is set"));
        Self(fs::read(folder.join("attention").join(name).with_extension("safetensors")).unwrap())
    }

    pub fn metadata(&self, key: &str) -> Option<String> {
        SafeTensors::read_metadata(&self.0).unwrap().1.metadata().as_ref()?.get(key).cloned()
    }

    /// Those that are no tensors.
    pub fn arguments(&self) -> serde_json::Value {
        serde_json::from_str(&self.metadata("args").unwrap()).unwrap()
    }

    pub fn tensor(&self, name: &str) -> Option<HostTensor> {
        let view = SafeTensors::deserialize(&self.0).unwrap().tensor(name).ok()?;
        let element = match view.dtype() {
            Dtype::U8 => Element::U8,
            Dtype::I32 => Element::I32,
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::Bf16,
            Dtype::F32 => Element::F32,
            other => panic!("no operator takes {other}"),
        };
        Some(HostTensor::from_bytes(element, view.shape(), view.data().to_vec()).unwrap())
    }

    /// In row-major order. Unlike `tensor`, this reads i16 too.
    pub fn values(&self, name: &str) -> Vec<f64> {
        let view = SafeTensors::deserialize(&self.0).unwrap().tensor(name).unwrap();
        match view.dtype() {
            Dtype::I16 => view.data().as_chunks().0.iter().map(|&bytes| i16::from_le_bytes(bytes).into()).collect(),
            _ => self.tensor(name).unwrap().to_f64(),
        }
    }

    pub fn upload(&self, rig: &Rig, name: &str) -> Option<View> {
        let tensor = self.tensor(name)?;
        let values = tensor.to_f64();
        Some(rig.tensor(tensor.element(), tensor.shape(), |index| values[index]))
    }

    /// `q`, `k` and `v`, as `[batch, tokens, heads, D]`.
    pub fn inputs(&self, rig: &Rig) -> [View; 3] {
        let inputs = Self::open(&self.metadata("inputs").unwrap());
        ["q", "k", "v"].map(|name| inputs.upload(rig, name).unwrap())
    }
}

//! Tensors in safetensors files.

use anyhow::{Context, Result};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use std::{collections::BTreeMap, fs, path::Path};
use warploom_types::{Element, HostTensor};

const TYPES: [(Element, Dtype); 12] = [
    (Element::Bool, Dtype::BOOL),
    (Element::I8, Dtype::I8),
    (Element::U8, Dtype::U8),
    (Element::I32, Dtype::I32),
    (Element::U32, Dtype::U32),
    (Element::I64, Dtype::I64),
    (Element::E4m3, Dtype::F8_E4M3),
    (Element::E5m2, Dtype::F8_E5M2),
    (Element::E8m0, Dtype::F8_E8M0),
    (Element::F16, Dtype::F16),
    (Element::Bf16, Dtype::BF16),
    (Element::F32, Dtype::F32),
];

/// Reads the tensors that are `wanted`, and warns of the others.
pub fn read(path: &Path, wanted: &[&str]) -> Result<BTreeMap<String, HostTensor>> {
    let cannot_read = || format!("cannot read {} as safetensors", path.display());
    let bytes = fs::read(path).with_context(cannot_read)?;
    let mut tensors = BTreeMap::new();
    for (name, view) in SafeTensors::deserialize(&bytes).with_context(cannot_read)?.iter() {
        if !wanted.contains(&name) {
            eprintln!("warning: the kernel has no tensor `{name}`, so the one in {} is not used", path.display());
            continue;
        }
        let (element, _) = (TYPES.iter().find(|(_, dtype)| *dtype == view.dtype()))
            .with_context(|| format!("`{name}` in {} is {}, which no kernel takes", path.display(), view.dtype()))?;
        tensors.insert(name.to_owned(), HostTensor::from_bytes(*element, view.shape(), view.data().to_vec())?);
    }
    Ok(tensors)
}

pub fn write(path: &Path, tensors: &[(&str, HostTensor)]) -> Result<()> {
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        let (_, dtype) = (TYPES.iter().find(|(element, _)| *element == tensor.element()))
            .with_context(|| format!("safetensors has no type for `{name}`"))?;
        views.push((name, TensorView::new(*dtype, tensor.shape().to_vec(), tensor.bytes())?));
    }
    safetensors::serialize_to_file(views, None, path).with_context(|| format!("cannot write {}", path.display()))
}

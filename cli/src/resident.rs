//! A call whose tensors are on a device.

use crate::{
    call::{Argument, Call},
    pairs,
};
use anyhow::{Context, Result};
use std::sync::Arc;
use warploom_runtime::{Device, HostTensor, Kernel, Stream, Tensor, Value, VariantId, manifest::Variant};
use warploom_types::Access;

pub struct Resident<'a> {
    call: &'a Call,
    /// By parameter.
    tensors: Vec<Option<Tensor>>,
}

impl<'a> Resident<'a> {
    pub fn upload(call: &'a Call, device: &Arc<dyn Device>) -> Result<Self> {
        let upload = |argument: &Argument| match argument {
            Argument::Tensor(stored) => Tensor::upload(device, &stored.storage, Stream::DEFAULT)
                .with_context(|| format!("cannot put `{}` on the device", stored.name))
                .map(Some),
            _ => Ok(None),
        };
        Ok(Self { call, tensors: call.arguments.iter().map(upload).collect::<Result<_>>()? })
    }

    pub fn values(&self) -> Result<Vec<Value<'_>>> {
        let values = self.call.arguments.iter().zip(&self.tensors).map(|pair| match pair {
            (Argument::Tensor(stored), Some(tensor)) => Ok(tensor.view().permute(&stored.view_order)?.into()),
            (&Argument::Scalar(element, bits), _) => Ok(Value::scalar(element, bits)),
            _ => Ok(Value::Nothing),
        });
        values.collect()
    }

    /// The tensors that the kernel writes, by name, with their axes in the kernel's order.
    pub fn download_outputs(&self) -> Result<Vec<(&'a str, HostTensor)>> {
        let mut outputs = Vec::new();
        for pair in self.call.arguments.iter().zip(&self.tensors) {
            if let (Argument::Tensor(stored), Some(tensor)) = pair
                && stored.access != Access::In
            {
                outputs.push((&*stored.name, tensor.download(Stream::DEFAULT)?.permute(&stored.view_order)));
            }
        }
        Ok(outputs)
    }
}

/// The manifest's entry for one of the kernel's candidates.
pub fn variant(kernel: &Kernel, id: VariantId) -> &Variant {
    kernel.variant(id).expect("a candidate is a variant of its kernel").1
}

pub fn describe(variant: &Variant) -> String {
    let parts = [variant.target.name.clone(), pairs::show(&variant.tiles), variant.schedule.clone()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

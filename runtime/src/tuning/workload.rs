//! Tensors of our own for a call, to tune or time it on.

use super::{Argument, Call, Contents, StandIn, bad_call, is_index};
use crate::{Device, Error, Kernel, Stream, Value};
use std::sync::Arc;
use warploom_types::{Access, Param, ParamKind};

pub struct Workload {
    /// One for each parameter. The views point into `tensors`.
    pub(super) values: Vec<Value<'static>>,
    tensors: Vec<Storage>,
}

pub(super) struct Storage {
    pub param: Param,
    memory: StandIn,
}

impl Workload {
    /// Allocates and fills the call's tensors on `device`, which is the kernel's.
    pub fn new(device: &Arc<dyn Device>, kernel: &Kernel, call: &Call, stream: Stream) -> Result<Self, Error> {
        let (mut values, mut tensors) = (call.placeholders(kernel)?, Vec::new());
        let signature = kernel.entries(kernel.estimate(&values)?.0[0].id).0;
        for (param, value) in signature.params.iter().zip(&mut values) {
            let (Value::Tensor(view), Some(Argument::Tensor { contents, .. })) =
                (value, call.arguments.get(&param.name))
            else {
                continue;
            };
            let refuse = |cause: &str| bad_call(&call.kernel, format!("`{}` {cause}", param.name));
            let is_read = !matches!(param.kind, ParamKind::Tensor { access: Access::Out, .. });
            let made = StandIn::new(device, stream, view, is_read.then_some(contents), tensors.len() as u64);
            let memory = made.map_err(|error| if let Error::View(cause) = &error { refuse(cause) } else { error })?;
            if is_index(param) && *contents == Contents::Random && !view.is_empty() {
                return Err(refuse(
                    "holds indices or counts, which cannot be random; give its contents, or record a real call",
                ));
            }
            *view = memory.view();
            tensors.push(Storage { param: param.clone(), memory });
        }
        Ok(Self { values, tensors })
    }

    /// The arguments of a launch.
    pub fn values(&self) -> &[Value<'_>] {
        &self.values
    }

    /// The tensors that the kernel writes.
    pub(super) fn outputs(&self) -> impl Iterator<Item = &Storage> {
        let is_written = |tensor: &Storage| !matches!(tensor.param.kind, ParamKind::Tensor { access: Access::In, .. });
        self.tensors.iter().filter(move |tensor| is_written(tensor) && !tensor.memory.view().is_empty())
    }

    /// Undoes every launch so far.
    pub(super) fn reset(&self) -> Result<(), Error> {
        self.outputs().try_for_each(|tensor| tensor.memory.reset())
    }

    /// Waits, and copies each output to its place in `copies`.
    pub(super) fn download(&self, copies: &mut Vec<Vec<u8>>) -> Result<(), Error> {
        copies.resize(self.outputs().count(), Vec::new());
        self.outputs().zip(copies).try_for_each(|(tensor, copy)| tensor.memory.download(copy))
    }
}

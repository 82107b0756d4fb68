//! What `tune` works on: source, or a bundle.

use crate::{
    call::{Argument, CallOptions},
    source,
};
use anyhow::Result;
use std::{path::PathBuf, sync::Arc};
use warploom_compiler::Options;
use warploom_dsl::Module;
use warploom_runtime::{
    Bundle, Device, TensorView, Value,
    tuning::{self, Call, Contents, Report, Tuner},
};

pub enum Kernels {
    Source { file: PathBuf, module: Box<Module>, options: Options },
    Built(Bundle),
}

impl Kernels {
    pub fn names(&self) -> Vec<&String> {
        match self {
            Self::Source { module, .. } => module.kernels().iter().map(|kernel| &kernel.name).collect(),
            Self::Built(bundle) => bundle.manifest().kernels.iter().map(|kernel| &kernel.name).collect(),
        }
    }

    /// The call that the options describe.
    pub fn call(&self, options: &CallOptions, device: &Arc<dyn Device>) -> Result<Call> {
        let names = self.names();
        let index = options.pick_kernel(names.iter().copied())?;
        let call = match self {
            Self::Source { module, .. } => source::resolve(module, options)?.1,
            Self::Built(bundle) => options.resolve_built(&bundle.kernel(names[index], device)?)?,
        };
        let mut described = Call { kernel: names[index].clone(), arguments: Default::default() };
        for (name, argument) in call.parameters.into_iter().zip(call.arguments) {
            described.arguments.extend(describe(argument)?.map(|argument| (name, argument)));
        }
        Ok(described)
    }

    pub fn tune(&self, tuner: &Tuner, call: &Call, breadth: usize) -> Result<Report> {
        Ok(match self {
            Self::Source { module, options, .. } => warploom_compiler::search(tuner, module, options, call, breadth)?,
            Self::Built(bundle) => tuner.tune(bundle, call)?,
        })
    }
}

fn describe(argument: Argument) -> Result<Option<tuning::Argument>> {
    let stored = match argument {
        Argument::Nothing => return Ok(None),
        Argument::Scalar(element, bits) => return Ok(tuning::Argument::of(&Value::scalar(element, bits))),
        Argument::Tensor(stored) => stored,
    };
    let view = TensorView::contiguous(0, stored.storage.element(), stored.storage.shape())?;
    let mut described = tuning::Argument::of(&view.permute(&stored.view_order)?.into());
    if let (Some(tuning::Argument::Tensor { contents, .. }), false) = (&mut described, stored.is_random) {
        *contents = Contents::Bytes(stored.storage.bytes().to_vec().into());
    }
    Ok(described)
}

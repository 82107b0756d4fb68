//! The `--device` option.

use anyhow::{Result, bail};
use std::{str::FromStr, sync::Arc};
use warploom_runtime::{Cuda, Device, DeviceError};
use warploom_simulator::Simulator;
use warploom_targets::Target;

const DEFAULT_SIMULATED_TARGET: &str = "sm90";

#[derive(Clone, Copy)]
pub enum DeviceName {
    Cuda(usize),
    Simulator(&'static Target),
}

impl FromStr for DeviceName {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.split_once(':') {
            Some(("cuda", ordinal)) if let Ok(ordinal) = ordinal.parse() => Self::Cuda(ordinal),
            Some(("sim", target)) => Self::Simulator(warploom_targets::by_name(target)?),
            _ => bail!("expected a GPU such as cuda:0, or a simulated one such as sim:sm90"),
        })
    }
}

impl DeviceName {
    pub fn open(self) -> Result<Arc<dyn Device>, DeviceError> {
        Ok(match self {
            Self::Cuda(ordinal) => Arc::new(Cuda::open(ordinal)?),
            Self::Simulator(target) => Arc::new(Simulator::new(target)),
        })
    }
}

/// The first GPU, or where there is none a simulated one that runs `target`.
pub fn gpu_or_simulator(target: Option<&'static Target>) -> Result<Arc<dyn Device>> {
    match DeviceName::Cuda(0).open() {
        Err(DeviceError::Unavailable(cause)) => {
            eprintln!("{cause}; using the simulator");
            let target = target.map_or_else(|| warploom_targets::by_name(DEFAULT_SIMULATED_TARGET), Ok)?;
            Ok(DeviceName::Simulator(target).open()?)
        }
        opened => Ok(opened?),
    }
}

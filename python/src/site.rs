//! The device that serves the tensors in each place.

use crate::{error, staging, tuning};
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use std::{
    collections::BTreeMap,
    env, fmt,
    path::Path,
    sync::{Arc, Mutex},
};
use warploom_ops::Operators;
use warploom_runtime::{Cuda, Device, Error, Kernel, Stream, Value};
use warploom_simulator::Simulator;
use warploom_targets::Target;

/// Where a tensor's memory is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Host,
    Gpu(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("cpu"),
            Self::Gpu(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// An open device. It is never closed, since a CUDA graph may hold its kernels.
pub struct Site {
    place: Place,
    pub device: Arc<dyn Device>,
    pub operators: Operators,
}

impl Site {
    pub fn of(place: Place) -> PyResult<&'static Self> {
        /// The place, the target that the host simulates, and the one that operators are restricted to.
        type Key = (Place, [Option<&'static str>; 2]);
        static OPEN: Mutex<BTreeMap<Key, &Site>> = Mutex::new(BTreeMap::new());
        let (target, restriction) = ((place == Place::Host).then(simulated_target).transpose()?, restriction()?);
        let key = (place, [target, restriction].map(|target| Some(target?.name.as_str())));
        let mut open = OPEN.lock().expect("nothing panics while it holds the lock");
        if let Some(site) = open.get(&key) {
            return Ok(site);
        }
        let device: Arc<dyn Device> = match place {
            Place::Gpu(ordinal) => Arc::new(Cuda::open(ordinal).map_err(error::from_runtime)?),
            Place::Host => Arc::new(Simulator::new(target.expect("the host has one"))),
        };
        let operators = restriction.iter().fold(Operators::new(&device), |all, target| all.restrict_to(&target.name));
        let site = Self { place, operators, device };
        Ok(*open.entry(key).or_insert(Box::leak(Box::new(site))))
    }

    /// Such as `cuda:0` or `sim:sm90`.
    pub fn name(&self) -> String {
        if self.place == Place::Host { self.device.description().name.clone() } else { self.place.to_string() }
    }

    /// The tensors of `arguments` are alive, and in this site's place. `source` is the kernel's file, if it has one.
    pub fn launch(
        &'static self,
        kernel: &Kernel,
        source: Option<&Path>,
        arguments: &[Value],
        stream: Stream,
    ) -> Result<(), Error> {
        let launch = |resident: &[Value]| {
            tuning::note(self, kernel, source, resident, stream)?;
            kernel.launch(resident, stream)
        };
        match self.place {
            Place::Gpu(_) => launch(arguments),
            Place::Host => staging::with_copies(&self.device, kernel, arguments, launch),
        }
    }
}

fn restriction() -> PyResult<Option<&'static Target>> {
    const VARIABLE: &str = "WARPLOOM_RESTRICT_TO";
    let named = env::var(VARIABLE).ok().filter(|name| !name.is_empty()).map(|name| warploom_targets::by_name(&name));
    named.transpose().map_err(|error| PyRuntimeError::new_err(format!("{VARIABLE}: {error}")))
}

fn simulated_target() -> PyResult<&'static Target> {
    let named = env::var("WARPLOOM_DEVICE").unwrap_or_default();
    let Some(name) = named.strip_prefix("sim:") else {
        return Err(PyRuntimeError::new_err(
            "the tensors are on the CPU; move them to a GPU, or set WARPLOOM_DEVICE=sim:sm90 to run on the simulator",
        ));
    };
    warploom_targets::by_name(name).map_err(|error| PyRuntimeError::new_err(format!("WARPLOOM_DEVICE: {error}")))
}

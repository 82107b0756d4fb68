//! What can go wrong between a bundle and a launch.

use crate::{BundleError, DeviceError, tuning::TuningError};
use warploom_types::{BindError, Element};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error(transparent)]
    Tuning(#[from] TuningError),
    #[error("there is no kernel `{name}`; the kernels are {}", known.join(", "))]
    UnknownKernel { name: String, known: Vec<String> },
    /// The call was refused, and nothing was launched.
    #[error("cannot launch `{kernel}`: {cause}")]
    Call { kernel: String, cause: CallError },
    #[error("invalid tensor view: {0}")]
    View(String),
}

/// Why a call was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("there is no parameter `{name}`; the parameters are {}", known.join(", "))]
    UnknownArgument { name: String, known: Vec<String> },
    #[error("argument `{0}` is given twice")]
    RepeatedArgument(String),
    #[error("`{name}` is {given}, which is not a value of type {expected}")]
    Scalar { name: String, given: String, expected: Element },
    #[error(transparent)]
    Signature(#[from] BindError),
    /// One line for each way in which the call could be made acceptable.
    #[error("no specialisation accepts these arguments:\n  {}", .0.join("\n  "))]
    NoSpecialization(Vec<String>),
    /// One line for each reason to pass over a variant.
    #[error("no variant can serve this call on {device}:\n  {}", reasons.join("\n  "))]
    NoVariant { device: String, reasons: Vec<String> },
    #[error("`{name}` starts at {address:#x}, but needs a non-null address that is a multiple of {bytes}")]
    Address { name: String, address: u64, bytes: usize },
    #[error("`{written}` is written, but may share memory with `{other}`; give it memory of its own")]
    Overlap { written: String, other: String },
    #[error("`{0}` is written, but its strides may reach an element twice; give it a contiguous layout")]
    SelfOverlap(String),
    #[error("{0} belongs to another device or context than the one that the kernel was loaded on")]
    OtherDevice(String),
    #[error("`{0}` is a cudarc slice, whose uses cudarc orders by stream; launch on a cudarc stream")]
    NeedsCudarcStream(String),
}

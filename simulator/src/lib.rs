//! Runs PTX on the CPU, and reports what a GPU would get wrong silently or only sometimes.
//!
//! [`Simulator`] is a device of the runtime. [`run_case`] runs a launch that a JSON file describes.
//! `docs/simulator.md` lists what is checked and what is not modelled.

mod case;
mod decoder;
mod device;
mod error;
mod isa;
mod kernel;
mod machine;
mod memory;
mod numbers;
mod ptx;
mod tensor_map;

pub use case::{CaseError, Report, run_case};
pub use device::Simulator;
pub use error::Error;

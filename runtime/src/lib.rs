//! Selects and launches compiled kernels.

mod bundle;
mod cuda;
pub mod device;
mod error;
mod kernel;
pub mod manifest;
mod overlap;
mod tensor;
mod timing;
pub mod tuning;
pub mod typed;
mod value;
mod view;

pub use bundle::{Bundle, BundleError};
pub use cuda::Cuda;
pub use device::{Device, DeviceError, Stream};
pub use error::{CallError, Error};
pub use kernel::{Candidate, Kernel, Prepared, VariantId};
pub use tensor::{Buffer, Tensor};
pub use timing::{Timer, Timing};
pub use value::Value;
pub use view::{MAX_RANK, TensorView};
pub use warploom_types::{Element, HostTensor};

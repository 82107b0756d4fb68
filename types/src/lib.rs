//! The vocabulary that the language, the compiler and the runtime share.

mod bind;
mod element;
mod host_tensor;
mod number;
mod signature;
mod size;
mod text;
mod yardstick;

pub use bind::{BindError, Bindings, Given, MAX_SIZE};
pub use element::{Element, UnknownElement};
pub use host_tensor::{HostTensor, ShapeError};
pub use number::{InvalidLiteral, cast};
pub use signature::{Access, Literal, Param, ParamId, ParamKind, Presence, Requirement, Signature};
pub use size::{SizeExpr, SizeId, SizeOp};
pub use text::{plain_text, saved_like};
pub use yardstick::Yardstick;

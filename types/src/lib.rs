//! The vocabulary that the language, the compiler and the runtime share.

mod element;
mod signature;
mod size;

pub use element::Element;
pub use signature::{Access, Literal, Param, ParamId, ParamKind, Presence, Requirement, Signature};
pub use size::{SizeExpr, SizeId, SizeOp};

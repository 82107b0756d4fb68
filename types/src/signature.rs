//! What a specialised kernel takes.

use crate::{Element, SizeExpr};
use serde::{Deserialize, Serialize};

/// An index into [`Signature::params`]. All specialisations of a kernel number their parameters alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ParamId(pub u32);

/// The parameters of a kernel whose generic types and static choices are fixed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    /// Names of the symbolic sizes. Each takes its value from the first given tensor that has it as a whole
    /// dimension, and is 0 if there is none.
    pub sizes: Vec<String>,
    pub params: Vec<Param>,
    pub requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub element: Element,
    pub kind: ParamKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ParamKind {
    /// A strided view. Its elements are at least a byte wide.
    Tensor { shape: Vec<SizeExpr>, access: Access, presence: Presence },
    /// A bool, i32, u32, i64 or f32. A `static` one is `fixed` to the value that this specialisation serves.
    Scalar { fixed: Option<Literal>, default: Option<Literal> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    In,
    Out,
    InOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Presence {
    Required,
    /// The kernel tests for it at run time.
    Optional,
    /// A `static` optional tensor that this specialisation does without.
    Absent,
}

/// The bits of one element, zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Literal(pub u64);

/// A condition on the arguments, from a `require` or a `bucket`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    /// Non-zero when met.
    pub condition: SizeExpr,
    /// The condition as a user should read it, such as `H % Hk == 0`.
    pub text: String,
}

impl Param {
    pub fn is_written(&self) -> bool {
        matches!(self.kind, ParamKind::Tensor { access: Access::Out | Access::InOut, .. })
    }
}

impl Signature {
    pub fn param(&self, id: ParamId) -> &Param {
        &self.params[id.0 as usize]
    }

    /// The parameter of this name.
    pub fn find(&self, name: &str) -> Option<ParamId> {
        self.params.iter().position(|param| param.name == name).map(|index| ParamId(index as u32))
    }
}

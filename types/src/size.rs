//! Integer expressions that the host evaluates before a launch.

use crate::ParamId;
use serde::{Deserialize, Serialize};

/// A symbolic size, as an index into [`Signature::sizes`](crate::Signature::sizes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SizeId(pub u32);

/// An expression over a kernel's symbolic sizes and integer parameters. Comparisons give 0 or 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SizeExpr {
    Constant(i64),
    Size(SizeId),
    /// The value of an integer or bool scalar parameter.
    Scalar(ParamId),
    Binary(SizeOp, Box<SizeExpr>, Box<SizeExpr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SizeOp {
    Add,
    Sub,
    Mul,
    Div,
    CeilDiv,
    Rem,
    Min,
    Max,
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

impl SizeExpr {
    pub fn binary(op: SizeOp, left: Self, right: Self) -> Self {
        Self::Binary(op, Box::new(left), Box::new(right))
    }
}

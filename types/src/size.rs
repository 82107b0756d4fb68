//! Integer expressions that the host evaluates before a launch.

use crate::{ParamId, Signature};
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

    /// The value, given those of the sizes and of the parameters by id. `None` on overflow or an unknown id.
    pub fn evaluate(&self, sizes: &[i64], scalars: &[i64]) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Size(id) => sizes.get(id.0 as usize).copied(),
            Self::Scalar(id) => scalars.get(id.0 as usize).copied(),
            Self::Binary(op, left, right) => op.apply(left.evaluate(sizes, scalars)?, right.evaluate(sizes, scalars)?),
        }
    }

    /// Every constant, size and parameter in the expression, from left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Binary(_, left, right) => [left.leaves(), right.leaves()].concat(),
            leaf => vec![leaf],
        }
    }

    /// The expression as source text, with the signature's names.
    pub fn show(&self, signature: &Signature) -> String {
        self.show_binding_at_least(0, signature)
    }

    fn show_binding_at_least(&self, tightness: u8, signature: &Signature) -> String {
        let (op, left, right) = match self {
            Self::Constant(value) => return value.to_string(),
            Self::Size(id) => return signature.sizes[id.0 as usize].clone(),
            Self::Scalar(id) => return signature.param(*id).name.clone(),
            Self::Binary(op, left, right) => (op, left, right),
        };
        match op.spelling() {
            (function, None) => format!("{function}({}, {})", left.show(signature), right.show(signature)),
            (symbol, Some(own)) => {
                let left = left.show_binding_at_least(own.max(1), signature);
                let right = right.show_binding_at_least(own + 1, signature);
                if own < tightness { format!("({left} {symbol} {right})") } else { format!("{left} {symbol} {right}") }
            }
        }
    }
}

impl SizeOp {
    /// `None` on overflow. As in a kernel, `Div` rounds toward zero, dividing by zero gives 0, and `Rem` is
    /// `a - a / b * b`.
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div | Self::CeilDiv if b == 0 => Some(0),
            Self::Rem if b == 0 => Some(a),
            Self::Div => a.checked_div(b),
            Self::CeilDiv => Some(a.checked_div(b)? + i64::from(a % b != 0 && (a < 0) == (b < 0))),
            Self::Rem => Some(a.wrapping_rem(b)),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Equal => Some((a == b).into()),
            Self::NotEqual => Some((a != b).into()),
            Self::Less => Some((a < b).into()),
            Self::LessEqual => Some((a <= b).into()),
        }
    }

    /// An infix symbol and how tightly it binds, or the name of a function.
    fn spelling(self) -> (&'static str, Option<u8>) {
        match self {
            Self::Equal => ("==", Some(0)),
            Self::NotEqual => ("!=", Some(0)),
            Self::Less => ("<", Some(0)),
            Self::LessEqual => ("<=", Some(0)),
            Self::Add => ("+", Some(1)),
            Self::Sub => ("-", Some(1)),
            Self::Mul => ("*", Some(2)),
            Self::Div => ("/", Some(2)),
            Self::Rem => ("%", Some(2)),
            Self::CeilDiv => ("ceil_div", None),
            Self::Min => ("min", None),
            Self::Max => ("max", None),
        }
    }
}

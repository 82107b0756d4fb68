//! The arithmetics of attention.

use crate::Error;
use crate::check;
use std::str::FromStr;
use warploom_runtime::TensorView;

/// How coarsely attention may compute. A call for which there is no kernel in that arithmetic runs a finer one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// 16-bit operands.
    #[default]
    Exact,
    /// 8-bit integers for queries, keys, weights and values.
    Int8,
    /// 8-bit integers for queries and keys, and 16-bit weights and values.
    Int8Fp16,
    /// 8-bit integers for queries and keys, and e4m3 weights and values.
    Int8Fp8,
    /// 4-bit floats with a scale for every 16, on Blackwell. Any other GPU runs it as `Int8`.
    Nvfp4,
}

impl Precision {
    pub const ALL: [Self; 5] = [Self::Exact, Self::Int8, Self::Int8Fp16, Self::Int8Fp8, Self::Nvfp4];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Int8 => "int8",
            Self::Int8Fp16 => "int8-fp16",
            Self::Int8Fp8 => "int8-fp8",
            Self::Nvfp4 => "nvfp4",
        }
    }

    /// The type of the values in the kernel that serves a call, or `None` for the exact one. Only i8 values have a kernel
    /// for every call, and `is_common` says whether this is one for which the others have too.
    pub(crate) fn values(self, is_common: bool) -> Option<Values> {
        match self {
            Self::Int8Fp16 if is_common => Some(Values::AsGiven),
            Self::Int8Fp8 if is_common => Some(Values::E4m3),
            Self::Exact | Self::Int8Fp16 => None,
            Self::Int8 | Self::Int8Fp8 | Self::Nvfp4 => Some(Values::I8),
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        check::choice("precision", name, Self::ALL.map(|precision| (precision.name(), precision)))
    }
}

/// What the values are, beside 8-bit queries and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Values {
    I8,
    E4m3,
    AsGiven,
}

impl Values {
    /// Values that stay as given are streamed from where they lie. The exact kernel takes those that cannot be.
    pub fn can_read(self, v: &TensorView) -> bool {
        self != Self::AsGiven || v.is_aligned()
    }
}

//! Element types.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// The type of one element of a tile or tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    Bool,
    I4,
    U4,
    I8,
    U8,
    I32,
    U32,
    I64,
    E2m1,
    E4m3,
    E5m2,
    E8m0,
    F16,
    Bf16,
    F32,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown type `{0}`; the types are {known}", known = Element::ALL.map(Element::name).join(", "))]
pub struct UnknownElement(String);

impl Element {
    pub const ALL: [Self; 15] = [
        Self::Bool,
        Self::I4,
        Self::U4,
        Self::I8,
        Self::U8,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::E2m1,
        Self::E4m3,
        Self::E5m2,
        Self::E8m0,
        Self::F16,
        Self::Bf16,
        Self::F32,
    ];

    const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I4 => "i4",
            Self::U4 => "u4",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::E2m1 => "e2m1",
            Self::E4m3 => "e4m3",
            Self::E5m2 => "e5m2",
            Self::E8m0 => "e8m0",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }

    /// Width in a tensor, where an element takes at least a byte.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Width in memory. A bool takes a byte, and any non-zero byte is true.
    pub const fn bits(self) -> u32 {
        match self {
            Self::I4 | Self::U4 | Self::E2m1 => 4,
            Self::Bool | Self::I8 | Self::U8 | Self::E4m3 | Self::E5m2 | Self::E8m0 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::I32 | Self::U32 | Self::F32 => 32,
            Self::I64 => 64,
        }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::E2m1 | Self::E4m3 | Self::E5m2 | Self::E8m0 | Self::F16 | Self::Bf16 | Self::F32)
    }

    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I4 | Self::I8 | Self::I32 | Self::I64)
    }

    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Element {
    type Err = UnknownElement;

    fn from_str(name: &str) -> Result<Self, UnknownElement> {
        Self::ALL.into_iter().find(|element| element.name() == name).ok_or_else(|| UnknownElement(name.to_owned()))
    }
}

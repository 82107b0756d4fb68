//! The values of elements: reading, writing and converting their bits.

use crate::{Element, Literal};
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

const E2M1_MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
const E8M0_NAN: u8 = 0xff;

/// Converts a value as a cast in a kernel does.
///
/// To a float: through f32, to nearest even; e2m1, e4m3 and e5m2 saturate, and e8m0 rounds the magnitude up.
/// Float to integer: toward zero, saturating, NaN to 0. Integer to integer: wraps. To bool: `x != 0`.
pub fn cast(value: Literal, from: Element, to: Element) -> Literal {
    if from.is_float() {
        to.encode_f32(from.decode_f32(value))
    } else if to.is_float() {
        to.encode_f32(from.decode_integer(value) as f32)
    } else {
        to.encode_integer(from.decode_integer(value))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a value of type {element}")]
pub struct InvalidLiteral {
    text: String,
    element: Element,
}

impl Element {
    /// The value, exactly, but for an i64 beyond 2⁵³.
    pub fn decode(self, value: Literal) -> f64 {
        if self.is_float() { self.decode_f32(value).into() } else { self.decode_integer(value) as f64 }
    }

    /// The value, exactly for every float type.
    pub fn decode_f32(self, value: Literal) -> f32 {
        let bits = value.0;
        match self {
            Self::F32 => f32::from_bits(bits as u32),
            Self::F16 => f16::from_bits(bits as u16).to_f32(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f32(),
            Self::E4m3 => F8E4M3::from_bits(bits as u8).to_f32(),
            Self::E5m2 => F8E5M2::from_bits(bits as u8).to_f32(),
            Self::E2m1 => E2M1_MAGNITUDES[bits as usize & 7] * if bits & 8 == 0 { 1.0 } else { -1.0 },
            Self::E8m0 => match bits as u8 {
                E8M0_NAN => f32::NAN,
                0 => f32::MIN_POSITIVE / 2.0,
                exponent => f32::from_bits(u32::from(exponent) << 23),
            },
            _ => self.decode_integer(value) as f32,
        }
    }

    /// The value of an integer or bool; that of a float, rounded toward zero.
    pub fn decode_integer(self, value: Literal) -> i64 {
        let unused = 64 - self.bits();
        match self {
            Self::Bool => i64::from(value.0 != 0),
            _ if self.is_float() => self.decode_f32(value) as i64,
            _ if self.is_signed_integer() => (value.0 << unused) as i64 >> unused,
            _ => (value.0 << unused >> unused) as i64,
        }
    }

    /// The element that a [`cast`] of this float gives.
    pub fn encode(self, value: f64) -> Literal {
        Literal(match self {
            Self::Bool => u64::from(value != 0.0),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F16 => f16::from_f32(value as f32).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            Self::E4m3 => F8E4M3::from_f32(value as f32).to_bits().into(),
            Self::E5m2 => F8E5M2::from_f32(value as f32).to_bits().into(),
            Self::E2m1 => nearest_e2m1(value as f32).into(),
            Self::E8m0 => e8m0_at_least(value as f32).into(),
            _ => {
                let (least, most) = self.integer_range();
                self.encode_integer((value as i64).clamp(least, most)).0
            }
        })
    }

    /// The element that a [`cast`] of this f32 gives.
    pub fn encode_f32(self, value: f32) -> Literal {
        self.encode(value.into())
    }

    /// The element that a [`cast`] of this i64 gives.
    pub fn encode_integer(self, value: i64) -> Literal {
        match self {
            Self::Bool => Literal(u64::from(value != 0)),
            _ if self.is_float() => self.encode_f32(value as f32),
            _ => Literal(value as u64 & u64::MAX >> (64 - self.bits())),
        }
    }

    /// The least and greatest value of an integer type.
    pub fn integer_range(self) -> (i64, i64) {
        let most_signed = i64::MAX >> (64 - self.bits());
        if self.is_signed_integer() { (-most_signed - 1, most_signed) } else { (0, most_signed * 2 + 1) }
    }

    /// Reads a value as a user types it: `true`, `-3`, `1e-6`. An integer must fit the type.
    pub fn parse_literal(self, text: &str) -> Result<Literal, InvalidLiteral> {
        let value = match self {
            Self::Bool => text.parse::<bool>().ok().map(|truth| Literal(truth.into())),
            _ if self.is_float() => text.parse().ok().map(|number| self.encode(number)),
            _ => text.parse().ok().and_then(|integer| self.encode_exactly(integer)),
        };
        value.ok_or_else(|| InvalidLiteral { text: text.to_owned(), element: self })
    }

    /// The element with just this value, if there is one.
    pub fn encode_exactly(self, value: i64) -> Option<Literal> {
        Some(self.encode_integer(value)).filter(|&literal| self.decode_integer(literal) == value)
    }

    /// Spells a value as [`Element::parse_literal`] reads it.
    pub fn show_literal(self, value: Literal) -> String {
        match self {
            Self::Bool => (value.0 != 0).to_string(),
            _ if self.is_float() => format!("{:?}", self.decode_f32(value)),
            _ => self.decode_integer(value).to_string(),
        }
    }
}

fn nearest_e2m1(value: f32) -> u8 {
    // The format has no NaN, and `cvt.satfinite` gives the positive maximum for one.
    if value.is_nan() {
        return 7;
    }
    let passes = |code: &usize| {
        let midpoint = (E2M1_MAGNITUDES[*code] + E2M1_MAGNITUDES[code + 1]) / 2.0;
        value.abs() > midpoint || value.abs() == midpoint && code % 2 == 1
    };
    (0..7).take_while(passes).count() as u8 | u8::from(value.is_sign_negative()) << 3
}

fn e8m0_at_least(value: f32) -> u8 {
    if value.is_nan() {
        E8M0_NAN
    } else if value.abs() <= f32::MIN_POSITIVE / 2.0 {
        0
    } else {
        value.abs().to_bits().div_ceil(1 << 23).min(254) as u8
    }
}

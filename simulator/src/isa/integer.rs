//! Integer arithmetic.

use super::{Decoded, lanewise, wordwise};
use crate::decoder::Decoder;
use crate::numbers::Type;

pub fn arithmetic(name: &str, ty: Type, decoder: &mut Decoder) -> Decoded {
    let value = move |bits| ty.integer(bits);
    match name {
        "add" if decoder.flag("sat") => lanewise(decoder, move |[a, b]| ty.saturate(value(a) + value(b))),
        "sub" if decoder.flag("sat") => lanewise(decoder, move |[a, b]| ty.saturate(value(a) - value(b))),
        "add" if ty.bits <= 32 => wordwise(decoder, |[a, b]| a.wrapping_add(b)),
        "add" => lanewise(decoder, |[a, b]| a.wrapping_add(b)),
        "sub" if ty.bits <= 32 => wordwise(decoder, |[a, b]| a.wrapping_sub(b)),
        "mul" if ty.bits <= 32 && decoder.flag("lo") => wordwise(decoder, |[a, b]| a.wrapping_mul(b)),
        "mad" if ty.bits <= 32 && decoder.flag("lo") => {
            wordwise(decoder, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c))
        }
        "sub" => lanewise(decoder, |[a, b]| a.wrapping_sub(b)),
        "neg" => lanewise(decoder, |[a]| a.wrapping_neg()),
        "abs" => lanewise(decoder, move |[a]| value(a).unsigned_abs() as u64),
        "min" | "max" => {
            decoder.since(if decoder.mentions("relu") { 90 } else { 0 })?;
            let (larger, least) = (name == "max", if decoder.flag("relu") { 0 } else { i128::MIN });
            lanewise(decoder, move |[a, b]| {
                value(if (value(a) > value(b)) == larger { a } else { b }).max(least) as u64
            })
        }
        // The ISA leaves a division by zero unspecified, and lanes whose result is unused may do one.
        "div" => lanewise(decoder, move |[a, b]| value(a).checked_div(value(b)).unwrap_or(-1) as u64),
        "rem" => lanewise(decoder, move |[a, b]| value(a).checked_rem(value(b)).unwrap_or(-1) as u64),
        "mul" | "mad" => {
            let high = decoder.choice(&["lo", "hi", "wide"])? == "hi";
            let product = move |a, b| match high {
                true => (value(a).wrapping_mul(value(b)) >> ty.bits) as u64,
                false => ty.extend(a).wrapping_mul(ty.extend(b)),
            };
            match name {
                "mul" => lanewise(decoder, move |[a, b]| product(a, b)),
                _ => lanewise(decoder, move |[a, b, c]| product(a, b).wrapping_add(c)),
            }
        }
        _ => Err(decoder.unknown()),
    }
}

/// Arithmetic on two 16-bit values in a word.
pub fn on_pairs(name: &str, half: &str, decoder: &mut Decoder) -> Decoded {
    decoder.since(90)?;
    let (ty, combine): (_, fn(i128, i128) -> i128) = match (Type::from_name(half), name) {
        (Some(ty), "add") => (ty, |a, b| a + b),
        (Some(ty), "min") => (ty, i128::min),
        (Some(ty), "max") => (ty, i128::max),
        _ => return Err(decoder.unknown()),
    };
    let least = if decoder.flag("relu") { 0 } else { i128::MIN };
    let one = move |a, b| combine(ty.integer(a), ty.integer(b)).max(least) as u64 & 0xffff;
    lanewise(decoder, move |[a, b]| one(a >> 16, b >> 16) << 16 | one(a, b))
}

pub fn dot_product(decoder: &mut Decoder) -> Decoded {
    let (left, right) = (Type { bits: 8, ..decoder.ty()? }, Type { bits: 8, ..decoder.ty()? });
    let byte = |ty: Type, word: u32, index: u32| ty.extend((word >> (8 * index)).into()) as u32;
    wordwise(decoder, move |[a, b, c]| {
        (0..4).map(|index| byte(left, a, index).wrapping_mul(byte(right, b, index))).fold(c, u32::wrapping_add)
    })
}

//! Floating-point arithmetic. An approximate instruction gets the accurate result.

use super::convert::Finish;
use super::{Decoded, lanewise, wordwise};
use crate::decoder::Decoder;
use crate::numbers::{Format, Rounding, Type, sum_to_odd};
use std::array::from_fn;

pub fn arithmetic(name: &str, ty: Type, format: Format, decoder: &mut Decoder) -> Decoded {
    decoder.since(match (format, name) {
        (Format::Bf16, "add" | "sub" | "mul") => 90,
        (Format::Bf16, _) | (Format::F16, "min" | "max") => 80,
        _ => 0,
    })?;
    decoder.ignore(&["approx", "full"]);
    let finish = Finish::decode(decoder);
    let narrow = decoder.modifier(|name| Type::from_name(name)?.format());
    decoder.since(if narrow.is_some() { 100 } else { 0 })?;
    let keeps_nan = decoder.flag("NaN");
    decoder.since(if keeps_nan || finish.rectifies { 80 } else { 0 })?;
    if ty == Type::F32 && finish == Finish::PLAIN && narrow.is_none() {
        match name {
            "add" => return native(decoder, |[a, b]| a + b),
            "sub" => return native(decoder, |[a, b]| a - b),
            "mul" => return native(decoder, |[a, b]| a * b),
            "div" => return native(decoder, |[a, b]| a / b),
            "fma" | "mad" => return native(decoder, |[a, b, c]| a.mul_add(b, c)),
            "abs" => return native(decoder, |[a]| a.abs()),
            "neg" => return native(decoder, |[a]| -a),
            "max" if !keeps_nan && decoder.operands_left() == 3 => {
                return native(
                    decoder,
                    |[a, b]| if a == b { f32::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) },
                );
            }
            _ => {}
        }
    }
    // Only when rounding down is an exact sum of opposite values a negative zero.
    let add =
        move |a: f64, b: f64| if finish.rounding == Rounding::Down { -sum_to_odd(-a, -b) } else { sum_to_odd(a, b) };
    let form = Form { ty, format, narrow, finish };
    match name {
        "add" => form.apply(decoder, move |[a, b]| add(a, b)),
        "sub" => form.apply(decoder, move |[a, b]| add(a, -b)),
        "mul" => form.apply(decoder, |[a, b]| a * b),
        "div" => form.apply(decoder, |[a, b]| a / b),
        "fma" | "mad" => form.apply(decoder, move |[a, b, c]| add(a * b, c)),
        "abs" => form.apply(decoder, |[a]| a.abs()),
        "neg" => form.apply(decoder, |[a]| -a),
        "copysign" if ty == Type::F32 => wordwise(decoder, |[sign, value]| sign & 1 << 31 | value & !(1 << 31)),
        "min" | "max" => {
            let larger = name == "max";
            let pick = move |a, b| extreme(larger, keeps_nan, a, b);
            if decoder.operands_left() == 4 {
                decoder.since(100)?;
                return form.apply(decoder, move |[a, b, c]| pick(pick(a, b), c));
            }
            form.apply(decoder, move |[a, b]| pick(a, b))
        }
        _ => Err(decoder.unknown()),
    }
}

/// `min` or `max`, for which +0 is above -0.
#[inline]
pub fn extreme(larger: bool, keeps_nan: bool, a: f64, b: f64) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_gt() == larger => a,
        (true, _) if keeps_nan => a,
        (_, true) if !keeps_nan => a,
        _ => b,
    }
}

pub fn function(name: &str, decoder: &mut Decoder) -> Decoded {
    decoder.ignore(&["approx"]);
    let ty = decoder.ty()?;
    let format = ty.format().ok_or_else(|| decoder.unknown())?;
    decoder.since(if format == Format::Bf16 { 90 } else { 0 })?;
    let finish = Finish::decode(decoder);
    if name == "ex2" && ty == Type::F32 {
        return native(decoder, move |[power]| finish.flush(format, power.exp2().into()) as f32);
    }
    let function: fn(f64) -> f64 = match name {
        "sqrt" => f64::sqrt,
        "rsqrt" => |value| value.sqrt().recip(),
        "rcp" => f64::recip,
        "ex2" => f64::exp2,
        "lg2" => f64::log2,
        "sin" => f64::sin,
        "cos" => f64::cos,
        _ => f64::tanh,
    };
    Form { ty, format, narrow: None, finish }.apply(decoder, move |[value]| function(value))
}

fn native<const N: usize>(decoder: &mut Decoder, compute: impl Fn([f32; N]) -> f32 + Send + Sync + 'static) -> Decoded {
    wordwise(decoder, move |words: [u32; N]| {
        let mut values = [0.0; N];
        values.iter_mut().zip(words).for_each(|(value, word)| *value = f32::from_bits(word));
        canonical(compute(values))
    })
}

/// The bits of a result, with the one NaN that a GPU gives.
#[inline]
pub fn canonical(value: f32) -> u32 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits() }
}

struct Form {
    ty: Type,
    format: Format,
    /// The format of all operands but the last, in arithmetic of mixed precision.
    narrow: Option<Format>,
    finish: Finish,
}

impl Form {
    /// Computes each packed element in f64, and rounds it once.
    fn apply<const N: usize>(
        self,
        decoder: &mut Decoder,
        compute: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Decoded {
        let Form { ty, format, narrow, finish } = self;
        let formats: [Format; N] = from_fn(|index| narrow.filter(|_| index + 1 < N).unwrap_or(format));
        let element = move |operands: [u64; N], shift: u32| {
            let mut values = [0.0; N];
            for index in 0..N {
                values[index] = finish.flush(format, formats[index].decode(operands[index] >> shift));
            }
            finish.encode(format, compute(values)) << shift
        };
        let (is_pair, width) = (ty.bits > format.bits(), format.bits());
        decoder.since(if ty.bits == 64 { 100 } else { 0 })?;
        lanewise(decoder, move |operands| element(operands, 0) | if is_pair { element(operands, width) } else { 0 })
    }
}

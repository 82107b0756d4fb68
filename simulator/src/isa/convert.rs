//! `cvt`, and the modifiers that say how a float result is rounded.

use super::float::canonical;
use super::{Decoded, lanewise, wordwise};
use crate::decoder::Decoder;
use crate::error::Fault;
use crate::numbers::{Format, Rounding, Type, sum_to_odd};

#[derive(Clone, Copy, PartialEq)]
pub struct Finish {
    pub rounding: Rounding,
    flushes: bool,
    saturates: bool,
    pub rectifies: bool,
    finite: bool,
}

fn rounding_named(name: &str) -> Option<Rounding> {
    Some(match name {
        "rn" => Rounding::Nearest,
        "rz" => Rounding::Zero,
        "rm" => Rounding::Down,
        "rp" => Rounding::Up,
        _ => return None,
    })
}

impl Finish {
    pub const PLAIN: Finish =
        Finish { rounding: Rounding::Nearest, flushes: false, saturates: false, rectifies: false, finite: false };

    pub fn decode(decoder: &mut Decoder) -> Finish {
        let rounding = decoder.modifier(rounding_named).unwrap_or(Rounding::Nearest);
        let [flushes, saturates, rectifies, finite] =
            ["ftz", "sat", "relu", "satfinite"].map(|name| decoder.flag(name));
        Finish { rounding, flushes, saturates, rectifies, finite }
    }

    #[inline]
    pub fn flush(self, format: Format, value: f64) -> f64 {
        if self.flushes && value.abs() < format.smallest_normal() { 0f64.copysign(value) } else { value }
    }

    #[inline]
    pub fn encode(self, format: Format, value: f64) -> u64 {
        let value = match self.flush(format, value) {
            value if self.saturates && value > 0.0 => value.min(1.0),
            value if self.saturates || (self.rectifies && value <= 0.0) => 0.0,
            value => value,
        };
        // Naming the common formats lets each be compiled with its own constants.
        match (format, self.rounding) {
            (Format::F32, Rounding::Nearest) if !value.is_nan() => (value as f32).to_bits().into(),
            (Format::F16, Rounding::Nearest) => Format::F16.encode(value, Rounding::Nearest, self.finite),
            (Format::Bf16, Rounding::Nearest) => Format::Bf16.encode(value, Rounding::Nearest, self.finite),
            (Format::E4m3, Rounding::Nearest) => Format::E4m3.encode(value, Rounding::Nearest, self.finite),
            _ => format.encode(value, self.rounding, self.finite),
        }
    }
}

pub fn convert(decoder: &mut Decoder) -> Decoded {
    let (to, from) = (decoder.ty()?, decoder.ty()?);
    let whole = decoder.modifier(|name| rounding_named(name.strip_suffix('i')?));
    let finish = Finish::decode(decoder);
    check_target(to, from, decoder)?;
    decoder.since(if finish.rectifies { 80 } else { 0 })?;
    // `.ftz` concerns f32 alone.
    let finish_as = move |format| Finish { flushes: finish.flushes && format == Format::F32, ..finish };
    let read = move |format: Format, code: u64| {
        let value = finish_as(format).flush(format, format.decode(code));
        whole.map_or(value, |rounding| rounding.to_integer(value))
    };
    let is_plain = finish == Finish::PLAIN && whole.is_none();
    match (to.format(), from.format()) {
        // A GPU shifts, so that a NaN keeps its bits.
        (Some(Format::F32), Some(Format::Bf16)) if is_plain && (to.bits, from.bits) == (32, 16) => {
            wordwise(decoder, |[code]| code << 16)
        }
        (Some(Format::F32), Some(Format::F16)) if is_plain && (to.bits, from.bits) == (32, 16) => {
            let values = from.values();
            wordwise(decoder, move |[code]| canonical(values[usize::from(code as u16)]))
        }
        (Some(Format::F32), None) if is_plain && to.bits == 32 && from == Type::S32 => {
            wordwise(decoder, |[a]| (a.cast_signed() as f32).to_bits())
        }
        (None, None) if decoder.flag("pack") => pack_integers(to, decoder),
        (None, None) if finish.saturates => lanewise(decoder, move |[a]| to.saturate(from.integer(a))),
        (None, None) => lanewise(decoder, move |[a]| to.extend(from.extend(a))),
        (None, Some(source)) => lanewise(decoder, move |[a]| match read(source, a) {
            value if value.is_nan() && to.bits == 64 => 1 << 63,
            value if to.bits == 64 => to.saturate(value as i128),
            value => to.saturate((value as i64).into()),
        }),
        (Some(target), None) => lanewise(decoder, move |[a]| {
            let (high, low) = ((from.integer(a) >> 32) as i64, from.extend(a) as u32);
            finish.encode(target, sum_to_odd(high as f64 * 4_294_967_296.0, low.into()))
        }),
        (Some(target), Some(source)) => {
            let one = move |code| finish_as(target).encode(target, read(source, code));
            let (to_width, from_width) = (target.bits(), source.bits());
            match (to.bits > to_width, from.bits > from_width) {
                (true, true) => lanewise(decoder, move |[pair]| one(pair >> from_width) << to_width | one(pair)),
                (true, false) => lanewise(decoder, move |[high, low]| one(high) << to_width | one(low)),
                (false, _) => lanewise(decoder, move |[a]| one(a)),
            }
        }
    }
}

fn check_target(to: Type, from: Type, decoder: &Decoder) -> Result<(), Fault> {
    for (ty, other) in [(to, from), (from, to)] {
        match ty.format() {
            Some(Format::E2m1 | Format::Ue8m0) => decoder.specific_to(100..130)?,
            Some(Format::E4m3 | Format::E5m2) => decoder.since(89)?,
            Some(Format::Bf16) if ty.bits == 16 && other != Type::F32 => decoder.since(90)?,
            Some(Format::Bf16) => decoder.since(80)?,
            Some(Format::F16) if ty.bits == 32 => decoder.since(80)?,
            _ => {}
        }
    }
    Ok(())
}

/// `cvt.pack.sat`: two saturated values, below what is left of a third operand.
fn pack_integers(to: Type, decoder: &mut Decoder) -> Decoded {
    let field = move |value| to.saturate(Type::S32.integer(value)) & (u64::MAX >> (64 - to.bits));
    let pair = move |high, low| field(high).unbounded_shl(to.bits) | field(low);
    if decoder.flag("b32") {
        return lanewise(decoder, move |[high, low, rest]| rest.unbounded_shl(2 * to.bits) | pair(high, low));
    }
    lanewise(decoder, move |[high, low]| pair(high, low))
}

//! Comparisons and selection.

use super::convert::Finish;
use super::{Decoded, effect, lanewise, wordwise};
use crate::decoder::Decoder;
use crate::error::ensure;
use crate::machine::{LANE_BITS, Lanes, lanes_where};
use crate::numbers::{Class, Format, Rounding, Type};
use std::cmp::Ordering;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which a comparison is true.
fn outcomes(name: &str) -> Option<u8> {
    let (name, unordered) = name.strip_suffix('u').map_or((name, 0), |ordered| (ordered, UNORDERED));
    let ordered = match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => return None,
    };
    Some(ordered | unordered)
}

/// `setp`, or `set`, whose truth is a number.
pub fn compare(to_predicate: bool, decoder: &mut Decoder) -> Decoded {
    let accepted = decoder.modifier(outcomes).ok_or_else(|| decoder.unknown())?;
    let result_format = if to_predicate { None } else { decoder.ty()?.format() };
    let truth = result_format.map_or(u64::MAX, |format| format.encode(1.0, Rounding::Nearest, false)) as u32;
    let (ty, finish) = (decoder.ty()?, Finish::decode(decoder));
    let is_pair = ty.format().is_some_and(|format| ty.bits > format.bits());
    ensure!(to_predicate || !is_pair, "{}", decoder.unknown());
    decoder.since(if ty.format() == Some(Format::Bf16) { 90 } else { 0 })?;
    let logic = decoder.one_of(&["and", "or", "xor"]);
    let combine: fn(u32, u32) -> u32 = match logic {
        Some("and") => |a, b| a & b,
        Some("or") => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let (destinations, [a, b]) = (decoder.destination_list()?, decoder.sources()?);
    let other = logic.map(|_| decoder.predicate()).transpose()?;
    let whole_words = ty.bits == 32 && finish == Finish::PLAIN && !is_pair;
    let holds = move |a: u64, b: u64| {
        let order = match ty.format() {
            Some(format) => finish.flush(format, format.decode(a)).partial_cmp(&finish.flush(format, format.decode(b))),
            None => Some(ty.integer(a).cmp(&ty.integer(b))),
        };
        accepted & order.map_or(UNORDERED, |order: Ordering| 1 << (order as i8 + 1)) != 0
    };
    effect(move |context| {
        let registers = &mut context.warp.registers;
        let test = |shift: u32| {
            if whole_words {
                return compare_words(ty, accepted, registers.words(a), registers.words(b));
            }
            let (a, b) = (registers.values(a), registers.values(b));
            (0..32).fold(0, |set, lane| set | u32::from(holds(a[lane] >> shift, b[lane] >> shift)) << lane)
        };
        let (first, other) = (test(0), other.map_or(0, |other| registers.lanes_where(other)));
        let second = if is_pair { test(ty.bits / 2) } else { !first };
        for (&destination, set) in destinations.iter().zip([first, second]) {
            let set = combine(set, other);
            registers.set_words(
                destination,
                context.lanes,
                &LANE_BITS.map(|bit| if set & bit != 0 { truth } else { 0 }),
            );
        }
        Ok(())
    })
}

/// The common case, in a form that vectorises.
fn compare_words(ty: Type, accepted: u8, a: &[u32; 32], b: &[u32; 32]) -> Lanes {
    fn accept<T: PartialOrd>(accepted: u8, a: [T; 32], b: [T; 32]) -> Lanes {
        let outcome = |a: &T, b: &T| u32::from(a < b) | u32::from(a == b) << 1 | u32::from(a > b) << 2;
        let (outcomes, unordered) =
            (std::array::from_fn(|lane| outcome(&a[lane], &b[lane])), accepted & UNORDERED != 0);
        lanes_where(&outcomes, |outcome| (outcome & u32::from(accepted) != 0) | (unordered & (outcome == 0)))
    }
    match ty.class {
        Class::Unsigned => accept(accepted, *a, *b),
        Class::Signed => accept(accepted, a.map(u32::cast_signed), b.map(u32::cast_signed)),
        Class::Float(_) => accept(accepted, a.map(f32::from_bits), b.map(f32::from_bits)),
    }
}

pub fn select(decoder: &mut Decoder) -> Decoded {
    match decoder.ty()?.bits {
        ..=32 => wordwise(decoder, |[a, b, first]| if first != 0 { a } else { b }),
        _ => lanewise(decoder, |[a, b, first]| if first != 0 { a } else { b }),
    }
}

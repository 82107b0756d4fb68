//! Comparisons and selection.

use super::convert::Finish;
use super::{Decoded, effect, lanewise, wordwise};
use crate::decoder::Decoder;
use crate::error::ensure;
use crate::numbers::Rounding;
use std::array::from_fn;
use std::cmp::Ordering;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which a comparison is true.
fn outcomes(name: &str) -> Option<u8> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => outcomes(name.strip_suffix('u')?)? | UNORDERED,
    })
}

/// `setp`, or `set`, whose truth is a number.
pub fn compare(to_predicate: bool, decoder: &mut Decoder) -> Decoded {
    let accepted = decoder.modifier(outcomes).ok_or_else(|| decoder.unknown())?;
    let result_format = if to_predicate { None } else { decoder.ty()?.format() };
    let truth = result_format.map_or(u64::MAX, |format| format.encode(1.0, Rounding::Nearest, false)) as u32;
    let (ty, finish) = (decoder.ty()?, Finish::decode(decoder));
    let is_pair = ty.format().is_some_and(|format| ty.bits > format.bits());
    ensure!(to_predicate || !is_pair, "{}", decoder.unknown());
    let logic = decoder.one_of(&["and", "or", "xor"]);
    let combine: fn(u32, u32) -> u32 = match logic {
        Some("and") => |a, b| a & b,
        Some("or") => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let (destinations, [a, b]) = (decoder.destination_list()?, decoder.sources()?);
    let other = logic.map(|_| decoder.predicate()).transpose()?;
    let holds = move |a: u64, b: u64| {
        let order = match ty.format() {
            Some(format) => finish.flush(format, format.decode(a)).partial_cmp(&finish.flush(format, format.decode(b))),
            None => Some(ty.integer(a).cmp(&ty.integer(b))),
        };
        accepted & order.map_or(UNORDERED, |order: Ordering| 1 << (order as i8 + 1)) != 0
    };
    effect(move |context| {
        let registers = &mut context.warp.registers;
        let (a, b) = (registers.values(a), registers.values(b));
        let test = |shift: u32| {
            (0..32).fold(0, |set, lane| set | u32::from(holds(a[lane] >> shift, b[lane] >> shift)) << lane)
        };
        let (first, other) = (test(0), other.map_or(0, |other| registers.lanes_where(other)));
        let second = if is_pair { test(ty.bits / 2) } else { !first };
        for (&destination, set) in destinations.iter().zip([first, second]) {
            let set = combine(set, other);
            registers.set_words(destination, context.lanes, &from_fn(|lane| (set >> lane & 1) * truth));
        }
        Ok(())
    })
}

pub fn select(decoder: &mut Decoder) -> Decoded {
    match decoder.ty()?.bits {
        ..=32 => wordwise(decoder, |[a, b, first]| if first != 0 { a } else { b }),
        _ => lanewise(decoder, |[a, b, first]| if first != 0 { a } else { b }),
    }
}

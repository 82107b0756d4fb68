//! Logic, shifts, bit fields and moves.

use super::{Decoded, effect, lanewise, lanewise_on, wordwise, wordwise_on};
use crate::decoder::Decoder;
use crate::error::ensure;
use crate::kernel::RegisterUse;
use crate::numbers::Type;
use std::array::from_fn;

pub fn logic(name: &str, decoder: &mut Decoder) -> Decoded {
    let ty = decoder.ty()?;
    let narrow = ty.bits <= 32;
    match name {
        "and" if narrow => wordwise(decoder, |[a, b]| a & b),
        "or" if narrow => wordwise(decoder, |[a, b]| a | b),
        "xor" if narrow => wordwise(decoder, |[a, b]| a ^ b),
        "and" => lanewise(decoder, |[a, b]| a & b),
        "or" => lanewise(decoder, |[a, b]| a | b),
        "xor" => lanewise(decoder, |[a, b]| a ^ b),
        "not" if narrow => wordwise(decoder, |[a]| !a),
        "not" => lanewise(decoder, |[a]| !a),
        "lop3" => wordwise(decoder, |[a, b, c, table]| {
            let when = |set: u32, word: u32| if set != 0 { word } else { !word };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |result, row| result | when(row & 4, a) & when(row & 2, b) & when(row & 1, c))
        }),
        "shl" if narrow => wordwise(decoder, |[a, by]| a.unbounded_shl(by)),
        "shr" if ty == Type::S32 => wordwise(decoder, |[a, by]| (a as i32).unbounded_shr(by) as u32),
        "shr" if ty.bits == 32 => wordwise(decoder, |[a, by]| a.unbounded_shr(by)),
        "shl" => lanewise(decoder, |[a, by]| a.unbounded_shl(by as u32)),
        "shr" if ty.is_signed() => {
            lanewise(decoder, move |[a, by]| (ty.extend(a) as i64).unbounded_shr(by as u32) as u64)
        }
        "shr" => lanewise(decoder, move |[a, by]| ty.extend(a).unbounded_shr(by as u32)),
        _ => {
            let (left, amount) = (decoder.choice(&["l", "r"])? == "l", bit_count(decoder)?);
            wordwise(decoder, move |[low, high, by]| {
                let pair = u64::from(high) << 32 | u64::from(low);
                (if left { pair << amount(by) >> 32 } else { pair >> amount(by) }) as u32
            })
        }
    }
}

/// How `.clamp` or `.wrap` brings a count into 0..=32.
fn bit_count(decoder: &mut Decoder) -> Result<fn(u32) -> u32, String> {
    Ok(if decoder.choice(&["clamp", "wrap"])? == "clamp" { |count| count.min(32) } else { |count| count % 32 })
}

fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// The low `length` bits of a value, extended by the type's sign.
fn low_bits(ty: Type, value: u64, length: u32) -> u64 {
    if length == 0 { 0 } else { Type { bits: length.min(64), ..ty }.extend(value) }
}

pub fn field(name: &str, decoder: &mut Decoder) -> Decoded {
    let ty = decoder.ty()?;
    let byte = |value: u64| value as u32 & 0xff;
    match name {
        "bfe" => lanewise(decoder, move |[a, start, length]| {
            low_bits(ty, ty.integer(a).unbounded_shr(byte(start)) as u64, byte(length))
        }),
        "bfi" => lanewise(decoder, move |[field, base, start, length]| {
            let mask = ones(byte(length)).unbounded_shl(byte(start));
            base & !mask | field.unbounded_shl(byte(start)) & mask
        }),
        "szext" => {
            let length = bit_count(decoder)?;
            lanewise(decoder, move |[a, b]| low_bits(ty, a, length(b as u32)))
        }
        "bmsk" => {
            let count = bit_count(decoder)?;
            wordwise(decoder, move |[start, length]| (ones(count(length)) << count(start)) as u32)
        }
        "prmt" => wordwise(decoder, |[a, b, selectors]| {
            let bytes = (u64::from(b) << 32 | u64::from(a)).to_le_bytes();
            u32::from_le_bytes(from_fn(|index| {
                let selector = selectors >> (4 * index);
                let byte = bytes[selector as usize & 7];
                if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            }))
        }),
        "clz" => lanewise(decoder, move |[a]| (a << (64 - ty.bits)).leading_zeros().min(ty.bits).into()),
        "popc" => lanewise(decoder, move |[a]| ty.extend(a).count_ones().into()),
        "brev" => lanewise(decoder, move |[a]| a.reverse_bits() >> (64 - ty.bits)),
        _ => {
            let as_shift = decoder.flag("shiftamt");
            lanewise(decoder, move |[a]| {
                let highest = ty.integer(a).max(!ty.integer(a)).checked_ilog2();
                highest.map_or(u32::MAX, |bit| if as_shift { ty.bits - 1 - bit } else { bit }).into()
            })
        }
    }
}

/// `mov`, which also packs and unpacks.
pub fn transfer(decoder: &mut Decoder) -> Decoded {
    let ty = decoder.ty()?;
    let (destinations, sources) = (decoder.destination_list()?, decoder.source_list()?);
    let counts = (destinations.len(), sources.len());
    ensure!(matches!(counts, (1, 1 | 2 | 4) | (2 | 4, 1)), "a move packs or unpacks two or four registers");
    let part = ty.bits / (counts.0 * counts.1) as u32;
    let pack = move |parts: &[u64]| parts.iter().rev().fold(0, |packed, value| packed << part | value & ones(part));
    match (&destinations[..], &sources[..]) {
        (&[destination], &[source]) => {
            decoder.traits.register_use = RegisterUse::Renames;
            effect(move |context| {
                context.warp.registers.copy(destination, context.lanes, source);
                Ok(())
            })
        }
        (&[destination], &[a, b]) if part == 16 => wordwise_on(destination, [a, b], |[a, b]| a & 0xffff | b << 16),
        (&[destination], &[a, b]) => lanewise_on(destination, [a, b], move |parts| pack(&parts)),
        (&[destination], &[a, b, c, d]) => lanewise_on(destination, [a, b, c, d], move |parts| pack(&parts)),
        _ => effect(move |context| {
            let values = context.warp.registers.values(sources[0]);
            for (index, &destination) in destinations.iter().enumerate() {
                let parts = values.map(|value| value >> (part * index as u32));
                context.warp.registers.set_values(destination, context.lanes, &parts);
            }
            Ok(())
        }),
    }
}

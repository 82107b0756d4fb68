//! Loads, stores, atomics and address conversions.

use super::{Decoded, effect, lanewise};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{Location, PARAM_WINDOW, RANK_SHIFT, SHARED_WINDOW, Space, each_lane};
use crate::numbers::{Format, Rounding, Type};

pub const ORDERINGS: &[&str] = &["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
pub const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];

/// The next state space among the modifiers.
pub fn space(decoder: &mut Decoder) -> Space {
    let named = |name| match name {
        "global" => Some(Space::Global),
        "param" | "param::entry" => Some(Space::Param),
        "shared" | "shared::cta" => Some(Space::Shared),
        "shared::cluster" => Some(Space::Cluster),
        _ => None,
    };
    decoder.modifier(named).unwrap_or(Space::Generic)
}

/// Drops cache hints, and says whether one of them adds an operand.
pub fn cache_hints(decoder: &mut Decoder) -> bool {
    let has_policy = decoder.flag("L2::cache_hint");
    decoder.ignore(&["nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"]);
    while decoder.modifier(|name| (name.starts_with("L1::") || name.starts_with("L2::")).then_some(())).is_some() {}
    has_policy
}

/// What each lane of a load or store moves.
#[derive(Clone, Copy)]
struct Access {
    space: Space,
    ty: Type,
    count: usize,
    element_bytes: usize,
    has_policy: bool,
}

impl Access {
    fn decode(decoder: &mut Decoder) -> Result<Access, Fault> {
        decoder.ignore(ORDERINGS);
        decoder.ignore(SCOPES);
        let count = [("v2", 2), ("v4", 4), ("v8", 8)].into_iter().find(|(name, _)| decoder.flag(name));
        let (space, ty, count) = (space(decoder), decoder.ty()?, count.map_or(1, |(_, count)| count));
        let element_bytes = ty.bits as usize / 8;
        let most = if space == Space::Global && decoder.architecture.capability >= 100 { 32 } else { 16 };
        decoder.available((1..=most).contains(&(count * element_bytes)))?;
        Ok(Access { space, ty, count, element_bytes, has_policy: cache_hints(decoder) })
    }
}

pub fn load(decoder: &mut Decoder) -> Decoded {
    let Access { space, ty, count, element_bytes, has_policy } = Access::decode(decoder)?;
    let (destinations, address) = (decoder.destination_vector(count)?, decoder.address()?);
    decoder.source_if(has_policy)?;
    effect(move |context| {
        // Eight spare bytes let every element be read as a u64.
        let mut data = [0; 40];
        let mut left = context.lanes;
        while left != 0 {
            let lane = left.trailing_zeros() as usize;
            // Lanes that read the same place on the chip are checked together.
            let alike = match space {
                Space::Global => 1 << lane,
                _ => left & context.warp.registers.lanes_like(address.base, lane),
            };
            context.load(context.locate(space, address, lane)?, alike, &mut data[..count * element_bytes])?;
            for (index, &destination) in destinations.iter().enumerate() {
                let bytes = data[index * element_bytes..].first_chunk().expect("there are spare bytes");
                let value = ty.extend(u64::from_le_bytes(*bytes));
                each_lane(alike).for_each(|lane| context.warp.registers.set(destination, lane, value));
            }
            left &= !alike;
        }
        Ok(())
    })
}

pub fn store(decoder: &mut Decoder) -> Decoded {
    let Access { space, count, element_bytes, has_policy, .. } = Access::decode(decoder)?;
    let (address, sources) = (decoder.address()?, decoder.source_vector(count)?);
    decoder.source_if(has_policy)?;
    effect(move |context| {
        let mut data = [0; 40];
        for lane in each_lane(context.lanes) {
            for (index, &source) in sources.iter().enumerate() {
                data[index * element_bytes..][..8]
                    .copy_from_slice(&context.warp.registers.get(source, lane).to_le_bytes());
            }
            context.store(context.locate(space, address, lane)?, 1 << lane, &data[..count * element_bytes])?;
        }
        Ok(())
    })
}

/// `atom`, or `red`, which returns nothing.
pub fn atomic(returns: bool, decoder: &mut Decoder) -> Decoded {
    decoder.traits.atomic = true;
    decoder.ignore(&["noftz"]);
    let name = decoder.choice(&["add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"])?;
    let Access { space, ty, count, element_bytes, .. } = Access::decode(decoder)?;
    decoder.since(if ty.format() == Some(Format::Bf16) { 90 } else { 0 })?;
    ensure!(count == 1 && element_bytes > 1 && (name == "add" || ty.format().is_none()), "{}", decoder.unknown());
    let destination = returns.then(|| decoder.destination()).transpose()?;
    let (address, operand) = (decoder.address()?, decoder.source()?);
    let replacement = decoder.source_if(name == "cas")?.unwrap_or(operand);
    let name = name.to_owned();
    effect(move |context| {
        for lane in each_lane(context.lanes) {
            let location = context.locate(space, address, lane)?;
            ensure!(matches!(location, Location::Global(_)), "the simulator has atomics on global memory alone");
            let mut data = [0; 8];
            context.load(location, 1 << lane, &mut data[..element_bytes])?;
            let (old, registers) = (ty.extend(u64::from_le_bytes(data)), &mut context.warp.registers);
            let new = update(&name, ty, old, ty.extend(registers.get(operand, lane)), registers.get(replacement, lane));
            destination.into_iter().for_each(|destination| registers.set(destination, lane, old));
            context.store(location, 1 << lane, &new.to_le_bytes()[..element_bytes])?;
        }
        Ok(())
    })
}

fn update(name: &str, ty: Type, old: u64, operand: u64, replacement: u64) -> u64 {
    let sum = |format: Format, shift: u32| {
        format.encode(format.decode(old >> shift) + format.decode(operand >> shift), Rounding::Nearest, false) << shift
    };
    match (name, ty.format()) {
        (_, Some(format)) => (0..ty.bits).step_by(format.bits() as usize).map(|shift| sum(format, shift)).sum(),
        ("add", _) => old.wrapping_add(operand),
        ("min", _) => ty.integer(old).min(ty.integer(operand)) as u64,
        ("max", _) => ty.integer(old).max(ty.integer(operand)) as u64,
        ("and", _) => old & operand,
        ("or", _) => old | operand,
        ("xor", _) => old ^ operand,
        ("inc", _) if old >= operand => 0,
        ("inc", _) => old + 1,
        ("dec", _) if old != 0 && old <= operand => old - 1,
        ("cas", _) if old != operand => old,
        _ => replacement,
    }
}

pub fn convert_address(decoder: &mut Decoder) -> Decoded {
    decoder.ty()?;
    let window = match space(decoder) {
        Space::Shared | Space::Cluster => SHARED_WINDOW,
        Space::Param => PARAM_WINDOW,
        Space::Global => 0,
        Space::Generic => return Err(decoder.unknown()),
    };
    let shift = if decoder.flag("to") { window.wrapping_neg() } else { window };
    lanewise(decoder, move |[address]| address.wrapping_add(shift))
}

pub fn map_to_peer(decoder: &mut Decoder) -> Decoded {
    decoder.since(90)?;
    decoder.ignore(&["shared::cluster", "u32", "u64"]);
    lanewise(decoder, |[address, rank]| address & !(0xff << RANK_SHIFT) | (rank & 0xff) << RANK_SHIFT)
}

pub fn prefetch(decoder: &mut Decoder) -> Decoded {
    let (space, is_map, address) = (space(decoder), decoder.flag("tensormap"), decoder.address()?);
    decoder.since(if is_map { 90 } else { 0 })?;
    decoder.ignore(&["L1", "L2"]);
    cache_hints(decoder);
    effect(move |context| match is_map {
        true => super::copy::tensor_map(context, space, address, context.first_lane()).map(drop),
        false => Ok(()),
    })
}

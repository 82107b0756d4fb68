//! Branches, and what the lanes of a warp do together.

use super::float::{canonical, extreme};
use super::{Decoded, effect, flow};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{ALL_LANES, Context, Flow, Lanes, Register, Wait, each_lane};
use std::array::from_fn;

pub fn branch(name: &str, decoder: &mut Decoder) -> Decoded {
    decoder.ignore(&["uni", "idx"]);
    match name {
        "bra" => {
            let target = *decoder.branch_targets()?.first().ok_or("expected a label")?;
            flow(move |_| Ok(Flow::Jump(target)))
        }
        "brx" => {
            let (index, targets) = (decoder.source()?, decoder.branch_targets()?);
            flow(move |context| {
                let chosen = context.word(index, context.first_lane());
                let target =
                    targets.get(chosen as usize).ok_or_else(|| format!("the branch table has no entry {chosen}"))?;
                Ok(Flow::Send(lanes_with(context, |lane| context.word(index, lane) == chosen), *target))
            })
        }
        "trap" => effect(|_| Err("the kernel trapped".into())),
        _ => flow(|_| Ok(Flow::Exit)),
    }
}

fn lanes_with(context: &Context, test: impl Fn(usize) -> bool) -> Lanes {
    each_lane(context.lanes).filter(|&lane| test(lane)).fold(0, |lanes, lane| lanes | 1 << lane)
}

/// Runs once every lane of the member mask, which is the last operand, has arrived or exited.
pub fn together(
    decoder: &mut Decoder,
    run: impl Fn(&mut Context, [Lanes; 32]) -> Result<(), Fault> + Send + Sync + 'static,
) -> Decoded {
    decoder.choice(&["sync"])?;
    let members = decoder.source()?;
    flow(move |context| {
        let members = context.warp.registers.words(members).map(|members| members & context.warp.live);
        let outsiders = lanes_with(context, |lane| members[lane] >> lane & 1 == 0);
        ensure!(outsiders == 0, "lanes {outsiders:#010x} are not in their own member mask");
        match each_lane(context.lanes).fold(0, |all, lane| all | members[lane]) & !context.lanes {
            0 => run(context, members).map(|()| Flow::Next),
            missing => Ok(Flow::Blocked(Wait::Lanes(missing))),
        }
    })
}

/// Writes `d|p`, of which the second may be absent.
fn set_pair(context: &mut Context, destinations: &[Register], results: [(u32, bool); 32]) {
    let rows = [results.map(|(value, _)| value), results.map(|(_, flag)| flag.into())];
    for (&destination, words) in destinations.iter().zip(&rows) {
        context.warp.registers.set_words(destination, context.lanes, words);
    }
}

pub fn shuffle(decoder: &mut Decoder) -> Decoded {
    let mode = decoder.choice(&["up", "down", "bfly", "idx"])?;
    let upward = mode == "up";
    let partner: fn(i32, i32, i32) -> i32 = match mode {
        "up" => |lane, by, _| lane - by,
        "down" => |lane, by, _| lane + by,
        "bfly" => |lane, by, _| lane ^ by,
        _ => |lane, index, segment| lane & segment | index & !segment,
    };
    decoder.ty()?;
    let (destinations, [value, selector, limits]) = (decoder.destination_list()?, decoder.sources()?);
    together(decoder, move |context, members| {
        let results = from_fn(|lane| {
            let limits = context.word(limits, lane) as i32;
            let segment = limits >> 8 & 31;
            let bound = lane as i32 & segment | limits & 31 & !segment;
            let from = partner(lane as i32, context.word(selector, lane) as i32 & 31, segment);
            let in_range = if upward { from >= bound } else { from <= bound };
            let from = if in_range { from as usize } else { lane };
            // A lane that takes no part gives an undefined value.
            (if members[lane] >> from & 1 == 1 { context.word(value, from) } else { u32::MAX }, in_range)
        });
        set_pair(context, &destinations, results);
        Ok(())
    })
}

pub fn vote(decoder: &mut Decoder) -> Decoded {
    let tally: fn(Lanes, Lanes) -> u32 = match decoder.choice(&["all", "any", "uni", "ballot"])? {
        "all" => |ayes, members| (ayes == members).into(),
        "any" => |ayes, _| (ayes != 0).into(),
        "uni" => |ayes, members| (ayes == 0 || ayes == members).into(),
        _ => |ayes, _| ayes,
    };
    decoder.ty()?;
    let (destination, predicate) = (decoder.destination()?, decoder.predicate()?);
    together(decoder, move |context, members| {
        let ayes = context.warp.registers.lanes_where(predicate);
        context.warp.registers.set_words(
            destination,
            context.lanes,
            &members.map(|members| tally(ayes & members, members)),
        );
        Ok(())
    })
}

pub fn reduce(decoder: &mut Decoder) -> Decoded {
    decoder.since(80)?;
    if decoder.flag("f32") {
        return reduce_floats(decoder);
    }
    let combine: fn(i128, i128) -> i128 = match decoder.choice(&["add", "min", "max", "and", "or", "xor"])? {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let (ty, destination, source) = (decoder.ty()?, decoder.destination()?, decoder.source()?);
    ensure!(ty.format().is_none(), "{}", decoder.unknown());
    together(decoder, move |context, members| {
        let values = context.warp.registers.values(source).map(|value| ty.integer(value));
        let total = |members| each_lane(members).map(|lane| values[lane]).reduce(combine).unwrap_or(0) as u32;
        context.warp.registers.set_words(destination, context.lanes, &members.map(total));
        Ok(())
    })
}

fn reduce_floats(decoder: &mut Decoder) -> Decoded {
    decoder.specific_to(100..110)?;
    let larger = decoder.choice(&["min", "max"])? == "max";
    let [of_magnitudes, keeps_nan] = ["abs", "NaN"].map(|name| decoder.flag(name));
    let (destination, source) = (decoder.destination()?, decoder.source()?);
    together(decoder, move |context, members| {
        let values = context.warp.registers.words(source).map(f32::from_bits);
        let value = |lane: usize| f64::from(if of_magnitudes { values[lane].abs() } else { values[lane] });
        let total = |members| each_lane(members).map(value).reduce(|a, b| extreme(larger, keeps_nan, a, b));
        let totals = members.map(|members| canonical(total(members).unwrap_or(0.0) as f32));
        context.warp.registers.set_words(destination, context.lanes, &totals);
        Ok(())
    })
}

pub fn elect(decoder: &mut Decoder) -> Decoded {
    decoder.since(90)?;
    let destinations = decoder.destination_vector(2)?;
    together(decoder, move |context, members| {
        let leaders = members.map(Lanes::trailing_zeros);
        set_pair(context, &destinations, from_fn(|lane| (leaders[lane], leaders[lane] == lane as u32)));
        Ok(())
    })
}

/// `setmaxnreg`
pub fn trade_registers(decoder: &mut Decoder) -> Decoded {
    decoder.specific_to(90..130)?;
    decoder.ignore(&["sync", "u32"]);
    decoder.traits.trades_registers = true;
    let (raises, wanted) = (decoder.choice(&["inc", "dec"])? == "inc", decoder.immediate()? as u32);
    ensure!(
        (24..=256).contains(&wanted) && wanted.is_multiple_of(8),
        "a register count is a multiple of 8 from 24 to 256"
    );
    flow(move |context| {
        let held = context.warp.register_budget;
        let held =
            held.ok_or("ptxas drops setmaxnreg unless the entry has .maxnreg, or .maxntid with .minnctapersm")?;
        ensure!(wanted == held || raises == (wanted > held), "setmaxnreg goes the wrong way, from {held} to {wanted}");
        let Some(spare) = (context.block().spare_registers + held).checked_sub(wanted) else {
            return Ok(Flow::Blocked(Wait::Registers(wanted - held)));
        };
        context.block().spare_registers = spare;
        context.warp.register_budget = Some(wanted);
        Ok(Flow::Next)
    })
}

/// Launches never overlap here, but one that may start early is held to waiting before it touches global memory.
pub fn grid_dependency(decoder: &mut Decoder) -> Decoded {
    decoder.since(90)?;
    let waits = decoder.choice(&["wait", "launch_dependents"])? == "wait";
    effect(move |context| {
        context.warp.early_lanes &= if waits { !context.lanes } else { ALL_LANES };
        Ok(())
    })
}

//! Tensor memory: its allocation, and moves into and out of it.

use super::matrix::{Descriptor, whole_warp};
use super::memory::space;
use super::{Decoded, effect, flow};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::kernel::RegisterUse;
use crate::machine::{
    ALL_LANES, Address, Clock, Context, Flow, Landing, Place, RUN, Role, Run, Signal, Space, Stamp, Wait, each_lane,
};
use std::array::from_fn;

pub fn tcgen05(decoder: &mut Decoder) -> Decoded {
    decoder.specific_to(100..120)?;
    decoder.ignore(&["sync", "cta_group::1", "b32", "b64"]);
    let name = decoder.modifier(Some).ok_or_else(|| decoder.unknown())?;
    match name {
        "alloc" => allocate(decoder),
        "relinquish_alloc_permit" => effect(|context| {
            context.tensor_memory().0.relinquished = true;
            Ok(())
        }),
        "dealloc" => {
            let [address, columns] = decoder.sources()?;
            effect(move |context| {
                let (start, stamp) = (context.uniform(address)? as u32 as usize, context.now(ALL_LANES));
                let columns = start..start + context.uniform(columns)? as u32 as usize;
                let (memory, knowledge) = context.tensor_memory();
                memory.free(columns, stamp, knowledge)
            })
        }
        "ld" | "st" => transfer(name == "ld", decoder),
        "wait::ld" | "wait::st" => {
            let role = if name == "wait::ld" { Role::TensorLoad } else { Role::TensorStore };
            effect(move |context| {
                context.warp.knowledge.tick(role);
                if !context.launch.gpu.strict {
                    context.warp.knowledge.fence_before_thread_sync(context.lanes);
                }
                Ok(())
            })
        }
        "fence::before_thread_sync" => effect(|context| {
            context.warp.knowledge.fence_before_thread_sync(context.lanes);
            Ok(())
        }),
        "fence::after_thread_sync" => effect(|context| {
            context.warp.knowledge.fence_after_thread_sync(context.lanes);
            Ok(())
        }),
        "commit" => commit(decoder),
        "cp" => copy(decoder),
        "mma" => super::tcgen05_mma::multiply(decoder),
        _ => Err(decoder.unknown()),
    }
}

fn allocate(decoder: &mut Decoder) -> Decoded {
    let (space, slot, columns) = (space(decoder), decoder.address()?, decoder.source()?);
    flow(move |context| {
        let columns = context.uniform(columns)? as usize;
        let Some(start) = context.tensor_memory().0.allocate(columns)? else {
            return Ok(Flow::Blocked(Wait::TensorMemory));
        };
        context.store(context.locate(space, slot, context.first_lane())?, ALL_LANES, &(start as u32).to_le_bytes())?;
        // Each lane may read the address at once.
        context.warp.knowledge.meet(context.lanes);
        Ok(Flow::Next)
    })
}

pub fn place(context: &Context, address: Address, lane: usize) -> Place {
    Place::from_address(context.warp.registers.address(address, lane))
}

/// The stamp of the next MMA or copy. Those of one warp run in order.
pub fn next_operation(context: &mut Context, lane: usize) -> Stamp {
    context.warp.tensor_operations += 1;
    context.stamp(Role::Matrix, context.warp.tensor_operations, 1 << lane)
}

/// The lane and the column, from the address, of a thread's register.
type Layout = fn(usize, usize) -> (usize, usize);

/// A layout, and the registers of each repeat of it.
fn layout(shape: &str) -> Option<(Layout, usize)> {
    Some(match shape {
        "32x32b" => (|thread, register| (thread, register), 1),
        "16x32bx2" => (|thread, register| (thread % 16, register), 1),
        "16x64b" => (|thread, register| (thread / 4 + 8 * (thread % 2), thread / 2 % 2 + 2 * register), 1),
        "16x128b" => (|thread, register| (thread / 4 + 8 * (register % 2), thread % 4 + 4 * (register / 2)), 2),
        "16x256b" => (
            |thread, register| {
                (thread / 4 + 8 * (register / 2 % 2), 2 * (thread % 4) + register % 2 + 8 * (register / 4))
            },
            4,
        ),
        _ => return None,
    })
}

/// `tcgen05.ld` and `tcgen05.st`
fn transfer(loads: bool, decoder: &mut Decoder) -> Decoded {
    let (shape, (layout, per_repeat)) =
        decoder.modifier(|name| Some((name, layout(name)?))).ok_or_else(|| decoder.unknown())?;
    let repeats =
        decoder.modifier(|name| name.strip_prefix('x')?.parse::<u8>().ok().filter(|count| count.is_power_of_two()));
    let count = per_repeat * usize::from(repeats.ok_or_else(|| decoder.unknown())?);
    let loaded = loads.then(|| decoder.destination_vector(count)).transpose()?;
    let address = decoder.address()?;
    let second_half = if shape == "16x32bx2" { decoder.immediate()? as u16 as usize } else { 0 };
    let registers = loaded.map_or_else(|| decoder.source_vector(count), Ok)?;
    let (role, lanes) =
        (if loads { Role::TensorLoad } else { Role::TensorStore }, if shape == "32x32b" { 32 } else { 16 });
    if loads {
        decoder.traits.register_use = RegisterUse::Asynchronous;
    }
    let strips = strips(count, |thread, register| {
        let (lane, column) = layout(thread, register);
        (lane, column + second_half * (thread / 16))
    });
    effect(move |context| {
        let start = own_lanes(context, address, lanes)?;
        let stamp = context.stamp(role, context.warp.knowledge.time(role) + 1, ALL_LANES);
        let mut words: Vec<[u32; 32]> =
            registers.iter().map(|&register| *context.warp.registers.words(register)).collect();
        let ((memory, knowledge), flat) = (context.tensor_memory(), words.as_flattened_mut());
        for Strip { lane, column, holders } in &strips {
            let (place, columns, holders) =
                (start.offset(*lane, *column), holders.len(), holders.as_flattened().iter());
            if loads {
                let cells = memory.read(place, columns, stamp, knowledge)?.as_flattened();
                holders.zip(cells).for_each(|(&holder, &word)| flat[holder as usize] = word);
            } else {
                let cells = memory.write(place, columns, stamp, knowledge)?.as_flattened_mut();
                holders.zip(cells).for_each(|(&holder, word)| *word = flat[holder as usize]);
            }
        }
        if loads {
            let own = &mut context.warp.registers;
            registers.iter().zip(&words).for_each(|(&register, words)| own.set_words(register, ALL_LANES, words));
            own.claim(&registers, stamp, true);
        }
        Ok(())
    })
}

/// A run of lanes in neighbouring columns, and for each word `32 * register + thread` of its holder.
struct Strip {
    lane: usize,
    column: usize,
    holders: Vec<Run>,
}

fn strips(registers: usize, place: impl Fn(usize, usize) -> (usize, usize)) -> Vec<Strip> {
    let mut runs = std::collections::BTreeMap::<_, Run>::new();
    for holder in 0..32 * registers {
        let (lane, column) = place(holder % 32, holder / 32);
        runs.entry((lane / RUN * RUN, column)).or_default()[lane % RUN] = holder as u32;
    }
    let mut strips = Vec::<Strip>::new();
    for ((lane, column), holders) in runs {
        match strips.last_mut() {
            Some(last) if (last.lane, last.column + last.holders.len()) == (lane, column) => last.holders.push(holders),
            _ => strips.push(Strip { lane, column, holders: vec![holders] }),
        }
    }
    strips
}

/// The start of an access, which must lie in the warp's own quarter of the lanes.
fn own_lanes(context: &Context, address: Address, lanes: usize) -> Result<Place, Fault> {
    whole_warp(context)?;
    context.uniform(address.base)?;
    let (start, first) = (place(context, address, 0), context.warp.index % 4 * 32);
    ensure!(
        start.lane >= first && start.lane + lanes <= first + 32,
        "out of bounds: this warp reaches lanes {first} to {} of tensor memory, not {lanes} from lane {}",
        first + 31,
        start.lane
    );
    Ok(start)
}

fn commit(decoder: &mut Decoder) -> Decoded {
    decoder.ignore(&["mbarrier::arrive::one", "shared::cluster"]);
    let (multicasts, address) = (decoder.flag("multicast::cluster"), decoder.address()?);
    let receivers = decoder.source_if(multicasts)?;
    effect(move |context| {
        for lane in each_lane(context.lanes) {
            // The low half of a generic address is the shared one, and other compilers rely on that.
            let (rank, barrier) = context.locate_shared(Space::Cluster, address, lane)?;
            let (stamp, mut clock) =
                (context.stamp(Role::Matrix, context.warp.tensor_operations, 1 << lane), Clock::default());
            let ranks = receivers.map_or(1 << rank, |mask| context.word(mask, lane) & 0xffff);
            ensure!(ranks >> context.cluster.blocks.len() == 0, "the multicast mask does not fit the cluster");
            each_lane(ranks).try_for_each(|rank| context.touch(rank, 1 << lane))?;
            context.warp.knowledge.fence_before_thread_sync(1 << lane);
            context.warp.knowledge.release(1 << lane, &mut clock);
            clock.seen.add(stamp.agent, ALL_LANES, stamp.time);
            for rank in each_lane(ranks) {
                let (copies, landing) = (context.signalled(rank, barrier, lane)?, Landing::Arrival(clock.clone()));
                context.cluster.signals.push(Signal { stamp, rank, barrier, copies, landing });
            }
        }
        Ok(())
    })
}

/// `tcgen05.cp`: rows of 16 or 32 bytes, each to one, two or four lanes.
fn copy(decoder: &mut Decoder) -> Decoded {
    let shape = decoder.choice(&["128x256b", "128x128b", "64x128b", "32x128b"])?;
    let row_of: fn(usize) -> usize = match (shape, decoder.one_of(&["warpx2::02_13", "warpx2::01_23", "warpx4"])) {
        ("128x256b" | "128x128b", None) => |lane| lane,
        ("64x128b", Some("warpx2::02_13")) => |lane| lane % 64,
        ("64x128b", Some("warpx2::01_23")) => |lane| lane / 64 * 32 + lane % 32,
        ("32x128b", Some("warpx4")) => |lane| lane % 32,
        _ => return Err(decoder.unknown()),
    };
    let (rows, pieces_per_row) = (row_of(127) + 1, if shape == "128x256b" { 2 } else { 1 });
    let (address, descriptor) = (decoder.address()?, decoder.source()?);
    effect(move |context| {
        for lane in each_lane(context.lanes) {
            let (start, stamp) = (place(context, address, lane), next_operation(context, lane));
            let descriptor = Descriptor::decode(context.warp.registers.get(descriptor, lane), 1)?;
            let offset = |piece: usize| descriptor.k_major((piece % rows) as u32, (piece / rows * 16) as u32);
            let offsets: Vec<u32> = (0..rows * pieces_per_row).map(offset).collect();
            let (shared, knowledge) = context.shared(context.warp.rank);
            let pieces: Vec<[u8; 16]> = shared.read_pieces(&offsets, stamp, knowledge)?.copied().collect();
            let word = |lane, column: usize| pieces[column / 4 * rows + row_of(lane)].as_chunks().0[column % 4];
            let (memory, knowledge) = context.tensor_memory();
            for first in (0..128).step_by(RUN) {
                let runs = memory.write(start.offset(first, 0), 4 * pieces_per_row, stamp, knowledge)?;
                for (column, run) in runs.iter_mut().enumerate() {
                    *run = from_fn(|lane| u32::from_le_bytes(word(first + lane, column)));
                }
            }
        }
        Ok(())
    })
}

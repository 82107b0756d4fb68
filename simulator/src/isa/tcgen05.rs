//! Tensor memory: its allocation, and moves into and out of it.

use super::matrix::{Descriptor, whole_warp};
use super::memory::space;
use super::{Decoded, effect, flow};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::kernel::RegisterUse;
use crate::machine::{Address, Context, Flow, Place, RUN, Role, Signal, Space, Stamp, Wait, each_lane};
use std::array::from_fn;

pub fn tcgen05(decoder: &mut Decoder) -> Decoded {
    decoder.specific_to(100..120)?;
    decoder.ignore(&["sync", "cta_group::1", "b32", "b64"]);
    let name = decoder.modifier(Some).ok_or_else(|| decoder.unknown())?;
    match name {
        "alloc" => allocate(decoder),
        "relinquish_alloc_permit" => effect(|context| {
            context.block().tensor_memory.get_or_insert_default().relinquished = true;
            Ok(())
        }),
        "dealloc" => {
            let [address, columns] = decoder.sources()?;
            effect(move |context| {
                let (start, stamp) = (context.uniform(address)? as u32 as usize, context.now());
                let columns = start..start + context.uniform(columns)? as u32 as usize;
                let memory = context.cluster.blocks[context.warp.rank].tensor_memory.get_or_insert_default();
                memory.free(columns, stamp, &context.warp.clock)
            })
        }
        "ld" | "st" => transfer(name == "ld", decoder),
        "wait::ld" | "wait::st" => {
            let role = if name == "wait::ld" { Role::TensorLoad } else { Role::TensorStore };
            effect(move |context| {
                context.warp.tick(role);
                Ok(())
            })
        }
        "fence::before_thread_sync" | "fence::after_thread_sync" => effect(|_| Ok(())),
        "commit" => commit(decoder),
        "cp" => copy_scales(decoder),
        "mma" => super::tcgen05_mma::multiply(decoder),
        _ => Err(decoder.unknown()),
    }
}

fn allocate(decoder: &mut Decoder) -> Decoded {
    let (space, slot, columns) = (space(decoder), decoder.address()?, decoder.source()?);
    flow(move |context| {
        let columns = context.uniform(columns)? as usize;
        let Some(start) = context.block().tensor_memory.get_or_insert_default().allocate(columns)? else {
            return Ok(Flow::Blocked(Wait::TensorMemory));
        };
        context.store(context.locate(space, slot, context.first_lane())?, &(start as u32).to_le_bytes())?;
        Ok(Flow::Next)
    })
}

pub fn place(context: &Context, address: Address, lane: usize) -> Place {
    Place::from_address(context.warp.registers.address(address, lane))
}

/// The stamp of the next MMA or copy. Those of one warp run in order.
pub fn next_operation(context: &mut Context) -> Stamp {
    context.warp.tensor_operations += 1;
    context.stamp(Role::Matrix, context.warp.tensor_operations)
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
    // The register and the thread for each lane of each run that the instruction touches.
    let mut runs = std::collections::BTreeMap::<_, [(usize, usize); RUN]>::new();
    for (register, thread) in (0..count).flat_map(|register| (0..32).map(move |thread| (register, thread))) {
        let (lane, column) = layout(thread, register);
        runs.entry((lane / RUN * RUN, column + second_half * (thread / 16))).or_default()[lane % RUN] =
            (register, thread);
    }
    effect(move |context| {
        let start = own_lanes(context, address, lanes)?;
        let stamp = context.stamp(role, context.warp.clock.time_of(context.warp.agent(role)) + 1);
        let warp = &mut *context.warp;
        let memory = context.cluster.blocks[warp.rank].tensor_memory.get_or_insert_default();
        for (&(lane, column), holders) in &runs {
            let place = start.offset(lane, column);
            if loads {
                for (&(register, thread), &word) in holders.iter().zip(memory.read(place, stamp, &warp.clock)?) {
                    warp.registers.set(registers[register], thread, word.into());
                }
            } else {
                let words = holders.map(|(register, thread)| warp.registers.words(registers[register])[thread]);
                *memory.write(place, stamp, &warp.clock)? = words;
            }
        }
        warp.registers.claim(if loads { &registers } else { &[] }, stamp, true);
        Ok(())
    })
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
                (context.stamp(Role::Matrix, context.warp.tensor_operations), context.warp.clock.clone());
            clock.advance(stamp.agent, stamp.time);
            for rank in each_lane(receivers.map_or(1 << rank, |mask| context.word(mask, lane) & 0xffff)) {
                let block =
                    context.cluster.blocks.get_mut(rank).ok_or("the multicast mask does not fit the cluster")?;
                block.shared.barrier(barrier, &clock)?;
                context.touch(rank)?;
                context.cluster.signals.push(Signal { stamp, rank, barrier, clock: clock.clone(), pieces: None });
            }
        }
        context.warp.tick(Role::Thread);
        Ok(())
    })
}

/// `tcgen05.cp.32x128b.warpx4`: 32 rows of 16 bytes, to each quarter of the lanes.
fn copy_scales(decoder: &mut Decoder) -> Decoded {
    decoder.choice(&["32x128b"])?;
    decoder.choice(&["warpx4"])?;
    let (address, descriptor) = (decoder.address()?, decoder.source()?);
    effect(move |context| {
        for lane in each_lane(context.lanes) {
            let (start, stamp) = (place(context, address, lane), next_operation(context));
            let descriptor = Descriptor::decode(context.warp.registers.get(descriptor, lane), 1)?;
            let (block, clock) = (&mut context.cluster.blocks[context.warp.rank], &context.warp.clock);
            let mut rows = [[[0; 4]; 4]; 32];
            for (index, row) in (0..).zip(&mut rows) {
                row.as_flattened_mut().copy_from_slice(block.shared.read(
                    descriptor.k_major(index, 0),
                    16,
                    stamp,
                    clock,
                )?);
            }
            let memory = block.tensor_memory.get_or_insert_default();
            for (first, column) in (0..128).step_by(RUN).flat_map(|first| (0..4).map(move |column| (first, column))) {
                let words = from_fn(|lane| u32::from_le_bytes(rows[(first + lane) % 32][column]));
                *memory.write(start.offset(first, column), stamp, clock)? = words;
            }
        }
        Ok(())
    })
}

//! mbarriers. A wait blocks until it is true, so the loop around it runs once.

use super::memory::{ORDERINGS, SCOPES, space};
use super::{Decoded, effect, flow};
use crate::decoder::Decoder;
use crate::error::ensure;
use crate::machine::{Agent, Flow, Role, Space, Wait, each_lane};
use crate::ptx::Operand;

pub fn mbarrier(decoder: &mut Decoder) -> Decoded {
    let name = decoder.choice(&["init", "inval", "arrive", "expect_tx", "try_wait", "test_wait"])?;
    decoder.since(if matches!(name, "expect_tx" | "try_wait") { 90 } else { 80 })?;
    decoder.ignore(ORDERINGS);
    decoder.ignore(SCOPES);
    decoder.ignore(&["b64"]);
    let space = space(decoder);
    ensure!(
        space != Space::Cluster || matches!(name, "arrive" | "expect_tx"),
        "a peer's mbarrier can only be signalled"
    );
    match name {
        "init" => init(space, decoder),
        "inval" => {
            let address = decoder.address()?;
            effect(move |context| {
                let (rank, offset) = context.locate_shared(space, address, context.first_lane())?;
                context.cluster.blocks[rank].shared.invalidate_barrier(offset, context.lanes, &context.warp.knowledge)
            })
        }
        "arrive" | "expect_tx" => signal(name == "arrive", space, decoder),
        _ => wait(space, decoder),
    }
}

fn init(space: Space, decoder: &mut Decoder) -> Decoded {
    let (address, count) = (decoder.address()?, decoder.source()?);
    effect(move |context| {
        for lane in each_lane(context.lanes) {
            let (rank, offset) = context.locate_shared(space, address, lane)?;
            let (count, stamp) = (context.word(count, lane), context.now(1 << lane));
            let copies = Agent { index: context.cluster.agents, role: Role::BulkLoad };
            context.cluster.agents += 1;
            context.cluster.blocks[rank].shared.init_barrier(offset, count, copies, stamp, &context.warp.knowledge)?;
        }
        Ok(())
    })
}

/// `arrive`, `expect_tx`, or both at once.
fn signal(arrives: bool, space: Space, decoder: &mut Decoder) -> Decoded {
    let expects = !arrives || decoder.flag("expect_tx");
    decoder.since(if expects { 90 } else { 80 })?;
    let has_state = !matches!(decoder.peek(), Some(Operand::Address { .. }));
    let state = has_state.then(|| decoder.destination()).transpose()?;
    let (address, amount) = (decoder.address()?, decoder.optional_source()?);
    ensure!(!expects || amount.is_some(), "expect_tx needs a byte count");
    effect(move |context| {
        let mut unreleased = context.lanes;
        for lane in each_lane(context.lanes) {
            let (rank, offset) = context.locate_shared(space, address, lane)?;
            let alike = unreleased & context.warp.registers.lanes_like(address.base, lane);
            unreleased &= !alike;
            let amount = amount.map_or(1, |amount| context.word(amount, lane));
            if alike != 0 {
                context.touch(rank, alike)?;
            }
            if rank != context.warp.rank {
                context.signalled(rank, offset, lane)?;
            }
            let barrier = context.cluster.blocks[rank].shared.barrier(offset, 1 << lane, &context.warp.knowledge)?;
            state.into_iter().for_each(|state| context.warp.registers.set(state, lane, barrier.phase.into()));
            if expects {
                barrier.expect(amount.into())?;
            }
            if arrives && alike != 0 {
                context.warp.knowledge.release(alike, &mut barrier.arrived);
            }
            if arrives {
                barrier.arrive(if expects { 1 } else { amount })?;
            }
        }
        Ok(())
    })
}

fn wait(space: Space, decoder: &mut Decoder) -> Decoded {
    // The state that an arrival returns is its phase, so both forms look at the low bit.
    decoder.ignore(&["parity"]);
    let (done, address, phase) = (decoder.destination()?, decoder.address()?, decoder.source()?);
    decoder.optional_source()?;
    flow(move |context| {
        let (mut waiting, mut passed, mut last_offset) = (context.lanes, 0, 0);
        while waiting != 0 {
            let (lane, registers) = (waiting.trailing_zeros() as usize, &context.warp.registers);
            let alike = waiting & registers.lanes_like(address.base, lane) & registers.lanes_like(phase, lane);
            let parity = context.word(phase, lane) & 1;
            let (rank, offset) = context.locate_shared(space, address, lane)?;
            ensure!(rank == context.warp.rank, "a peer's mbarrier can only be signalled");
            let barrier = context.cluster.blocks[rank].shared.barrier(offset, alike, &context.warp.knowledge)?;
            if barrier.phase & 1 != parity {
                context.warp.knowledge.acquire(alike, &barrier.released);
                passed |= alike;
            }
            (waiting, last_offset) = (waiting & !alike, offset);
        }
        context.warp.registers.set_words(done, passed, &[1; 32]);
        Ok(if passed == 0 { Flow::Blocked(Wait::Mbarrier(last_offset)) } else { Flow::Pass(passed) })
    })
}

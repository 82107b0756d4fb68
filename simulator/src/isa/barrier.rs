//! Barriers of a warp, a block and a cluster, and fences.

use super::control::together;
use super::memory::{ORDERINGS, SCOPES, space};
use super::{Decoded, effect, flow};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{Context, Flow, Register, Space, Wait, each_lane};

pub fn barrier(is_short_form: bool, decoder: &mut Decoder) -> Decoded {
    if is_short_form && decoder.flag("warp") {
        return together(decoder, |context, members| {
            let mut left = context.lanes;
            while left != 0 {
                let crew = members[left.trailing_zeros() as usize];
                context.warp.knowledge.meet(crew);
                left &= !crew;
            }
            Ok(())
        });
    }
    if decoder.flag("cluster") {
        return cluster_barrier(decoder);
    }
    decoder.ignore(&["cta"]);
    decoder.traits.aligned = true;
    let waits = decoder.choice(&["sync", "arrive"])? == "sync";
    let (id, threads) = (decoder.source()?, decoder.optional_source()?);
    ensure!(waits || threads.is_some(), "an arrival needs a thread count");
    flow(move |context| {
        let id = context.uniform(id)? as usize;
        ensure!(id < 16, "there is no barrier {id}: a block has 16");
        if !context.warp.at_named_barrier {
            arrive(context, id, threads, waits)?;
        }
        let warp = context.warp.index;
        if waits && let Some(clock) = context.block().releases[warp].take() {
            context.warp.knowledge.acquire(context.lanes, &clock);
            context.warp.at_named_barrier = false;
        }
        Ok(if context.warp.at_named_barrier { Flow::Blocked(Wait::NamedBarrier(id)) } else { Flow::Next })
    })
}

fn arrive(context: &mut Context, id: usize, threads: Option<Register>, waits: bool) -> Result<(), Fault> {
    let threads = threads.map(|threads| context.uniform(threads)).transpose()?;
    ensure!(
        threads.is_none_or(|count| count > 0 && count.is_multiple_of(32)),
        "a barrier counts threads in whole warps"
    );
    let (expected, block) = (threads.map(|count| (count / 32) as u32), &mut context.cluster.blocks[context.warp.rank]);
    let (all, barrier) = (block.live_warps, &mut block.named_barriers[id]);
    ensure!(
        barrier.arrived == 0 || barrier.expected.unwrap_or(all) == expected.unwrap_or(all),
        "warps meet at barrier {id} with different thread counts"
    );
    barrier.expected = expected;
    barrier.arrived += 1;
    context.warp.knowledge.release(context.lanes, &mut barrier.clock);
    barrier.waiting.extend(waits.then_some(context.warp.index));
    block.settle_barrier(id);
    context.warp.at_named_barrier = waits;
    // The other warps' chance to move on is progress, even if this one now waits.
    context.has_signalled = true;
    Ok(())
}

fn cluster_barrier(decoder: &mut Decoder) -> Decoded {
    decoder.since(90)?;
    decoder.ignore(ORDERINGS);
    if decoder.choice(&["arrive", "wait"])? == "arrive" {
        return effect(|context| {
            let barrier = &mut context.cluster.barrier;
            for lane in each_lane(context.lanes) {
                let earlier = context.warp.cluster_arrivals[lane].replace(barrier.generation);
                ensure!(earlier.is_none(), "a thread arrives at the cluster barrier twice with no wait between");
            }
            barrier.arrived += context.lanes.count_ones();
            context.warp.knowledge.release(context.lanes, &mut barrier.clock);
            barrier.settle();
            Ok(())
        });
    }
    flow(|context| {
        let (barrier, arrivals) = (&context.cluster.barrier, &mut context.warp.cluster_arrivals);
        if each_lane(context.lanes).any(|lane| arrivals[lane].is_none_or(|arrival| arrival == barrier.generation)) {
            return Ok(Flow::Blocked(Wait::ClusterBarrier));
        }
        each_lane(context.lanes).for_each(|lane| arrivals[lane] = None);
        context.warp.knowledge.acquire(context.lanes, &barrier.released);
        Ok(Flow::Next)
    })
}

pub fn fence(decoder: &mut Decoder) -> Decoded {
    let is_proxy_fence = decoder.flag("proxy") && decoder.flag("async");
    let follows_init = decoder.flag("mbarrier_init");
    decoder.since(if is_proxy_fence || follows_init { 90 } else { 0 })?;
    decoder.ignore(ORDERINGS);
    decoder.ignore(SCOPES);
    decoder.ignore(&["gl"]);
    let covers_shared = is_proxy_fence && space(decoder) != Space::Global;
    effect(move |context| {
        let (lanes, (shared, knowledge)) = (context.lanes, context.shared(context.warp.rank));
        if covers_shared || follows_init {
            shared.fence_barriers(lanes, knowledge);
        }
        if covers_shared {
            knowledge.fence_proxy(lanes);
        }
        Ok(())
    })
}

//! What the warps of a block, and the blocks of a cluster, have in common.

use super::clock::{Clock, Stamp};
use super::knowledge::Knowledge;
use super::registers::ALL_LANES;
use super::shared::SharedMemory;
use super::tensor_memory::TensorMemory;
use crate::error::{Fault, ensure};

pub struct Block {
    pub id: [u32; 3],
    pub shared: SharedMemory,
    pub tensor_memory: Option<Box<TensorMemory>>,
    pub named_barriers: [NamedBarrier; 16],
    /// For each warp that a named barrier has let go, what it learns there.
    pub releases: Vec<Option<Clock>>,
    /// How many wgmma groups each warp has committed.
    pub matrix_groups: Vec<u32>,
    /// Registers per lane that `setmaxnreg.dec` has given up.
    pub spare_registers: u32,
    pub live_warps: u32,
    /// The latest use of its shared memory by each agent that could outlast the block.
    obligations: Vec<Stamp>,
    /// What its warps had seen when they exited.
    last_seen: Clock,
}

#[derive(Default)]
pub struct NamedBarrier {
    /// Warps expected, or none for all that have not exited.
    pub expected: Option<u32>,
    pub arrived: u32,
    pub waiting: Vec<usize>,
    pub clock: Clock,
}

impl Block {
    pub fn new(id: [u32; 3], warps: usize, shared_end: u32) -> Block {
        Block {
            id,
            shared: SharedMemory::new(shared_end),
            tensor_memory: None,
            named_barriers: Default::default(),
            releases: vec![None; warps],
            matrix_groups: vec![0; warps],
            spare_registers: 0,
            live_warps: warps as u32,
            obligations: Vec::new(),
            last_seen: Clock::default(),
        }
    }

    /// Lets the waiting warps go if all have arrived.
    pub fn settle_barrier(&mut self, id: usize) {
        let barrier = &mut self.named_barriers[id];
        if barrier.arrived >= barrier.expected.unwrap_or(self.live_warps) {
            let barrier = std::mem::take(barrier);
            barrier.waiting.iter().for_each(|&warp| self.releases[warp] = Some(barrier.clock.clone()));
        }
    }

    /// Notes an event that the block must outlive.
    pub fn must_outlive(&mut self, stamp: Stamp) -> Result<(), Fault> {
        ensure!(self.live_warps > 0, "block {:?} has exited, but {stamp} still touches its shared memory", self.id);
        self.obligations.retain(|old| (old.agent, old.lanes) != (stamp.agent, stamp.lanes));
        self.obligations.push(stamp);
        Ok(())
    }

    pub fn retire_warp(&mut self, knowledge: &mut Knowledge) -> Result<(), Fault> {
        self.live_warps -= 1;
        knowledge.release(ALL_LANES, &mut self.last_seen);
        (0..self.named_barriers.len()).for_each(|id| self.settle_barrier(id));
        if self.live_warps > 0 {
            return Ok(());
        }
        if let Some(stamp) = self.obligations.iter().find(|stamp| !self.last_seen.seen.contain(**stamp)) {
            return Err(format!("the block exits while {stamp} may still touch its shared memory"));
        }
        let leaks = self.tensor_memory.as_ref().is_some_and(|memory| memory.is_in_use());
        ensure!(!leaks, "the block exits without deallocating its tensor memory");
        Ok(())
    }
}

/// `barrier.cluster`, which counts the threads that have not exited.
#[derive(Default)]
pub struct ClusterBarrier {
    pub live_threads: u32,
    pub arrived: u32,
    pub generation: u32,
    pub clock: Clock,
    pub released: Clock,
}

impl ClusterBarrier {
    pub fn settle(&mut self) {
        if self.arrived > 0 && self.arrived >= self.live_threads {
            self.arrived = 0;
            self.generation += 1;
            self.released.join(&self.clock);
        }
    }
}

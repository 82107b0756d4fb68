//! A warp: its registers, and the paths that its lanes have taken.

use super::knowledge::Knowledge;
use super::registers::{Lanes, Registers, each_lane};

/// What an instruction does to the lanes that ran it.
pub enum Flow {
    Next,
    Jump(usize),
    /// These lanes go to that instruction, and the others try this one again.
    Send(Lanes, usize),
    /// These lanes go on, and the others try this instruction again.
    Pass(Lanes),
    /// Nothing can happen until another warp or a copy has moved.
    Blocked(Wait),
    Exit,
}

#[derive(Clone, Copy)]
pub enum Wait {
    /// For other lanes of the same warp to reach this instruction.
    Lanes(Lanes),
    NamedBarrier(usize),
    /// At this shared offset.
    Mbarrier(u32),
    ClusterBarrier,
    Warpgroup,
    Registers(u32),
    TensorMemory,
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
pub struct Path {
    pub next: usize,
    pub lanes: Lanes,
    pub wait: Option<Wait>,
}

/// How many groups of asynchronous copies each lane has committed.
#[derive(Default)]
pub struct Groups([u32; 32]);

impl Groups {
    /// The number of the group that a copy joins now.
    pub fn open(&self, lane: usize) -> u32 {
        self.0[lane] + 1
    }

    pub fn commit(&mut self, lanes: Lanes) {
        each_lane(lanes).for_each(|lane| self.0[lane] += 1);
    }

    /// The latest group that is complete once at most `pending` are not.
    pub fn completed(&self, lane: usize, pending: u32) -> u32 {
        self.0[lane].saturating_sub(pending)
    }
}

/// A row of a bulk store that global memory does not show yet.
pub struct PendingRow {
    pub lane: usize,
    pub group: u32,
    pub address: u64,
    pub data: Vec<u8>,
}

pub struct Warp {
    /// Its block's rank in the cluster.
    pub rank: usize,
    /// Its index in the block.
    pub index: usize,
    pub index_in_cluster: usize,
    pub registers: Registers,
    /// No two are at the same instruction, and none is left once the warp has exited.
    pub paths: Vec<Path>,
    pub live: Lanes,
    /// Those that may be running beside the launch before, having not yet waited for it.
    pub early_lanes: Lanes,
    pub knowledge: Knowledge,
    pub copy_groups: Groups,
    pub bulk_groups: Groups,
    pub pending_rows: Vec<PendingRow>,
    /// How many tcgen05 MMAs and copies it has issued.
    pub tensor_operations: u32,
    pub at_named_barrier: bool,
    /// For each lane between its arrival and its wait, the generation of the cluster barrier that it arrived in.
    pub cluster_arrivals: [Option<u32>; 32],
    /// Its registers per thread, if the entry fixes their number.
    pub register_budget: Option<u32>,
}

impl Warp {
    /// The earliest path that can run. Favouring it lets lanes that skipped ahead be caught up with.
    #[inline]
    pub fn runnable(&self) -> Option<usize> {
        let ready = self.paths.iter().enumerate().filter(|(_, path)| path.wait.is_none());
        ready.min_by_key(|(_, path)| path.next).map(|(index, _)| index)
    }

    /// Puts lanes at an instruction, together with any that are there.
    #[inline]
    pub fn place(&mut self, lanes: Lanes, next: usize) {
        if lanes == 0 {
            return;
        }
        match self.paths.iter_mut().find(|path| path.next == next) {
            Some(path) => *path = Path { next, lanes: path.lanes | lanes, wait: None },
            None => self.paths.push(Path { next, lanes, wait: None }),
        }
    }
}

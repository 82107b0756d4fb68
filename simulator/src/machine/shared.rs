//! A block's shared memory and the mbarriers in it.

use super::clock::{Agent, Clock, Role, Stamp};
use super::knowledge::Knowledge;
use super::registers::{ALL_LANES, Lanes};
use super::shadow::{Access, Fence, Hazard, Parts, Shadow, Use};
use crate::error::{Fault, ensure};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The system keeps the first KiB of a block's window.
pub const SHARED_START: u32 = 1024;
/// A shared address has its block's rank in the cluster above these bits.
pub const RANK_SHIFT: u32 = 24;
const MOST_COUNT: i64 = (1 << 20) - 1;

pub struct SharedMemory {
    bytes: Vec<u8>,
    shadow: Shadow,
    barriers: FxHashMap<u32, Mbarrier>,
}

impl SharedMemory {
    pub fn new(end: u32) -> SharedMemory {
        let shadow = Shadow::new(end.div_ceil(16) as usize);
        SharedMemory { bytes: vec![0xff; end as usize], shadow, barriers: FxHashMap::default() }
    }

    /// Reads an aligned piece of at most 16 bytes.
    #[inline]
    pub fn read(&mut self, offset: u32, length: usize, stamp: Stamp, knowledge: &Knowledge) -> Result<&[u8], Fault> {
        let (cell, parts) = self.locate(offset, length)?;
        self.shadow.touch(cell, parts, &reading(stamp, knowledge)).map_err(|hazard| describe(cell, parts, hazard))?;
        Ok(&self.bytes[offset as usize..][..length])
    }

    /// Reads aligned pieces of 16 bytes.
    pub fn read_pieces<'a>(
        &'a mut self,
        offsets: &'a [u32],
        stamp: Stamp,
        knowledge: &Knowledge,
    ) -> Result<impl Iterator<Item = &'a [u8; 16]> + use<'a>, Fault> {
        offsets.iter().try_for_each(|&offset| self.check_piece(offset))?;
        let cells = offsets.iter().map(|&offset| offset as usize / 16);
        self.shadow.touch_all(cells.clone(), &reading(stamp, knowledge)).map_err(describe_cell)?;
        let pieces = self.bytes.as_chunks().0;
        Ok(cells.map(move |cell| &pieces[cell]))
    }

    /// Writes an aligned piece of at most 16 bytes.
    #[inline]
    pub fn write(&mut self, offset: u32, data: &[u8], stamp: Stamp, knowledge: &Knowledge) -> Result<(), Fault> {
        let (cell, parts) = self.locate(offset, data.len())?;
        let bytes = &mut self.bytes[offset as usize..][..data.len()];
        let kind = if stamp.agent.role == Role::Thread && bytes == data { Use::Rewrite } else { Use::Write };
        bytes.copy_from_slice(data);
        let access = Access { kind, stamp, knowledge, fence: None };
        self.shadow.touch(cell, parts, &access).map_err(|hazard| describe(cell, parts, hazard))
    }

    /// Gives the memory to a bulk copy, for it to fill. If `strict`, ordinary accesses must be a proxy fence away.
    pub fn start_copy(
        &mut self,
        bytes: Range<u32>,
        stamp: Stamp,
        knowledge: &Knowledge,
        strict: bool,
    ) -> Result<&mut [[u8; 16]], Fault> {
        bytes.clone().step_by(16).try_for_each(|offset| self.check_piece(offset))?;
        let access = Access { kind: Use::Write, stamp, knowledge, fence: strict.then_some(Fence::Proxy) };
        self.shadow.touch_all(cells(&bytes), &access).map_err(describe_cell)?;
        Ok(&mut self.bytes.as_chunks_mut().0[cells(&bytes)])
    }

    pub fn finish_copy(&mut self, bytes: Range<u32>, stamp: Stamp) {
        self.shadow.finish(cells(&bytes), stamp);
    }

    pub fn check_piece(&self, offset: u32) -> Result<(), Fault> {
        self.locate(offset, 16).map(drop)
    }

    #[inline]
    fn locate(&self, offset: u32, length: usize) -> Result<(usize, Parts), Fault> {
        let start = offset as usize;
        ensure!(
            offset >= SHARED_START && start + length <= self.bytes.len(),
            "out of bounds: {length} bytes at offset {} of {} bytes of shared memory",
            from_start(offset),
            self.bytes.len() - SHARED_START as usize
        );
        ensure!(start & (length - 1) == 0, "misaligned: {length} bytes at shared offset {}", from_start(offset));
        Ok((start / 16, (((1u32 << length) - 1) << (start % 16)) as Parts))
    }

    pub fn init_barrier(
        &mut self,
        offset: u32,
        count: u32,
        copies: Agent,
        stamp: Stamp,
        knowledge: &Knowledge,
    ) -> Result<(), Fault> {
        ensure!((1..=MOST_COUNT).contains(&count.into()), "an mbarrier cannot expect {count} arrivals");
        let (cell, parts) = self.locate(offset, 8)?;
        let (arrived, released, fenced) = Default::default();
        let barrier =
            Mbarrier { count, pending: count, bytes: 0, phase: 0, copies, created: stamp, fenced, arrived, released };
        if self.barriers.insert(offset, barrier).is_some() {
            self.shadow.forget(cell, parts);
        }
        let access = Access { kind: Use::Barrier, stamp, knowledge, fence: None };
        self.shadow.touch(cell, parts, &access).map_err(|hazard| describe(cell, parts, hazard))
    }

    /// Shows the mbarriers that these lanes know of to the copy engine, the matrix unit and other blocks.
    pub fn fence_barriers(&mut self, lanes: Lanes, knowledge: &Knowledge) {
        for barrier in self.barriers.values_mut().filter(|barrier| !barrier.fenced) {
            let created = barrier.created;
            barrier.fenced = super::each_lane(lanes).any(|lane| knowledge.has_seen(created, 1 << lane));
        }
    }

    pub fn invalidate_barrier(&mut self, offset: u32, lanes: Lanes, knowledge: &Knowledge) -> Result<(), Fault> {
        self.barrier(offset, lanes, knowledge)?;
        let (cell, parts) = self.locate(offset, 8)?;
        self.barriers.remove(&offset);
        self.shadow.forget(cell, parts);
        Ok(())
    }

    pub fn barrier(&mut self, offset: u32, lanes: Lanes, knowledge: &Knowledge) -> Result<&mut Mbarrier, Fault> {
        self.locate(offset, 8)?;
        let barrier = self.barriers.get_mut(&offset);
        let barrier =
            barrier.ok_or_else(|| format!("no mbarrier is initialised at shared offset {}", from_start(offset)))?;
        ensure!(
            knowledge.has_seen(barrier.created, lanes),
            "the mbarrier at shared offset {} is initialised by {}, and no barrier puts that first: a race",
            from_start(offset),
            barrier.created
        );
        Ok(barrier)
    }

    /// The mbarrier whose agent is `copies`, unless it has been invalidated.
    pub fn live_barrier(&mut self, offset: u32, copies: Agent) -> Option<&mut Mbarrier> {
        self.barriers.get_mut(&offset).filter(|barrier| barrier.copies == copies)
    }

    pub fn describe_barrier(&self, offset: u32) -> String {
        let state = self.barriers.get(&offset).map(|Mbarrier { phase, pending, count, bytes, .. }| {
            format!(", whose phase {phase} lacks {pending} of {count} arrivals and {bytes} bytes")
        });
        format!("the mbarrier at shared offset {}{}", from_start(offset), state.unwrap_or_default())
    }
}

fn from_start(offset: u32) -> i64 {
    i64::from(offset) - i64::from(SHARED_START)
}

fn cells(bytes: &Range<u32>) -> Range<usize> {
    bytes.start as usize / 16..bytes.end as usize / 16
}

fn reading(stamp: Stamp, knowledge: &Knowledge) -> Access<'_> {
    Access { kind: Use::Read, stamp, knowledge, fence: (stamp.agent.role != Role::Thread).then_some(Fence::Proxy) }
}

#[cold]
fn describe(cell: usize, parts: Parts, hazard: Hazard) -> Fault {
    format!("shared memory at offset {} {hazard}", from_start(16 * cell as u32 + parts.trailing_zeros()))
}

fn describe_cell((cell, hazard): (usize, Hazard)) -> Fault {
    describe(cell, Parts::MAX, hazard)
}

pub struct Mbarrier {
    count: u32,
    pending: u32,
    /// Bytes expected less bytes landed.
    bytes: i64,
    /// How many phases have ended.
    pub phase: u32,
    /// Stands for the bulk copies that signal it.
    pub copies: Agent,
    created: Stamp,
    /// Whether a fence has followed its initialisation.
    fenced: bool,
    /// What the arrivals so far have released.
    pub arrived: Clock,
    /// What a wait learns when it passes.
    pub released: Clock,
}

impl Mbarrier {
    /// For signals that come from anything but a thread of its own block.
    pub fn check_fenced(&self) -> Result<(), Fault> {
        ensure!(self.fenced, "no fence.mbarrier_init follows {}, which initialised the mbarrier", self.created);
        Ok(())
    }

    pub fn arrive(&mut self, count: u32) -> Result<(), Fault> {
        ensure!(count <= self.pending, "more arrivals than the {} that a phase of the mbarrier expects", self.count);
        self.pending -= count;
        self.settle();
        Ok(())
    }

    /// Expects bytes, or with a negative number counts those that landed.
    pub fn expect(&mut self, bytes: i64) -> Result<(), Fault> {
        self.bytes += bytes;
        ensure!(self.bytes.abs() <= MOST_COUNT, "an mbarrier cannot count {} bytes", self.bytes);
        self.settle();
        Ok(())
    }

    fn settle(&mut self) {
        if self.pending == 0 && self.bytes == 0 {
            self.phase += 1;
            self.pending = self.count;
            self.released.join(&self.arrived);
            self.released.seen.add(self.copies, ALL_LANES, self.phase);
        }
    }
}

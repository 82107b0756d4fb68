//! A block's shared memory and the mbarriers in it.

use super::clock::{Agent, Clock, Role, Stamp};
use super::shadow::{Hazard, Parts, Shadow, Use};
use crate::error::{Fault, ensure};
use rustc_hash::FxHashMap;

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
    pub fn read(&mut self, offset: u32, length: usize, stamp: Stamp, clock: &Clock) -> Result<&[u8], Fault> {
        let (cell, parts) = self.locate(offset, length)?;
        let needs_fence = stamp.agent.role != Role::Thread;
        self.shadow.read(cell, parts, stamp, clock, needs_fence).map_err(|hazard| describe(offset, hazard))?;
        Ok(&self.bytes[offset as usize..][..length])
    }

    /// Writes an aligned piece of at most 16 bytes.
    #[inline]
    pub fn write(&mut self, offset: u32, data: &[u8], stamp: Stamp, clock: &Clock) -> Result<(), Fault> {
        let (cell, parts) = self.locate(offset, data.len())?;
        let bytes = &mut self.bytes[offset as usize..][..data.len()];
        let kind = if stamp.agent.role == Role::Thread && bytes == data { Use::Rewrite } else { Use::Write };
        bytes.copy_from_slice(data);
        self.shadow.write(cell, parts, kind, stamp, clock).map_err(|hazard| describe(offset, hazard))
    }

    /// Ends the bulk copy that was writing a piece of 16 bytes.
    pub fn finish_copy(&mut self, offset: u32, stamp: Stamp) {
        self.shadow.finish(offset as usize / 16, stamp);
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
        clock: &Clock,
    ) -> Result<(), Fault> {
        ensure!((1..=MOST_COUNT).contains(&count.into()), "an mbarrier cannot expect {count} arrivals");
        let (cell, parts) = self.locate(offset, 8)?;
        let (arrived, released) = Default::default();
        let barrier = Mbarrier { count, pending: count, bytes: 0, phase: 0, copies, created: stamp, arrived, released };
        if self.barriers.insert(offset, barrier).is_some() {
            self.shadow.forget(cell, parts);
        }
        self.shadow.write(cell, parts, Use::Barrier, stamp, clock).map_err(|hazard| describe(offset, hazard))
    }

    pub fn invalidate_barrier(&mut self, offset: u32, clock: &Clock) -> Result<(), Fault> {
        self.barrier(offset, clock)?;
        let (cell, parts) = self.locate(offset, 8)?;
        self.barriers.remove(&offset);
        self.shadow.forget(cell, parts);
        Ok(())
    }

    pub fn barrier(&mut self, offset: u32, clock: &Clock) -> Result<&mut Mbarrier, Fault> {
        self.locate(offset, 8)?;
        let barrier = self.barriers.get_mut(&offset);
        let barrier =
            barrier.ok_or_else(|| format!("no mbarrier is initialised at shared offset {}", from_start(offset)))?;
        ensure!(
            clock.has_seen(barrier.created),
            "the mbarrier at shared offset {} is initialised by {}, and no barrier puts that first: a race",
            from_start(offset),
            barrier.created
        );
        Ok(barrier)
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

#[cold]
fn describe(offset: u32, hazard: Hazard) -> Fault {
    format!("shared memory at offset {} {hazard}", from_start(offset))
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
    arrived: Clock,
    /// What a wait learns when it passes.
    pub released: Clock,
}

impl Mbarrier {
    pub fn arrive(&mut self, count: u32, clock: &Clock) -> Result<(), Fault> {
        ensure!(count <= self.pending, "more arrivals than the {} that a phase of the mbarrier expects", self.count);
        self.pending -= count;
        self.arrived.join(clock);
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
            self.released.advance(self.copies, self.phase);
        }
    }
}

//! The last write to each part of an on-chip memory and the reads since, against which a new access is checked.

use super::clock::{Clock, Role, Stamp, UNFINISHED};
use std::fmt;

/// A cell has 16 parts: bytes of shared memory, or lanes of a column of tensor memory.
pub type Parts = u16;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
    /// A store of the value that is there already, as when several warps hold copies of one element.
    Rewrite,
    /// The word is a live mbarrier.
    Barrier,
}

#[derive(Clone, Copy)]
pub struct Record {
    stamp: Stamp,
    parts: Parts,
    kind: Use,
}

pub enum Hazard {
    Uninitialised,
    Unordered(Record),
    Unfenced(Stamp),
}

impl fmt::Display for Hazard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Hazard::Uninitialised => write!(formatter, "is uninitialised"),
            Hazard::Unfenced(stamp) => write!(formatter, "was written by {stamp} with no fence.proxy.async since"),
            Hazard::Unordered(Record { stamp, kind: Use::Barrier, .. }) => {
                write!(formatter, "holds a live mbarrier, set up by {stamp}")
            }
            Hazard::Unordered(Record { stamp, kind, .. }) => {
                let verb = if kind == Use::Read { "read" } else { "written" };
                write!(formatter, "is {verb} by {stamp}, and no wait or barrier puts that first: a race")
            }
        }
    }
}

pub struct Shadow {
    cells: Vec<Vec<Record>>,
}

impl Shadow {
    pub fn new(cells: usize) -> Shadow {
        Shadow { cells: vec![Vec::new(); cells] }
    }

    /// Checks a read. With `needs_fence`, ordinary writes reach it only through a proxy fence.
    #[inline]
    pub fn read(
        &mut self,
        cell: usize,
        parts: Parts,
        stamp: Stamp,
        clock: &Clock,
        needs_fence: bool,
    ) -> Result<(), Hazard> {
        let records = &mut self.cells[cell];
        let mut written = 0;
        for record in records.iter().filter(|record| record.kind != Use::Read && record.parts & parts != 0) {
            if !precedes(record, stamp, clock) {
                return Err(Hazard::Unordered(*record));
            }
            if needs_fence
                && matches!(record.stamp.agent.role, Role::Thread | Role::Copy)
                && !clock.has_fenced(record.stamp)
            {
                return Err(Hazard::Unfenced(record.stamp));
            }
            written |= record.parts;
        }
        if parts & !written != 0 {
            return Err(Hazard::Uninitialised);
        }
        replace(records, Record { stamp, parts, kind: Use::Read }, |old| {
            old.kind == Use::Read && old.stamp.agent == stamp.agent
        });
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, cell: usize, parts: Parts, kind: Use, stamp: Stamp, clock: &Clock) -> Result<(), Hazard> {
        let records = &mut self.cells[cell];
        for record in records.iter().filter(|record| record.parts & parts != 0) {
            let harmless = kind == Use::Rewrite && record.kind == Use::Write && record.stamp.agent.role == Role::Thread;
            if !harmless && !precedes(record, stamp, clock) {
                return Err(Hazard::Unordered(*record));
            }
        }
        replace(records, Record { stamp, parts, kind: if kind == Use::Rewrite { Use::Write } else { kind } }, |_| true);
        Ok(())
    }

    /// Gives the unfinished write of a cell the time at which it ended.
    pub fn finish(&mut self, cell: usize, stamp: Stamp) {
        let unfinished = |record: &&mut Record| record.stamp.agent == stamp.agent && record.stamp.time == UNFINISHED;
        self.cells[cell].iter_mut().filter(unfinished).for_each(|record| record.stamp.time = stamp.time);
    }

    /// Makes parts uninitialised again.
    pub fn forget(&mut self, cell: usize, parts: Parts) {
        self.cells[cell].iter_mut().for_each(|record| record.parts &= !parts);
    }
}

#[inline]
fn precedes(record: &Record, stamp: Stamp, clock: &Clock) -> bool {
    let old = record.stamp;
    // One thread's MMAs run in the order of issue, and lanes of one group may copy to the same place.
    let same_queue = || old.agent == stamp.agent && (old.agent.role == Role::Matrix || old.time == stamp.time);
    record.kind != Use::Barrier && old.time != UNFINISHED && (clock.has_seen(old) || same_queue())
}

/// Adds a record, taking its parts away from those that it supersedes.
#[inline]
fn replace(records: &mut Vec<Record>, mut new: Record, supersedes: impl Fn(&Record) -> bool) {
    let mut index = 0;
    while let Some(old) = records.get_mut(index) {
        let event = |record: &Record| (record.kind, record.stamp.agent, record.stamp.time, record.stamp.line);
        if event(old) == event(&new) {
            new.parts |= old.parts;
            old.parts = 0;
        } else if supersedes(old) {
            old.parts &= !new.parts;
        }
        if old.parts == 0 {
            records.swap_remove(index);
        } else {
            index += 1;
        }
    }
    records.push(new);
}

//! The last write to each part of an on-chip memory and the reads since, against which a new access is checked.

use super::clock::{Role, Stamp, UNFINISHED};
use super::knowledge::Knowledge;
use std::fmt;
use std::rc::Rc;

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

/// What must come between two accesses besides a wait or a barrier.
#[derive(Clone, Copy)]
pub enum Fence {
    /// After an ordinary access to shared memory.
    Proxy,
    /// After another warp's access to tensor memory, or an MMA.
    AfterThreadSync,
}

#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub kind: Use,
    pub stamp: Stamp,
    pub knowledge: &'a Knowledge,
    pub fence: Option<Fence>,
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
    Unfenced(Record, Fence),
}

impl fmt::Display for Hazard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Hazard::Uninitialised => write!(formatter, "is uninitialised"),
            Hazard::Unordered(Record { stamp, kind: Use::Barrier, .. }) => {
                write!(formatter, "holds a live mbarrier, set up by {stamp}")
            }
            Hazard::Unordered(record) => {
                write!(formatter, "is {record}, and no wait or barrier puts that first: a race")
            }
            Hazard::Unfenced(record, Fence::Proxy) => write!(formatter, "was {record} with no fence.proxy.async since"),
            Hazard::Unfenced(record, Fence::AfterThreadSync) => {
                write!(formatter, "was {record} with no tcgen05.fence::after_thread_sync since")
            }
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} by {}", if self.kind == Use::Read { "read" } else { "written" }, self.stamp)
    }
}

/// Cells that the same instructions have touched share their records, so that a tile is checked as fast as one cell.
type History = Rc<Vec<Record>>;

pub struct Shadow {
    cells: Vec<Option<History>>,
}

impl Shadow {
    pub fn new(cells: usize) -> Shadow {
        Shadow { cells: vec![None; cells] }
    }

    #[inline]
    pub fn touch(&mut self, cell: usize, parts: Parts, access: &Access) -> Result<(), Hazard> {
        let records = Rc::make_mut(self.cells[cell].get_or_insert_default());
        access.check(records, parts)?;
        access.note(records, parts);
        Ok(())
    }

    /// Touches whole cells. An error names the cell.
    pub fn touch_all(&mut self, cells: impl Iterator<Item = usize>, access: &Access) -> Result<(), (usize, Hazard)> {
        let written = (access.kind != Use::Read).then(|| Rc::new(vec![access.record(Parts::MAX)]));
        let mut last: Option<(History, History)> = None;
        for cell in cells {
            let Some(history) = &mut self.cells[cell] else {
                self.cells[cell] = Some(written.clone().ok_or((cell, Hazard::Uninitialised))?);
                continue;
            };
            if let Some((_, after)) = last.as_ref().filter(|(before, _)| Rc::ptr_eq(before, history)) {
                *history = after.clone();
                continue;
            }
            access.check(history, Parts::MAX).map_err(|hazard| (cell, hazard))?;
            let before = (Rc::strong_count(history) > 1).then(|| history.clone());
            match &written {
                Some(written) => *history = written.clone(),
                None => access.note(Rc::make_mut(history), Parts::MAX),
            }
            last = before.map(|before| (before, history.clone()));
        }
        Ok(())
    }

    /// Gives the unfinished write of these cells the time at which it ended. Nothing else can have touched them.
    pub fn finish(&mut self, cells: std::ops::Range<usize>, stamp: Stamp) {
        self.cells[cells].fill(Some(Rc::new(vec![Record { stamp, parts: Parts::MAX, kind: Use::Write }])));
    }

    /// Makes parts uninitialised again.
    pub fn forget(&mut self, cell: usize, parts: Parts) {
        match &mut self.cells[cell] {
            Some(history) if parts != Parts::MAX => {
                Rc::make_mut(history).iter_mut().for_each(|record| record.parts &= !parts);
            }
            whole => *whole = None,
        }
    }
}

impl Access<'_> {
    fn record(&self, parts: Parts) -> Record {
        Record { stamp: self.stamp, parts, kind: if self.kind == Use::Rewrite { Use::Write } else { self.kind } }
    }

    #[inline]
    fn check(&self, records: &[Record], parts: Parts) -> Result<(), Hazard> {
        let (reads, mut written) = (self.kind == Use::Read, 0);
        for record in records.iter().filter(|record| record.parts & parts != 0 && !(reads && record.kind == Use::Read))
        {
            self.follow(record)?;
            written |= record.parts;
        }
        if reads && parts & !written != 0 { Err(Hazard::Uninitialised) } else { Ok(()) }
    }

    /// Checks that this access comes after an earlier one that it conflicts with.
    #[inline]
    fn follow(&self, record: &Record) -> Result<(), Hazard> {
        let (old, Access { stamp, knowledge, .. }) = (record.stamp, *self);
        if record.kind == Use::Barrier || old.time == UNFINISHED {
            return Err(Hazard::Unordered(*record));
        }
        let harmless = match old.agent.role {
            Role::Thread => self.kind == Use::Rewrite && record.kind == Use::Write,
            // One thread's MMAs run in the order of issue.
            Role::Matrix => old.agent == stamp.agent,
            // Lanes of one group may copy to the same place.
            _ => old.agent == stamp.agent && old.time == stamp.time,
        };
        if harmless {
            return Ok(());
        }
        if !knowledge.has_seen(old, stamp.lanes) {
            return Err(Hazard::Unordered(*record));
        }
        let is_ordinary = matches!(old.agent.role, Role::Thread | Role::Copy);
        let missing = self.fence.filter(|fence| match fence {
            Fence::Proxy => is_ordinary && !knowledge.has_proxy_fenced(old, stamp.lanes),
            Fence::AfterThreadSync => !knowledge.has_tensor_fenced(old, stamp.lanes),
        });
        missing.map_or(Ok(()), |fence| Err(Hazard::Unfenced(*record, fence)))
    }

    /// Adds a record, and takes its parts away from those that it supersedes.
    #[inline]
    fn note(&self, records: &mut Vec<Record>, parts: Parts) {
        let new = self.record(parts);
        let supersedes = |old: &Record| {
            new.kind != Use::Read
                || old.kind == Use::Read
                    && old.stamp.agent == new.stamp.agent
                    && (old.stamp.lanes & !new.stamp.lanes == 0 || self.knowledge.has_seen(old.stamp, new.stamp.lanes))
        };
        let mut merged = new;
        records.retain_mut(|old| {
            if (old.kind, old.stamp) == (new.kind, new.stamp) {
                merged.parts |= std::mem::take(&mut old.parts);
            } else if old.parts & parts != 0 && supersedes(old) {
                old.parts &= !parts;
            }
            old.parts != 0
        });
        records.push(merged);
    }
}

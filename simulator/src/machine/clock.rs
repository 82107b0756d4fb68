//! Which events are known to precede which, as vector clocks.
//!
//! An agent is anything that touches memory in an order of its own: a warp, each kind of asynchronous work that the
//! warp issues, and the copies that signal one mbarrier. An agent's time is its count of releases, groups or phases.
//! Waiting for asynchronous work is the only way to learn its time, so an access that skips the wait is unordered
//! however the warps happen to interleave.

use super::registers::{ALL_LANES, Lanes};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Thread,
    Copy,
    Matrix,
    BulkStore,
    TensorLoad,
    TensorStore,
    /// The only role that belongs to an mbarrier and not to a warp.
    BulkLoad,
}

pub const ROLES_PER_WARP: usize = Role::BulkLoad as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent {
    pub index: u32,
    pub role: Role,
}

impl Agent {
    pub fn of_warp(index_in_cluster: usize, role: Role) -> Agent {
        Agent { index: (index_in_cluster * ROLES_PER_WARP + role as usize) as u32, role }
    }
}

/// The time of work whose end no wait can cover yet.
pub const UNFINISHED: u32 = u32::MAX;

/// One event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub agent: Agent,
    pub time: u32,
    /// The lanes that take part.
    pub lanes: Lanes,
    pub line: u32,
    /// The issuing block's rank in its cluster.
    pub rank: u8,
    pub warp: u8,
}

impl fmt::Display for Stamp {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.agent.role {
            Role::Thread => "instruction",
            Role::Copy => "cp.async",
            Role::Matrix => "asynchronous MMA",
            Role::BulkStore => "TMA store",
            Role::TensorLoad => "tcgen05.ld",
            Role::TensorStore => "tcgen05.st",
            Role::BulkLoad => "TMA load",
        };
        let Stamp { line, warp, lanes, rank, .. } = self;
        write!(formatter, "the {what} at line {line} (warp {warp}, lanes {lanes:#010x}, cluster rank {rank})")
    }
}

/// How far one agent's events are known: those of every lane up to `all`, and those of `lanes` up to `ahead`.
#[derive(Clone, Copy, Default, PartialEq)]
struct Known {
    all: u32,
    lanes: Lanes,
    ahead: u32,
}

impl Known {
    #[inline]
    fn covers(self, stamp: Stamp) -> bool {
        stamp.time <= self.all || (stamp.time <= self.ahead && stamp.lanes & !self.lanes == 0)
    }

    /// Two sets of lanes that are ahead by different amounts become one, which may hide a race but invents none.
    #[inline]
    fn join(self, other: Known) -> Known {
        let (later, earlier) = if self.ahead >= other.ahead { (self, other) } else { (other, self) };
        let (all, lanes) = (self.all.max(other.all), self.lanes | other.lanes);
        let (all, lanes) = match earlier.ahead > all {
            true if lanes == ALL_LANES => (earlier.ahead, later.lanes),
            true => (all, lanes),
            false => (all, later.lanes),
        };
        if later.ahead > all { Known { all, lanes, ahead: later.ahead } } else { Known { all, lanes: 0, ahead: 0 } }
    }
}

/// A set of events, closed under what precedes them.
#[derive(Clone, Default, PartialEq)]
pub struct Events(Vec<Known>);

impl Events {
    #[inline]
    pub fn contain(&self, stamp: Stamp) -> bool {
        self.0.get(stamp.agent.index as usize).copied().unwrap_or_default().covers(stamp)
    }

    pub fn add(&mut self, agent: Agent, lanes: Lanes, time: u32) {
        let index = agent.index as usize;
        let known = match lanes {
            ALL_LANES => Known { all: time, ..Known::default() },
            _ => Known { all: 0, lanes, ahead: time },
        };
        self.0.resize(self.0.len().max(index + 1), Known::default());
        self.0[index] = self.0[index].join(known);
    }

    pub fn join(&mut self, other: &Events) {
        self.0.resize(self.0.len().max(other.0.len()), Known::default());
        let differing = self.0.iter_mut().zip(&other.0).filter(|(own, other)| *own != *other);
        differing.for_each(|(own, &other)| *own = own.join(other));
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Clock {
    /// What precedes this point.
    pub seen: Events,
    /// The same, with a proxy fence in between.
    pub fenced: Events,
}

impl Clock {
    pub fn join(&mut self, other: &Clock) {
        self.seen.join(&other.seen);
        self.fenced.join(&other.fenced);
    }
}

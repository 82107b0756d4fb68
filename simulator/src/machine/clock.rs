//! Which events are known to precede which, as vector clocks.
//!
//! An agent is anything that touches memory in an order of its own: a warp, each kind of asynchronous work that the
//! warp issues, and the copies that signal one mbarrier. An agent's time is its count of releases, groups or phases.
//! Waiting for asynchronous work is the only way to learn its time, so an access that skips the wait is unordered
//! however the warps happen to interleave.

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
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub agent: Agent,
    pub time: u32,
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
        write!(formatter, "the {what} at line {} (warp {}, cluster rank {})", self.line, self.warp, self.rank)
    }
}

#[derive(Clone, Default)]
pub struct Clock {
    /// Each agent's latest time that precedes this point.
    seen: Vec<u32>,
    /// The same, with a proxy fence in between.
    fenced: Vec<u32>,
}

impl Clock {
    #[inline]
    pub fn time_of(&self, agent: Agent) -> u32 {
        self.seen.get(agent.index as usize).copied().unwrap_or(0)
    }

    #[inline]
    pub fn has_seen(&self, stamp: Stamp) -> bool {
        self.time_of(stamp.agent) >= stamp.time
    }

    pub fn has_fenced(&self, stamp: Stamp) -> bool {
        self.fenced.get(stamp.agent.index as usize).is_some_and(|&time| time >= stamp.time)
    }

    pub fn advance(&mut self, agent: Agent, time: u32) {
        let index = agent.index as usize;
        self.seen.resize(self.seen.len().max(index + 1), 0);
        self.seen[index] = self.seen[index].max(time);
    }

    pub fn join(&mut self, other: &Clock) {
        raise(&mut self.seen, &other.seen);
        raise(&mut self.fenced, &other.fenced);
    }

    pub fn fence(&mut self) {
        raise(&mut self.fenced, &self.seen);
    }
}

fn raise(times: &mut Vec<u32>, others: &[u32]) {
    times.resize(times.len().max(others.len()), 0);
    times.iter_mut().zip(others).for_each(|(time, &other)| *time = other.max(*time));
}

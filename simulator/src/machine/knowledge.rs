//! What each lane of a warp knows to have happened.
//!
//! A lane knows its own accesses, and what it has waited for. It learns of any other lane's, in its own warp too, only
//! through a barrier. Lanes that know the same share one clock, and mostly a whole warp does.

use super::clock::{Agent, Clock, Events, ROLES_PER_WARP, Role, Stamp};
use super::registers::{ALL_LANES, Lanes, each_lane, lanes_where};

/// For each lane, a time of one of the warp's own agents.
type Times = [u32; 32];

pub struct Knowledge {
    index_in_cluster: usize,
    /// Every lane is in one of these sets.
    crews: Vec<(Lanes, Clock)>,
    /// For each role, how much of its own work a lane has seen end.
    done: [Times; ROLES_PER_WARP],
    /// How much of that a fence has followed: a proxy fence, or for tensor memory `before_thread_sync`.
    fenced: [Times; ROLES_PER_WARP],
    /// What was known at the last `tcgen05.fence::after_thread_sync`.
    tensor_fenced: Events,
}

impl Knowledge {
    pub fn new(index_in_cluster: usize) -> Knowledge {
        let (done, fenced, tensor_fenced) = Default::default();
        let crews = vec![(ALL_LANES, Clock::default())];
        let mut knowledge = Knowledge { index_in_cluster, crews, done, fenced, tensor_fenced };
        knowledge.tick(Role::Thread);
        knowledge
    }

    pub fn agent(&self, role: Role) -> Agent {
        Agent::of_warp(self.index_in_cluster, role)
    }

    /// The time of a role that all lanes advance together.
    pub fn time(&self, role: Role) -> u32 {
        self.done[role as usize][0]
    }

    /// Starts a new time. After a release, this keeps later accesses from seeming released too.
    pub fn tick(&mut self, role: Role) {
        self.done[role as usize] = [self.time(role) + 1; 32];
    }

    /// Notes that a lane has waited for its own groups of copies, up to this one.
    pub fn finish(&mut self, role: Role, lane: usize, group: u32) {
        let done = &mut self.done[role as usize][lane];
        *done = group.max(*done);
    }

    #[inline]
    pub fn has_seen(&self, stamp: Stamp, lanes: Lanes) -> bool {
        self.clocks(lanes).all(|clock| clock.seen.contain(stamp)) || self.is_own(&self.done, stamp, lanes)
    }

    #[inline]
    pub fn has_proxy_fenced(&self, stamp: Stamp, lanes: Lanes) -> bool {
        self.clocks(lanes).all(|clock| clock.fenced.contain(stamp)) || self.is_own(&self.fenced, stamp, lanes)
    }

    pub fn has_tensor_fenced(&self, stamp: Stamp, lanes: Lanes) -> bool {
        self.tensor_fenced.contain(stamp) || self.is_own(&self.done, stamp, lanes)
    }

    #[inline]
    fn clocks(&self, lanes: Lanes) -> impl Iterator<Item = &Clock> {
        self.crews.iter().filter(move |(crew, _)| crew & lanes != 0).map(|(_, clock)| clock)
    }

    fn is_own(&self, times: &[Times], stamp: Stamp, lanes: Lanes) -> bool {
        let role = stamp.agent.role;
        stamp.agent == self.agent(role)
            && (stamp.lanes == lanes || matches!(role, Role::TensorLoad | Role::TensorStore))
            && times.get(role as usize).is_some_and(|times| times[lanes.trailing_zeros() as usize] >= stamp.time)
    }

    /// Adds all that these lanes know to a clock.
    pub fn release(&mut self, lanes: Lanes, into: &mut Clock) {
        self.clocks(lanes).for_each(|clock| into.join(clock));
        for role in [Role::Thread, Role::Copy, Role::BulkStore] {
            self.tell(&self.done, role, lanes, &mut into.seen);
            self.tell(&self.fenced, role, lanes, &mut into.fenced);
        }
        for role in [Role::TensorLoad, Role::TensorStore] {
            self.tell(&self.fenced, role, lanes, &mut into.seen);
        }
        self.tick(Role::Thread);
    }

    fn tell(&self, times: &[Times], role: Role, lanes: Lanes, events: &mut Events) {
        let (times, mut left) = (&times[role as usize], lanes);
        while left != 0 {
            let time = times[left.trailing_zeros() as usize];
            let alike = left & lanes_where(times, |other| other == time);
            if time > 0 {
                events.add(self.agent(role), alike, time);
            }
            left &= !alike;
        }
    }

    pub fn acquire(&mut self, lanes: Lanes, from: &Clock) {
        self.update(lanes, |clock| clock.join(from));
    }

    /// The lanes tell each other what they know.
    pub fn meet(&mut self, lanes: Lanes) {
        let mut pooled = Clock::default();
        self.release(lanes, &mut pooled);
        self.acquire(lanes, &pooled);
    }

    /// Notes that the whole warp has waited for an agent.
    pub fn learn(&mut self, agent: Agent, time: u32) {
        self.update(ALL_LANES, |clock| clock.seen.add(agent, ALL_LANES, time));
    }

    pub fn fence_proxy(&mut self, lanes: Lanes) {
        self.update(lanes, |clock| clock.fenced.join(&clock.seen));
        self.fence_own(lanes, [Role::Thread, Role::Copy]);
        self.tick(Role::Thread);
    }

    pub fn fence_before_thread_sync(&mut self, lanes: Lanes) {
        self.fence_own(lanes, [Role::TensorLoad, Role::TensorStore]);
    }

    pub fn fence_after_thread_sync(&mut self, lanes: Lanes) {
        let known = self.crews.iter().filter(|(crew, _)| crew & lanes != 0);
        known.for_each(|(_, clock)| self.tensor_fenced.join(&clock.seen));
    }

    fn fence_own(&mut self, lanes: Lanes, roles: [Role; 2]) {
        for role in roles.map(|role| role as usize) {
            each_lane(lanes).for_each(|lane| self.fenced[role][lane] = self.done[role][lane]);
        }
    }

    /// Changes the clocks of these lanes alone, and unites the crews that then know the same.
    fn update(&mut self, lanes: Lanes, change: impl Fn(&mut Clock)) {
        for index in 0..self.crews.len() {
            let crew = self.crews[index].0;
            if crew & lanes != 0 {
                if crew & !lanes != 0 {
                    self.crews.push((crew & !lanes, self.crews[index].1.clone()));
                    self.crews[index].0 = crew & lanes;
                }
                change(&mut self.crews[index].1);
            }
        }
        self.crews.dedup_by(|(crew, clock), (kept, kept_clock)| {
            let alike = clock == kept_clock;
            *kept |= if alike { *crew } else { 0 };
            alike
        });
    }
}

//! Where a thread stands in a layout.

use crate::layout::{LANES, Layout, Step, WARPS_PER_GROUP};
use crate::machine::Emitter;
use warploom_dsl::ssa::Value;

#[derive(Clone, Copy)]
pub struct Thread<'a> {
    m: &'a Emitter,
    pub lane: Value,
    pub warp: Value,
}

impl<'a> Thread<'a> {
    pub fn new(m: &'a Emitter) -> Self {
        let id = m.special("tid.x");
        // The shuffle tells ptxas that the warp's number is uniform, so that descriptors stay in uniform registers.
        Self { m, lane: m.rem(id, LANES), warp: m.shuffle(m.div(id, LANES), m.int(0)) }
    }

    /// The same thread, which LLVM cannot know before `token`.
    pub fn after(self, token: Value) -> Self {
        Self { lane: self.m.rem(self.m.after(token, self.lane), LANES), warp: self.m.after(token, self.warp), ..self }
    }

    pub fn group(&self) -> Value {
        self.m.div(self.warp, WARPS_PER_GROUP)
    }

    pub fn digit(&self, place: u32, radix: u32) -> Value {
        let (number, place) = if place < LANES { (self.lane, place) } else { (self.warp, place / LANES) };
        self.m.rem(self.m.div(number, place), radix)
    }

    /// The coordinate of this thread's first register along `axis`.
    pub fn origin(&self, layout: &Layout, axis: usize) -> Value {
        self.origin_from(layout, axis, 1)
    }

    /// The same for this warp's first lane.
    pub fn warp_origin(&self, layout: &Layout, axis: usize) -> Value {
        self.origin_from(layout, axis, LANES)
    }

    fn origin_from(&self, layout: &Layout, axis: usize, lowest_place: u32) -> Value {
        let mut runs: Vec<(u32, u32, u32)> = Vec::new();
        for (place, digit) in layout.places().filter(|&(place, _)| place >= lowest_place) {
            let Some(Step { stride, .. }) = digit.step.filter(|step| step.axis == axis) else { continue };
            match runs.last_mut() {
                Some((first, radix, lowest))
                    if place != LANES && (*first * *radix, *lowest * *radix) == (place, stride) =>
                {
                    *radix *= digit.radix;
                }
                _ => runs.push((place, digit.radix, stride)),
            }
        }
        let m = self.m;
        runs.into_iter()
            .fold(m.int(0), |origin, (place, radix, stride)| m.add(origin, m.mul(self.digit(place, radix), stride)))
    }

    /// True in one of each set of threads that hold the same elements.
    pub fn owns(&self, layout: &Layout) -> Value {
        let copies = layout.places().filter(|(_, digit)| digit.step.is_none());
        copies.fold(self.m.truth(true), |owns, (place, digit)| {
            self.m.and(owns, self.m.equal(self.digit(place, digit.radix), 0))
        })
    }

    /// Whether the register at `offset` along `axis` lies inside the tile.
    pub fn within(&self, layout: &Layout, axis: usize, offset: u32) -> Value {
        let (span, extent) = (layout.span(axis), layout.shape[axis]);
        if offset < extent / span * span {
            self.m.truth(true)
        } else {
            self.m.below(self.origin(layout, axis), extent - offset)
        }
    }

    pub fn holds(&self, layout: &Layout, at: &[u32]) -> Value {
        at.iter()
            .enumerate()
            .fold(self.m.truth(true), |all, (axis, &offset)| self.m.and(all, self.within(layout, axis, offset)))
    }
}

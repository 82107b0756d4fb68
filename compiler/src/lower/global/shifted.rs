//! Loads rows that start anywhere as aligned vectors, and shifts their bytes into place.
//! A load of single elements costs the cache as much as one of vectors.

use super::{GlobalAddress, Held, Index, Layout, Register, Role, Value, Window, is_input};
use warploom_runtime::manifest::Argument;

const LEAST_VECTOR_BYTES: u32 = 8;
/// Of a thread's part of the tile. Twice as many are in flight.
const MOST_BYTES: u32 = 64;

impl Role<'_> {
    /// Whether the window can be loaded so, in runs of `run`. The vectors reach up to a run past each end of its rows,
    /// and must not leave the tensor.
    pub(super) fn can_shift(&self, window: &Window, coordinates: &[Value], layout: &Layout, run: u32) -> Value {
        let (m, tensor, bytes) = (self.m, window.tensor, self.element_bytes(window.tensor));
        let Some((Index::Span { length, .. }, &[start])) = window.split(coordinates).last() else {
            return m.truth(false);
        };
        // The code pays only in a product's variant for unaligned views, and on tiles that move along their rows.
        let pays = !self.plan.schedule.streaming
            && layout.shape.len() > 1
            && run > 1
            && run * bytes >= LEAST_VECTOR_BYTES
            && layout.count() as u32 * bytes <= MOST_BYTES
            && m.as_constant(start).is_none();
        if !pays || !is_input(&self.plan.source.kernel.signature, tensor) {
            return m.truth(false);
        }
        let axis = window.axes.len() - 1;
        let is_dense = m.equal(self.argument(Argument::Stride { tensor, axis: axis as u32 }), 1);
        let ends = [m.sub(start, run), m.add(start, length + run - 1)];
        ends.into_iter().fold(is_dense, |all, end| m.and(all, m.below(end, self.extent(tensor, axis))))
    }

    /// Gives the words of the tile. Asking the cache for a later one was slower on an H100.
    pub(super) fn load_shifted(&self, window: &Window, coordinates: &[Value], layout: &Layout, run: u32) -> Held {
        let (m, bytes, changes) = (self.m, run * self.element_bytes(window.tensor), self.changes(window.tensor));
        let load = |address: GlobalAddress| {
            let shift = m.rem(m.resize(address.base, Register::I32, false), bytes);
            let base = m.sub(address.base, m.resize(shift, Register::I64, false));
            let vector = |past: u32| GlobalAddress { base, offset: address.offset + past, bound: None, ..address };
            let mut words = [0, bytes].map(|past| m.load_global(vector(past), bytes, changes)).concat();
            for skipped in (0..(bytes / 4).ilog2()).rev().map(|bit| 1 << bit) {
                let skips = m.nonzero(m.and(shift, 4 * skipped as u32));
                words = words[skipped..].iter().zip(&words).map(|(&far, &near)| m.select(skips, far, near)).collect();
            }
            words.array_windows().map(|&[low, high]| m.shift_pair(low, high, m.mul(shift, 8))).collect::<Held>()
        };
        self.addresses(window, coordinates, layout, run as usize, m.truth(true)).into_iter().flat_map(load).collect()
    }
}

//! Loads each unaligned run of eight 16-bit elements as three aligned words and the two elements that they leave.
//! Nothing outside the window is read, and a whole tile is in flight in a quarter more registers than it fills.

use super::{
    Argument, GlobalAddress, Held, Index, LOADED_AT_ONCE, Layout, Register, Role, VECTOR_BYTES, Value, Window,
};
use std::ops::RangeInclusive;

/// Of a thread. Fewer are all in flight even if they come singly, and more would spill.
const ELEMENTS: RangeInclusive<usize> = 2 * LOADED_AT_ONCE + 1..=64;
/// A kernel with more holds several large tiles at once, and would spill too.
const MOST_LIVE_REGISTERS: u32 = 128;
/// Selectors of halves from two words.
const BOTH_LOW: u32 = 0x5410;
const HIGH_THEN_LOW: u32 = 0x5432;
const SECOND_WORD: u32 = 0x7654;

impl Role<'_> {
    /// Whether the window can be loaded so, in runs of `run`. No run may straddle an end of its row.
    pub(super) fn can_load_words(&self, window: &Window, coordinates: &[Value], layout: &Layout, run: u32) -> Value {
        let (m, tensor) = (self.m, window.tensor);
        let pays = self.element_bytes(tensor) == 2
            && 2 * run == VECTOR_BYTES
            && ELEMENTS.contains(&layout.count())
            && self.plan.draft.registers <= MOST_LIVE_REGISTERS;
        let (true, Some((Index::Span { length, .. }, &[start]))) = (pays, window.split(coordinates).last()) else {
            return m.truth(false);
        };
        let axis = window.axes.len() - 1;
        let is_dense = m.equal(self.argument(Argument::Stride { tensor, axis: axis as u32 }), 1);
        let extent = self.extent(tensor, axis);
        let is_inside = m.and(m.below(start, extent), m.below(m.add(start, length - 1), extent));
        m.and(is_dense, m.or(is_inside, m.equal(m.rem(m.or(start, extent), run), 0)))
    }

    /// Gives the words of the tile.
    pub(super) fn load_words(&self, window: &Window, coordinates: &[Value], layout: &Layout, run: u32) -> Held {
        let (m, changes) = (self.m, self.changes(window.tensor));
        let load_run = |address: GlobalAddress| {
            let is_odd = m.nonzero(m.and(m.resize(address.base, Register::I32, false), 2));
            let pick = |odd: u32, even: u32| m.select(is_odd, m.int(odd), m.int(even));
            let moved = |odd, even| m.add(address.base, m.resize(pick(odd, even), Register::I64, false));
            let load = |base, past: u32, bytes| {
                m.load_global(GlobalAddress { base, offset: address.offset + past, ..address }, bytes, changes)[0]
            };
            let [first, second, third] = [0, 4, 8].map(|past| load(moved(2, 0), past, 4));
            let (spare, last) = (load(moved(0, 12), 0, 2), load(address.base, 14, 2));
            [
                m.pick_bytes(spare, first, pick(BOTH_LOW, SECOND_WORD)),
                m.pick_bytes(first, second, pick(HIGH_THEN_LOW, SECOND_WORD)),
                m.pick_bytes(second, third, pick(HIGH_THEN_LOW, SECOND_WORD)),
                m.pick_bytes(m.select(is_odd, third, spare), last, pick(HIGH_THEN_LOW, BOTH_LOW)),
            ]
        };
        self.addresses(window, coordinates, layout, run as usize, m.truth(true))
            .into_iter()
            .flat_map(load_run)
            .collect()
    }
}

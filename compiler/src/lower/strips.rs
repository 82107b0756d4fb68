//! Walks a large tile strip by strip in a loop, for the path that moves single elements.
//! Unrolled, that path is most of a kernel's code, and ptxas hoists its loads until they spill.

use super::numbers::{hold, unpack};
use crate::layout::Layout;
use crate::machine::Emitter;
use warploom_dsl::ir::{Index, Window};
use warploom_dsl::ssa::Value;
use warploom_types::Element;

/// A thread's elements in a strip, if the layout allows so few. Each strip of a load waits for memory, and no store does.
pub const LOADED_AT_ONCE: usize = 16;
pub const STORED_AT_ONCE: usize = 8;

pub struct Strips<'a> {
    whole: &'a Layout,
    pub layout: Layout,
    axis: usize,
    /// Which of the window's coordinates moves from strip to strip.
    coordinate: usize,
}

impl<'a> Strips<'a> {
    pub fn of(window: &Window, whole: &'a Layout, elements: usize) -> Option<Self> {
        let firsts = window
            .axes
            .iter()
            .scan(0, |next, index| Some((std::mem::replace(next, *next + index.coordinates()), *index)));
        let spans = firsts.filter(|&(_, index)| index != Index::Point).enumerate();
        let cuts = spans.filter(|(_, (_, index))| index.coordinates() == 1).flat_map(|(axis, (coordinate, _))| {
            let extents = (1..whole.shape[axis]).filter(move |&extent| whole.shape[axis].is_multiple_of(extent));
            extents.filter_map(move |extent| {
                Some(Self { whole, layout: whole.resize(axis, extent, &[])?, axis, coordinate })
            })
        });
        cuts.filter(|_| whole.count() > 2 * elements).min_by_key(|strips| strips.layout.count().abs_diff(elements))
    }

    /// Replaces each strip of `elements` by what `visit` makes of it and its coordinates. Registers cannot be indexed, so the
    /// strips rotate through the first.
    pub fn map(
        &self,
        m: &Emitter,
        coordinates: &[Value],
        element: Element,
        elements: &[Value],
        visit: impl FnOnce(&[Value], Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let (extent, count, registers) = (self.layout.shape[self.axis], self.layout.count(), self.whole.registers());
        let strip = |number: u32| {
            let register = |mut at: Vec<u32>| {
                at[self.axis] += number * extent;
                registers.index(&at)
            };
            self.layout.registers().iter().map(register).collect::<Vec<_>>()
        };
        let strips: Vec<Vec<usize>> = (0..self.whole.shape[self.axis] / extent).map(strip).collect();
        let initial: Vec<Value> =
            strips.iter().flat_map(|strip| hold(m, element, strip.iter().map(|&at| elements[at]).collect())).collect();
        let words = initial.len() / strips.len();
        let last = m.repeat(m.int(0), m.int(strips.len() as u32), &initial, |number, carried| {
            m.keep_rolled();
            let mut coordinates = coordinates.to_vec();
            coordinates[self.coordinate] = m.add(coordinates[self.coordinate], m.mul(number, extent));
            [&carried[words..], &hold(m, element, visit(&coordinates, unpack(m, element, &carried[..words], count)))]
                .concat()
        });
        let mut mapped = elements.to_vec();
        for (strip, held) in strips.iter().zip(last.chunks(words)) {
            strip.iter().zip(unpack(m, element, held, count)).for_each(|(&at, value)| mapped[at] = value);
        }
        mapped
    }
}

//! Decides from strides alone whether views share memory.
//!
//! Both questions come down to whether a number is a sum of bounded multiples of the strides. That is hard in general,
//! but the strides of real layouts nest, which leaves a search from the largest down a choice or two at each step.

use crate::TensorView;
use std::{cmp::Reverse, ops::Range};

/// A search that takes longer than this counts as an overlap.
const MAX_STEPS: u32 = 100_000;

/// The bytes from a view's lowest element to the end of its highest.
fn span(view: &TensorView) -> Range<i64> {
    let (start, width) = (view.address() as i64, view.element().bytes() as i64);
    if view.is_empty() {
        return 0..0;
    }
    let reaches = view.axes().map(|(size, stride)| (size as i64 - 1) * stride * width);
    reaches.fold(start..start + width, |span, reach| span.start + reach.min(0)..span.end + reach.max(0))
}

impl TensorView<'_> {
    /// Whether the views share a byte. A pair that is too tangled to decide counts as sharing.
    pub fn may_overlap(&self, other: &TensorView) -> bool {
        let (own_span, other_span) = (span(self), span(other));
        if own_span.start.max(other_span.start) >= own_span.end.min(other_span.end) {
            return false;
        }
        // Walk up from the first byte of this view and down from the last of the other.
        // The walks meet if they add up to the distance.
        let within_elements = Term { step: 1, most: (self.element().bytes() + other.element().bytes() - 2) as i64 };
        may_sum_to(
            terms(self).chain(terms(other)).chain([within_elements]).collect(),
            other_span.end - 1 - own_span.start,
        )
    }

    /// Whether two indices lead to one element, with the same caution.
    pub fn may_repeat_an_element(&self) -> bool {
        if self.is_empty() || strides_nest(self) {
            return false;
        }
        // Two indices that first differ along some axis go forward on that one, and either way on the later ones.
        let terms: Vec<_> = terms(self).collect();
        terms.iter().enumerate().any(|(axis, first)| {
            let later = &terms[axis + 1..];
            let moves = later.iter().map(|term| Term { most: 2 * term.most, ..*term });
            let moves = moves.chain([Term { most: first.most - 1, ..*first }]);
            may_sum_to(moves.collect(), later.iter().map(Term::reach).sum::<i64>() - first.step)
        })
    }
}

/// Whether each stride steps past all that the smaller ones reach. This settles the usual layouts without allocating.
fn strides_nest(view: &TensorView) -> bool {
    terms(view).enumerate().all(|(axis, outer)| {
        let inner = terms(view).enumerate().filter(|&(other, term)| other != axis && term.step <= outer.step);
        inner.map(|(_, term)| term.reach()).sum::<i64>() < outer.step
    })
}

/// `step` bytes, taken from 0 to `most` times.
#[derive(Clone, Copy)]
struct Term {
    step: i64,
    most: i64,
}

impl Term {
    fn reach(&self) -> i64 {
        self.step * self.most
    }
}

fn terms(view: &TensorView) -> impl Iterator<Item = Term> {
    let width = view.element().bytes() as i64;
    let long_axes = view.axes().filter(|&(size, _)| size > 1);
    long_axes.map(move |(size, stride)| Term { step: stride.abs() * width, most: size as i64 - 1 })
}

fn may_sum_to(mut terms: Vec<Term>, total: i64) -> bool {
    terms.retain(|term| term.reach() > 0);
    terms.sort_unstable_by_key(|term| Reverse(term.step));
    terms.dedup_by(|repeat, kept| {
        let is_same = repeat.step == kept.step;
        kept.most += if is_same { repeat.most } else { 0 };
        is_same
    });
    search(&terms, total, &mut 0)
}

fn search(terms: &[Term], total: i64, steps: &mut u32) -> bool {
    let Some((first, rest)) = terms.split_first() else { return total == 0 };
    if total < 0 {
        return false;
    }
    let beyond_rest = (total - rest.iter().map(Term::reach).sum::<i64>()).max(0);
    let least = (beyond_rest + first.step - 1) / first.step;
    (least..=first.most.min(total / first.step)).any(|count| {
        *steps += 1;
        *steps > MAX_STEPS || search(rest, total - count * first.step, steps)
    })
}

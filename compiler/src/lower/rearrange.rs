//! Moving elements within a thread or a warp: renames, shuffles and reductions.

use super::elementwise::{binary, identity};
use super::numbers::{hold, is_packed};
use super::{Held, Role, Tile};
use crate::layout::{Conversion, LANE_BITS, Step};
use crate::machine::Emitter;
use crate::plan::Type;
use warploom_dsl::ir::{BinaryOp, Op};
use warploom_dsl::ssa::Value;

/// Operations for which each thread already holds its part of the result.
pub fn rename(m: &Emitter, op: &Op, args: &[Tile], ty: &Type) -> Held {
    if *op == Op::Reshape {
        return args[0].held.to_vec();
    }
    let sources: Vec<_> =
        args.iter().map(|arg| (arg.ty.layout(), arg.ty.layout().registers(), arg.elements(m))).collect();
    let pick = |mut at: Vec<u32>| {
        let mut source = 0;
        match op {
            Op::Slice { axis, start } => at[*axis as usize] += start,
            Op::Permute(order) => order.iter().zip(at.clone()).for_each(|(&axis, offset)| at[axis as usize] = offset),
            Op::Concat { axis } => {
                while let Some(beyond) = at[*axis as usize].checked_sub(sources[source].0.shape[*axis as usize]) {
                    (at[*axis as usize], source) = (beyond, source + 1);
                }
            }
            _ => at.iter_mut().zip(&sources[0].0.shape).for_each(|(offset, &extent)| *offset *= u32::from(extent > 1)),
        }
        let (_, registers, elements) = &sources[source];
        elements[registers.index(&at)]
    };
    hold(m, ty.element, ty.layout().registers().iter().map(pick).collect())
}

impl Role<'_> {
    pub fn convert(&self, conversion: &Conversion, tile: Tile, to: &Type, scratch: impl FnOnce() -> Value) -> Held {
        match conversion {
            Conversion::Rename => tile.held.to_vec(),
            Conversion::Shuffle { choosing_bits } => self.shuffle(choosing_bits, tile, to),
            Conversion::Shared => self.convert_through_shared(tile, to, scratch()),
        }
    }

    /// Each register is fetched from every register that some lane needs it from, and the lane picks its own.
    fn shuffle(&self, choosing_bits: &[usize], tile: Tile, to: &Type) -> Held {
        let (m, from, layout) = (self.m, tile.ty.layout(), to.layout());
        let (registers, bits) = (from.registers(), to.element.bits());
        let per_word = if is_packed(to.element) { 32 / bits as usize } else { 1 };
        let source_bits = || (0..LANE_BITS).filter_map(|bit| Some((bit, from.digits[bit].step?)));
        let lane_bit = |bit: usize| self.thread.digit(1 << bit, 2);
        let mut own_lane = m.int(0);
        for (bit, _) in source_bits() {
            let same = |&other: &usize| layout.digits[other] == from.digits[bit];
            let matching = (0..LANE_BITS).find(same);
            own_lane = matching.map_or(own_lane, |other| m.or(own_lane, m.shl(lane_bit(other), bit as u32)));
        }
        let fetch = |mut at: Vec<u32>| {
            let mut lane = own_lane;
            for (bit, Step { axis, stride }) in source_bits() {
                if at[axis] & stride != 0 {
                    (at[axis], lane) = (at[axis] - stride, m.or(lane, 1 << bit));
                }
            }
            let mut choices = vec![at];
            for step in choosing_bits.iter().filter_map(|&bit| layout.digits[bit].step) {
                let moved = choices.clone().into_iter().map(|mut at| {
                    at[step.axis] += step.stride;
                    at
                });
                choices.extend(moved);
            }
            // Narrow elements travel in their words, and are picked in them too if all choices have one place there.
            let sources: Vec<usize> = choices.iter().map(|at| registers.index(at)).collect();
            let alike = sources.iter().all(|source| source % per_word == sources[0] % per_word);
            let take = |word, source: usize| {
                if per_word > 1 { m.field(word, (source % per_word) as u32 * bits, bits) } else { word }
            };
            let shuffled = sources.iter().map(|&source| (m.shuffle(tile.held[source / per_word], lane), source));
            let mut fetched: Vec<Value> =
                shuffled.map(|(word, source)| if alike { word } else { take(word, source) }).collect();
            for &bit in choosing_bits {
                fetched = fetched.chunks(2).map(|pair| m.select(m.nonzero(lane_bit(bit)), pair[1], pair[0])).collect();
            }
            if alike { take(fetched[0], sources[0]) } else { fetched[0] }
        };
        hold(m, to.element, layout.registers().iter().map(fetch).collect())
    }

    pub fn reduce(&self, op: BinaryOp, axis: usize, tile: Tile, ty: &Type) -> Held {
        let (m, layout) = (self.m, tile.ty.layout());
        let (registers, combine) = (layout.registers(), |left, right| binary(m, op, ty.element, left, right));
        let fold = |mut at: Vec<u32>| {
            let part = |&offset: &u32| {
                at[axis] = offset;
                m.select(
                    self.thread.within(layout, axis, offset),
                    tile.held[registers.index(&at)],
                    identity(m, op, ty.element),
                )
            };
            let mut parts: Vec<Value> = registers.0[axis].iter().map(part).collect();
            if op == BinaryOp::Add && parts.len().is_multiple_of(4) && parts.iter().all(|&part| m.is_byte(part)) {
                parts = vec![parts.chunks(4).fold(m.int(0), |sum, bytes| m.add_bytes(sum, m.pack(bytes, 8)))];
            }
            // A tree, as a chain would wait for each step; in threes, which some GPUs fold at once.
            while parts.len() > 1 {
                parts = parts
                    .chunks(3)
                    .map(|few| few.iter().copied().reduce(combine).expect("chunks are not empty"))
                    .collect();
            }
            let lanes = (0..LANE_BITS).filter(|&bit| layout.digits[bit].step.is_some_and(|step| step.axis == axis));
            lanes.fold(parts[0], |value, bit| combine(value, m.shuffle_xor(value, 1 << bit)))
        };
        ty.layout().registers().iter().map(fold).collect()
    }

    /// Merges neighbouring runs along the axis, doubling their length. The later run gains the earlier one's total.
    pub fn prefix_sum_in_warps(&self, axis: usize, tile: Tile) -> Held {
        let (m, layout, registers) = (self.m, tile.ty.layout(), tile.ty.layout().registers());
        let add = |left, right| binary(m, BinaryOp::Add, tile.ty.element, left, right);
        // A run's total is kept in the place of its first register.
        let (mut sums, mut totals) = (tile.held.to_vec(), tile.held.to_vec());
        for stride in (0..u32::BITS).map(|bit| 1 << bit).take_while(|&stride| stride < layout.shape[axis]) {
            let lane_bit = (0..LANE_BITS).find(|&bit| layout.digits[bit].step == Some(Step { axis, stride }));
            let mut others = totals.clone();
            for (register, at) in registers.iter().enumerate() {
                let mut start = at.clone();
                start[axis] &= !(2 * stride - 1);
                let first = registers.index(&start);
                if let Some(bit) = lane_bit {
                    if register == first {
                        others[first] = m.shuffle_xor(totals[first], 1 << bit);
                        totals[first] = add(totals[first], others[first]);
                    }
                    let is_later = m.nonzero(self.thread.digit(1 << bit, 2));
                    sums[register] = m.select(is_later, add(others[first], sums[register]), sums[register]);
                } else if at[axis] & stride != 0 {
                    sums[register] = add(others[first], sums[register]);
                    if at[axis].is_multiple_of(stride) {
                        totals[first] = add(totals[first], totals[register]);
                    }
                }
            }
        }
        sums
    }
}

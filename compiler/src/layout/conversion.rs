//! What it takes to move a tile from one layout to another.

use super::{LANE_BITS, Layout, Step};

/// Past this many candidates for each register, shuffles cost more than a trip through shared memory.
const MOST_SHUFFLED_BITS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// Every thread has what it needs, under the same name.
    Rename,
    /// Every warp has what it needs. The lane bits listed choose among the source's registers.
    Shuffle {
        choosing_bits: Vec<usize>,
    },
    Shared,
}

impl Conversion {
    pub fn between(from: &Layout, to: &Layout) -> Self {
        if from == to {
            return Self::Rename;
        }
        let binary = |layout: &Layout| {
            let mut lanes = layout.digits[..LANE_BITS].iter().filter_map(|digit| digit.step);
            lanes.all(|Step { axis, stride }| stride.is_power_of_two() && !layout.overhangs(axis))
        };
        let (from_lanes, from_warps) = from.digits.split_at(LANE_BITS);
        let choosing_bits: Vec<usize> = (0..LANE_BITS)
            .filter(|&bit| to.digits[bit].step.is_some() && !from_lanes.contains(&to.digits[bit]))
            .collect();
        if from_warps == &to.digits[LANE_BITS..]
            && binary(from)
            && binary(to)
            && choosing_bits.len() <= MOST_SHUFFLED_BITS
        {
            Self::Shuffle { choosing_bits }
        } else {
            Self::Shared
        }
    }
}

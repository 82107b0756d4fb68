//! Where the matrix units take block scales from. They always come from registers, so they may be loaded or computed.

use super::Product;
use super::products::{COLUMNS, ROWS};
use crate::layout::{LANE_BITS, Layout, Step, WARPS_PER_GROUP};
use crate::tile::Unit;

impl Product {
    /// The columns of tensor memory that hold a word of scales for each of 128 rows.
    pub const BAND_SCALE_COLUMNS: u32 = 4;

    /// The blocks along k, or 0 if there are no scales.
    pub fn blocks(&self) -> u32 {
        self.scales.map_or(0, |scales| self.a.shape[1] * self.a.element.bits() / self.elements[0].bits() / scales.block)
    }

    /// The layouts of the scales of `a`, `[M, blocks]`, and of `b`, `[blocks, N]`. A thread has all blocks of its rows.
    pub fn scale_layouts(&self) -> [Layout; 2] {
        [ROWS, COLUMNS].map(|axis| {
            let mut shape = [self.blocks(); 2];
            shape[axis] = self.accumulator.shape[axis];
            let mut layout = Layout { shape: shape.to_vec(), ..self.accumulator.clone() };
            let lanes = self.scale_lanes(axis);
            for (at, digit) in layout.digits.iter_mut().enumerate() {
                digit.step = match lanes.get(at) {
                    Some(stride) => stride.map(|stride| Step { axis, stride }),
                    None => digit.step.filter(|step| step.axis == axis),
                };
            }
            layout
        })
    }

    /// The strides of the first digits. Any others are those of the accumulator.
    fn scale_lanes(&self, axis: usize) -> Vec<Option<u32>> {
        if self.unit == Unit::TensorMemory {
            // Each warp of a group writes a copy into its own quarter of the lanes.
            let copies = [None; WARPS_PER_GROUP.ilog2() as usize];
            return (0..LANE_BITS).map(|bit| Some(1 << bit)).chain(copies).collect();
        }
        // An instruction reads from one lane of each quad for 8 rows, so the other three serve the next 8s.
        let eights: Vec<u32> = self.accumulator.offsets(axis).into_iter().filter(|at| at.is_multiple_of(8)).collect();
        let quad = [1, 2].map(|place| eights.len().is_multiple_of(2 * place).then(|| eights[place]));
        quad.into_iter().chain([1, 2, 4].map(Some)).collect()
    }

    /// The words that a row's scales make.
    pub fn scale_words(&self) -> u32 {
        self.blocks().div_ceil(4)
    }

    /// The columns of tensor memory for one such word of each row of a warpgroup's `a`, and of each column of `b`.
    pub fn columns_per_scale_word(&self) -> u32 {
        (self.bands() + self.b.shape[1].div_ceil(128)) * Self::BAND_SCALE_COLUMNS
    }

    pub fn all_scale_columns(&self) -> u32 {
        self.scale_words() * self.columns_per_scale_word()
    }
}

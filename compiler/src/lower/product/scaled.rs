//! Hands block scales to the matrix units, from the layouts that the plan put them in.

use crate::layout::Registers;
use crate::lower::Tile;
use crate::machine::Emitter;
use crate::machine::instructions::{ScaleSelector, WarpScales};
use crate::plan::Product;
use warploom_dsl::ssa::Value;
use warploom_targets::Scales;

const SCALES_PER_WORD: usize = 4;

/// One operand's scales as `[rows or columns, blocks]`, so that those of a row are neighbours in their words.
struct Rows {
    words: Vec<Value>,
    registers: Registers,
}

impl Rows {
    /// From the operands of a product: `axis` is 0 for `a` and 1 for `b`.
    fn of(m: &Emitter, args: &[Tile], axis: usize) -> Self {
        let (tile, order) = (args[3 + axis], [axis as u32, 1 - axis as u32]);
        let (own, elements) = (tile.ty.layout().registers(), tile.elements(m));
        let registers = tile.ty.layout().permute(&order).registers();
        // Each row is padded to whole words.
        let row = |&outer: &u32| {
            let scale = |&block: &u32| elements[own.index(&order.map(|at| [outer, block][at as usize]))];
            let scales: Vec<Value> = registers.0[1].iter().map(scale).collect();
            scales.chunks(SCALES_PER_WORD).map(|word| m.pack(word, 8)).collect::<Vec<_>>()
        };
        Self { words: registers.0[0].iter().flat_map(row).collect(), registers }
    }

    /// The words of each of this thread's rows.
    fn rows(&self) -> impl Iterator<Item = &[Value]> {
        self.words.chunks(self.registers.0[1].len().div_ceil(SCALES_PER_WORD))
    }
}

/// The scales of a product by `mma.sync`.
pub(super) struct LaneScales<'a> {
    product: &'a Product,
    format: Scales,
    operands: [Rows; 2],
    /// Where the warp's runs of 8 rows, and of 8 columns, start.
    eights: [Vec<u32>; 2],
}

impl<'a> LaneScales<'a> {
    pub fn of(m: &Emitter, product: &'a Product, args: &[Tile]) -> Option<Self> {
        let format = product.scales?;
        let (operands, eights) =
            ([0, 1].map(|axis| Rows::of(m, args, axis)), [0, 1].map(|axis| product.starts(axis, 8)));
        Some(Self { product, format, operands, eights })
    }

    /// Those of the instruction that starts at this row and column, and at `k`.
    pub fn at(&self, corner: [u32; 2], k: u32) -> WarpScales {
        let block = self.product.block_at(k) as usize;
        let selector = |axis: usize| {
            let (rows, eights) = (&self.operands[axis], &self.eights[axis]);
            let number = eights.binary_search(&corner[axis]).expect("an instruction starts on a multiple of 8");
            let lanes = eights.len() / rows.rows().count();
            let words = rows.rows().nth(number / lanes).expect("the lanes of a quad share out the runs");
            // The 16 rows of `a` come from a pair of lanes.
            let thread = number % lanes / [2, 1][axis];
            ScaleSelector { word: words[block / SCALES_PER_WORD], byte: block % SCALES_PER_WORD, thread }
        };
        WarpScales { format: self.format, selectors: [0, 1].map(selector) }
    }
}

/// What each thread writes to tensor memory: for each word along k, the columns of every band of `a` and then of `b`.
pub(super) fn scale_columns(m: &Emitter, product: &Product, args: &[Tile]) -> Vec<Value> {
    let ([a, b], mut columns) = ([0, 1].map(|axis| Rows::of(m, args, axis)), Vec::new());
    for word in 0..product.scale_words() as usize {
        columns.extend(a.rows().chain(b.rows()).map(|row| row[word]));
        columns.resize((word + 1) * product.columns_per_scale_word() as usize, m.int(0));
    }
    columns
}

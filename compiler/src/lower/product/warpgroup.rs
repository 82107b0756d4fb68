//! Dots by `wgmma`.

use crate::lower::{Held, Role, Tile};
use crate::machine::instructions::{MatrixOperand, WarpgroupProduct};
use crate::plan::Product;
use warploom_dsl::ssa::Value;

const BAND_ROWS: u32 = 64;

impl Role<'_> {
    pub(super) fn start_in_warpgroup(&self, product: &Product, args: &[Tile]) -> Held {
        let (a, b) = self.panels(product, args, BAND_ROWS);
        let (n, bands, registers) = (product.b.shape[1], product.starts(0, BAND_ROWS), product.accumulator.registers());
        let mut products = Vec::new();
        for k in product.k_steps() {
            for (band, &row) in bands.iter().enumerate() {
                let a = match &a {
                    Some(panels) => MatrixOperand::Shared(panels.descriptor(row, k)),
                    None => MatrixOperand::Registers(product.a_fragment(args[0], row, k)),
                };
                products.push(WarpgroupProduct { band, a, b: b.descriptor(0, k), accumulate: k > 0 || args.len() > 2 });
            }
        }
        let in_band = |row: u32| (0..n / 2).map(move |at| [row + at / 2 % 2 * 8, at / 4 * 8 + at % 2]);
        let order: Vec<usize> = bands.iter().flat_map(|&row| in_band(row)).map(|at| registers.index(&at)).collect();
        let sums: Option<Vec<Value>> =
            args.get(2).map(|sums| order.iter().map(|&register| sums.held[register]).collect());
        let started = self.m.start_warpgroup_products(product.types(), n, &products, sums.as_deref());
        let mut held = started.clone();
        order.into_iter().zip(started).for_each(|(register, sum)| held[register] = sum);
        held
    }
}

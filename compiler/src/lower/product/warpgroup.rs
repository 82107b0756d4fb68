//! Dots by `wgmma`.

use super::in_register_order;
use crate::lower::{Held, Role, Tile};
use crate::machine::instructions::{MatrixOperand, WarpgroupProduct};
use crate::plan::Product;
use warploom_dsl::ssa::Value;

const BAND_ROWS: u32 = 64;

impl Role<'_> {
    pub(super) fn start_in_warpgroup(&self, product: &Product, args: &[Tile]) -> Held {
        let (a, b) = self.panels(product, args, BAND_ROWS);
        let (n, bands, order) = (product.b.shape[1], product.starts(0, BAND_ROWS), product.fragment_order());
        let (width, mut products) = (product.instruction_columns(), Vec::new());
        for k in product.k_steps() {
            for (band, &row) in (0..).zip(&bands) {
                let a = match &a {
                    Some(panels) => MatrixOperand::Shared(panels.descriptor(row, k)),
                    None => MatrixOperand::Registers(product.a_fragment(args[0], row, k)),
                };
                products.extend((0..n).step_by(width as usize).map(|column| WarpgroupProduct {
                    first_sum: (band * n + column) as usize / 2,
                    columns: width.min(n - column),
                    a,
                    b: b.descriptor(column, k),
                    accumulate: k > 0 || args.len() > 2,
                }));
            }
        }
        let sums: Option<Vec<Value>> =
            args.get(2).map(|sums| order.iter().map(|&register| sums.held[register]).collect());
        in_register_order(order, self.m.start_warpgroup_products(product.types(), &products, sums.as_deref()))
    }
}

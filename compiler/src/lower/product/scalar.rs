//! Dots that no matrix unit takes, by multiply-adds.

use crate::lower::shared::View;
use crate::lower::{Held, Role, Tile};
use crate::machine::{Op, Register};
use crate::plan::Product;
use warploom_dsl::ssa::Value;

impl Role<'_> {
    pub(super) fn scalar_product(&self, product: &Product, a: Tile, b: Tile, sums: Held) -> Held {
        let (m, layout) = (self.m, &product.accumulator);
        m.repeat(m.int(0), m.int(product.a.shape[1]), &sums, |k, sums| {
            let [rows, columns] = [(a, 0), (b, 1)].map(|(operand, axis)| -> Vec<Value> {
                let shared = operand.ty.shared().expect("both operands are in shared memory");
                let load = |offset| {
                    let outer = m.add(self.thread.origin(layout, axis), offset);
                    let (row, column) = if product.transposed[axis] == (axis == 1) { (outer, k) } else { (k, outer) };
                    let address = View::anywhere(m, operand.held[0], shared, row, column).at(&[0, 0]);
                    self.load_run(address, operand.ty.element, 1, self.thread.within(layout, axis, offset))
                };
                layout.offsets(axis).into_iter().flat_map(load).collect()
            });
            let pairs = rows.iter().flat_map(|&row| columns.iter().map(move |&column| (row, column)));
            let multiply_add = |((a, b), &sum)| match m.register_of(sum) {
                Register::F32 => m.op(Op::Fma, &[a, b, sum], Register::F32),
                _ => m.add(m.mul(a, b), sum),
            };
            pairs.zip(sums).map(multiply_add).collect()
        })
    }
}

//! Dots by `ldmatrix` and `mma.sync`.

use crate::layout::Layout;
use crate::lower::shared::{matrix_lanes, sixteen_rows};
use crate::lower::{Held, Role, Tile};
use crate::plan::Product;
use warploom_dsl::ssa::Value;

impl Role<'_> {
    pub(super) fn warp_product(&self, product: &Product, a: Tile, b: Tile, mut sums: Held) -> Held {
        let (m, types, layout) = (self.m, product.types(), &product.accumulator);
        let (half_k, k_contiguous) = (types.k() / 2, product.transposed[1]);
        let width = if layout.shape[1].is_multiple_of(16) { 16 } else { 8 };
        let (warp_rows, warp_columns) = (layout.project(&[layout.shape[0], 1]), layout.project(&[1, layout.shape[1]]));
        let b_lanes: Layout = match k_contiguous {
            true => {
                let lanes =
                    [Some((0, 1)), Some((0, 2)), Some((0, 4)), Some((1, half_k)), (width == 16).then_some((0, 8))];
                matrix_lanes(&warp_columns.permute(&[1, 0]), lanes)
            }
            false => matrix_lanes(&warp_columns, sixteen_rows(8)),
        };
        let a_view =
            a.ty.shared().map(|shared| self.view(a.held[0], shared, &matrix_lanes(&warp_rows, sixteen_rows(half_k))));
        let b_view = self.view(b.held[0], b.ty.shared().expect("b is in shared memory"), &b_lanes);
        let (registers, rows, columns) = (layout.registers(), product.starts(0, 16), product.starts(1, width));
        for k in product.k_steps() {
            let a_fragment = |&row: &u32| match &a_view {
                Some(view) => m.load_matrices(view.at(&[row, k]), 4, false),
                None => product.a_fragment(a, row, k).to_vec(),
            };
            let a_fragments: Vec<Vec<Value>> = rows.iter().map(a_fragment).collect();
            for &column in &columns {
                let address = b_view.at(&if k_contiguous { [column, k] } else { [k, column] });
                let b_fragments = m.load_matrices(address, width as usize / 4, !k_contiguous);
                for (&row, a_fragment) in rows.iter().zip(&a_fragments) {
                    for (column, b_fragment) in (column..).step_by(8).zip(b_fragments.chunks(2)) {
                        let own = [(0, 0), (0, 1), (8, 0), (8, 1)]
                            .map(|(down, along)| registers.index(&[row + down, column + along]));
                        let added = m.mma(types, a_fragment, b_fragment, own.map(|register| sums[register]));
                        own.into_iter().zip(added).for_each(|(register, sum)| sums[register] = sum);
                    }
                }
            }
        }
        sums
    }
}

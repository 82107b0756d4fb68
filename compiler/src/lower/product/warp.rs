//! Dots by `ldmatrix` and `mma.sync`.

use super::scaled::LaneScales;
use crate::layout::{Layout, Registers};
use crate::lower::numbers::widen_fp8_word;
use crate::lower::shared::{View, matrix_lanes, sixteen_rows};
use crate::lower::{Context, Held, Role, Tile};
use crate::machine::Emitter;
use crate::machine::instructions::MatrixTypes;
use crate::plan::Product;
use warploom_dsl::ssa::Value;
use warploom_targets::MatrixUnit;
use warploom_types::Element;

/// A warp's part of the operands and of the accumulator, in the pieces that one instruction takes.
pub(super) struct Fragments<'a> {
    m: &'a Emitter,
    pub product: &'a Product,
    a: Tile<'a>,
    a_view: Option<View<'a>>,
    b_view: View<'a>,
    /// The columns of `b` that are loaded at once.
    width: u32,
    registers: Registers,
}

impl Fragments<'_> {
    /// Where each fragment of `a` starts.
    pub fn rows(&self) -> Vec<u32> {
        self.product.starts(0, 16)
    }

    /// Where each load of `b` starts.
    pub fn columns(&self) -> Vec<u32> {
        self.product.starts(1, self.width)
    }

    /// Four words.
    pub fn a(&self, row: u32, k: u32) -> Vec<Value> {
        match &self.a_view {
            Some(view) => self.m.load_matrices(view.at(&[row, k]), 4, false),
            None => self.product.a_fragment(self.a, row, k).to_vec(),
        }
    }

    /// Two words for each 8 columns.
    pub fn b(&self, column: u32, k: u32) -> Vec<Value> {
        let k_contiguous = self.product.transposed[1];
        let address = self.b_view.at(&if k_contiguous { [column, k] } else { [k, column] });
        self.m.load_matrices(address, self.width as usize / 4, !k_contiguous)
    }

    /// Replaces the four sums of the 16 rows and 8 columns that start here.
    pub fn update(&self, sums: &mut Held, [row, column]: [u32; 2], change: impl FnOnce(&[Value]) -> Vec<Value>) {
        let own =
            [(0, 0), (0, 1), (8, 0), (8, 1)].map(|(down, along)| self.registers.index(&[row + down, column + along]));
        let changed = change(&own.map(|register| sums[register]));
        own.into_iter().zip(changed).for_each(|(register, sum)| sums[register] = sum);
    }
}

impl Role<'_> {
    pub(super) fn warp_product(&self, product: &Product, args: &[Tile], mut sums: Held) -> Held {
        let (types, fragments) = (product.types(), self.fragments(product, args[0], args[1]));
        if product.is_banded(self.plan.source.target) {
            return self.banded_product(&fragments, &sums);
        }
        let (rows, columns) = (fragments.rows(), fragments.columns());
        let scales = LaneScales::of(self.m, product, args);
        for k in product.k_steps() {
            let a_fragments: Vec<Vec<Value>> = rows.iter().map(|&row| fragments.a(row, k)).collect();
            for &column in &columns {
                let b_fragments = fragments.b(column, k);
                for (&row, a) in rows.iter().zip(&a_fragments) {
                    for (column, b) in (column..).step_by(8).zip(b_fragments.chunks(2)) {
                        fragments.update(&mut sums, [row, column], |sums| match &scales {
                            Some(scales) => self.m.scaled_mma(types, a, b, sums, scales.at([row, column], k)),
                            None => self.multiply_fragments(types, a, b, sums),
                        });
                    }
                }
            }
        }
        sums
    }

    fn fragments<'t>(&'t self, product: &'t Product, a: Tile<'t>, b: Tile<'t>) -> Fragments<'t> {
        let (layout, half_k) = (&product.accumulator, 128 / product.a.element.bits());
        let width = if layout.shape[1].is_multiple_of(16) { 16 } else { 8 };
        let (warp_rows, warp_columns) = (layout.project(&[layout.shape[0], 1]), layout.project(&[1, layout.shape[1]]));
        let b_lanes: Layout = match product.transposed[1] {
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
        Fragments { m: self.m, product, a, a_view, b_view, width, registers: layout.registers() }
    }
}

impl Context<'_> {
    /// `sums` plus 16 rows times 8 columns over 32 bytes of k, in as many instructions as the target needs.
    pub(super) fn multiply_fragments(
        &self,
        types: MatrixTypes,
        a: &[Value],
        b: &[Value],
        sums: &[Value],
    ) -> Vec<Value> {
        let (m, target) = (self.m, self.plan.source.target);
        let halves = a.chunks(2).zip(b);
        let is_native = target.matrix_unit == MatrixUnit::Warp && target.atom(types.a, types.b).is_some();
        if matches!(types.a, Element::E4m3 | Element::E5m2) && !is_native {
            // Widening in place puts k in another order, but in the same for both operands.
            let wide = MatrixTypes { a: Element::F16, b: Element::F16, ..types };
            return halves.fold(sums.to_vec(), |sums, (a, &b)| {
                let [upper, lower] = [a[0], a[1]].map(|word| widen_fp8_word(m, target, types.a, word));
                let a = [upper[0], lower[0], upper[1], lower[1]];
                self.multiply_fragments(wide, &a, &widen_fp8_word(m, target, types.b, b), &sums)
            });
        }
        if !target.narrow_fragments {
            return m.mma(types, a, b, sums);
        }
        halves.fold(sums.to_vec(), |sums, (a, &b)| match types.accumulator {
            Element::F32 => m.mma(types, a, &[b], &sums),
            _ => a.iter().zip(sums.chunks(2)).flat_map(|(&a, sums)| m.mma(types, &[a], &[b], sums)).collect(),
        })
    }
}

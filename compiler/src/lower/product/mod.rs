//! Dots, on each kind of unit.

mod banded;
mod scalar;
mod scaled;
mod tensor_memory;
mod warp;
mod warpgroup;

use super::{Held, Role, Tile};
use crate::layout::{SharedLayout, WARPS_PER_GROUP};
use crate::machine::Register;
use crate::machine::instructions::{Descriptor, MatrixTypes};
use crate::plan::Product;
use crate::tile::Unit;
use warploom_dsl::ssa::Value;
use warploom_types::Element;

/// Descriptors see this much of a shared address; the rest names the block within its cluster.
const DESCRIPTOR_ADDRESS_BITS: u32 = 0x3ffff;

impl Product {
    fn types(&self) -> MatrixTypes {
        let [a, b] = self.elements;
        MatrixTypes { a, b, accumulator: if a.is_float() { Element::F32 } else { Element::I32 } }
    }

    /// The stored elements of k that one instruction takes.
    fn depth(&self) -> u32 {
        256 / self.a.element.bits()
    }

    /// The block in which the instruction that starts at `k` starts.
    fn block_at(&self, k: u32) -> u32 {
        k * self.blocks() / self.a.shape[1]
    }

    /// The registers of the accumulator in the order in which bands of 64 rows have them.
    fn fragment_order(&self) -> Vec<usize> {
        let (n, registers) = (self.b.shape[1], self.accumulator.registers());
        let in_band = |row: u32| (0..n / 2).map(move |at| [row + at / 2 % 2 * 8, at / 4 * 8 + at % 2]);
        self.starts(0, 64).into_iter().flat_map(in_band).map(|at| registers.index(&at)).collect()
    }

    /// Where each instruction starts along k.
    fn k_steps(&self) -> impl Iterator<Item = u32> {
        (0..self.a.shape[1]).step_by(self.depth() as usize)
    }

    /// The offsets of the accumulator's registers along `axis` that are multiples of `step`.
    fn starts(&self, axis: usize, step: u32) -> Vec<u32> {
        self.accumulator.offsets(axis).into_iter().filter(|offset| offset.is_multiple_of(step)).collect()
    }

    /// The four words of `a`, held in registers, that one instruction takes.
    fn a_fragment(&self, a: Tile, row: u32, k: u32) -> [Value; 4] {
        let (registers, depth) = (a.ty.layout().registers(), self.depth());
        let word = |(down, along)| a.held[registers.index(&[row + down, k + along]) / (depth as usize / 8)];
        [(0, 0), (8, 0), (0, depth / 2), (8, depth / 2)].map(word)
    }
}

/// The inverse of taking `order` from a tile's registers.
fn in_register_order(order: Vec<usize>, values: Vec<Value>) -> Held {
    let mut held = values.clone();
    order.into_iter().zip(values).for_each(|(register, value)| held[register] = value);
    held
}

/// An operand in shared memory, as the asynchronous units address it.
struct Panels<'a> {
    base: Value,
    shared: &'a SharedLayout,
    mn_major: bool,
}

impl Panels<'_> {
    /// The part that starts at `k` and at `outer` along m or n.
    fn descriptor(&self, outer: u32, k: u32) -> Descriptor {
        let Self { base, shared, mn_major } = *self;
        let (row, byte) = shared.locate(&if mn_major { [k, outer] } else { [outer, k] });
        let leading_offset = if mn_major { shared.rows() * shared.panel_bytes } else { 16 };
        Descriptor {
            base,
            offset: shared.linear_offset(row, byte),
            leading_offset,
            swizzle: shared.panel_bytes,
            mn_major,
        }
    }
}

impl Role<'_> {
    pub fn start(&self, product: usize, args: &[Tile]) -> Held {
        let (id, product) = (product, &self.plan.draft.products[product]);
        let zeros = || vec![self.m.constant(Register::of(product.types().accumulator), 0); product.accumulator.count()];
        let sums = || args.get(2).map_or_else(zeros, |sums| sums.held.to_vec());
        match product.unit {
            Unit::Scalar => self.scalar_product(product, args[0], args[1], sums()),
            Unit::Warp => self.warp_product(product, args, sums()),
            Unit::Warpgroup => self.start_in_warpgroup(product, args),
            Unit::TensorMemory => self.start_in_tensor_memory(id, args),
        }
    }

    pub fn enter(&self, product: usize, sums: Tile) -> Held {
        match self.plan.draft.products[product].unit {
            Unit::TensorMemory => self.enter_tensor_memory(product, sums),
            _ => sums.held.to_vec(),
        }
    }

    pub fn wait(&self, product: usize, pending: u32, sums: Option<Tile>) -> Held {
        let held = sums.map_or(&[][..], |sums| sums.held);
        match self.plan.draft.products[product].unit {
            Unit::Scalar | Unit::Warp => held.to_vec(),
            Unit::Warpgroup => self.m.wait_warpgroup_products(pending, held),
            Unit::TensorMemory => self.wait_in_tensor_memory(product, pending, sums.is_some()),
        }
    }

    /// `a` from the first of this warpgroup's `rows`, unless it is in registers, and `b`.
    fn panels<'t>(&self, product: &Product, args: &[Tile<'t>], rows: u32) -> (Option<Panels<'t>>, Panels<'t>) {
        let m = self.m;
        let panels = |tile: Tile<'t>, mn_major, rows_per_group| {
            let mut panels = Panels { base: tile.held[0], shared: tile.ty.shared()?, mn_major };
            let several = self.plan.schedule.warps > WARPS_PER_GROUP;
            let own = m.mul(self.thread.group(), if several { panels.descriptor(rows_per_group, 0).offset } else { 0 });
            panels.base = m.shr(m.and(m.add(panels.base, own), DESCRIPTOR_ADDRESS_BITS), 4);
            Some(panels)
        };
        (
            panels(args[0], product.transposed[0], rows),
            panels(args[1], !product.transposed[1], 0).expect("b is in shared memory"),
        )
    }
}

//! Moving tiles between registers and shared memory.

use super::elementwise::binary;
use super::numbers::{from_words, hold, to_words};
use super::{Context, Held, Role, Tile};
use crate::layout::{LANE_BITS, Layout, SharedLayout};
use crate::machine::Emitter;
use crate::machine::instructions::SharedAddress;
use crate::plan::{Type, stored_bytes};
use warploom_dsl::ir::{BinaryOp, Op};
use warploom_dsl::ssa::Value;
use warploom_targets::{Feature, MatrixUnit};
use warploom_types::Element;

pub const VECTOR_BYTES: u32 = 16;

/// A tile in shared memory, seen from one thread's place in it.
pub struct View<'a> {
    m: &'a Emitter,
    base: Value,
    shared: &'a SharedLayout,
    row: Value,
    byte: Value,
    /// The bits that `row` and `byte` may have set.
    used_bits: (u32, u32),
}

impl<'a> View<'a> {
    /// From any row and column.
    pub fn anywhere(m: &'a Emitter, base: Value, shared: &'a SharedLayout, row: Value, column: Value) -> Self {
        Self { m, base, shared, row, byte: m.mul(column, shared.element_bytes), used_bits: (u32::MAX, u32::MAX) }
    }

    /// The address at constant offsets from this thread's place.
    pub fn at(&self, offsets: &[u32]) -> SharedAddress {
        let (m, shared, (row, byte)) = (self.m, self.shared, self.shared.locate(offsets));
        let (row_bits, byte_bits) = shared.pattern_bits();
        if row & self.used_bits.0 & row_bits != 0 || byte & self.used_bits.1 & byte_bits != 0 {
            return SharedAddress {
                base: m.add(self.base, self.offset(m.add(self.row, row), m.add(self.byte, byte))),
                offset: 0,
            };
        }
        // The swizzle is linear over GF(2), so all but a few bits of a constant go into the instruction.
        let (constant, mask) = (shared.offset(row, byte), shared.swizzle_mask());
        SharedAddress {
            base: m.add(self.base, m.xor(self.offset(self.row, self.byte), constant & mask)),
            offset: constant & !mask,
        }
    }

    fn offset(&self, row: Value, byte: Value) -> Value {
        let (m, shared) = (self.m, self.shared);
        if !shared.swizzled {
            return m.add(m.mul(row, shared.panel_bytes), byte);
        }
        let panel_row = m.add(m.mul(m.div(byte, shared.panel_bytes), shared.rows()), row);
        let linear = m.add(m.mul(panel_row, shared.panel_bytes), m.rem(byte, shared.panel_bytes));
        m.xor(linear, m.and(m.shr(linear, 3), shared.swizzle_mask()))
    }
}

/// The layout of the addresses that the lanes give to `ldmatrix` and `stmatrix`, with the warps of `like`.
pub fn matrix_lanes(like: &Layout, lanes: [Option<(usize, u32)>; LANE_BITS]) -> Layout {
    let mut layout = like.clone();
    layout.digits[..LANE_BITS].copy_from_slice(&Layout::new(&like.shape, 1, lanes).digits);
    layout
}

/// Lanes that address 16 rows, and then the next `columns`.
pub fn sixteen_rows(columns: u32) -> [Option<(usize, u32)>; LANE_BITS] {
    [(0, 1), (0, 2), (0, 4), (0, 8), (1, columns)].map(Some)
}

impl<'a> Context<'a> {
    pub fn view<'s>(&self, base: Value, shared: &'s SharedLayout, layout: &Layout) -> View<'s>
    where
        'a: 's,
    {
        let m = self.m;
        let origin: Vec<Value> = (0..layout.shape.len()).map(|axis| self.thread.origin(layout, axis)).collect();
        let (column, leading) = origin.split_last().map_or((m.int(0), &[][..]), |(&column, leading)| (column, leading));
        let row = leading.iter().zip(&shared.shape).fold(m.int(0), |row, (&at, &extent)| m.add(m.mul(row, extent), at));
        let places = (0..layout.threads()).map(|thread| shared.locate(&layout.origin(thread)));
        let used_bits = places.fold((0, 0), |(rows, bytes), (row, byte)| (rows | row, bytes | byte));
        View { used_bits, ..View::anywhere(m, base, shared, row, column) }
    }

    /// Stores `elements`, which have `layout`, with the tile's corner at `corner`.
    pub fn write_elements(
        &self,
        base: Value,
        shared: &SharedLayout,
        corner: &[u32],
        layout: &Layout,
        elements: &[Value],
    ) {
        let m = self.m;
        if let Some(transposed) = [false, true].into_iter().find(|&way| self.suits_store_matrix(shared, layout, way)) {
            let (view, registers) =
                (self.view(base, shared, &matrix_lanes(layout, sixteen_rows(8))), layout.registers());
            for at in registers.iter().filter(|at| at.iter().all(|offset| offset.is_multiple_of(16))) {
                let element = |row, column| elements[registers.index(&[at[0] + row, at[1] + column])];
                let (down, along) = if transposed { (1, 0) } else { (0, 1) };
                let pair = |(row, column)| m.pack(&[element(row, column), element(row + down, column + along)], 16);
                m.store_matrices(view.at(&at), [(0, 0), (8, 0), (0, 8), (8, 8)].map(pair), transposed);
            }
            return;
        }
        let (view, owns, run) =
            (self.view(base, shared, layout), self.thread.owns(layout), vector_run(shared, corner, layout));
        for (at, elements) in layout.registers().iter().step_by(run).zip(elements.chunks(run)) {
            let (words, guard) =
                (to_words(m, shared.element_bytes * 8, elements), m.and(owns, self.thread.holds(layout, &at)));
            m.store_shared(view.at(&shifted(&at, corner)), run as u32 * shared.element_bytes, &words, guard);
        }
    }

    fn suits_store_matrix(&self, shared: &SharedLayout, layout: &Layout, transposed: bool) -> bool {
        let (down, along) = if transposed { (1, 0) } else { (0, 1) };
        let lanes = [(along, 2), (along, 4), (down, 1), (down, 2), (down, 4)];
        let fragment = Layout::new(&layout.shape, 1, lanes.map(Some));
        self.plan.source.target.has(Feature::StoreMatrix)
            && (shared.swizzled, shared.element_bytes, shared.shape.len()) == (true, 2, 2)
            && layout.digits[..LANE_BITS] == fragment.digits
            && layout.digits[LANE_BITS..].iter().all(|digit| digit.step.is_some_and(|step| step.stride >= 16))
            && (0..2).all(|axis| layout.shape[axis].is_multiple_of(16) && !layout.overhangs(axis))
    }

    fn read_elements(&self, base: Value, shared: &SharedLayout, corner: &[u32], ty: &Type) -> Vec<Value> {
        let (view, run) = (self.view(base, shared, ty.layout()), vector_run(shared, corner, ty.layout()));
        let load = |at: Vec<u32>| {
            self.load_run(view.at(&shifted(&at, corner)), ty.element, run, self.thread.holds(ty.layout(), &at))
        };
        ty.layout().registers().iter().step_by(run).flat_map(load).collect()
    }

    pub fn load_run(&self, address: SharedAddress, element: Element, run: usize, guard: Value) -> Vec<Value> {
        let bytes = stored_bytes(element);
        from_words(self.m, element, bytes * 8, &self.m.load_shared(address, run as u32 * bytes, guard), run)
    }
}

fn shifted(at: &[u32], corner: &[u32]) -> Vec<u32> {
    at.iter().enumerate().map(|(axis, offset)| offset + corner.get(axis).unwrap_or(&0)).collect()
}

/// How many elements one access can move.
fn vector_run(shared: &SharedLayout, corner: &[u32], layout: &Layout) -> usize {
    let limits = [corner.last(), shared.shape.last()].into_iter().flatten();
    1 << limits.fold(layout.run() | (VECTOR_BYTES / shared.element_bytes), |bits, limit| bits | limit).trailing_zeros()
}

fn swizzled(ty: &Type) -> SharedLayout {
    let shape = &ty.layout().shape;
    SharedLayout::swizzled(shape, stored_bytes(ty.element), *shape.last().unwrap_or(&1))
}

fn plain(ty: &Type) -> SharedLayout {
    SharedLayout::plain(&ty.layout().shape, stored_bytes(ty.element))
}

impl Role<'_> {
    pub fn read(&self, slot: Tile, ty: &Type) -> Held {
        let shared = slot.ty.shared().expect("the verifier checks this");
        hold(self.m, ty.element, self.read_elements(slot.held[0], shared, &[], ty))
    }

    /// Runs `write` once scratch's earlier readers are done, and lets the later ones see it.
    fn publish(&self, write: impl FnOnce()) {
        self.sync_compute();
        write();
        self.sync_compute();
    }

    fn write_tile(&self, base: Value, shared: &SharedLayout, corner: &[u32], tile: Tile) {
        self.write_elements(base, shared, corner, tile.ty.layout(), &tile.elements(self.m));
    }

    pub fn write_operand(&self, tile: Tile, ty: &Type, scratch: Value) -> Held {
        self.publish(|| {
            self.write_tile(scratch, ty.shared().expect("a write gives shared memory"), &[], tile);
            if self.plan.source.target.matrix_unit != MatrixUnit::Warp {
                self.m.fence_async_proxy();
            }
        });
        vec![scratch]
    }

    pub fn convert_through_shared(&self, tile: Tile, to: &Type, scratch: Value) -> Held {
        let shared = swizzled(to);
        self.publish(|| self.write_tile(scratch, &shared, &[], tile));
        hold(self.m, to.element, self.read_elements(scratch, &shared, &[], to))
    }

    pub fn exchange(&self, op: &Op, args: &[Tile], ty: &Type, scratch: Value) -> Held {
        let (source, result) = (plain(args[0].ty), plain(ty));
        let mut corner = vec![0; result.shape.len()];
        self.publish(|| match op {
            Op::Concat { axis } => {
                let mut corner = corner.clone();
                for &piece in args {
                    self.write_tile(scratch, &result, &corner, piece);
                    corner[*axis as usize] += piece.ty.layout().shape[*axis as usize];
                }
            }
            _ => self.write_tile(scratch, &source, &[], args[0]),
        });
        if let Op::Slice { axis, start } = op {
            corner[*axis as usize] = *start;
        }
        let elements =
            self.read_elements(scratch, if let Op::Slice { .. } = op { &source } else { &result }, &corner, ty);
        match op {
            Op::PrefixSum { axis } => self.prefix_sum(*axis as usize, elements, ty, scratch),
            _ => hold(self.m, ty.element, elements),
        }
    }

    /// Doubles the reach of each sum until it spans the axis. `sums` are in `scratch` too.
    fn prefix_sum(&self, axis: usize, mut sums: Vec<Value>, ty: &Type, scratch: Value) -> Held {
        let (m, layout, shared) = (self.m, ty.layout(), plain(ty));
        let stride_bytes = layout.shape[axis + 1..].iter().product::<u32>() * shared.element_bytes;
        for reach in (0..u32::BITS).map(|bit| 1 << bit).take_while(|&reach| reach < layout.shape[axis]) {
            if reach > 1 {
                self.publish(|| self.write_elements(scratch, &shared, &[], layout, &sums));
            }
            let behind = self.view(m.sub(scratch, reach * stride_bytes), &shared, layout);
            for (at, sum) in layout.registers().iter().zip(&mut sums) {
                let reaches = m.not(m.below(m.add(self.thread.origin(layout, axis), at[axis]), reach));
                let earlier =
                    self.load_run(behind.at(&at), ty.element, 1, m.and(reaches, self.thread.holds(layout, &at)));
                *sum = m.select(reaches, binary(m, BinaryOp::Add, ty.element, earlier[0], *sum), *sum);
            }
        }
        sums
    }
}

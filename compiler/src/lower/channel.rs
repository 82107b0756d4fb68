//! Rings of slots in shared memory: loads on their way in, and stores on their way out.

use super::shared::VECTOR_BYTES;
use super::{Context, Held, Role, Tile, scalars};
use crate::layout::{Layout, SharedLayout, WARPS_PER_GROUP};
use crate::machine::instructions::{Changes, GlobalAddress, SharedAddress};
use crate::machine::{Compare, Emitter};
use crate::plan::{Channel, Inst, Memory, Op, Slots, piece_rows, staging_layout};
use crate::schedule::Cluster;
use warploom_dsl::ir::{Index, Window};
use warploom_dsl::ssa::Value;
use warploom_runtime::manifest::Argument;
use warploom_targets::{CopyEngine, Feature};
use warploom_types::{SizeExpr, SizeOp};

const NO_SLOT: u32 = u32::MAX;
/// Of a copy that passes through registers and is awaited at once.
const VECTORS_AT_ONCE: usize = 4;

/// A position in a ring.
pub struct Cursor {
    slots: Slots,
    slot: u32,
    phase: u32,
}

impl Cursor {
    pub fn new(m: &Emitter, slots: Slots) -> Self {
        Self { slots, slot: m.variable(0), phase: m.variable(0) }
    }

    /// Gives the slot and phase, and moves on if `guard` holds.
    fn advance(&self, m: &Emitter, guard: Value) -> (Value, Value) {
        let (slot, phase) = (m.get(self.slot), m.get(self.phase));
        let wraps = if self.slots.depth == 1 { m.truth(true) } else { m.equal(slot, self.slots.depth - 1) };
        m.set(self.slot, m.select(guard, m.select(wraps, m.int(0), m.add(slot, 1)), slot));
        m.set(self.phase, m.select(m.and(guard, wraps), m.xor(phase, 1), phase));
        (slot, phase)
    }
}

/// A map whose box is `rows` of one panel.
fn tensor_map(window: &Window, shared: &SharedLayout, rows: u32) -> Argument {
    // Only the outermost span can be cut short.
    let first = window.axes.iter().position(|index| *index != Index::Point);
    let tile = window.axes.iter().enumerate().map(|(axis, index)| match *index {
        Index::Point => 1,
        _ if axis + 1 == window.axes.len() => shared.panel_elements(),
        Index::Span { length, .. } if Some(axis) == first => rows * length / piece_rows(window),
        Index::Span { length, .. } => length,
    });
    let swizzle_bytes = if shared.swizzled { shared.panel_bytes } else { 0 };
    Argument::TensorMap { tensor: window.tensor, tile: tile.collect(), swizzle_bytes }
}

fn sharers(channel: &Channel) -> u32 {
    if channel.multicast { Cluster::BLOCKS } else { 1 }
}

fn split_guard<'a, 't>(args: &'a [Tile<'t>]) -> (&'a [Tile<'t>], Value) {
    let (guard, coordinates) = args.split_last().expect("the guard comes last");
    (coordinates, guard.held[0])
}

fn vector_elements(channel: &Channel) -> usize {
    (VECTOR_BYTES / channel.layout.element_bytes) as usize
}

pub fn load_map(channel: &Channel) -> Argument {
    tensor_map(&channel.load.window, &channel.layout, channel.load.box_rows() / sharers(channel))
}

impl Role<'_> {
    fn slot_address(&self, slots: Slots, slot: Value) -> Value {
        self.m.add(self.shared_address(slots.offset), self.m.mul(slot, slots.bytes))
    }

    /// A slot's "full" and "empty" barriers.
    fn barriers(&self, ring: usize, slot: Value) -> (Value, Value) {
        let (m, memory) = (self.m, &self.plan.memory);
        let full = m.add(self.shared_address(memory.ring_barriers[ring]), m.mul(slot, Memory::BARRIER_BYTES));
        (full, m.add(full, memory.rings[ring].depth * Memory::BARRIER_BYTES))
    }

    /// The tensor's coordinates of the element `at` along a window's first and last span, moved on by `extra`.
    fn box_corner(&self, window: &Window, coordinates: &[Value], at: [u32; 2], extra: [Value; 2]) -> Vec<Value> {
        let (m, [first, last]) = (self.m, [0, 1].map(|side| (at[side], extra[side])));
        let between = window.axes.iter().filter(|index| **index != Index::Point).skip(2).map(|_| (0, m.int(0)));
        let mut spans = [first].into_iter().chain(between).chain([last]);
        let corner = |(index, starts): (Index, &[Value])| match index {
            Index::Point => starts[0],
            Index::Span { length, .. } => {
                let (at, extra) = spans.next().expect("there is one for each span");
                m.add(m.add(starts[(at / length) as usize], extra), at % length)
            }
        };
        window.split(coordinates).map(corner).collect()
    }

    pub fn fill(&self, channel: usize, args: &[Tile]) {
        self.with_picked_window(channel, args, |channel, args| {
            match self.plan.producer {
                Some(_) => self.fill_by_engine(channel, &scalars(args)),
                None => self.fill_by_threads(channel, args),
            }
            Vec::new()
        });
    }

    /// Gives `copy` a channel of one window, and `args` without what belongs to another.
    fn with_picked_window(&self, channel: usize, args: &[Tile], copy: impl Fn(&Channel, &[Tile]) -> Held) -> Held {
        let channel = &self.plan.draft.channels[channel];
        let Some(otherwise) = &channel.load.otherwise else { return copy(channel, args) };
        let (operands, guard) = args.split_at(channel.load.operands.len());
        let (condition, coordinates) = operands.split_last().expect("the condition comes last");
        let (first, second) = coordinates.split_at(channel.load.window.axes.iter().map(|own| own.coordinates()).sum());
        let mut other = channel.clone();
        other.load.window = otherwise.clone();
        self.m.branch(condition.held[0], |holds| match holds {
            true => copy(channel, &[first, guard].concat()),
            false => copy(&other, &[second, guard].concat()),
        })
    }

    fn fill_by_engine(&self, channel: &Channel, coordinates: &[Value]) {
        let (m, shared, cursor) = (self.m, &channel.layout, &self.cursors.fills[channel.ring]);
        let (slot, phase) = cursor.advance(m, m.truth(channel.share.is_last));
        let (full, empty) = self.barriers(channel.ring, slot);
        if channel.share.offset == 0 {
            m.wait_mbarrier(empty, m.xor(phase, 1));
            m.arrive_expecting(full, channel.share.filled_bytes);
        }
        let rows = channel.load.box_rows();
        let own_rows =
            if channel.multicast { m.mul(m.special("cluster_ctarank"), rows / Cluster::BLOCKS) } else { m.int(0) };
        let (map, base) = (
            self.argument(load_map(channel)),
            m.add(self.slot_address(cursor.slots, slot), m.mul(own_rows, shared.panel_bytes)),
        );
        for row in (0..shared.shape[0]).step_by(rows as usize) {
            for column in (0..shared.shape[1]).step_by(shared.panel_elements() as usize) {
                let to = m.add(base, channel.share.offset + shared.linear_offset(row, column * shared.element_bytes));
                m.tensor_load(
                    to,
                    map,
                    &self.box_corner(&channel.load.window, coordinates, [row, column], [own_rows, m.int(0)]),
                    full,
                    sharers(channel),
                    self.plan.source.target.has(Feature::LocalTensorLoads),
                );
            }
        }
    }

    fn fill_by_threads(&self, channel: &Channel, args: &[Tile]) {
        let (coordinates, guard) = split_guard(args);
        let sources = self.sources(channel, coordinates, self.m.truth(true));
        let copies: Vec<_> = sources.into_iter().zip(self.destinations_in_slot(channel, guard)).collect();
        if self.plan.source.target.copy_engine != CopyEngine::Registers {
            return copies.into_iter().for_each(|(from, (to, guard))| self.m.copy_async(to, from, guard));
        }
        for batch in copies.chunks(VECTORS_AT_ONCE) {
            let loaded: Vec<Held> = batch.iter().map(|&(from, _)| self.load_in_order(from)).collect();
            for (words, &(_, (to, guard))) in loaded.iter().zip(batch) {
                self.m.store_shared(to, VECTOR_BYTES, words, guard);
            }
        }
    }

    pub fn wait_for_copies(&self, pending: u32) {
        self.m.wait_copies(pending);
        if self.plan.draft.products.iter().any(|product| product.unit.is_asynchronous()) {
            self.m.fence_async_proxy();
        }
    }

    pub fn fetch(&self, channel: usize, args: &[Tile]) -> Held {
        self.with_picked_window(channel, args, |channel, args| {
            let (coordinates, guard) = split_guard(args);
            self.sources(channel, coordinates, guard).into_iter().flat_map(|from| self.load_in_order(from)).collect()
        })
    }

    pub fn deposit(&self, channel: usize, words: &[Value], guard: Value) {
        let destinations = self.destinations_in_slot(&self.plan.draft.channels[channel], guard);
        for (words, (to, guard)) in words.chunks(VECTOR_BYTES as usize / 4).zip(destinations) {
            self.m.store_shared(to, VECTOR_BYTES, words, guard);
        }
    }

    /// A load that is known to be read-only would sink to its use.
    fn load_in_order(&self, from: GlobalAddress) -> Held {
        self.m.load_global(from, VECTOR_BYTES, Changes::Always)
    }

    /// Where the vectors that this thread copies come from.
    fn sources(&self, channel: &Channel, coordinates: &[Tile], guard: Value) -> Vec<GlobalAddress> {
        let (window, run) = (&channel.load.window, vector_elements(channel));
        let layout = channel.copy_layout(self.plan.schedule.warps);
        if !channel.load.gathers {
            let addresses = if layout.shape.len() == 2 { Context::addresses_down_rows } else { Context::addresses };
            return addresses(self, window, &scalars(coordinates), &layout, run, guard);
        }
        // Each vector is a window of its own, at the indices of its first element.
        let vector = Layout::replicated(&[run as u32], self.plan.schedule.warps);
        let corner = |register: usize| coordinates.iter().map(|indices| indices.held[register]).collect::<Vec<_>>();
        let corners = (0..layout.count()).step_by(run).map(corner);
        corners.flat_map(|corner| self.addresses(window, &corner, &vector, run, guard)).collect()
    }

    /// Takes the next slot if `guard` holds. Gives where this thread's vectors go in it, and whether each does.
    fn destinations_in_slot(&self, channel: &Channel, guard: Value) -> Vec<(SharedAddress, Value)> {
        let (m, cursor) = (self.m, &self.cursors.fills[channel.ring]);
        let layout = channel.copy_layout(self.plan.schedule.warps);
        let shared = SharedLayout { shape: layout.shape.clone(), ..channel.layout };
        let view = self.view(self.slot_address(cursor.slots, cursor.advance(m, guard).0), &shared, &layout);
        let owned = m.and(guard, self.thread.owns(&layout));
        let destination = |at: Vec<u32>| (view.at(&at), m.and(owned, self.thread.holds(&layout, &at)));
        layout.registers().iter().step_by(vector_elements(channel)).map(destination).collect()
    }

    pub fn await_slot(&self, channel: usize) -> Held {
        let Channel { ring, share, .. } = self.plan.draft.channels[channel];
        let (m, cursor) = (self.m, &self.cursors.awaits[ring]);
        let (slot, phase) = cursor.advance(m, m.truth(share.is_last));
        if self.plan.producer.is_some() && share.offset == 0 {
            m.wait_mbarrier(self.barriers(ring, slot).0, phase);
        }
        vec![m.add(self.slot_address(cursor.slots, slot), share.offset), slot]
    }

    pub fn no_slot(&self) -> Held {
        vec![self.m.int(NO_SLOT); 2]
    }

    /// Comes before the run of releases with which `insts` begin.
    pub fn finish_reading_slots(&self, insts: &[Inst]) {
        let mut releases = insts.iter().take_while(|inst| matches!(inst.op(), Some(Op::Release(_))));
        if releases.any(|release| self.plan.warps_read(release.args[0])) {
            self.m.fence_async_proxy();
            self.m.sync_warp();
        }
    }

    /// Each reader arrives once, in every block that fills the slot.
    pub fn release(&self, channel: usize, slot: Tile) {
        let (m, channel, slot) = (self.m, &self.plan.draft.channels[channel], slot.held[1]);
        let (destination, signals) = if self.plan.warps_read_slots() {
            (self.thread.lane, m.truth(true))
        } else {
            (m.rem(self.thread.warp, WARPS_PER_GROUP), m.equal(self.thread.lane, 0))
        };
        let multicast = self.plan.draft.rings[channel.ring].multicast;
        let signals = m.and(signals, m.below(destination, if multicast { Cluster::BLOCKS } else { 1 }));
        let (empty, guard) =
            (self.barriers(channel.ring, slot).1, m.and(signals, m.compare(Compare::NotEqual, slot, NO_SLOT)));
        if multicast { m.arrive_peer_mbarrier(empty, destination, guard) } else { m.arrive_mbarrier(empty, guard) }
    }

    pub fn staged_store(&self, window: &Window, args: &[Tile]) {
        let (m, tile, coordinates) = (self.m, args[args.len() - 1], scalars(&args[..args.len() - 1]));
        let aligned = self.is_aligned(window, &coordinates, VECTOR_BYTES / crate::plan::stored_bytes(tile.ty.element));
        // The copy engine takes no negative coordinates for a store, and the tile's own must not overflow.
        let doubtful = coordinates.iter().filter(|&&coordinate| !self.is_in_grid(coordinate));
        let reachable = doubtful.fold(aligned, |all, &coordinate| m.and(all, m.below(coordinate, 1 << 30)));
        m.branch(reachable, |reachable| {
            if reachable {
                m.when(self.exists, || self.stage(window, &coordinates, tile))
            } else {
                self.store(window, args, false)
            }
            Vec::new()
        });
    }

    /// Whether it is a position along an axis of the grid that is as long as a tensor's, or the start of its tile there.
    fn is_in_grid(&self, coordinate: Value) -> bool {
        self.plan.source.kernel.grid.iter().zip(&self.position).any(|(extent, &position)| match extent {
            SizeExpr::Size(_) => coordinate == position,
            SizeExpr::Binary(SizeOp::CeilDiv, size, tile) => match (&**size, &**tile) {
                (SizeExpr::Size(_), &SizeExpr::Constant(tile)) => coordinate == self.m.mul(position, tile as u32),
                _ => false,
            },
            _ => false,
        })
    }

    fn stage(&self, window: &Window, coordinates: &[Value], tile: Tile) {
        let (m, layout, slots) = (self.m, tile.ty.layout(), self.plan.memory.staging);
        let (piece, shared) = staging_layout(window, tile.ty).expect("the plan stages only what it can");
        let (registers, elements) = (layout.registers(), tile.elements(m));
        let map = self.argument(tensor_map(window, &shared, shared.rows()));
        for corner in
            registers.iter().filter(|at| at.iter().zip(&piece.shape).all(|(at, extent)| at.is_multiple_of(*extent)))
        {
            let slot = m.add(m.mul(self.thread.warp, slots.depth), self.cursors.staging.advance(m, m.truth(true)).0);
            let address = self.slot_address(slots, slot);
            let part = |at: Vec<u32>| elements[registers.index(&[corner[0] + at[0], corner[1] + at[1]])];
            m.wait_tensor_stores(slots.depth - 1);
            m.sync_warp();
            self.write_elements(address, &shared, &[], &piece, &piece.registers().iter().map(part).collect::<Vec<_>>());
            m.fence_async_proxy();
            m.sync_warp();
            let origin = [0, 1].map(|axis| self.thread.warp_origin(layout, axis));
            let corner = self.box_corner(window, coordinates, [corner[0], corner[1]], origin);
            m.when(m.elect(), || m.tensor_store(address, map, &corner));
        }
    }
}

//! Each thread's own accesses to tensors. All are checked against the tensor's bounds, with 64-bit offsets.

mod shifted;
mod words;

use super::numbers::{from_words, hold, to_words};
use super::shared::VECTOR_BYTES;
use super::strips::{LOADED_AT_ONCE, STORED_AT_ONCE, Strips};
use super::{Context, Held, Role, Tile, scalars};
use crate::layout::Layout;
use crate::machine::Register;
use crate::machine::instructions::{Bound, Changes, GlobalAddress};
use crate::plan::{Type, stored_bytes};
use crate::tile::{is_input, shape_of};
use warploom_dsl::ir::{AtomicOp, Index, Window};
use warploom_dsl::ssa::Value;
use warploom_runtime::manifest::Argument;
use warploom_types::{Element, ParamId};

const CACHE_LINE_BYTES: u32 = 128;
/// Shared memory leaves little of L1.
const MOST_WARMED_IN_L1: u32 = 2048;

impl Context<'_> {
    fn element_bytes(&self, tensor: ParamId) -> u32 {
        stored_bytes(self.plan.source.kernel.signature.param(tensor).element)
    }

    fn extent(&self, tensor: ParamId, axis: usize) -> Value {
        self.size(&shape_of(&self.plan.source.kernel.signature, tensor)[axis])
    }

    fn stride_bytes(&self, tensor: ParamId, axis: usize) -> Value {
        self.m.mul(self.argument(Argument::Stride { tensor, axis: axis as u32 }), self.element_bytes(tensor))
    }

    fn first_element(&self, tensor: ParamId, guard: Value) -> GlobalAddress {
        GlobalAddress { base: self.argument(Argument::Address(tensor)), stride: None, offset: 0, guard, bound: None }
    }

    fn step(&self, address: GlobalAddress, tensor: ParamId, axis: usize, index: Value) -> GlobalAddress {
        let m = self.m;
        let base = m.add(address.base, m.mul(m.resize(index, Register::I64, true), self.stride_bytes(tensor, axis)));
        GlobalAddress { base, guard: m.and(address.guard, m.below(index, self.extent(tensor, axis))), ..address }
    }

    /// As `step`, to the index `start + offset`, where the instruction itself adds and checks the offset.
    fn step_last(
        &self,
        address: GlobalAddress,
        tensor: ParamId,
        axis: usize,
        (start, offset): (Value, u32),
        run: usize,
    ) -> GlobalAddress {
        let (m, bytes) = (self.m, self.element_bytes(tensor));
        let stride = if run > 1 { m.constant(Register::I64, bytes.into()) } else { self.stride_bytes(tensor, axis) };
        let base = m.add(address.base, m.mul(m.resize(start, Register::I64, true), stride));
        let bound = Some(Bound { start, offset, end: self.extent(tensor, axis) });
        let (stride, offset) = if run > 1 { (None, offset * bytes) } else { (Some(stride), offset) };
        GlobalAddress { base, stride, offset, bound, ..address }
    }

    /// The index of the register at `offset` along a span, as a value and a constant to add.
    fn index_in_span(&self, starts: &[Value], layout: &Layout, axis: usize, offset: u32) -> (Value, u32) {
        let (m, origin) = (self.m, self.thread.origin(layout, axis));
        let length = layout.shape[axis] / starts.len() as u32;
        if starts.len() == 1 || length.is_multiple_of(layout.span(axis)) {
            return (m.add(starts[(offset / length) as usize], origin), offset % length);
        }
        let at = m.add(origin, offset);
        let start =
            (0..).zip(starts).fold(starts[0], |start, (piece, &own)| m.select(m.below(at, piece * length), start, own));
        (m.add(start, m.rem(at, length)), 0)
    }

    /// The address that a window's points lead to, and the axis and the starts of each of its spans.
    fn split_window<'w>(
        &self,
        window: &'w Window,
        coordinates: &'w [Value],
        guard: Value,
    ) -> (GlobalAddress, Vec<(usize, &'w [Value])>) {
        let (mut corner, mut spans) = (self.first_element(window.tensor, guard), Vec::new());
        for (axis, (index, starts)) in window.split(coordinates).enumerate() {
            match index {
                Index::Point => corner = self.step(corner, window.tensor, axis, starts[0]),
                Index::Span { .. } => spans.push((axis, starts)),
            }
        }
        (corner, spans)
    }

    /// As [`Self::addresses`], for an aligned window of two spans in which a thread has many rows and few columns. Its rows
    /// share one base, and each instruction adds and checks its own.
    pub fn addresses_down_rows(
        &self,
        window: &Window,
        coordinates: &[Value],
        layout: &Layout,
        run: usize,
        guard: Value,
    ) -> Vec<GlobalAddress> {
        let (m, tensor) = (self.m, window.tensor);
        let (corner, spans) = self.split_window(window, coordinates, guard);
        let [(row_axis, rows), (column_axis, columns)] = spans[..] else { unreachable!("the window has two spans") };
        let address = |at: Vec<u32>| {
            let (start, offset) = self.index_in_span(columns, layout, 1, at[1]);
            let column = m.add(start, offset);
            let base = m.add(corner.base, m.mul(m.resize(column, Register::I64, true), self.element_bytes(tensor)));
            let inside = m.and(m.below(column, self.extent(tensor, column_axis)), self.thread.holds(layout, &at));
            let top = GlobalAddress { base, guard: m.and(corner.guard, inside), ..corner };
            self.step_last(top, tensor, row_axis, self.index_in_span(rows, layout, 0, at[0]), 1)
        };
        layout.registers().iter().step_by(run).map(address).collect()
    }

    /// The address of every `run`th register of a tile. A `run` above 1 takes the last stride to be 1.
    pub fn addresses(
        &self,
        window: &Window,
        coordinates: &[Value],
        layout: &Layout,
        run: usize,
        guard: Value,
    ) -> Vec<GlobalAddress> {
        let (m, tensor) = (self.m, window.tensor);
        let (corner, spans) = self.split_window(window, coordinates, guard);
        let address = |at: Vec<u32>| {
            let mut address = corner;
            for (tile_axis, &(axis, starts)) in spans.iter().enumerate() {
                let (start, offset) = self.index_in_span(starts, layout, tile_axis, at[tile_axis]);
                address.guard = m.and(address.guard, self.thread.within(layout, tile_axis, at[tile_axis]));
                address = if tile_axis + 1 < spans.len() {
                    self.step(address, tensor, axis, m.add(start, offset))
                } else {
                    self.step_last(address, tensor, axis, (start, offset), run)
                };
            }
            address
        };
        layout.registers().iter().step_by(run).map(address).collect()
    }

    /// Whether the tensor is aligned, and each piece of the window starts on a multiple of `run` along its last axis.
    pub fn is_aligned(&self, window: &Window, coordinates: &[Value], run: u32) -> Value {
        let (m, starts) = (self.m, window.split(coordinates).last().map_or(&[][..], |(_, starts)| starts));
        let tensor_is = m.nonzero(self.argument(Argument::Aligned(window.tensor)));
        starts.iter().fold(tensor_is, |all, &start| m.and(all, m.equal(m.rem(start, run), 0)))
    }

    /// How many elements can move at once.
    fn longest_run(&self, window: &Window, layout: &Layout) -> u32 {
        match window.axes.last() {
            Some(Index::Span { length, .. }) => {
                1 << (layout.run() | length | (VECTOR_BYTES / self.element_bytes(window.tensor))).trailing_zeros()
            }
            _ => 1,
        }
    }

    /// Calls `access` with the longest run, or where that turns out at run time not to be aligned, with 1.
    fn with_best_run(
        &self,
        window: &Window,
        coordinates: &[Value],
        layout: &Layout,
        access: impl Fn(usize) -> Held,
    ) -> Held {
        let run = self.longest_run(window, layout);
        let aligned = if run > 1 { self.is_aligned(window, coordinates, run) } else { self.m.truth(false) };
        self.m.branch(aligned, |aligned| access(if aligned { run as usize } else { 1 }))
    }

    fn changes(&self, tensor: ParamId) -> Changes {
        match (is_input(&self.plan.source.kernel.signature, tensor), self.waited) {
            (true, None) => Changes::Never,
            (true, Some(_)) => Changes::UntilTheWait,
            (false, _) => Changes::Always,
        }
    }

    fn load_elements(&self, address: GlobalAddress, tensor: ParamId, element: Element, run: usize) -> Vec<Value> {
        let (bytes, changes) = (stored_bytes(element), self.changes(tensor));
        from_words(self.m, element, bytes * 8, &self.m.load_global(address, run as u32 * bytes, changes), run)
    }

    fn store_elements(&self, address: GlobalAddress, element: Element, elements: &[Value]) {
        self.m.store_global(
            address,
            elements.len() as u32 * stored_bytes(element),
            &to_words(self.m, element.bits(), elements),
        );
    }
}

impl Role<'_> {
    pub fn load(&self, window: &Window, coordinates: &[Value], ty: &Type) -> Held {
        // Bools stay bytes until the two paths meet, as there are few predicate registers.
        let (m, layout, element) =
            (self.m, ty.layout(), if ty.element == Element::Bool { Element::U8 } else { ty.element });
        let load = |coordinates: &[Value], layout: &Layout, run| -> Vec<Value> {
            let addresses = self.addresses(window, coordinates, layout, run, m.truth(true)).into_iter();
            addresses.flat_map(|address| self.load_elements(address, window.tensor, element, run)).collect()
        };
        let singly = || match Strips::of(window, layout, LOADED_AT_ONCE) {
            Some(strips) => {
                let zeros = vec![m.constant(Register::of(element), 0); layout.count()];
                strips.map(m, coordinates, element, &zeros, |coordinates, _| load(coordinates, &strips.layout, 1))
            }
            None => load(coordinates, layout, 1),
        };
        let longest = self.longest_run(window, layout);
        // A product's tiles lie mostly inside their rows. Other kernels take whole rows, which vectors would overrun.
        let in_words = self.plan.draft.products.is_empty();
        let can_shift = || match in_words {
            true => self.can_load_words(window, coordinates, layout, longest),
            false => self.can_shift(window, coordinates, layout, longest),
        };
        let shifted = || {
            let words = match in_words {
                true => self.load_words(window, coordinates, layout, longest),
                false => self.load_shifted(window, coordinates, layout, longest),
            };
            from_words(m, element, stored_bytes(element) * 8, &words, layout.count())
        };
        let held = self.with_best_run(window, coordinates, layout, |run| match run {
            1 => m.branch(can_shift(), |shifts| hold(m, element, if shifts { shifted() } else { singly() })),
            _ => hold(m, element, load(coordinates, layout, run)),
        });
        if ty.is_scalar() {
            // The plan has put it where its latency is hidden.
            m.pin(&held);
        }
        if ty.element == Element::Bool { from_words(m, Element::Bool, 8, &held, layout.count()) } else { held }
    }

    pub fn store(&self, window: &Window, args: &[Tile], may_be_aligned: bool) {
        let (tile, coordinates) = (args[args.len() - 1], scalars(&args[..args.len() - 1]));
        let (layout, element, elements) = (tile.ty.layout(), tile.ty.element, tile.elements(self.m));
        let store = |coordinates: &[Value], layout: &Layout, run, elements: Vec<Value>| {
            let addresses = self.addresses(window, coordinates, layout, run, self.writes(layout));
            addresses
                .into_iter()
                .zip(elements.chunks(run))
                .for_each(|(address, run)| self.store_elements(address, element, run));
            elements
        };
        let store_all = |run| {
            match Strips::of(window, layout, STORED_AT_ONCE).filter(|_| run == 1) {
                Some(strips) => strips
                    .map(self.m, &coordinates, element, &elements, |at, strip| store(at, &strips.layout, 1, strip)),
                None => store(&coordinates, layout, run, elements.clone()),
            };
            Vec::new()
        };
        if may_be_aligned {
            self.with_best_run(window, &coordinates, layout, store_all)
        } else {
            store_all(1)
        };
    }

    /// Each thread asks for the cache lines that start at its registers.
    pub fn warm(&self, window: &Window, coordinates: &[Value]) {
        let extent =
            |index: &Index| if let Index::Span { length, pieces } = index { Some(length * pieces) } else { None };
        let (shape, bytes): (Vec<u32>, _) =
            (window.axes.iter().filter_map(extent).collect(), self.element_bytes(window.tensor));
        let layout = Layout::with_run(&shape, self.plan.schedule.warps, CACHE_LINE_BYTES / bytes);
        let addresses = self.addresses(window, coordinates, &layout, 1, self.thread.owns(&layout));
        let nearest = shape.iter().product::<u32>() * bytes <= MOST_WARMED_IN_L1;
        addresses.into_iter().step_by(layout.run() as usize).for_each(|address| self.m.prefetch(address, nearest));
    }

    fn writes(&self, layout: &Layout) -> Value {
        self.m.and(self.exists, self.thread.owns(layout))
    }

    /// The address of every `run`th element, from one tile of indices for each axis. `by_rows` is what
    /// [`takes_rows`](super::rows::takes_rows) says of them.
    fn indexed(
        &self,
        tensor: ParamId,
        indices: &[Tile],
        (by_rows, run): (bool, usize),
        guard: impl Fn(usize) -> Value,
    ) -> Vec<GlobalAddress> {
        let layout = indices[0].ty.layout();
        let address = |(register, at): (usize, Vec<u32>)| {
            let first = self.first_element(tensor, self.m.and(guard(register), self.thread.holds(layout, &at)));
            indices.iter().enumerate().fold(first, |address, (axis, index)| {
                if by_rows && axis + 1 == indices.len() {
                    self.step_last(address, tensor, axis, (index.held[0], at[at.len() - 1]), run)
                } else {
                    self.step(address, tensor, axis, index.held[register])
                }
            })
        };
        layout.registers().iter().enumerate().step_by(run).map(address).collect()
    }

    /// As `with_best_run`, where only rows have runs. `columns` are the indices along the tensor's last axis.
    fn with_best_row_run(&self, tensor: ParamId, columns: Tile, by_rows: bool, access: impl Fn(usize) -> Held) -> Held {
        if !by_rows {
            return access(1);
        }
        let layout = columns.ty.layout();
        let row =
            Window { tensor, axes: vec![Index::Span { length: layout.shape[layout.shape.len() - 1], pieces: 1 }] };
        // A thread starts a whole number of runs into the row, so all threads agree on whether it is aligned.
        self.with_best_run(&row, &columns.held[..1], layout, access)
    }

    pub fn gather(&self, tensor: ParamId, indices: &[Tile], by_rows: bool, ty: &Type) -> Held {
        self.with_best_row_run(tensor, indices[indices.len() - 1], by_rows, |run| {
            let addresses = self.indexed(tensor, indices, (by_rows, run), |_| self.m.truth(true)).into_iter();
            let elements = addresses.flat_map(|address| self.load_elements(address, tensor, ty.element, run));
            hold(self.m, ty.element, elements.collect())
        })
    }

    /// Where the values go, from the operands of a scatter or an atomic.
    fn destinations(&self, tensor: ParamId, args: &[Tile], runs: (bool, usize)) -> Vec<GlobalAddress> {
        let [indices @ .., values, mask] = args else { unreachable!("the verifier counts operands") };
        self.indexed(tensor, indices, runs, |at| self.m.and(self.writes(values.ty.layout()), mask.held[at]))
    }

    pub fn scatter(&self, tensor: ParamId, args: &[Tile], by_rows: bool) {
        let [.., columns, values, _] = args else { unreachable!("the verifier counts operands") };
        let elements = values.elements(self.m);
        self.with_best_row_run(tensor, *columns, by_rows, |run| {
            for (address, run) in self.destinations(tensor, args, (by_rows, run)).into_iter().zip(elements.chunks(run))
            {
                self.store_elements(address, values.ty.element, run);
            }
            Vec::new()
        });
    }

    pub fn atomic(&self, tensor: ParamId, op: AtomicOp, args: &[Tile]) -> Held {
        let values = args[args.len() - 2];
        let updates = self.destinations(tensor, args, (false, 1)).into_iter().zip(values.elements(self.m));
        updates.map(|(address, value)| self.m.atomic(op, values.ty.element, address, value)).collect()
    }
}

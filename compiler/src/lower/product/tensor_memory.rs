//! Dots by `tcgen05`. Each warpgroup has its own columns of tensor memory, and one of its threads starts its products.

use super::in_register_order;
use super::scaled::scale_columns;
use crate::layout::{LANES, WARPS_PER_GROUP};
use crate::lower::{Context, FIRST_GROUP_BARRIER, Held, Role, Tile};
use crate::machine::instructions::{Lanes, SharedAddress, TensorMemoryProduct, TensorMemoryScales};
use crate::machine::{Binary, Register};
use crate::plan::{Columns, Memory, Place, Product};
use warploom_dsl::ssa::Value;

impl Context<'_> {
    pub fn tensor_memory(&self) -> Value {
        self.m.load_shared(SharedAddress { base: self.tensor_memory_slot(), offset: 0 }, 4, self.m.truth(true))[0]
    }

    /// A column of this warpgroup's share, from lane 0.
    fn group_column(&self, column: u32) -> Value {
        let m = self.m;
        m.add(m.add(self.tensor_memory(), m.mul(self.thread.group(), self.plan.draft.needs.columns_per_group)), column)
    }

    /// The same from the first lane that this warp may reach.
    fn warp_column(&self, column: u32) -> Value {
        self.m.add(self.group_column(column), self.m.mul(self.m.rem(self.thread.warp, WARPS_PER_GROUP), LANES << 16))
    }

    /// The barrier that tells when this warpgroup's product `number` is done.
    fn product_barrier(&self, number: Value) -> Value {
        let m = self.m;
        let at = m.add(m.mul(self.thread.group(), Memory::PRODUCT_BARRIERS), m.rem(number, Memory::PRODUCT_BARRIERS));
        m.add(self.shared_address(self.plan.memory.product_barriers), m.mul(at, Memory::BARRIER_BYTES))
    }
}

impl Product {
    fn has_a_row_to_a_lane(&self) -> bool {
        self.band_rows() == WARPS_PER_GROUP * LANES
    }

    /// How the sums travel, and the order in which their registers do.
    fn sums_in_lanes(&self) -> (Lanes, Vec<usize>) {
        match self.has_a_row_to_a_lane() {
            true => (Lanes::Rows, (0..self.accumulator.count()).collect()),
            false => (Lanes::Sums, self.fragment_order()),
        }
    }

    /// How `a` travels, and its words in that order.
    fn a_in_lanes(&self, a: Tile) -> (Lanes, Vec<Value>) {
        if self.has_a_row_to_a_lane() {
            return (Lanes::Rows, a.held.to_vec());
        }
        let band = |row| self.k_steps().flat_map(move |k| self.a_fragment(a, row, k));
        (Lanes::Words, self.starts(0, self.band_rows()).into_iter().flat_map(band).collect())
    }
}

impl Role<'_> {
    pub(super) fn enter_tensor_memory(&self, product: usize, sums: Tile) -> Held {
        self.store_sums(product, sums);
        self.m.wait_tensor_memory_stores();
        Vec::new()
    }

    fn store_sums(&self, product: usize, sums: Tile) {
        let (lanes, order) = self.plan.draft.products[product].sums_in_lanes();
        let words: Vec<Value> = order.into_iter().map(|register| sums.held[register]).collect();
        self.m.store_tensor_memory(lanes, self.warp_column(self.plan.draft.needs.columns[product].sums), &words);
    }

    pub(super) fn start_in_tensor_memory(&self, id: usize, args: &[Tile]) -> Held {
        let (m, product, columns) = (self.m, &self.plan.draft.products[id], self.plan.draft.needs.columns[id]);
        let number = m.get(self.cursors.started);
        m.set(self.cursors.started, m.add(number, 1));
        let is_zero = |sums: &Tile| sums.held.iter().all(|&sum| m.as_constant(sum) == Some(0));
        let in_flight = args.get(2).is_some_and(|sums| matches!(sums.ty.place, Place::InFlight(_)));
        let initial = args.get(2).filter(|sums| !in_flight && !is_zero(sums));
        initial.iter().for_each(|&&sums| self.store_sums(id, sums));
        if product.a_in_registers {
            let (lanes, words) = product.a_in_lanes(args[0]);
            m.store_tensor_memory(lanes, self.warp_column(columns.a), &words);
        }
        let scale_copy = m.mul(m.rem(number, columns.scale_copies), product.all_scale_columns());
        if product.scales.is_some() {
            let address = m.add(self.warp_column(columns.scales), scale_copy);
            m.store_tensor_memory(Lanes::Rows, address, &scale_columns(m, product, args));
        }
        if initial.is_some() || product.a_in_registers || product.scales.is_some() {
            m.wait_tensor_memory_stores();
        }
        m.order_tensor_memory(|| {
            m.sync_named(m.add(self.thread.group(), FIRST_GROUP_BARRIER), WARPS_PER_GROUP * LANES)
        });
        let issue = || {
            self.issue(product, columns, scale_copy, args, in_flight || initial.is_some());
            m.commit_tensor_memory_products(self.product_barrier(number));
        };
        m.when(m.equal(m.rem(self.thread.warp, WARPS_PER_GROUP), 0), || m.when(m.elect(), issue));
        Vec::new()
    }

    fn issue(&self, product: &Product, columns: Columns, scale_copy: Value, args: &[Tile], accumulates: bool) {
        let (m, shape) = (self.m, [product.band_rows(), product.b.shape[1]]);
        let ((a, b), first) = (self.panels(product, args, shape[0]), self.group_column(0));
        for (band, row) in (0..).zip(product.starts(0, shape[0])) {
            for k in product.k_steps() {
                let a_column = columns.a + band * product.a_words() + k * product.a.element.bits() / 32;
                let scales = product.scales.map(|format| {
                    let block = product.block_at(k);
                    let word = columns.scales + block / 4 * product.columns_per_scale_word();
                    let address = |bands| m.add(m.add(first, scale_copy), word + bands * Product::BAND_SCALE_COLUMNS);
                    TensorMemoryScales { format, addresses: [band, product.bands()].map(address), byte: block % 4 }
                });
                m.start_tensor_memory_product(&TensorMemoryProduct {
                    types: product.types(),
                    shape,
                    sums: m.add(first, columns.sums + band * shape[1]),
                    a: a.as_ref().map(|panels| panels.descriptor(row, k)).ok_or_else(|| m.add(first, a_column)),
                    b: b.descriptor(0, k),
                    scales,
                    accumulate: k > 0 || accumulates,
                });
            }
        }
    }

    pub(super) fn wait_in_tensor_memory(&self, id: usize, pending: u32, lands: bool) -> Held {
        let (m, product) = (self.m, &self.plan.draft.products[id]);
        let (landed, needed) = (m.get(self.cursors.landed), m.sub(m.get(self.cursors.started), pending));
        m.order_tensor_memory(|| {
            m.repeat(landed, needed, &[], |number, _| {
                m.wait_mbarrier(self.product_barrier(number), m.and(m.div(number, Memory::PRODUCT_BARRIERS), 1));
                Vec::new()
            });
        });
        m.set(self.cursors.landed, m.binary(Binary::Max, landed, needed));
        if !lands {
            return Vec::new();
        }
        let (address, (lanes, order)) =
            (self.warp_column(self.plan.draft.needs.columns[id].sums), product.sums_in_lanes());
        let sums = m.load_tensor_memory(lanes, address, order.len(), Register::of(product.types().accumulator));
        in_register_order(order, sums)
    }
}

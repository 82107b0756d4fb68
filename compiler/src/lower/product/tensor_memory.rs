//! Dots by `tcgen05`. Each warpgroup has its own columns of tensor memory, and one of its threads starts its products.

use crate::layout::{LANES, WARPS_PER_GROUP};
use crate::lower::{Context, FIRST_GROUP_BARRIER, Held, Role, Tile};
use crate::machine::instructions::SharedAddress;
use crate::machine::{Binary, Register};
use crate::plan::{Memory, Place};
use warploom_dsl::ssa::Value;

const BAND_ROWS: u32 = 128;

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

impl Role<'_> {
    pub(super) fn enter_tensor_memory(&self, product: usize, sums: Tile) -> Held {
        self.m.store_tensor_memory(self.warp_column(self.plan.draft.needs.columns[product].0), sums.held);
        Vec::new()
    }

    pub(super) fn start_in_tensor_memory(&self, id: usize, args: &[Tile]) -> Held {
        let (m, product, (sums_column, a_column)) =
            (self.m, &self.plan.draft.products[id], self.plan.draft.needs.columns[id]);
        if let Some(&sums) = args.get(2).filter(|sums| matches!(sums.ty.place, Place::Registers(_))) {
            self.enter_tensor_memory(id, sums);
        }
        if product.a_in_registers {
            m.store_tensor_memory(self.warp_column(a_column), args[0].held);
        }
        m.order_tensor_memory(|| {
            m.sync_named(m.add(self.thread.group(), FIRST_GROUP_BARRIER), WARPS_PER_GROUP * LANES)
        });
        let number = m.get(self.cursors.started);
        m.set(self.cursors.started, m.add(number, 1));
        let issue = || {
            let ((a, b), first) = (self.panels(product, args, BAND_ROWS), self.group_column(0));
            let (n, per_word) = (product.b.shape[1], 32 / product.a.element.bits());
            for (band, row) in (0..).zip(product.starts(0, BAND_ROWS)) {
                for k in product.k_steps() {
                    let in_tensor_memory = || m.add(first, a_column + (band * product.a.shape[1] + k) / per_word);
                    let a = a.as_ref().map(|panels| panels.descriptor(row, k)).ok_or_else(in_tensor_memory);
                    let (sums, accumulate) = (m.add(first, sums_column + band * n), k > 0 || args.len() > 2);
                    m.start_tensor_memory_product(product.types(), n, sums, a, b.descriptor(0, k), accumulate);
                }
            }
            m.commit_tensor_memory_products(self.product_barrier(number));
        };
        m.when(m.equal(m.rem(self.thread.warp, WARPS_PER_GROUP), 0), || m.when(m.elect(), issue));
        Vec::new()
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
        let address = self.warp_column(self.plan.draft.needs.columns[id].0);
        m.load_tensor_memory(address, product.accumulator.count(), Register::of(product.types().accumulator))
    }
}

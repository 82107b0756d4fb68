//! The frame of a kernel: set-up, the split into roles, and what must finish before a block may end.

use super::channel::{Cursor, load_map};
use super::{Context, Cursors, FIRST_TURN_BARRIER, Role};
use crate::layout::{LANES, WARPS_PER_GROUP};
use crate::plan::{Memory, Program};
use crate::tile::Defined;
use warploom_targets::Feature;
use warploom_types::{ParamKind, Presence};

const TURN_THREADS: u32 = 2 * WARPS_PER_GROUP * LANES;
const ROOM_FOR_HOISTING: i32 = 8;

pub fn emit(context: Context) {
    let Context { m, plan, thread, .. } = context;
    context.set_up();
    // Writes wait too, since the allocator may have handed out memory that the kernel before still reads.
    let waited = plan.source.target.has(Feature::EarlyStart).then(|| m.wait_for_earlier_kernel());
    let context = Context { waited, ..context };
    let Some(producer) = &plan.producer else { return context.consume() };
    m.branch(m.below(thread.warp, plan.schedule.warps), |consumes| {
        if let Some((consumer, producer)) = plan.registers.traded {
            m.set_registers(plan.registers.at_entry, if consumes { consumer } else { producer });
        }
        if consumes {
            context.consume();
        } else {
            m.when(m.equal(thread.warp, plan.schedule.warps), || m.when(m.elect(), || context.run(producer)));
        }
        Vec::new()
    });
    if plan.cluster_blocks() > 1 {
        // A block must outlive its peers' arrivals at its barriers.
        m.sync_cluster();
    }
}

impl Context<'_> {
    fn groups(&self) -> u32 {
        self.plan.schedule.warps / WARPS_PER_GROUP
    }

    fn set_up(&self) {
        let (m, plan, memory) = (self.m, self.plan, &self.plan.memory);
        if plan.producer.is_none() && memory.tensor_columns == 0 {
            return;
        }
        m.when(m.equal(self.thread.warp, 0), || {
            m.when(m.elect(), || self.init_barriers());
            if memory.tensor_columns > 0 {
                m.sync_warp();
                m.allocate_tensor_memory(self.tensor_memory_slot(), memory.tensor_columns);
            }
        });
        if plan.producer.is_some() {
            // A tensor that is left out has no map.
            let required = plan.draft.channels.iter().filter(|channel| {
                let kind = &plan.source.kernel.signature.param(channel.load.window.tensor).kind;
                matches!(kind, ParamKind::Tensor { presence: Presence::Required, .. })
            });
            let prefetch = || required.clone().for_each(|own| m.prefetch_tensor_map(self.argument(load_map(own))));
            m.when(m.equal(self.thread.warp, plan.schedule.warps), || m.when(m.elect(), prefetch));
        }
        let sync = || {
            if plan.cluster_blocks() > 1 { m.sync_cluster() } else { m.sync_named(m.int(0), plan.registers.threads) }
        };
        if memory.tensor_columns > 0 { m.order_tensor_memory(sync) } else { sync() }
    }

    fn init_barriers(&self) {
        let (m, plan, memory) = (self.m, self.plan, &self.plan.memory);
        let init = |first: u32, count: u32, arrivals: u32| {
            (0..count)
                .for_each(|at| m.init_mbarrier(self.shared_address(first + at * Memory::BARRIER_BYTES), arrivals));
        };
        let readers = if plan.warps_read_slots() { plan.schedule.warps } else { self.groups() };
        for ((&full, slots), ring) in memory.ring_barriers.iter().zip(&memory.rings).zip(&plan.draft.rings) {
            let readers = readers * if ring.multicast { plan.cluster_blocks() } else { 1 };
            init(full, slots.depth, 1);
            init(full + slots.depth * Memory::BARRIER_BYTES, slots.depth, readers);
        }
        if memory.tensor_columns > 0 {
            init(memory.product_barriers, self.groups() * Memory::PRODUCT_BARRIERS, 1);
        }
        m.fence_mbarrier_init();
    }

    pub fn tensor_memory_slot(&self) -> warploom_dsl::ssa::Value {
        self.shared_address(
            self.plan.memory.product_barriers + self.groups() * Memory::PRODUCT_BARRIERS * Memory::BARRIER_BYTES,
        )
    }

    fn consume(&self) {
        let (m, plan, group) = (self.m, self.plan, self.thread.group());
        if plan.schedule.turns {
            m.when(m.equal(group, self.groups() - 1), || self.pass_turn());
        }
        self.with_aligned_copy(|context| context.run(&plan.compute));
        if plan.schedule.turns {
            m.when(m.equal(group, 0), || self.take_turn());
        }
        if plan.memory.staging.bytes > 0 {
            m.wait_tensor_stores(0);
        }
        if plan.memory.tensor_columns > 0 {
            m.order_tensor_memory(|| self.sync_compute());
            m.when(m.equal(self.thread.warp, 0), || {
                m.free_tensor_memory(self.tensor_memory(), plan.memory.tensor_columns)
            });
        }
    }

    fn run(&self, program: &Program) {
        let (m, memory) = (self.m, &self.plan.memory);
        let rings = || memory.rings.iter().map(|&slots| Cursor::new(m, slots)).collect();
        let staging = Cursor::new(m, memory.staging);
        let cursors =
            Cursors { fills: rings(), awaits: rings(), staging, started: m.variable(0), landed: m.variable(0) };
        self.for_each_instance(|position, exists| {
            let (tiles, values) = (Defined::new(program), vec![Vec::new(); program.types.len()]);
            Role { context: self.for_instance(), program, tiles, cursors: &cursors, position, exists, values }
                .block(&program.body);
        });
    }

    /// LLVM hoists the addresses of an epilogue out of a persistent loop, where they spill if registers are short.
    fn for_instance(&self) -> Self {
        if !self.plan.schedule.persistent || self.plan.registers.spare >= ROOM_FOR_HOISTING {
            return *self;
        }
        let token = self.m.token();
        Self { renewed: Some(token), thread: self.thread.after(token), ..*self }
    }

    pub fn take_turn(&self) {
        self.m.sync_named(self.m.add(self.thread.group(), FIRST_TURN_BARRIER), TURN_THREADS);
    }

    pub fn pass_turn(&self) {
        let next = self.m.rem(self.m.add(self.thread.group(), 1), self.groups());
        self.m.arrive_named(self.m.add(next, FIRST_TURN_BARRIER), TURN_THREADS);
    }
}

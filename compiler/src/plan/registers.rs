//! Estimates the registers that a plan keeps live, and shares out the register file among its roles.

use super::{Block, Draft, Op, Place, Product, Program};
use crate::layout::{LANES, WARPS_PER_GROUP};
use crate::schedule::{Refusal, Schedule};
use crate::tile::Unit;
use rustc_hash::FxHashSet;
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::Target;

const REGISTERS_PER_SM: u32 = 65536;
const MOST_PER_THREAD: u32 = 255;
/// `setmaxnreg` and the allocator count in these.
const GRANULE: u32 = 8;
/// Addresses, counters and temporaries.
const OVERHEAD: u32 = 16;
/// More while a tile is loaded.
const LOAD_OVERHEAD: u32 = 8;
/// More where threads copy beside an asynchronous unit.
const COPY_OVERHEAD: u32 = 32;
/// All of it for `mma.sync`, which also holds operand fragments and the addresses of its copies.
const WARP_UNIT_OVERHEAD: u32 = 60;
/// The part of that which a producer takes over.
const COPY_ADDRESSES: u32 = 28;
/// The same where operands pass through registers on their way to shared memory.
const UNSTREAMED_OVERHEAD: u32 = 96;
/// More where `mma.sync` lacks the operands' type: bf16 goes a band at a time, and fp8 is widened.
const BANDED_OVERHEAD: u32 = 40;
const WIDENED_OVERHEAD: u32 = 16;
/// The plainest schedule may spill up to here, so that a kernel with large tiles runs at all.
const MOST_WITH_SPILLS: u32 = 1024;
/// ptxas wants room for a whole `wgmma` and this much more in the count at entry, whatever `setmaxnreg` gives later.
const INSTRUCTION_OVERHEAD: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct RegisterBudget {
    pub threads: u32,
    pub at_entry: u32,
    /// For each consumer and producer thread, if they trade.
    pub traded: Option<(u32, u32)>,
    /// What a computing thread may have, less the estimate.
    pub spare: i32,
    /// Whether it is short by more than ptxas can make up.
    pub spills: bool,
}

impl RegisterBudget {
    pub fn new(draft: &Draft, target: &Target, schedule: &Schedule) -> Result<Self, Refusal> {
        let needed = draft.registers + super::prefetch::registers(draft, target, schedule);
        let has_producer = draft.has_producer(target);
        let is_relieved = has_producer && super::products::feeds_warps_by_engine(target);
        let needed = needed.saturating_sub(if is_relieved { COPY_ADDRESSES } else { 0 });
        let copies = schedule.streaming && !has_producer && draft.products.iter().any(|own| own.unit.is_asynchronous());
        let needed = needed + if copies { COPY_OVERHEAD } else { 0 };
        let consumers = schedule.warps / WARPS_PER_GROUP;
        let groups = consumers + u32::from(has_producer);
        let (threads, blocks) = (groups * WARPS_PER_GROUP * LANES, schedule.blocks_per_sm);
        if threads * blocks > target.threads_per_sm {
            return Err(format!("{blocks} blocks of {threads} threads exceed an SM's {}", target.threads_per_sm).into());
        }
        let round = |registers: u32| registers / GRANULE * GRANULE;
        let at_entry = round(REGISTERS_PER_SM / (threads * blocks)).min(MOST_PER_THREAD);
        // A producer has room to spare in 40, and gives up more only where the consumers are short.
        let traded =
            [40, 32, 24].map(|producer| (round((at_entry * groups).saturating_sub(producer) / consumers), producer));
        let most = traded.into_iter().rev().max_by_key(|&(consumer, _)| consumer);
        let roomy = traded.into_iter().find(|&(consumer, _)| consumer >= needed + 2 * GRANULE);
        let traded = roomy.or(most).filter(|_| has_producer && at_entry < MOST_PER_THREAD);
        let in_warpgroups = draft.products.iter().filter(|product| product.unit == Unit::Warpgroup);
        let widest =
            in_warpgroups.map(|product| product.instruction_columns() / 2 + INSTRUCTION_OVERHEAD).max().unwrap_or(0);
        let may_spill = !schedule.streaming && at_entry == MOST_PER_THREAD && needed <= MOST_WITH_SPILLS;
        match traded.map_or(at_entry, |(consumer, _)| consumer) {
            limit if needed > limit && !may_spill => {
                Err(format!("about {needed} registers a thread are live, and it may have {limit}").into())
            }
            _ if widest > at_entry => {
                Err(format!("one dot needs {widest} registers at entry, and a thread starts with {at_entry}").into())
            }
            limit => {
                // Pressed, ptxas gets by on what a streamed dot takes.
                let streamed = |product: &Product| match product.unit.is_asynchronous() {
                    true => OVERHEAD + COPY_OVERHEAD,
                    false => WARP_UNIT_OVERHEAD,
                };
                let slack = draft.products.iter().map(streamed).max().map_or(0, |own| UNSTREAMED_OVERHEAD - own);
                let spills = needed > limit + slack + emulation_overhead(&draft.products, target);
                Ok(Self { threads, at_entry, traded, spare: limit as i32 - needed as i32, spills })
            }
        }
    }
}

/// Counts only where whole tiles must exist at once. Between such points ptxas works element by element.
pub fn peak(program: &Program, products: &[Product], target: &Target) -> u32 {
    let mut counter = Counter { program, products, definitions: program.definitions(), peak: 0 };
    counter.block(&program.body, FxHashSet::default());
    let streams = program.body.any(&|inst| matches!(inst.op(), Some(Op::Stream(_))));
    let overhead = match products.iter().any(|product| product.unit == Unit::Warp) {
        _ if !streams && !products.is_empty() => UNSTREAMED_OVERHEAD,
        true => WARP_UNIT_OVERHEAD,
        false => OVERHEAD,
    };
    counter.peak + overhead + emulation_overhead(products, target)
}

fn emulation_overhead(products: &[Product], target: &Target) -> u32 {
    let overhead = |product: &Product| match product.unit {
        Unit::Warp if product.is_banded(target) => BANDED_OVERHEAD,
        Unit::Warp if product.atom(target).is_none() && product.a.element.is_float() => WIDENED_OVERHEAD,
        _ => 0,
    };
    products.iter().map(overhead).max().unwrap_or(0)
}

struct Counter<'a> {
    program: &'a Program,
    products: &'a [Product],
    definitions: Vec<Option<&'a super::Inst>>,
    peak: u32,
}

impl Counter<'_> {
    fn block(&mut self, block: &Block, mut live: FxHashSet<Value>) {
        live.extend(&block.yields);
        for inst in block.insts.iter().rev() {
            if matches!(
                inst.op(),
                None | Some(Op::Wait { .. } | Op::Vote | Op::Convert(_) | Op::Exchange(_) | Op::Tile(ir::Op::Load(_)))
            ) {
                self.count(&live, if let Some(Op::Tile(_)) = inst.op() { LOAD_OVERHEAD } else { 0 });
            }
            if let Some(Op::Start(_)) = inst.op() {
                self.count(
                    &live
                        .iter()
                        .chain(&inst.args[..1])
                        .chain(inst.args.iter().skip(3))
                        .chain(&inst.results)
                        .copied()
                        .collect(),
                    0,
                );
            }
            live.retain(|value| !inst.results.contains(value));
            // A product reads `a` until it lands.
            let started = inst.args.first().and_then(|token| self.definitions[token.index()]);
            live.extend(started.filter(|start| matches!(start.op(), Some(Op::Start(_)))).map(|start| start.args[0]));
            let mut defined_inside = FxHashSet::<Value>::default();
            inst.walk(&mut |inner| {
                defined_inside.extend(inner.blocks().iter().flat_map(|b| &b.params).chain(&inner.results))
            });
            let inputs = inst.uses().into_iter().filter(|used| !defined_inside.contains(used));
            let mut around = live.clone();
            live.extend(inputs);
            if let Kind::For(_) = inst.kind {
                around.extend(live.iter().filter(|value| !inst.args.contains(value)));
            }
            inst.blocks().iter().for_each(|inner| self.block(inner, around.clone()));
        }
    }

    fn count(&mut self, live: &FxHashSet<Value>, extra: u32) {
        self.peak = self.peak.max(live.iter().map(|&value| self.words(value)).sum::<u32>() + extra);
    }

    fn words(&self, value: Value) -> u32 {
        let ty = self.program.type_of(value);
        match (&ty.place, self.definitions[value.index()]) {
            (Place::Shared(_), _) => 0,
            (Place::InFlight(_), _) if self.products.iter().any(|product| product.unit == Unit::TensorMemory) => 0,
            (_, Some(inst)) if inst.op() == Some(&Op::Tile(ir::Op::Broadcast)) => self.words(inst.args[0]),
            // Tiles of a few words are part of the overhead.
            _ if ty.layout().count() <= 4 => 0,
            _ => (ty.layout().count() as u32 * ty.element.bits()).div_ceil(32),
        }
    }
}

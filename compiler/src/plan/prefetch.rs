//! Runs the loads of a single role ahead of their use, where every thread copies a part of each tile.
//!
//! A slot needs no release here: one barrier a step tells both that its tile has arrived and that the slot of the step
//! before is free.
//!
//! Without asynchronous copies, a step starts by loading a later tile into registers, and ends by storing it. Those
//! registers count as one stage of the schedule's depth.

use super::channels::stream_of;
use super::{Block, Builder, Draft, Inst, Op, Place, Program, Ring, Type};
use crate::layout::{LANES, Layout};
use crate::schedule::Schedule;
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir::{self, BinaryOp, CompareOp};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{CopyEngine, Target};
use warploom_types::{Element, Literal};

pub fn apply(draft: &Draft, target: &Target, schedule: &Schedule) -> Program {
    let slots = loop_slots(target, schedule);
    let mut prefetcher = Prefetcher {
        builder: Builder::new(draft.program.types.clone()),
        draft,
        warps: schedule.warps,
        through_registers: target.copy_engine == CopyEngine::Registers,
        ahead: (slots - 1).max((schedule.depth > 1).into()),
        slots,
    };
    prefetcher.insts(&draft.program.body, false);
    let mut program = prefetcher.builder.finish();
    program.prune();
    program
}

/// The slots of each ring inside a loop.
pub fn loop_slots(target: &Target, schedule: &Schedule) -> u32 {
    if target.copy_engine == CopyEngine::Registers { (schedule.depth - 1).max(1) } else { schedule.depth }
}

/// The registers of each thread that hold tiles on their way to shared memory.
pub fn registers(draft: &Draft, target: &Target, schedule: &Schedule) -> u32 {
    if target.copy_engine != CopyEngine::Registers || schedule.depth == 1 {
        return 0;
    }
    let words = |ring: &Ring| ring.slot_bytes.div_ceil(4 * LANES * schedule.warps);
    draft.rings.iter().filter(|ring| ring.in_loop).map(words).sum()
}

struct Prefetcher<'a> {
    builder: Builder,
    draft: &'a Draft,
    warps: u32,
    through_registers: bool,
    ahead: u32,
    slots: u32,
}

impl Prefetcher<'_> {
    fn scalar(&mut self, op: ir::Op, args: &[Value], element: Element) -> Value {
        let place = Place::Registers(Layout::replicated(&[], self.warps));
        self.builder.op(Op::Tile(op), args, Type { element, place })
    }

    /// Adds an operation that only asynchronous copies need.
    fn track_copies(&mut self, op: Op) {
        if !self.through_registers {
            self.builder.effect(op, &[]);
        }
    }

    fn insts(&mut self, block: &Block, prefetched: bool) {
        for inst in &block.insts {
            self.builder.span = inst.span;
            match &inst.kind {
                Kind::Op(Op::Release(_)) => {}
                &Kind::Op(Op::Stream(channel)) => {
                    if !prefetched {
                        self.fetch_now(channel, &inst.args);
                    }
                    self.builder.append(Kind::Op(Op::Await(channel)), Vec::new(), inst.results.clone());
                }
                _ => self.control_flow(inst),
            }
        }
    }

    fn fetch_now(&mut self, channel: usize, coordinates: &[Value]) {
        let always = self.scalar(ir::Op::Constant(Literal(1)), &[], Element::Bool);
        self.builder.effect(Op::Barrier, &[]);
        self.builder.effect(Op::Fill(channel), &[coordinates, &[always]].concat());
        self.track_copies(Op::CommitCopies);
        self.track_copies(Op::WaitCopies { pending: 0 });
        self.builder.effect(Op::Barrier, &[]);
    }

    fn control_flow(&mut self, inst: &Inst) {
        let slice = if let Kind::For(body) = &inst.kind { load_slice(body).filter(|_| self.ahead > 0) } else { None };
        if let Some(slice) = &slice {
            self.builder.effect(Op::Barrier, &[]);
            let (index, end) = (self.builder.fresh_like(&inst.args[..1]), self.run_ahead(inst.args[0]));
            self.builder.open(index.clone());
            self.fill(inst, slice, index[0], false);
            let prologue = self.builder.close(Vec::new());
            self.builder.append_for(inst.args[0], end, &[], prologue);
        }
        let mut copy = inst.clone();
        for inner in copy.blocks_mut() {
            self.builder.open(inner.params.clone());
            let mut fetched = Vec::new();
            if let Some(slice) = &slice {
                self.track_copies(Op::WaitCopies { pending: self.ahead - 1 });
                self.builder.effect(Op::Barrier, &[]);
                let index = self.run_ahead(inner.params[0]);
                fetched = self.fill(inst, slice, index, self.through_registers);
            }
            self.insts(inner, slice.is_some());
            if !fetched.is_empty() && self.slots == 1 {
                self.builder.effect(Op::Barrier, &[]);
            }
            fetched.into_iter().for_each(|(channel, args)| self.builder.effect(Op::Deposit(channel), &args));
            *inner = self.builder.close(inner.yields.clone());
        }
        self.builder.push(copy);
    }

    fn run_ahead(&mut self, index: Value) -> Value {
        let ahead = self.scalar(ir::Op::Constant(Literal(self.ahead.into())), &[], Element::I32);
        self.scalar(ir::Op::Binary(BinaryOp::Add), &[index, ahead], Element::I32)
    }

    /// Starts the copies of step `index` of a loop, if it has such a step, as one group. If they are to stop
    /// `in_registers`, it gives the channel and the operands of each deposit.
    fn fill(&mut self, source: &Inst, slice: &[&Inst], index: Value, in_registers: bool) -> Vec<(usize, [Value; 2])> {
        let mut fetched = Vec::new();
        let exists = self.scalar(ir::Op::Compare(CompareOp::Less), &[index, source.args[1]], Element::Bool);
        let mut renamed: FxHashMap<Value, Value> = [(source.blocks()[0].params[0], index)].into_iter().collect();
        for &inst in slice {
            let Some((channel, slot)) = stream_of(inst) else {
                self.builder.copy(inst, &mut renamed);
                continue;
            };
            let args: Vec<Value> =
                inst.args.iter().map(|arg| *renamed.get(arg).unwrap_or(arg)).chain([exists]).collect();
            if in_registers {
                let place = Place::Registers(self.draft.channels[channel].copy_layout(self.warps));
                let ty = Type { element: self.builder.type_of(slot).element, place };
                fetched.push((channel, [self.builder.op(Op::Fetch(channel), &args, ty), exists]));
            } else {
                self.builder.effect(Op::Fill(channel), &args);
            }
        }
        self.track_copies(Op::CommitCopies);
        fetched
    }
}

/// A body's streams and the scalars behind them, if they follow from the index alone.
fn load_slice(body: &Block) -> Option<Vec<&Inst>> {
    let (mut needed, mut slice) = (FxHashSet::default(), Vec::new());
    for inst in body.insts.iter().rev() {
        if stream_of(inst).is_some() || inst.results.iter().any(|result| needed.contains(result)) {
            needed.extend(inst.uses());
            slice.insert(0, inst);
        }
    }
    let mut only_scalars = true;
    for inner in slice.iter().flat_map(|inst| inst.blocks()) {
        inner.walk(&mut |inst| only_scalars &= !inst.op().is_some_and(warploom_dsl::ssa::Operation::has_effect));
    }
    (only_scalars && !slice.is_empty() && body.params[1..].iter().all(|param| !needed.contains(param))).then_some(slice)
}

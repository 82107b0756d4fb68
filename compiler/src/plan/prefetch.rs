//! Runs the loads of a single role ahead of their use, where every thread copies a part of each tile.
//!
//! A slot needs no release here: one barrier a step tells both that its tile has arrived and that the slot of the step
//! before is free.

use super::channels::stream_of;
use super::{Block, Builder, Inst, Op, Place, Program, Type};
use crate::layout::Layout;
use crate::schedule::Schedule;
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir::{self, BinaryOp, CompareOp};
use warploom_dsl::ssa::{Kind, Value};
use warploom_types::{Element, Literal};

pub fn apply(program: &Program, schedule: &Schedule) -> Program {
    let scalar = Place::Registers(Layout::replicated(&[], schedule.warps));
    let mut prefetcher = Prefetcher { builder: Builder::new(program.types.clone()), ahead: schedule.depth - 1, scalar };
    prefetcher.insts(&program.body, false);
    let mut program = prefetcher.builder.finish();
    program.prune();
    program
}

struct Prefetcher {
    builder: Builder,
    ahead: u32,
    scalar: Place,
}

impl Prefetcher {
    fn scalar(&mut self, op: ir::Op, args: &[Value], element: Element) -> Value {
        self.builder.op(Op::Tile(op), args, Type { element, place: self.scalar.clone() })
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
        for op in [Op::CommitCopies, Op::WaitCopies { pending: 0 }, Op::Barrier] {
            self.builder.effect(op, &[]);
        }
    }

    fn control_flow(&mut self, inst: &Inst) {
        let slice = if let Kind::For(body) = &inst.kind { load_slice(body).filter(|_| self.ahead > 0) } else { None };
        if let Some(slice) = &slice {
            self.builder.effect(Op::Barrier, &[]);
            let (index, end) = (self.builder.fresh_like(&inst.args[..1]), self.run_ahead(inst.args[0]));
            self.builder.open(index.clone());
            self.fill(inst, slice, index[0]);
            let prologue = self.builder.close(Vec::new());
            self.builder.append_for(inst.args[0], end, &[], prologue);
        }
        let mut copy = inst.clone();
        for inner in copy.blocks_mut() {
            self.builder.open(inner.params.clone());
            if let Some(slice) = &slice {
                self.builder.effect(Op::WaitCopies { pending: self.ahead - 1 }, &[]);
                self.builder.effect(Op::Barrier, &[]);
                let index = self.run_ahead(inner.params[0]);
                self.fill(inst, slice, index);
            }
            self.insts(inner, slice.is_some());
            *inner = self.builder.close(inner.yields.clone());
        }
        self.builder.push(copy);
    }

    fn run_ahead(&mut self, index: Value) -> Value {
        let ahead = self.scalar(ir::Op::Constant(Literal(self.ahead.into())), &[], Element::I32);
        self.scalar(ir::Op::Binary(BinaryOp::Add), &[index, ahead], Element::I32)
    }

    /// Starts the copies of step `index` of a loop, if it has such a step, as one group.
    fn fill(&mut self, source: &Inst, slice: &[&Inst], index: Value) {
        let exists = self.scalar(ir::Op::Compare(CompareOp::Less), &[index, source.args[1]], Element::Bool);
        let mut renamed: FxHashMap<Value, Value> = [(source.blocks()[0].params[0], index)].into_iter().collect();
        for &inst in slice {
            match stream_of(inst) {
                Some((channel, _)) => {
                    let (kind, args) = (Kind::Op(Op::Fill(channel)), [&inst.args[..], &[exists]].concat());
                    self.builder.copy(&Inst { kind, args, results: Vec::new(), span: inst.span }, &mut renamed);
                }
                None => self.builder.copy(inst, &mut renamed),
            }
        }
        self.builder.effect(Op::CommitCopies, &[]);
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

//! Writes the plan's first form: each Tile IR operation in the layouts that inference chose, with the moves between.

mod revisits;

use super::infer::Places;
use super::stores::staging_layout;
use super::{Block, Builder, Op, Place, Program, Source, Type};
use crate::layout::{Conversion, LANE_BITS, LANES, Layout, Step};
use revisits::Revisit;
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::CopyEngine;
use warploom_types::Element;

/// Past this many parts for each thread, the threads share out the last step of a reduction.
const MOST_GATHERED_ELEMENTS: u32 = 32;

pub fn program(source: &Source, places: &Places, streaming: bool) -> Program {
    let stages_stores = streaming && source.target.copy_engine == CopyEngine::Tensor;
    let placed = vec![Vec::new(); source.kernel.program.types.len()];
    let revisits = revisits::find(source, places);
    let mut writer = Writer { source, places, stages_stores, revisits, builder: Builder::new(Vec::new()), placed };
    writer.insts(&source.kernel.program.body);
    let mut program = writer.builder.finish();
    program.prune();
    program
}

struct Writer<'a> {
    source: &'a Source<'a>,
    places: &'a Places<'a>,
    stages_stores: bool,
    /// For each parameter.
    revisits: Vec<Revisit>,
    builder: Builder,
    /// For each Tile IR value, its copies in the plan.
    placed: Vec<Vec<Value>>,
}

impl Writer<'_> {
    fn typed(&self, value: Value, place: Place) -> Type {
        Type { element: self.source.kernel.program.type_of(value).element, place }
    }

    fn find(&self, value: Value, place: &Place) -> Option<Value> {
        self.placed[value.index()].iter().copied().find(|&copy| self.builder.type_of(copy).place == *place)
    }

    fn get(&self, value: Value, place: &Place) -> Value {
        self.find(value, place).expect("a value is put wherever it is wanted")
    }

    /// The copy of `source` in the layout of `joined`, which control flow passes it to.
    fn flowing_into(&self, source: Value, joined: Value) -> Value {
        self.get(source, &Place::Registers(self.places.homes[joined.index()][0].clone()))
    }

    /// Records the computed `copies` of a value, and moves one to every other place where it is wanted.
    fn define(&mut self, value: Value, copies: Vec<Value>) {
        self.placed[value.index()] = copies;
        for place in &self.places.wants[value.index()] {
            if self.find(value, place).is_none() {
                let from = self.placed[value.index()][0];
                let op = match (&self.builder.type_of(from).place, place) {
                    (Place::Registers(from), Place::Registers(to)) => Op::Convert(Conversion::between(from, to)),
                    (Place::Shared(_), _) => Op::Read,
                    _ => Op::Write,
                };
                let moved = self.builder.op(op, &[from], self.typed(value, place.clone()));
                self.placed[value.index()].push(moved);
            }
        }
    }

    fn fresh_homes(&mut self, values: &[Value]) -> Vec<Value> {
        let home = |value: &Value| self.typed(*value, Place::Registers(self.places.homes[value.index()][0].clone()));
        values.iter().map(home).collect::<Vec<_>>().into_iter().map(|ty| self.builder.fresh(ty)).collect()
    }

    fn insts(&mut self, block: &ir::Block) {
        for inst in &block.insts {
            self.builder.span = inst.span;
            match &inst.kind {
                Kind::Op(op) => self.operation(op, inst),
                _ => self.control_flow(inst),
            }
        }
    }

    fn nested(&mut self, block: &ir::Block, results: &[Value]) -> Block {
        let params = self.fresh_homes(&block.params);
        self.builder.open(params.clone());
        block.params.iter().zip(params).for_each(|(&param, copy)| self.define(param, vec![copy]));
        self.insts(block);
        let yields =
            block.yields.iter().zip(results).map(|(&yielded, &result)| self.flowing_into(yielded, result)).collect();
        self.builder.close(yields)
    }

    fn control_flow(&mut self, inst: &ir::Inst) {
        let (kind, scalars) = match &inst.kind {
            Kind::If(arms) => (Kind::If(Box::new(arms.each_ref().map(|arm| self.nested(arm, &inst.results)))), 1),
            _ => (Kind::For(Box::new(self.nested(&inst.blocks()[0], &inst.results))), 2),
        };
        let initial =
            inst.args[scalars..].iter().zip(&inst.results).map(|(&arg, &result)| self.flowing_into(arg, result));
        let args = inst.args[..scalars].iter().map(|arg| self.placed[arg.index()][0]).chain(initial).collect();
        let results = self.fresh_homes(&inst.results);
        self.builder.span = inst.span;
        self.builder.append(kind, args, results.clone());
        inst.results.iter().zip(results).for_each(|(&result, copy)| self.define(result, vec![copy]));
    }

    fn operation(&mut self, op: &ir::Op, inst: &ir::Inst) {
        // Program order holds within an instance, and other threads may have made the access before.
        let revisit = op.tensor().map_or(Revisit::Never, |tensor| self.revisits[tensor.0 as usize]);
        if revisit == Revisit::ByAnyThread {
            self.builder.effect(Op::Barrier, &[]);
        }
        let Some(&result) = inst.results.first() else {
            let layout = self.places.effect_layout(inst);
            let args = self.operands(op, inst, &layout).0;
            match op {
                ir::Op::Store(window)
                    if self.stages_stores && revisit == Revisit::Never && self.can_stage(window, &args) =>
                {
                    self.builder.effect(Op::StagedStore(window.clone()), &args);
                }
                _ => self.builder.effect(Op::Tile(op.clone()), &args),
            }
            return;
        };
        let copies = self.places.homes[result.index()].iter().map(|home| self.compute(op, inst, home)).collect();
        self.define(result, copies);
    }

    fn can_stage(&self, window: &ir::Window, args: &[Value]) -> bool {
        staging_layout(window, self.builder.type_of(args[args.len() - 1])).is_some()
    }

    fn operands(&self, op: &ir::Op, inst: &ir::Inst, home: &Layout) -> (Vec<Value>, bool) {
        let demand = self.places.demand(op, inst, home);
        (demand.operands.iter().map(|(value, place)| self.get(*value, place)).collect(), demand.exchanges)
    }

    fn compute(&mut self, op: &ir::Op, inst: &ir::Inst, home: &Layout) -> Value {
        let result = inst.results[0];
        let (args, exchanges) = self.operands(op, inst, home);
        let ty = self.typed(result, Place::Registers(home.clone()));
        if let Some(channel) = self.places.channels.get(&result) {
            let at = self.places.channels.range(..result).count();
            return self.builder.op(Op::Stream(at), &args, self.typed(result, Place::Shared(channel.layout.clone())));
        }
        match op {
            ir::Op::Dot => {
                let product = self.places.products.range(..result).count();
                let started =
                    self.builder.op(Op::Start(product), &args, self.typed(result, Place::InFlight(home.clone())));
                self.builder.op(Op::Wait { product, pending: 0 }, &[started], ty)
            }
            ir::Op::Reduce { axis, .. } => self.reduce(op, *axis as usize, args[0], ty),
            ir::Op::Atomic(..) if home.digits.iter().any(|digit| digit.step.is_none()) => {
                // One of the threads that hold an element runs its atomic, and tells the others.
                let owned = self.builder.op(Op::Tile(op.clone()), &args, ty.clone());
                self.builder.op(Op::Convert(Conversion::Shared), &[owned], ty)
            }
            ir::Op::Binary(ir::BinaryOp::Mul) if self.rescales(inst) => self.builder.op(Op::Rescale, &args, ty),
            _ if exchanges => self.builder.op(Op::Exchange(op.clone()), &args, ty),
            _ => self.builder.op(Op::Tile(op.clone()), &args, ty),
        }
    }

    fn rescales(&self, product: &ir::Inst) -> bool {
        let factor = self.places.definitions[product.args[1].index()].and_then(ir::Inst::op);
        let is_f32 = self.source.kernel.program.type_of(product.args[0]).element == Element::F32;
        is_f32 && self.source.facts.is_carried(product.args[0]) && factor == Some(&ir::Op::Broadcast)
    }

    /// Folds within warps, and then, if several share the axis, gives every thread all their parts to fold.
    fn reduce(&mut self, op: &ir::Op, axis: usize, mut tile: Value, ty: Type) -> Value {
        let mut partial = ty.layout().clone();
        let warp_digits = self.builder.type_of(tile).layout().digits.iter().zip(&mut partial.digits).skip(LANE_BITS);
        for (_, digit) in warp_digits.filter(|(source, _)| source.step.is_some_and(|step| step.axis == axis)) {
            digit.step = Some(Step { axis, stride: partial.shape[axis] });
            partial.shape[axis] *= digit.radix;
        }
        let mut result = ty.layout().clone();
        let placed = |layout| Type { element: ty.element, place: Place::Registers(layout) };
        if partial.shape[axis] > 1 {
            if result.count() as u32 * partial.shape[axis] > MOST_GATHERED_ELEMENTS {
                result = Layout::coalesced(&result.shape, result.threads() / LANES);
            }
            let gathered = Layout { shape: partial.shape.clone(), ..result.clone() };
            tile = self.builder.op(Op::Tile(op.clone()), &[tile], placed(partial));
            tile = self.builder.op(Op::Convert(Conversion::Shared), &[tile], placed(gathered));
        }
        tile = self.builder.op(Op::Tile(op.clone()), &[tile], placed(result.clone()));
        if result == *ty.layout() {
            tile
        } else {
            self.builder.op(Op::Convert(Conversion::between(&result, ty.layout())), &[tile], ty)
        }
    }
}

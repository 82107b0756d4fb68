//! Takes a loop's small loads, such as the entries of a block list and their scales, off the path to its dots.
//!
//! A scalar that says where to load next is itself loaded one step ahead. Then whatever is small, and not needed to start
//! the step's first asynchronous product, moves behind that start, where the warp would only wait.

use super::{Block, Builder, Inst, Op, Place, Product, Program, Source, Type, steps};
use crate::tile::is_pure;
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Rewriter, Value};

/// Of a thread. The estimate of registers counts such tiles as overhead, so moving them leaves it as it is.
const MOST_SMALL_ELEMENTS: usize = 4;

pub fn apply(source: &Source, products: &[Product], program: Program) -> Program {
    let mut mover = Mover { source, products, builder: Builder::new(program.types) };
    mover.insts(&program.body.insts);
    let mut program = mover.builder.finish();
    program.prune();
    program
}

struct Mover<'a> {
    source: &'a Source<'a>,
    products: &'a [Product],
    builder: Builder,
}

fn is_load(inst: &Inst) -> bool {
    matches!(inst.op(), Some(Op::Tile(ir::Op::Load(_))))
}

impl Rewriter<Op, Type> for Mover<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn insts(&mut self, insts: &[Inst]) {
        for inst in insts {
            let mut inst = self.rewritten(inst);
            self.builder.span = inst.span;
            if let Kind::For(body) = &mut inst.kind {
                let first_values = self.load_ahead(body, inst.args[0]);
                inst.results.extend(self.builder.fresh_like(&first_values));
                inst.args.extend(first_values);
                self.sink_below_first_start(&mut body.insts);
            }
            self.builder.push(inst);
        }
    }
}

impl Mover<'_> {
    /// Whether it can run anywhere, stays within each thread, and has no more than `elements` of any tile there.
    fn is_light(&self, inst: &Inst, elements: usize) -> bool {
        let fits = |value: &Value| match &self.builder.type_of(*value).place {
            Place::Registers(layout) => layout.count() <= elements && (elements > 1 || layout.shape.is_empty()),
            _ => false,
        };
        let moves = |op: &ir::Op| {
            is_pure(&self.source.kernel.signature, op)
                && !matches!(op, ir::Op::Reduce { .. } | ir::Op::PrefixSum { .. })
        };
        matches!(inst.op(), Some(Op::Tile(op)) if moves(op)) && inst.args.iter().chain(&inst.results).all(fits)
    }

    /// The scalar loads that follow from the loop's index alone, with the arithmetic before them.
    fn known_ahead<'b>(&self, body: &'b Block) -> Vec<&'b Inst> {
        let mut unknown: FxHashSet<Value> = body.params[1..].iter().copied().collect();
        let mut known = Vec::new();
        for inst in &body.insts {
            let is_known = self.is_light(inst, 1) && !inst.args.iter().any(|arg| unknown.contains(arg));
            unknown.extend(inst.results.iter().filter(|_| !is_known || is_load(inst)));
            known.extend(is_known.then_some(inst));
        }
        known
    }

    /// Makes the loop carry each such load that locates another. Gives their values for the first step.
    fn load_ahead(&mut self, body: &mut Block, start: Value) -> Vec<Value> {
        let mut locating = FxHashSet::default();
        for inst in body.insts.iter().rev() {
            let locates = is_load(inst) || matches!(inst.op(), Some(Op::Fill(_) | Op::Fetch(_)));
            if locates || self.is_light(inst, 1) && locating.contains(&inst.results[0]) {
                locating.extend(inst.args.iter().copied());
            }
        }
        let known = self.known_ahead(body);
        let index = body.params[0];
        let mut moving = vec![index];
        for inst in &known {
            moving.extend(inst.args.iter().any(|arg| moving.contains(arg)).then_some(inst.results[0]));
        }
        let loads = known.iter().filter(|inst| is_load(inst)).map(|inst| inst.results[0]);
        let carried: Vec<Value> = loads.filter(|value| locating.contains(value) && moving.contains(value)).collect();
        if carried.is_empty() {
            return carried;
        }
        let values_at = |builder: &mut Builder, step: Value| {
            let mut renamed: FxHashMap<Value, Value> = [(index, step)].into_iter().collect();
            known.iter().for_each(|inst| builder.copy(inst, &mut renamed));
            carried.iter().map(|value| renamed[value]).collect::<Vec<_>>()
        };
        let first_values = values_at(&mut self.builder, start);

        // A read past the end of a tensor gives zero, so the last step may look ahead too.
        self.builder.open([&body.params[..], &carried].concat());
        let next = steps::later(&mut self.builder, index, 1);
        let next_values = values_at(&mut self.builder, next);
        let stays = |inst: &&Inst| !inst.results.iter().any(|result| carried.contains(result));
        body.insts.iter().filter(stays).for_each(|inst| self.builder.push(inst.clone()));
        *body = self.builder.close([&body.yields[..], &next_values].concat());
        first_values
    }

    fn sink_below_first_start(&self, insts: &mut Vec<Inst>) {
        let starts =
            |inst: &Inst| matches!(inst.op(), Some(&Op::Start(own)) if self.products[own].unit.is_asynchronous());
        let Some(start) = insts.iter().position(starts) else { return };
        let (mut needed, mut staying, mut sunk) = (FxHashSet::default(), Vec::new(), Vec::new());
        for inst in insts.drain(..=start).rev() {
            if self.is_light(&inst, MOST_SMALL_ELEMENTS) && !needed.contains(&inst.results[0]) {
                sunk.push(inst);
            } else {
                needed.extend(inst.uses());
                staying.push(inst);
            }
        }
        insts.splice(0..0, staying.into_iter().rev().chain(sunk.into_iter().rev()));
    }
}

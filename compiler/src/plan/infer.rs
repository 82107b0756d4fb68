//! Layout inference: once, from the dots outward, with no repair.
//!
//! Forward, dots and then reductions anchor all that follows from them. Backward, each operation tells its operands
//! where it wants them. A value with no anchor is made where it is wanted; a cheap one is made again for each place.

use super::channels::Channels;
use super::products::{Products, peel};
use super::{Place, Source, stored_bytes};
use crate::layout::{LANES, Layout, SharedLayout};
use crate::tile::is_pure;
use std::cell::OnceCell;
use warploom_dsl::ir::{Block, Inst, Op};
use warploom_dsl::ssa::{Kind, Operation, Value};

/// A load up to this size is repeated for each layout rather than converted.
const MOST_RELOADED_ELEMENTS: u32 = 1024;
/// A reduction of a last axis up to this long works on blocks, as a quantizer's does.
const LONGEST_BLOCK: u32 = 32;
/// What a thread holds of a block. Threads that share one all repeat the work on its result.
const BLOCK_RUN: u32 = 16;
/// The 32-bit elements of one vector.
const WORD_RUN: u32 = 4;

pub struct Places<'a> {
    source: &'a Source<'a>,
    pub products: &'a Products,
    pub channels: &'a Channels,
    warps: u32,
    pub definitions: Vec<Option<&'a Inst>>,
    anchors: Vec<Option<Layout>>,
    cheap: Vec<bool>,
    stores_only_words: OnceCell<bool>,
    /// The layouts in which each value is computed.
    pub homes: Vec<Vec<Layout>>,
    /// Where its users read it.
    pub wants: Vec<Vec<Place>>,
}

/// How an operation runs to give a certain layout.
pub struct Demand {
    pub operands: Vec<(Value, Place)>,
    /// Whether elements change threads.
    pub exchanges: bool,
}

pub fn places<'a>(source: &'a Source, products: &'a Products, channels: &'a Channels, warps: u32) -> Places<'a> {
    let program = &source.kernel.program;
    let values = program.types.len();
    let (anchors, cheap, homes, wants) =
        (vec![None; values], vec![false; values], vec![vec![]; values], vec![vec![]; values]);
    let (definitions, stores_only_words) = (program.definitions(), OnceCell::new());
    let mut places =
        Places { source, products, channels, warps, definitions, anchors, cheap, stores_only_words, homes, wants };
    program.body.walk(&mut |inst| places.note_if_cheap(inst));
    for reductions_anchor in [false, true] {
        while places.spread_anchors(reductions_anchor) {}
    }
    places.demand_block(&program.body);
    places
}

pub fn is_elementwise(op: &Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Fma | Op::Cast)
}

impl<'a> Places<'a> {
    fn shape(&self, value: Value) -> &'a [u32] {
        &self.source.kernel.program.type_of(value).shape
    }

    /// The anchor of a value, or else the default.
    fn natural(&self, value: Value) -> Layout {
        self.anchors[value.index()].clone().unwrap_or_else(|| Layout::coalesced(self.shape(value), self.warps))
    }

    fn note_if_cheap(&mut self, inst: &Inst) {
        let (Some(op), &[result]) = (inst.op(), &inst.results[..]) else { return };
        let small = self.shape(result).iter().product::<u32>() <= MOST_RELOADED_ELEMENTS;
        self.cheap[result.index()] = match op {
            Op::Broadcast => true,
            Op::Dot | Op::Reduce { .. } | Op::PrefixSum { .. } => false,
            _ if op.tensor().is_some() && !small || !is_pure(&self.source.kernel.signature, op) => false,
            _ => inst.args.iter().all(|&arg| self.cheap[arg.index()] || self.shape(arg).is_empty()),
        };
    }

    /// Returns whether any value got an anchor.
    fn spread_anchors(&mut self, reductions_anchor: bool) -> bool {
        let before = self.anchors.iter().flatten().count();
        self.source.kernel.program.body.insts.iter().for_each(|inst| self.spread_through(inst, reductions_anchor));
        self.anchors.iter().flatten().count() > before
    }

    /// A branch or a loop hands on the anchors that arise in it, before a later reduction settles for the default.
    fn spread_through(&mut self, inst: &Inst, reductions_anchor: bool) {
        let spread_inside = |places: &mut Self| {
            let insts = inst.blocks().iter().flat_map(|block| &block.insts);
            insts.for_each(|inner| places.spread_through(inner, reductions_anchor));
        };
        match &inst.kind {
            Kind::Op(op) => {
                if reductions_anchor && matches!(op, Op::Reduce { .. } | Op::PrefixSum { .. }) {
                    if let Some(layout) = self.block_layout(op, inst.args[0]) {
                        self.anchor_with_sources(inst.args[0], layout);
                    }
                    self.anchors[inst.args[0].index()] = Some(self.natural(inst.args[0]));
                }
                if let Some(&result) = inst.results.first().filter(|result| self.anchors[result.index()].is_none()) {
                    self.anchors[result.index()] = self.follow(op, &inst.args, result);
                }
            }
            Kind::For(body) => {
                let unify_slots = |places: &mut Self| {
                    for (slot, &result) in inst.results.iter().enumerate() {
                        places.unify(&[result, body.params[slot + 1]], &[body.yields[slot], inst.args[slot + 2]]);
                    }
                };
                unify_slots(self);
                spread_inside(self);
                unify_slots(self);
            }
            Kind::If(arms) => {
                spread_inside(self);
                for (slot, &result) in inst.results.iter().enumerate() {
                    self.unify(&[result], &[arms[0].yields[slot], arms[1].yields[slot]]);
                }
            }
        }
    }

    /// The layout for a reduction of short blocks, if there are enough for every thread.
    fn block_layout(&self, op: &Op, tile: Value) -> Option<Layout> {
        let shape = self.shape(tile);
        let is_last = matches!(op, Op::Reduce { axis, .. } if *axis as usize + 1 == shape.len());
        let fills = shape.iter().product::<u32>() >= BLOCK_RUN * self.warps * LANES;
        (is_last && fills && shape[shape.len() - 1] <= LONGEST_BLOCK)
            .then(|| Layout::with_run(shape, self.warps, BLOCK_RUN))
    }

    /// Anchors a value and those that it is computed from in place, whose other users would want the default layout.
    fn anchor_with_sources(&mut self, value: Value, layout: Layout) {
        let mut pending = vec![(value, layout)];
        while let Some((value, layout)) = pending.pop() {
            if self.anchors[value.index()].is_some() || self.cheap[value.index()] {
                continue;
            }
            let stays = |op: &&Op| is_elementwise(op) || matches!(op, Op::Bitcast | Op::Reshape);
            if let Some((op, inst)) =
                self.definitions[value.index()].and_then(|inst| Some((inst.op().filter(stays)?, inst)))
            {
                pending.extend(inst.args.iter().filter_map(|&arg| Some((arg, self.operand_layout(op, arg, &layout)?))));
            }
            self.anchors[value.index()] = Some(layout);
        }
    }

    /// Gives `joined` one anchor: the first that they or their `sources` have.
    fn unify(&mut self, joined: &[Value], sources: &[Value]) {
        let anchor = joined.iter().chain(sources).find_map(|value| self.anchors[value.index()].clone());
        joined.iter().for_each(|value| self.anchors[value.index()].clone_from(&anchor));
    }

    /// The layout that `result` has if nothing moves.
    fn follow(&self, op: &Op, args: &[Value], result: Value) -> Option<Layout> {
        let shape = self.shape(result);
        let anchor = args.iter().find_map(|arg| self.anchors[arg.index()].as_ref());
        match op {
            Op::Dot => Some(self.products[&result].accumulator.clone()),
            Op::Broadcast | Op::Load(_) => None,
            Op::Reduce { .. } => Some(anchor?.project(shape)),
            Op::Reshape => anchor?.reshape(shape),
            Op::Permute(order) => Some(anchor?.permute(order)),
            Op::Bitcast => anchor?.bitcast(shape),
            Op::Slice { axis, start } => anchor?.resize(*axis as usize, shape[*axis as usize], &[*start]),
            Op::Concat { axis } => anchor?.resize(*axis as usize, shape[*axis as usize], &[]),
            _ => anchor.cloned(),
        }
    }

    fn want(&mut self, value: Value, place: Place) {
        if !self.wants[value.index()].contains(&place) {
            self.wants[value.index()].push(place);
        }
    }

    /// The layouts in which to compute `value`, now that its users have spoken.
    fn settle(&self, value: Value) -> Vec<Layout> {
        let mut homes = Vec::new();
        for place in &self.wants[value.index()] {
            let layout = match (place, &self.anchors[value.index()]) {
                (Place::Registers(layout), None) if self.can_make(value, layout) => layout.clone(),
                _ => self.fallback(value),
            };
            if homes.is_empty() || self.cheap[value.index()] && !homes.contains(&layout) {
                homes.push(layout);
            }
        }
        homes
    }

    /// A bitcast cannot deal the parts of one element to several threads.
    fn can_make(&self, value: Value, layout: &Layout) -> bool {
        self.bitcast_source(value).is_none_or(|source| layout.bitcast(self.shape(source)).is_some())
    }

    fn fallback(&self, value: Value) -> Layout {
        let natural = self.natural(value);
        match self.bitcast_source(value).filter(|_| !self.can_make(value, &natural)) {
            Some(source) => {
                self.natural(source).bitcast(self.shape(value)).expect("narrowing keeps every bit in its thread")
            }
            None => natural,
        }
    }

    fn bitcast_source(&self, value: Value) -> Option<Value> {
        self.definitions[value.index()].filter(|inst| inst.op() == Some(&Op::Bitcast)).map(|inst| inst.args[0])
    }

    fn demand_block(&mut self, block: &'a Block) {
        for inst in block.insts.iter().rev() {
            let Kind::Op(op) = &inst.kind else {
                self.demand_control_flow(inst);
                continue;
            };
            let mut homes = inst.results.first().map_or(Vec::new(), |&result| self.settle(result));
            if homes.is_empty() && op.has_effect() {
                homes.push(self.effect_layout(inst));
            }
            if inst.results.first().is_some_and(|result| self.channels.contains_key(result)) {
                homes.truncate(1);
            }
            for (operand, place) in
                homes.iter().flat_map(|home| self.demand(op, inst, home).operands).collect::<Vec<_>>()
            {
                self.want(operand, place);
            }
            inst.results.iter().for_each(|result| self.homes[result.index()].clone_from(&homes));
        }
    }

    fn demand_control_flow(&mut self, inst: &'a Inst) {
        let scalars = inst.args.len() - if matches!(inst.kind, Kind::For(_)) { inst.results.len() } else { 0 };
        let scalar = Layout::replicated(&[], self.warps);
        inst.args[..scalars].iter().for_each(|&arg| self.want(arg, Place::Registers(scalar.clone())));
        for (slot, &result) in inst.results.iter().enumerate() {
            let home = self.settle(result).pop().unwrap_or_else(|| self.natural(result));
            let sources = inst.blocks().iter().map(|block| &block.yields[slot]).chain(inst.args.get(scalars + slot));
            sources.for_each(|&source| self.want(source, Place::Registers(home.clone())));
            for value in inst.blocks()[0].params.get(slot + 1).into_iter().chain([&result]) {
                self.homes[value.index()] = vec![home.clone()];
            }
        }
        if let Kind::For(body) = &inst.kind {
            self.homes[body.params[0].index()] = vec![scalar];
        }
        inst.blocks().iter().for_each(|block| self.demand_block(block));
    }

    /// The layout in which an operation that is run for its effect takes its tiles.
    pub fn effect_layout(&self, inst: &Inst) -> Layout {
        let anchored =
            inst.args.iter().rfind(|arg| !self.shape(**arg).is_empty() && self.anchors[arg.index()].is_some());
        let Some(&tile) = anchored.or(inst.args.last()) else { return Layout::replicated(&[], self.warps) };
        let natural = self.natural(tile);
        // With longer runs, each store of a warp would write only half of every sector.
        if natural.run() > WORD_RUN && *self.stores_only_words.get_or_init(|| self.stores_only_words()) {
            return Layout::with_run(self.shape(tile), self.warps, WORD_RUN);
        }
        natural
    }

    /// Whether all that the kernel writes has 32 bits, and nothing else in it cares about layouts.
    fn stores_only_words(&self) -> bool {
        let (program, mut holds) = (&self.source.kernel.program, self.anchors.iter().all(Option::is_none));
        program.body.walk(&mut |inst| {
            holds &= match inst.op() {
                Some(Op::Store(_)) => inst.args.last().is_some_and(|&tile| program.type_of(tile).element.bits() == 32),
                Some(op) => !op.has_effect() && *op != Op::Bitcast,
                None => true,
            }
        });
        holds
    }

    /// Where `value` lies when a matrix unit reads it.
    fn shared(&self, value: Value) -> Place {
        let (ty, shape) = (self.source.kernel.program.type_of(value), self.shape(value));
        let written = || SharedLayout::swizzled(shape, stored_bytes(ty.element), shape[1]);
        Place::Shared(self.channels.get(&value).map_or_else(written, |channel| channel.layout.clone()))
    }

    pub fn demand(&self, op: &Op, inst: &Inst, home: &Layout) -> Demand {
        if let Some(channel) = inst.results.first().and_then(|tile| self.channels.get(tile)) {
            let copiers = channel.copy_layout(self.warps);
            let placed = |&operand: &Value| (operand, Place::Registers(copiers.project(self.shape(operand))));
            return Demand { operands: channel.load.operands.iter().map(placed).collect(), exchanges: false };
        }
        if *op == Op::Dot {
            let product = &self.products[&inst.results[0]];
            let [a, b] = [0, 1].map(|at| peel(&self.source.kernel.program, &self.definitions, inst.args[at]).0);
            let a = if product.a_in_registers {
                (if product.transposed[0] { inst.args[0] } else { a }, Place::Registers(product.a_layout()))
            } else {
                (a, self.shared(a))
            };
            let sums = inst.args.get(2).map(|&sums| (sums, Place::Registers(home.clone())));
            let layouts = product.scales.into_iter().flat_map(|_| product.scale_layouts());
            let scales = inst.args.iter().skip(3).copied().zip(layouts.map(Place::Registers));
            let operands = [a, (b, self.shared(b))].into_iter().chain(sums).chain(scales).collect();
            return Demand { operands, exchanges: false };
        }
        let in_place: Option<Vec<Layout>> = inst.args.iter().map(|&arg| self.operand_layout(op, arg, home)).collect();
        let exchanges = in_place.is_none();
        let layouts = in_place.unwrap_or_else(|| inst.args.iter().map(|&arg| self.natural(arg)).collect());
        Demand {
            operands: inst.args.iter().copied().zip(layouts.into_iter().map(Place::Registers)).collect(),
            exchanges,
        }
    }

    /// The layout of `arg` from which each thread can compute its own part of `home`.
    fn operand_layout(&self, op: &Op, arg: Value, home: &Layout) -> Option<Layout> {
        let shape = self.shape(arg);
        match op {
            Op::PrefixSum { axis } => home.within_warps(*axis as usize).then(|| home.clone()),
            Op::Reduce { .. } => Some(self.natural(arg)),
            Op::Reshape => home.reshape(shape),
            Op::Bitcast => home.bitcast(shape),
            Op::Slice { axis, start } => home.resize(*axis as usize, shape[*axis as usize], &[*start]),
            Op::Concat { axis } => home.resize(*axis as usize, shape[*axis as usize], &[]),
            Op::Permute(order) => {
                let mut inverse: Vec<u32> = (0..order.len() as u32).collect();
                inverse.sort_by_key(|&axis| order[axis as usize]);
                Some(home.permute(&inverse))
            }
            _ => Some(home.project(shape)),
        }
    }
}

//! Runs the loads of a single role ahead of their use, where every thread copies a part of each tile.
//!
//! A slot needs no release here: one barrier a step tells both that its tile has arrived and that the slot of the step
//! before is free.
//!
//! Where a step is done with some tiles before it needs others, one slot for each is enough: the step has a barrier for
//! each such phase, and refills the slots of the phase before.
//!
//! Without asynchronous copies, a step starts by loading a later tile into registers, and ends by storing it. Those
//! registers count as one stage of the schedule's depth.

use super::channels::stream_of;
use super::{Block, Builder, Draft, Inst, Op, Place, Program, Source, Type, steps};
use crate::layout::{Conversion, LANES, Layout};
use crate::schedule::Schedule;
use crate::tile::is_pure;
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Rewriter, Value};
use warploom_targets::{CopyEngine, Target};
use warploom_types::{Element, Literal, Signature};

pub fn apply(source: &Source, draft: &Draft, schedule: &Schedule) -> Program {
    let (builder, signature) = (Builder::new(draft.program.types.clone()), &source.kernel.signature);
    let mut prefetcher = Prefetcher { builder, signature, draft, target: source.target, schedule };
    prefetcher.insts(&draft.program.body.insts);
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
    let mut most_bytes = 0;
    if target.copy_engine == CopyEngine::Registers {
        let bytes = |stop: Stop| stop.channels.iter().map(|&channel| draft.channels[channel].layout.bytes()).sum();
        draft.program.body.walk(&mut |inst| {
            let Kind::For(body) = &inst.kind else { return };
            most_bytes = stops(body, target, schedule).into_iter().map(bytes).fold(most_bytes, u32::max);
        });
    }
    most_bytes.div_ceil(4 * LANES * schedule.warps)
}

/// The stretches of a loop's body in which it holds slots: where each ends, and its channels.
pub fn phases(body: &Block) -> Vec<(usize, Vec<usize>)> {
    let (mut phases, mut channels, mut released) = (Vec::new(), Vec::new(), 0);
    for (at, inst) in body.insts.iter().enumerate() {
        channels.extend(stream_of(inst).map(|(channel, _)| channel));
        released += usize::from(matches!(inst.op(), Some(Op::Release(_))));
        if released > 0 && released == channels.len() {
            phases.push((at + 1, std::mem::take(&mut channels)));
            released = 0;
        }
    }
    phases
}

/// A barrier in a loop's body, after which copies start.
struct Stop {
    /// The instruction that it comes before.
    at: usize,
    channels: Vec<usize>,
    /// How many steps later their tiles are used.
    ahead: u32,
}

/// None if the schedule leaves no room to run ahead.
fn stops(body: &Block, target: &Target, schedule: &Schedule) -> Vec<Stop> {
    let (mut phases, slots) = (phases(body), loop_slots(target, schedule));
    if phases.is_empty() || schedule.depth == 1 && (phases.len() == 1 || target.copy_engine == CopyEngine::Registers) {
        return Vec::new();
    }
    if slots > 1 || phases.len() == 1 {
        let channels = phases.into_iter().flat_map(|(_, channels)| channels).collect();
        // A product that is still in flight keeps the slot of the step before.
        return vec![Stop { at: 0, channels, ahead: (slots - 1 - u32::from(schedule.overlap)).max(1) }];
    }
    let last = phases.pop().map(|(_, channels)| Stop { at: 0, channels, ahead: 0 });
    last.into_iter().chain(phases.into_iter().map(|(at, channels)| Stop { at, channels, ahead: 1 })).collect()
}

struct Prefetcher<'a> {
    builder: Builder,
    signature: &'a Signature,
    draft: &'a Draft,
    target: &'a Target,
    schedule: &'a Schedule,
}

impl Rewriter<Op, Type> for Prefetcher<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn insts(&mut self, insts: &[Inst]) {
        self.await_streams(insts, false);
    }
}

impl Prefetcher<'_> {
    /// Adds an operation that only asynchronous copies need.
    fn track_copies(&mut self, op: Op) {
        if self.target.copy_engine != CopyEngine::Registers {
            self.builder.effect(op, &[]);
        }
    }

    fn await_streams(&mut self, insts: &[Inst], prefetched: bool) {
        for inst in insts {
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
        let truth =
            Type { element: Element::Bool, place: Place::Registers(Layout::replicated(&[], self.schedule.warps)) };
        let always = self.builder.op(Op::Tile(ir::Op::Constant(Literal(1))), &[], truth);
        self.builder.effect(Op::Barrier, &[]);
        self.builder.effect(Op::Fill(channel), &[coordinates, &[always]].concat());
        self.track_copies(Op::CommitCopies);
        self.track_copies(Op::WaitCopies { pending: 0 });
        self.builder.effect(Op::Barrier, &[]);
    }

    fn control_flow(&mut self, inst: &Inst) {
        if let Kind::For(body) = &inst.kind
            && let (Some(slice), stops) = (load_slice(self.signature, body), stops(body, self.target, self.schedule))
            && !stops.is_empty()
        {
            self.prologue(inst, &slice, &stops);
            let step = self.step(inst, &slice, &stops);
            self.builder.push(Inst { kind: Kind::For(step.into()), ..inst.clone() });
        } else {
            self.keep(inst);
        }
    }

    /// Starts the copies that steps before the first would have.
    fn prologue(&mut self, source: &Inst, slice: &[&Inst], stops: &[Stop]) {
        self.builder.effect(Op::Barrier, &[]);
        for stop in stops.iter().filter(|stop| stop.ahead > 0) {
            let index = self.builder.fresh_like(&source.args[..1]);
            let end = steps::later(&mut self.builder, source.args[0], stop.ahead);
            self.builder.open(index.clone());
            self.fill(source, slice, stop, index[0], false);
            let fills = self.builder.close(Vec::new());
            self.builder.append_for(source.args[0], end, &[], fills);
        }
    }

    fn step(&mut self, source: &Inst, slice: &[&Inst], stops: &[Stop]) -> Block {
        let (body, through_registers) = (&source.blocks()[0], self.target.copy_engine == CopyEngine::Registers);
        let pending = stops.iter().map(|stop| stop.ahead).sum::<u32>() - 1;
        let ends = stops[1..].iter().map(|next| next.at).chain([body.insts.len()]);
        self.builder.open(body.params.clone());
        for (stop, end) in stops.iter().zip(ends) {
            self.track_copies(Op::WaitCopies { pending });
            self.builder.effect(Op::Barrier, &[]);
            let index = steps::later(&mut self.builder, body.params[0], stop.ahead);
            let fetched = self.fill(source, slice, stop, index, through_registers);
            self.await_streams(&body.insts[stop.at..end], true);
            if through_registers && stops.len() == 1 && loop_slots(self.target, self.schedule) == 1 {
                // The tiles go into the slots that have just been read.
                self.builder.effect(Op::Barrier, &[]);
            }
            fetched.into_iter().for_each(|(channel, args)| self.builder.effect(Op::Deposit(channel), &args));
        }
        self.builder.close(body.yields.clone())
    }

    /// Starts a stop's copies for step `index` of a loop, if it has such a step, as one group. If they are to wait
    /// `in_registers`, it gives the channel and the operands of each deposit.
    fn fill(
        &mut self,
        source: &Inst,
        slice: &[&Inst],
        stop: &Stop,
        index: Value,
        in_registers: bool,
    ) -> Vec<(usize, [Value; 2])> {
        let mut fetched = Vec::new();
        let exists = steps::exists(&mut self.builder, index, source.args[1]);
        let mut renamed: FxHashMap<Value, Value> = [(source.blocks()[0].params[0], index)].into_iter().collect();
        for &inst in slice {
            let Some((channel, slot)) = stream_of(inst) else {
                self.builder.copy(inst, &mut renamed);
                continue;
            };
            let args: Vec<Value> =
                inst.args.iter().map(|arg| *renamed.get(arg).unwrap_or(arg)).chain([exists]).collect();
            if !stop.channels.contains(&channel) {
                continue;
            }
            if in_registers {
                let place = Place::Registers(self.draft.channels[channel].copy_layout(self.schedule.warps));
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

/// A body's streams and the indices behind them, if they follow from the loop's index and from inputs alone.
fn load_slice<'a>(signature: &Signature, body: &'a Block) -> Option<Vec<&'a Inst>> {
    let (mut needed, mut slice) = (FxHashSet::default(), Vec::new());
    for inst in body.insts.iter().rev() {
        if stream_of(inst).is_some() || inst.results.iter().any(|result| needed.contains(result)) {
            needed.extend(inst.uses());
            slice.insert(0, inst);
        }
    }
    let stays = |op: &Op| match op {
        Op::Tile(op) => !is_pure(signature, op),
        Op::Convert(conversion) => *conversion == Conversion::Shared,
        _ => true,
    };
    let mut indices = slice.iter().filter(|inst| stream_of(inst).is_none());
    let moves = !indices.any(|inst| inst.any(&|inner| inner.op().is_some_and(stays)));
    (moves && !slice.is_empty() && body.params[1..].iter().all(|param| !needed.contains(param))).then_some(slice)
}

//! Decides which loads stream through shared memory ahead of their use, and for how long each holds its slot.

use super::{Block, COPY_BYTES, Channel, Inst, Op, Program, Ring, Share, Source, stored_bytes};
use crate::layout::SharedLayout;
use crate::schedule::{Cluster, Refusal, Structure};
use crate::tile::is_input;
use std::collections::{BTreeMap, BTreeSet};
use warploom_dsl::ir::{self, Index, Window};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{CopyEngine, Feature, Target};

pub const SLOT_ALIGNMENT: u32 = 1024;
pub const MOST_MAP_AXES: usize = 5;
const MOST_BOX_EXTENT: u32 = 256;
/// A tile with fewer rows is thin: it is not swizzled, and holds such things as the scales of a step.
const SWIZZLED_ROWS: u32 = 8;

/// The channels under the values that their loads give.
pub type Channels = BTreeMap<Value, Channel>;

pub fn choose(source: &Source, structure: Structure) -> Result<Channels, Refusal> {
    let mut channels = Channels::new();
    for load in
        loads_behind_dots(source).into_iter().chain(thin_loads_beside_dots(source)).filter(|_| structure.streaming)
    {
        let (Some(ir::Op::Load(window)), tile) = (load.op(), load.results[0]) else { continue };
        let Some(layout) = streamed_layout(source, window, load) else { continue };
        let dependence = source.facts.data(&load.args) | source.facts.control(tile);
        let multicast = matches!(structure.cluster, Cluster::Along(axis) if !dependence.on_axis(axis))
            && piece_rows(window).is_multiple_of(8 * Cluster::BLOCKS);
        channels.insert(tile, Channel { window: window.clone(), layout, multicast, ring: 0, share: Share::default() });
    }
    if structure.streaming && channels.is_empty() {
        return Err("no load can stream: none feeds a dot from aligned coordinates that are known ahead".into());
    }
    if let Cluster::Along(axis) = structure.cluster {
        if !source.target.has(Feature::Multicast) {
            return Err(format!("{} has no multicast", source.target.name).into());
        }
        if axis as usize >= source.kernel.grid.len() || !channels.values().any(|channel| channel.multicast) {
            return Err(format!("neighbours along grid axis {axis} share no load").into());
        }
    }
    Ok(channels)
}

/// Loads whose tiles become operands of a dot without passing through another.
fn loads_behind_dots<'a>(source: &'a Source) -> Vec<&'a ir::Inst> {
    let definitions = source.kernel.program.definitions();
    let mut pending = Vec::new();
    source.kernel.program.body.walk(&mut |inst| {
        // Sums are too large for a slot, unless they start as one row or column.
        let is_broadcast = |sums: Value| definitions[sums.index()].and_then(ir::Inst::op) == Some(&ir::Op::Broadcast);
        let operands = inst.args.iter().enumerate().filter(|&(at, &arg)| at != 2 || is_broadcast(arg));
        pending.extend(operands.map(|(_, &arg)| arg).filter(|_| inst.op() == Some(&ir::Op::Dot)));
    });
    let (mut seen, mut loads) = (BTreeSet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        match definitions[Value::index(value)].filter(|_| !source.facts.data(&[value]).on_dots && seen.insert(value)) {
            Some(inst) if matches!(inst.op(), Some(ir::Op::Load(_))) => loads.push(inst),
            Some(inst) => pending.extend(&inst.args),
            None => {}
        }
    }
    loads
}

/// Thin loads in the steps of a loop that has a dot. Each would otherwise stall its step.
fn thin_loads_beside_dots<'a>(source: &'a Source) -> Vec<&'a ir::Inst> {
    let (program, mut loads) = (&source.kernel.program, Vec::new());
    let is_thin_load = |inst: &&ir::Inst| {
        matches!(inst.op(), Some(ir::Op::Load(_)))
            && matches!(program.type_of(inst.results[0]).shape[..], [..SWIZZLED_ROWS, _])
    };
    program.body.walk(&mut |inst| match &inst.kind {
        Kind::For(body) if body.insts.iter().any(|inner| inner.op() == Some(&ir::Op::Dot)) => {
            loads.extend(body.insts.iter().filter(is_thin_load));
        }
        _ => {}
    });
    loads
}

/// The rows of each piece of a window with two spans.
pub fn piece_rows(window: &Window) -> u32 {
    window
        .axes
        .iter()
        .find_map(|index| if let Index::Span { length, .. } = index { Some(*length) } else { None })
        .unwrap_or(1)
}

/// How a load would lie in its slot, if the copy engine can fetch it.
fn streamed_layout(source: &Source, window: &Window, load: &ir::Inst) -> Option<SharedLayout> {
    let ty = source.kernel.program.type_of(load.results[0]);
    let (Index::Span { length, .. }, starts) = window.split(&load.args).last()? else { return None };
    let bytes = stored_bytes(ty.element);
    let layout = SharedLayout::swizzled(&ty.shape, bytes, length);
    let engine_reaches = source.target.copy_engine != CopyEngine::Tensor
        || window.axes.len() <= MOST_MAP_AXES && piece_rows(window).max(layout.panel_elements()) <= MOST_BOX_EXTENT;
    let is_thin = layout.rows() < SWIZZLED_ROWS
        && window.axes.iter().all(|index| index.coordinates() == 1)
        && layout.panel_bytes.is_multiple_of(COPY_BYTES);
    let streams = ty.shape.len() == 2
        && (is_thin || layout.swizzled && piece_rows(window).is_multiple_of(SWIZZLED_ROWS))
        && engine_reaches
        && is_input(&source.kernel.signature, window.tensor)
        && starts.iter().all(|&start| source.facts.divides(COPY_BYTES / bytes, start))
        && !(source.facts.data(&load.args) | source.facts.control(load.results[0])).on_tiles;
    streams.then_some(layout)
}

/// Moves each stream down to its first use, frees its slot after the last, and gives every channel a ring.
pub fn scope(program: &mut Program, channels: &mut Channels, target: &Target) -> Vec<Ring> {
    let signals = target.copy_engine == CopyEngine::Tensor;
    let mut rings = Rings { channels: channels.values_mut().collect(), signals, all: Vec::new(), idle: Vec::new() };
    rings.assign(&mut program.body, false);
    rings.all
}

struct Rings<'a> {
    channels: Vec<&'a mut Channel>,
    /// Whether each slot has barriers, which make it worth sharing.
    signals: bool,
    all: Vec<Ring>,
    idle: Vec<usize>,
}

impl Rings<'_> {
    /// A ring is taken for a whole block, as overlap and prefetch keep slots from one step of a loop to the next.
    fn assign(&mut self, block: &mut Block, in_loop: bool) {
        let streams: Vec<(usize, Value)> = block.insts.iter().filter_map(stream_of).collect();
        streams.iter().for_each(|&(channel, slot)| bracket(&mut block.insts, channel, slot));
        let taken: Vec<usize> = self.sharers(&block.insts).iter().map(|sharers| self.take(sharers, in_loop)).collect();
        block.insts.retain(|inst| !matches!(inst.op(), Some(&Op::Release(own)) if !self.channels[own].share.is_last));
        release_scales_with_operands(&mut block.insts);
        for inst in &mut block.insts {
            let in_loop = in_loop || matches!(inst.kind, Kind::For(_));
            inst.blocks_mut().iter_mut().for_each(|inner| self.assign(inner, in_loop));
        }
        self.idle.extend(taken);
    }

    /// A block's channels, in the runs that share a slot. Nothing within a run waits for the producer.
    fn sharers(&self, insts: &[Inst]) -> Vec<Vec<usize>> {
        let (mut runs, mut open) = (Vec::<Vec<usize>>::new(), None);
        for inst in insts {
            let Some((channel, slot)) = stream_of(inst) else {
                open = open.filter(|_| !matches!(inst.op(), None | Some(Op::Start(_))));
                continue;
            };
            let mut users = insts.iter().filter(|user| user.uses().contains(&slot));
            let shares = self.signals && users.all(|user| matches!(user.op(), Some(Op::Read | Op::Release(_))));
            let kind = shares.then_some(self.channels[channel].multicast);
            match runs.last_mut() {
                Some(run) if shares && open == kind => run.push(channel),
                _ => runs.push(vec![channel]),
            }
            open = kind;
        }
        runs.sort();
        runs
    }

    fn take(&mut self, sharers: &[usize], in_loop: bool) -> usize {
        let sizes: Vec<u32> = sharers.iter().map(|&channel| self.channels[channel].layout.bytes()).collect();
        let offset = |count: usize| sizes[..count].iter().map(|bytes| bytes.next_multiple_of(SLOT_ALIGNMENT)).sum();
        let wanted = Ring { slot_bytes: offset(sizes.len()), multicast: self.channels[sharers[0]].multicast, in_loop };
        let ring = match self.idle.iter().position(|&idle| self.all[idle] == wanted) {
            Some(at) => self.idle.remove(at),
            None => {
                self.all.push(wanted);
                self.all.len() - 1
            }
        };
        for (at, &channel) in sharers.iter().enumerate() {
            let share = Share { offset: offset(at), is_last: at + 1 == sizes.len(), filled_bytes: sizes.iter().sum() };
            (self.channels[channel].ring, self.channels[channel].share) = (ring, share);
        }
        ring
    }
}

/// The channel and the slot, if `inst` is a stream.
pub fn stream_of(inst: &Inst) -> Option<(usize, Value)> {
    if let Some(Op::Stream(channel)) = inst.op() { Some((*channel, inst.results[0])) } else { None }
}

/// Slots that are read into registers just before a block-scaled product are freed with its operands, under one fence.
fn release_scales_with_operands(insts: &mut [Inst]) {
    for start in 0..insts.len() {
        if !matches!(insts[start].op(), Some(Op::Start(_))) || insts[start].args.len() <= 3 {
            continue;
        }
        let first = insts[..start].iter().rposition(|inst| matches!(inst.op(), None | Some(Op::Wait { .. })));
        for at in (first.map_or(0, |at| at + 1)..start).rev() {
            if matches!(insts[at].op(), Some(Op::Release(_))) && insts[at - 1].op() == Some(&Op::Read) {
                let wait = insts[at..].iter().position(|inst| matches!(inst.op(), Some(Op::Wait { .. })));
                insts[at..=at + wait.expect("a wait follows each start")].rotate_left(1);
            }
        }
    }
}

fn bracket(insts: &mut Vec<Inst>, channel: usize, slot: Value) {
    let stream =
        insts.remove(insts.iter().position(|inst| inst.results == [slot]).expect("the stream is in this block"));
    let users: Vec<usize> = (0..insts.len()).filter(|&at| insts[at].uses().contains(&slot)).collect();
    let (first, last) = (users[0], users[users.len() - 1]);
    // A product reads its operands until its wait, which comes next.
    let end = last + if matches!(insts[last].op(), Some(Op::Start(_))) { 2 } else { 1 };
    insts.insert(
        end,
        Inst { kind: Kind::Op(Op::Release(channel)), args: vec![slot], results: Vec::new(), span: stream.span },
    );
    insts.insert(first, stream);
}

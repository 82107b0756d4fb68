//! Decides which loads stream through shared memory ahead of their use, and for how long each holds its slot.

use super::loads::{judge, piece_rows};
use super::{Block, Channel, Inst, Op, Program, Ring, Share, Source};
use crate::schedule::{Cluster, Refusal, Structure};
use std::collections::BTreeMap;
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{CopyEngine, Feature, Target};

pub const SLOT_ALIGNMENT: u32 = 1024;

/// The channels under the values that their loads give.
pub type Channels = BTreeMap<Value, Channel>;

pub fn choose(source: &Source, structure: Structure) -> Result<Channels, Refusal> {
    let verdicts = if structure.streaming { judge(source) } else { Vec::new() };
    let mut channels: Channels = verdicts.into_iter().filter_map(|own| Some((own.tile, own.channel.ok()?))).collect();
    let by_engine = engine_copies(source.target, channels.values());
    for (&tile, Channel { load, multicast, .. }) in channels.iter_mut().filter(|_| by_engine) {
        let dependence = source.facts.data(&load.operands) | source.facts.control(tile);
        *multicast = matches!(structure.cluster, Cluster::Along(axis) if !dependence.on_axis(axis))
            && load.shape.len() == 2
            && piece_rows(&load.window).is_multiple_of(8 * Cluster::BLOCKS);
    }
    if structure.streaming && channels.is_empty() {
        return Err("no load can stream".into());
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

/// Whether the target's copy engine fills these channels, and not the computing threads.
pub fn engine_copies<'a>(target: &Target, channels: impl IntoIterator<Item = &'a Channel>) -> bool {
    target.copy_engine == CopyEngine::Tensor && channels.into_iter().all(|channel| !channel.needs_threads)
}

/// Moves each stream down to its first use, frees its slot after the last, and gives every channel a ring.
pub fn scope(program: &mut Program, channels: &mut Channels, target: &Target) -> Vec<Ring> {
    let signals = engine_copies(target, channels.values());
    let assign = |body: &mut Block, channels: &mut Channels, pairs| {
        let channels = channels.values_mut().collect();
        let mut rings = Rings { channels, signals, pairs, all: Vec::new(), idle: Vec::new() };
        rings.assign(body, false);
        rings.all
    };
    // Apart, one of two operands may share a ring with another loop.
    let spare = (signals && channels.len() > 2).then(|| (program.body.clone(), channels.clone()));
    let paired = assign(&mut program.body, channels, signals);
    let Some((mut body, mut others)) = spare else { return paired };
    let apart = assign(&mut body, &mut others, false);
    let bytes = |rings: &[Ring]| rings.iter().map(|ring| ring.slot_bytes).sum::<u32>();
    if bytes(&paired) <= bytes(&apart) {
        return paired;
    }
    (program.body, *channels) = (body, others);
    apart
}

/// Neighbouring streams with equal readers share a slot.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    /// The operands of the product with this result, and of nothing else.
    Product(Value),
    /// Tiles that are read into registers.
    Warps { multicast: bool },
}

struct Rings<'a> {
    channels: Vec<&'a mut Channel>,
    /// Whether each slot has barriers, which make it worth sharing.
    signals: bool,
    /// Whether the operands of a product share a slot.
    pairs: bool,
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
            let reads = |user: &&Inst| user.uses().contains(&slot) && !matches!(user.op(), Some(Op::Release(_)));
            let kind = match insts.iter().filter(reads).collect::<Vec<_>>()[..] {
                _ if !self.signals => None,
                [user] if self.pairs && matches!(user.op(), Some(Op::Start(_))) => {
                    Some(Readers::Product(user.results[0]))
                }
                ref users if users.iter().all(|user| user.op() == Some(&Op::Read)) => {
                    Some(Readers::Warps { multicast: self.channels[channel].multicast })
                }
                _ => None,
            };
            match runs.last_mut() {
                Some(run) if kind.is_some() && open == kind => run.push(channel),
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
        let multicast = sharers.iter().any(|&channel| self.channels[channel].multicast);
        let wanted = Ring { slot_bytes: offset(sizes.len()), multicast, in_loop };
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

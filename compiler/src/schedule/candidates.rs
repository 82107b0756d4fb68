//! Lists the schedules of one tiling, and drops each illegal one for a stated reason.

use super::{Cluster, Cost, Pins, Refusal, Schedule, Structure};
use crate::layout::LANES;
use crate::limits::INSTRUCTIONS;
use crate::plan::{Draft, Source};
use itertools::iproduct;
use std::sync::Arc;
use warploom_dsl::ir::{Inst, Op};
use warploom_dsl::ssa::Kind;
use warploom_targets::{CopyEngine, Feature, MatrixUnit};

const WARP_COUNTS: [u32; 3] = [4, 8, 12];
const MOST_DEPTH: u32 = 8;
const MOST_BLOCKS_PER_SM: u32 = 8;
const MOST_GROUP: u32 = 1024;

#[derive(Clone)]
pub struct Candidate {
    pub schedule: Schedule,
    pub draft: Arc<Draft>,
    pub shared_bytes: u32,
    pub spare_registers: i32,
    pub cost: Cost,
}

#[derive(Default)]
pub struct Candidates {
    pub legal: Vec<Candidate>,
    /// The settings that were tried, in words, and why they failed.
    pub refused: Vec<(String, Refusal)>,
}

/// The pinned value, or else the usual ones.
fn values<T: Copy>(pin: Option<T>, usual: impl IntoIterator<Item = T>) -> Vec<T> {
    pin.map_or_else(|| usual.into_iter().collect(), |pin| vec![pin])
}

fn flags(pin: Option<bool>, may_hold: bool) -> Vec<bool> {
    values(pin, may_hold.then_some(true).into_iter().chain([false]))
}

impl Candidates {
    pub fn list(source: &Source, pins: &Pins) -> Self {
        let mut candidates = Self::default();
        if let Err(reason) = check_ranges(pins) {
            candidates.refused.push(("the pinned settings".into(), reason));
            return candidates;
        }
        for structure in structures(source, pins) {
            match check_length(source, structure.warps).and_then(|()| Draft::new(source, structure)) {
                Ok(draft) => candidates.size(source, pins, structure, Arc::new(draft)),
                Err(reason) => candidates.refuse(describe(structure), reason),
            }
        }
        candidates
    }

    /// Many settings fail alike, so only the first is kept for each count of warps, with which `settings` begin.
    fn refuse(&mut self, settings: String, reason: Refusal) {
        let kind = |settings: &str, reason: &str| (settings.bytes().next(), reason.replace(char::is_numeric, ""));
        if self.refused.iter().all(|(tried, known)| kind(tried, known) != kind(&settings, &reason)) {
            self.refused.push((settings, reason));
        }
    }

    fn size(&mut self, source: &Source, pins: &Pins, structure: Structure, draft: Arc<Draft>) {
        let Structure { warps, streaming, overlap, cluster } = structure;
        let has_producer = draft.has_producer(source.target);
        let has_rings = |in_loop| draft.rings.iter().any(|ring| ring.in_loop == in_loop);
        let (group, longest_first) = grid_order(source);
        let (group, longest_first) = (pins.group.unwrap_or(group), pins.longest_first.unwrap_or(longest_first));
        let work = super::cost::Work::of(source, &draft, warps);
        // The hardware deals blocks as SMs come free, which evens out unequal instances.
        let persistent = pins.persistent.unwrap_or(has_producer && !work.uneven);
        // Where a wait for a slot ends the basic block, no product of the same warp can hide the multiplications.
        let lazy_rescale =
            pins.lazy_rescale.unwrap_or(has_producer && source.target.matrix_unit != MatrixUnit::Warpgroup);
        // Loads into registers are awaited within their step, so more than two slots gain nothing.
        let most_depth = if source.target.copy_engine == CopyEngine::Registers { 3 } else { MOST_DEPTH };
        let block_counts = if streaming { vec![1, 2, 3] } else { vec![1, 2, 4] };
        for (blocks_per_sm, outer_depth, turns) in iproduct!(
            values(pins.blocks_per_sm, block_counts),
            values(pins.outer_depth, 1..=if has_producer && has_rings(false) { 2 } else { 1 }),
            flags(pins.turns, has_producer && warps > 4)
        ) {
            let least_depth = draft.least_depth(source.target, overlap);
            for depth in values(pins.depth, least_depth..=if has_rings(true) { most_depth } else { least_depth }) {
                let schedule = Schedule {
                    warps,
                    streaming,
                    depth,
                    outer_depth,
                    overlap,
                    turns,
                    lazy_rescale,
                    cluster,
                    blocks_per_sm,
                    persistent,
                    group,
                    longest_first,
                };
                match draft.fit(source.target, &schedule) {
                    Ok((memory, registers)) => {
                        let cost = work.cost(&schedule, &memory, registers.spare);
                        self.legal.push(Candidate {
                            schedule,
                            draft: draft.clone(),
                            shared_bytes: memory.bytes,
                            spare_registers: registers.spare,
                            cost,
                        });
                    }
                    Err(reason) => {
                        self.refuse(
                            format!("{}, depth {depth}, {blocks_per_sm} to an SM", describe(structure)),
                            reason,
                        );
                        break;
                    }
                }
            }
        }
    }
}

fn check_length(source: &Source, warps: u32) -> Result<(), Refusal> {
    let (program, mut instructions) = (&source.kernel.program, 0);
    program.body.walk(&mut |inst| {
        let renames = matches!(inst.op(), Some(Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Slice { .. }));
        let largest = inst.args.iter().chain(&inst.results).map(|&value| program.type_of(value).elements()).max();
        instructions += largest.filter(|_| !renames).unwrap_or(0).div_ceil(warps * LANES) as usize;
    });
    match instructions {
        ..=INSTRUCTIONS => Ok(()),
        _ => {
            Err(format!("it unrolls to {instructions} instructions, and may have {INSTRUCTIONS}: use a plain `for`")
                .into())
        }
    }
}

fn check_ranges(pins: &Pins) -> Result<(), Refusal> {
    if pins.warps.is_some_and(|warps| !WARP_COUNTS.contains(&warps)) {
        return Err(format!("warps must be one of {WARP_COUNTS:?}").into());
    }
    let limits = [
        ("depth", pins.depth, MOST_DEPTH),
        ("outer_depth", pins.outer_depth, MOST_DEPTH),
        ("blocks_per_sm", pins.blocks_per_sm, MOST_BLOCKS_PER_SM),
        ("group", pins.group, MOST_GROUP),
    ];
    match limits.into_iter().find(|&(_, pin, most)| pin.is_some_and(|pin| !(1..=most).contains(&pin))) {
        Some((name, _, most)) => Err(format!("{name} must be from 1 to {most}").into()),
        None => Ok(()),
    }
}

fn structures(source: &Source, pins: &Pins) -> Vec<Structure> {
    let target = source.target;
    let has_dots = contains(source, |inst| inst.op() == Some(&Op::Dot));
    let three_groups = has_dots && target.copy_engine == CopyEngine::Tensor;
    let warps = values(pins.warps, WARP_COUNTS.into_iter().filter(|&warps| warps < 12 || three_groups));
    // Without streams a depth would mean nothing.
    let streaming = pins.streaming.or(pins.depth.or(pins.outer_depth).map(|_| true));
    let mut structures = Vec::new();
    for (streaming, warps) in iproduct!(flags(streaming, has_dots), warps) {
        // Leading axes are often batches of one, which would idle half of each cluster.
        let rank = source.kernel.grid.len() as u32;
        let axes = (rank.saturating_sub(2)..rank).filter(|_| streaming && target.has(Feature::Multicast));
        let clusters = values(pins.cluster, [Cluster::Off].into_iter().chain(axes.map(Cluster::Along)));
        let overlaps = flags(pins.overlap, streaming && target.matrix_unit != MatrixUnit::Warp);
        structures.extend(iproduct!(overlaps, clusters).map(|(overlap, cluster)| Structure {
            warps,
            streaming,
            overlap,
            cluster,
        }));
    }
    structures
}

fn describe(Structure { warps, streaming, overlap, cluster }: Structure) -> String {
    let cluster = if let Cluster::Along(axis) = cluster { format!(", cluster along {axis}") } else { String::new() };
    format!(
        "{warps} warps{}{}{cluster}",
        if streaming { ", streaming" } else { "" },
        if overlap { ", overlap" } else { "" }
    )
}

fn contains(source: &Source, test: impl Fn(&Inst) -> bool) -> bool {
    source.kernel.program.body.any(&test)
}

/// The default `group` and `longest_first`.
fn grid_order(source: &Source) -> (u32, bool) {
    let (facts, last) = (&source.facts, (source.kernel.grid.len() as u32).wrapping_sub(1));
    let grows = contains(source, |inst| {
        let Kind::For(_) = inst.kind else { return false };
        let (start, end) = (facts.data(&inst.args[..1]), facts.data(&inst.args[1..2]));
        end.on_axis(last) && !end.on_loads && !start.on_axis(last)
    });
    // Bands pay where some tiles are shared along the last axis but one.
    let shares_across = contains(source, |inst| {
        let coordinates = facts.data(&inst.args);
        matches!(inst.op(), Some(Op::Load(_)))
            && coordinates.on_axis(last)
            && !coordinates.on_axis(last.wrapping_sub(1))
    });
    let has_dots = contains(source, |inst| inst.op() == Some(&Op::Dot));
    (if grows || shares_across && has_dots { 8 } else { 1 }, grows)
}

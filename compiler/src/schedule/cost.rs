//! Estimates the cycles of one SM that an instance takes up. It only has to rank: the tuner measures.

use super::{Cluster, Schedule};
use crate::layout::{Conversion, LANES, WARPS_PER_GROUP};
use crate::plan::{Block, Draft, Inst, Memory, Op, Product, Source, phases, staging_layout};
use crate::tile::{Unit, shape_of};
use rustc_hash::FxHashSet;
use warploom_dsl::ir::{self, Index, UnaryOp};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{CopyEngine, MatrixUnit};
use warploom_types::{SizeExpr, SizeOp};

const SHARED_BYTES_PER_CYCLE: f64 = 128.0;
const SCALAR_PRODUCTS_PER_CYCLE: f64 = 64.0;
/// Cycles that a warp's special function, such as `ex2`, takes up.
const SPECIAL_FUNCTION_CYCLES: f64 = 6.0;
const MEMORY_LATENCY: f64 = 1600.0;
/// Half of the bytes, but the two blocks now wait for each other.
const MULTICAST_SHARE: f64 = 0.7;
/// What one slot for each load is worth where a step has several phases.
const STAGGERED_DEPTH: f64 = 1.7;
const SECTOR_BYTES: u32 = 32;
/// Of a store that goes out a sector of each row at a time, against one of whole lines.
const NARROW_STORE_COST: f64 = 4.0;
const STORE_LATENCY: f64 = 600.0;
const SYNCHRONIZATION_LATENCY: f64 = 100.0;
const BLOCK_START_CYCLES: f64 = 2500.0;
/// How often a branch that the source calls rare is taken.
const RARE_SHARE: f64 = 0.05;
/// Taken for a loop whose length the host cannot tell.
const USUAL_STEPS: i64 = 8;

/// Cycles as a function of the kernel's sizes.
#[derive(Clone, Debug)]
pub struct Cost(pub SizeExpr);

/// What one pass through a block, its loops aside, asks of each resource, in cycles.
#[derive(Clone, Copy, Default)]
struct Load {
    matrix: f64,
    arithmetic: f64,
    shared: f64,
    l2: f64,
    /// Time that a warp waits whatever else runs.
    latency: f64,
    /// How often it waits for a stream: less than once in a loop that has others as alternatives.
    streams: f64,
    /// Whether some slots can be refilled while warps read others.
    staggers: bool,
}

/// A block's load, and the loops in it with their lengths.
#[derive(Default)]
pub struct Work {
    load: Load,
    loops: Vec<(SizeExpr, Work)>,
    /// Whether instances differ in the length of their loops.
    pub uneven: bool,
}

impl Work {
    pub fn of(source: &Source, draft: &Draft, warps: u32) -> Self {
        let body = &source.kernel.program.body;
        let uneven =
            body.any(&|inst| matches!(inst.kind, Kind::For(_)) && source.facts.data(&inst.args[..2]).grid_axes != 0);
        let mut work = Self { uneven, ..Self::default() };
        Meter { source, draft, warps }.block(&draft.sequential.body, 1.0, &mut work);
        work
    }

    pub fn cost(&self, schedule: &Schedule, memory: &Memory, spare_registers: i32) -> Cost {
        let start =
            if schedule.persistent { 0.2 } else { 1.0 } * BLOCK_START_CYCLES / f64::from(schedule.blocks_per_sm);
        let cramped_staging =
            if memory.staging.bytes > 0 { STORE_LATENCY / f64::from(memory.staging.depth) } else { 0.0 };
        // Persistent blocks get their instances by turns, however long each takes.
        let unevenness = if schedule.persistent && self.uneven && !schedule.longest_first { 1.15 } else { 1.0 };
        // With one slot, the next instance's first tile cannot be on its way before this one is done with it.
        let reload = if self.load.streams > 0.0 && schedule.outer_depth == 1 {
            MEMORY_LATENCY / f64::from(schedule.blocks_per_sm)
        } else {
            0.0
        };
        let spills = if spare_registers < 0 { 4.0 - f64::from(spare_registers) / 4.0 } else { 1.0 };
        let instances = if schedule.pairs_instances() { 2.0 } else { 1.0 };
        Cost(self.cycles(
            schedule,
            false,
            (start + cramped_staging + reload) * instances,
            unevenness * spills * instances,
        ))
    }

    fn cycles(&self, schedule: &Schedule, in_loop: bool, extra: f64, factor: f64) -> SizeExpr {
        let own = SizeExpr::Constant((self.load.cycles(schedule, in_loop) * factor + extra) as i64);
        self.loops.iter().fold(own, |sum, (steps, body)| {
            // Nothing runs under the first step of a lagged loop.
            let lags = schedule.overlap && body.load.arithmetic > body.load.matrix / 4.0;
            let steps = if lags { &SizeExpr::binary(SizeOp::Add, steps.clone(), SizeExpr::Constant(1)) } else { steps };
            SizeExpr::binary(
                SizeOp::Add,
                sum,
                SizeExpr::binary(SizeOp::Mul, steps.clone(), body.cycles(schedule, true, 0.0, factor)),
            )
        })
    }
}

impl Load {
    fn cycles(&self, schedule: &Schedule, in_loop: bool) -> f64 {
        let (groups, blocks) = (f64::from(schedule.warps / WARPS_PER_GROUP), f64::from(schedule.blocks_per_sm));
        let (more, less) = (self.matrix.max(self.arithmetic), self.matrix.min(self.arithmetic));
        let alone = match schedule.overlap && in_loop {
            true => (more + less / 2.0) / groups + self.latency / 4.0,
            false => (more + less) / groups + self.latency,
        };
        let depth = f64::from(if in_loop { schedule.depth } else { schedule.outer_depth });
        let depth = if self.staggers { depth.max(STAGGERED_DEPTH) } else { depth };
        let refill = if self.streams > 0.0 { (MEMORY_LATENCY * self.streams + alone) / depth } else { 0.0 };
        // A soft maximum, since resources that are nearly full get in each other's way.
        let limits = [self.matrix, self.arithmetic, self.shared, self.l2, alone / blocks, refill / blocks];
        let busiest = limits.iter().map(|cycles| cycles.powi(6)).sum::<f64>().powf(1.0 / 6.0);
        // Turns put one warpgroup's arithmetic under another's dots, but make a third wait for both.
        let alternates =
            self.arithmetic > self.matrix / 8.0 && (schedule.warps == 8 || self.arithmetic < self.matrix / 2.0);
        let turns = match (schedule.turns, alternates) {
            (false, _) => 1.0,
            (true, true) => 0.97,
            (true, false) => 1.02,
        };
        let drained = match (in_loop && self.matrix > 0.0, schedule.streaming, schedule.overlap) {
            (true, false, _) => 1.5,
            (true, true, false) => 1.04,
            _ => 1.0,
        };
        busiest * turns * drained * if schedule.cluster == Cluster::Off { 1.0 } else { 1.005 }
    }
}

struct Meter<'a> {
    source: &'a Source<'a>,
    draft: &'a Draft,
    warps: u32,
}

impl Meter<'_> {
    fn block(&self, block: &Block, share: f64, work: &mut Work) {
        for (at, inst) in block.insts.iter().enumerate() {
            match &inst.kind {
                Kind::Op(op) => self.operation(op, inst, share, &mut work.load),
                Kind::If(arms) if block.insts[..at].last().and_then(Inst::op) == Some(&Op::Vote) => {
                    self.block(&arms[0], share * RARE_SHARE, work)
                }
                Kind::If(arms) => {
                    let earlier = work.loops.len();
                    arms.iter().for_each(|arm| self.block(arm, share / 2.0, work));
                    if arms.iter().all(|arm| arm.any(&|inner| matches!(inner.kind, Kind::For(_)))) {
                        work.loops[earlier..].iter_mut().for_each(|(_, body)| body.load.streams /= 2.0);
                    }
                }
                Kind::For(body) => {
                    let mut inner = Work::default();
                    self.block(body, share, &mut inner);
                    let target = self.source.target;
                    let refills = target.matrix_unit == MatrixUnit::Warp && target.copy_engine != CopyEngine::Registers;
                    inner.load.staggers = refills && phases(body).len() > 1;
                    work.loops.push((self.steps(body), inner));
                }
            }
        }
    }

    /// A loop is taken to walk the whole of the first axis that its index moves a window along. Several windows on that axis
    /// share the walk.
    fn steps(&self, body: &Block) -> SizeExpr {
        let mut moving: FxHashSet<Value> = body.params.iter().copied().collect();
        let (mut is_outer, mut walked, mut starts_seen, mut stride) = (false, None, FxHashSet::default(), 0);
        body.walk(&mut |inst| {
            if matches!(inst.kind, Kind::For(_)) && inst.args[..2].iter().all(|bound| self.is_constant(*bound)) {
                // That loop is taken to do the walking.
                is_outer |= walked.is_none();
            }
            if inst.uses().iter().any(|used| moving.contains(used)) {
                moving.extend(&inst.results);
            }
            let window = match inst.op() {
                Some(Op::Stream(channel)) => &self.draft.channels[*channel].load.window,
                Some(Op::Tile(ir::Op::Load(window) | ir::Op::Store(window))) => window,
                _ => return,
            };
            for (axis, (index, starts)) in window.split(&inst.args).enumerate() {
                if let Index::Span { length, pieces } = index
                    && moving.contains(&starts[0])
                    && *walked.get_or_insert((window.tensor, axis)) == (window.tensor, axis)
                    && starts_seen.insert(starts[0])
                {
                    stride += i64::from(length * pieces);
                }
            }
        });
        match walked {
            _ if is_outer => SizeExpr::Constant(1),
            Some((tensor, axis)) => {
                let size = shape_of(&self.source.kernel.signature, tensor)[axis].clone();
                SizeExpr::binary(SizeOp::CeilDiv, size, SizeExpr::Constant(stride))
            }
            None => SizeExpr::Constant(USUAL_STEPS),
        }
    }

    fn is_constant(&self, value: Value) -> bool {
        matches!(
            self.draft.sequential.definitions()[value.index()].and_then(Inst::op),
            Some(Op::Tile(ir::Op::Constant(_)))
        )
    }

    fn operation(&self, op: &Op, inst: &Inst, share: f64, load: &mut Load) {
        let program = &self.draft.sequential;
        let tiles = || {
            inst.args
                .iter()
                .chain(&inst.results)
                .map(|&value| program.type_of(value))
                .filter(|ty| ty.shared().is_none())
        };
        let per_thread = tiles().map(|ty| ty.layout().count()).max().unwrap_or(0) as f64;
        let issue = share * per_thread * f64::from(self.warps / WARPS_PER_GROUP);
        let bytes = || {
            share
                * per_thread
                * f64::from(self.warps * LANES * tiles().map(|ty| ty.element.bits()).next_back().unwrap_or(0))
                / 8.0
        };
        let l2_rate = f64::from(self.source.target.l2_bytes_per_cycle);
        match op {
            Op::Stream(channel) => {
                let channel = &self.draft.channels[*channel];
                let bytes = share * f64::from(channel.layout.bytes());
                load.l2 += bytes / l2_rate * if channel.multicast { MULTICAST_SHARE } else { 1.0 };
                (load.shared, load.streams) = (load.shared + bytes / SHARED_BYTES_PER_CYCLE, 1.0);
            }
            Op::Start(product) => self.product(&self.draft.products[*product], share, load),
            Op::Tile(tile) if tile.tensor().is_some() => {
                (load.l2, load.arithmetic) = (load.l2 + bytes() / l2_rate, load.arithmetic + issue);
                let awaited = !inst.results.is_empty() && per_thread > 1.0;
                load.latency += if awaited { share * MEMORY_LATENCY / 2.0 } else { 0.0 };
            }
            Op::StagedStore(window) => {
                let staged = inst.args.last().and_then(|&tile| staging_layout(window, program.type_of(tile)));
                let is_narrow = staged.is_some_and(|(_, shared)| shared.panel_bytes <= SECTOR_BYTES);
                load.l2 += bytes() / l2_rate * if is_narrow { NARROW_STORE_COST } else { 1.0 };
            }
            Op::Read | Op::Write | Op::Exchange(_) | Op::Convert(Conversion::Shared) => {
                // An access takes a cycle however few bytes it moves, as where each thread decodes single codes.
                let run = tiles().map(|ty| ty.layout().run()).max().unwrap_or(1);
                let accesses = if *op == Op::Read { issue * f64::from(WARPS_PER_GROUP) / f64::from(run) } else { 0.0 };
                load.shared += accesses.max(bytes() / SHARED_BYTES_PER_CYCLE);
                load.arithmetic += issue / 2.0;
                load.latency += share * SYNCHRONIZATION_LATENCY;
            }
            Op::Convert(Conversion::Shuffle { choosing_bits }) => {
                load.arithmetic += issue * f64::from(2 << choosing_bits.len())
            }
            Op::Tile(ir::Op::Unary(unary))
                if !matches!(unary, UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not | UnaryOp::Rarely) =>
            {
                load.arithmetic += issue * SPECIAL_FUNCTION_CYCLES;
            }
            Op::Rescale
            | Op::Tile(
                ir::Op::Binary(_)
                | ir::Op::Compare(_)
                | ir::Op::Select
                | ir::Op::Fma
                | ir::Op::Cast
                | ir::Op::Reduce { .. },
            ) => {
                load.arithmetic += issue;
            }
            _ => {}
        }
    }

    fn product(&self, product: &Product, share: f64, load: &mut Load) {
        let (target, layout) = (self.source.target, &product.accumulator);
        let (held, bits) = (layout.count() as f64 * f64::from(self.warps * LANES), product.elements[0].bits());
        let k = f64::from(product.a.shape[1] * product.a.element.bits() / bits);
        let atom = product.atom(target).unwrap_or(&target.atoms[0]);
        let rate = match product.unit {
            Unit::Scalar => SCALAR_PRODUCTS_PER_CYCLE,
            Unit::Warp if target.matrix_unit != MatrixUnit::Warp => 0.6 * f64::from(atom.products_per_cycle),
            Unit::TensorMemory => f64::from(atom.products_per_cycle * product.band_rows() / 128),
            _ => f64::from(atom.products_per_cycle),
        };
        // How many columns reuse an element of `a` that is read from shared memory, and how many rows one of `b`.
        let (columns, rows) = match product.unit {
            Unit::Scalar => (layout.offsets(1).len(), layout.offsets(0).len()),
            Unit::Warp => (4 * layout.offsets(1).len(), 8 * layout.offsets(0).len()),
            Unit::Warpgroup | Unit::TensorMemory => (layout.shape[1] as usize, product.band_rows() as usize),
        };
        let reads = held * k * (if product.a_in_registers { 0.0 } else { 1.0 / columns as f64 } + 1.0 / rows as f64);
        load.matrix += share * held * k / rate;
        load.shared += share * reads * f64::from(bits) / 8.0 / SHARED_BYTES_PER_CYCLE;
        load.latency += share * SYNCHRONIZATION_LATENCY;
    }
}

//! Runs the warps of one cluster in a seeded order. Asynchronous work signals its end only when all of them are stuck.

use super::context::{Cluster, Context, Landing, Signal};
use super::launch::Launch;
use super::registers::Lanes;
use super::start::start_cluster;
use super::warp::{Flow, Path, Wait, Warp};
use crate::error::{Error, Fault, ensure, quote};
use crate::kernel::Instruction;
use fastrand::Rng;

/// A cluster that runs more instructions than this is taken to loop for ever.
const MOST_INSTRUCTIONS: u64 = 1 << 28;

/// Returns how many instructions ran.
pub fn run_cluster(launch: &Launch, index: u64) -> Result<u64, Error> {
    let (mut cluster, mut warps) = start_cluster(launch, index);
    let mut random = Rng::with_seed(launch.gpu.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ index);
    let mut order: Vec<usize> = (0..warps.len()).collect();
    let mut executed = 0;
    loop {
        let before = executed;
        random.shuffle(&mut order);
        for &warp in &order {
            let mut context = Context {
                launch,
                cluster: &mut cluster,
                warp: &mut warps[warp],
                lanes: 0,
                line: 1,
                has_signalled: false,
            };
            let turn = run_turn(&mut context, 1 << random.u32(2..12), &mut executed);
            let (line, rank, warp) = (context.line, context.warp.rank, context.warp.index);
            turn.map_err(|message| fault(launch, &cluster, line, rank, warp, message))?;
        }
        if executed > before {
            continue;
        }
        let Some(signal) = take_signal(&mut cluster, &warps, &mut random) else { break };
        let stamp = signal.stamp;
        let landed = deliver(&mut cluster, signal);
        landed.map_err(|message| fault(launch, &cluster, stamp.line, stamp.rank.into(), stamp.warp.into(), message))?;
    }
    let stuck = warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp, path)));
    let stuck: Vec<_> = stuck.map(|(warp, path)| describe_wait(launch, &cluster, warp, path)).collect();
    if stuck.is_empty() { Ok(executed) } else { Err(Error::Deadlock(stuck)) }
}

fn fault(launch: &Launch, cluster: &Cluster, line: u32, rank: usize, warp: usize, message: Fault) -> Error {
    Error::Fault { line, text: quote(&launch.kernel.source, line), block: cluster.blocks[rank].id, warp, message }
}

fn run_turn(context: &mut Context, length: u32, executed: &mut u64) -> Result<(), Fault> {
    context.warp.paths.iter_mut().for_each(|path| path.wait = None);
    for _ in 0..length {
        let Some(index) = context.warp.runnable() else { break };
        let path = context.warp.paths.swap_remove(index);
        *executed += u64::from(step(context, path)?);
        ensure!(
            *executed < MOST_INSTRUCTIONS,
            "still running after {MOST_INSTRUCTIONS} instructions: an endless loop?"
        );
    }
    Ok(())
}

/// Runs one instruction for a path that has been taken off its warp, and says whether any lane moved.
#[inline]
fn step(context: &mut Context, path: Path) -> Result<bool, Fault> {
    let Some(instruction) = context.launch.kernel.instructions.get(path.next) else {
        return exit(context, path.lanes).map(|()| true);
    };
    let lanes = instruction.guard.map_or(path.lanes, |guard| path.lanes & context.warp.registers.lanes_where(guard));
    (context.lanes, context.line) = (lanes, instruction.line);
    let flow = if lanes == 0 { Flow::Next } else { execute(context, instruction, path.lanes)? };
    let (moved, target) = match flow {
        Flow::Next => (lanes, path.next + 1),
        Flow::Jump(target) => (lanes, target),
        Flow::Send(moved, target) => (moved, target),
        Flow::Pass(moved) => (moved, path.next + 1),
        Flow::Exit => {
            context.warp.place(path.lanes & !lanes, path.next + 1);
            return exit(context, lanes).map(|()| true);
        }
        Flow::Blocked(wait) => {
            context.warp.place(path.lanes & !lanes, path.next + 1);
            context.warp.paths.push(Path { next: path.next, lanes, wait: Some(wait) });
            return Ok(std::mem::take(&mut context.has_signalled) || lanes != path.lanes);
        }
    };
    context.warp.place(moved, target);
    context.warp.place(lanes & !moved, path.next);
    context.warp.place(path.lanes & !lanes, path.next + 1);
    Ok(true)
}

#[inline]
fn execute(context: &mut Context, instruction: &Instruction, present: Lanes) -> Result<Flow, Fault> {
    let warp = &mut *context.warp;
    if instruction.traits.aligned && context.lanes != warp.live {
        ensure!(
            context.lanes == present,
            "only lanes {:#010x} run an instruction that needs the whole warp",
            context.lanes
        );
        return Ok(Flow::Blocked(Wait::Lanes(warp.live & !present)));
    }
    warp.registers.admit(instruction, context.lanes, &warp.knowledge)?;
    (instruction.action)(context)
}

fn exit(context: &mut Context, lanes: Lanes) -> Result<(), Fault> {
    context.warp.live &= !lanes;
    let barrier = &mut context.cluster.barrier;
    let has_arrived = |&lane: &usize| context.warp.cluster_arrivals[lane] == Some(barrier.generation);
    barrier.arrived -= super::each_lane(lanes).filter(has_arrived).count() as u32;
    barrier.live_threads -= lanes.count_ones();
    barrier.settle();
    if context.warp.live != 0 {
        return Ok(());
    }
    context.land_bulk_stores(|_| true)?;
    context.cluster.blocks[context.warp.rank].retire_warp(&mut context.warp.knowledge)
}

/// Picks a signal, if possible one for an mbarrier on which a warp waits.
fn take_signal(cluster: &mut Cluster, warps: &[Warp], random: &mut Rng) -> Option<Signal> {
    let signals = &cluster.signals;
    let is_awaited = |signal: &Signal| {
        let mut paths = warps.iter().filter(|warp| warp.rank == signal.rank).flat_map(|warp| &warp.paths);
        paths.any(|path| matches!(path.wait, Some(Wait::Mbarrier(offset)) if offset == signal.barrier))
    };
    let awaited: Vec<usize> = (0..signals.len()).filter(|&index| is_awaited(&signals[index])).collect();
    let chosen = random.choice(awaited).or((!signals.is_empty()).then_some(0))?;
    // Copies end in any order, but one thread's arrivals keep theirs.
    let issuer = matches!(signals[chosen].landing, Landing::Arrival(_)).then_some(signals[chosen].stamp.agent);
    let first = signals.iter().position(|signal| Some(signal.stamp.agent) == issuer).unwrap_or(chosen);
    Some(cluster.signals.remove(first))
}

fn deliver(cluster: &mut Cluster, Signal { mut stamp, rank, barrier, copies, landing }: Signal) -> Result<(), Fault> {
    let block = &mut cluster.blocks[rank];
    match (landing, block.shared.live_barrier(barrier, copies)) {
        // A commit that nobody waited for may find its mbarrier invalidated.
        (Landing::Arrival(_), None) => Ok(()),
        (Landing::Arrival(clock), Some(barrier)) => {
            barrier.arrived.join(&clock);
            barrier.arrive(1)
        }
        (Landing::Bytes(_), None) => Err("the mbarrier is invalidated before this copy ends".into()),
        (Landing::Bytes(bytes), Some(barrier)) => {
            stamp.time = barrier.phase + 1;
            barrier.expect(-(bytes.len() as i64))?;
            block.shared.finish_copy(bytes, stamp);
            block.must_outlive(stamp)
        }
    }
}

fn describe_wait(launch: &Launch, cluster: &Cluster, warp: &Warp, path: &Path) -> String {
    let block = &cluster.blocks[warp.rank];
    let cause = match path.wait.expect("a path that did not move is waiting") {
        Wait::Lanes(lanes) => format!("its lanes {lanes:#010x}"),
        Wait::Mbarrier(offset) => block.shared.describe_barrier(offset),
        Wait::NamedBarrier(id) => {
            let barrier = &block.named_barriers[id];
            let expected = barrier.expected.unwrap_or(block.live_warps);
            format!("barrier {id}, which {} of {expected} warps have reached", barrier.arrived)
        }
        Wait::ClusterBarrier => {
            let (arrived, expected) = (cluster.barrier.arrived, cluster.barrier.live_threads);
            format!("the cluster barrier, which {arrived} of {expected} threads have reached")
        }
        Wait::Warpgroup => "the rest of its warpgroup to commit the same wgmma group".to_owned(),
        Wait::Registers(more) => format!("{more} more registers, of which the pool has {}", block.spare_registers),
        Wait::TensorMemory => "free columns of tensor memory".to_owned(),
    };
    let line = launch.kernel.instructions[path.next].line;
    let text = quote(&launch.kernel.source, line);
    let (block, warp, lanes) = (block.id, warp.index, path.lanes);
    format!("  block {block:?}, warp {warp}, lanes {lanes:#010x} wait at PTX line {line} for {cause}\n    {text}")
}

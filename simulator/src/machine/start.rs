//! The state in which a cluster begins.

use super::block::{Block, ClusterBarrier};
use super::clock::ROLES_PER_WARP;
use super::context::Cluster;
use super::knowledge::Knowledge;
use super::launch::Launch;
use super::registers::{ALL_LANES, Registers};
use super::shared::RANK_SHIFT;
use super::warp::{Groups, Path, Warp};
use crate::kernel::{Preset, volume};
use std::array::from_fn;

pub fn start_cluster(launch: &Launch, index: u64) -> (Cluster, Vec<Warp>) {
    let (threads, extent) = (volume(launch.shape.block), launch.cluster());
    let warps_per_block = threads.div_ceil(32) as usize;
    let shared_end = launch.kernel.dynamic_shared_start + launch.shape.dynamic_shared_bytes;
    let origin = coordinates(index, launch.clusters());
    let block = |rank| {
        let id = from_fn(|axis| origin[axis] * extent[axis] + coordinates(rank, extent)[axis]);
        Block::new(id, warps_per_block, shared_end)
    };
    let blocks: Vec<_> = (0..volume(extent)).map(block).collect();
    let warps: Vec<_> = (0..blocks.len() * warps_per_block).map(|warp| start_warp(launch, &blocks, warp)).collect();
    let barrier = ClusterBarrier { live_threads: (threads * volume(extent)) as u32, ..ClusterBarrier::default() };
    (Cluster { blocks, barrier, signals: Vec::new(), agents: (warps.len() * ROLES_PER_WARP) as u32 }, warps)
}

fn start_warp(launch: &Launch, blocks: &[Block], index_in_cluster: usize) -> Warp {
    let (kernel, threads) = (launch.kernel, volume(launch.shape.block) as usize);
    let (rank, index) = (index_in_cluster / threads.div_ceil(32), index_in_cluster % threads.div_ceil(32));
    let live = ALL_LANES >> (32 * (index + 1)).saturating_sub(threads);
    let mut registers = Registers::new(kernel.register_rows, kernel.claims_registers);
    for &(register, preset) in &kernel.presets {
        let value = |lane| preset_value(preset, launch, blocks[rank].id, rank as u32, (32 * index + lane) as u32);
        let values = if let Preset::Constant(constant) = preset { [constant; 32] } else { from_fn(value) };
        registers.set_values(register, ALL_LANES, &values);
    }
    Warp {
        rank,
        index,
        index_in_cluster,
        registers,
        paths: vec![Path { next: 0, lanes: live, wait: None }],
        live,
        early_lanes: if launch.shape.starts_early { live } else { 0 },
        knowledge: Knowledge::new(index_in_cluster),
        copy_groups: Groups::default(),
        bulk_groups: Groups::default(),
        pending_rows: Vec::new(),
        tensor_operations: 0,
        at_named_barrier: false,
        cluster_arrivals: [None; 32],
        register_budget: kernel.entry_registers(),
    }
}

fn preset_value(preset: Preset, launch: &Launch, block: [u32; 3], rank: u32, thread: u32) -> u64 {
    let cluster = launch.cluster();
    u64::from(match preset {
        Preset::Constant(value) => return value,
        Preset::SharedAddress(offset) => rank << RANK_SHIFT | offset,
        Preset::Lane => thread % 32,
        Preset::Warp => thread / 32,
        Preset::LanesBelow => (1 << (thread % 32)) - 1,
        Preset::RankInCluster => rank,
        Preset::BlocksInCluster => volume(cluster) as u32,
        Preset::Thread(axis) => coordinates(thread.into(), launch.shape.block)[axis],
        Preset::Threads(axis) => launch.shape.block[axis],
        Preset::Block(axis) => block[axis],
        Preset::Blocks(axis) => launch.shape.grid[axis],
        Preset::Cluster(axis) => block[axis] / cluster[axis],
        Preset::Clusters(axis) => launch.clusters()[axis],
        Preset::BlockInCluster(axis) => block[axis] % cluster[axis],
        Preset::ClusterExtent(axis) => cluster[axis],
    })
}

fn coordinates(index: u64, extents: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extents.map(u64::from);
    [index % x, index / x % y, index / (x * y)].map(|coordinate| coordinate as u32)
}

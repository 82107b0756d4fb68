//! What an instruction sees when it runs.

use super::block::{Block, ClusterBarrier};
use super::clock::{Agent, Clock, Role, Stamp};
use super::knowledge::Knowledge;
use super::launch::Launch;
use super::registers::{Address, Lanes, Register};
use super::shared::{RANK_SHIFT, SharedMemory};
use super::tensor_memory::TensorMemory;
use super::warp::{PendingRow, Warp};
use crate::error::{Fault, ensure};
use crate::memory::GlobalMemory;
use std::ops::Range;

/// Where the shared and parameter spaces lie among generic addresses.
pub const SHARED_WINDOW: u64 = 1 << 36;
pub const PARAM_WINDOW: u64 = 2 << 36;

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Generic,
    Global,
    Param,
    Shared,
    /// The shared memory of any block of the cluster.
    Cluster,
}

#[derive(Clone, Copy)]
pub enum Location {
    Global(u64),
    Param(u64),
    Shared { rank: usize, offset: u32 },
}

/// The state of a cluster, less its warps.
pub struct Cluster {
    pub blocks: Vec<Block>,
    pub barrier: ClusterBarrier,
    /// In the order of issue.
    pub signals: Vec<Signal>,
    pub agents: u32,
}

/// Asynchronous work that has yet to tell an mbarrier of its end.
pub struct Signal {
    pub stamp: Stamp,
    pub rank: usize,
    pub barrier: u32,
    /// The mbarrier's own agent, which tells it from a later one in the same place.
    pub copies: Agent,
    pub landing: Landing,
}

pub enum Landing {
    /// A bulk load, into these shared offsets.
    Bytes(Range<u32>),
    /// An arrival, and what it releases.
    Arrival(Clock),
}

pub struct Context<'a> {
    pub launch: &'a Launch<'a>,
    pub cluster: &'a mut Cluster,
    pub warp: &'a mut Warp,
    /// The lanes that run the instruction.
    pub lanes: Lanes,
    pub line: u32,
    /// Set by an instruction that blocks after changing what others wait for.
    pub has_signalled: bool,
}

impl Context<'_> {
    pub fn block(&mut self) -> &mut Block {
        &mut self.cluster.blocks[self.warp.rank]
    }

    pub fn first_lane(&self) -> usize {
        self.lanes.trailing_zeros() as usize
    }

    pub fn word(&self, register: Register, lane: usize) -> u32 {
        self.warp.registers.words(register)[lane]
    }

    /// The value of an operand on which all lanes must agree.
    pub fn uniform(&self, register: Register) -> Result<u64, Fault> {
        let (registers, first) = (&self.warp.registers, self.first_lane());
        let alike = registers.lanes_like(register, first);
        ensure!(self.lanes & !alike == 0, "the lanes disagree on an operand that they share");
        Ok(registers.get(register, first))
    }

    pub fn stamp(&self, role: Role, time: u32, lanes: Lanes) -> Stamp {
        let (rank, warp) = (self.warp.rank as u8, self.warp.index as u8);
        Stamp { agent: self.warp.knowledge.agent(role), time, lanes, line: self.line, rank, warp }
    }

    /// The stamp of an ordinary access.
    pub fn now(&self, lanes: Lanes) -> Stamp {
        self.stamp(Role::Thread, self.warp.knowledge.time(Role::Thread), lanes)
    }

    /// Global memory, if these lanes may touch it yet.
    #[inline]
    pub fn global(&self, lanes: Lanes) -> Result<&GlobalMemory, Fault> {
        ensure!(
            self.warp.early_lanes & lanes == 0,
            "the launch may start early, and no griddepcontrol.wait comes before this use of global memory"
        );
        Ok(self.launch.memory)
    }

    /// A block's shared memory, and what this warp knows when it touches it.
    pub fn shared(&mut self, rank: usize) -> (&mut SharedMemory, &mut Knowledge) {
        (&mut self.cluster.blocks[rank].shared, &mut self.warp.knowledge)
    }

    /// The same for its own block's tensor memory.
    pub fn tensor_memory(&mut self) -> (&mut TensorMemory, &Knowledge) {
        let (memory, strict) = (&mut self.cluster.blocks[self.warp.rank].tensor_memory, self.launch.gpu.strict);
        (memory.get_or_insert_with(|| Box::new(TensorMemory::new(strict))), &self.warp.knowledge)
    }

    /// The agent of an mbarrier on which a lane has asynchronous work signal.
    pub fn signalled(&mut self, rank: usize, offset: u32, lane: usize) -> Result<Agent, Fault> {
        let barrier = self.cluster.blocks[rank].shared.barrier(offset, 1 << lane, &self.warp.knowledge)?;
        if self.launch.gpu.strict {
            barrier.check_fenced()?;
        }
        Ok(barrier.copies)
    }

    #[inline]
    pub fn locate(&self, space: Space, address: Address, lane: usize) -> Result<Location, Fault> {
        let address = self.warp.registers.address(address, lane);
        match (space, address & !0xffff_ffff) {
            (Space::Generic, SHARED_WINDOW) | (Space::Cluster, _) => self.in_cluster(address as u32),
            (Space::Generic, PARAM_WINDOW) => Ok(Location::Param(address - PARAM_WINDOW)),
            (Space::Generic | Space::Global, _) => Ok(Location::Global(address)),
            (Space::Param, _) => Ok(Location::Param(address)),
            (Space::Shared, _) => {
                let rank = (address as u32 >> RANK_SHIFT) as usize;
                ensure!(
                    rank == 0 || rank == self.warp.rank,
                    "out of bounds: {address:#x} is not this block's shared memory"
                );
                Ok(Location::Shared { rank: self.warp.rank, offset: address as u32 % (1 << RANK_SHIFT) })
            }
        }
    }

    fn in_cluster(&self, address: u32) -> Result<Location, Fault> {
        let rank = (address >> RANK_SHIFT) as usize;
        ensure!(rank < self.cluster.blocks.len(), "out of bounds: {address:#x} is not the cluster's shared memory");
        Ok(Location::Shared { rank, offset: address % (1 << RANK_SHIFT) })
    }

    /// The rank and the offset of an address that must be in shared memory.
    #[inline]
    pub fn locate_shared(&self, space: Space, address: Address, lane: usize) -> Result<(usize, u32), Fault> {
        match self.locate(space, address, lane)? {
            Location::Shared { rank, offset } => Ok((rank, offset)),
            _ => Err("the address is not in shared memory".into()),
        }
    }

    /// Notes that this instruction touches a block's shared memory, which may be a peer's.
    pub fn touch(&mut self, rank: usize, lanes: Lanes) -> Result<(), Fault> {
        let stamp = self.now(lanes);
        if rank == self.warp.rank { Ok(()) } else { self.cluster.blocks[rank].must_outlive(stamp) }
    }

    pub fn param(&self, offset: u64, length: usize) -> Result<&[u8], Fault> {
        let params = &self.launch.params;
        let bytes = params.get(offset as usize..).and_then(|rest| rest.get(..length));
        bytes.ok_or_else(|| {
            format!("out of bounds: {length} bytes at offset {offset} of {} bytes of parameters", params.len())
        })
    }

    /// An ordinary load by these lanes, aligned to its size.
    #[inline]
    pub fn load(&mut self, location: Location, lanes: Lanes, data: &mut [u8]) -> Result<(), Fault> {
        match location {
            Location::Global(address) => self.global(lanes)?.read(aligned(address, data.len())?, data)?,
            Location::Param(offset) => data.copy_from_slice(self.param(aligned(offset, data.len())?, data.len())?),
            Location::Shared { rank, offset } => {
                self.touch(rank, lanes)?;
                let (stamp, (shared, knowledge)) = (self.now(lanes), self.shared(rank));
                data.copy_from_slice(shared.read(offset, data.len(), stamp, knowledge)?);
            }
        }
        Ok(())
    }

    /// An ordinary store by these lanes, aligned to its size.
    #[inline]
    pub fn store(&mut self, location: Location, lanes: Lanes, data: &[u8]) -> Result<(), Fault> {
        match location {
            Location::Global(address) => self.global(lanes)?.write(aligned(address, data.len())?, data),
            Location::Param(_) => Err("kernel parameters cannot be written".into()),
            Location::Shared { rank, offset } => {
                self.touch(rank, lanes)?;
                let (stamp, (shared, knowledge)) = (self.now(lanes), self.shared(rank));
                shared.write(offset, data, stamp, knowledge)
            }
        }
    }

    /// Shows the rows of bulk stores that `is_due` picks in global memory.
    pub fn land_bulk_stores(&mut self, is_due: impl Fn(&PendingRow) -> bool) -> Result<(), Fault> {
        let mut landed = self.warp.pending_rows.extract_if(.., |row| is_due(row));
        landed.try_for_each(|row| self.launch.memory.write(row.address, &row.data))
    }
}

#[inline]
pub fn aligned(address: u64, bytes: usize) -> Result<u64, Fault> {
    ensure!(address & (bytes as u64 - 1) == 0, "misaligned: the address {address:#x} is not a multiple of {bytes}");
    Ok(address)
}

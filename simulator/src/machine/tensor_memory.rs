//! A block's tensor memory: 128 lanes by 512 columns of 32 bits.

use super::clock::Stamp;
use super::knowledge::Knowledge;
use super::shadow::{Access, Fence, Hazard, Parts, Shadow, Use};
use crate::error::{Fault, ensure};
use std::ops::Range;

const LANES: usize = 128;
const COLUMNS: usize = 512;
/// Every instruction touches whole runs of this many lanes, so a run of one column is a cell of the shadow.
pub const RUN: usize = 16;
const RUNS: usize = LANES / RUN;
pub type Run = [u32; RUN];

/// A lane and a column.
#[derive(Clone, Copy)]
pub struct Place {
    pub lane: usize,
    pub column: usize,
}

impl Place {
    pub fn from_address(address: u64) -> Place {
        Place { lane: (address >> 16 & 0xffff) as usize, column: (address & 0xffff) as usize }
    }

    pub fn offset(self, lanes: usize, columns: usize) -> Place {
        Place { lane: self.lane + lanes, column: self.column + columns }
    }
}

pub struct TensorMemory {
    cells: Vec<Run>,
    shadow: Shadow,
    allocations: Vec<Range<usize>>,
    last_size: usize,
    pub relinquished: bool,
    fence: Option<Fence>,
}

impl TensorMemory {
    /// If `strict`, accesses need the `tcgen05.fence`s that the ISA asks for.
    pub fn new(strict: bool) -> TensorMemory {
        let (cells, shadow) = (vec![[u32::MAX; RUN]; COLUMNS * RUNS], Shadow::new(COLUMNS * RUNS));
        let fence = strict.then_some(Fence::AfterThreadSync);
        TensorMemory { cells, shadow, allocations: Vec::new(), last_size: COLUMNS, relinquished: false, fence }
    }

    /// The first of the columns, if that many are free.
    pub fn allocate(&mut self, columns: usize) -> Result<Option<usize>, Fault> {
        ensure!(
            columns.is_power_of_two() && (32..=COLUMNS).contains(&columns),
            "cannot allocate {columns} columns of tensor memory: only a power of two from 32 to 512"
        );
        ensure!(!self.relinquished, "the block has relinquished its permit to allocate tensor memory");
        ensure!(columns <= self.last_size, "an allocation of tensor memory may not be larger than the one before");
        // From the top, so that a kernel that takes the address for 0 fails.
        let is_free =
            |start: &usize| self.allocations.iter().all(|used| used.end <= *start || start + columns <= used.start);
        let start = (0..COLUMNS).step_by(columns).rev().find(is_free);
        if let Some(start) = start {
            self.allocations.push(start..start + columns);
            self.last_size = columns;
        }
        Ok(start)
    }

    pub fn free(&mut self, columns: Range<usize>, stamp: Stamp, knowledge: &Knowledge) -> Result<(), Fault> {
        let index = self.allocations.iter().position(|used| *used == columns);
        self.allocations
            .remove(index.ok_or_else(|| format!("columns {columns:?} of tensor memory are no allocation"))?);
        let cells = (0..RUNS).flat_map(|run| run * COLUMNS + columns.start..run * COLUMNS + columns.end);
        let access = Access { kind: Use::Write, stamp, knowledge, fence: None };
        self.shadow.touch_all(cells.clone(), &access).map_err(describe)?;
        cells.for_each(|cell| self.shadow.forget(cell, Parts::MAX));
        Ok(())
    }

    pub fn is_in_use(&self) -> bool {
        !self.allocations.is_empty()
    }

    /// The run of lanes that starts at a place, in that many columns.
    pub fn read(&mut self, place: Place, columns: usize, stamp: Stamp, knowledge: &Knowledge) -> Result<&[Run], Fault> {
        Ok(self.touch(place, columns, Access { kind: Use::Read, stamp, knowledge, fence: self.fence })?)
    }

    pub fn write(
        &mut self,
        place: Place,
        columns: usize,
        stamp: Stamp,
        knowledge: &Knowledge,
    ) -> Result<&mut [Run], Fault> {
        self.touch(place, columns, Access { kind: Use::Write, stamp, knowledge, fence: self.fence })
    }

    fn touch(&mut self, Place { lane, column }: Place, columns: usize, access: Access) -> Result<&mut [Run], Fault> {
        let is_allocated = |column: &usize| lane < LANES && self.allocations.iter().any(|used| used.contains(column));
        if let Some(column) = (column..column + columns).find(|column| !is_allocated(column)) {
            return Err(format!(
                "out of bounds: lane {lane}, column {column} of tensor memory, where columns {:?} are allocated",
                self.allocations
            ));
        }
        ensure!(lane.is_multiple_of(RUN), "misaligned: lane {lane} of tensor memory");
        let first = lane / RUN * COLUMNS + column;
        self.shadow.touch_all(first..first + columns, &access).map_err(describe)?;
        Ok(&mut self.cells[first..first + columns])
    }
}

#[cold]
fn describe((cell, hazard): (usize, Hazard)) -> Fault {
    format!("tensor memory at lane {}, column {} {hazard}", cell / COLUMNS * RUN, cell % COLUMNS)
}

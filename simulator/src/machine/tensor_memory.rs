//! A block's tensor memory: 128 lanes by 512 columns of 32 bits.

use super::clock::{Clock, Stamp};
use super::shadow::{Hazard, Parts, Shadow, Use};
use crate::error::{Fault, ensure};
use std::ops::Range;

const LANES: usize = 128;
const COLUMNS: usize = 512;
/// Every instruction touches whole runs of this many lanes, so a run of one column is a cell of the shadow.
pub const RUN: usize = 16;
const RUNS: usize = LANES / RUN;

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
    cells: Vec<[u32; RUN]>,
    shadow: Shadow,
    allocations: Vec<Range<usize>>,
    last_size: usize,
    pub relinquished: bool,
}

impl Default for TensorMemory {
    fn default() -> TensorMemory {
        let (cells, shadow) = (vec![[u32::MAX; RUN]; COLUMNS * RUNS], Shadow::new(COLUMNS * RUNS));
        TensorMemory { cells, shadow, allocations: Vec::new(), last_size: COLUMNS, relinquished: false }
    }
}

impl TensorMemory {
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

    pub fn free(&mut self, columns: Range<usize>, stamp: Stamp, clock: &Clock) -> Result<(), Fault> {
        let index = self.allocations.iter().position(|used| *used == columns);
        self.allocations
            .remove(index.ok_or_else(|| format!("columns {columns:?} of tensor memory are no allocation"))?);
        for cell in columns.start * RUNS..columns.end * RUNS {
            self.shadow.write(cell, Parts::MAX, Use::Write, stamp, clock).map_err(|hazard| describe(cell, hazard))?;
            self.shadow.forget(cell, Parts::MAX);
        }
        Ok(())
    }

    pub fn is_in_use(&self) -> bool {
        !self.allocations.is_empty()
    }

    /// The run of lanes that starts at a place.
    pub fn read(&mut self, place: Place, stamp: Stamp, clock: &Clock) -> Result<&[u32; RUN], Fault> {
        let cell = self.locate(place)?;
        self.shadow.read(cell, Parts::MAX, stamp, clock, false).map_err(|hazard| describe(cell, hazard))?;
        Ok(&self.cells[cell])
    }

    pub fn write(&mut self, place: Place, stamp: Stamp, clock: &Clock) -> Result<&mut [u32; RUN], Fault> {
        let cell = self.locate(place)?;
        self.shadow.write(cell, Parts::MAX, Use::Write, stamp, clock).map_err(|hazard| describe(cell, hazard))?;
        Ok(&mut self.cells[cell])
    }

    fn locate(&self, Place { lane, column }: Place) -> Result<usize, Fault> {
        ensure!(
            lane < LANES && self.allocations.iter().any(|used| used.contains(&column)),
            "out of bounds: lane {lane}, column {column} of tensor memory, where columns {:?} are allocated",
            self.allocations
        );
        ensure!(lane.is_multiple_of(RUN), "misaligned: lane {lane} of tensor memory");
        Ok(column * RUNS + lane / RUN)
    }
}

#[cold]
fn describe(cell: usize, hazard: Hazard) -> Fault {
    format!("tensor memory at lane {}, column {} {hazard}", cell % RUNS * RUN, cell / RUNS)
}

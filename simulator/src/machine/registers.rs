//! A warp's registers, and which of them belong to an instruction that has not finished.

use super::clock::Stamp;
use super::knowledge::Knowledge;
use crate::error::{Fault, ensure};
use crate::kernel::{Instruction, Predicate, RegisterUse};
use std::array::from_fn;

/// One bit for each lane of a warp.
pub type Lanes = u32;
pub const ALL_LANES: Lanes = u32::MAX;
/// Loops over lanes vectorise with this table, but not with a shift.
pub const LANE_BITS: [Lanes; 32] = {
    let (mut bits, mut lane) = ([0; 32], 0);
    while lane < 32 {
        (bits[lane], lane) = (1 << lane, lane + 1);
    }
    bits
};

/// The positions of the set bits, lowest first.
pub fn each_lane(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize)?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// The lanes whose word passes a test.
#[inline]
pub fn lanes_where(words: &[u32; 32], test: impl Fn(u32) -> bool) -> Lanes {
    words.iter().zip(LANE_BITS).fold(0, |lanes, (&word, bit)| lanes | if test(word) { bit } else { 0 })
}

/// A register of 64 bits takes two rows, the low half first.
#[derive(Clone, Copy, PartialEq)]
pub struct Register {
    row: u32,
    pub bits: u32,
}

impl Register {
    pub fn allocate(rows: &mut usize, bits: u32) -> Register {
        let register = Register { row: *rows as u32, bits };
        *rows += bits.div_ceil(32) as usize;
        register
    }
}

#[derive(Clone, Copy)]
pub struct Address {
    pub base: Register,
    pub offset: u64,
}

#[derive(Clone, Copy, Default)]
struct Status {
    /// The asynchronous instruction that last used the register, and whether it writes it.
    claim: Option<(Stamp, bool)>,
    /// One more than the number of `wgmma.fence`s before the last ordinary write.
    written_in: u32,
    /// The same for the last ordinary read.
    read_in: u32,
}

pub struct Registers {
    rows: Vec<[u32; 32]>,
    status: Vec<Status>,
    /// Most kernels never claim a register, and skip the bookkeeping.
    tracked: bool,
    pub fences: u32,
}

impl Registers {
    pub fn new(rows: usize, tracked: bool) -> Registers {
        // NaN in every float format, so that a read before any write shows in the result.
        let status = vec![Status::default(); if tracked { rows } else { 0 }];
        Registers { rows: vec![[0x7fff_7fff; 32]; rows], status, tracked, fences: 0 }
    }

    /// The low 32 bits of every lane.
    #[inline]
    pub fn words(&self, register: Register) -> &[u32; 32] {
        &self.rows[register.row as usize]
    }

    #[inline]
    pub fn get(&self, register: Register, lane: usize) -> u64 {
        let high = if register.bits > 32 { self.rows[register.row as usize + 1][lane] } else { 0 };
        u64::from(self.words(register)[lane]) | u64::from(high) << 32
    }

    #[inline]
    pub fn values(&self, register: Register) -> [u64; 32] {
        let low = self.words(register);
        let high = if register.bits > 32 { &self.rows[register.row as usize + 1] } else { &[0; 32] };
        from_fn(|lane| u64::from(low[lane]) | u64::from(high[lane]) << 32)
    }

    #[inline]
    pub fn address(&self, address: Address, lane: usize) -> u64 {
        let sum = self.get(address.base, lane).wrapping_add(address.offset);
        if address.base.bits > 32 { sum } else { sum & 0xffff_ffff }
    }

    /// The lanes that hold the same value as this one.
    #[inline]
    pub fn lanes_like(&self, register: Register, lane: usize) -> Lanes {
        let rows = &self.rows[register.row as usize..][..register.bits.div_ceil(32) as usize];
        rows.iter().fold(ALL_LANES, |alike, row| alike & lanes_where(row, |word| word == row[lane]))
    }

    #[inline]
    pub fn lanes_where(&self, predicate: Predicate) -> Lanes {
        let set = lanes_where(self.words(predicate.register), |word| word & 1 == 1);
        if predicate.negated { !set } else { set }
    }

    #[inline]
    pub fn set(&mut self, register: Register, lane: usize, value: u64) {
        self.rows[register.row as usize][lane] = value as u32 & low_mask(register);
        if register.bits > 32 {
            self.rows[register.row as usize + 1][lane] = (value >> 32) as u32;
        }
    }

    /// Writes a register of at most 32 bits.
    #[inline]
    pub fn set_words(&mut self, register: Register, lanes: Lanes, words: &[u32; 32]) {
        let (row, mask) = (&mut self.rows[register.row as usize], low_mask(register));
        match lanes {
            ALL_LANES => row.iter_mut().zip(words).for_each(|(to, word)| *to = word & mask),
            _ => each_lane(lanes).for_each(|lane| row[lane] = words[lane] & mask),
        }
    }

    #[inline]
    pub fn set_values(&mut self, register: Register, lanes: Lanes, values: &[u64; 32]) {
        self.set_words(register, lanes, &from_fn(|lane| values[lane] as u32));
        if register.bits > 32 {
            let high = Register { row: register.row + 1, bits: 32 };
            self.set_words(high, lanes, &from_fn(|lane| (values[lane] >> 32) as u32));
        }
    }

    pub fn copy(&mut self, to: Register, lanes: Lanes, from: Register) {
        match to.bits {
            ..=32 => self.set_words(to, lanes, &{ *self.words(from) }),
            _ => self.set_values(to, lanes, &self.values(from)),
        }
    }

    /// Keeps other instructions off these registers until a wait covers `stamp`.
    pub fn claim(&mut self, registers: &[Register], stamp: Stamp, writes: bool) {
        registers.iter().for_each(|register| self.status[register.row as usize].claim = Some((stamp, writes)));
    }

    #[inline]
    pub fn check_settled(
        &self,
        registers: &[Register],
        writing: bool,
        lanes: Lanes,
        knowledge: &Knowledge,
    ) -> Result<(), Fault> {
        for register in registers {
            if let Some((stamp, writes)) = self.status[register.row as usize].claim {
                ensure!(
                    !(writes || writing) || knowledge.has_seen(stamp, lanes),
                    "a register is in flight: no wait has covered {stamp}, which {} it",
                    if writes { "writes" } else { "reads" }
                );
            }
        }
        Ok(())
    }

    pub fn written_since_fence(&self, register: Register) -> bool {
        self.status[register.row as usize].written_in > self.fences
    }

    pub fn read_since_fence(&self, register: Register) -> bool {
        self.status[register.row as usize].read_in > self.fences
    }

    /// Checks the registers of an instruction that is about to run, and notes those that it writes.
    #[inline]
    pub fn admit(&mut self, instruction: &Instruction, lanes: Lanes, knowledge: &Knowledge) -> Result<(), Fault> {
        if !self.tracked || instruction.traits.register_use == RegisterUse::Asynchronous {
            return Ok(());
        }
        let status = if instruction.traits.register_use == RegisterUse::Renames {
            self.status[instruction.reads[0].row as usize]
        } else {
            self.check_settled(&instruction.reads, false, lanes, knowledge)?;
            instruction.reads.iter().for_each(|register| self.status[register.row as usize].read_in = self.fences + 1);
            Status { claim: None, written_in: self.fences + 1, read_in: 0 }
        };
        if status.claim.is_none() {
            self.check_settled(&instruction.writes, true, lanes, knowledge)?;
        }
        instruction.writes.iter().for_each(|register| self.status[register.row as usize] = status);
        Ok(())
    }
}

#[inline]
fn low_mask(register: Register) -> u32 {
    u32::MAX >> 32u32.saturating_sub(register.bits)
}

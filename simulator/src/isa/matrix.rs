//! What the matrix instructions share: operands as rows of floats, their product, and shared-memory descriptors.

use crate::error::{Fault, ensure};
use crate::machine::{Clock, Context, Register, SharedMemory, Stamp};
use crate::numbers::{Format, Rounding, Type};
use crate::tensor_map::swizzle;

/// An operand with k as its outer axis: element (x, k) is at `k * width + x`, where x is m or n.
pub struct Panel {
    pub values: Vec<f32>,
    pub width: usize,
}

impl Panel {
    pub fn new(width: usize, depth: usize) -> Panel {
        Panel { values: vec![0.0; width * depth], width }
    }

    pub fn depth(&self) -> usize {
        self.values.len() / self.width
    }

    /// Multiplies each element by `factor(x, k)`.
    pub fn scale(&mut self, factor: impl Fn(usize, usize) -> f32) {
        for (k, row) in self.values.chunks_mut(self.width).enumerate() {
            row.iter_mut().enumerate().for_each(|(x, value)| *value *= factor(x, k));
        }
    }
}

/// How the elements of an operand are packed in words.
#[derive(Clone, Copy)]
pub struct Packing {
    values: &'static [f32],
    pub bits: usize,
    /// Where in its field an element starts.
    shift: usize,
}

impl Packing {
    pub fn dense(ty: Type) -> Result<Packing, Fault> {
        ensure!((4..=16).contains(&ty.bits), "the simulator has no MMA on elements of {} bits", ty.bits);
        Ok(Packing { values: ty.values(), bits: ty.bits as usize, shift: 0 })
    }

    /// For `mma.sync` of the 8-bit kinds, where an e2m1 takes the middle of a byte.
    pub fn in_bytes(self) -> Packing {
        Packing { bits: 8, shift: 8usize.saturating_sub(self.bits) / 2, ..self }
    }

    pub fn per_word(self) -> usize {
        32 / self.bits
    }

    /// Writes the elements of a word at `start`, `start + step` and so on.
    #[inline(always)]
    pub fn unpack(self, word: u32, panel: &mut Panel, start: usize, step: usize) {
        let mask = self.values.len() - 1;
        let mut element = |index: usize, bits: usize| {
            panel.values[start + index * step] = self.values[word as usize >> (index * bits + self.shift) & mask];
        };
        match self.bits {
            16 => (0..2).for_each(|index| element(index, 16)),
            8 => (0..4).for_each(|index| element(index, 8)),
            _ => (0..8).for_each(|index| element(index, 4)),
        }
    }
}

/// Gathers an A fragment of 8 or 16 rows, or a B fragment, which is laid out as an A of 8 rows.
pub fn fragment(context: &Context, registers: &[Register], packing: Packing, rows: usize) -> Panel {
    let (halves, per_word) = (rows / 8, packing.per_word());
    let mut panel = Panel::new(rows, registers.len() / halves * 4 * per_word);
    for (index, &register) in registers.iter().enumerate() {
        let (first_row, first_k) = (8 * (index % halves), 4 * per_word * (index / halves));
        for (lane, &word) in context.warp.registers.words(register).iter().enumerate() {
            packing.unpack(word, &mut panel, (first_k + per_word * (lane % 4)) * rows + first_row + lane / 4, rows);
        }
    }
    panel
}

/// How sums are kept. Each takes one word.
#[derive(Clone, Copy, PartialEq)]
pub enum Accumulator {
    F32,
    F16,
    S32 {
        saturates: bool,
    },
    /// The f32 of fp8 products on sm89 and sm90, which keeps 13 fraction bits after every `step` products.
    Short {
        step: usize,
    },
}

impl Accumulator {
    /// `short_step` is for units whose fp8 sums are short.
    pub fn new(ty: Type, input: Type, saturates: bool, short_step: Option<usize>) -> Result<Accumulator, Fault> {
        ensure!(ty.format().is_some() == input.format().is_some(), "an MMA cannot mix integers and floats");
        Ok(match (ty, short_step) {
            (Type::F32, Some(step)) if input.bits == 8 => Accumulator::Short { step },
            (Type::F32, _) => Accumulator::F32,
            (Type::F16, _) => Accumulator::F16,
            (Type::S32, _) => Accumulator::S32 { saturates },
            _ => return Err("an MMA accumulates in f32, f16 or s32".into()),
        })
    }

    /// Adds the product to `sums`, whose element (m, n) is at `m * b.width + n`.
    pub fn add_product(self, a: &Panel, b: &Panel, sums: &mut [u32]) {
        match self {
            Accumulator::F32 => each_dot(a, b, sums, |sum, dot| (f32::from_bits(sum) + dot).to_bits()),
            Accumulator::F16 => each_dot(a, b, sums, |sum, dot| {
                Format::F16.encode(Format::F16.decode(sum.into()) + f64::from(dot), Rounding::Nearest, false) as u32
            }),
            // The integer products of one instruction sum to less than 2^24, which f32 holds exactly.
            Accumulator::S32 { saturates: false } => {
                each_dot(a, b, sums, |sum, dot| sum.wrapping_add_signed(dot as i32))
            }
            Accumulator::S32 { saturates: true } => {
                each_dot(a, b, sums, |sum, dot| (sum as i32).saturating_add(dot as i32) as u32)
            }
            Accumulator::Short { step } => add_short(a, b, sums, step),
        }
    }
}

/// Works on 4 by 8 sums at a time, which fit the host's vector registers.
#[inline]
fn each_dot(a: &Panel, b: &Panel, sums: &mut [u32], add: impl Fn(u32, f32) -> u32) {
    let (a_quads, b_octets) = (a.values.as_chunks::<4>().0, b.values.as_chunks::<8>().0);
    let (a_step, b_step, depth) = (a.width / 4, b.width / 8, a.depth());
    for (m, n) in (0..a_step).flat_map(|m| (0..b_step).map(move |n| (m, n))) {
        let mut dots = [[0f32; 8]; 4];
        for k in 0..depth {
            let (left, right) = (a_quads[k * a_step + m], b_octets[k * b_step + n]);
            for (row, left) in dots.iter_mut().zip(left) {
                row.iter_mut().zip(right).for_each(|(dot, right)| *dot += left * right);
            }
        }
        for (row, dots) in dots.into_iter().enumerate() {
            let sums = &mut sums[(4 * m + row) * b.width + 8 * n..][..8];
            sums.iter_mut().zip(dots).for_each(|(sum, dot)| *sum = add(*sum, dot));
        }
    }
}

/// Each term is cut to 13 bits below the largest exponent of its step, and so is the step's sum.
fn add_short(a: &Panel, b: &Panel, sums: &mut [u32], step: usize) {
    const FRACTION_BITS: u32 = 13;
    let power = |value: f32| f32::from_bits(value.to_bits() & 0x7f80_0000);
    let (mut units, mut totals, mut plain) = (vec![0.0; b.width], vec![0.0; b.width], vec![0.0; b.width]);
    for (m, sums) in sums.chunks_mut(b.width).enumerate() {
        for first in (0..a.depth()).step_by(step) {
            let terms = || {
                (first..a.depth().min(first + step))
                    .map(|k| (a.values[k * a.width + m], &b.values[k * b.width..][..b.width]))
            };
            for (n, &sum) in sums.iter().enumerate() {
                plain[n] = f32::from_bits(sum);
                units[n] = power(plain[n]).max(2f32.powi(-100));
            }
            for (left, rights) in terms() {
                for ((unit, plain), &right) in units.iter_mut().zip(&mut plain).zip(rights) {
                    let exponent = power(left) * power(right);
                    *unit = if exponent > *unit { exponent } else { *unit };
                    *plain += left * right;
                }
            }
            for (n, &sum) in sums.iter().enumerate() {
                units[n] = (1 << FRACTION_BITS) as f32 / units[n];
                totals[n] = truncate(f32::from_bits(sum) * units[n]);
            }
            for (left, rights) in terms() {
                totals
                    .iter_mut()
                    .zip(&units)
                    .zip(rights)
                    .for_each(|((total, unit), right)| *total += truncate(left * right * unit));
            }
            for (n, sum) in sums.iter_mut().enumerate() {
                let short = (totals[n] / units[n]).to_bits() & u32::MAX << (23 - FRACTION_BITS);
                *sum = if plain[n].is_finite() { short } else { plain[n].to_bits() };
            }
        }
    }
}

/// `trunc` below 2^23, in a form that needs no library call and so vectorises.
#[inline]
fn truncate(value: f32) -> f32 {
    let nearest = (value.abs() + 8_388_608.0) - 8_388_608.0;
    (if nearest > value.abs() { nearest - 1.0 } else { nearest }).copysign(value)
}

/// Where a wgmma or tcgen05 operand lies in shared memory.
#[derive(Clone, Copy)]
pub struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    /// The swizzle span in bytes, or 0.
    span: u32,
}

impl Descriptor {
    /// `version` is 0 for wgmma and 1 for tcgen05.
    pub fn decode(bits: u64, version: u64) -> Result<Descriptor, Fault> {
        const RESERVED: u64 = 0b11 << 14 | 0b11 << 30 | 0x3ff << 52;
        let field = |shift: u32| ((bits >> shift & 0x3fff) << 4) as u32;
        let span = [0, 128, 64, 32][(bits >> 62) as usize];
        ensure!(bits & RESERVED == 0, "bad descriptor {bits:#018x}: it sets reserved or unmodelled bits");
        ensure!(bits >> 46 & 7 == version, "bad descriptor {bits:#018x}: bits 46 to 48 must hold {version}");
        ensure!(span == 0 || bits >> 49 & 7 == 0, "bad descriptor {bits:#018x}: a base offset is not modelled");
        Ok(Descriptor { start: field(0), leading: field(16), stride: field(32), span })
    }

    /// The 16 bytes of row `x` that begin at `byte` of k.
    pub fn k_major(self, x: u32, byte: u32) -> u32 {
        let within = match self.span {
            0 => x % 8 * 16 + byte / 16 * self.leading,
            span => x % 8 * span + byte,
        };
        swizzle(self.start + x / 8 * self.stride + within, self.span)
    }

    /// The 16 bytes of row `k` that begin at `byte` of m or n.
    fn mn_major(self, k: u32, byte: u32) -> u32 {
        let offset = match self.span {
            0 => byte / 16 * self.stride + k % 8 * 16 + k / 8 * self.leading,
            span => byte % span + byte / span * self.leading + k % 8 * span + k / 8 * self.stride,
        };
        swizzle(self.start + offset, self.span)
    }
}

/// Rows `first..first + width` of m or n, by 32 bytes of k.
pub struct SharedOperand {
    pub descriptor: Descriptor,
    pub packing: Packing,
    pub transposed: bool,
    pub first: usize,
    pub width: usize,
}

impl SharedOperand {
    pub fn read(self, shared: &mut SharedMemory, stamp: Stamp, clock: &Clock) -> Result<Panel, Fault> {
        let SharedOperand { descriptor, packing, transposed, first, width } = self;
        let per_word = packing.per_word();
        let (per_piece, depth) = (4 * per_word, 8 * per_word);
        let mut panel = Panel::new(width, depth);
        let mut piece = |offset, start: usize, step: usize| {
            for (index, word) in shared.read(offset, 16, stamp, clock)?.as_chunks().0.iter().enumerate() {
                packing.unpack(u32::from_le_bytes(*word), &mut panel, start + index * per_word * step, step);
            }
            Ok::<(), Fault>(())
        };
        if transposed {
            ensure!(
                width.is_multiple_of(per_piece),
                "a transposed operand of this type is a multiple of {per_piece} wide"
            );
            for (k, x) in (0..depth).flat_map(|k| (0..width).step_by(per_piece).map(move |x| (k, x))) {
                piece(descriptor.mn_major(k as u32, ((first + x) * packing.bits / 8) as u32), k * width + x, 1)?;
            }
        } else {
            for (x, half) in (0..width).flat_map(|x| [(x, 0), (x, 1)]) {
                piece(descriptor.k_major((first + x) as u32, 16 * half as u32), half * per_piece * width + x, width)?;
            }
        }
        Ok(panel)
    }
}

/// The accumulator registers of `mma.sync` or of one warp of a wgmma.
pub struct Sums {
    pub registers: Vec<Register>,
    pub rows: usize,
    pub columns: usize,
    pub accumulator: Accumulator,
}

impl Sums {
    pub fn register_count(rows: usize, columns: usize, accumulator: Accumulator) -> usize {
        rows * columns / if accumulator == Accumulator::F16 { 64 } else { 32 }
    }

    /// The place of lane 0's value of that number; a lane's own is [`Self::lane_offset`] further.
    fn place(&self, value: usize) -> usize {
        let (tile, within) = (value / (self.rows / 4), value % (self.rows / 4));
        8 * (within / 2) * self.columns + 8 * tile + within % 2
    }

    fn lane_offset(&self, lane: usize) -> usize {
        lane / 4 * self.columns + 2 * (lane % 4)
    }

    pub fn gather(&self, context: &Context) -> Vec<u32> {
        let (mut sums, packed) = (vec![0; self.rows * self.columns], self.accumulator == Accumulator::F16);
        for (index, &register) in self.registers.iter().enumerate() {
            let place = self.place(index << usize::from(packed));
            for (lane, &word) in context.warp.registers.words(register).iter().enumerate() {
                sums[place + self.lane_offset(lane)] = word;
                if packed {
                    sums[place + self.lane_offset(lane) + 1] = word >> 16;
                }
            }
        }
        sums
    }

    pub fn scatter(&self, context: &mut Context, sums: &[u32]) {
        let packed = self.accumulator == Accumulator::F16;
        for (index, &register) in self.registers.iter().enumerate() {
            let sums = &sums[self.place(index << usize::from(packed))..];
            let word = |at: usize| if packed { sums[at] | sums[at + 1] << 16 } else { sums[at] };
            context.warp.registers.set_words(
                register,
                context.lanes,
                &std::array::from_fn(|lane| word(self.lane_offset(lane))),
            );
        }
    }
}

/// Reads `m16n8k16` and the like.
pub fn shape(name: &str) -> Option<[usize; 3]> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

pub fn whole_warp(context: &Context) -> Result<(), Fault> {
    ensure!(
        context.lanes == crate::machine::ALL_LANES,
        "a matrix instruction needs all 32 lanes, and some have exited"
    );
    Ok(())
}

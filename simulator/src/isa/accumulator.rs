//! How a matrix unit sums its products.

use super::matrix::Panel;
use crate::error::{Fault, ensure};
use crate::numbers::{Format, Rounding, Type};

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
#[inline(always)]
fn each_dot(a: &Panel, b: &Panel, sums: &mut [u32], add: impl Fn(u32, f32) -> u32) {
    let (a_quads, b_octets) = (a.values.as_chunks::<4>().0, b.values.as_chunks::<8>().0);
    let (a_step, b_step, depth) = (a.width / 4, b.width / 8, a.depth());
    for (m, rows) in sums.as_chunks_mut::<8>().0.chunks_exact_mut(4 * b_step).enumerate() {
        for n in 0..b_step {
            let mut dots = [[0f32; 8]; 4];
            for k in 0..depth {
                let (left, right) = (a_quads[k * a_step + m], b_octets[k * b_step + n]);
                for (row, left) in dots.iter_mut().zip(left) {
                    row.iter_mut().zip(right).for_each(|(dot, right)| *dot += left * right);
                }
            }
            for (row, dots) in dots.into_iter().enumerate() {
                rows[row * b_step + n].iter_mut().zip(dots).for_each(|(sum, dot)| *sum = add(*sum, dot));
            }
        }
    }
}

const SHORT_FRACTION_BITS: u32 = 13;

/// The power of two that a value's exponent field stands for.
#[inline]
fn power(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0x7f80_0000)
}

/// The same for each element as it was stored, so a subnormal has the least exponent of its format. Zero has none.
fn powers(panel: &Panel) -> Vec<f32> {
    panel.values.iter().map(|&value| if value == 0.0 { 0.0 } else { power(value).max(panel.least_normal) }).collect()
}

fn add_short(a: &Panel, b: &Panel, sums: &mut [u32], step: usize) {
    let (a_powers, b_powers, b_step) = (powers(a), powers(b), b.width / 8);
    let (b_octets, b_powers) = (b.values.as_chunks::<8>().0, b_powers.as_chunks::<8>().0);
    for (index, sums) in sums.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let (m, n) = (index / b_step, index % b_step);
        for first in (0..a.depth()).step_by(step) {
            let places = (first..a.depth().min(first + step)).map(|k| (k * a.width + m, k * b_step + n));
            let factors = places.clone().map(|(left, right)| (a.values[left], b_octets[right]));
            add_short_step(sums, factors, places.map(|(left, right)| (a_powers[left], b_powers[right])));
        }
    }
}

/// Each term is cut to 13 bits below the largest exponent of its step, and so is the step's sum.
#[inline(always)]
fn add_short_step(
    sums: &mut [u32; 8],
    factors: impl Iterator<Item = (f32, [f32; 8])>,
    powers: impl Iterator<Item = (f32, [f32; 8])>,
) {
    let mut largest = sums.map(|sum| power(f32::from_bits(sum)).max(2f32.powi(-100)));
    for (left, rights) in powers {
        for (largest, right) in largest.iter_mut().zip(rights) {
            *largest = if left * right > *largest { left * right } else { *largest };
        }
    }
    // An infinity keeps a finite unit, and so survives.
    let units = largest.map(|largest| (1 << SHORT_FRACTION_BITS) as f32 / largest.min(f32::MAX));
    let mut totals: [f32; 8] = std::array::from_fn(|n| truncate(f32::from_bits(sums[n]) * units[n]));
    for (left, rights) in factors {
        (0..8).for_each(|n| totals[n] += truncate(left * rights[n] * units[n]));
    }
    *sums = std::array::from_fn(|n| (totals[n] / units[n]).to_bits() & u32::MAX << (23 - SHORT_FRACTION_BITS));
}

/// `trunc` below 2^23, in a form that needs no library call and so vectorises.
#[inline]
fn truncate(value: f32) -> f32 {
    let nearest = (value.abs() + 8_388_608.0) - 8_388_608.0;
    (if nearest > value.abs() { nearest - 1.0 } else { nearest }).copysign(value)
}

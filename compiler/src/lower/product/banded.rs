//! bf16 dots on a matrix unit that has only f16.
//!
//! f16 holds every bit of a bf16, but only 30 of its binades. So the exponents are cut into bands of 30, and a pass
//! multiplies the elements of `a` that lie in one band by those of `b` that lie in another, both moved into the range of
//! f16, with all others zero. No bit is lost. Nearly all of a model's numbers lie in one band, from 2⁻²³ up to 2⁷, so there
//! is usually one pass. Each pass notes what it left out, and the warp goes on to further bands only as far as it must.
//!
//! Infinities and NaNs are the last band. Times the zero that stands for an element of another band, an infinity would give
//! NaN, so this band takes one pass, against the signs of all the other operand's elements.

use super::warp::Fragments;
use crate::lower::{Held, Role};
use crate::machine::instructions::MatrixTypes;
use crate::machine::{Binary, Compare, Emitter, Op, Register};
use itertools::iproduct;
use warploom_dsl::ssa::Value;
use warploom_types::Element;

const BINADES: u32 = 30;
/// The lowest biased exponent of band 0. Bands 1 to 4 go down from it, and the rest up.
const USUAL_EXPONENT: u32 = 104;
const FIRST_UPPER_BAND: u32 = 5;
const NOT_FINITE_BAND: u32 = 10;
const BANDS: u32 = 11;
/// Lowered by this, the exponents of infinity and NaN are those of f16.
const HIGHEST_SHIFT: u32 = 224;
const MANTISSA_BITS: u32 = 7;
const BF16_INFINITY: u32 = 0x7f80;
const F16_ONE: u32 = 0x3c00;
const SIGN: u32 = 0x8000;
/// Multiplies a 16-bit number into both halves of a word.
const BOTH_HALVES: u32 = 0x0001_0001;
const SIGNS: u32 = SIGN * BOTH_HALVES;
/// The steps along k that are summed before they are scaled back. More would hold more of `a` in registers.
const STEPS_AT_ONCE: usize = 2;

/// One operand's band in a pass.
struct Band<'a> {
    m: &'a Emitter,
    number: Value,
    /// What its exponents are lowered by.
    shift: Value,
    /// A word of magnitudes, times the first and plus the second, has the bits of f16.
    conversion: [Value; 2],
    /// The bits of its least magnitude, and of the least one above it, in both halves.
    from: Value,
    to: Value,
    /// Whether the warp has met a number below, or above, the band.
    below: Value,
    above: Value,
}

impl<'a> Band<'a> {
    /// With `signs_only`, it holds all numbers, and each but zero becomes ±1.
    fn new(m: &'a Emitter, number: Value, signs_only: Value) -> Self {
        let steps_up =
            m.select(m.below(number, FIRST_UPPER_BAND), m.sub(m.int(0), number), m.sub(number, FIRST_UPPER_BAND - 1));
        let lowest = m.add(m.mul(steps_up, BINADES), USUAL_EXPONENT);
        let shift = m.min(m.binary(Binary::Max, m.sub(lowest, 1), 0), HIGHEST_SHIFT);
        let bits = |exponent| m.min(m.binary(Binary::Max, m.shl(exponent, MANTISSA_BITS), 1), BF16_INFINITY);
        let has_no_end = m.or(signs_only, m.equal(number, NOT_FINITE_BAND));
        let lowered = m.mul(shift, (BOTH_HALVES << (MANTISSA_BITS + 3)).wrapping_neg());
        Self {
            m,
            number,
            shift,
            conversion: [
                m.select(signs_only, m.int(0), 1 << 3),
                m.select(signs_only, m.int(F16_ONE * BOTH_HALVES), lowered),
            ],
            from: m.mul(m.select(signs_only, m.int(1), bits(lowest)), BOTH_HALVES),
            to: m.mul(m.select(has_no_end, m.int(SIGN), bits(m.add(lowest, BINADES))), BOTH_HALVES),
            below: m.truth(false),
            above: m.truth(false),
        }
    }

    /// Words of bf16 as words of f16.
    fn narrow(&mut self, fragments: impl Iterator<Item = Held>) -> Vec<Held> {
        let (m, mut below, mut above) = (self.m, self.m.int(0), self.m.int(0));
        let mut narrow = |word| {
            // After a subtraction, the bit in each sign's place tells whether the magnitude was at least as large.
            let magnitudes = m.or(word, SIGNS);
            let [nonzero, reaches, passes] =
                [m.int(BOTH_HALVES), self.from, self.to].map(|bits| m.sub(magnitudes, bits));
            (below, above) = (m.or(below, m.and(nonzero, m.not(reaches))), m.or(above, passes));
            let inside = m.permute_bytes(m.and(reaches, m.not(passes)), m.int(0), 0xbb99);
            let moved = m.add(m.mul(magnitudes, self.conversion[0]), self.conversion[1]);
            m.or(m.and(m.and(moved, inside), 0x7ff8_7ff8), m.and(word, SIGNS))
        };
        let narrowed = fragments.map(|words| words.into_iter().map(&mut narrow).collect()).collect();
        // With one vote at the end of the pass, ptxas would keep the tests of every word until then.
        let [below, above] = [below, above].map(|met| m.any_lane(m.nonzero(m.and(met, SIGNS))));
        (self.below, self.above) = (m.or(self.below, below), m.or(self.above, above));
        narrowed
    }

    /// A bit for each band that lies next beyond this one, if the operand has numbers there or further on.
    fn further(&self) -> Value {
        let Self { m, number, below, above, .. } = *self;
        let onward = m.select(m.below(number, FIRST_UPPER_BAND), below, above);
        let turns_up = m.and(m.equal(number, 0), above);
        m.or(m.select(onward, m.shl(m.int(2), number), 0), m.select(turns_up, m.int(1 << FIRST_UPPER_BAND), 0))
    }
}

impl Role<'_> {
    /// The loops carry a bit for each band that `a` needs, the same for `b`, and then the sums. Their first round is the
    /// usual pass alone, and the second is empty unless that pass left something out.
    pub(super) fn banded_product(&self, fragments: &Fragments, sums: &[Value]) -> Held {
        let m = self.m;
        let rounds = m.repeat(m.int(0), m.int(2), &[&[m.int(1); 2], sums].concat(), |round, state| {
            m.keep_rolled();
            let [a_bands, b_bands] = [0, 1].map(|at| m.select(m.equal(state[at], 1), m.int(1), BANDS));
            m.repeat(round, m.mul(a_bands, b_bands), state, |pair, state| {
                m.keep_rolled();
                let a_band = m.select(m.equal(b_bands, 1), pair, m.div(pair, BANDS));
                let numbers = [a_band, m.sub(pair, m.mul(a_band, b_bands))];
                let both_occur = m.nonzero(m.and(m.and(m.shr(state[0], numbers[0]), m.shr(state[1], numbers[1])), 1));
                // The pass against signs takes the place of the one against band 0, and leaves no need for others.
                let not_finite = numbers.map(|number| m.equal(number, NOT_FINITE_BAND));
                let is_covered = m.and(m.or(not_finite[0], not_finite[1]), m.nonzero(m.min(numbers[0], numbers[1])));
                m.branch(m.and(both_occur, m.not(is_covered)), |is_needed| {
                    if !is_needed {
                        return state.to_vec();
                    }
                    let mut bands = [0, 1].map(|at| Band::new(m, numbers[at], not_finite[1 - at]));
                    let sums = self.pass(fragments, &mut bands, state[2..].to_vec());
                    [0, 1].map(|at| m.or(state[at], bands[at].further())).into_iter().chain(sums).collect()
                })
            })
        });
        rounds[2..].to_vec()
    }

    fn pass(&self, fragments: &Fragments, [a_band, b_band]: &mut [Band; 2], mut sums: Held) -> Held {
        let (m, types) = (self.m, MatrixTypes { a: Element::F16, b: Element::F16, accumulator: Element::F32 });
        // The factor is 2^(shifts - 224), which may lie outside f32, so it is applied in two halves.
        let shifts = m.add(a_band.shift, b_band.shift);
        let [first, second] = [m.shr(shifts, 1), m.sub(shifts, m.shr(shifts, 1))]
            .map(|half| m.reinterpret(m.shl(m.add(half, 127 - HIGHEST_SHIFT / 2), 23), Register::F32));
        let add = |(sum, part): (Value, Value)| m.op(Op::Fma, &[m.mul(part, first), second, sum], Register::F32);
        let (rows, zeros) = (fragments.rows(), vec![m.constant(Register::F32, 0); 4]);
        let mut no_band = BANDS..;
        for steps in fragments.product.k_steps().collect::<Vec<_>>().chunks(STEPS_AT_ONCE) {
            let mut load_a = |row| a_band.narrow(steps.iter().map(|&k| fragments.a(row, k)));
            let a_fragments: Vec<_> = rows.iter().map(|&row| load_a(row)).collect();
            for (column, impossible) in fragments.columns().into_iter().zip(&mut no_band) {
                // The branch is always taken. In one block, ptxas would start on all columns at once, and spill.
                let before = [&[b_band.below, b_band.above], &sums[..]].concat();
                let after = m.branch(m.compare(Compare::NotEqual, b_band.number, impossible), |taken| {
                    if !taken {
                        return before.clone();
                    }
                    let b = b_band.narrow(steps.iter().map(|&k| fragments.b(column, k)));
                    for ((&row, a), word) in iproduct!(rows.iter().zip(&a_fragments), (0..b[0].len()).step_by(2)) {
                        let multiply = |parts: Held, (a, b): (&Held, &Held)| {
                            self.multiply_fragments(types, a, &b[word..word + 2], &parts)
                        };
                        let parts = a.iter().zip(&b).fold(zeros.clone(), multiply);
                        fragments.update(&mut sums, [row, column + 4 * word as u32], |sums| {
                            sums.iter().copied().zip(parts).map(add).collect()
                        });
                    }
                    [&[b_band.below, b_band.above], &sums[..]].concat()
                });
                (b_band.below, b_band.above, sums) = (after[0], after[1], after[2..].to_vec());
            }
        }
        sums
    }
}

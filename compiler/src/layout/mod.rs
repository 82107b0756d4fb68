//! Which thread holds which element of a tile.
//!
//! A thread's number is written in digits: five bits for the lane, then bits for the warp, then perhaps a digit of
//! three for the warpgroup. A layout sends each digit along one axis, or nowhere. The accumulator of a 16×8 MMA:
//!
//! | digit | lane 0   | lane 1   | lane 2 | lane 3 | lane 4 |
//! |-------|----------|----------|--------|--------|--------|
//! | moves | column 2 | column 4 | row 1  | row 2  | row 4  |
//!
//! Lane 6 (bits 1 and 2) so starts at row 1, column 4. The digits of a coordinate that no thread digit covers, here
//! column 1 and row 8, count registers, in row-major order. Registers are only names, so their order needs no
//! description, and their count may be any number: 176 columns are 22 repeats of the first 8. Threads that differ in a
//! digit that goes nowhere hold copies.
//!
//! On the binary digits this is a GF(2)-linear map whose columns are single bits. Maps that mix bits are needed only in
//! shared memory, where [`SharedLayout`] has them.

mod conversion;
mod shared;
#[cfg(test)]
mod tests;

pub use conversion::Conversion;
pub use shared::SharedLayout;
use std::fmt;

pub const LANE_BITS: usize = 5;
pub const LANES: u32 = 32;
pub const WARPS_PER_GROUP: u32 = 4;

/// Neighbouring elements that a thread holds by default: 16 bytes of a 16-bit type. One figure for all types keeps casts
/// free of conversions.
const DEFAULT_RUN: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Vec<u32>,
    /// From the lowest digit of the thread's number up. Along an axis, each stride is a multiple of the span below it.
    pub digits: Vec<Digit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digit {
    pub radix: u32,
    pub step: Option<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub axis: usize,
    pub stride: u32,
}

/// The radices of the digits of a thread's number, among `warps` warps.
pub fn radices(warps: u32) -> impl Iterator<Item = u32> {
    let odd = warps >> warps.trailing_zeros();
    std::iter::repeat_n(2, LANE_BITS + warps.trailing_zeros() as usize).chain((odd > 1).then_some(odd))
}

impl Layout {
    /// Sends the first digits by `steps`, each an axis and a stride, and the rest nowhere.
    pub fn new(shape: &[u32], warps: u32, steps: impl IntoIterator<Item = Option<(usize, u32)>>) -> Self {
        let mut steps = steps.into_iter().map(|step| step.map(|(axis, stride)| Step { axis, stride }));
        let digits = radices(warps).map(|radix| Digit { radix, step: steps.next().flatten() }).collect();
        Self { shape: shape.to_vec(), digits }
    }

    /// Every thread holds the whole tile, as it does a scalar.
    pub fn replicated(shape: &[u32], warps: u32) -> Self {
        Self::new(shape, warps, [])
    }

    /// The layout of a tile that nothing else decides.
    pub fn coalesced(shape: &[u32], warps: u32) -> Self {
        let per_thread = shape.iter().product::<u32>().div_ceil(warps * LANES);
        Self::with_run(shape, warps, DEFAULT_RUN.min(per_thread.next_power_of_two()))
    }

    /// Gives each thread `run` neighbours along the last axis, or as many as divide it, and neighbouring threads the next.
    pub fn with_run(shape: &[u32], warps: u32, run: u32) -> Self {
        let mut spans = vec![1; shape.len()];
        if let (Some(span), Some(extent)) = (spans.last_mut(), shape.last()) {
            *span = run.min(1 << extent.trailing_zeros());
        }
        let steps = radices(warps).map(|radix| {
            let axes = || (0..shape.len()).rev();
            // An axis that the digit does not divide is overhung, which idles threads at its end.
            let axis = axes().find(|&axis| shape[axis].is_multiple_of(spans[axis] * radix)).or_else(|| {
                axes().filter(|&axis| spans[axis] < shape[axis]).max_by_key(|&a| shape[a].div_ceil(spans[a]))
            })?;
            spans[axis] *= radix;
            Some((axis, spans[axis] / radix))
        });
        Self::new(shape, warps, steps)
    }

    pub fn threads(&self) -> u32 {
        self.digits.iter().map(|digit| digit.radix).product()
    }

    /// Each digit with its place value in the thread's number.
    pub fn places(&self) -> impl Iterator<Item = (u32, Digit)> {
        self.digits.iter().scan(1, |next, &digit| Some((std::mem::replace(next, *next * digit.radix), digit)))
    }

    /// The digits along `axis`, as stride and radix.
    fn along(&self, axis: usize) -> impl Iterator<Item = (u32, u32)> {
        self.digits
            .iter()
            .filter_map(move |d| d.step.filter(|step| step.axis == axis).map(|step| (step.stride, d.radix)))
    }

    /// The length after which the threads repeat along `axis`.
    pub fn span(&self, axis: usize) -> u32 {
        self.along(axis).map(|(stride, radix)| stride * radix).max().unwrap_or(1)
    }

    /// Whether each line along `axis` lies in one warp, whose lanes step along it by powers of two.
    pub fn within_warps(&self, axis: usize) -> bool {
        self.digits[LANE_BITS..].iter().all(|digit| digit.step.is_none_or(|step| step.axis != axis))
            && self.along(axis).all(|(stride, _)| stride.is_power_of_two())
    }

    /// Whether the last repeat reaches past the end of `axis`. Registers that lie there hold nothing.
    pub fn overhangs(&self, axis: usize) -> bool {
        !self.shape[axis].is_multiple_of(self.span(axis))
    }

    /// How many neighbours along the last axis a thread holds, in every run; a power of two.
    pub fn run(&self) -> u32 {
        let Some(&extent) = self.shape.last() else { return 1 };
        1 << self.along(self.shape.len() - 1).fold(extent, |bits, (stride, _)| bits | stride).trailing_zeros()
    }

    /// Where a thread's registers lie along `axis`, from its origin.
    pub fn offsets(&self, axis: usize) -> Vec<u32> {
        let digits: Vec<_> = self.along(axis).collect();
        (0..self.shape[axis])
            .filter(|at| digits.iter().all(|&(stride, radix)| (at / stride).is_multiple_of(radix)))
            .collect()
    }

    /// The elements that each thread holds.
    pub fn count(&self) -> usize {
        let along = |axis| {
            let even = self.shape[axis] / self.along(axis).map(|(_, radix)| radix).product::<u32>();
            if self.overhangs(axis) { self.offsets(axis).len() } else { even as usize }
        };
        (0..self.shape.len()).map(along).product()
    }

    pub fn registers(&self) -> Registers {
        Registers((0..self.shape.len()).map(|axis| self.offsets(axis)).collect())
    }

    /// The coordinates of `thread`'s first register.
    pub fn origin(&self, thread: u32) -> Vec<u32> {
        let mut origin = vec![0; self.shape.len()];
        for (place, digit) in self.places() {
            if let Some(Step { axis, stride }) = digit.step {
                origin[axis] += thread / place % digit.radix * stride;
            }
        }
        origin
    }

    /// The same for a tile that has extent 1 wherever `shape` has: what a reduction gives and a broadcast takes.
    pub fn project(&self, shape: &[u32]) -> Self {
        self.remap(shape, |step, _| Some(shape.get(step.axis).is_some_and(|&extent| extent > 1).then_some(step)))
            .expect("every digit has an image")
    }

    pub fn permute(&self, order: &[u32]) -> Self {
        let shape: Vec<u32> = order.iter().map(|&axis| self.shape[axis as usize]).collect();
        let moved =
            |step: Step| order.iter().position(|&axis| axis as usize == step.axis).map(|axis| Step { axis, ..step });
        self.remap(&shape, |step, _| Some(moved(step))).expect("every digit has an image")
    }

    /// The layout in which the reshaped tile has the same registers, if no digit straddles the new axes.
    pub fn reshape(&self, shape: &[u32]) -> Option<Self> {
        let inner = |shape: &[u32], axis: usize| shape[axis + 1..].iter().product::<u32>();
        self.remap(shape, |step, radix| {
            let (old_inner, extent) = (inner(&self.shape, step.axis), self.shape[step.axis]);
            let flat = step.stride * old_inner;
            let axis = (0..shape.len()).find(|&axis| inner(shape, axis) <= flat)?;
            let stride = flat / inner(shape, axis);
            let kept = (inner(shape, axis), shape[axis]) == (old_inner, extent);
            let whole = !self.overhangs(step.axis)
                && flat.is_multiple_of(inner(shape, axis))
                && shape[axis].is_multiple_of(stride * radix);
            (kept || whole).then_some(Some(Step { axis, stride }))
        })
    }

    /// The same digits over a tile of another `extent` along `axis`, if that and all `cuts` fall between repeats.
    pub fn resize(&self, axis: usize, extent: u32, cuts: &[u32]) -> Option<Self> {
        let whole = cuts.iter().chain([&extent, &self.shape[axis]]).all(|cut| cut.is_multiple_of(self.span(axis)));
        let mut resized = self.clone();
        resized.shape[axis] = extent;
        whole.then_some(resized)
    }

    /// The layout in which the same bits make `shape`, which differs in its last axis, if no element would span threads.
    pub fn bitcast(&self, shape: &[u32]) -> Option<Self> {
        self.remap(shape, |step, _| {
            let scaled = u64::from(step.stride) * u64::from(shape[step.axis]);
            let extent = u64::from(self.shape[step.axis]);
            scaled.is_multiple_of(extent).then_some(Some(Step { stride: (scaled / extent) as u32, ..step }))
        })
    }

    /// `image` gives a digit's new step, or `None` if it has none.
    fn remap(&self, shape: &[u32], image: impl Fn(Step, u32) -> Option<Option<Step>>) -> Option<Self> {
        let digits = self.digits.iter().map(|&Digit { radix, step }| {
            Some(Digit { radix, step: step.map_or(Some(None), |step| image(step, radix))? })
        });
        Some(Self { shape: shape.to_vec(), digits: digits.collect::<Option<_>>()? })
    }
}

/// A thread's registers: the offsets from its origin along each axis.
pub struct Registers(pub Vec<Vec<u32>>);

impl Registers {
    /// The offsets of each register, in order.
    pub fn iter(&self) -> impl Iterator<Item = Vec<u32>> {
        (0..self.0.iter().map(Vec::len).product()).map(|mut register: usize| {
            let mut at = vec![0; self.0.len()];
            for (axis, offsets) in self.0.iter().enumerate().rev() {
                at[axis] = offsets[register % offsets.len()];
                register /= offsets.len();
            }
            at
        })
    }

    pub fn find(&self, at: &[u32]) -> Option<usize> {
        self.0
            .iter()
            .zip(at)
            .try_fold(0, |index, (offsets, at)| Some(index * offsets.len() + offsets.binary_search(at).ok()?))
    }

    /// The register at `at`, which the caller knows this thread to hold.
    pub fn index(&self, at: &[u32]) -> usize {
        self.find(at).expect("the thread holds this element")
    }
}

impl fmt::Display for Layout {
    /// Such as `b2 b4 a1 a2 a4 | a16 -`: lanes, then warps; axes are letters.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, digit) in self.digits.iter().enumerate() {
            f.write_str(["", " ", " | "][usize::from(at > 0) + usize::from(at == LANE_BITS)])?;
            match digit.step {
                Some(Step { axis, stride }) => write!(f, "{}{stride}", char::from(b'a' + axis as u8))?,
                None => f.write_str("-")?,
            }
        }
        Ok(())
    }
}

//! The launches that the products share: splitting K, and copying what a kernel cannot take as it is.

use crate::floats::{FLOATS, by_type, retyped};
use crate::rows::Rows;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Operators, StockKernel};
use arrayvec::ArrayVec;
use warploom_runtime::Element::{self, Bf16, F16, F32, I32, U8};
use warploom_runtime::{TensorView, Value};

/// As in `sum_parts`.
const MOST_SPLITS: usize = 8;
const SUMMED_COLUMNS: usize = 128;
/// A shorter split does not pay for its share of the sum.
const LEAST_SPLIT_COLUMNS: usize = 512;
/// With quick steps, the launch that adds the parts takes as long as splitting this many columns saves.
const MOST_UNSPLIT_COLUMNS: usize = 2048;
/// The instances that keep a large GPU busy. A constant, so that the order of a sum is the same on every device.
const WANTED_INSTANCES: usize = 132;
const TYPICAL_TILE: usize = 128;
const ALIGNED_BYTES: usize = 16;
const SUMMED: [Element; 4] = [F16, Bf16, F32, I32];

pub(super) type Arguments<'a> = ArrayVec<Value<'a>, 20>;

pub(super) struct Queue<'q> {
    /// Those of the device, if it is known.
    operators: Option<&'q Operators>,
    scratch: &'q mut Scratch,
    /// `None` while the scratch is measured.
    launch: Option<Launcher<'q>>,
}

/// `values`, and then the arguments for each of `floats`.
pub(super) fn with_floats<'a>(values: &[Value<'a>], floats: &[Option<TensorView<'a>>]) -> Arguments<'a> {
    values.iter().copied().chain(floats.iter().flat_map(|&view| by_type(view, FLOATS))).collect()
}

/// How many ways to cut K, for a product whose result alone has too few tiles.
pub(super) fn count_splits([m, n, k]: [usize; 3]) -> usize {
    let tiles = m.div_ceil(TYPICAL_TILE).saturating_mul(n.div_ceil(TYPICAL_TILE));
    (WANTED_INSTANCES / tiles.max(1)).min(k / LEAST_SPLIT_COLUMNS).clamp(1, MOST_SPLITS)
}

/// The same for a kernel whose small tiles take long, quick steps.
pub(super) fn count_splits_if_long(sizes @ [.., k]: [usize; 3]) -> usize {
    if k > MOST_UNSPLIT_COLUMNS { count_splits(sizes) } else { 1 }
}

/// Where a kernel puts the sums of its splits.
#[derive(Clone, Copy)]
pub(super) struct Sums<const TYPES: usize> {
    /// The types of its optional outputs.
    types: [Element; TYPES],
    parts: Option<TensorView<'static>>,
}

impl<'q> Queue<'q> {
    pub fn new(operators: Option<&'q Operators>, scratch: &'q mut Scratch, launch: Launcher<'q>) -> Self {
        Self { operators, scratch, launch: Some(launch) }
    }

    /// Only takes scratch. Addresses mean nothing then, so no step may judge them.
    pub fn measuring(scratch: &'q mut Scratch) -> Self {
        Self { operators: None, scratch, launch: None }
    }

    /// Whether to launch `native`, which only some targets have and which streams `operands`, in place of `general`.
    pub fn prefers(&self, native: StockKernel, general: StockKernel, operands: &[TensorView]) -> bool {
        self.operators.is_some_and(|own| own.best_code(native).is_some_and(|code| Some(code) >= own.best_code(general)))
            && operands.iter().all(TensorView::is_aligned)
    }

    pub fn launch(&mut self, kernel: StockKernel, arguments: &[Value]) -> Result<(), Error> {
        self.launch.as_mut().map_or(Ok(()), |launch| Ok(launch(kernel, arguments)?))
    }

    pub fn run(&mut self, step: &impl Operator, outputs: &[TensorView]) -> Result<(), Error> {
        self.launch.as_mut().map_or(Ok(()), |launch| step.launches(outputs, launch))
    }

    pub fn take(&mut self, element: Element, shape: &[usize]) -> Result<TensorView<'static>, Error> {
        self.scratch.take(element, shape)
    }

    /// Scratch whose rows are made long enough to be aligned.
    pub fn take_padded(&mut self, element: Element, [rows, columns]: [usize; 2]) -> Result<TensorView<'static>, Error> {
        self.take(element, &[rows, columns.next_multiple_of(ALIGNED_BYTES / element.bytes())])
    }

    /// A copy of a matrix in which zeros make the rows long enough to be aligned.
    pub fn padded_copy(&mut self, matrix: TensorView) -> Result<TensorView<'static>, Error> {
        let copy = self.take_padded(matrix.element(), [matrix.shape()[0], matrix.shape()[1]])?;
        self.copy(matrix, copy).map(|()| copy)
    }

    /// The matrix, unless the length of its rows keeps it from streaming, which costs more than a `padded_copy`.
    pub fn padded<'a>(&mut self, matrix: TensorView<'a>) -> Result<TensorView<'a>, Error> {
        if has_whole_rows(&matrix) { Ok(matrix) } else { self.padded_copy(matrix) }
    }

    /// Room for `splits` parts of `y`, which may have several leading axes.
    pub fn sums<const N: usize>(
        &mut self,
        y: &TensorView,
        splits: usize,
        types: [Element; N],
    ) -> Result<Sums<N>, Error> {
        let (leading, columns) = super::rows_of(y)?;
        let element = if y.element() == I32 { I32 } else { F32 };
        let parts = (splits > 1).then(|| self.scratch.take(element, &[splits, leading.iter().product(), columns]));
        Ok(Sums { types, parts: parts.transpose()? })
    }

    /// Launches a kernel whose last parameters are `splits` and its outputs, so that the matrix `y` gets the whole sum.
    pub fn product<'a, const N: usize>(
        &mut self,
        kernel: StockKernel,
        mut arguments: Arguments<'a>,
        Sums { types, parts }: Sums<N>,
        y: TensorView<'a>,
    ) -> Result<(), Error> {
        let parts = parts.map(|parts| parts.slice(1, 0..y.shape()[0])).transpose()?;
        let written = parts.map_or_else(|| as_one_part(y), Ok)?;
        arguments.push((written.shape()[0] as i64).into());
        arguments.extend(by_type(Some(written), types));
        self.launch(kernel, &arguments)?;
        let Some(parts) = parts else { return Ok(()) };
        // Shorter rows would leave most of each tile empty.
        let (splits, rows) = (parts.shape()[0], y.shape().iter().product::<usize>() / SUMMED_COLUMNS);
        match (parts.reshape(&[splits, rows, SUMMED_COLUMNS]), y.reshape(&[rows, SUMMED_COLUMNS])) {
            (Ok(parts), Ok(y)) => self.sum(parts, y),
            _ => self.sum(parts, y),
        }
    }

    fn sum(&mut self, parts: TensorView, y: TensorView) -> Result<(), Error> {
        let arguments = by_type(Some(parts), SUMMED).into_iter().chain(by_type(Some(as_one_part(y)?), SUMMED));
        self.launch(StockKernel::SumParts, &arguments.collect::<Arguments>())
    }

    /// Copies bytes of up to four axes, or converts a matrix of floats. Where `to` has longer rows, zeros follow.
    pub fn copy(&mut self, from: TensorView, to: TensorView) -> Result<(), Error> {
        if from.element().bytes() > 1 {
            return self.sum(as_one_part(from)?, to);
        }
        let (from, to) = (as_four_axes_of_bytes(from)?, as_four_axes_of_bytes(to)?);
        let (source, transposed) = match from.strides()[2] {
            1 => (None, Some(from.transpose(2, 3)?)),
            _ => (Some(from), None),
        };
        self.launch(StockKernel::CopyBytes, &[source.into(), transposed.into(), to.into()])
    }

    /// Bytes, or a matrix of floats, in another shape. They are copied if their strides ask for it.
    pub fn reshaped<'a>(&mut self, view: TensorView<'a>, shape: &[usize]) -> Result<TensorView<'a>, Error> {
        view.reshape(shape).or_else(|_| {
            let copy = self.scratch.take(view.element(), view.shape())?;
            self.copy(view, copy)?;
            Ok(copy.reshape(shape)?)
        })
    }
}

pub(super) fn has_whole_rows(matrix: &TensorView) -> bool {
    (matrix.shape()[1] * matrix.element().bytes()).is_multiple_of(ALIGNED_BYTES)
}

fn as_one_part(matrix: TensorView) -> Result<TensorView, Error> {
    Ok(matrix.broadcast(&[1, matrix.shape()[0], matrix.shape()[1]])?)
}

fn as_four_axes_of_bytes(view: TensorView) -> Result<TensorView, Error> {
    Ok(retyped(view, U8)?.broadcast(&[&[1; 4][view.shape().len()..], view.shape()].concat())?)
}

/// Takes one of a call's views to its rows in the matrix at hand.
pub(super) type Part<'p> = &'p dyn for<'a> Fn(&TensorView<'a>) -> Result<TensorView<'a>, Error>;

/// Visits as few matrices as strides allow, which is usually one. `others` have the leading axes of `y`.
pub(super) fn for_each_matrix(
    y: &TensorView,
    others: &[Option<&TensorView>],
    mut visit: impl FnMut(Part) -> Result<(), Error>,
) -> Result<(), Error> {
    let rows = Rows::new(y, others);
    for launch in 0..rows.launches() {
        for batch in 0..rows.part(y, launch)?.shape()[0] {
            visit(&|view| Ok(rows.part(view, launch)?.index(0, batch)?))?;
        }
    }
    Ok(())
}

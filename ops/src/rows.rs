//! Maps the leading axes that several views share onto a kernel's two, `[L, M]`, in as few launches as strides allow.

use arrayvec::ArrayVec;
use std::cmp::Reverse;
use warploom_runtime::{Error, MAX_RANK, TensorView};
use warploom_types::MAX_SIZE;

/// An axis of the views, or several that they all step through with one stride.
#[derive(Clone, Copy)]
struct Run {
    size: usize,
    /// The innermost of the axes, whose strides are the run's.
    axis: usize,
}

pub(crate) struct Rows {
    leading_axes: usize,
    /// Longest first: `M`, then `L`, then those that the host loops over.
    runs: ArrayVec<Run, MAX_RANK>,
}

impl Rows {
    /// All of `others` have the leading axes of `output`, which is not empty and has one more axis.
    pub fn new(output: &TensorView, others: &[Option<&TensorView>]) -> Self {
        let leading_axes = output.shape().len() - 1;
        let runs = (0..leading_axes).map(|axis| Run { size: output.shape()[axis], axis });
        let mut single: ArrayVec<_, MAX_RANK> = runs.filter(|run| run.size > 1).collect();
        single.sort_unstable_by_key(|run| output.strides()[run.axis].unsigned_abs());
        let continues = |inner: &Run, outer: &Run| {
            let steps_on =
                |view: &TensorView| view.strides()[outer.axis] == view.strides()[inner.axis] * inner.size as i64;
            let fits = inner.size.saturating_mul(outer.size) <= MAX_SIZE;
            fits && steps_on(output) && others.iter().flatten().all(|view| steps_on(view))
        };
        let mut runs = ArrayVec::<Run, MAX_RANK>::new();
        for outer in single {
            match runs.last_mut() {
                Some(inner) if continues(inner, &outer) => inner.size *= outer.size,
                _ => runs.push(outer),
            }
        }
        runs.sort_unstable_by_key(|run| Reverse(run.size));
        Self { leading_axes, runs }
    }

    pub fn launches(&self) -> usize {
        self.looped().iter().map(|run| run.size).fold(1, usize::saturating_mul)
    }

    /// What one launch sees of a view: `[L, M]`, and the view's axis after the leading ones if it has one.
    pub fn part<'a>(&self, view: &TensorView<'a>, launch: usize) -> Result<TensorView<'a>, Error> {
        let (mut rest, mut offset) = (launch, 0);
        for run in self.looped() {
            offset += (rest % run.size) as i64 * view.strides()[run.axis];
            rest /= run.size;
        }
        let axis = |index: usize| self.runs.get(index).map_or((1, 0), |run| (run.size, view.strides()[run.axis]));
        let ((l, l_stride), (m, m_stride)) = (axis(1), axis(0));
        let (mut shape, mut strides) = ([l, m, 0], [l_stride, m_stride, 0]);
        let rank = 2 + view.shape().len() - self.leading_axes;
        shape[2..rank].copy_from_slice(&view.shape()[self.leading_axes..]);
        strides[2..rank].copy_from_slice(&view.strides()[self.leading_axes..]);
        let address = view.address().wrapping_add_signed(offset * view.element().bytes() as i64);
        TensorView::from_raw(address, view.element(), &shape[..rank], &strides[..rank])
    }

    fn looped(&self) -> &[Run] {
        self.runs.get(2..).unwrap_or_default()
    }
}

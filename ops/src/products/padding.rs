//! Gives `linear` operands that can stream, where the length of their rows keeps them from it.

use super::queue::{Queue, for_each_matrix, has_whole_rows};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Output};
use warploom_runtime::TensorView;

/// With fewer rows on either side, or shorter ones, two more launches cost more than they gain.
const LEAST_ROWS: usize = 32;
const LEAST_COLUMNS: usize = 128;

/// The room that [`pad`] needs for `x` and `weight`, if copying them pays.
pub(crate) fn room_to_pad(x: &TensorView, weight: &TensorView) -> Result<Option<Output>, Error> {
    let rows = |view: &TensorView| view.shape().iter().rev().skip(1).copied().fold(1, usize::saturating_mul);
    let pays = !has_whole_rows(weight) && weight.shape()[1] >= LEAST_COLUMNS && rows(x).min(rows(weight)) >= LEAST_ROWS;
    pays.then(|| Scratch::measure(|scratch| copies(x, weight, &mut Queue::measuring(scratch)))).transpose()
}

/// Copies of `x` and `weight` whose rows end in zeros.
pub(crate) fn pad(
    x: &TensorView,
    weight: &TensorView,
    scratch: &mut Scratch,
    launch: Launcher,
) -> Result<[TensorView<'static>; 2], Error> {
    copies(x, weight, &mut Queue::new(None, scratch, launch))
}

fn copies(x: &TensorView, weight: &TensorView, queue: &mut Queue) -> Result<[TensorView<'static>; 2], Error> {
    let weight = queue.padded_copy(*weight)?;
    let (leading, _) = super::rows_of(x)?;
    let copy = queue.take(x.element(), &[leading, &weight.shape()[1..]].concat())?;
    for_each_matrix(&copy, &[Some(x)], |part| queue.copy(part(x)?, part(&copy)?))?;
    Ok([copy, weight])
}

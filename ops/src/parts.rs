//! Cuts views of any rank and strides into the `[L, M, N]` parts that elementwise and rowwise kernels take.

use crate::Error;
use crate::rows::Rows;
use arrayvec::ArrayVec;
use warploom_runtime::{self as runtime, MAX_RANK, TensorView};
use warploom_types::MAX_SIZE;

/// The tile of the elementwise kernels.
const TILE_ROWS: usize = 16;
const TILE_COLUMNS: usize = 256;
/// A row up to this long gains less from filling the tiles than a second launch costs.
const LONGEST_UNFOLDED: usize = 1 << 16;

type Shape = ArrayVec<usize, MAX_RANK>;
type Visit<'v, 'a, const N: usize> = &'v mut dyn FnMut([TensorView<'a>; N]) -> Result<(), runtime::Error>;

/// For views that have the same axes before the last. Each part holds whole rows.
pub(crate) fn each_run_of_rows<'a, const N: usize>(
    views: [TensorView<'a>; N],
    visit: Visit<'_, 'a, N>,
) -> Result<(), Error> {
    if views[0].is_empty() {
        return Ok(());
    }
    let rows = Rows::new(&views[0], &views.each_ref().map(Some));
    for launch in 0..rows.launches() {
        visit(try_map(views, |view| rows.part(&view, launch))?)?;
    }
    Ok(())
}

/// For views of one shape.
pub(crate) fn each_part<'a, const N: usize>(views: [TensorView<'a>; N], visit: Visit<'_, 'a, N>) -> Result<(), Error> {
    if views[0].is_empty() {
        return Ok(());
    }
    let views = with_longest_rows(views);
    let (&length, leading) = views[0].shape().split_last().expect("there is a row");
    let has_few_rows = leading.iter().product::<usize>() < TILE_ROWS;
    if !(length > MAX_SIZE || has_few_rows && length > LONGEST_UNFOLDED) || leading.len() + 2 > MAX_RANK {
        return each_run_of_rows(views, visit);
    }
    // The ragged end goes by itself, so that the rest stays aligned.
    let (axis, whole) = (leading.len(), length - length % TILE_COLUMNS);
    let folded: Shape = leading.iter().copied().chain([whole / TILE_COLUMNS, TILE_COLUMNS]).collect();
    each_run_of_rows(try_map(views, |view| view.slice(axis, 0..whole)?.reshape(&folded))?, visit)?;
    each_run_of_rows(try_map(views, |view| view.slice(axis, whole..length))?, visit)
}

/// Merges as many of the last axes as the strides of all the views allow.
fn with_longest_rows<const N: usize>(views: [TensorView; N]) -> [TensorView; N] {
    let shape = views[0].shape();
    let merged = |kept: usize| {
        let row = shape[kept..].iter().copied().fold(1, usize::saturating_mul);
        let shape: Shape = shape[..kept].iter().copied().chain([row]).collect();
        try_map(views, |view| view.reshape(&shape)).ok()
    };
    (0..shape.len().max(1)).find_map(merged).unwrap_or(views)
}

fn try_map<'a, const N: usize>(
    mut views: [TensorView<'a>; N],
    change: impl Fn(TensorView<'a>) -> Result<TensorView<'a>, runtime::Error>,
) -> Result<[TensorView<'a>; N], runtime::Error> {
    for view in &mut views {
        *view = change(*view)?;
    }
    Ok(views)
}

//! Which stores can go through the copy engine.

use super::loads::MOST_MAP_AXES;
use super::{Type, stored_bytes};
use crate::layout::{LANE_BITS, Layout, SharedLayout};
use warploom_dsl::ir::{Index, Window};

/// What a warp that owns columns stages at once.
const PIECE_BYTES: u32 = 2048;

/// The piece that a warp stages at once, as it lies in its lanes and in shared memory, if warps own whole rows or
/// whole columns. No warp then waits for another.
pub fn staging_layout(window: &Window, tile: &Type) -> Option<(Layout, SharedLayout)> {
    let layout = tile.layout();
    let whole_spans =
        window.axes.iter().all(|index| index.coordinates() == 1) && window.axes.last() != Some(&Index::Point);
    let steps = layout.digits.iter().map(|digit| digit.step).collect::<Option<Vec<_>>>()?;
    let (lanes, warps) = steps.split_at(LANE_BITS);
    if layout.shape.len() != 2
        || !whole_spans
        || window.axes.len() > MOST_MAP_AXES
        || warps.iter().any(|step| step.axis != warps[0].axis)
    {
        return None;
    }
    let (own, bytes) = (warps.iter().map(|step| step.stride).min()?, stored_bytes(tile.element));
    let (rows, width) = match warps[0].axis {
        0 => (own, layout.shape[1]),
        _ => (1 << (layout.shape[0] | (PIECE_BYTES / bytes / own).next_power_of_two()).trailing_zeros(), own),
    };
    let columns = SharedLayout::swizzled(&[rows, width], bytes, width).panel_elements();
    let shared = SharedLayout::swizzled(&[rows, columns], bytes, columns);
    let piece = Layout::new(&shared.shape, 1, lanes.iter().map(|step| Some((step.axis, step.stride))));
    let fits = |axis| shared.shape[axis] >= piece.span(axis) && !piece.overhangs(axis) && !layout.overhangs(axis);
    (shared.swizzled && own <= 32 && fits(0) && fits(1)).then_some((piece, shared))
}

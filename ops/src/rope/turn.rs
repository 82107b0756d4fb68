//! Arranges one tensor's axes and columns as the `rope` kernel takes them.

use crate::floats::{FLOATS, by_type};
use crate::{Launcher, StockKernel};
use std::ops::Range;
use warploom_runtime::{Error, TensorView, Value};

/// Checked views that are not empty.
pub(super) struct Turn<'a> {
    /// In place there is none.
    pub x: Option<TensorView<'a>>,
    pub y: TensorView<'a>,
    /// Has the first three axes of `y`, and then all the entries of a position.
    pub table: TensorView<'a>,
    pub weight: Option<TensorView<'a>>,
    pub epsilon: f32,
    pub split_half: bool,
}

impl<'a> Turn<'a> {
    pub fn launch(&self, launch: Launcher) -> Result<(), Error> {
        let order = self.axis_order();
        let (x, y, table) =
            (self.x.map(|x| x.permute(&order)).transpose()?, self.y.permute(&order)?, self.table.permute(&order)?);
        let heads = y.shape()[1];
        let together = if table.strides()[1] == 0 { heads } else { 1 };
        for first in (0..heads).step_by(together) {
            let part = |view: TensorView<'a>| self.columns(view.slice(1, first..first + together)?);
            let ([x, x_rest], [y, y_rest]) = (x.map_or(Ok([Value::Nothing; 2]), part)?, part(y)?);
            let ([a, b, c], [d, e, f]) = (by_type(Some(table.index(1, first)?), FLOATS), by_type(self.weight, FLOATS));
            let halves = (self.halves() as i32).into();
            launch(StockKernel::Rope, &[halves, x, x_rest, a, b, c, d, e, f, self.epsilon.into(), y, y_rest])?;
        }
        Ok(())
    }

    fn halves(&self) -> usize {
        if self.split_half { 2 } else { 1 }
    }

    /// `[B, H, S, D]`. `H` is the longest axis along which the table is constant, or else the shortest of all, which
    /// then takes a launch for each index. `S` is the longer of the others.
    fn axis_order(&self) -> [usize; 4] {
        let mut axes = [0, 1, 2];
        axes.sort_by_key(|&axis| self.y.shape()[axis]);
        let shared = axes.iter().rposition(|&axis| self.table.strides()[axis] == 0);
        axes[..=shared.unwrap_or(0)].rotate_right(1);
        let [heads, batch, positions] = axes;
        [batch, heads, positions, 3]
    }

    /// The columns that turn and any that follow, each as `[B, halves, H, S, C]`.
    fn columns(&self, view: TensorView<'a>) -> Result<[Value<'a>; 2], Error> {
        let (&[batch, heads, positions, size], turning) = (view.shape(), self.table.shape()[3] / 2) else {
            unreachable!("the rank was checked")
        };
        let halved = |columns: Range<usize>| {
            let shape = [batch, heads, positions, self.halves(), columns.len() / self.halves()];
            view.slice(3, columns)?.reshape(&shape)?.permute(&[0, 3, 1, 2, 4])
        };
        Ok([halved(0..turning)?.into(), (turning < size).then(|| halved(turning..size)).transpose()?.into()])
    }
}

//! Arranges axes and columns as the `rope` kernel takes them.

use crate::floats::{FLOATS, by_type};
use crate::{Launcher, StockKernel};
use std::ops::Range;
use warploom_runtime::{Error, TensorView, Value};

/// One tensor that turns. Its views are checked, and not empty.
pub(super) struct Turned<'a> {
    /// In place there is none.
    pub x: Option<TensorView<'a>>,
    pub y: TensorView<'a>,
    pub weight: Option<TensorView<'a>>,
}

impl Turned<'_> {
    /// Whether they can share a launch.
    pub fn is_like(&self, other: &Self) -> bool {
        self.y.element() == other.y.element() && self.y.shape() == other.y.shape()
    }
}

pub(super) struct Turn<'a> {
    /// One tensor, or two that are alike.
    pub tensors: &'a [Turned<'a>],
    /// Has their first three axes, and then all the entries of a position.
    pub table: TensorView<'a>,
    pub epsilon: f32,
    pub split_half: bool,
}

impl<'a> Turn<'a> {
    pub fn launch(&self, launch: Launcher) -> Result<(), Error> {
        let order = self.axis_order();
        let table = self.table.permute(&order)?;
        let heads = table.shape()[1];
        let together = if table.strides()[1] == 0 { heads } else { 1 };
        let has_rest = self.table.shape()[3] / 2 < self.tensors[0].y.shape()[3];
        let side = |tensor: &Turned<'a>, heads: Range<usize>| {
            let part = |view: TensorView<'a>| self.columns(view.permute(&order)?.slice(1, heads.clone())?);
            let columns = |view: Option<_>| view.filter(|_| !heads.is_empty()).map_or(Ok([Value::Nothing; 2]), part);
            Ok::<_, Error>((columns(tensor.x)?, columns(Some(tensor.y))?, by_type(tensor.weight, FLOATS)))
        };
        for first in (0..heads).step_by(together) {
            // The kernel works on two tensors at once, so a single one is given as two halves of its heads.
            let (middle, end) = (first + together.div_ceil(2), first + together);
            let ((q, q_out, q_weights), (k, k_out, k_weights)) = match self.tensors {
                [q, k] => (side(q, first..end)?, side(k, first..end)?),
                single => (side(&single[0], first..middle)?, side(&single[0], middle..end)?),
            };
            let settings = [(self.halves() as i32).into(), has_rest.into(), self.epsilon.into()];
            let tables = by_type(Some(table.index(1, first)?), FLOATS);
            let groups: [&[Value]; _] = [&settings, &tables, &q, &q_out, &q_weights, &k, &k_out, &k_weights];
            launch(StockKernel::Rope, &groups.concat())?;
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
        axes.sort_by_key(|&axis| self.table.shape()[axis]);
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

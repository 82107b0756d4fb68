//! How block-scaled formats arrange their bytes: scales in cuBLAS's tiles of 128 rows by 4 columns, and nibbles.

use crate::check::{self, ensure, inputs, refusal};
use crate::floats::retyped;
use crate::operator::check_outputs;
use crate::parts::each_part;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{self, E4m3, E5m2, E8m0, I8, U8};
use warploom_runtime::TensorView;
use warploom_types::MAX_SIZE;

const TILE_ROWS: usize = 128;
const TILE_COLUMNS: usize = 4;
const BYTES: [Element; 5] = [E4m3, E8m0, E5m2, U8, I8];

/// The shape of the tensor that holds `[rows, columns]` scales in tiles. It gives only their number.
pub(super) fn tiled_shape([rows, columns]: [usize; 2]) -> [usize; 2] {
    [rows.next_multiple_of(TILE_ROWS), columns.next_multiple_of(TILE_COLUMNS)]
}

/// The tiles of `[rows, columns]` scales as `[Down, 4, 32, Across, 4]`: three axes of rows, then two of columns.
pub(super) fn in_logical_order<'a>(
    name: &'static str,
    tiled: TensorView<'a>,
    logical: [usize; 2],
) -> Result<TensorView<'a>, Error> {
    let [rows, columns] = tiled_shape(logical);
    let stored = tiled.reshape(&[rows / TILE_ROWS, columns / TILE_COLUMNS, 32, 4, TILE_COLUMNS]);
    let stored = stored.map_err(|_| refusal!(name, "is {tiled:?}, but tiled scales must be contiguous"))?;
    Ok(stored.permute(&[0, 3, 2, 1, 4])?)
}

/// Tiles a matrix of one-byte scales, and pads it with zeros to multiples of 128 rows and 4 columns.
#[derive(Clone, Copy, Debug)]
pub struct ToBlocked<'a> {
    pub input_matrix: TensorView<'a>,
    /// Whether the output has one axis, and not the padded two. It must be contiguous.
    pub flatten: bool,
}

/// Flattened.
pub fn to_blocked(input_matrix: TensorView) -> ToBlocked {
    ToBlocked { input_matrix, flatten: true }
}

impl ToBlocked<'_> {
    fn logical(&self) -> Result<[usize; 2], Error> {
        check::sizes("input_matrix", &self.input_matrix, ["rows", "columns"])
    }
}

impl Operator for ToBlocked<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check::element("input_matrix", &self.input_matrix, &BYTES, "")?;
        let [rows, columns] = tiled_shape(self.logical()?);
        let shape: &[usize] = if self.flatten { &[rows.saturating_mul(columns)] } else { &[rows, columns] };
        Ok(Outputs::from_iter([Output::new("blocked", self.input_matrix.element(), shape.iter().copied())]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let tiled = in_logical_order("blocked", retyped(outputs[0], U8)?, self.logical()?)?;
        Ok(launch(StockKernel::TileBytes, &[retyped(self.input_matrix, U8)?.into(), tiled.into()])?)
    }
}

/// The inverse of [`ToBlocked`]. The output is `[num_rows, num_cols]`.
#[derive(Clone, Copy, Debug)]
pub struct FromBlocked<'a> {
    /// Contiguous, in any shape.
    pub blocked_matrix: TensorView<'a>,
    pub num_rows: usize,
    pub num_cols: usize,
}

pub fn from_blocked(blocked_matrix: TensorView, num_rows: usize, num_cols: usize) -> FromBlocked {
    FromBlocked { blocked_matrix, num_rows, num_cols }
}

impl Operator for FromBlocked<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        let (tiled, logical) = (&self.blocked_matrix, [self.num_rows, self.num_cols]);
        check::element("blocked_matrix", tiled, &BYTES, "")?;
        for (name, size) in ["num_rows", "num_cols"].into_iter().zip(logical) {
            ensure!(size <= MAX_SIZE, name, "is {size}, but the limit is {MAX_SIZE}");
        }
        let (given, wanted) = (tiled.shape(), tiled_shape(logical));
        let fits = U8.tensor_bytes(given) == U8.tensor_bytes(&wanted);
        ensure!(fits, "blocked_matrix", "has shape {given:?}, but the tiles of {logical:?} scales fill {wanted:?}");
        Ok(Outputs::from_iter([Output::new("matrix", tiled.element(), logical)]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let tiled =
            in_logical_order("blocked_matrix", retyped(self.blocked_matrix, U8)?, [self.num_rows, self.num_cols])?;
        Ok(launch(StockKernel::UntileBytes, &[tiled.into(), retyped(outputs[0], U8)?.into()])?)
    }
}

/// Turns each byte 0xAB into 0xBA, and so one order of 4-bit codes into the other.
#[derive(Clone, Copy, Debug)]
pub struct SwapNibbles<'a> {
    /// u8.
    pub packed: TensorView<'a>,
}

pub fn swap_nibbles(packed: TensorView) -> SwapNibbles {
    SwapNibbles { packed }
}

impl Operator for SwapNibbles<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check::element("packed", &self.packed, &[U8], "")?;
        Ok(Outputs::from_iter([Output::new("swapped", U8, self.packed.shape().iter().copied())]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check::outputs_apart(&self.outputs()?, outputs, &inputs!(self; packed))?;
        each_part([outputs[0], self.packed], &mut |[y, x]| {
            launch(StockKernel::SwapHalvesOfBytes, &[x.into(), y.into()])
        })
    }
}

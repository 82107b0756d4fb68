//! A modulation that differs from token to token.

use crate::check::{self, ensure};
use crate::operator::check_outputs;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{Bf16, F16, I32};
use warploom_runtime::TensorView;

/// `y[s] = x[s] · (1 + scale[rows[s]]) + shift[rows[s]]`, in f32 and rounded once. `y` is like `x`.
#[derive(Clone, Copy, Debug)]
pub struct ModulateRows<'a> {
    /// `[S, C]`, f16 or bf16.
    pub x: TensorView<'a>,
    /// `[M, C]`, of the type of `x`.
    pub scale: TensorView<'a>,
    /// Like `scale`.
    pub shift: TensorView<'a>,
    /// i32 `[S]`. A token whose row is outside the tables stays as it is.
    pub rows: TensorView<'a>,
}

pub fn modulate_rows<'a>(
    x: TensorView<'a>,
    scale: TensorView<'a>,
    shift: TensorView<'a>,
    rows: TensorView<'a>,
) -> ModulateRows<'a> {
    ModulateRows { x, scale, shift, rows }
}

impl Operator for ModulateRows<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check::element("x", &self.x, &[F16, Bf16], "")?;
        let [tokens, channels] = check::sizes("x", &self.x, ["tokens", "channels"])?;
        let [count, _] = check::sizes("scale", &self.scale, ["rows", "channels"])?;
        check::element("rows", &self.rows, &[I32], "")?;
        let shape = self.rows.shape();
        ensure!(shape == [tokens], "rows", "has shape {shape:?}, but `x` has {tokens} tokens");
        for (name, table) in [("scale", self.scale), ("shift", self.shift)] {
            check::like(name, &table, self.x.element(), &[count, channels])?;
        }
        Ok(Outputs::from_iter([Output::new("y", self.x.element(), [tokens, channels])]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        Ok(launch(StockKernel::ModulateRows, &[self.x, self.scale, self.shift, self.rows, outputs[0]].map(Into::into))?)
    }
}

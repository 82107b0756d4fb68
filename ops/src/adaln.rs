//! A norm with a modulation.

use crate::check::{self, ensure};
use crate::floats::{FLOATS, by_type, check_float};
use crate::operator::check_outputs;
use crate::parts::{check_apart, each_run_of_rows};
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::TensorView;

/// `y = norm(x) · (1 + scale) + shift` along the last axis, in f32 and rounded once. `y` is like `x`.
#[derive(Clone, Copy, Debug)]
pub struct Adaln<'a> {
    /// f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// Any of those types, and broadcasts to `x`.
    pub scale: TensorView<'a>,
    /// Likewise.
    pub shift: TensorView<'a>,
    pub eps: f32,
    /// Whether the norm takes the mean away first, as LayerNorm does and RMSNorm does not.
    pub centred: bool,
}

/// With LayerNorm, and an `eps` of 10⁻⁶.
pub fn adaln<'a>(x: TensorView<'a>, scale: TensorView<'a>, shift: TensorView<'a>) -> Adaln<'a> {
    Adaln { x, scale, shift, eps: 1e-6, centred: true }
}

/// With RMSNorm, and an `eps` of 10⁻⁶.
pub fn rms_adaln<'a>(x: TensorView<'a>, scale: TensorView<'a>, shift: TensorView<'a>) -> Adaln<'a> {
    Adaln { centred: false, ..adaln(x, scale, shift) }
}

impl<'a> Adaln<'a> {
    /// The output, and the scale and the shift in its shape.
    fn check(&self) -> Result<(Output, [TensorView<'a>; 2]), Error> {
        check_float("x", &self.x)?;
        ensure!(!self.x.shape().is_empty(), "x", "has no axes, but needs at least one");
        let spread = |name, view| {
            check_float(name, &view)?;
            check::broadcast(name, view, self.x.shape(), "the shape of `x`")
        };
        let y = Output::new("y", self.x.element(), self.x.shape().iter().copied());
        Ok((y, [spread("scale", self.scale)?, spread("shift", self.shift)?]))
    }
}

impl Operator for Adaln<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(Outputs::from_iter([self.check()?.0]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (wanted, [scale, shift]) = self.check()?;
        check_outputs(&[wanted], outputs)?;
        check_apart(&[("y", outputs[0])], &[("x", Some(self.x)), ("scale", Some(scale)), ("shift", Some(shift))])?;
        each_run_of_rows([outputs[0], self.x, scale, shift], &mut |[y, x, scale, shift]| {
            let ([a, b, c], [d, e, f]) = (by_type(Some(scale), FLOATS), by_type(Some(shift), FLOATS));
            launch(StockKernel::Modulate, &[x.into(), a, b, c, d, e, f, self.eps.into(), self.centred.into(), y.into()])
        })
    }
}

//! A norm with a modulation.

use crate::check::{self, inputs};
use crate::floats::{by_type, check_float, copy_to_f32};
use crate::parts::each_run_of_rows;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::{Element::F32, TensorView};

/// What `modulate_short` takes. With a scale in f32, too few rows would fit in an SM's registers to keep memory busy.
const LONGEST_HELD_ROW: usize = 4096;
/// Held rows spare a wait, but many of them are faster in two passes, which let more blocks share an SM.
const MOST_HELD_ELEMENTS: usize = 1 << 24;

/// `y = norm(x) · (1 + scale) + shift` along the last axis, in f32 and rounded once. `y` is like `x`.
///
/// It needs scratch unless `scale` and `shift` both have the type of `x`, or both are f32.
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
    /// The kernel reads the scale and the shift in one type. Any other pair is first copied to f32.
    fn needs_copies(&self) -> bool {
        let element = self.scale.element();
        element != self.shift.element() || element != self.x.element() && element != F32
    }

    fn take_copies(&self, scratch: &mut Scratch) -> Result<[TensorView<'a>; 2], Error> {
        Ok([scratch.take(F32, self.scale.shape())?, scratch.take(F32, self.shift.shape())?])
    }
}

impl Operator for Adaln<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check_float("x", &self.x)?;
        check::rows_of(&self.x)?;
        for (name, view) in [("scale", self.scale), ("shift", self.shift)] {
            check_float(name, &view)?;
            check::broadcast(name, view, self.x.shape(), "the shape of `x`")?;
        }
        let y = Output::like("y", &self.x);
        let scratch = self.needs_copies().then(|| Scratch::measure(|scratch| self.take_copies(scratch))).transpose()?;
        Ok([y].into_iter().chain(scratch).collect())
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let mut scratch = Scratch::checked(&self.outputs()?, outputs, &inputs!(self; x, scale, shift))?;
        let (y, Self { x, mut scale, mut shift, .. }) = (outputs[0], *self);
        if self.needs_copies() {
            [scale, shift] = self.take_copies(&mut scratch)?;
            copy_to_f32(self.scale, scale, launch)?;
            copy_to_f32(self.shift, shift, launch)?;
        }
        let views = [y, x, scale.broadcast(x.shape())?, shift.broadcast(x.shape())?];
        each_run_of_rows(views, &mut |[y, x, scale, shift]| {
            let (eps, centred) = (self.eps.into(), self.centred.into());
            let is_small = x.shape().iter().product::<usize>() <= MOST_HELD_ELEMENTS;
            if is_small && x.shape()[2] <= LONGEST_HELD_ROW && scale.element() != F32 {
                return launch(
                    StockKernel::ModulateShort,
                    &[x.into(), scale.into(), shift.into(), eps, centred, y.into()],
                );
            }
            let [[scale, scale_f32], [shift, shift_f32]] =
                [scale, shift].map(|view| by_type(Some(view), [x.element(), F32]));
            launch(StockKernel::Modulate, &[x.into(), scale, shift, scale_f32, shift_f32, eps, centred, y.into()])
        })
    }
}

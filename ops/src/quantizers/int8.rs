//! INT8 with one scale for the whole tensor, and the way back from any INT8.

use super::fp8::decode_bytes;
use crate::check::{self, ensure};
use crate::floats::{FLOATS, by_type, check_float, retyped, scalar_tensor};
use crate::operator::check_outputs;
use crate::parts::each_part;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{F32, I8, I32};
use warploom_runtime::{TensorView, Value};

/// The scale of a tensor of zeros.
const LEAST_SCALE: f32 = 1e-30;

/// Gives each launch of a call a seed of its own, or 0 to all of them if `key` is 0.
pub(super) fn seeds(key: u64) -> impl FnMut() -> Value<'static> {
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut state = key;
    move || {
        state = (state ^ state >> 32).wrapping_mul(SPREAD);
        ((state >> 32) as u32 | u32::from(key != 0)).into()
    }
}

/// `q = round(x / scale)`, where the scale and the quotient are first rounded to the type of `x`.
///
/// The outputs are `q`, i8 with the shape of `x`, and `scale`, f32 with no axes.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeInt8Tensorwise<'a> {
    /// f16, bf16 or f32.
    pub x: TensorView<'a>,
    pub scale: Int8Scale<'a>,
    /// 0 rounds to nearest. Any other number keys the noise with which to round stochastically.
    pub stochastic_rounding: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Int8Scale<'a> {
    /// The largest magnitude over 127, and at least 10⁻³⁰.
    Computed,
    Number(f32),
    /// One f32.
    Tensor(TensorView<'a>),
}

/// To nearest, with the scale computed.
pub fn quantize_int8_tensorwise(x: TensorView) -> QuantizeInt8Tensorwise {
    QuantizeInt8Tensorwise { x, scale: Int8Scale::Computed, stochastic_rounding: 0 }
}

impl QuantizeInt8Tensorwise<'_> {
    /// What the scale starts as: a tensor if there is one, or else the number.
    fn first_scale(&self) -> Result<(Option<TensorView<'_>>, f32), Error> {
        Ok(match self.scale {
            Int8Scale::Computed => (None, LEAST_SCALE),
            Int8Scale::Number(number) => (None, number),
            Int8Scale::Tensor(view) => (Some(scalar_tensor("scale", view)?), 0.0),
        })
    }
}

impl Operator for QuantizeInt8Tensorwise<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check_float("x", &self.x)?;
        self.first_scale()?;
        Ok(Outputs::from_iter([Output::new("q", I8, self.x.shape().iter().copied()), Output::new("scale", F32, [])]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let (q, scale, (source, number)) = (outputs[0], outputs[1].reshape(&[1])?, self.first_scale()?);
        check::apart(&[("q", q), ("scale", scale)], &[("x", Some(self.x)), ("scale", source)])?;
        launch(StockKernel::SetScale, &[source.into(), number.into(), scale.into()])?;
        if let Int8Scale::Computed = self.scale {
            let bits = retyped(scale, I32)?;
            each_part([self.x], &mut |[x]| {
                let [f16, bf16, f32] = by_type(Some(x), FLOATS);
                launch(StockKernel::RaiseInt8Scale, &[f16, bf16, f32, bits.into()])
            })?;
        }
        let mut seed = seeds(self.stochastic_rounding);
        each_part([q, self.x], &mut |[q, x]| {
            launch(StockKernel::EncodeInt8, &[x.into(), scale.into(), seed(), q.into()])
        })
    }
}

/// `y = q · scale` in f32, with the shape to which the two broadcast.
#[derive(Clone, Copy, Debug)]
pub struct DequantizeInt8Simple<'a> {
    /// i8.
    pub q: TensorView<'a>,
    /// f32.
    pub scale: TensorView<'a>,
}

pub fn dequantize_int8_simple<'a>(q: TensorView<'a>, scale: TensorView<'a>) -> DequantizeInt8Simple<'a> {
    DequantizeInt8Simple { q, scale }
}

impl Operator for DequantizeInt8Simple<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check::element("q", &self.q, &[I8], "")?;
        check::element("scale", &self.scale, &[F32], "")?;
        let (codes, scales) = (self.q.shape(), self.scale.shape());
        let size = |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
        let joined = |from_end| if size(codes, from_end) == 1 { size(scales, from_end) } else { size(codes, from_end) };
        let y = Output::new("y", F32, (0..codes.len().max(scales.len())).rev().map(joined));
        let fits = self.scale.broadcast(&y.shape).is_ok();
        ensure!(fits, "scale", "has shape {scales:?}, but must broadcast with that of `q`, {codes:?}");
        Ok(Outputs::from_iter([y]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        decode_bytes(("q", self.q), self.scale, outputs[0], launch)
    }
}

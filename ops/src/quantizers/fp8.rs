//! FP8 with one scale for the whole tensor, and stochastic rounding to it.

use crate::check::{self, ensure, inputs};
use crate::floats::{FLOATS, by_type, check_float, scalar_tensor};
use crate::operator::check_outputs;
use crate::parts::each_part;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{self, Bf16, E4m3, E5m2, I8, U8};
use warploom_runtime::{TensorView, Value};

const FP8: [Element; 2] = [E4m3, E5m2];

/// `y = x · (1 / scale)`, saturating. The output has the shape of `x`.
#[derive(Clone, Copy, Debug)]
pub struct QuantizePerTensorFp8<'a> {
    /// f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// One f32.
    pub scale: TensorView<'a>,
    /// e4m3 or e5m2.
    pub output_type: Element,
}

/// To e4m3.
pub fn quantize_per_tensor_fp8<'a>(x: TensorView<'a>, scale: TensorView<'a>) -> QuantizePerTensorFp8<'a> {
    QuantizePerTensorFp8 { x, scale, output_type: E4m3 }
}

impl Operator for QuantizePerTensorFp8<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check_float("x", &self.x)?;
        scalar_tensor("scale", self.scale)?;
        like(&self.x, self.output_type, &FP8)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check::outputs_apart(&self.outputs()?, outputs, &inputs!(self; x, scale))?;
        let scale = scalar_tensor("scale", self.scale)?;
        each_part([outputs[0], self.x], &mut |[y, x]| {
            let [e4m3, e5m2] = by_type(Some(y), FP8);
            launch(StockKernel::EncodeFp8, &[x.into(), scale.into(), e4m3, e5m2])
        })
    }
}

/// `y = x · scale`. The output has the shape of `x`.
#[derive(Clone, Copy, Debug)]
pub struct DequantizePerTensorFp8<'a> {
    /// e4m3 or e5m2.
    pub x: TensorView<'a>,
    /// One f32.
    pub scale: TensorView<'a>,
    /// f16, bf16 or f32.
    pub output_type: Element,
}

/// To bf16.
pub fn dequantize_per_tensor_fp8<'a>(x: TensorView<'a>, scale: TensorView<'a>) -> DequantizePerTensorFp8<'a> {
    DequantizePerTensorFp8 { x, scale, output_type: Bf16 }
}

impl Operator for DequantizePerTensorFp8<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check::element("x", &self.x, &FP8, "")?;
        scalar_tensor("scale", self.scale)?;
        like(&self.x, self.output_type, &FLOATS)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        decode_bytes(("x", self.x), self.scale.reshape(&[])?, outputs[0], launch)
    }
}

/// Multiplies 8-bit codes by a scale. Both broadcast to `y`.
pub(super) fn decode_bytes(
    (name, codes): (&'static str, TensorView),
    scale: TensorView,
    y: TensorView,
    launch: Launcher,
) -> Result<(), Error> {
    check::apart(&[("y", y)], &[(name, Some(codes)), ("scale", Some(scale))])?;
    each_part([y, codes.broadcast(y.shape())?, scale.broadcast(y.shape())?], &mut |[y, codes, scale]| {
        let [e4m3, e5m2, i8] = by_type(Some(codes), [E4m3, E5m2, I8]);
        let [by_row, by_element] = match scale.strides()[2] {
            0 => [scale.index(2, 0)?.into(), Value::Nothing],
            _ => [Value::Nothing, scale.into()],
        };
        launch(StockKernel::DecodeBytes, &[e4m3, e5m2, i8, by_row, by_element, y.into()])
    })
}

/// `x` as f16, then rounded away from zero if the part of a step that is dropped plus `rng / 256` reaches 1.
#[derive(Clone, Copy, Debug)]
pub struct StochasticRoundingFp8<'a> {
    /// f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// u8, with the shape of `x`. It is only read.
    pub rng: TensorView<'a>,
    /// e4m3 or e5m2.
    pub output_type: Element,
}

/// To e4m3.
pub fn stochastic_rounding_fp8<'a>(x: TensorView<'a>, rng: TensorView<'a>) -> StochasticRoundingFp8<'a> {
    StochasticRoundingFp8 { x, rng, output_type: E4m3 }
}

impl Operator for StochasticRoundingFp8<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check_float("x", &self.x)?;
        check::element("rng", &self.rng, &[U8], "")?;
        let (given, wanted) = (self.rng.shape(), self.x.shape());
        ensure!(given == wanted, "rng", "has shape {given:?}, but must have that of `x`, {wanted:?}");
        like(&self.x, self.output_type, &FP8)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check::outputs_apart(&self.outputs()?, outputs, &inputs!(self; x, rng))?;
        each_part([outputs[0], self.x, self.rng], &mut |[y, x, rng]| {
            let [e4m3, e5m2] = by_type(Some(y), FP8);
            launch(StockKernel::DitherFp8, &[x.into(), rng.into(), e4m3, e5m2])
        })
    }
}

fn like(x: &TensorView, output_type: Element, allowed: &[Element]) -> Result<Outputs, Error> {
    check::one_of("output_type", output_type, allowed)?;
    Ok(Outputs::from_iter([Output::new("y", output_type, x.shape().iter().copied())]))
}

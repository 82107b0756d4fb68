//! Products of 8-bit integers.

use super::queue::{Queue, count_splits_if_long, for_each_matrix, with_floats};
use super::{FLOATS, Product, check_per_column, check_shape, result_type, rows_of};
use crate::check::{self, Input, ensure, inputs};
use crate::{Error, InputActivation, Operator, Output, Outputs, QuantizeInt8Rowwise, StockKernel};
use warploom_runtime::Element::{self, Bf16, F16, F32, I8, I32};
use warploom_runtime::{TensorView, Value};

const RESULTS: [Element; 4] = [F16, Bf16, F32, I32];

/// `y = a · b`, exactly. The output is `y`, i32 `[M, N]`.
#[derive(Clone, Copy, Debug)]
pub struct MmInt8<'a> {
    /// i8 `[M, K]`.
    pub a: TensorView<'a>,
    /// i8 `[K, N]`. Unless it is the transpose of an `[N, K]` matrix, it is first copied into that order.
    pub b: TensorView<'a>,
}

pub fn mm_int8<'a>(a: TensorView<'a>, b: TensorView<'a>) -> MmInt8<'a> {
    MmInt8 { a, b }
}

impl Product for MmInt8<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        let ([m, k], [_, n]) = (check::sizes("a", &self.a, ["M", "K"])?, check::sizes("b", &self.b, ["K", "N"])?);
        check::element("a", &self.a, &[I8], "")?;
        check::element("b", &self.b, &[I8], "")?;
        check_shape("b", &self.b, &[k, n], "with a row for each column of `a`")?;
        Ok(Outputs::from_iter([Output::new("y", I32, [m, n])]))
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; a, b)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        let (m, k, n) = (self.a.shape()[0], self.a.shape()[1], self.b.shape()[1]);
        let (a, weight) = (queue.padded(self.a)?, self.b.transpose(0, 1)?);
        let weight = if weight.strides()[1] == 1 { queue.padded(weight) } else { queue.padded_copy(weight) }?;
        let sums = queue.sums(&results[0], count_splits_if_long([m, n, k]), RESULTS)?;
        let operands = [a.into(), weight.into(), Value::Nothing, Value::Nothing];
        queue.product(StockKernel::Int8Product, with_floats(&operands, &[None; 3]), sums, results[0])
    }
}

/// `y = residual + residual_scale · (quantized(x) · weightᵀ · weight_scale + bias)`, with exact integer sums.
///
/// Each row of `x` goes through `input_act`, is rotated if `convrot`, and is quantized. The output is `y`, `[.., N]`.
#[derive(Clone, Copy, Debug)]
pub struct Int8Linear<'a> {
    /// `[.., K]`, or `[.., 2 K]` for a gated activation: f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// i8 `[N, K]`.
    pub weight: TensorView<'a>,
    /// One f32 or `N`, in any shape.
    pub weight_scale: TensorView<'a>,
    /// `[N]`, of any float type.
    pub bias: Option<TensorView<'a>>,
    /// f16, bf16 (the default) or f32.
    pub out_dtype: Option<Element>,
    pub convrot: bool,
    /// A power of 4 that divides `K`; 256 by default.
    pub convrot_groupsize: usize,
    pub input_act: Option<InputActivation>,
    /// `[K]`, for [`InputActivation::RmsNorm`].
    pub input_act_weight: Option<TensorView<'a>>,
    pub input_act_eps: f32,
    /// Of any float type. It broadcasts to the result, and needs `residual_scale`.
    pub residual: Option<TensorView<'a>>,
    /// `[N]`, of any float type. It is ignored without `residual`.
    pub residual_scale: Option<TensorView<'a>>,
    /// A layout for AMD's GPUs, which is refused.
    pub weight_tiled: bool,
}

pub fn int8_linear<'a>(x: TensorView<'a>, weight: TensorView<'a>, weight_scale: TensorView<'a>) -> Int8Linear<'a> {
    Int8Linear {
        x,
        weight,
        weight_scale,
        bias: None,
        out_dtype: None,
        convrot: false,
        convrot_groupsize: 256,
        input_act: None,
        input_act_weight: None,
        input_act_eps: 0.0,
        residual: None,
        residual_scale: None,
        weight_tiled: false,
    }
}

impl<'a> Int8Linear<'a> {
    fn quantizer(&self) -> QuantizeInt8Rowwise<'a> {
        let Self { x, input_act, input_act_weight, input_act_eps, .. } = *self;
        let convrot_groupsize = self.convrot.then_some(self.convrot_groupsize);
        QuantizeInt8Rowwise { x, stochastic_rounding: 0, input_act, input_act_weight, input_act_eps, convrot_groupsize }
    }

    /// In the shape of the result.
    fn residual(&self, shape: &[usize]) -> Result<Option<TensorView<'a>>, Error> {
        let Some(residual) = self.residual else { return Ok(None) };
        ensure!(self.residual_scale.is_some(), "residual_scale", "is missing, but `residual` needs it");
        check_per_column("residual_scale", self.residual_scale, self.weight.shape()[0])?;
        check::element("residual", &residual, &FLOATS, "")?;
        check::broadcast("residual", residual, shape, "the shape of the result").map(Some)
    }
}

impl Product for Int8Linear<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        ensure!(!self.weight_tiled, "weight_tiled", "is a layout for AMD's GPUs; pass the weight as plain rows");
        let mut shape = self.quantizer().outputs()?.swap_remove(0).shape;
        let ([n, _], k) = (check::sizes("weight", &self.weight, ["N", "K"])?, shape.pop().unwrap_or(0));
        check::element("weight", &self.weight, &[I8], "")?;
        check_shape("weight", &self.weight, &[n, k], "with rows as long as those that `x` gives")?;
        check::element("weight_scale", &self.weight_scale, &[F32], "")?;
        let scales = self.weight_scale.shape().iter().copied().fold(1, usize::saturating_mul);
        ensure!(scales == 1 || scales == n, "weight_scale", "has {scales} elements, but must have 1 or {n}");
        check_per_column("bias", self.bias, n)?;
        shape.push(n);
        self.residual(&shape)?;
        Ok(Outputs::from_iter([Output::new("y", result_type(self.out_dtype)?, shape)]))
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; x, weight, weight_scale, bias, input_act_weight, residual, residual_scale)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        let (y, (leading, n), k) = (&results[0], rows_of(&results[0])?, self.weight.shape()[1]);
        let (m, residual) = (leading.iter().product(), self.residual(y.shape())?);
        let weight_scale = queue.reshaped(self.weight_scale, &[self.weight_scale.shape().iter().product()])?;
        let gate = residual.and(self.residual_scale);
        let sums = queue.sums(y, count_splits_if_long([m, n, k]), RESULTS)?;
        // Whatever the codes hold past K meets the weight's zeros.
        let weight = queue.padded(self.weight)?;
        let codes = queue.take(I8, &[leading, &weight.shape()[1..]].concat())?;
        let scales = queue.take(F32, &[leading, &[1]].concat())?;
        queue.run(&self.quantizer(), &[codes.slice(leading.len(), 0..k)?, scales])?;
        for_each_matrix(y, &[Some(&codes), Some(&scales), residual.as_ref()], |part| {
            let operands = [part(&codes)?, weight, part(&scales)?.index(1, 0)?, weight_scale].map(Value::from);
            let arguments = with_floats(&operands, &[self.bias, gate, residual.as_ref().map(part).transpose()?]);
            queue.product(StockKernel::Int8Product, arguments, sums, part(y)?)
        })
    }
}

//! A matrix product with its epilogue.

use crate::check::{self, ensure, inputs};
use crate::operator::check_outputs;
use crate::products::{pad, room_to_pad};
use crate::rows::Rows;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use std::{fmt, str::FromStr};
use warploom_runtime::Element::{self, Bf16, E4m3, E5m2, F16, F32};
use warploom_runtime::{TensorView, Value};

/// `y = residual + gate · activation(x_scale · weight_scale · x · weightᵀ + bias)`, summed in f32 and rounded once.
///
/// The output is `y`, `[.., N]`, or `[.., N / 2]` with [`Activation::Swiglu`]. A large call whose rows are no multiple of 16
/// bytes also lists scratch, for padded copies. Without it, they are read where they lie, more slowly.
#[derive(Clone, Copy, Debug)]
pub struct Linear<'a> {
    /// `[.., K]`: f16, bf16, e4m3 or e5m2.
    pub x: TensorView<'a>,
    /// `[N, K]`, of the type of a 16-bit `x`. With an fp8 `x` it is fp8 too, and at most one of the two is e5m2.
    pub weight: TensorView<'a>,
    /// `[N]`, of the type of a 16-bit `x`, or else of the result.
    pub bias: Option<TensorView<'a>>,
    pub activation: Option<Activation>,
    /// Broadcasts to the result, and has its type.
    pub gate: Option<TensorView<'a>>,
    /// Broadcasts to the result, and has its type.
    pub residual: Option<TensorView<'a>>,
    /// One f32, or one for each row of `x`.
    pub x_scale: Option<TensorView<'a>>,
    /// One f32, or one for each row of `weight`.
    pub weight_scale: Option<TensorView<'a>>,
    /// With a 16-bit `x`, its type (the default) or f32. With fp8: f16, bf16 or f32; by default the type of `residual`,
    /// `gate` or `bias`, or else bf16.
    pub out_dtype: Option<Element>,
}

/// `x · weightᵀ`.
pub fn linear<'a>(x: TensorView<'a>, weight: TensorView<'a>) -> Linear<'a> {
    let (bias, activation, gate, residual, x_scale, weight_scale, out_dtype) = Default::default();
    Linear { x, weight, bias, activation, gate, residual, x_scale, weight_scale, out_dtype }
}

/// The numbers are those that the `linear` kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    GeluTanh = 1,
    Gelu = 2,
    Silu = 3,
    Relu = 4,
    /// SiLU of the first half of the columns, times the second half.
    Swiglu,
}

impl Activation {
    pub const ALL: [Self; 5] = [Self::GeluTanh, Self::Gelu, Self::Silu, Self::Relu, Self::Swiglu];

    pub fn name(self) -> &'static str {
        match self {
            Self::GeluTanh => "gelu_tanh",
            Self::Gelu => "gelu",
            Self::Silu => "silu",
            Self::Relu => "relu",
            Self::Swiglu => "swiglu",
        }
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        check::choice("activation", name, Self::ALL.map(|activation| (activation.name(), activation)))
    }
}

impl Operator for Linear<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        self.with_scratch({ *self }.expand()?)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let mut call = *self;
        let wanted = call.expand()?;
        if outputs.len() == 1 {
            check_outputs(&[wanted], outputs)?;
        } else {
            let inputs = inputs!(self; x, weight, bias, gate, residual, x_scale, weight_scale);
            let mut scratch = Scratch::checked(&self.with_scratch(wanted)?, outputs, &inputs)?;
            [call.x, call.weight] = pad(&self.x, &self.weight, &mut scratch, launch)?;
        }
        let y = &outputs[0];
        if y.is_empty() {
            return Ok(());
        }
        let rows = Rows::new(y, &[Some(&call.x), call.x_scale.as_ref(), call.gate.as_ref(), call.residual.as_ref()]);
        if rows.launches() > 1 {
            check::apart(&[("y", *y)], &inputs!(self; x, weight, bias, gate, residual, x_scale, weight_scale))?;
        }
        (0..rows.launches()).try_for_each(|index| call.launch(y, &|view| rows.part(view, index), launch))?;
        Ok(())
    }
}

type Part<'a, 'v> = &'a dyn Fn(&TensorView<'v>) -> Result<TensorView<'v>, warploom_runtime::Error>;

impl<'a> Linear<'a> {
    /// Checks the call, gives all that broadcasts its full shape, and says what is written. Views are large, and moving
    /// them about was a tenth of a small call's time, so this works in place.
    fn expand(&mut self) -> Result<Output, Error> {
        let element = self.check_types()?;
        let (leading, inputs) = check::rows_of(&self.x)?;
        let [outputs, width] = check::sizes("weight", &self.weight, ["outputs", "inputs"])?;
        ensure!(
            width == inputs,
            "weight",
            "has shape [{outputs}, {width}], but must be [outputs, {inputs}], as `x` has rows of {inputs}"
        );
        if let Some(shape) = self.bias.as_ref().map(TensorView::shape) {
            ensure!(
                shape == [outputs],
                "bias",
                "has shape {shape:?}, but must be [{outputs}], one for each row of `weight`"
            );
        }
        let halves = if self.activation == Some(Activation::Swiglu) { 2 } else { 1 };
        ensure!(outputs.is_multiple_of(halves), "weight", "has {outputs} rows, but swiglu needs two equal halves");
        let y = Output::new("y", element, leading.iter().copied().chain([outputs / halves]));
        for (name, view) in [("gate", &mut self.gate), ("residual", &mut self.residual)] {
            if let Some(view) = view {
                check::element(name, view, &[element], ", as the result is")?;
                *view = check::broadcast(name, *view, &y.shape, "the shape of the result")?;
            }
        }
        if let Some(scale) = &mut self.x_scale {
            *scale = per_row("x_scale", *scale, leading)?;
        }
        if let Some(scale) = &mut self.weight_scale {
            *scale = per_row("weight_scale", *scale, &[outputs])?;
        }
        Ok(y)
    }

    fn with_scratch(&self, y: Output) -> Result<Outputs, Error> {
        let mut outputs = Outputs::from_iter([y]);
        outputs.extend(room_to_pad(&self.x, &self.weight)?);
        Ok(outputs)
    }

    /// Gives the type of the result.
    fn check_types(&self) -> Result<Element, Error> {
        check::element("x", &self.x, &[F16, Bf16, E4m3, E5m2], "")?;
        let x = self.x.element();
        let (weights, results): (&[_], &[_]) = match x {
            E4m3 => (&[E4m3, E5m2], &[F16, Bf16, F32]),
            E5m2 => (&[E4m3], &[F16, Bf16, F32]),
            _ => (&[x], &[x, F32]),
        };
        check::element("weight", &self.weight, weights, " for this type of `x`")?;
        let is_fp8 = x.bits() == 8;
        let addend = [&self.residual, &self.gate, &self.bias].into_iter().flatten().next().map(TensorView::element);
        let default = if is_fp8 { addend.filter(|element| results.contains(element)).unwrap_or(Bf16) } else { x };
        let result = self.out_dtype.unwrap_or(default);
        ensure!(
            results.contains(&result),
            "out_dtype",
            "is {result}, but must be {} when `x` is {x}",
            check::either(results)
        );
        let (bias_type, reason) = if is_fp8 { (result, ", as the result is") } else { (x, ", as `x` is") };
        self.bias.iter().try_for_each(|bias| check::element("bias", bias, &[bias_type], reason))?;
        Ok(result)
    }

    /// Launches a checked call on the rows that `part` picks.
    fn launch(&self, y: &TensorView<'a>, part: Part<'_, 'a>, launch: Launcher) -> Result<(), warploom_runtime::Error> {
        let mut arguments = [Value::Nothing; 9];
        let [x, weight, bias, x_scale, weight_scale, gate, residual, rest @ ..] = &mut arguments;
        let by_row = [
            (x, Some(&self.x)),
            (x_scale, self.x_scale.as_ref()),
            (gate, self.gate.as_ref()),
            (residual, self.residual.as_ref()),
        ];
        for (argument, view) in by_row {
            if let Some(view) = view {
                *argument = Value::Tensor(part(view)?);
            }
        }
        let is_halved = self.activation == Some(Activation::Swiglu);
        let halved = [2, self.weight.shape()[0] / 2, self.weight.shape()[1]];
        let by_column = [
            (weight, Some(&self.weight)),
            (bias, self.bias.as_ref()),
            (&mut *weight_scale, self.weight_scale.as_ref()),
        ];
        for (argument, view) in by_column {
            if let Some(view) = view {
                *argument =
                    Value::Tensor(if is_halved { view.reshape(&halved[..=view.shape().len()])? } else { *view });
            }
        }
        if is_halved {
            rest[0] = Value::Tensor(part(y)?);
            launch(StockKernel::LinearSwiglu, &arguments[..8])
        } else {
            if let Some(scale) = self.weight_scale.as_ref().filter(|scale| scale.strides() == [0]) {
                *weight_scale = Value::Tensor(scale.slice(0, 0..1)?);
            }
            rest[0] = Value::Integer(self.activation.map_or(0, |activation| activation as i64));
            rest[1] = Value::Tensor(part(y)?);
            launch(StockKernel::Linear, &arguments)
        }
    }
}

/// A scale in the shape `rows`. It comes as one number, or in that shape or flat, with or without a last axis of 1.
fn per_row<'a>(name: &'static str, scale: TensorView<'a>, rows: &[usize]) -> Result<TensorView<'a>, Error> {
    check::element(name, &scale, &[F32], "")?;
    let shape = scale.shape();
    if shape.iter().all(|&size| size == 1) {
        return Ok(scale.reshape(&[])?.broadcast(rows)?);
    }
    let flat = [rows.iter().copied().fold(1, usize::saturating_mul)];
    let fits = [rows, &flat].into_iter().any(|form| matches!(shape.strip_prefix(form), Some([] | [1])));
    ensure!(fits, name, "has shape {shape:?}, but must be one number, or one for each row: {rows:?}");
    Ok(scale.reshape(rows)?)
}

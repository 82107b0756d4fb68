//! INT8 with a scale for each row, perhaps after an activation and a rotation.

use super::int8::seeds;
use crate::check::{self, ensure, refusal};
use crate::floats::{FLOATS, by_type, check_float};
use crate::operator::check_outputs;
use crate::parts::each_run_of_rows;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use std::{fmt, str::FromStr};
use warploom_runtime::Element::{F32, I8};
use warploom_runtime::TensorView;
use warploom_types::MAX_SIZE;

/// `COLUMNS` of `int8_codes.tile`.
const SHORT_ROW: usize = 256;
/// More would take several waves of `encode_short_int8_rows`, which keeps little in flight.
const MOST_SHORT_ROWS: usize = 2048;

/// As [`QuantizeInt8Tensorwise`](crate::QuantizeInt8Tensorwise) for each row of `convrot(input_act(x))`.
///
/// The outputs are `q`, i8 `[.., K]`, and `scale`, f32 `[.., 1]`. What is quantized has been rounded to the type of
/// `x`, once.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeInt8Rowwise<'a> {
    /// `[.., K]`, or `[.., 2 K]` for a gated activation: f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// 0 rounds to nearest. Any other number keys stochastic rounding, which takes no activation or rotation.
    pub stochastic_rounding: u64,
    pub input_act: Option<InputActivation>,
    /// `[K]` of any float type, for [`InputActivation::RmsNorm`]. Other activations ignore it.
    pub input_act_weight: Option<TensorView<'a>>,
    pub input_act_eps: f32,
    /// Multiplies each run of this many columns by the regular Hadamard matrix. A power of 4 that divides `K`.
    pub convrot_groupsize: Option<usize>,
}

/// To nearest, with no activation or rotation.
pub fn quantize_int8_rowwise(x: TensorView) -> QuantizeInt8Rowwise {
    let (stochastic_rounding, input_act, input_act_weight, input_act_eps, convrot_groupsize) = Default::default();
    QuantizeInt8Rowwise { x, stochastic_rounding, input_act, input_act_weight, input_act_eps, convrot_groupsize }
}

/// The numbers are those that the kernel takes. `l` and `r` are the halves of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputActivation {
    GeluTanh = 1,
    /// `l · sigmoid(l) · r`.
    Swiglu = 2,
    /// `25 tanh(l / 25) · 4 tanh(r / 4) · sigmoid(r)`.
    Situ = 3,
    RmsNorm = 4,
}

impl InputActivation {
    pub const ALL: [Self; 4] = [Self::GeluTanh, Self::Swiglu, Self::Situ, Self::RmsNorm];

    pub fn name(self) -> &'static str {
        match self {
            Self::GeluTanh => "gelu_tanh",
            Self::Swiglu => "swiglu",
            Self::Situ => "situ",
            Self::RmsNorm => "rms_norm",
        }
    }
}

impl fmt::Display for InputActivation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for InputActivation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        check::choice("input_act", name, Self::ALL.map(|activation| (activation.name(), activation)))
    }
}

impl<'a> QuantizeInt8Rowwise<'a> {
    fn is_gated(&self) -> bool {
        matches!(self.input_act, Some(InputActivation::Swiglu | InputActivation::Situ))
    }

    fn is_plain(&self) -> bool {
        self.input_act.is_none() && self.convrot_groupsize.is_none()
    }

    fn weight(&self) -> Option<TensorView<'a>> {
        self.input_act_weight.filter(|_| self.input_act == Some(InputActivation::RmsNorm))
    }

    fn check_transform(&self, columns: usize) -> Result<(), Error> {
        let may_dither = self.stochastic_rounding == 0 || self.is_plain();
        ensure!(may_dither, "stochastic_rounding", "must be 0 with an activation or a rotation");
        if self.input_act == Some(InputActivation::RmsNorm) {
            let weight =
                self.weight().ok_or_else(|| refusal!("input_act_weight", "is missing, but rms_norm needs it"))?;
            check_float("input_act_weight", &weight)?;
            let shape = weight.shape();
            ensure!(shape == [columns], "input_act_weight", "has shape {shape:?}, but must be [{columns}]");
        }
        if let Some(group) = self.convrot_groupsize {
            let is_order =
                (4..=MAX_SIZE).contains(&group) && group.is_power_of_two() && group.ilog2().is_multiple_of(2);
            ensure!(is_order, "convrot_groupsize", "is {group}, but must be a power of 4, such as 64 or 256");
            ensure!(
                columns.is_multiple_of(group),
                "convrot_groupsize",
                "is {group}, but must divide the {columns} columns"
            );
        }
        Ok(())
    }

    fn launch_transform(&self, q: TensorView, scale: TensorView, launch: Launcher) -> Result<(), Error> {
        let [f16, bf16, f32] = by_type(self.weight(), FLOATS);
        let activation = self.input_act.map_or(0, |activation| activation as i32).into();
        let (eps, group) = (self.input_act_eps.into(), (self.convrot_groupsize.unwrap_or(1) as i32).into());
        each_run_of_rows([scale, q, self.x], &mut |[scale, q, x]| {
            let columns = q.shape()[2];
            let left = x.slice(2, 0..columns)?.into();
            let right = self.is_gated().then(|| x.slice(2, columns..2 * columns)).transpose()?.into();
            let arguments = [left, right, activation, f16, bf16, f32, eps, group, q.into(), scale.index(2, 0)?.into()];
            launch(StockKernel::TransformInt8Rows, &arguments)
        })
    }
}

impl Operator for QuantizeInt8Rowwise<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        check_float("x", &self.x)?;
        let (leading, width) = check::rows_of(&self.x)?;
        let halves = if self.is_gated() { 2 } else { 1 };
        ensure!(
            width.is_multiple_of(halves),
            "x",
            "has {width} columns, but a gated activation needs two equal halves"
        );
        self.check_transform(width / halves)?;
        let rows_of = |length| leading.iter().copied().chain([length]);
        Ok(Outputs::from_iter([Output::new("q", I8, rows_of(width / halves)), Output::new("scale", F32, rows_of(1))]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let (q, scale) = (outputs[0], outputs[1]);
        check::apart(&[("q", q), ("scale", scale)], &[("x", Some(self.x)), ("input_act_weight", self.weight())])?;
        if !self.is_plain() {
            return self.launch_transform(q, scale, launch);
        }
        let mut seed = seeds(self.stochastic_rounding);
        each_run_of_rows([scale, q, self.x], &mut |[scale, q, x]| {
            let is_short = x.shape()[2] <= SHORT_ROW && x.shape()[0] * x.shape()[1] <= MOST_SHORT_ROWS;
            let kernel = if is_short { StockKernel::EncodeShortInt8Rows } else { StockKernel::EncodeInt8Rows };
            launch(kernel, &[x.into(), seed(), q.into(), scale.index(2, 0)?.into()])
        })
    }
}

//! All that comes after the attention.

use super::layer::{Activations, Layer};
use super::ranges::{ModulationRange, Segment, segments};
use crate::check::{self, ensure, inputs, like};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{Bf16, E4m3, F16, F32};
use warploom_runtime::TensorView;

/// `y = x + gate · linear2([attn | mlp])`. In f16 a NaN then becomes 0, and an infinity the largest number.
///
/// The outputs are `y`, like `x`, and scratch.
#[derive(Clone, Copy, Debug)]
pub struct SsbFinish<'a> {
    /// `[B, S, C]`, f16 or bf16.
    pub x: TensorView<'a>,
    /// Like `x`.
    pub attn: TensorView<'a>,
    /// `[B, S, F]`, of the type of `x`, or e4m3 with `mlp_scales`.
    pub mlp: TensorView<'a>,
    /// f32 `[B, S]`. It needs fp8 activations.
    pub mlp_scales: Option<TensorView<'a>>,
    /// `[B, M, C]`, of the type of `x`.
    pub gate: TensorView<'a>,
    /// `[C, C + F]`.
    pub linear2: Layer<'a>,
    /// As for [`SsbPrepare`](crate::SsbPrepare). A token in no range has a gate of 1.
    pub modulation_dims: Option<&'a [ModulationRange]>,
    /// As for [`SsbPrepare`](crate::SsbPrepare).
    pub fp8_activations: bool,
}

/// With 16-bit activations.
pub fn ssb_finish<'a>(
    x: TensorView<'a>,
    attn: TensorView<'a>,
    mlp: TensorView<'a>,
    gate: TensorView<'a>,
    linear2: Layer<'a>,
) -> SsbFinish<'a> {
    SsbFinish { x, attn, mlp, mlp_scales: None, gate, linear2, modulation_dims: None, fp8_activations: false }
}

/// The operands that are not yet of the product's type get room.
struct Parts<'a> {
    attn: Option<Activations<'a>>,
    mlp: Option<Activations<'a>>,
    wide_weight: Option<TensorView<'a>>,
}

impl<'a> SsbFinish<'a> {
    fn check(&self) -> Result<(Layer<'a>, Vec<Segment>, Outputs), Error> {
        check::element("x", &self.x, &[F16, Bf16], "")?;
        let element = self.x.element();
        let shape @ [batch, tokens, channels] = check::sizes("x", &self.x, ["batch", "tokens", "channels"])?;
        like("attn", &self.attn, element, &shape)?;
        let [.., width] = check::sizes("mlp", &self.mlp, ["batch", "tokens", "width"])?;
        if let Some(scales) = self.mlp_scales {
            ensure!(self.is_fp8(), "mlp_scales", "needs fp8 activations, and an e4m3 `l2w`");
            check::element("mlp", &self.mlp, &[E4m3], " where it has scales")?;
            check::element("mlp_scales", &scales, &[F32], "")?;
            like("mlp_scales", &scales, F32, &shape[..2])?;
        }
        like("mlp", &self.mlp, if self.mlp_scales.is_some() { E4m3 } else { element }, &[batch, tokens, width])?;
        let [_, rows, _] = check::sizes("gate", &self.gate, ["batch", "rows", "channels"])?;
        like("gate", &self.gate, element, &[batch, rows, channels])?;
        let (linear2, sizes) = self.linear2.check(["l2w", "l2w_scale", "l2b"], element)?;
        let wanted = [channels, channels + width];
        ensure!(sizes == wanted, "l2w", "has shape {sizes:?}, but `x` and the MLP's width need {wanted:?}");
        let outputs = [Output::new("y", element, shape), Scratch::measure(|scratch| self.take(scratch))?];
        Ok((linear2, segments(self.modulation_dims, tokens, ("gate", rows))?, Outputs::from_iter(outputs)))
    }

    fn is_fp8(&self) -> bool {
        self.fp8_activations && self.linear2.weight.element() == E4m3
    }

    fn take(&self, scratch: &mut Scratch) -> Result<Parts<'a>, Error> {
        let operands = if self.is_fp8() { E4m3 } else { self.x.element() };
        let mut room = |view: TensorView| {
            (view.element() != operands).then(|| Activations::take(scratch, operands, view.shape())).transpose()
        };
        Ok(Parts {
            attn: room(self.attn)?,
            mlp: room(self.mlp)?,
            wide_weight: self.linear2.room_as(operands, scratch)?,
        })
    }
}

/// `given`, quantized into `room` if there is any.
fn quantized<'a>(
    given: Activations<'a>,
    room: Option<Activations<'a>>,
    launch: Launcher,
) -> Result<Activations<'a>, Error> {
    let Some(room) = room else { return Ok(given) };
    launch(StockKernel::SsbQuantize, &[given.values.into(), room.values.into(), room.scales.into()])?;
    Ok(room)
}

impl Operator for SsbFinish<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.2)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (linear2, segments, wanted) = self.check()?;
        let inputs = [&inputs!(self; x, attn, mlp, gate, mlp_scales)[..], &linear2.tensors("linear2")].concat();
        let (parts, y) = (self.take(&mut Scratch::checked(&wanted, outputs, &inputs)?)?, outputs[0]);
        if y.is_empty() {
            return Ok(());
        }
        let attn = quantized(Activations { values: self.attn, scales: None }, parts.attn, launch)?;
        let mlp = quantized(Activations { values: self.mlp, scales: self.mlp_scales }, parts.mlp, launch)?;
        let Layer { weight, scale, bias } = linear2.widened(parts.wide_weight, launch)?;
        let (channels, columns) = (weight.shape()[0], weight.shape()[1]);
        for segment in segments {
            let mut arguments = Vec::new();
            for (operand, own) in [(attn, 0..channels), (mlp, channels..columns)] {
                arguments.extend([
                    segment.of(Some(operand.values))?,
                    segment.of(operand.scales)?,
                    weight.slice(1, own)?.into(),
                ]);
            }
            arguments.extend([scale.into(), bias.into(), self.gate.into()].into_iter().chain(segment.arguments()));
            arguments.extend([segment.of(Some(self.x))?, segment.of(Some(y))?]);
            launch(StockKernel::SsbContract, &arguments)?;
        }
        Ok(())
    }
}

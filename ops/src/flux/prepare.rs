//! All that comes before the attention.

use super::HEAD_SIZE;
use super::layer::{Activations, Layer};
use super::ranges::{ModulationRange, Segment, segments};
use crate::check::{self, Input, ensure, inputs, like, refusal};
use crate::floats::{by_type, retyped};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{Bf16, E4m3, E5m2, F16, F32, I32};
use warploom_runtime::{TensorView, Value};

/// A token must fit the registers of one block.
const MOST_CHANNELS: usize = 8192;
const PAIRS: usize = HEAD_SIZE / 2;

/// Modulates the normalised `x`, applies `linear1`, normalises and turns the queries and keys, and applies GELU.
///
/// The outputs are `qkv`, `[B, S, 3, C]`, which [`split_heads`] takes apart; `mlp`, `[B, S, F]`; `gate`, `[B, M, C]`;
/// with `quantize_mlp`, `mlp_scales`, f32 `[B, S]`; and scratch.
#[derive(Clone, Copy, Debug)]
pub struct SsbPrepare<'a> {
    /// `[B, S, C]`, f16 or bf16. `C` is a multiple of 128, the size of a head.
    pub x: TensorView<'a>,
    /// `[B, V]` or `[B, M, V]`, where `B` may be 1.
    pub vec: TensorView<'a>,
    /// f32: rotations `[B or 1, 1, S, 64, 2, 2]`, or cosines and sines `[S, 64, 2]`.
    pub pe: Option<TensorView<'a>>,
    /// `[3C, V]`: shift, scale and gate.
    pub modulation: Layer<'a>,
    /// `[3C + F, C]`.
    pub linear1: Layer<'a>,
    /// `[128]`, of the type of `x`, as `k_norm_w` is.
    pub q_norm_w: TensorView<'a>,
    pub k_norm_w: TensorView<'a>,
    /// That of the norms of queries and keys.
    pub eps: f32,
    /// Needed if `M` is not 1. Overlapping ranges apply in order, and a token in none is not modulated.
    pub modulation_dims: Option<&'a [ModulationRange]>,
    /// Quantize the activations that meet e4m3 weights, as suits a device that
    /// [`multiplies`](crate::Operators::multiplies) that type. Otherwise the weights are widened.
    pub fp8_activations: bool,
    /// Give `mlp` as e4m3, which spares [`SsbFinish`](crate::SsbFinish) a pass. It needs fp8 activations.
    pub quantize_mlp: bool,
}

/// With 16-bit activations, and an `eps` of 10⁻⁶.
pub fn ssb_prepare<'a>(
    x: TensorView<'a>,
    vec: TensorView<'a>,
    pe: Option<TensorView<'a>>,
    [modulation, linear1]: [Layer<'a>; 2],
    [q_norm_w, k_norm_w]: [TensorView<'a>; 2],
) -> SsbPrepare<'a> {
    let (eps, modulation_dims, fp8_activations, quantize_mlp) = (1e-6, None, false, false);
    SsbPrepare {
        x,
        vec,
        pe,
        modulation,
        linear1,
        q_norm_w,
        k_norm_w,
        eps,
        modulation_dims,
        fp8_activations,
        quantize_mlp,
    }
}

/// The queries, keys and values in the `qkv` of [`SsbPrepare`], each `[B, H, S, 128]`.
pub fn split_heads(qkv: TensorView) -> Result<[TensorView; 3], Error> {
    let [batch, tokens, _, channels] = check::sizes("qkv", &qkv, ["batch", "tokens", "3", "channels"])?;
    let parts = qkv.reshape(&[batch, tokens, 3, channels / HEAD_SIZE, HEAD_SIZE])?.permute(&[2, 0, 3, 1, 4])?;
    Ok([parts.index(0, 0)?, parts.index(0, 1)?, parts.index(0, 2)?])
}

struct Parts<'a> {
    /// Shift and scale.
    affine: TensorView<'a>,
    /// The bits of two floats, which bound what the MLP's weights and biases can make of a token.
    reach: Option<TensorView<'a>>,
    turns: Option<TensorView<'a>>,
    modulated: Activations<'a>,
    wide_weight: Option<TensorView<'a>>,
}

impl<'a> SsbPrepare<'a> {
    /// The same call with `vec` as `[B, M, V]` and `pe` as `[B, S, 64, 2]`, its segments, and its outputs.
    fn check(&self) -> Result<(Self, Vec<Segment>, Outputs), Error> {
        check::element("x", &self.x, &[F16, Bf16], "")?;
        let element = self.x.element();
        let [batch, tokens, channels] = check::sizes("x", &self.x, ["batch", "tokens", "channels"])?;
        let is_supported = channels.is_multiple_of(HEAD_SIZE) && (1..=MOST_CHANNELS).contains(&channels);
        ensure!(
            is_supported,
            "x",
            "has {channels} channels, but must have whole heads of {HEAD_SIZE}, up to {MOST_CHANNELS}"
        );
        like("q_norm_w", &self.q_norm_w, element, &[HEAD_SIZE])?;
        like("k_norm_w", &self.k_norm_w, element, &[HEAD_SIZE])?;
        ensure!(self.eps.is_finite() && self.eps > 0.0, "eps", "is {}, but must be finite and above 0", self.eps);

        let vec = self.rows_of_vec(batch)?;
        let (rows, width) = (vec.shape()[1], vec.shape()[2]);
        let (modulation, sizes) = self.modulation.check(["mod_w", "mod_w_scale", "mod_b"], element)?;
        let wanted = [3 * channels, width];
        ensure!(sizes == wanted, "mod_w", "has shape {sizes:?}, but `x` and `vec` need {wanted:?}");
        let (linear1, sizes @ [columns, inputs]) = self.linear1.check(["l1w", "l1w_scale", "l1b"], element)?;
        let fits = columns > 3 * channels && inputs == channels;
        ensure!(fits, "l1w", "has shape {sizes:?}, but must have [{} + MLP width, {channels}]", 3 * channels);
        ensure!(!self.quantize_mlp || self.is_fp8(), "quantize_mlp", "needs fp8 activations, and an e4m3 `l1w`");

        let pe = self.pe.map(|pe| cosines_and_sines(pe, batch, tokens)).transpose()?;
        let call = Self { vec, pe, modulation, linear1, ..*self };
        let mut outputs = Outputs::from_iter([
            Output::new("qkv", element, [batch, tokens, 3, channels]),
            Output::new("mlp", if self.quantize_mlp { E4m3 } else { element }, [batch, tokens, columns - 3 * channels]),
            Output::new("gate", element, [batch, rows, channels]),
        ]);
        outputs.extend(self.quantize_mlp.then(|| Output::new("mlp_scales", F32, [batch, tokens])));
        outputs.push(Scratch::measure(|scratch| call.take(scratch))?);
        Ok((call, segments(self.modulation_dims, tokens, ("vec", rows))?, outputs))
    }

    fn rows_of_vec(&self, batch: usize) -> Result<TensorView<'a>, Error> {
        check::element("vec", &self.vec, &[self.x.element()], ", as `x` is")?;
        let vec = match *self.vec.shape() {
            [own, width] => self.vec.reshape(&[own, 1, width])?,
            [_, _, _] => self.vec,
            ref shape => {
                return Err(refusal!("vec", "has shape {shape:?}, but must be [batch, width] or [batch, rows, width]"));
            }
        };
        check::broadcast("vec", vec, &[batch, vec.shape()[1], vec.shape()[2]], "with the batch of `x`")
    }

    fn is_fp8(&self) -> bool {
        self.fp8_activations && self.linear1.weight.element() == E4m3
    }

    pub(super) fn inputs(&self) -> Vec<Input<'a>> {
        let own = inputs!(self; x, vec, pe, q_norm_w, k_norm_w);
        [&own[..], &self.modulation.tensors("modulation"), &self.linear1.tensors("linear1")].concat()
    }

    fn take(&self, scratch: &mut Scratch) -> Result<Parts<'a>, Error> {
        let (element, shape) = (self.x.element(), self.x.shape());
        let operands = if self.is_fp8() { E4m3 } else { element };
        Ok(Parts {
            affine: scratch.take(element, &[shape[0], self.vec.shape()[1], 2, shape[2]])?,
            reach: self.quantize_mlp.then(|| scratch.take(I32, &[2])).transpose()?,
            turns: self.pe.map(|_| scratch.take(F32, &[shape[0], shape[1], HEAD_SIZE])).transpose()?,
            modulated: Activations::take(scratch, operands, shape)?,
            wide_weight: self.linear1.room_as(operands, scratch)?,
        })
    }

    fn modulate(&self, parts: &Parts, gate: TensorView, launch: Launcher) -> Result<(), Error> {
        let (Layer { weight, scale, bias }, channels) = (self.modulation, self.x.shape()[2]);
        let weight = weight.reshape(&[3, channels, weight.shape()[1]])?;
        let of_mlp = |view: TensorView<'a>| view.slice(0, 3 * channels..view.shape()[0]);
        let [wide, e4m3, e5m2] = by_type(Some(weight), [self.x.element(), E4m3, E5m2]);
        let [bias, mlp_bias] = [bias.reshape(&[3, channels])?, of_mlp(self.linear1.bias)?].map(Value::from);
        let [affine, gate, reach] = [Some(parts.affine), Some(gate), parts.reach].map(Value::from);
        let arguments = [self.vec.into(), wide, e4m3, e5m2, scale.into(), bias, mlp_bias, affine, gate, reach];
        launch(StockKernel::SsbModulation, &arguments)?;
        if let Some(reach) = parts.reach {
            let arguments =
                [of_mlp(self.linear1.weight)?.into(), self.linear1.scale.into(), reach.slice(0, 0..1)?.into()];
            launch(StockKernel::SsbLongestRow, &arguments)?;
        }
        Ok(())
    }

    fn normalize(
        &self,
        parts: &Parts,
        segment: &Segment,
        mlp_scales: Option<TensorView>,
        launch: Launcher,
    ) -> Result<(), Error> {
        let Activations { values, scales } = parts.modulated;
        let (wide, codes) = if scales.is_some() { (None, Some(values)) } else { (Some(values), None) };
        let reach = parts.reach.map(|bits| retyped(bits, F32)).transpose()?;
        let mut arguments = vec![segment.of(Some(self.x))?, parts.affine.into()];
        arguments.extend(segment.arguments().into_iter().chain([reach.into()]));
        for view in [self.pe, wide, codes, scales, mlp_scales, parts.turns] {
            arguments.push(segment.of(view)?);
        }
        Ok(launch(StockKernel::SsbNormalize, &arguments)?)
    }
}

impl Operator for SsbPrepare<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.2)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (call, segments, wanted) = self.check()?;
        let parts = call.take(&mut Scratch::checked(&wanted, outputs, &call.inputs())?)?;
        let (qkv, mlp, gate, mlp_scales) = (outputs[0], outputs[1], outputs[2], self.quantize_mlp.then(|| outputs[3]));
        call.modulate(&parts, gate, launch)?;
        if qkv.is_empty() {
            return Ok(());
        }
        let Layer { weight, scale, bias } = call.linear1.widened(parts.wide_weight, launch)?;
        segments.iter().try_for_each(|segment| call.normalize(&parts, segment, mlp_scales, launch))?;
        let Activations { values, scales } = parts.modulated;
        let (wide, codes) = if self.quantize_mlp { (None, Some(mlp)) } else { (Some(mlp), None) };
        let product = [values.into(), scales.into(), weight.into(), scale.into(), bias.into()];
        let heads = [call.q_norm_w.into(), call.k_norm_w.into(), call.eps.into(), parts.turns.into()];
        let results = [mlp_scales, Some(qkv), wide, codes].map(Value::from);
        Ok(launch(StockKernel::SsbExpand, &[&product[..], &heads, &results].concat())?)
    }
}

fn cosines_and_sines(pe: TensorView, batch: usize, tokens: usize) -> Result<TensorView, Error> {
    check::element("pe", &pe, &[F32], "")?;
    let table = match *pe.shape() {
        [own, 1, length, PAIRS, 2, 2] if length == tokens && (own == 1 || own == batch) => {
            pe.index(5, 0)?.index(1, 0)?
        }
        [length, PAIRS, 2] if length == tokens => pe,
        ref shape => {
            let forms = format!("[{batch} or 1, 1, {tokens}, {PAIRS}, 2, 2] or [{tokens}, {PAIRS}, 2]");
            return Err(refusal!("pe", "has shape {shape:?}, but must have {forms}"));
        }
    };
    Ok(table.broadcast(&[batch, tokens, PAIRS, 2])?)
}

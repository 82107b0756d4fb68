//! Dense attention, in any precision.

use super::heads::{Heads, check_mask};
use super::nvfp4::Nvfp4Attention;
use super::precision::Values;
use super::quantized::{Quantized, Sizes};
use super::visibility::Visibility;
use crate::check::{ensure, inputs};
use crate::operator::check_outputs;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Operators, Output, Outputs, Precision, StockKernel};
use warploom_runtime::{Element, TensorView};

/// `o = softmax(scale · q · kᵀ + attn_mask) · v`. A query that sees no key gives zeros, and an `lse` of -inf.
///
/// The outputs are `o`, `[B, H, Sq, Dv]` of the type of `q`, then `lse` if it is asked for, and scratch if it quantizes.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// `[B, H, Sq, D]`, f16 or bf16.
    pub q: TensorView<'a>,
    /// `[B, Hk, Sk, D]`. Query head `h` reads key head `h / (H / Hk)`.
    pub k: TensorView<'a>,
    /// `[B, Hk, Sk, Dv]`.
    pub v: TensorView<'a>,
    /// Broadcasts to `[B, H, Sq, Sk]`. A bool is true where a key is visible; an f32, or the type of `q`, is added.
    pub attn_mask: Option<TensorView<'a>>,
    /// Query `i` sees the keys up to `i`, whatever the two lengths are.
    pub is_causal: bool,
    /// `1 / √D` by default.
    pub scale: Option<f32>,
    /// Also write each query's `ln Σ exp(score)`, as f32 `[B, H, Sq]`.
    pub return_lse: bool,
    pub precision: Precision,
}

/// Attention of every query to every key.
pub fn attention<'a>(q: TensorView<'a>, k: TensorView<'a>, v: TensorView<'a>) -> Attention<'a> {
    Attention {
        q,
        k,
        v,
        attn_mask: None,
        is_causal: false,
        scale: None,
        return_lse: false,
        precision: Precision::Exact,
    }
}

impl<'a> Attention<'a> {
    /// The outputs, the sizes, the scale, and the mask in the shape of the scores.
    fn check(&self) -> Result<(Outputs, Sizes, f32, Option<TensorView<'a>>), Error> {
        let Heads { sizes, o, scale } = Heads::check(&self.q, &self.k, &self.v, self.scale)?;
        let lse = self.return_lse.then(|| Output::new("lse", Element::F32, sizes.scores().into_iter().take(3)));
        let mask = self.attn_mask.map(|mask| {
            ensure!(!self.is_causal, "attn_mask", "cannot be given with `is_causal`; make the mask itself causal");
            check_mask(mask, &[Element::Bool, self.q.element(), Element::F32], sizes)
        });
        let mask = mask.transpose()?;
        let scratch = self.values(sizes).map(|values| {
            Scratch::measure(|scratch| {
                // The size is asked for without a device, so it suits them all.
                let mut other = scratch.clone();
                self.in_nvfp4(&mut other, sizes, scale)?;
                self.parts(scratch, sizes, values).map(|_| scratch.reach(&other))
            })
        });
        Ok(([o].into_iter().chain(lse).chain(scratch.transpose()?).collect(), sizes, scale, mask))
    }

    /// The call as a GPU with NVFP4 runs it, if there is a kernel for it.
    fn in_nvfp4(&self, scratch: &mut Scratch, sizes: Sizes, scale: f32) -> Result<Option<Nvfp4Attention>, Error> {
        let is_plain = sizes.padded_size() <= 128 && self.attn_mask.is_none() && !self.return_lse;
        let suits = self.precision == Precision::Nvfp4 && is_plain && !sizes.any_is_zero();
        suits.then(|| Nvfp4Attention::take(scratch, sizes, scale)).transpose()
    }

    fn values(&self, sizes: Sizes) -> Option<Values> {
        self.precision.values(sizes.padded_size() <= 128 && self.attn_mask.is_none()).filter(|_| !sizes.any_is_zero())
    }

    fn parts(
        &self,
        scratch: &mut Scratch,
        sizes: Sizes,
        values: Values,
    ) -> Result<(Quantized<'a>, Visibility<'a>), Error> {
        let operands = Quantized::take(scratch, sizes, values, self.return_lse)?;
        Ok((operands, Visibility::new(scratch, sizes, self.attn_mask, self.is_causal)?))
    }
}

impl Operator for Attention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.0)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (wanted, sizes, scale, mask) = self.check()?;
        check_outputs(&wanted, outputs)?;
        if outputs.iter().all(TensorView::is_empty) {
            return Ok(());
        }
        let (inputs, o, lse) = ([self.q, self.k, self.v], outputs[0], self.return_lse.then(|| outputs[1]));
        if let Some(values) = self.values(sizes).filter(|values| values.can_read(&self.v)) {
            let mut scratch = Scratch::checked(&wanted, outputs, &inputs!(self; q, k, v, attn_mask))?;
            let (operands, visibility) = self.parts(&mut scratch, sizes, values)?;
            operands.quantize(inputs, scale, launch)?;
            return visibility.attend(&operands, Some(self.v), (o, lse), launch);
        }
        let [q, k, v] = inputs.map(Into::into);
        let arguments = [q, k, v, mask.into(), scale.into(), self.is_causal.into(), o.into(), lse.into()];
        Ok(launch(StockKernel::Attention, &arguments)?)
    }

    fn launches_on(&self, operators: &Operators, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        if self.precision == Precision::Nvfp4 {
            let ((wanted, sizes, scale, _), inputs) = (self.check()?, [self.q, self.k, self.v]);
            let mut scratch = Scratch::checked(&wanted, outputs, &inputs!(self; q, k, v))?;
            if let Some(call) = self.in_nvfp4(&mut scratch, sizes, scale)?
                && let arguments = call.arguments(self.is_causal, outputs[0])?
                && operators.can_launch(StockKernel::Nvfp4Attention, &arguments)
            {
                call.quantize(inputs, launch)?;
                return Ok(launch(StockKernel::Nvfp4Attention, &arguments)?);
            }
        }
        self.launches(outputs, launch)
    }
}

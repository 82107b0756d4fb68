//! Dense attention, and the checks that every kind of attention makes.

use crate::check::{self, ensure};
use crate::dense::Visibility;
use crate::nvfp4_attention::Nvfp4Attention;
use crate::operator::check_outputs;
use crate::precision::Values;
use crate::quantized::{Quantized, Sizes};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Operators, Output, Outputs, Precision, StockKernel};
use warploom_runtime::{Element, TensorView};

/// The largest head size of queries, keys and values.
pub const MAX_HEAD_SIZE: usize = 256;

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
            let mut scratch = Scratch::of(outputs, inputs.into_iter().chain(mask))?;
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
            check_outputs(&wanted, outputs)?;
            if self.values(sizes).is_some()
                && let Some(call) = self.in_nvfp4(&mut Scratch::of(outputs, inputs)?, sizes, scale)?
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

/// Gives the mask in the shape of the scores.
pub(crate) fn check_mask<'a>(mask: TensorView<'a>, types: &[Element], sizes: Sizes) -> Result<TensorView<'a>, Error> {
    check::element("attn_mask", &mask, types, "")?;
    check::broadcast("attn_mask", mask, &sizes.scores(), "which is [batch, heads, queries, keys]")
}

/// What follows from queries, keys and values that fit one another.
pub(crate) struct Heads {
    pub sizes: Sizes,
    pub o: Output,
    pub scale: f32,
}

impl Heads {
    pub fn check(q: &TensorView, k: &TensorView, v: &TensorView, scale: Option<f32>) -> Result<Self, Error> {
        Self::check_as(&[Element::F16, Element::Bf16], q, k, v, scale)
    }

    pub fn check_as(
        types: &[Element],
        q: &TensorView,
        k: &TensorView,
        v: &TensorView,
        scale: Option<f32>,
    ) -> Result<Self, Error> {
        check::element("q", q, types, "")?;
        let sizes = |name, view| {
            check::element(name, view, &[q.element()], ", as `q` is")?;
            let sizes @ [.., size] = check::sizes(name, view, ["batch", "heads", "tokens", "head size"])?;
            let is_supported = size <= MAX_HEAD_SIZE;
            ensure!(
                is_supported,
                name,
                "has head size {size}, but at most {MAX_HEAD_SIZE} is supported; use smaller heads"
            );
            Ok(sizes)
        };
        let [batch, heads, queries, size] = sizes("q", q)?;
        let [key_batch, key_heads, keys, key_size] = sizes("k", k)?;
        let [value_axes @ .., value_size] = sizes("v", v)?;
        ensure!(
            key_batch == batch,
            "k",
            "has a batch of {key_batch}, but `q` has {batch}; to share keys, broadcast them"
        );
        ensure!(key_size == size, "k", "has head size {key_size}, but must have {size}, as `q` has");
        ensure!(heads.is_multiple_of(key_heads), "k", "has {key_heads} heads, which must divide the {heads} of `q`");
        let key_axes = [key_batch, key_heads, keys];
        ensure!(value_axes == key_axes, "v", "has shape {:?}, but must begin {key_axes:?}, as `k` does", v.shape());
        let scale = scale.unwrap_or_else(|| (size.max(1) as f64).sqrt().recip() as f32);
        ensure!(scale.is_finite(), "scale", "is {scale}, but must be finite; leave it out for 1/√(head size)");
        let o = Output::new("o", q.element(), [batch, heads, queries, value_size]);
        Ok(Self { sizes: Sizes { batch, heads, key_heads, queries, keys, size, value_size }, o, scale })
    }
}

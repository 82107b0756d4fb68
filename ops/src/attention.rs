//! Dense attention, and the checks that every kind of attention makes.

use crate::check::{self, ensure};
use crate::operator::check_outputs;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::{Element, TensorView};

/// The largest head size of queries, keys and values.
pub const MAX_HEAD_SIZE: usize = 256;

/// `o = softmax(scale · q · kᵀ + attn_mask) · v`. A query that sees no key gives zeros, and an `lse` of -inf.
///
/// The outputs are `o`, `[B, H, Sq, Dv]` of the type of `q`, and then `lse` if it is asked for.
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
}

/// Attention of every query to every key.
pub fn attention<'a>(q: TensorView<'a>, k: TensorView<'a>, v: TensorView<'a>) -> Attention<'a> {
    Attention { q, k, v, attn_mask: None, is_causal: false, scale: None, return_lse: false }
}

impl<'a> Attention<'a> {
    /// The outputs, the scale, and the mask in the shape of the scores.
    fn check(&self) -> Result<(Outputs, f32, Option<TensorView<'a>>), Error> {
        let Heads { scores, o, scale } = Heads::check(&self.q, &self.k, &self.v, self.scale)?;
        let lse = self.return_lse.then(|| Output::new("lse", Element::F32, scores.into_iter().take(3)));
        let mask = self.attn_mask.map(|mask| {
            ensure!(!self.is_causal, "attn_mask", "cannot be given with `is_causal`; make the mask itself causal");
            check::element("attn_mask", &mask, &[Element::Bool, self.q.element(), Element::F32], "")?;
            check::broadcast("attn_mask", mask, &scores, "which is [batch, heads, queries, keys]")
        });
        Ok(([o].into_iter().chain(lse).collect(), scale, mask.transpose()?))
    }
}

impl Operator for Attention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.0)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (wanted, scale, mask) = self.check()?;
        check_outputs(&wanted, outputs)?;
        if outputs.iter().all(TensorView::is_empty) {
            return Ok(());
        }
        let (q, k, v) = (self.q.into(), self.k.into(), self.v.into());
        let (o, lse) = (outputs[0].into(), outputs.get(1).copied().into());
        Ok(launch(StockKernel::Attention, &[q, k, v, mask.into(), scale.into(), self.is_causal.into(), o, lse])?)
    }
}

/// What follows from queries, keys and values that fit one another.
pub(crate) struct Heads {
    /// Batch, heads, queries and keys.
    pub scores: [usize; 4],
    pub o: Output,
    pub scale: f32,
}

impl Heads {
    pub fn check(q: &TensorView, k: &TensorView, v: &TensorView, scale: Option<f32>) -> Result<Self, Error> {
        check::element("q", q, &[Element::F16, Element::Bf16], "")?;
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
        Ok(Self { scores: [batch, heads, queries, keys], o, scale })
    }
}

//! The checks that every kind of attention makes of its queries, keys, values and mask.

use super::quantized::Sizes;
use crate::check::{self, ensure};
use crate::{Error, Output};
use warploom_runtime::{Element, TensorView};

/// The largest head size of queries, keys and values.
pub const MAX_HEAD_SIZE: usize = 256;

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

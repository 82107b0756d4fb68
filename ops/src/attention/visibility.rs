//! The launches of dense 8-bit attention that follow quantizing.

use super::quantized::{KEY_GROUP, Quantized, Sizes};
use crate::floats::by_type;
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{self, Bf16, Bool, F16, F32, I32, U8};
use warploom_runtime::{TensorView, Value};

/// In the order of the kernels' optional parameters.
pub(crate) const MASKS: [Element; 4] = [Bool, F16, Bf16, F32];

/// Which keys each query sees. Masks have the shape of the scores.
pub(crate) enum Visibility<'a> {
    All,
    Causal,
    Mask(TensorView<'a>),
    KeyMask(Box<KeyMask<'a>>),
}

/// A mask that is the same for all queries, `[B | 1, H | 1, Sk]`, and the tensors that `read_key_mask` makes of it.
pub(crate) struct KeyMask<'a> {
    mask: TensorView<'a>,
    digests: [TensorView<'a>; 3],
    heads: [usize; 2],
}

impl<'a> Visibility<'a> {
    /// `mask` is as the caller gave it, and broadcasts to the scores.
    pub fn new(scratch: &mut Scratch, sizes: Sizes, mask: Option<TensorView<'a>>, causal: bool) -> Result<Self, Error> {
        let Some(mask) = mask else { return Ok(if causal { Self::Causal } else { Self::All }) };
        let own = |from_end: usize| mask.shape().iter().rev().nth(from_end).copied().unwrap_or(1);
        let whole = mask.broadcast(&sizes.scores())?;
        if own(1) != 1 {
            return Ok(Self::Mask(whole));
        }
        let (batch, heads, keys) = (own(3), own(2), sizes.padded_keys());
        let digests = [
            scratch.take(F32, &[batch, heads, keys])?,
            scratch.take(I32, &[batch, heads, keys / KEY_GROUP])?,
            scratch.take(I32, &[batch, heads])?,
        ];
        let mask = whole.slice(0, 0..batch)?.slice(1, 0..heads)?.index(2, 0)?;
        Ok(Self::KeyMask(KeyMask { mask, digests, heads: [sizes.batch, sizes.heads] }.into()))
    }

    /// `v` and `results` are as for [`Quantized::attend`].
    pub fn attend(
        &self,
        operands: &Quantized,
        v: Option<TensorView>,
        results: (TensorView, Option<TensorView>),
        launch: Launcher,
    ) -> Result<(), Error> {
        match self {
            Self::All | Self::Causal => {
                let is_causal = matches!(self, Self::Causal);
                // Only the default arithmetic has variants that are never causal.
                let has_own = operands.v.is_some_and(|codes| codes.element() == U8 && codes.shape()[2] == 128);
                let rest = [is_causal.into(), (is_causal || !has_own).into()];
                operands.attend(StockKernel::Int8Attention, v, results, &rest, launch)
            }
            Self::Mask(mask) => {
                operands.attend(StockKernel::Int8MaskedAttention, v, results, &by_type(Some(*mask), MASKS), launch)
            }
            Self::KeyMask(key_mask) => {
                let KeyMask { mask, digests, heads: [batch, heads] } = &**key_mask;
                let ([visible, half, brain, single], [bias, marks, ends]) = (by_type(Some(*mask), MASKS), *digests);
                let arguments = [visible, half, brain, single, bias.into(), marks.into(), ends.into()];
                launch(StockKernel::ReadKeyMask, &arguments)?;
                let shared = |view: TensorView<'a>| view.broadcast(&[*batch, *heads, view.shape()[2]]);
                let rest = [shared(bias)?, shared(marks)?, ends.broadcast(&[*batch, *heads])?].map(Value::from);
                operands.attend(StockKernel::Int8KeyMaskedAttention, v, results, &rest, launch)
            }
        }
    }
}

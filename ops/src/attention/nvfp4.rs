//! Dense attention in NVFP4, which only some GPUs have.

use super::quantized::{KEY_TILE, Sizes};
use super::scaled_operands::{Centring, Format, ScaledOperands, Survey, either_16};
use crate::floats::retyped;
use crate::operator::number;
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{F16, F32, I32};
use warploom_runtime::{TensorView, Value};

/// `nvfp4_attention` reads its starting scores in lines of this many keys.
const LINE_KEYS: usize = 8;

pub(crate) struct Nvfp4Attention {
    sizes: Sizes,
    scale: f32,
    surveys: [Survey; 3],
    operands: ScaledOperands,
    /// f32 `[B, H, bands, key slots]`: the scores of each band's mean query.
    starts: TensorView<'static>,
}

impl Nvfp4Attention {
    pub fn take(scratch: &mut Scratch, sizes: Sizes, scale: f32) -> Result<Self, Error> {
        let slots = Sizes { queries: sizes.queries.next_multiple_of(KEY_TILE), keys: sizes.padded_keys(), ..sizes };
        let (surveys, operands) =
            (Survey::take_all(scratch, sizes)?, ScaledOperands::take(scratch, slots, Format::Nvfp4)?);
        let bands = sizes.queries.div_ceil(surveys[0].length);
        Ok(Self {
            sizes,
            scale,
            surveys,
            operands,
            starts: scratch.take(F32, &[sizes.batch, sizes.heads, bands, slots.keys])?,
        })
    }

    /// Everything before the main loop.
    pub fn quantize(&self, inputs: [TensorView; 3], launch: Launcher) -> Result<(), Error> {
        let ([q, k, _], sign) = (self.surveys, self.scale.signum());
        let &[batch, heads, pieces, size] = q.means.shape() else { unreachable!("the means have four axes") };
        let centrings = [
            Centring { centres: Some(q.means.reshape(&[batch, heads, pieces, 1, size])?), band: q.length, sign },
            Centring::on(Some(k.means.reshape(&[batch, self.sizes.key_heads, 1, pieces, size])?)),
        ];
        // Tokens keep their order, as those of a prefix do.
        let no_cells = TensorView::contiguous(0, I32, &[0])?.into();
        let order = |side: usize| [no_cells, number(inputs[side].shape()[2]), number(0), number(KEY_TILE), number(0)];
        Survey::fill_all(&self.surveys, inputs, launch)?;
        self.operands.quantize(inputs, &self.surveys, centrings, order, launch)?;
        let [[.., q_units], [.., k_units], _] = self.operands.parts;
        let rest = [q.means.into(), k.means.into(), q_units.into(), k_units.into(), sign.into(), self.starts.into()];
        Ok(launch(StockKernel::MeanScores, &[&either_16(inputs[1])?[..], &rest].concat())?)
    }

    /// Those of [`StockKernel::Nvfp4Attention`].
    pub fn arguments<'a>(&self, is_causal: bool, o: TensorView<'a>) -> Result<Vec<Value<'a>>, Error> {
        let lines = [&self.starts.shape()[..3], &[self.sizes.padded_keys() / LINE_KEYS, LINE_KEYS]].concat();
        let rest = [
            self.starts.reshape(&lines)?.into(),
            number(self.surveys[0].length),
            number(self.sizes.keys),
            is_causal.into(),
            retyped(o, F16)?.into(),
        ];
        Ok([&self.operands.arguments(self.scale.abs(), o)[..], &rest].concat())
    }
}

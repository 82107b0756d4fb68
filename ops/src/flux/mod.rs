//! The FLUX single-stream block, in one call or in two round any attention.

mod finish;
mod layer;
mod prepare;
mod ranges;

pub use finish::{SsbFinish, ssb_finish};
pub use layer::Layer;
pub use prepare::{SsbPrepare, split_heads, ssb_prepare};
pub use ranges::ModulationRange;

use crate::scratch::Scratch;
use crate::{Attention, Error, Launcher, Operator, Operators, Output, Outputs, Precision, attention};
use warploom_runtime::Element::{E4m3, F16, U8};
use warploom_runtime::TensorView;

const HEAD_SIZE: usize = 128;

/// [`SsbPrepare`], [`Attention`] and [`SsbFinish`].
///
/// The outputs are `y`, like `x`, and scratch.
#[derive(Clone, Copy, Debug)]
pub struct FluxSingleBlock<'a> {
    /// Its `fp8_activations` and `modulation_dims` hold for the whole block, and `quantize_mlp` is chosen here.
    pub prepare: SsbPrepare<'a>,
    /// `[C, C + F]`.
    pub linear2: Layer<'a>,
    /// `[S, S]`, `[B, S, S]` or `[B, H, S, S]`, where an axis of size 1 repeats; bool, or added.
    pub attn_mask: Option<TensorView<'a>>,
    /// That of the attention.
    pub precision: Precision,
}

/// The block with exact attention.
pub fn flux_single_block<'a>(prepare: SsbPrepare<'a>, linear2: Layer<'a>) -> FluxSingleBlock<'a> {
    FluxSingleBlock { prepare, linear2, attn_mask: None, precision: Precision::Exact }
}

/// A call on unaligned views, so that what serves it serves any.
pub(crate) fn smallest_block() -> Result<FluxSingleBlock<'static>, Error> {
    let view = |shape: &[usize]| TensorView::contiguous(F16.bytes() as u64, F16, shape);
    let layer =
        |shape: [usize; 2]| Ok::<_, Error>(Layer { weight: view(&shape)?, scale: None, bias: view(&shape[..1])? });
    let (x, layers) =
        (view(&[1, 1, HEAD_SIZE])?, [layer([3 * HEAD_SIZE, HEAD_SIZE])?, layer([4 * HEAD_SIZE, HEAD_SIZE])?]);
    let prepare = ssb_prepare(x, x, None, layers, [view(&[HEAD_SIZE])?; 2]);
    Ok(flux_single_block(prepare, layer([HEAD_SIZE, 2 * HEAD_SIZE])?))
}

/// An operator and its outputs, but for scratch.
type Stage<'a> = (Box<dyn Operator + 'a>, Vec<TensorView<'a>>);

impl<'a> FluxSingleBlock<'a> {
    /// The stages, of which the last lacks `y`, and the scratch that they use in turn.
    fn stages(&self, scratch: &mut Scratch) -> Result<([Stage<'a>; 3], TensorView<'a>), Error> {
        let SsbPrepare { x, linear1, fp8_activations, modulation_dims, .. } = self.prepare;
        let is_fp8 = [linear1, self.linear2].iter().all(|layer| layer.weight.element() == E4m3);
        let prepare = SsbPrepare { quantize_mlp: fp8_activations && is_fp8, ..self.prepare };
        let wanted = prepare.outputs()?.into_iter().filter(|output| !output.is_scratch());
        let made: Vec<_> = wanted.map(|own| scratch.take(own.element, &own.shape)).collect::<Result<_, _>>()?;
        let [q, k, v] = split_heads(made[0])?;
        let attn = scratch.take(x.element(), x.shape())?;
        let by_head = attn.reshape(q.transpose(1, 2)?.shape())?.transpose(1, 2)?;
        let attend = Attention { attn_mask: self.mask()?, precision: self.precision, ..attention(q, k, v) };
        let finish = ssb_finish(x, attn, made[1], made[2], self.linear2);
        let finish = SsbFinish { mlp_scales: made.get(3).copied(), fp8_activations, modulation_dims, ..finish };
        let most = prepare.scratch_bytes()?.max(attend.scratch_bytes()?).max(finish.scratch_bytes()?);
        let stages: [Stage; 3] =
            [(Box::new(prepare), made), (Box::new(attend), vec![by_head]), (Box::new(finish), Vec::new())];
        Ok((stages, scratch.take(U8, &[most])?))
    }

    /// Checks the call, and visits its stages in turn with their outputs.
    fn each_stage(
        &self,
        outputs: &[TensorView],
        mut visit: impl FnMut(&dyn Operator, &[TensorView]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let last = [&self.linear2.tensors("linear2")[..], &[("attn_mask", self.attn_mask)]].concat();
        let mut scratch = Scratch::checked(&self.outputs()?, outputs, &[self.prepare.inputs(), last].concat())?;
        let (mut stages, shared) = self.stages(&mut scratch)?;
        stages[2].1.push(outputs[0]);
        for (operator, mut views) in stages {
            if let Some(scratch) = operator.outputs()?.pop().filter(Output::is_scratch) {
                views.push(shared.slice(0, 0..scratch.shape[0])?);
            }
            visit(&*operator, &views)?;
        }
        Ok(())
    }

    fn mask(&self) -> Result<Option<TensorView<'a>>, Error> {
        let with_heads = |mask: TensorView<'a>| match *mask.shape() {
            [batch, queries, keys] => mask.reshape(&[batch, 1, queries, keys]),
            _ => Ok(mask),
        };
        Ok(self.attn_mask.map(with_heads).transpose()?)
    }
}

impl Operator for FluxSingleBlock<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        let (x, scratch) = (self.prepare.x, Scratch::measure(|scratch| self.stages(scratch))?);
        Ok(Outputs::from_iter([Output::like("y", &x), scratch]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        self.each_stage(outputs, |stage, views| stage.launches(views, launch))
    }

    fn launches_on(&self, operators: &Operators, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        self.each_stage(outputs, |stage, views| stage.launches_on(operators, views, launch))
    }
}

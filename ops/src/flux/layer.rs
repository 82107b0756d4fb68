//! The linear layers of a block, and the operands of their products.

use crate::check::{self, ensure};
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{self, E4m3, E5m2, F32};
use warploom_runtime::TensorView;

/// `x · (scale · weight)ᵀ + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    /// `[outputs, inputs]`: e4m3, e5m2, or the type of the block's `x`.
    pub weight: TensorView<'a>,
    /// One f32.
    pub scale: Option<TensorView<'a>>,
    /// `[outputs]`, of the type of `x`.
    pub bias: TensorView<'a>,
}

impl<'a> Layer<'a> {
    /// The same layer with a scale of shape `[1]`, and its outputs and inputs. `names` are those of the three fields.
    pub(super) fn check(self, names: [&'static str; 3], element: Element) -> Result<(Self, [usize; 2]), Error> {
        let [weight, scale, bias] = names;
        check::element(weight, &self.weight, &[element, E4m3, E5m2], " for this type of `x`")?;
        let sizes = check::sizes(weight, &self.weight, ["outputs", "inputs"])?;
        like(bias, &self.bias, element, &sizes[..1])?;
        let single = |view: TensorView<'a>| {
            check::element(scale, &view, &[F32], "")?;
            ensure!(
                view.shape().iter().all(|&size| size == 1),
                scale,
                "has shape {:?}, but must be one number",
                view.shape()
            );
            Ok(view.reshape(&[1])?)
        };
        Ok((Self { scale: self.scale.map(single).transpose()?, ..self }, sizes))
    }

    pub(super) fn tensors(&self) -> impl Iterator<Item = TensorView<'a>> + Clone + use<'a> {
        [self.weight, self.bias].into_iter().chain(self.scale)
    }

    /// Room for the weight as `element`, unless it has that type.
    pub(super) fn room_as(&self, element: Element, scratch: &mut Scratch) -> Result<Option<TensorView<'a>>, Error> {
        (self.weight.element() != element).then(|| scratch.take(element, self.weight.shape())).transpose()
    }

    /// The same layer with its weight widened into `room`, if there is any.
    pub(super) fn widened(self, room: Option<TensorView<'a>>, launch: Launcher) -> Result<Self, Error> {
        let Some(weight) = room else { return Ok(self) };
        let [e4m3, e5m2] = [E4m3, E5m2].map(|element| (self.weight.element() == element).then_some(self.weight).into());
        launch(StockKernel::SsbWiden, &[e4m3, e5m2, weight.into()])?;
        Ok(Self { weight, ..self })
    }
}

/// Activations `[B, S, K]`, with a scale for each token if they are e4m3.
#[derive(Clone, Copy)]
pub(super) struct Activations<'a> {
    pub values: TensorView<'a>,
    pub scales: Option<TensorView<'a>>,
}

impl Activations<'static> {
    pub fn take(scratch: &mut Scratch, element: Element, shape: &[usize]) -> Result<Self, Error> {
        let scales = (element == E4m3).then(|| scratch.take(F32, &shape[..2])).transpose()?;
        Ok(Self { values: scratch.take(element, shape)?, scales })
    }
}

/// Refuses a view that does not have this type, which is that of `x`, and this shape.
pub(super) fn like(name: &'static str, view: &TensorView, element: Element, shape: &[usize]) -> Result<(), Error> {
    check::element(name, view, &[element], ", as `x` is")?;
    ensure!(view.shape() == shape, name, "has shape {:?}, but must have {shape:?}", view.shape());
    Ok(())
}

//! The linear layers of a block, and the operands of their products.

use crate::check::{self, Input, like};
use crate::floats::{by_type, scalar_tensor};
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{self, E4m3, E5m2, F32, I8};
use warploom_runtime::{TensorView, Value};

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
        Ok((Self { scale: self.scale.map(|view| scalar_tensor(scale, view)).transpose()?, ..self }, sizes))
    }

    pub(super) fn tensors(&self, name: &'static str) -> [Input<'a>; 3] {
        [Some(self.weight), self.scale, Some(self.bias)].map(|view| (name, view))
    }

    /// Room for the weight as `element`, unless it has that type.
    pub(super) fn room_as(&self, element: Element, scratch: &mut Scratch) -> Result<Option<TensorView<'a>>, Error> {
        (self.weight.element() != element).then(|| scratch.take(element, self.weight.shape())).transpose()
    }

    /// The same layer with its weight widened into `room`, if there is any.
    pub(super) fn widened(self, room: Option<TensorView<'a>>, launch: Launcher) -> Result<Self, Error> {
        let Some(weight) = room else { return Ok(self) };
        let batched = |view: TensorView<'a>| view.broadcast(&[1, view.shape()[0], view.shape()[1]]);
        let [e4m3, e5m2, i8] = by_type(Some(batched(self.weight)?), [E4m3, E5m2, I8]);
        launch(StockKernel::DecodeBytes, &[e4m3, e5m2, i8, Value::Nothing, Value::Nothing, batched(weight)?.into()])?;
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

//! `int8_attention`, in one step or in two.

use super::heads::{Heads, check_mask};
use super::precision::Values;
use super::quantized::{Quantized, Sizes};
use super::visibility::{MASKS, Visibility};
use crate::check::{self, ensure, inputs};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs};
use warploom_runtime::Element::{self, Bf16, F16, F32, U8};
use warploom_runtime::TensorView;

const CODES: &str = "codes";

/// [`Attention`](crate::Attention) in [`Precision::Int8`](crate::Precision::Int8), which here takes f32 too, and a mask
/// of any float type. No size may be 0.
///
/// The outputs are `o` and scratch.
#[derive(Clone, Copy, Debug)]
pub struct Int8Attention<'a> {
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    pub attn_mask: Option<TensorView<'a>>,
    pub scale: Option<f32>,
}

pub fn int8_attention<'a>(q: TensorView<'a>, k: TensorView<'a>, v: TensorView<'a>) -> Int8Attention<'a> {
    Int8Attention { q, k, v, attn_mask: None, scale: None }
}

/// The first step of [`Int8Attention`], after which `q`, `k` and `v` can be freed.
///
/// The output is `codes`, bytes that must be contiguous from a multiple of 16.
#[derive(Clone, Copy, Debug)]
pub struct PrequantizeInt8Attention<'a> {
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    pub scale: Option<f32>,
}

pub fn prequantize_int8_attention<'a>(
    q: TensorView<'a>,
    k: TensorView<'a>,
    v: TensorView<'a>,
) -> PrequantizeInt8Attention<'a> {
    PrequantizeInt8Attention { q, k, v, scale: None }
}

/// The second step of [`Int8Attention`], which gives the same bits.
///
/// The outputs are `o` and scratch.
#[derive(Clone, Copy, Debug)]
pub struct Int8AttentionFromPrequantized<'a> {
    pub codes: TensorView<'a>,
    /// The type of the tensors that were quantized.
    pub element: Element,
    /// The shapes of `q`, `k` and `v`.
    pub shapes: [[usize; 4]; 3],
    pub attn_mask: Option<TensorView<'a>>,
}

pub fn int8_attention_from_prequantized(
    codes: TensorView,
    element: Element,
    shapes: [[usize; 4]; 3],
) -> Int8AttentionFromPrequantized {
    Int8AttentionFromPrequantized { codes, element, shapes, attn_mask: None }
}

/// `attn_mask` is only checked.
fn check(inputs: [TensorView; 3], scale: Option<f32>, attn_mask: Option<TensorView>) -> Result<Heads, Error> {
    let [q, k, v] = &inputs;
    let heads = Heads::check_as(&[F16, Bf16, F32], q, k, v, scale)?;
    for (name, view) in ["q", "k", "v"].into_iter().zip(inputs) {
        ensure!(!view.is_empty(), name, "has shape {:?}, but no size may be 0", view.shape());
    }
    attn_mask.map(|mask| check_mask(mask, &MASKS, heads.sizes)).transpose()?;
    Ok(heads)
}

fn operands<'a>(scratch: &mut Scratch, sizes: Sizes) -> Result<Quantized<'a>, Error> {
    Quantized::take(scratch, sizes, Values::I8, false)
}

fn codes(sizes: Sizes) -> Result<Output, Error> {
    Ok(Output { name: CODES, ..Scratch::measure(|codes| operands(codes, sizes))? })
}

impl<'a> Int8Attention<'a> {
    fn parts(&self, scratch: &mut Scratch, sizes: Sizes) -> Result<(Quantized<'a>, Visibility<'a>), Error> {
        Ok((operands(scratch, sizes)?, Visibility::new(scratch, sizes, self.attn_mask, false)?))
    }

    fn check(&self) -> Result<(Outputs, Sizes, f32), Error> {
        let Heads { sizes, o, scale } = check([self.q, self.k, self.v], self.scale, self.attn_mask)?;
        Ok((Outputs::from_iter([o, Scratch::measure(|scratch| self.parts(scratch, sizes))?]), sizes, scale))
    }
}

impl Operator for Int8Attention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.0)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let ((wanted, sizes, scale), inputs) = (self.check()?, [self.q, self.k, self.v]);
        let mut scratch = Scratch::checked(&wanted, outputs, &inputs!(self; q, k, v, attn_mask))?;
        let (operands, visibility) = self.parts(&mut scratch, sizes)?;
        operands.quantize(inputs, scale, launch)?;
        visibility.attend(&operands, None, (outputs[0], None), launch)
    }
}

impl Operator for PrequantizeInt8Attention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(Outputs::from_iter([codes(check([self.q, self.k, self.v], self.scale, None)?.sizes)?]))
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let inputs = [self.q, self.k, self.v];
        let Heads { sizes, scale, .. } = check(inputs, self.scale, None)?;
        check::outputs_apart(&[codes(sizes)?], outputs, &inputs!(self; q, k, v))?;
        operands(&mut Scratch::within(CODES, &outputs[0])?, sizes)?.quantize(inputs, scale, launch)
    }
}

impl Int8AttentionFromPrequantized<'_> {
    fn check(&self) -> Result<(Outputs, Sizes), Error> {
        let [q, k, v] = self.shapes.map(|shape| TensorView::contiguous(0, self.element, &shape));
        let Heads { sizes, o, .. } = check([q?, k?, v?], None, self.attn_mask)?;
        check::element(CODES, &self.codes, &[U8], "")?;
        let (given, wanted) = (self.codes.shape(), codes(sizes)?.shape);
        ensure!(given == &wanted[..], CODES, "has shape {given:?}, but tensors of {:?} give {wanted:?}", self.shapes);
        let scratch = Scratch::measure(|scratch| Visibility::new(scratch, sizes, self.attn_mask, false))?;
        Ok((Outputs::from_iter([o, scratch]), sizes))
    }
}

impl Operator for Int8AttentionFromPrequantized<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.0)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (wanted, sizes) = self.check()?;
        let mut scratch = Scratch::checked(&wanted, outputs, &inputs!(self; codes, attn_mask))?;
        let operands = operands(&mut Scratch::within(CODES, &self.codes)?, sizes)?;
        Visibility::new(&mut scratch, sizes, self.attn_mask, false)?.attend(&operands, None, (outputs[0], None), launch)
    }
}

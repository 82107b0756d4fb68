//! 16-bit activations times AWQ's 4-bit weights.

use super::queue::{Arguments, Queue, count_splits_if_long, for_each_matrix, with_floats};
use super::{FLOATS, Product, check_per_column, check_shape, retyped, rows_of};
use crate::check::{self, Input, ensure, inputs};
use crate::{Error, Linear, Output, Outputs, StockKernel, linear};
use warploom_runtime::Element::{Bf16, F16, F32, I8, U8};
use warploom_runtime::TensorView;

/// The kernel takes multiples of this as groups, and 32, 64 and 128.
const LONGEST_STEP: usize = 256;
/// From this many rows of `x` on, decoding the weights once beats doing so for every tile.
const ROWS_TO_WIDEN_WEIGHTS: usize = 4096;
/// With more weights than this the tiles fill every wave, and gain nothing from the finer ones of `linear`.
const MOST_WIDENED_WEIGHTS: usize = 1 << 24;

/// `y = x · weightsᵀ + bias` for any number of rows, where a weight is `(code - 8) · scale + zero`.
///
/// The output is `y`, `[.., N]`, of the type of `wscales`.
#[derive(Clone, Copy, Debug)]
pub struct GemvAwqW4a16<'a> {
    /// `[.., K]`, of any float type. It is rounded to the type of `wscales`.
    pub x: TensorView<'a>,
    /// i8 or u8 `[N, K / 2]`: unsigned nibbles, the even column low.
    pub qweight: TensorView<'a>,
    /// f16 or bf16 `[K / group_size, N]`.
    pub wscales: TensorView<'a>,
    /// Like `wscales`.
    pub wzeros: TensorView<'a>,
    /// `[N]`, of any float type.
    pub bias: Option<TensorView<'a>>,
    /// 32, 64 (the default), 128, a multiple of 256, or `K`.
    pub group_size: usize,
}

pub fn gemv_awq_w4a16<'a>(
    x: TensorView<'a>,
    qweight: TensorView<'a>,
    wscales: TensorView<'a>,
    wzeros: TensorView<'a>,
) -> GemvAwqW4a16<'a> {
    GemvAwqW4a16 { x, qweight, wscales, wzeros, bias: None, group_size: 64 }
}

impl GemvAwqW4a16<'_> {
    /// The group as the kernel takes it, if it does.
    fn group(&self, k: usize) -> Option<usize> {
        match self.group_size {
            0 => None,
            32 | 64 | 128 => Some(self.group_size),
            size => (size == k || size.is_multiple_of(LONGEST_STEP)).then(|| size.next_multiple_of(LONGEST_STEP)),
        }
    }
}

impl Product for GemvAwqW4a16<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        let ((leading, k), size) = (rows_of(&self.x)?, self.group_size);
        let [n, _] = check::sizes("qweight", &self.qweight, ["N", "K / 2"])?;
        let element = self.wscales.element();
        check::element("x", &self.x, &FLOATS, "")?;
        check::element("qweight", &self.qweight, &[I8, U8], "")?;
        check::element("wscales", &self.wscales, &[F16, Bf16], "")?;
        check::element("wzeros", &self.wzeros, &[element], ", as `wscales` is")?;
        let sizes = "32, 64, 128, a multiple of 256, or the length of a row";
        ensure!(self.group(k).is_some(), "group_size", "is {size}, but must be {sizes}");
        ensure!(k.is_multiple_of(size) && k.is_multiple_of(2), "x", "has rows of {k}, not whole even groups of {size}");
        check_shape("qweight", &self.qweight, &[n, k / 2], "with two weights in a byte")?;
        check_shape("wscales", &self.wscales, &[k / size, n], "one for each group and row of `qweight`")?;
        check_shape("wzeros", &self.wzeros, &[k / size, n], "as `wscales` is")?;
        check_per_column("bias", self.bias, n)?;
        Ok(Outputs::from_iter([Output::new("y", element, leading.iter().copied().chain([n]))]))
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; x, qweight, wscales, wzeros, bias)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        let (y, (leading, k), n) = (&results[0], rows_of(&self.x)?, self.qweight.shape()[0]);
        let (m, types) = (leading.iter().product(), [y.element(), F32]);
        let sums = queue.sums(y, count_splits_if_long([m, n, k]), types)?;
        let converted = (self.x.element() != y.element()).then(|| queue.take(y.element(), &[m, k])).transpose()?;
        let (codes, group) = (retyped(self.qweight, U8)?, self.group(k).map(|group| group as i64));
        let (scales, zeros) = (queue.padded(self.wscales)?, queue.padded(self.wzeros)?);
        let weights = [codes.into(), scales.into(), zeros.into(), group.into()];
        let widens = m >= ROWS_TO_WIDEN_WEIGHTS
            && n.saturating_mul(k) <= MOST_WIDENED_WEIGHTS
            && self.bias.is_none_or(|bias| bias.element() == y.element());
        let widened = widens.then(|| queue.take(y.element(), &[n, k])).transpose()?;
        if let Some(widened) = widened {
            queue.launch(StockKernel::WidenAwq, &[&weights[..], &[widened.into()]].concat())?;
        }
        for_each_matrix(y, &[Some(&self.x)], |part| {
            let mut x = part(&self.x)?;
            if let Some(room) = converted {
                let rounded = room.slice(0, 0..x.shape()[0])?;
                queue.copy(x, rounded)?;
                x = rounded;
            }
            if let Some(widened) = widened {
                return queue.run(&Linear { bias: self.bias, ..linear(x, widened) }, &[part(y)?]);
            }
            let operands: Arguments = [x.into()].into_iter().chain(weights).collect();
            queue.product(StockKernel::AwqProduct, with_floats(&operands, &[self.bias]), sums, part(y)?)
        })
    }
}

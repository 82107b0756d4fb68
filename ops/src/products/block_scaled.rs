//! Products of NVFP4 and MXFP8 operands.

use super::queue::{Queue, count_splits, with_floats};
use super::{FLOATS, Product, check_per_column, check_shape, result_type, retyped};
use crate::check::{self, Input, ensure, inputs};
use crate::floats::scalar_tensor;
use crate::{Error, Linear, Output, Outputs, StockKernel, linear};
use warploom_runtime::Element::{self, Bf16, E4m3, E8m0, F16, U8};
use warploom_runtime::TensorView;

/// `y = alpha · a · bᵀ + bias` for operands as `quantize_nvfp4` gives them, summed in f32. The output is `y`, `[M, N]`.
#[derive(Clone, Copy, Debug)]
pub struct ScaledMmNvfp4<'a> {
    /// u8 `[M, K / 2]`, with `K` a multiple of 16.
    pub a: TensorView<'a>,
    /// u8 `[N, K / 2]`, with its nibbles in the same order as those of `a`.
    pub b: TensorView<'a>,
    /// One f32.
    pub tensor_scale_a: TensorView<'a>,
    pub tensor_scale_b: TensorView<'a>,
    /// e4m3 or its bytes, one for every 16 columns, in the 128×4 tiling.
    pub block_scale_a: TensorView<'a>,
    pub block_scale_b: TensorView<'a>,
    /// `[N]`, of any float type.
    pub bias: Option<TensorView<'a>>,
    /// f16, bf16 (the default) or f32.
    pub out_dtype: Option<Element>,
    /// One f32, by default the product of the tensors' scales.
    pub alpha: Option<TensorView<'a>>,
}

pub fn scaled_mm_nvfp4<'a>(
    a: TensorView<'a>,
    b: TensorView<'a>,
    tensor_scale_a: TensorView<'a>,
    tensor_scale_b: TensorView<'a>,
    block_scale_a: TensorView<'a>,
    block_scale_b: TensorView<'a>,
) -> ScaledMmNvfp4<'a> {
    let (bias, out_dtype, alpha) = Default::default();
    ScaledMmNvfp4 { a, b, tensor_scale_a, tensor_scale_b, block_scale_a, block_scale_b, bias, out_dtype, alpha }
}

/// `y = a · bᵀ + bias` for operands as `quantize_mxfp8` gives them, summed in f32. The output is `y`, `[M, N]`.
#[derive(Clone, Copy, Debug)]
pub struct ScaledMmMxfp8<'a> {
    /// e4m3 or its bytes, `[M, K]`, with `K` a multiple of 32.
    pub a: TensorView<'a>,
    /// `[N, K]`.
    pub b: TensorView<'a>,
    /// e8m0 or its bytes, one for every 32 columns, in the 128×4 tiling.
    pub block_scale_a: TensorView<'a>,
    pub block_scale_b: TensorView<'a>,
    /// `[N]`, of any float type.
    pub bias: Option<TensorView<'a>>,
    /// f16, bf16 (the default) or f32.
    pub out_dtype: Option<Element>,
}

pub fn scaled_mm_mxfp8<'a>(
    a: TensorView<'a>,
    b: TensorView<'a>,
    block_scale_a: TensorView<'a>,
    block_scale_b: TensorView<'a>,
) -> ScaledMmMxfp8<'a> {
    ScaledMmMxfp8 { a, b, block_scale_a, block_scale_b, bias: None, out_dtype: None }
}

struct Format {
    codes: &'static [Element],
    codes_in_a_byte: usize,
    scale: Element,
    block: usize,
    /// Holds every code times its scale.
    wide: Element,
    /// From this many rows of `a` on, decoding `b` once beats doing so for every tile. Only for a format with no factors.
    rows_to_widen_weights: Option<usize>,
}

const NVFP4: Format =
    Format { codes: &[U8], codes_in_a_byte: 2, scale: E4m3, block: 16, wide: F16, rows_to_widen_weights: None };
const MXFP8: Format = Format {
    codes: &[E4m3, U8],
    codes_in_a_byte: 1,
    scale: E8m0,
    block: 32,
    wide: Bf16,
    rows_to_widen_weights: Some(2048),
};

impl Product for ScaledMmNvfp4<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        self.factors()?;
        NVFP4.check(&self.operands())
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; a, b, tensor_scale_a, tensor_scale_b, block_scale_a, block_scale_b, bias, alpha)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        NVFP4.queue(&self.operands(), self.factors()?, results[0], queue)
    }
}

impl<'a> ScaledMmNvfp4<'a> {
    fn factors(&self) -> Result<[Option<TensorView<'a>>; 2], Error> {
        let a = scalar_tensor("tensor_scale_a", self.tensor_scale_a)?;
        let b = scalar_tensor("tensor_scale_b", self.tensor_scale_b)?;
        Ok(match self.alpha {
            Some(alpha) => [Some(scalar_tensor("alpha", alpha)?), None],
            None => [Some(a), Some(b)],
        })
    }

    /// All that the two formats have in common.
    fn operands(&self) -> ScaledMmMxfp8<'a> {
        let Self { a, b, block_scale_a, block_scale_b, bias, out_dtype, .. } = *self;
        ScaledMmMxfp8 { a, b, block_scale_a, block_scale_b, bias, out_dtype }
    }
}

impl Product for ScaledMmMxfp8<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        MXFP8.check(self)
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; a, b, block_scale_a, block_scale_b, bias)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        MXFP8.queue(self, [None; 2], results[0], queue)
    }
}

impl Format {
    fn check(&self, call: &ScaledMmMxfp8) -> Result<Outputs, Error> {
        let ([m, bytes], [n, _]) = (check::sizes("a", &call.a, ["M", "K"])?, check::sizes("b", &call.b, ["N", "K"])?);
        let (k, block) = (bytes * self.codes_in_a_byte, self.block);
        ensure!(k.is_multiple_of(block), "a", "has rows of {k} values, which must be a multiple of {block}; pad them");
        check_shape("b", &call.b, &[n, bytes], "with rows as long as those of `a`")?;
        for (name, codes, scales_name, scales) in
            [("a", call.a, "block_scale_a", call.block_scale_a), ("b", call.b, "block_scale_b", call.block_scale_b)]
        {
            check::element(name, &codes, self.codes, "")?;
            check::element(scales_name, &scales, &[self.scale, U8], "")?;
            let tiled = [codes.shape()[0].next_multiple_of(128), (k / block).next_multiple_of(4)];
            if scales.shape() != [tiled[0].saturating_mul(tiled[1])] {
                check_shape(scales_name, &scales, &tiled, "which is the 128×4 tiling of its operand's scales")?;
            }
        }
        check_per_column("bias", call.bias, n)?;
        Ok(Outputs::from_iter([Output::new("y", result_type(call.out_dtype)?, [m, n])]))
    }

    fn queue(
        &self,
        call: &ScaledMmMxfp8,
        [first, second]: [Option<TensorView>; 2],
        y: TensorView,
        queue: &mut Queue,
    ) -> Result<(), Error> {
        let (m, n, k) = (call.a.shape()[0], call.b.shape()[0], call.a.shape()[1] * self.codes_in_a_byte);
        let lines = |rows: usize| [rows.div_ceil(128), 8 * k.div_ceil(4 * self.block), 64];
        let a_scales = queue.reshaped(retyped(call.block_scale_a, self.scale)?, &lines(m))?;
        let b_scales = queue.reshaped(retyped(call.block_scale_b, self.scale)?, &lines(n))?;
        let (a, b) = (queue.padded(retyped(call.a, U8)?)?, queue.padded(retyped(call.b, U8)?)?);
        let sums = queue.sums(&y, count_splits([m, n, k]), FLOATS)?;
        if queue.prefers(StockKernel::NativeScaledProduct, StockKernel::ScaledProduct, &[a, a_scales, b, b_scales]) {
            let operands = [a.into(), a_scales.into(), b.into(), b_scales.into(), first.into(), second.into()];
            return queue.product(StockKernel::NativeScaledProduct, with_floats(&operands, &[call.bias]), sums, y);
        }
        let x = self.widened(a, a_scales, k, queue)?;
        let types_suit_linear = [Some(y), call.bias].iter().flatten().all(|view| view.element() == self.wide);
        if self.rows_to_widen_weights.is_some_and(|least| m >= least) && types_suit_linear {
            let weight = self.widened(b, b_scales, k, queue)?;
            return queue.run(&Linear { bias: call.bias, ..linear(x, weight) }, &[y]);
        }
        let operands = [x.into(), b.into(), b_scales.into(), first.into(), second.into()];
        queue.product(StockKernel::ScaledProduct, with_floats(&operands, &[call.bias]), sums, y)
    }

    fn widened(
        &self,
        codes: TensorView,
        scales: TensorView,
        k: usize,
        queue: &mut Queue,
    ) -> Result<TensorView<'static>, Error> {
        let values = queue.take(self.wide, &[codes.shape()[0], k])?;
        queue.launch(StockKernel::WidenScaled, &[codes.into(), scales.into(), values.into()]).map(|()| values)
    }
}

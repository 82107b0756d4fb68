//! SVDQuant: 4-bit activations and weights in groups of 64 columns, beside a low-rank branch in 16 bits.

use super::queue::{Arguments, Queue, count_splits, with_floats};
use super::{FLOATS, Product, check_shape, retyped};
use crate::check::{self, Input, ensure, inputs, refusal};
use crate::floats::by_type;
use crate::{Error, Output, Outputs, StockKernel};
use warploom_runtime::Element::{Bf16, F16, F32, I8, U8};
use warploom_runtime::{TensorView, Value};

const GROUP: usize = 64;
const GROUP_BYTES: usize = GROUP / 2;
/// The rows of a tile in the tile-packed layout.
const BAND: usize = 128;
/// The kernels take this many ranks at a step.
const RANKS: usize = 32;

/// Quantizes `x / smooth` to 4 bits, and multiplies by `lora_down`.
///
/// With the rows padded by zeros to `P`, the outputs are `q_x`, i8 `[P, K / 2]`; `ascales`, `[K / 64, P]`; and `lora_act`,
/// `[P, R]`.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeSvdquantW4a4<'a> {
    /// f16 or bf16 `[M, K]`, with `K` a multiple of 64. All other floats have its type.
    pub x: TensorView<'a>,
    /// `[K]`.
    pub smooth: TensorView<'a>,
    /// `[K, R]`.
    pub lora_down: TensorView<'a>,
    /// `P` is a multiple of this; 256 by default.
    pub pad_size: usize,
    /// Whether codes go from 0 to 15, rather than from -7 to 7.
    pub act_unsigned: bool,
    /// What `lora_down` multiplies, if not `x`.
    pub lora_x: Option<TensorView<'a>>,
}

pub fn quantize_svdquant_w4a4<'a>(
    x: TensorView<'a>,
    smooth: TensorView<'a>,
    lora_down: TensorView<'a>,
) -> QuantizeSvdquantW4a4<'a> {
    QuantizeSvdquantW4a4 { x, smooth, lora_down, pad_size: 256, act_unsigned: false, lora_x: None }
}

impl Product for QuantizeSvdquantW4a4<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        let [m, k] = check::sizes("x", &self.x, ["M", "K"])?;
        let [_, rank] = check::sizes("lora_down", &self.lora_down, ["K", "R"])?;
        let element = self.x.element();
        check::element("x", &self.x, &[F16, Bf16], "")?;
        ensure!(k.is_multiple_of(GROUP), "x", "has rows of {k}, which must be a multiple of {GROUP}");
        ensure!(rank > 0, "lora_down", "has no columns, but needs at least one");
        let others =
            [("smooth", self.smooth), ("lora_down", self.lora_down), ("lora_x", self.lora_x.unwrap_or(self.x))];
        for ((name, view), shape) in others.into_iter().zip([&[k][..], &[k, rank], &[m, k]]) {
            check::element(name, &view, &[element], ", as `x` is")?;
            check_shape(name, &view, shape, "to suit `x`")?;
        }
        let padded = m.checked_next_multiple_of(self.pad_size);
        let padded = padded.ok_or_else(|| refusal!("pad_size", "is {}, but must be a positive size", self.pad_size))?;
        Ok(Outputs::from_iter([
            Output::new("q_x", I8, [padded, k / 2]),
            Output::new("ascales", element, [k / GROUP, padded]),
            Output::new("lora_act", element, [padded, rank]),
        ]))
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; x, smooth, lora_down, lora_x)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        let (codes, scales, lora) = (retyped(results[0], U8)?, results[1], results[2]);
        // Its blocks are small, so it wants several times the instances that a product does.
        let splits = count_splits([lora.shape()[0] / 6, lora.shape()[1], self.x.shape()[1]]);
        let types = [lora.element(), F32];
        let sums = queue.sums(&lora, splits, types)?;
        let (smooth, down) = (self.smooth.reshape(&[1, self.x.shape()[1]])?, queue.padded(self.lora_down)?);
        let inputs = [self.x.into(), smooth.into(), self.lora_x.into(), down.into()];
        let arguments = inputs.into_iter().chain([self.act_unsigned.into(), codes.into(), scales.into()]).collect();
        queue.product(StockKernel::QuantizeSvdquant, arguments, sums, lora)
    }
}

/// `y = act · wgtᵀ + lora_act_in · lora_upᵀ + bias`. It is summed in f32.
///
/// The output is `y`, `[M, N]`, of the type of `lora_up`. A tensor with more axes than its natural form is tile-packed.
#[derive(Clone, Copy, Debug)]
pub struct ScaledMmSvdquantW4a4<'a> {
    /// i8 or u8 `[M, K / 2]`, the even column in the low nibble.
    pub act: TensorView<'a>,
    /// `[N, K / 2]`, or tile-packed `[N / 128, K / 64, 32, 128]`.
    pub wgt: TensorView<'a>,
    /// `[K / 64, M]`, of the type of `lora_up`.
    pub ascales: TensorView<'a>,
    /// `[K / 64, N]`, or `[N / 128, K / 64, 128]` if `wgt` is tile-packed, of the type of `lora_up`.
    pub wscales: TensorView<'a>,
    /// `[M, R]`, of the type of `lora_up` or f32.
    pub lora_act_in: TensorView<'a>,
    /// f16 or bf16 `[N, R]`, or tile-packed `[N / 128, R, 128]`.
    pub lora_up: TensorView<'a>,
    /// `[N]` or `[N / 128, 128]`, of any float type.
    pub bias: Option<TensorView<'a>>,
    pub act_unsigned: bool,
}

pub fn scaled_mm_svdquant_w4a4<'a>(
    act: TensorView<'a>,
    wgt: TensorView<'a>,
    ascales: TensorView<'a>,
    wscales: TensorView<'a>,
    lora_act_in: TensorView<'a>,
    lora_up: TensorView<'a>,
) -> ScaledMmSvdquantW4a4<'a> {
    ScaledMmSvdquantW4a4 { act, wgt, ascales, wscales, lora_act_in, lora_up, bias: None, act_unsigned: false }
}

impl ScaledMmSvdquantW4a4<'_> {
    /// Checks the weights' side, and gives N.
    fn check_weights(&self, groups: usize, rank: usize) -> Result<usize, Error> {
        let (first, suits) = (self.wgt.shape().first().copied().unwrap_or(0), "to suit the other arguments");
        let n = if self.wgt.shape().len() == 4 {
            check_shape("wgt", &self.wgt, &[first, groups, 32, 128], suits)?;
            check_shape("wscales", &self.wscales, &[first, groups, BAND], "as `wgt` is tile-packed")?;
            first * BAND
        } else {
            check_shape("wgt", &self.wgt, &[first, groups * GROUP_BYTES], "with rows as long as those of `act`")?;
            check_shape("wscales", &self.wscales, &[groups, first], "one for each group and row of `wgt`")?;
            first
        };
        let is_packed = |view: &TensorView, axes| view.shape().len() == axes && n.is_multiple_of(BAND);
        let up: &[usize] = if is_packed(&self.lora_up, 3) { &[n / BAND, rank, BAND] } else { &[n, rank] };
        check_shape("lora_up", &self.lora_up, up, suits)?;
        if let Some(bias) = &self.bias {
            let shape: &[usize] = if is_packed(bias, 2) { &[n / BAND, BAND] } else { &[n] };
            check::element("bias", bias, &FLOATS, "")?;
            check_shape("bias", bias, shape, "one for each column of the result")?;
        }
        Ok(n)
    }

    /// `wgt`, `wscales` and `lora_up` by bands of rows. The natural layout is one band.
    fn bands(&self, n: usize, queue: &mut Queue) -> Result<[TensorView<'_>; 3], Error> {
        let (codes, groups) = (retyped(self.wgt, U8)?, self.ascales.shape()[0]);
        let (codes, scales) = match *codes.shape() {
            [bands, _, _, _] => (queue.reshaped(codes, &[bands, groups, BAND, GROUP_BYTES])?, self.wscales),
            _ => {
                (codes.reshape(&[1, n, groups, GROUP_BYTES])?.transpose(1, 2)?, self.wscales.reshape(&[1, groups, n])?)
            }
        };
        let up = match *self.lora_up.shape() {
            [_, rank] => self.lora_up.reshape(&[1, n, rank])?,
            _ => self.lora_up.transpose(1, 2)?,
        };
        Ok([codes, scales, up])
    }
}

impl Product for ScaledMmSvdquantW4a4<'_> {
    fn results(&self) -> Result<Outputs, Error> {
        let [m, bytes] = check::sizes("act", &self.act, ["M", "K / 2"])?;
        let [_, rank] = check::sizes("lora_act_in", &self.lora_act_in, ["M", "R"])?;
        let (element, groups, reason) = (self.lora_up.element(), bytes / GROUP_BYTES, ", as `lora_up` is");
        check::element("act", &self.act, &[I8, U8], "")?;
        check::element("wgt", &self.wgt, &[I8, U8], "")?;
        check::element("lora_up", &self.lora_up, &[F16, Bf16], "")?;
        check::element("ascales", &self.ascales, &[element], reason)?;
        check::element("wscales", &self.wscales, &[element], reason)?;
        check::element("lora_act_in", &self.lora_act_in, &[element, F32], "")?;
        ensure!(
            bytes.is_multiple_of(GROUP_BYTES),
            "act",
            "has rows of {bytes} bytes, not whole groups of {GROUP_BYTES}"
        );
        check_shape("ascales", &self.ascales, &[groups, m], "one for each group and row of `act`")?;
        check_shape("lora_act_in", &self.lora_act_in, &[m, rank], "with a row for each of `act`")?;
        Ok(Outputs::from_iter([Output::new("y", element, [m, self.check_weights(groups, rank)?])]))
    }

    fn inputs(&self) -> impl AsRef<[Input<'_>]> {
        inputs!(self; act, wgt, ascales, wscales, lora_act_in, lora_up, bias)
    }

    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        let (y, groups, rank) = (results[0], self.ascales.shape()[0], self.lora_act_in.shape()[1]);
        let (m, n, k, types) = (y.shape()[0], y.shape()[1], groups * GROUP, [y.element(), F32]);
        let [codes, scales, lora_up] = self.bands(n, queue)?;
        let bias = self.bias.map(|bias| queue.reshaped(bias, &[n])).transpose()?;
        let sums = queue.sums(&y, count_splits([m, n, k]), types)?;
        let ranks = rank.max(1).next_multiple_of(RANKS);
        let (act, unsigned, element) = (retyped(self.act, U8)?, self.act_unsigned.into(), y.element());
        let (down, up) = (queue.take(element, &[m, ranks])?, queue.take(element, &[n, ranks])?);
        let factors = [queue.take(F32, &[m])?, queue.take(F32, &[n])?];
        let prepared = [queue.take_padded(element, [groups, n])?, factors[0], factors[1], down, up].map(Value::from);
        let row_scales = queue.take_padded(element, [groups, m])?.into();

        let (native, general) = (StockKernel::NativeSvdquantProduct, StockKernel::SvdquantProduct);
        let (kernel, activations, prepared_activations): (_, &[Value], _) =
            if queue.prefers(native, general, &[act, codes]) {
                (native, &[act.into(), row_scales, unsigned], [Value::Nothing, row_scales])
            } else {
                let x = queue.take(element, &[m, k])?.into();
                (general, &[x], [x, Value::Nothing])
            };
        let mut arguments = Arguments::from_iter([act, self.ascales, scales].map(Value::from));
        arguments.extend(by_type(Some(self.lora_act_in), types).into_iter().chain([lora_up.into(), unsigned]));
        arguments.extend(prepared_activations.into_iter().chain(prepared));
        queue.launch(StockKernel::PrepareSvdquant, &arguments)?;
        queue.product(kernel, with_floats(&[activations, &[codes.into()], &prepared].concat(), &[bias]), sums, y)
    }
}

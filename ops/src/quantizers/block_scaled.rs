//! NVFP4 and MXFP8: each run of a row has a scale, and the scales are tiled as by [`to_blocked`](crate::to_blocked).

use super::tiling::{in_logical_order, tiled_shape};
use crate::check::{self, ensure};
use crate::floats::{FLOATS, check_float, retyped, scalar_tensor};
use crate::operator::check_outputs;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use warploom_runtime::Element::{self, Bf16, E4m3, E8m0, U8};
use warploom_runtime::TensorView;

struct Format {
    /// The columns that share a scale.
    block: usize,
    codes: Element,
    codes_per_byte: usize,
    scales: Element,
}

const NVFP4: Format = Format { block: 16, codes: U8, codes_per_byte: 2, scales: E4m3 };
const MXFP8: Format = Format { block: 32, codes: E4m3, codes_per_byte: 1, scales: E8m0 };

impl Format {
    fn encoded(&self, x: &TensorView, pads: bool) -> Result<Outputs, Error> {
        check_float("x", x)?;
        let (block, sizes) = (self.block, check::sizes("x", x, ["rows", "columns"])?);
        let [rows, columns] = if pads { sizes.map(|size| size.next_multiple_of(block)) } else { sizes };
        let is_whole = columns.is_multiple_of(block);
        ensure!(is_whole, "x", "has {columns} columns, but needs a multiple of {block}; set `pad_{block}x`");
        Ok(Outputs::from_iter([
            Output::new("qx", self.codes, [rows, columns / self.codes_per_byte]),
            Output::new("block_scales", self.scales, tiled_shape([rows, columns / block])),
        ]))
    }

    fn decoded(&self, qx: &TensorView, block_scales: &TensorView, output_type: Element) -> Result<Outputs, Error> {
        check::element("qx", qx, &[self.codes], "")?;
        check::element("block_scales", block_scales, &[self.scales, U8], "")?;
        check::one_of("output_type", output_type, &FLOATS)?;
        let [rows, bytes] = check::sizes("qx", qx, ["rows", "bytes"])?;
        let (block, columns) = (self.block, bytes * self.codes_per_byte);
        ensure!(columns.is_multiple_of(block), "qx", "holds {columns} columns, but needs a multiple of {block}");
        let (given, wanted) = (block_scales.shape(), tiled_shape([rows, columns / block]));
        let fits = given == wanted || given == [wanted[0].saturating_mul(wanted[1])];
        ensure!(fits, "block_scales", "has shape {given:?}, but must be {wanted:?} for [{rows}, {columns}] values");
        Ok(Outputs::from_iter([Output::new("y", output_type, [rows, columns])]))
    }

    /// As the kernels take them. Both views have been checked.
    fn scales<'a>(&self, qx: &TensorView, block_scales: TensorView<'a>) -> Result<TensorView<'a>, Error> {
        let logical = [qx.shape()[0], qx.shape()[1] * self.codes_per_byte / self.block];
        in_logical_order("block_scales", retyped(block_scales, self.scales)?, logical)
    }
}

/// e2m1 codes, with an e4m3 scale for every 16 columns under one f32 for the tensor.
///
/// The outputs are `qx`, u8 `[M, K / 2]`, and `block_scales`, which must be contiguous.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeNvfp4<'a> {
    /// `[M, K]`: f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// One f32, usually the largest magnitude over 2688.
    pub per_tensor_scale: TensorView<'a>,
    /// Whether zeros extend both axes to multiples of 16. Without them, 16 must divide `K`.
    pub pad_16x: bool,
    /// Whether the even column is the high nibble of its byte.
    pub hi_first: bool,
}

/// Unpadded, with the high nibble first.
pub fn quantize_nvfp4<'a>(x: TensorView<'a>, per_tensor_scale: TensorView<'a>) -> QuantizeNvfp4<'a> {
    QuantizeNvfp4 { x, per_tensor_scale, pad_16x: false, hi_first: true }
}

impl Operator for QuantizeNvfp4<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        scalar_tensor("per_tensor_scale", self.per_tensor_scale)?;
        NVFP4.encoded(&self.x, self.pad_16x)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let (scale, scales) = (self.per_tensor_scale.reshape(&[1])?, NVFP4.scales(&outputs[0], outputs[1])?);
        let arguments = [self.x.into(), scale.into(), self.hi_first.into(), outputs[0].into(), scales.into()];
        Ok(launch(StockKernel::EncodeNvfp4, &arguments)?)
    }
}

/// The inverse of [`QuantizeNvfp4`]. The output is `[M, K]`, with any padding.
#[derive(Clone, Copy, Debug)]
pub struct DequantizeNvfp4<'a> {
    pub qx: TensorView<'a>,
    pub per_tensor_scale: TensorView<'a>,
    /// e4m3, or its bytes as u8.
    pub block_scales: TensorView<'a>,
    /// f16, bf16 or f32.
    pub output_type: Element,
    pub hi_first: bool,
}

/// To bf16, with the high nibble first.
pub fn dequantize_nvfp4<'a>(
    qx: TensorView<'a>,
    per_tensor_scale: TensorView<'a>,
    block_scales: TensorView<'a>,
) -> DequantizeNvfp4<'a> {
    DequantizeNvfp4 { qx, per_tensor_scale, block_scales, output_type: Bf16, hi_first: true }
}

impl Operator for DequantizeNvfp4<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        scalar_tensor("per_tensor_scale", self.per_tensor_scale)?;
        NVFP4.decoded(&self.qx, &self.block_scales, self.output_type)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let (scale, scales) = (self.per_tensor_scale.reshape(&[1])?, NVFP4.scales(&self.qx, self.block_scales)?);
        let arguments = [self.qx.into(), scale.into(), scales.into(), self.hi_first.into(), outputs[0].into()];
        Ok(launch(StockKernel::DecodeNvfp4, &arguments)?)
    }
}

/// e4m3 codes, with a power of two for every 32 columns: the least under which none of them clips.
///
/// The outputs are `qx`, e4m3 `[M, K]`, and the e8m0 `block_scales`, which must be contiguous.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeMxfp8<'a> {
    /// `[M, K]`: f16, bf16 or f32.
    pub x: TensorView<'a>,
    /// Whether zeros extend both axes to multiples of 32. Without them, 32 must divide `K`.
    pub pad_32x: bool,
}

/// Unpadded.
pub fn quantize_mxfp8(x: TensorView) -> QuantizeMxfp8 {
    QuantizeMxfp8 { x, pad_32x: false }
}

impl Operator for QuantizeMxfp8<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        MXFP8.encoded(&self.x, self.pad_32x)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let scales = MXFP8.scales(&outputs[0], outputs[1])?;
        Ok(launch(StockKernel::EncodeMxfp8, &[self.x.into(), outputs[0].into(), scales.into()])?)
    }
}

/// The inverse of [`QuantizeMxfp8`]. The output is `[M, K]`, with any padding.
#[derive(Clone, Copy, Debug)]
pub struct DequantizeMxfp8<'a> {
    pub qx: TensorView<'a>,
    /// e8m0, or its bytes as u8.
    pub block_scales: TensorView<'a>,
    /// f16, bf16 or f32.
    pub output_type: Element,
}

/// To bf16.
pub fn dequantize_mxfp8<'a>(qx: TensorView<'a>, block_scales: TensorView<'a>) -> DequantizeMxfp8<'a> {
    DequantizeMxfp8 { qx, block_scales, output_type: Bf16 }
}

impl Operator for DequantizeMxfp8<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        MXFP8.decoded(&self.qx, &self.block_scales, self.output_type)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        check_outputs(&self.outputs()?, outputs)?;
        let scales = MXFP8.scales(&self.qx, self.block_scales)?;
        Ok(launch(StockKernel::DecodeMxfp8, &[self.qx.into(), scales.into(), outputs[0].into()])?)
    }
}

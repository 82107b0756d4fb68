//! The NVFP4 and MXFP8 operands of attention: where they lie, and how they are made.

use super::quantized::{KEY_TILE, Sizes};
use crate::floats::retyped;
use crate::operator::number;
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{Bf16, F16, F32, U8};
use warploom_runtime::{TensorView, Value};

/// As in `scaled_loop.tile` and `scaled_codes.tile`.
const CHUNK: usize = 64;
const CHUNK_LINES: usize = 8;
const LINE: usize = 32;
const PIECES: usize = 16;

type Part = TensorView<'static>;

/// Numbered by the bits of a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Nvfp4 = 4,
    Mxfp8 = 8,
}

/// A 16-bit tensor as the kernels take it: its bits as f16, and whether they are those of bf16.
pub(crate) fn either_16(x: TensorView) -> Result<[Value; 2], Error> {
    Ok([retyped(x, F16)?.into(), (x.element() == Bf16).into()])
}

/// What `survey_pieces` finds in the queries, the keys or the values.
#[derive(Clone, Copy)]
pub(crate) struct Survey {
    /// f32 `[B, H, pieces, padded size]`.
    pub means: Part,
    peaks: Part,
    /// The tokens of a piece.
    pub length: usize,
}

impl Survey {
    /// Those of the queries, keys and values.
    pub fn take_all(scratch: &mut Scratch, sizes: Sizes) -> Result<[Self; 3], Error> {
        let (batch, size) = (sizes.batch, sizes.padded_size());
        let mut take = |heads, tokens: usize| -> Result<Self, Error> {
            let means = scratch.take(F32, &[batch, heads, PIECES, size])?;
            let peaks = scratch.take(F32, &[batch, heads, PIECES, size / CHUNK])?;
            Ok(Self { means, peaks, length: tokens.div_ceil(PIECES).next_multiple_of(KEY_TILE) })
        };
        Ok([take(sizes.heads, sizes.queries)?, take(sizes.key_heads, sizes.keys)?, take(sizes.key_heads, sizes.keys)?])
    }

    /// The queries get the mean of each piece, and the others each piece's share of one mean.
    pub fn fill_all(surveys: &[Self; 3], inputs: [TensorView; 3], launch: Launcher) -> Result<(), Error> {
        for (side, (survey, x)) in surveys.iter().zip(inputs).enumerate() {
            let rest = [number(survey.length), (side > 0).into(), survey.means.into(), survey.peaks.into()];
            launch(StockKernel::SurveyPieces, &[&either_16(x)?[..], &rest].concat())?;
        }
        Ok(())
    }
}

/// What is done to queries or keys before they are quantized.
#[derive(Clone, Copy)]
pub(crate) struct Centring {
    /// f32 `[B, H, bands, parts, padded size]`. The parts add up to what is subtracted.
    pub centres: Option<Part>,
    /// The slots of a band.
    pub band: usize,
    pub sign: f32,
}

impl Centring {
    /// With one centre for each head.
    pub fn on(centres: Option<Part>) -> Self {
        Self { centres, band: i32::MAX as usize, sign: 1.0 }
    }
}

pub(crate) struct ScaledOperands {
    pub format: Format,
    /// The codes, scales and units of the queries, keys and values.
    pub parts: [[Part; 3]; 3],
    slots: Sizes,
}

impl ScaledOperands {
    /// The counts of queries and keys in `slots` are multiples of 64.
    pub fn take(scratch: &mut Scratch, slots: Sizes, format: Format) -> Result<Self, Error> {
        let (batch, size, bytes) = (slots.batch, slots.padded_size(), |codes: usize| codes * format as usize / 8);
        let mut take = |heads, tokens: usize, [rows, columns]: [usize; 2]| -> Result<_, Error> {
            Ok([
                scratch.take(U8, &[batch, heads, rows, bytes(columns)])?,
                scratch.take(U8, &[batch, heads, tokens / CHUNK * (size / CHUNK) * CHUNK_LINES, LINE])?,
                scratch.take(F32, &[batch, heads])?,
            ])
        };
        // In MXFP8 the queries are followed by their remainders.
        let queries = slots.queries * if format == Format::Mxfp8 { 2 } else { 1 };
        let parts = [
            take(slots.heads, queries, [queries, size])?,
            take(slots.key_heads, slots.keys, [slots.keys, size])?,
            take(slots.key_heads, slots.keys, [size, slots.keys])?,
        ];
        Ok(Self { format, parts, slots })
    }

    /// `order(side)` says which token each slot of the queries, keys or values holds: an `Order`, and its first slot.
    pub fn quantize(
        &self,
        inputs: [TensorView; 3],
        surveys: &[Survey; 3],
        centrings: [Centring; 2],
        order: impl Fn(usize) -> [Value<'static>; 5],
        launch: Launcher,
    ) -> Result<(), Error> {
        for (side, x) in inputs.into_iter().enumerate() {
            let own = [surveys[side].peaks.into(), number(self.format as usize)];
            let mut arguments = [&either_16(x)?[..], &order(side), &own, &self.parts[side].map(Value::from)].concat();
            let kernel = match centrings.get(side) {
                Some(&Centring { centres, band, sign }) => {
                    let count = [self.slots.queries, self.slots.keys][side];
                    arguments.extend([centres.into(), number(band), sign.into(), number(count)]);
                    StockKernel::BlockScaleRows
                }
                None => StockKernel::BlockScaleColumns,
            };
            launch(kernel, &arguments)?;
        }
        Ok(())
    }

    /// What the kernels of `scaled_attention.tile` begin with.
    pub fn arguments(&self, scale: f32, o: TensorView) -> Vec<Value<'static>> {
        let operands = self.parts.into_iter().flatten().map(Value::from);
        operands.chain([scale.into(), (o.element() == Bf16).into()]).collect()
    }
}

//! The 8-bit operands of attention: where they lie, how they are made, and how a main loop takes them.

use super::precision::Values;
use crate::floats::retyped;
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use arrayvec::ArrayVec;
use warploom_runtime::Element::{Bf16, E4m3, F16, F32, I8, U8};
use warploom_runtime::{TensorView, Value};

/// The keys that share a scale.
pub(crate) const KEY_GROUP: usize = 64;
/// Keys and values are padded to a multiple of this.
pub(crate) const KEY_TILE: usize = 128;
/// `MOST_PIECES` of `codes.tile`.
pub(crate) const MOST_PIECES: usize = 16;

/// The sizes of queries, keys and values that fit one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sizes {
    pub batch: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// The head size of queries and keys.
    pub size: usize,
    pub value_size: usize,
}

impl Sizes {
    /// 64, 128 or 256.
    pub fn padded_size(&self) -> usize {
        self.size.max(self.value_size).next_power_of_two().max(64)
    }

    pub fn padded_keys(&self) -> usize {
        self.keys.next_multiple_of(KEY_TILE)
    }

    /// Into which `survey` cuts the values of a head.
    pub fn pieces(&self) -> usize {
        self.keys.div_ceil(KEY_TILE).min(MOST_PIECES)
    }

    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    pub fn any_is_zero(&self) -> bool {
        self.scores().contains(&0) || self.size == 0 || self.value_size == 0
    }
}

/// `HD` is the padded head size and `Skp` the padded count of keys.
pub(crate) struct Quantized<'a> {
    sizes: Sizes,
    /// i8 `[B, H, Sq, HD]`.
    pub q: TensorView<'a>,
    /// f32 `[B, H, Sq]`, with the softmax's scale in base 2.
    pub q_scales: TensorView<'a>,
    /// i8 `[B, Hk, Skp, HD]`.
    pub k: TensorView<'a>,
    /// f32 `[B, Hk, Skp / 64]`.
    pub k_scales: TensorView<'a>,
    /// u8 or e4m3 `[B, Hk, HD, Skp]`, unless the values stay as given.
    pub v: Option<TensorView<'a>>,
    /// f32 `[B, Hk, HD]`.
    pub v_scales: Option<TensorView<'a>>,
    /// f32 `[B, H, Sq]`: what centring the keys took from each log-sum-exp.
    offsets: Option<TensorView<'a>>,
    /// f32 `[B, Hk, HD]`, from `survey`.
    pub centres: TensorView<'a>,
    /// f32 `[B, Hk, pieces, HD]`, from `survey`.
    pub peaks: Option<TensorView<'a>>,
}

impl<'a> Quantized<'a> {
    pub fn take(scratch: &mut Scratch, sizes: Sizes, values: Values, with_lse: bool) -> Result<Self, Error> {
        let Sizes { batch, heads, key_heads, queries, .. } = sizes;
        // Attention across frames has a great many heads of a few keys, whose padding is most of what `quantize` writes.
        let keys = if sizes.keys <= KEY_GROUP { KEY_GROUP } else { sizes.padded_keys() };
        let (size, has_codes) = (sizes.padded_size(), values != Values::AsGiven);
        let (code, pieces) = (if values == Values::E4m3 { E4m3 } else { U8 }, sizes.pieces());
        Ok(Self {
            sizes,
            q: scratch.take(I8, &[batch, heads, queries, size])?,
            q_scales: scratch.take(F32, &[batch, heads, queries])?,
            k: scratch.take(I8, &[batch, key_heads, keys, size])?,
            k_scales: scratch.take(F32, &[batch, key_heads, keys / KEY_GROUP])?,
            v: has_codes.then(|| scratch.take(code, &[batch, key_heads, size, keys])).transpose()?,
            v_scales: has_codes.then(|| scratch.take(F32, &[batch, key_heads, size])).transpose()?,
            offsets: with_lse.then(|| scratch.take(F32, &[batch, heads, queries])).transpose()?,
            centres: scratch.take(F32, &[batch, key_heads, size])?,
            peaks: has_codes.then(|| scratch.take(F32, &[batch, key_heads, pieces, size])).transpose()?,
        })
    }

    /// Fills `centres` and `peaks`.
    pub fn survey(&self, k: TensorView, v: TensorView, launch: Launcher) -> Result<(), Error> {
        Ok(launch(StockKernel::Survey, &[k.into(), v.into(), self.centres.into(), self.peaks.into()])?)
    }

    /// Fills everything.
    pub fn quantize(&self, [q, k, v]: [TensorView; 3], scale: f32, launch: Launcher) -> Result<(), Error> {
        self.survey(k, v, launch)?;
        let is_fp8 = self.v.is_some_and(|codes| codes.element() == E4m3);
        let codes = self.v.map(|codes| retyped(codes, U8)).transpose()?;
        let arguments = [
            q.into(),
            k.into(),
            v.into(),
            self.centres.into(),
            self.peaks.into(),
            scale.into(),
            is_fp8.into(),
            self.q.into(),
            self.q_scales.into(),
            self.k.into(),
            self.k_scales.into(),
            codes.into(),
            self.v_scales.into(),
            self.offsets.into(),
        ];
        Ok(launch(StockKernel::Quantize, &arguments)?)
    }

    /// Launches a kernel of `int8_attention.tile`, whose own arguments are `rest`. `v` is for values that stay as given.
    pub fn attend(
        &self,
        kernel: StockKernel,
        v: Option<TensorView>,
        (o, lse): (TensorView, Option<TensorView>),
        rest: &[Value],
        launch: Launcher,
    ) -> Result<(), Error> {
        let (narrow, wide) = if o.element() == F32 { (None, Some(o)) } else { (Some(retyped(o, F16)?), None) };
        let common = [
            self.q.into(),
            self.q_scales.into(),
            self.k.slice(2, 0..self.sizes.keys)?.into(),
            self.k_scales.into(),
            self.v.or(v).into(),
            self.v_scales.into(),
            self.offsets.into(),
            (o.element() == Bf16).into(),
            narrow.into(),
            wide.into(),
            lse.into(),
        ];
        let arguments: ArrayVec<Value, 32> = common.into_iter().chain(rest.iter().copied()).collect();
        Ok(launch(kernel, &arguments)?)
    }
}

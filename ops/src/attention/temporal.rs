//! A bias against keys that are far in time, and dense 8-bit attention with it.

use super::heads::Heads;
use super::precision::Values;
use super::quantized::{Quantized, Sizes};
use crate::check::{self, ensure, inputs};
use crate::operator::number;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Outputs, StockKernel};
use warploom_runtime::{Element, TensorView, Value};

const HEAD_SIZE: usize = 128;
const TOKEN_LIMIT: usize = 1 << 24;

/// A sequence holds a source video and, later, a target video of as many frames. The score of a target query in frame `f`
/// and a source key in frame `g` is lowered by `min(strength · δ², cap)`, where
/// `δ = max(|frame_times[f] - frame_times[g]| - window, 0) / falloff`.
#[derive(Clone, Copy, Debug)]
pub struct TemporalPolicy<'a> {
    pub source_start: usize,
    pub source_stop: usize,
    pub target_start: usize,
    pub target_stop: usize,
    pub source_frame_rows: usize,
    pub target_frame_rows: usize,
    /// f32 `[frames]`, on the device. They must be finite, which the host cannot check.
    pub frame_times: TensorView<'a>,
    pub strength: f32,
    pub window: f32,
    pub falloff: f32,
    pub cap: f32,
}

impl<'a> TemporalPolicy<'a> {
    /// From its fields in their order: `bounds` are those before `frame_times`, and `penalty` those after it.
    pub fn from_fields(frame_times: TensorView<'a>, bounds: [usize; 6], penalty: [f32; 4]) -> Self {
        let [source_start, source_stop, target_start, target_stop, source_frame_rows, target_frame_rows] = bounds;
        let [strength, window, falloff, cap] = penalty;
        Self {
            source_start,
            source_stop,
            target_start,
            target_stop,
            source_frame_rows,
            target_frame_rows,
            frame_times,
            strength,
            window,
            falloff,
            cap,
        }
    }

    /// Checks all that does not depend on the sequence. It reads no memory.
    pub fn check(&self) -> Result<(), Error> {
        check::element("frame_times", &self.frame_times, &[Element::F32], "")?;
        let [frames] = check::sizes("frame_times", &self.frame_times, ["frames"])?;
        ensure!(frames > 0, "frame_times", "is empty, but there must be a frame");
        let Self { source_start, source_stop, target_start, target_stop, source_frame_rows, target_frame_rows, .. } =
            *self;
        for (rows_name, rows, stop_name, start, stop) in [
            ("source_frame_rows", source_frame_rows, "source_stop", source_start, source_stop),
            ("target_frame_rows", target_frame_rows, "target_stop", target_start, target_stop),
        ] {
            ensure!(rows > 0, rows_name, "is 0, but must be positive");
            let end = rows.saturating_mul(frames).saturating_add(start);
            ensure!(stop == end, stop_name, "is {stop}, but {frames} frames of {rows} rows from {start} end at {end}");
        }
        ensure!(source_stop <= target_start, "target_start", "is {target_start}, but the source ends at {source_stop}");
        ensure!(target_stop < TOKEN_LIMIT, "target_stop", "is {target_stop}, but must be below {TOKEN_LIMIT}");
        let Self { strength, window, falloff, cap, .. } = *self;
        for (name, value) in [("strength", strength), ("window", window), ("cap", cap)] {
            ensure!(value.is_finite() && value >= 0.0, name, "is {value}, but must be finite and not negative");
        }
        ensure!(falloff.is_finite() && falloff > 0.0, "falloff", "is {falloff}, but must be finite and positive");
        Ok(())
    }

    /// Checks it for a sequence of `tokens`, and gives the arguments of a kernel: `times`, `source_start`, `source_rows`,
    /// `target_start`, `target_rows`, `strength`, `window`, `falloff` and `cap`.
    pub(crate) fn arguments(&self, tokens: usize) -> Result<[Value<'a>; 9], Error> {
        self.check()?;
        let stop = self.target_stop;
        ensure!(stop <= tokens, "target_stop", "is {stop}, but there are only {tokens} tokens");
        let [source, source_rows, target, target_rows] =
            [self.source_start, self.source_frame_rows, self.target_start, self.target_frame_rows].map(number);
        let [strength, window, falloff, cap] = [self.strength, self.window, self.falloff, self.cap].map(Value::from);
        Ok([self.frame_times.into(), source, source_rows, target, target_rows, strength, window, falloff, cap])
    }
}

/// [`Int8Attention`](crate::Int8Attention) with the bias of a policy, which is never stored.
///
/// The outputs are `o` and scratch.
#[derive(Clone, Copy, Debug)]
pub struct TemporalInt8Attention<'a> {
    /// `[B, H, tokens, 128]`, f16 or bf16, as `k` and `v` are.
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    pub policy: TemporalPolicy<'a>,
    pub scale: Option<f32>,
}

pub fn temporal_int8_attention<'a>(
    q: TensorView<'a>,
    k: TensorView<'a>,
    v: TensorView<'a>,
    policy: TemporalPolicy<'a>,
) -> TemporalInt8Attention<'a> {
    TemporalInt8Attention { q, k, v, policy, scale: None }
}

impl<'a> TemporalInt8Attention<'a> {
    fn check(&self) -> Result<(Outputs, Sizes, f32, [Value<'a>; 9]), Error> {
        let Heads { sizes, o, scale } = Heads::check(&self.q, &self.k, &self.v, self.scale)?;
        ensure!(sizes.size == HEAD_SIZE, "q", "has head size {}, but must have {HEAD_SIZE}", sizes.size);
        check::equal_shapes(&self.q, &self.k, &self.v)?;
        let policy = self.policy.arguments(sizes.keys)?;
        let scratch = Scratch::measure(|scratch| Quantized::take(scratch, sizes, Values::I8, false))?;
        Ok((Outputs::from_iter([o, scratch]), sizes, scale, policy))
    }
}

impl Operator for TemporalInt8Attention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.0)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (wanted, sizes, scale, policy) = self.check()?;
        let inputs = [&inputs!(self; q, k, v)[..], &inputs!(self.policy; frame_times)].concat();
        let mut scratch = Scratch::checked(&wanted, outputs, &inputs)?;
        if sizes.any_is_zero() {
            return Ok(());
        }
        let operands = Quantized::take(&mut scratch, sizes, Values::I8, false)?;
        operands.quantize([self.q, self.k, self.v], scale, launch)?;
        operands.attend(StockKernel::Int8TemporalAttention, None, (outputs[0], None), &policy, launch)
    }
}

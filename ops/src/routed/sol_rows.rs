//! Sol attention where each query has its own estimate of the blocks left out.

use super::router::{BLOCK, Forced, Router, Rule, Tail, WIDTH};
use super::sol::heads_first;
use crate::attention::precision::Values;
use crate::check::{self, refusal};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs, SolAttention, StockKernel, sol_attn};
use arrayvec::ArrayVec;
use std::{ops::Range, str::FromStr};
use warploom_runtime::{TensorView, Value};

const KV_SPLITS: [usize; 3] = [1, 2, 4];

/// Where the deviation of a row of pooled scores comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThresholdType {
    /// The variance of each channel of the mean keys, as if channels were independent.
    Diag,
    /// The scores themselves.
    Exact,
}

impl FromStr for ThresholdType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        check::choice("thresh_type", name, [("diag", Self::Diag), ("exact", Self::Exact)])
    }
}

/// As [`SolAttention`], but each query weighs a block that is left out by its own score with the block's mean key.
///
/// The outputs are `o`, like `q`; `block_indices` and `block_counts` if they are asked for; and scratch.
#[derive(Clone, Copy, Debug)]
pub struct SolAttentionRows<'a> {
    /// `[B, T, H, 128]`, f16 or bf16, as `k` and `v` are.
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    pub scale: Option<f32>,
    pub tau: f32,
    pub thresh_type: ThresholdType,
    /// Score the kept blocks in 8 bits.
    pub int8_qk: bool,
    /// Weigh their values in 8 bits too. It needs `int8_qk`.
    pub int8_pv: bool,
    pub sink_blocks: (usize, usize),
    pub sink_q: (usize, usize),
    /// Every query sees the blocks that overlap this many keys from `sink_start` on.
    pub sink_tokens: usize,
    /// By default `sink_tokens` are the last ones.
    pub sink_start: Option<usize>,
    /// 1, 2 or 4. It has no effect.
    pub kv_splits: usize,
    pub return_route: bool,
}

/// Row-tail Sol attention in 16 bits, with a threshold of one deviation.
pub fn sol_attn_rows<'a>(q: TensorView<'a>, k: TensorView<'a>, v: TensorView<'a>) -> SolAttentionRows<'a> {
    SolAttentionRows {
        q,
        k,
        v,
        scale: None,
        tau: 1.0,
        thresh_type: ThresholdType::Diag,
        int8_qk: false,
        int8_pv: false,
        sink_blocks: (0, 0),
        sink_q: (0, 0),
        sink_tokens: 0,
        sink_start: None,
        kv_splits: 1,
        return_route: false,
    }
}

impl<'a> SolAttentionRows<'a> {
    fn check(&self) -> Result<(Router<'a>, Outputs), Error> {
        let Self { q, k, v, scale, tau, sink_blocks, sink_q, kv_splits, return_route, .. } = *self;
        check::equal_shapes(&q, &k, &v)?;
        let shared = SolAttention { scale, tau, sink_blocks, sink_q, return_route, ..sol_attn(q, k, v) }.router()?;
        check::one_of("kv_splits", kv_splits, &KV_SPLITS)?;
        let values = match (self.int8_qk, self.int8_pv) {
            (false, false) => None,
            (true, false) => Some(Values::AsGiven),
            (true, true) => Some(Values::I8),
            (false, true) => return Err(refusal!("int8_pv", "needs `int8_qk`; set both or neither")),
        };
        let rule = Rule::Threshold { tau, is_exact: self.thresh_type == ThresholdType::Exact };
        let forced = Forced { extra: self.sink_token_blocks(), ..shared.forced };
        let router = Router { rule, forced, values, tail: Tail::ByRow, ..shared };
        let scratch = Scratch::measure(|scratch| router.take(scratch, &[]))?;
        let outputs = router.outputs([Output::like("o", &q)], scratch);
        Ok((router, outputs))
    }

    fn sink_token_blocks(&self) -> Range<usize> {
        let tokens = self.q.shape()[1];
        let start = self.sink_start.unwrap_or(tokens.saturating_sub(self.sink_tokens));
        let end = start.saturating_add(self.sink_tokens).min(tokens);
        if start < end { start / BLOCK..end.div_ceil(BLOCK) } else { 0..0 }
    }
}

impl Operator for SolAttentionRows<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.1)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (router, wanted) = self.check()?;
        let parts = router.take(&mut Scratch::checked(&wanted, outputs, &router.inputs())?, outputs)?;
        if outputs[0].is_empty() {
            return Ok(());
        }
        router.launch(&parts, launch)?;
        let codes = (parts.operands)
            .map(|own| [Some(own.q), Some(own.q_scales), Some(own.k), Some(own.k_scales), own.v, own.v_scales]);
        let [batch, heads, _, blocks] = router.map_shape();
        let centred = parts.centred.reshape(&[batch, heads, blocks, 2, WIDTH])?;
        let arguments: ArrayVec<Value, 17> = ([router.q, router.k, router.v].map(Value::from).into_iter())
            .chain(codes.unwrap_or_default().map(Value::from))
            .chain([parts.centre.into(), centred.into(), parts.v_means.into(), parts.left_out.into()])
            .chain([
                parts.indices.into(),
                parts.counts.into(),
                router.scale.into(),
                heads_first("o", outputs[0])?.into(),
            ])
            .collect();
        Ok(launch(StockKernel::SolRowTail, &arguments)?)
    }
}

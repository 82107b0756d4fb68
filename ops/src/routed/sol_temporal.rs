//! Sol attention under a temporal policy.

use super::router::BLOCK;
use super::sol::BlockTail;
use crate::check::{self, ensure};
use crate::{Error, Launcher, Operator, Outputs, SolAttention, TemporalPolicy, sol_attn};
use warploom_runtime::TensorView;

const MOST_TAU: f32 = 4.0;

/// [`SolAttention`] with the policy's bias. Every block before the target video is a sink, so all biased keys are kept.
///
/// The outputs are `o`, like `q`; `block_indices` and `block_counts` if they are asked for; and scratch.
#[derive(Clone, Copy, Debug)]
pub struct TemporalSolAttention<'a> {
    /// `[B, H, T, 128]`, f16 or bf16, as `k` and `v` are.
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    pub policy: TemporalPolicy<'a>,
    /// From 0 to 4.
    pub tau: f32,
    /// It has no effect.
    pub token_aug: usize,
    /// Query blocks that see every key. The range must lie within the queries.
    pub sink_q: (usize, usize),
    pub return_route: bool,
}

/// Sol attention under a temporal policy, with a threshold of 1.3 deviations.
pub fn temporal_sol_attn<'a>(
    q: TensorView<'a>,
    k: TensorView<'a>,
    v: TensorView<'a>,
    policy: TemporalPolicy<'a>,
) -> TemporalSolAttention<'a> {
    TemporalSolAttention { q, k, v, policy, tau: 1.3, token_aug: 256, sink_q: (0, 0), return_route: false }
}

impl<'a> TemporalSolAttention<'a> {
    fn check(&self) -> Result<BlockTail<'a>, Error> {
        let Self { q, k, v, policy, tau, token_aug, sink_q, return_route } = *self;
        let [_, _, tokens, _] = check::sizes("q", &q, ["batch", "heads", "tokens", "head size"])?;
        check::equal_shapes(&q, &k, &v)?;
        let arguments = policy.arguments(tokens)?;
        ensure!((0.0..=MOST_TAU).contains(&tau), "tau", "is {tau}, but must be from 0 to {MOST_TAU}");
        let blocks = tokens.div_ceil(BLOCK);
        ensure!(sink_q.1 <= blocks, "sink_q", "is {sink_q:?}, but there are only {blocks} blocks of queries");
        let plain = sol_attn(q.transpose(1, 2)?, k.transpose(1, 2)?, v.transpose(1, 2)?);
        let sink_blocks = (0, policy.target_start.div_ceil(BLOCK));
        let router = SolAttention { tau, token_aug, sink_blocks, sink_q, return_route, ..plain }.router()?;
        Ok(BlockTail { router, key_bias: None, gate: None, policy: Some((arguments, policy.frame_times)) })
    }
}

impl Operator for TemporalSolAttention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        self.check()?.outputs(&self.q)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let call = self.check()?;
        let scratch = call.scratch(&self.q, outputs)?;
        call.launch(outputs[0], outputs, scratch, launch)
    }
}

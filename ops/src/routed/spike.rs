//! Spike attention: each block of queries sees a capped share of the key blocks, those most like it.

use super::router::{self, BLOCK, Forced, Routed, Router, Rule, Tail};
use crate::attention::heads::Heads;
use crate::attention::precision::Values;
use crate::check::{self, ensure};
use crate::scratch::Scratch;
use crate::{
    BlockSparseAttention, Error, Launcher, Operator, Output, Outputs, Precision, StockKernel, block_sparse_attention,
};
use warploom_runtime::{Element, TensorView};

const HEAD_SIZES: [usize; 2] = [64, 128];

/// Each block of 64 queries sees itself, and the blocks whose mean keys score highest with its mean query.
///
/// The outputs are `o`, like `q`; `stats`, `block_indices` and `block_counts`, where asked for; and scratch.
#[derive(Clone, Copy, Debug)]
pub struct SpikeAttention<'a> {
    /// `[B, H, T, D]`, f16 or bf16, as `k` and `v` are. `D` is 64 or 128.
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    /// From 0 to 1: how far from a row's lowest score to its highest a block must be.
    pub tau: f32,
    /// Above 0 and up to 1: the share of the blocks that a row keeps at most, sinks apart.
    pub event_cap_pct: f64,
    /// Every query sees the blocks that overlap this many keys at the front.
    pub sink_tokens: usize,
    /// `Exact` or `Int8`.
    pub precision: Precision,
    /// `1 / √D` by default.
    pub scale: Option<f32>,
    /// Also write `stats`, f32 `[2]`: the percentages of the pairs of blocks that were kept, and that were not.
    pub return_stats: bool,
    /// Also write the lists, as [`BlockSparseAttention`] takes them: ascending, then -1.
    pub return_route: bool,
}

/// Exact attention to at most 35% of the blocks.
pub fn spike_attention<'a>(q: TensorView<'a>, k: TensorView<'a>, v: TensorView<'a>) -> SpikeAttention<'a> {
    SpikeAttention {
        q,
        k,
        v,
        tau: 0.05,
        event_cap_pct: 0.35,
        sink_tokens: 0,
        precision: Precision::Exact,
        scale: None,
        return_stats: false,
        return_route: false,
    }
}

impl<'a> SpikeAttention<'a> {
    fn check(&self) -> Result<(Router<'a>, Outputs), Error> {
        let Self { q, k, v, tau, event_cap_pct: cap, precision, .. } = *self;
        let Heads { sizes, o, scale } = Heads::check(&q, &k, &v, self.scale)?;
        check::equal_shapes(&q, &k, &v)?;
        router::check_heads(sizes, &HEAD_SIZES)?;
        ensure!((0.0..=1.0).contains(&tau), "tau", "is {tau}, but must be from 0 to 1");
        ensure!(cap > 0.0 && cap <= 1.0, "event_cap_pct", "is {cap}, but must be a fraction above 0 and up to 1");
        let is_supported = matches!(precision, Precision::Exact | Precision::Int8);
        ensure!(is_supported, "precision", "is {:?}, but must be exact or int8", precision.name());
        let most = (cap * sizes.keys.div_ceil(BLOCK) as f64 + 0.5) as usize;
        let router = Router {
            q,
            k,
            v,
            sizes,
            scale,
            block_len: None,
            rule: Rule::Capped { tau, rank: most.saturating_sub(1) },
            forced: Forced { band: 0..1, extra: 0..self.sink_tokens.div_ceil(BLOCK), ..Forced::default() },
            values: (precision == Precision::Int8).then_some(Values::I8),
            tail: Tail::Dropped,
            has_coarse: false,
            returns_route: self.return_route,
        };
        let stats = self.return_stats.then(|| Output::new("stats", Element::F32, [2]));
        let outputs =
            router.outputs([o].into_iter().chain(stats), Scratch::measure(|scratch| router.take(scratch, &[]))?);
        Ok((router, outputs))
    }

    fn attend(&self, parts: &Routed, o: TensorView, launch: Launcher) -> Result<(), Error> {
        let Some(operands) = &parts.operands else {
            let exact = block_sparse_attention(self.q, self.k, self.v, parts.indices, parts.counts);
            return BlockSparseAttention { scale: self.scale, ..exact }.launches(&[o], launch);
        };
        let rest = [parts.indices.into(), parts.counts.into(), (BLOCK as u32).into(), (BLOCK as u32).into()];
        operands.attend(StockKernel::Int8BlockSparseAttention, None, (o, None), &rest, launch)
    }
}

impl Operator for SpikeAttention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Ok(self.check()?.1)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (router, wanted) = self.check()?;
        let parts = router.take(&mut Scratch::checked(&wanted, outputs, &router.inputs())?, outputs)?;
        if !outputs[0].is_empty() {
            router.launch(&parts, launch)?;
            self.attend(&parts, outputs[0], launch)?;
        }
        if self.return_stats {
            launch(StockKernel::KeptShare, &[parts.counts.into(), outputs[1].into()])?;
        }
        Ok(())
    }
}

//! Sol attention: the blocks with high pooled scores are attended exactly, and their pooled tokens stand for the rest.

use super::router::{self, BLOCK, Forced, Routed, Router, Rule, Tail};
use crate::attention::heads::Heads;
use crate::attention::precision::Values;
use crate::attention::visibility::MASKS;
use crate::check::{self, ensure};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs, StockKernel};
use arrayvec::ArrayVec;
use warploom_runtime::{Element, TensorView, Value};

const HEAD_SIZE: usize = 128;
const TOKEN_AUGS: [usize; 5] = [0, 64, 128, 192, 256];

/// Sol attention in 8 bits, where the queries of a block share one estimate of the blocks left out. Blocks are 64
/// consecutive tokens, and ranges of them are half-open and may run past the end.
///
/// The outputs are `o`, like `q`; `block_indices` and `block_counts` if they are asked for; and scratch.
#[derive(Clone, Copy, Debug)]
pub struct SolAttention<'a> {
    /// `[B, T, H, 128]`, f16 or bf16.
    pub q: TensorView<'a>,
    /// `[B, Tk, H, 128]`, with `Tk >= T`.
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    /// A block is kept if its score is this many deviations above the mean.
    pub tau: f32,
    /// `1 / √128` by default.
    pub scale: Option<f32>,
    /// Key blocks that every query sees.
    pub sink_blocks: (usize, usize),
    /// Query blocks that see every key.
    pub sink_q: (usize, usize),
    /// `[Tk]`, `[B, Tk]` or `[B, 1, 1, Tk]`, where `B` may be 1. A float is added to the scores of kept keys, and a
    /// bool is true where one is visible. Routing and the tail ignore it, so list biased blocks in `sink_blocks`.
    pub key_bias: Option<TensorView<'a>>,
    /// Above 0, this share of the blocks outside `sink_blocks` is kept in place of those over the threshold.
    pub topk_ratio: f64,
    /// Whether the blocks left out count through their means.
    pub tail: bool,
    /// i32 `[blocks]`: how many tokens at the front of each block are live. The rows of dead queries hold anything.
    pub block_len: Option<TensorView<'a>>,
    /// Like `q`. It multiplies the attention of the block means, which is then added to the result.
    pub coarse_gate: Option<TensorView<'a>>,
    /// 0, 64, 128, 192 or 256. It has no effect.
    pub token_aug: usize,
    /// The place of the first query among the keys.
    pub q_offset: usize,
    /// Also write the lists, as [`BlockSparseAttention`](crate::BlockSparseAttention) takes them: ascending, then -1.
    pub return_route: bool,
}

/// Sol attention with a threshold of one deviation.
pub fn sol_attn<'a>(q: TensorView<'a>, k: TensorView<'a>, v: TensorView<'a>) -> SolAttention<'a> {
    SolAttention {
        q,
        k,
        v,
        tau: 1.0,
        scale: None,
        sink_blocks: (0, 0),
        sink_q: (0, 0),
        key_bias: None,
        topk_ratio: 0.0,
        tail: true,
        block_len: None,
        coarse_gate: None,
        token_aug: 0,
        q_offset: 0,
        return_route: false,
    }
}

impl<'a> SolAttention<'a> {
    /// The router of the block-tail form.
    pub(crate) fn router(&self) -> Result<Router<'a>, Error> {
        let (q, k, v) = (heads_first("q", self.q)?, heads_first("k", self.k)?, heads_first("v", self.v)?);
        let Heads { sizes, scale, .. } = Heads::check(&q, &k, &v, self.scale)?;
        router::check_heads(sizes, &[HEAD_SIZE])?;
        let (queries, keys) = (sizes.queries, sizes.keys);
        let Self { tau, token_aug, q_offset, block_len, .. } = *self;
        ensure!(keys >= queries, "k", "has {keys} tokens, but must have at least the {queries} of `q`");
        let spare = keys - queries;
        ensure!(q_offset <= spare, "q_offset", "is {q_offset}, but `k` has only {spare} tokens more than `q`");
        ensure!(tau.is_finite(), "tau", "is {tau}, but must be finite");
        check::one_of("token_aug", token_aug, &TOKEN_AUGS)?;
        let blocks = keys.div_ceil(BLOCK);
        for (name, view, element, shape) in [
            ("block_len", block_len, Element::I32, &[blocks][..]),
            ("coarse_gate", self.coarse_gate, q.element(), self.q.shape()),
        ] {
            let Some(view) = view else { continue };
            ensure!(spare == 0, name, "needs as many keys as queries, but there are {keys} and {queries}");
            check::element(name, &view, &[element], "")?;
            ensure!(view.shape() == shape, name, "has shape {:?}, but must have {shape:?}", view.shape());
        }
        let forced = Forced {
            band: (q_offset / BLOCK) as i32 - 1..q_offset.div_ceil(BLOCK) as i32 + 2,
            sinks: router::range("sink_blocks", self.sink_blocks)?,
            dense: router::range("sink_q", self.sink_q)?,
            ..Forced::default()
        };
        Ok(Router {
            q,
            k,
            v,
            sizes,
            scale,
            block_len,
            rule: self.rule(blocks - (forced.sinks.end.min(blocks) - forced.sinks.start.min(blocks)))?,
            forced,
            values: Some(Values::I8),
            tail: if self.tail { Tail::ByBlock } else { Tail::Dropped },
            has_coarse: self.coarse_gate.is_some(),
            returns_route: self.return_route,
        })
    }

    fn rule(&self, ranked_blocks: usize) -> Result<Rule, Error> {
        let ratio = self.topk_ratio;
        ensure!(
            (0.0..1.0).contains(&ratio),
            "topk_ratio",
            "is {ratio}, but must be below 1 and above 0, or 0 for `tau`"
        );
        if ratio == 0.0 {
            return Ok(Rule::Threshold { tau: self.tau, is_exact: false });
        }
        let share = (ratio * ranked_blocks as f64).round_ties_even() as usize;
        Ok(Rule::Best { rank: share.max(1).min(ranked_blocks.saturating_sub(1)) })
    }

    fn check(&self) -> Result<BlockTail<'a>, Error> {
        let router = self.router()?;
        let key_bias = self.key_bias.map(|bias| by_batch(bias, self.k.shape()[0], self.k.shape()[1])).transpose()?;
        let gate = self.coarse_gate.map(|gate| heads_first("coarse_gate", gate)).transpose()?;
        Ok(BlockTail { router, key_bias, gate, policy: None })
    }
}

impl Operator for SolAttention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        self.check()?.outputs(&self.q)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let call = self.check()?;
        let scratch = call.scratch(&self.q, outputs)?;
        call.launch(heads_first("o", outputs[0])?, outputs, scratch, launch)
    }
}

/// `[B, T, H, D]` as `[B, H, T, D]`.
pub(crate) fn heads_first<'a>(name: &'static str, view: TensorView<'a>) -> Result<TensorView<'a>, Error> {
    check::sizes(name, &view, ["batch", "tokens", "heads", "head size"])?;
    Ok(view.transpose(1, 2)?)
}

/// A key bias as `[batch, keys]`.
fn by_batch(bias: TensorView, batch: usize, keys: usize) -> Result<TensorView, Error> {
    check::element("key_bias", &bias, &MASKS, "")?;
    let (shape, strides) = (bias.shape(), bias.strides());
    let batch_stride = match *shape {
        [length] | [1, length] | [1, 1, 1, length] if length == keys => Some(0),
        [rows, length] | [rows, 1, 1, length] if [rows, length] == [batch, keys] => Some(strides[0]),
        _ => None,
    };
    let refuse = || {
        check::refusal!(
            "key_bias",
            "has shape {shape:?}, but must have [{keys}], [B, {keys}] or [B, 1, 1, {keys}], where B is {batch} or 1"
        )
    };
    let strides = [batch_stride.ok_or_else(refuse)?, strides[strides.len() - 1]];
    Ok(TensorView::from_raw(bias.address(), bias.element(), &[batch, keys], &strides)?)
}

/// A checked call of the block-tail form.
pub(crate) struct BlockTail<'a> {
    pub router: Router<'a>,
    /// `[B, Tk]`.
    pub key_bias: Option<TensorView<'a>>,
    /// `[B, H, T, D]`.
    pub gate: Option<TensorView<'a>>,
    /// The arguments of a temporal policy, and its frame times.
    pub policy: Option<([Value<'a>; 9], TensorView<'a>)>,
}

impl BlockTail<'_> {
    /// `o` takes the type and shape of `q` as the caller gave it.
    pub fn outputs(&self, q: &TensorView) -> Result<Outputs, Error> {
        let scratch = Scratch::measure(|scratch| self.take(scratch, &[]))?;
        Ok(self.router.outputs([Output::like("o", q)], scratch))
    }

    /// The router's parts, and what is added to each key's logits.
    fn take<'a>(
        &self,
        scratch: &mut Scratch,
        outputs: &[TensorView<'a>],
    ) -> Result<(Routed<'a>, Option<TensorView<'a>>), Error> {
        let (sizes, is_biased) = (self.router.sizes, self.key_bias.or(self.router.block_len).is_some());
        let logits = is_biased.then(|| scratch.take(Element::F32, &[sizes.batch, sizes.keys])).transpose()?;
        Ok((self.router.take(scratch, outputs)?, logits))
    }

    /// Checks `outputs`, and gives the scratch among them.
    pub fn scratch(&self, q: &TensorView, outputs: &[TensorView]) -> Result<Scratch, Error> {
        let times = self.policy.map(|(_, times)| times);
        let others = [("key_bias", self.key_bias), ("coarse_gate", self.gate), ("frame_times", times)];
        let inputs: ArrayVec<_, 7> = self.router.inputs().into_iter().chain(others).collect();
        Scratch::checked(&self.outputs(q)?, outputs, &inputs)
    }

    /// `o` is the first of `outputs`, as `[B, H, T, D]`.
    pub fn launch(
        &self,
        o: TensorView,
        outputs: &[TensorView],
        mut scratch: Scratch,
        launch: Launcher,
    ) -> Result<(), Error> {
        let (parts, logits) = self.take(&mut scratch, outputs)?;
        if o.is_empty() {
            return Ok(());
        }
        self.router.launch(&parts, launch)?;
        if logits.is_some() {
            launch(StockKernel::KeyLogits, &[self.key_bias, self.router.block_len, logits].map(Value::from))?;
        }
        let rest: ArrayVec<Value, 14> = ([parts.indices, parts.counts].map(Value::from).into_iter())
            .chain([parts.tail_means, parts.tail_levels, logits].map(Value::from))
            .chain(self.policy.map_or([Value::Nothing; 9], |(arguments, _)| arguments))
            .collect();
        let operands = parts.operands.expect("the block-tail form quantizes");
        operands.attend(StockKernel::SolBlockTail, None, (o, None), &rest, launch)?;
        if self.gate.is_some() {
            launch(StockKernel::AddCoarse, &[self.gate.into(), parts.coarse.into(), o.into()])?;
        }
        Ok(())
    }
}

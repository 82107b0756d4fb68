//! The launches that Sol and spike attention share: pooling, quantizing, scoring, and listing the blocks to keep.

use crate::attention::precision::Values;
use crate::attention::quantized::{Quantized, Sizes};
use crate::check::{self, Input, ensure, inputs};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Output, Outputs, StockKernel};
use arrayvec::ArrayVec;
use std::ops::Range;
use warploom_runtime::Element::{self, F32, I32, U8};
use warploom_runtime::{TensorView, Value};

/// The tokens in a block of queries or keys.
pub(crate) const BLOCK: usize = 64;
/// The channels of a pooled row.
pub(super) const WIDTH: usize = 128;
/// Rows of block maps are padded to whole vectors of any type.
const MAP_ALIGNMENT: usize = 16;
/// `SHORT` of `routing.tile`.
const SHORT_ROW: usize = 128;
/// `rank_blocks` holds three such parts of a row in registers.
const RANKED_PARTS: [usize; 3] = [256, 768, 2048];

/// Which pairs of blocks their scores select.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    /// Those over `tau` deviations, which come from the variance of each channel alone or else of the scores.
    Threshold { tau: f32, is_exact: bool },
    /// The best `rank` outside the sinks, with all ties.
    Best { rank: usize },
    /// At most `rank` off the diagonal, from the share `tau` of a row's range up.
    Capped { tau: f32, rank: usize },
}

/// What stands for the blocks that are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tail {
    Dropped,
    ByBlock,
    ByRow,
}

/// The pairs that are kept whatever their scores. Ranges are in blocks, and may run past the end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Forced {
    /// The key block less the query block.
    pub band: Range<i32>,
    pub sinks: Range<usize>,
    /// As `sinks`, but they take part in the ranking.
    pub extra: Range<usize>,
    /// Query blocks that see every key.
    pub dense: Range<usize>,
}

/// Views are `[B, H, tokens, D]`.
#[derive(Clone, Debug)]
pub(crate) struct Router<'a> {
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    pub sizes: Sizes,
    pub scale: f32,
    pub block_len: Option<TensorView<'a>>,
    pub rule: Rule,
    pub forced: Forced,
    /// What the values are beside 8-bit queries and keys, or `None` to quantize nothing.
    pub values: Option<Values>,
    pub tail: Tail,
    pub has_coarse: bool,
    pub returns_route: bool,
}

type Part = TensorView<'static>;

/// What the router leaves for the main loop. `pooling.tile` and `routing.tile` describe each tensor.
pub(crate) struct Routed<'a> {
    pub indices: TensorView<'a>,
    pub counts: TensorView<'a>,
    pub operands: Option<Quantized<'static>>,
    pub centre: Part,
    pub centred: Part,
    pub v_means: Option<Part>,
    pub tail_means: Option<Part>,
    pub tail_levels: Option<Part>,
    pub left_out: Option<Part>,
    pub coarse: Option<Part>,
    q_means: Part,
    k_means: Part,
    block_peaks: Option<Part>,
    variances: Part,
    scores: Part,
    cuts: Part,
    ties: Part,
}

impl<'v> Router<'v> {
    /// Batch, heads, query blocks and key blocks.
    pub fn map_shape(&self) -> [usize; 4] {
        let Sizes { batch, heads, queries, keys, .. } = self.sizes;
        [batch, heads, queries.div_ceil(BLOCK), keys.div_ceil(BLOCK)]
    }

    pub fn inputs(&self) -> [Input<'v>; 4] {
        inputs!(self; q, k, v, block_len)
    }

    /// `results`, then the lists if they are asked for, then `scratch`.
    pub fn outputs(&self, results: impl IntoIterator<Item = Output>, scratch: Output) -> Outputs {
        let shape = self.map_shape();
        let lists =
            [Output::new("block_indices", I32, shape), Output::new("block_counts", I32, shape.into_iter().take(3))];
        results.into_iter().chain(lists.into_iter().filter(|_| self.returns_route)).chain([scratch]).collect()
    }

    /// `outputs` are the caller's, or none while scratch is measured.
    pub fn take<'a>(&self, scratch: &mut Scratch, outputs: &[TensorView<'a>]) -> Result<Routed<'a>, Error> {
        let ([batch, heads, lists, blocks], element) = (self.map_shape(), self.q.element());
        let padded = blocks.next_multiple_of(MAP_ALIGNMENT);
        let operands = self.values.map(|values| Quantized::take(scratch, self.sizes, values, false)).transpose()?;
        let mut take = |element: Element, inner: &[usize]| {
            let mut shape = [batch, heads, 0, 0];
            shape[2..2 + inner.len()].copy_from_slice(inner);
            scratch.take(element, &shape[..2 + inner.len()])
        };
        let (has_v8, by_block) = (self.values == Some(Values::I8), self.tail == Tail::ByBlock);
        let [indices, counts] = match *outputs {
            _ if !self.returns_route => [take(I32, &[lists, blocks])?, take(I32, &[lists])?],
            [.., indices, counts, _] => [indices, counts],
            _ => [take(I32, &[0])?; 2],
        };
        let needs_v_means = self.tail != Tail::Dropped || self.has_coarse;
        Ok(Routed {
            indices,
            counts,
            operands,
            centre: take(F32, &[WIDTH])?,
            centred: take(element, &[blocks, 2 * WIDTH])?,
            v_means: needs_v_means.then(|| take(element, &[blocks, WIDTH])).transpose()?,
            tail_means: by_block.then(|| take(F32, &[lists, WIDTH])).transpose()?,
            tail_levels: by_block.then(|| take(F32, &[lists])).transpose()?,
            left_out: (self.tail == Tail::ByRow).then(|| take(U8, &[lists, padded])).transpose()?,
            coarse: self.has_coarse.then(|| take(F32, &[lists, WIDTH])).transpose()?,
            q_means: take(F32, &[lists, WIDTH])?,
            k_means: take(F32, &[blocks, WIDTH])?,
            block_peaks: has_v8.then(|| take(F32, &[blocks, WIDTH])).transpose()?,
            variances: take(F32, &[WIDTH])?,
            scores: take(F32, &[lists, padded])?,
            cuts: take(F32, &[lists])?,
            ties: take(I32, &[lists])?,
        })
    }

    pub fn launch(&self, parts: &Routed, launch: Launcher) -> Result<(), Error> {
        self.pool(parts, launch)?;
        self.route(parts, launch)
    }

    fn pool(&self, parts: &Routed, launch: Launcher) -> Result<(), Error> {
        let (q, k, v, block_len) = (self.q.into(), self.k.into(), self.v.into(), self.block_len.into());
        let (k_means, peaks, operands) = (parts.k_means.into(), parts.block_peaks.into(), parts.operands.as_ref());
        // Queries are read once: by the quantizer if there is one.
        let q_means = operands.is_none().then_some(parts.q_means).into();
        launch(StockKernel::PoolBlocks, &[q, k, v, block_len, q_means, k_means, parts.v_means.into(), peaks])?;
        let (centre, variances, centred) = (parts.centre.into(), parts.variances.into(), parts.centred.into());
        let rotated = operands.map(|own| own.centres).filter(|_| self.tail != Tail::ByRow).into();
        let v_scales = operands.and_then(|own| own.v_scales).into();
        launch(StockKernel::CentreKeys, &[k_means, peaks, centre, variances, centred, rotated, v_scales])?;
        let Some(operands) = operands else { return Ok(()) };
        let (scale, q_means, v8) = (self.scale.into(), parts.q_means.into(), operands.v.into());
        let [q8, q_scales, k8, k_scales] =
            [operands.q, operands.q_scales, operands.k, operands.k_scales].map(Value::from);
        let arguments = [q, k, v, block_len, rotated, v_scales, scale, q_means, q8, q_scales, k8, k_scales, v8];
        Ok(launch(StockKernel::QuantizeBlocks, &arguments)?)
    }

    fn route(&self, parts: &Routed, launch: Launcher) -> Result<(), Error> {
        // The numbers are those of `routing.tile`.
        let (rule, tau, rank) = match self.rule {
            Rule::Threshold { tau, is_exact } => (i32::from(is_exact), tau, None),
            Rule::Capped { tau, rank } => (2, tau, Some(rank)),
            Rule::Best { rank } => (3, 0.0, Some(rank)),
        };
        let [q_means, centred, variances, scores, cuts, ties] =
            [parts.q_means, parts.centred, parts.variances, parts.scores, parts.cuts, parts.ties].map(Value::from);
        let scoring = [q_means, centred, variances, self.scale.into(), rule.into(), tau.into()];
        let (listing, blocks) = (self.listing(parts)?, self.map_shape()[3]);
        let mut run = |kernel, pieces: &[&[Value]]| {
            launch(kernel, &pieces.iter().copied().flatten().copied().collect::<ArrayVec<_, 26>>())
        };
        if blocks <= SHORT_ROW {
            return Ok(run(StockKernel::RouteShortRows, &[&scoring, &[integer(rank.unwrap_or(0)), scores], &listing])?);
        }
        run(StockKernel::ScoreBlocks, &[&scoring, &[scores, cuts, ties]])?;
        if let Some(rank) = rank {
            let ([from, to], keeps_ties) = (bounds(&self.forced.sinks), matches!(self.rule, Rule::Best { .. }));
            let part = integer(RANKED_PARTS.into_iter().find(|part| blocks <= 3 * part).unwrap_or(RANKED_PARTS[2]));
            run(StockKernel::RankBlocks, &[&[scores, integer(rank), from, to, keeps_ties.into(), part, cuts, ties]])?;
        }
        Ok(run(StockKernel::ListBlocks, &[&[scores, cuts, ties], &listing])?)
    }

    /// The last arguments of both kernels that write lists.
    fn listing<'a>(&'a self, parts: &Routed<'a>) -> Result<ArrayVec<Value<'a>, 18>, Error> {
        let Forced { band, sinks, extra, dense } = &self.forced;
        // Without mean values the kernel reads none, and any tensor of their shape serves.
        let v_means = parts.v_means.unwrap_or(parts.centred.slice(3, 0..WIDTH)?);
        Ok(([v_means.into(), self.block_len.into(), integer(self.sizes.keys)].into_iter())
            .chain([band.start.into(), band.end.into()])
            .chain([sinks, extra, dense].into_iter().flat_map(bounds))
            .chain([self.returns_route.into(), parts.indices.into(), parts.counts.into()])
            .chain([parts.tail_means, parts.tail_levels, parts.left_out, parts.coarse].map(Value::from))
            .collect())
    }
}

/// No tensor has `i32::MAX` tokens, so it stands for any larger count.
fn integer<'a>(count: usize) -> Value<'a> {
    i32::try_from(count).unwrap_or(i32::MAX).into()
}

fn bounds<'a>(range: &Range<usize>) -> [Value<'a>; 2] {
    [range.start, range.end].map(integer)
}

/// A half-open range that a caller gave as a pair.
pub(crate) fn range(name: &'static str, pair @ (start, end): (usize, usize)) -> Result<Range<usize>, Error> {
    ensure!(start <= end, name, "is {pair:?}, but its start must not be past its end");
    Ok(start..end)
}

/// Refuses grouped heads, values of another size, and head sizes that are not among `allowed`.
pub(crate) fn check_heads(sizes: Sizes, allowed: &[usize]) -> Result<(), Error> {
    let Sizes { heads, key_heads, size, value_size, .. } = sizes;
    ensure!(allowed.contains(&size), "q", "has head size {size}, but must have {}", check::either(allowed));
    ensure!(key_heads == heads, "k", "has {key_heads} heads, but must have {heads}, as `q` has");
    ensure!(value_size == size, "v", "has head size {value_size}, but must have {size}, as `q` has");
    Ok(())
}

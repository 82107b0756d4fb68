//! Checks a call, and works out its sizes and budgets.

use super::frame::Frame;
use super::{DraftAttention, DraftProxy, PrefixPrecision};
use crate::Error;
use crate::check::{self, ensure};
use std::sync::Arc;
use warploom_runtime::Element;

/// A head's map is one axis of a tensor.
const MOST_BLOCKS: usize = 1 << 14;
const RATIO_TOLERANCE: f64 = 1e-6;

/// The ways to draft a map, as the kernels number them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Mean,
    Jensen,
    Maxpool,
    OneTail,
    TwoTails,
}

pub(super) struct Plan<'a> {
    pub call: &'a DraftAttention<'a>,
    pub frame: Arc<Frame>,
    pub heads: usize,
    pub head_size: usize,
    /// Of the video.
    pub blocks: usize,
    pub prefix_blocks: usize,
    pub way: Way,
    /// The pairs that each head keeps in the high, middle and low class.
    pub budgets: [usize; 3],
}

impl<'a> Plan<'a> {
    pub fn new(call: &'a DraftAttention<'a>) -> Result<Self, Error> {
        let [_, tokens, heads, head_size] = call.check_tensors()?;
        let (shape @ [frames, height, width], prefix) = (call.video_shape, call.prefix_tokens);
        ensure!(frames > 0, "video_shape", "is {shape:?}, but must have a frame");
        let frame = Frame::cached(height, width, call.query_block_size)?;
        ensure!(
            frames.saturating_mul(height * width).saturating_add(prefix) == tokens,
            "video_shape",
            "is {shape:?}, which with {prefix} `prefix_tokens` does not make the {tokens} tokens of `q`"
        );
        let blocks = frames * frame.patches;
        ensure!(blocks <= MOST_BLOCKS, "video_shape", "makes {blocks} blocks, but at most {MOST_BLOCKS} are supported");
        let (budgets, way) = (call.budgets(blocks * blocks)?, call.way()?);
        let prefix_blocks = prefix.div_ceil(call.query_block_size);
        let plan = Self { call, frame, heads, head_size, blocks, prefix_blocks, way, budgets };
        let (anchors, room) = (frames * plan.frame.anchors.length, budgets[plan.lowest_class()]);
        ensure!(
            !call.enable_anchors || anchors <= room,
            "enable_anchors",
            "needs {anchors} pairs, but the lowest class in use keeps {room}; lower `sparsity_ratio`"
        );
        Ok(plan)
    }

    /// The last of `budgets` that has pairs.
    pub fn lowest_class(&self) -> usize {
        self.budgets.iter().rposition(|&pairs| pairs > 0).expect("a head keeps at least one pair")
    }

    pub fn has_exact_prefix(&self) -> bool {
        matches!(self.call.prefix_kv_precision, PrefixPrecision::Auto | PrefixPrecision::Fp16)
    }

    /// How many blocks, from the prefix on, some query may need in 16 bits.
    pub fn exact_blocks(&self) -> usize {
        match (self.budgets[0], self.has_exact_prefix()) {
            (0, false) => 0,
            (0, true) => self.prefix_blocks,
            _ => self.prefix_blocks + self.blocks,
        }
    }

    /// Whether all blocks that run in 8 bits have 64 slots, and at most 8 of them dead.
    pub fn is_nearly_full(&self) -> bool {
        let [_, height, width] = self.call.video_shape;
        self.call.query_block_size == 64 && height * width / self.frame.patches >= 56 && self.has_exact_prefix()
    }

    /// Whether any pair runs in 8 bits.
    pub fn quantizes(&self) -> bool {
        self.lowest_class() > 0 || self.prefix_blocks > 0 && !self.has_exact_prefix()
    }
}

impl DraftAttention<'_> {
    fn check_tensors(&self) -> Result<[usize; 4], Error> {
        check::element("q", &self.q, &[Element::F16, Element::Bf16], "")?;
        let shape @ [batch, .., size] = check::sizes("q", &self.q, ["batch", "tokens", "heads", "head size"])?;
        ensure!(batch == 1, "q", "has a batch of {batch}, but must have 1; make one call for each entry");
        ensure!([64, 128].contains(&size), "q", "has head size {size}, but must have 64 or 128");
        for (name, view) in [("k", &self.k), ("v", &self.v)] {
            check::element(name, view, &[self.q.element()], ", as `q` is")?;
            ensure!(view.shape() == shape, name, "has shape {:?}, but must have {shape:?}, as `q` has", view.shape());
        }
        Ok(shape)
    }

    fn budgets(&self, pairs: usize) -> Result<[usize; 3], Error> {
        let sparsity = self.sparsity_ratio;
        ensure!((0.0..1.0).contains(&sparsity), "sparsity_ratio", "is {sparsity}, but must be at least 0 and below 1");
        let kept = (((1.0 - sparsity) * pairs as f64 + 0.5).floor() as usize).clamp(1, pairs);
        let shares = self.class_ratios()?.map(|ratio| ratio * kept as f64);
        let mut budgets = shares.map(|share| share as usize);
        let mut classes = [0, 1, 2];
        classes.sort_by(|&one, &other| shares[other].fract().total_cmp(&shares[one].fract()));
        let left = kept - budgets.iter().sum::<usize>();
        classes.into_iter().take(left).for_each(|class| budgets[class] += 1);
        Ok(budgets)
    }

    /// Those of the high, middle and low class.
    fn class_ratios(&self) -> Result<[f64; 3], Error> {
        let (high, int8, mxfp8, low) = (self.fp16_ratio, self.int8_ratio, self.mxfp8_ratio, self.nvfp4_ratio);
        for (name, ratio) in [("fp16_ratio", high), ("int8_ratio", int8), ("mxfp8_ratio", mxfp8), ("nvfp4_ratio", low)]
        {
            ensure!((0.0..).contains(&ratio), name, "is {ratio}, but must be at least 0");
        }
        let total = high + (int8 + mxfp8) + low;
        ensure!(
            (-RATIO_TOLERANCE..=RATIO_TOLERANCE).contains(&(total - 1.0)),
            "int8_ratio",
            "is {int8}, and adds up to {total} with `nvfp4_ratio`, `mxfp8_ratio` and `fp16_ratio`, but they must make 1"
        );
        let prefix_is = |precision| self.prefix_tokens > 0 && self.prefix_kv_precision == precision;
        let name = if int8 > 0.0 && mxfp8 > 0.0 { "mxfp8_ratio" } else { "prefix_kv_precision" };
        ensure!(
            !((int8 > 0.0 || prefix_is(PrefixPrecision::Int8)) && (mxfp8 > 0.0 || prefix_is(PrefixPrecision::Mxfp8))),
            name,
            "puts INT8 and MXFP8 keys in one call; choose one of the two"
        );
        let scales = self.nvfp4_scales;
        let are_sound = scales.iter().all(|scale| scale.is_finite() && *scale > 0.0);
        ensure!(are_sound, "nvfp4_scales", "is {scales:?}, but each must be finite and positive");
        Ok([high, int8 + mxfp8, low].map(|ratio| ratio.abs() / total))
    }

    fn way(&self) -> Result<Way, Error> {
        let weight = self.maxpool_weight;
        ensure!((0.0..=1.0).contains(&weight), "maxpool_weight", "is {weight}, but must be from 0 to 1");
        let tails = match self.draftmap_proxy {
            DraftProxy::Mean => None,
            DraftProxy::KTailR1 => Some(("draftmap_proxy", Way::OneTail)),
            DraftProxy::KTailR2 => Some(("draftmap_proxy", Way::TwoTails)),
        };
        ensure!(
            tails.is_none() || self.query_block_size == 64,
            "draftmap_proxy",
            "must be \"mean\" with a `query_block_size` of 128"
        );
        let jensen = self.diag_jensen.then_some(("diag_jensen", Way::Jensen));
        let mut asked =
            [jensen, (weight > 0.0).then_some(("maxpool_weight", Way::Maxpool)), tails].into_iter().flatten();
        match (asked.next(), asked.next()) {
            (Some((one, _)), Some((other, _))) => {
                Err(check::refusal!(one, "cannot be used with `{other}`; choose one"))
            }
            (only, _) => Ok(only.map_or(Way::Mean, |(_, way)| way)),
        }
    }
}

//! Checks a call, and works out its sizes and budgets.

use super::frame::Frame;
use super::{DraftAttention, DraftProxy, PrefixPrecision};
use crate::attention::scaled_operands::Format;
use crate::check::{self, ensure};
use crate::{Error, Precision};
use std::ops::Range;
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

/// In the order of a plan's `budgets`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    High,
    Middle,
    Low,
}

/// What a GPU changes about a call. The default suits them all.
#[derive(Clone, Copy, Default)]
pub(super) struct Hardware {
    /// Whether NVFP4 and MXFP8 run as such, and not as I8·U8.
    pub has_block_scales: bool,
    /// Whether 16 bits are so slow that `Auto` quantizes the prefix.
    pub quantizes_prefix: bool,
}

impl Hardware {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..4).map(|bits| Self { has_block_scales: bits & 1 != 0, quantizes_prefix: bits & 2 != 0 })
    }
}

#[derive(Clone)]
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
    hardware: Hardware,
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
        let hardware = Hardware::default();
        let plan = Self { call, frame, heads, head_size, blocks, prefix_blocks, way, budgets, hardware };
        let (anchors, room) = (frames * plan.frame.anchors.length, budgets[plan.lowest_class()]);
        ensure!(
            !call.enable_anchors || anchors <= room,
            "enable_anchors",
            "needs {anchors} pairs, but the lowest class in use keeps {room}; lower `sparsity_ratio`"
        );
        Ok(plan)
    }

    pub fn on(&self, hardware: Hardware) -> Self {
        Self { hardware, ..self.clone() }
    }

    /// The last of `budgets` that has pairs.
    pub fn lowest_class(&self) -> usize {
        self.budgets.iter().rposition(|&pairs| pairs > 0).expect("a head keeps at least one pair")
    }

    pub fn prefix_class(&self) -> Class {
        match self.call.prefix_kv_precision {
            PrefixPrecision::Auto if self.hardware.quantizes_prefix && self.call.fp16_ratio == 0.0 => {
                [Class::High, Class::Middle, Class::Low][self.lowest_class()]
            }
            PrefixPrecision::Auto | PrefixPrecision::Fp16 => Class::High,
            PrefixPrecision::Int8 | PrefixPrecision::Mxfp8 => Class::Middle,
            PrefixPrecision::Nvfp4 => Class::Low,
        }
    }

    pub fn prefix_query_precision(&self) -> Precision {
        match self.call.prefix_query_precision {
            PrefixPrecision::Auto if self.hardware.quantizes_prefix && self.call.int8_ratio > 0.0 => Precision::Int8,
            PrefixPrecision::Int8 => Precision::Int8,
            _ => Precision::Exact,
        }
    }

    fn has_exact_prefix(&self) -> bool {
        self.prefix_class() == Class::High
    }

    fn uses(&self, class: Class) -> bool {
        self.budgets[class as usize] > 0 || self.prefix_blocks > 0 && self.prefix_class() == class
    }

    /// The block-scaled format in which a class runs, if it does.
    pub fn format(&self, class: Class) -> Option<Format> {
        let prefix_is_mxfp8 = self.prefix_blocks > 0 && self.call.prefix_kv_precision == PrefixPrecision::Mxfp8;
        match class {
            _ if !self.hardware.has_block_scales || !self.uses(class) => None,
            Class::Middle if self.call.mxfp8_ratio > 0.0 || prefix_is_mxfp8 => Some(Format::Mxfp8),
            Class::Low => Some(Format::Nvfp4),
            _ => None,
        }
    }

    pub fn scaled_classes(&self) -> impl Iterator<Item = (Class, Format)> {
        [Class::Middle, Class::Low].into_iter().filter_map(|class| Some((class, self.format(class)?)))
    }

    pub fn has_unscaled_classes(&self) -> bool {
        self.uses(Class::High) || self.has_int8()
    }

    /// Whether any pair runs as I8·U8.
    pub fn has_int8(&self) -> bool {
        [Class::Middle, Class::Low].into_iter().any(|class| self.uses(class) && self.format(class).is_none())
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
        let prefix_suits = self.has_exact_prefix() || !(1..56).contains(&(self.call.prefix_tokens % 64));
        self.call.query_block_size == 64 && height * width / self.frame.patches >= 56 && prefix_suits
    }

    /// Whether any pair runs in fewer than 16 bits.
    pub fn quantizes(&self) -> bool {
        self.uses(Class::Middle) || self.uses(Class::Low)
    }

    /// The heads in turns, each with its plan. Operands in MXFP8, or in 16 bits alone, take two thirds of the bytes of
    /// the input, so they are made for half of the heads at a time.
    pub fn shifts(&self) -> impl Iterator<Item = (Range<usize>, Self)> {
        let is_large = !self.quantizes() || self.format(Class::Middle).is_some();
        let most = if is_large { self.heads.div_ceil(2) } else { self.heads };
        (0..self.heads).step_by(most.max(1)).map(move |first| {
            let heads = most.min(self.heads - first);
            (first..first + heads, Self { heads, ..self.clone() })
        })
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
        }
        check::equal_shapes(&self.q, &self.k, &self.v)?;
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

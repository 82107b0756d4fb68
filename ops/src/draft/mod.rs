//! Draft attention: video attention over the pairs of patches that a pooled map ranks best.

mod frame;
mod launches;
mod partition;
mod plan;
mod scaled;

use crate::check::{self, inputs};
use crate::scratch::Scratch;
use crate::{Attention, Error, Launcher, Operator, Operators, Output, Outputs, StockKernel, attention};
pub use frame::draft_partition;
use launches::Parts;
use plan::{Hardware, Plan};
use warploom_runtime::{Element, TensorView};

/// From this compute capability on, 8 bits are four times as fast as 16.
const FIRST_TO_QUANTIZE_PREFIX: u32 = 120;

/// Attention over a prefix and a video, where each head keeps a budget of pairs of blocks.
///
/// The outputs are `o`, like `q`; with `return_route` the `block_indices` (i32 `[1, H, R, R]`, ascending and then -1),
/// `block_counts` (i32 `[1, H, R]`) and `block_classes` (u8 `[1, H, R, R]`: 0 dropped, 1 low, 2 middle, 3 high) of the
/// `R` video blocks; and the scratch.
#[derive(Clone, Copy, Debug)]
pub struct DraftAttention<'a> {
    /// `[1, tokens, H, D]`, f16 or bf16, with `D` 64 or 128: the prefix, and then the frames in row-major order.
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    /// Frames, height and width, in tokens.
    pub video_shape: [usize; 3],
    /// They see all keys, and all queries see them.
    pub prefix_tokens: usize,
    /// The share of pairs to drop, in `[0, 1)`.
    pub sparsity_ratio: f64,
    /// The most tokens in a block: 64 or 128.
    pub query_block_size: usize,
    /// The share of the kept pairs in the low class. The four ratios add up to 1. On a GPU that lacks NVFP4 and MXFP8,
    /// those classes run as I8·U8, which is more precise.
    pub nvfp4_ratio: f64,
    /// That of the middle class.
    pub int8_ratio: f64,
    /// That of the middle class, in place of `int8_ratio`.
    pub mxfp8_ratio: f64,
    /// That of the high class, which keeps 16 bits.
    pub fp16_ratio: f64,
    pub prefix_kv_precision: PrefixPrecision,
    /// Prefix queries run in 8 bits or in 16, so `Nvfp4` and `Mxfp8` mean `Fp16`.
    pub prefix_query_precision: PrefixPrecision,
    pub draftmap_proxy: DraftProxy,
    /// Adds half the variance of a pair's logits to its mean logit.
    pub diag_jensen: bool,
    /// In `[0, 1]`: the share of the map that comes from each block's maxima instead of its means.
    pub maxpool_weight: f64,
    /// Keeps each patch's pair with itself and its neighbours in the frame, within the budget.
    pub enable_anchors: bool,
    /// Centres the keys before quantizing them, which helps where they share an offset.
    pub smooth_k: bool,
    /// Finite and positive. Each head finds its own scales, so they have no effect.
    pub nvfp4_scales: [f64; 3],
    pub return_route: bool,
}

/// Keeps a fifth of the pairs of 64-token blocks, in 8 bits.
pub fn draft_attention<'a>(
    q: TensorView<'a>,
    k: TensorView<'a>,
    v: TensorView<'a>,
    video_shape: [usize; 3],
) -> DraftAttention<'a> {
    DraftAttention {
        q,
        k,
        v,
        video_shape,
        prefix_tokens: 0,
        sparsity_ratio: 0.8,
        query_block_size: 64,
        nvfp4_ratio: 0.0,
        int8_ratio: 1.0,
        mxfp8_ratio: 0.0,
        fp16_ratio: 0.0,
        prefix_kv_precision: PrefixPrecision::Auto,
        prefix_query_precision: PrefixPrecision::Auto,
        draftmap_proxy: DraftProxy::Mean,
        diag_jensen: false,
        maxpool_weight: 0.0,
        enable_anchors: false,
        smooth_k: false,
        nvfp4_scales: [1.0; 3],
        return_route: false,
    }
}

/// The class of the prefix's keys or queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefixPrecision {
    /// `Fp16` below sm120. From there on, keys take the least precise class in use unless `fp16_ratio` is above 0, and
    /// queries take `Int8` if `int8_ratio` is above 0.
    Auto,
    Nvfp4,
    Int8,
    Mxfp8,
    Fp16,
}

/// What stands for a key block in the map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DraftProxy {
    Mean,
    /// The key farthest from the mean, and the mean of the others.
    KTailR1,
    /// Likewise with two keys.
    KTailR2,
}

impl PrefixPrecision {
    /// `option` names the argument in an error.
    pub fn named(option: &'static str, name: &str) -> Result<Self, Error> {
        use PrefixPrecision::*;
        check::choice(
            option,
            name,
            [("auto", Auto), ("nvfp4", Nvfp4), ("int8", Int8), ("mxfp8", Mxfp8), ("fp16", Fp16)],
        )
    }
}

impl DraftProxy {
    pub fn named(name: &str) -> Result<Self, Error> {
        check::choice(
            "draftmap_proxy",
            name,
            [("mean", Self::Mean), ("k_tail_r1", Self::KTailR1), ("k_tail_r2", Self::KTailR2)],
        )
    }
}

impl<'a> Plan<'a> {
    fn outputs(&self) -> Result<Outputs, Error> {
        let pairs = [1, self.heads, self.blocks, self.blocks];
        let mut outputs = Outputs::from_iter([Output::like("o", &self.call.q)]);
        if self.call.return_route {
            outputs.push(Output::new("block_indices", Element::I32, pairs));
            outputs.push(Output::new("block_counts", Element::I32, pairs.into_iter().take(3)));
            outputs.push(Output::new("block_classes", Element::U8, pairs));
        }
        // The size is asked for without a device, so it suits them all.
        let mut bytes = 0;
        for plan in Hardware::all().map(|hardware| self.on(hardware)) {
            bytes = bytes.max(plan.prefix_attention(self.call.heads_first()?)?.scratch_bytes()?);
            for (_, shift) in plan.shifts().take(1) {
                bytes = bytes.max(Scratch::measure(|scratch| Parts::take(&shift, scratch))?.shape[0]);
            }
        }
        outputs.push(Output::new(Output::SCRATCH, Element::U8, [bytes]));
        Ok(outputs)
    }

    /// Whether every class that would have block scales has a kernel on the device.
    fn suits(&self, operators: &Operators, o: TensorView, scratch: &Scratch) -> Result<bool, Error> {
        let Some((heads, shift)) = self.shifts().next().filter(|_| self.scaled_classes().next().is_some()) else {
            return Ok(true);
        };
        let (parts, o) = (Parts::take(&shift, &mut scratch.clone())?, o.slice(1, heads)?);
        let launches = parts.scaled.as_ref().expect("a class has block scales").main_loops(&shift, &parts, o)?;
        Ok(launches.iter().all(|arguments| operators.can_launch(StockKernel::DraftScaledAttention, arguments)))
    }

    fn prefix_attention(&self, [q, k, v]: [TensorView<'a>; 3]) -> Result<Attention<'a>, Error> {
        let queries = q.slice(2, 0..self.call.prefix_tokens)?;
        Ok(Attention { precision: self.prefix_query_precision(), ..attention(queries, k, v) })
    }

    /// Gives the scratch.
    fn check(&self, outputs: &[TensorView]) -> Result<Scratch, Error> {
        Scratch::checked(&self.outputs()?, outputs, &inputs!(self.call; q, k, v))
    }

    fn launches(&self, outputs: &[TensorView], scratch: &Scratch, launch: Launcher) -> Result<(), Error> {
        let (inputs @ [q, k, v], o) = (self.call.heads_first()?, outputs[0].transpose(1, 2)?);
        let (prefix, (bytes, route)) =
            (self.prefix_attention(inputs)?, outputs[1..].split_last().expect("scratch is last"));
        let prefix_outputs = [o.slice(2, 0..self.call.prefix_tokens)?, bytes.slice(0, 0..prefix.scratch_bytes()?)?];
        prefix.launches(&prefix_outputs[..prefix.outputs()?.len()], launch)?;
        for (heads, shift) in self.shifts() {
            let own = |view: TensorView<'a>| view.slice(1, heads.clone());
            let results = [o].into_iter().chain(route.iter().copied()).map(|view| view.slice(1, heads.clone()));
            let parts = Parts::take(&shift, &mut scratch.clone())?;
            launches::all(
                &shift,
                &parts,
                [own(q)?, own(k)?, own(v)?],
                &results.collect::<Result<Vec<_>, _>>()?,
                launch,
            )?;
        }
        Ok(())
    }
}

impl<'a> DraftAttention<'a> {
    /// `q`, `k` and `v` as `[1, H, tokens, D]`.
    fn heads_first(&self) -> Result<[TensorView<'a>; 3], Error> {
        Ok([self.q.transpose(1, 2)?, self.k.transpose(1, 2)?, self.v.transpose(1, 2)?])
    }
}

impl Operator for DraftAttention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Plan::new(self)?.outputs()
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let plan = Plan::new(self)?;
        plan.launches(outputs, &plan.check(outputs)?, launch)
    }

    fn launches_on(&self, operators: &Operators, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (plan, quantizes_prefix) = (Plan::new(self)?, operators.capability() >= FIRST_TO_QUANTIZE_PREFIX);
        let on = |has_block_scales| plan.on(Hardware { has_block_scales, quantizes_prefix });
        let scratch = plan.check(outputs)?;
        let has_block_scales = on(true).suits(operators, outputs[0].transpose(1, 2)?, &scratch)?;
        on(has_block_scales).launches(outputs, &scratch, launch)
    }
}

//! Draft attention: video attention over the pairs of patches that a pooled map ranks best.

mod frame;
mod launches;
mod partition;
mod plan;

use crate::check::{self, ensure, refusal};
use crate::operator::check_outputs;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs};
pub use frame::draft_partition;
use launches::Parts;
use plan::Plan;
use warploom_runtime::{Element, TensorView};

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
    /// The share of the kept pairs in the low class. The four ratios add up to 1.
    pub nvfp4_ratio: f64,
    /// That of the middle class.
    pub int8_ratio: f64,
    /// That of the middle class, in place of `int8_ratio`.
    pub mxfp8_ratio: f64,
    /// That of the high class, which keeps 16 bits. The others run as I8·U8, which is more precise than they ask.
    pub fp16_ratio: f64,
    pub prefix_kv_precision: PrefixPrecision,
    /// Prefix queries keep 16 bits whatever this is.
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
    /// Finite and positive. I8·U8 finds its own scales, so they have no effect.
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
    /// As `Fp16`.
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
        choose(option, name, [("auto", Auto), ("nvfp4", Nvfp4), ("int8", Int8), ("mxfp8", Mxfp8), ("fp16", Fp16)])
    }
}

impl DraftProxy {
    pub fn named(name: &str) -> Result<Self, Error> {
        choose(
            "draftmap_proxy",
            name,
            [("mean", Self::Mean), ("k_tail_r1", Self::KTailR1), ("k_tail_r2", Self::KTailR2)],
        )
    }
}

fn choose<T: Copy, const N: usize>(option: &'static str, name: &str, choices: [(&str, T); N]) -> Result<T, Error> {
    let found = choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1);
    found.ok_or_else(|| refusal!(option, "is {name:?}, but must be {}", check::either(&choices.map(|choice| choice.0))))
}

impl Plan<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        let pairs = [1, self.heads, self.blocks, self.blocks];
        let mut outputs = Outputs::from_iter([Output::new("o", self.call.q.element(), self.call.q.shape().to_vec())]);
        if self.call.return_route {
            outputs.push(Output::new("block_indices", Element::I32, pairs));
            outputs.push(Output::new("block_counts", Element::I32, pairs.into_iter().take(3)));
            outputs.push(Output::new("block_classes", Element::U8, pairs));
        }
        outputs.push(Scratch::measure(|scratch| Parts::take(self, scratch))?);
        Ok(outputs)
    }
}

/// No one launch sees all arguments, and a refusal must come before the first.
fn check_apart(wanted: &[Output], outputs: &[TensorView], inputs: &[TensorView]) -> Result<(), Error> {
    for (at, (Output { name, .. }, view)) in wanted.iter().zip(outputs).enumerate() {
        let shares =
            view.may_repeat_an_element() || inputs.iter().chain(&outputs[..at]).any(|other| view.may_overlap(other));
        ensure!(!shares, name, "shares memory with itself or another argument; give it memory of its own");
    }
    Ok(())
}

impl Operator for DraftAttention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        Plan::new(self)?.outputs()
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let plan = Plan::new(self)?;
        let wanted = plan.outputs()?;
        check_outputs(&wanted, outputs)?;
        let inputs = [self.q, self.k, self.v];
        check_apart(&wanted, outputs, &inputs)?;
        let parts = Parts::take(&plan, &mut Scratch::of(outputs, inputs)?)?;
        if plan.heads == 0 { Ok(()) } else { launches::all(&plan, &parts, outputs, launch) }
    }
}

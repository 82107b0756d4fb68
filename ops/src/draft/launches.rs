//! The scratch of a call, and the launches that fill and use it.

use super::plan::{Class, Plan, Way};
use super::scaled::ScaledParts;
use crate::attention::quantized::{KEY_GROUP, MOST_PIECES};
use crate::operator::number;
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{F16, F32, I8, I32, U8};
use warploom_runtime::{TensorView, Value};

/// The passes of the radix select, the parts of the map, and the bounds that a pass counts against.
const COUNTS: [usize; 3] = [5, 32, 8];
/// Rows of the map are padded to 16 bytes.
const MAP_ALIGNMENT: usize = 8;

type Part = TensorView<'static>;

pub(super) struct Parts {
    cells: Part,
    anchors: Part,
    /// `survey` writes these beside the `peaks`, and nothing reads them.
    rotated_centres: Part,
    centres: Part,
    peaks: Part,
    /// `q8`, `q_scales`, `offsets`, `k8`, `k_scales` and `k16`.
    queries_and_keys: [Option<Part>; 6],
    /// `v8`, `v_scales` and `v16`.
    values: [Part; 3],
    /// For each head, those of the queries and of the keys.
    pools: Part,
    pub live: Part,
    logits: Part,
    map: Part,
    counts: Part,
    /// For each class.
    cuts: Part,
    /// For each class. I8·U8 takes the middle one, with the low class's pairs unless those have their own.
    pub lists: [Option<Part>; 3],
    pub lengths: Part,
    pub turns: Part,
    pub scaled: Option<ScaledParts>,
}

impl Parts {
    pub fn take(plan: &Plan, scratch: &mut Scratch) -> Result<Self, Error> {
        let &Plan { call, heads, head_size, blocks, .. } = plan;
        let (quantizes, all_blocks) = (plan.quantizes(), plan.prefix_blocks + blocks);
        let all_if = |is_used| if is_used { all_blocks } else { 0 };
        let (coarse_blocks, scaled) = (all_if(plan.has_int8()), ScaledParts::take(plan, scratch)?);
        // A streamed tensor cannot be empty, so a precision that is not in use gets one block.
        let [queries, coarse_keys, exact_keys] =
            [coarse_blocks.min(blocks), coarse_blocks, plan.exact_blocks()].map(|n| n.max(1) * call.query_block_size);
        let planes = match plan.way {
            Way::Mean => 1,
            Way::Maxpool => 2,
            Way::OneTail | Way::TwoTails => 3,
            Way::Jensen => 4,
        };
        let width = blocks.next_multiple_of(MAP_ALIGNMENT);
        let cells = scratch.take(I32, &[plan.frame.cells.length])?;
        let anchors = scratch.take(I32, &[plan.frame.anchors.length])?;
        let live = scratch.take(I32, &[all_blocks * call.query_block_size / KEY_GROUP])?;
        let mut each_head = |element, shape: &[usize]| scratch.take(element, &[&[heads], shape].concat());
        Ok(Self {
            cells,
            anchors,
            live,
            rotated_centres: each_head(F32, &[head_size])?,
            centres: each_head(F32, &[head_size])?,
            peaks: each_head(F32, &[MOST_PIECES, head_size])?,
            queries_and_keys: [
                Some(each_head(I8, &[queries, head_size])?),
                Some(each_head(F32, &[queries])?),
                (quantizes && call.smooth_k).then_some(each_head(F32, &[blocks * call.query_block_size])?),
                Some(each_head(I8, &[coarse_keys, head_size])?),
                Some(each_head(F32, &[coarse_keys / KEY_GROUP])?),
                Some(each_head(call.k.element(), &[exact_keys, head_size])?),
            ],
            values: [
                each_head(U8, &[head_size, coarse_keys])?,
                each_head(F32, &[head_size])?,
                each_head(call.v.element(), &[exact_keys, head_size])?,
            ],
            pools: each_head(F16, &[2, planes, blocks, head_size])?,
            logits: each_head(F32, &[if plan.way == Way::Maxpool { 2 } else { 1 }, blocks, width])?,
            map: each_head(F16, &[blocks, width])?,
            counts: each_head(I32, &COUNTS)?,
            cuts: each_head(I32, &[plan.budgets.len(), 2])?,
            lists: [
                Some(each_head(I32, &[blocks, plan.exact_blocks()])?),
                Some(each_head(I32, &[blocks, all_if(quantizes) + 1])?),
                plan.format(Class::Low).map(|_| each_head(I32, &[blocks, all_blocks])).transpose()?,
            ],
            lengths: each_head(I32, &[plan.budgets.len(), blocks])?,
            turns: each_head(I32, &[blocks])?,
            scaled,
        })
    }

    /// What is subtracted from the keys before they are quantized.
    pub fn centres(&self, plan: &Plan) -> Option<Part> {
        (plan.quantizes() && plan.call.smooth_k).then_some(self.centres)
    }
}

impl Plan<'_> {
    pub fn scale(&self) -> f32 {
        (self.head_size as f64).sqrt().recip() as f32
    }

    /// The arguments that say where each block's tokens lie.
    pub fn order(&self, parts: &Parts) -> [Value<'static>; 4] {
        let [_, height, width] = self.call.video_shape;
        [
            parts.cells.into(),
            number(self.call.prefix_tokens),
            number(height * width),
            number(self.call.query_block_size),
        ]
    }
}

/// The video's queries. `inputs` and the first of `results` are `[1, H, tokens, D]`, and the route follows if it is wanted.
pub(super) fn all(
    plan: &Plan,
    parts: &Parts,
    inputs: [TensorView; 3],
    results: &[TensorView],
    launch: Launcher,
) -> Result<(), Error> {
    plan.frame.cells.write(parts.cells, launch)?;
    prepare(plan, parts, inputs, launch)?;
    draft_map(plan, parts, launch)?;
    route(plan, parts, &results[1..], launch)?;
    if plan.has_unscaled_classes() {
        prepare_values(plan, parts, inputs, launch)?;
        attend(plan, parts, [inputs[0], results[0]], launch)?;
    }
    parts.scaled.iter().try_for_each(|scaled| scaled.attend(plan, parts, (inputs, results[0]), launch))
}

/// The classes that run in 16 bits and as I8·U8.
fn attend(plan: &Plan, parts: &Parts, [q, o]: [TensorView; 2], launch: Launcher) -> Result<(), Error> {
    let [exact, middle, _] = parts.lists;
    let coarse = middle.map(|list| if plan.has_int8() { Ok(list) } else { list.slice(2, 0..0) }).transpose()?;
    let lse = parts.scaled.as_ref().map(|scaled| scaled.lse);
    let arguments = [
        &[q.index(0, 0)?.into()][..],
        &plan.order(parts),
        &[plan.scale().into(), plan.is_nearly_full().into()],
        &parts.queries_and_keys.map(Value::from),
        &[parts.live.into()],
        &parts.values.map(Value::from),
        &[exact.into(), coarse.into(), parts.lengths.slice(1, 0..2)?.into()],
        &[parts.turns.into(), o.index(0, 0)?.into(), lse.into()],
    ];
    Ok(launch(StockKernel::DraftAttention, &arguments.concat())?)
}

fn prepare_values(plan: &Plan, parts: &Parts, [_, k, v]: [TensorView; 3], launch: Launcher) -> Result<(), Error> {
    let in_batch = |part: Part| part.broadcast(&[&[1], part.shape()].concat()).map(Value::from);
    launch(StockKernel::Survey, &[k.into(), v.into(), in_batch(parts.rotated_centres)?, in_batch(parts.peaks)?])?;
    let rest = [number(parts.live.shape()[0]), parts.peaks.into()];
    let arguments = [&[v.index(0, 0)?.into()][..], &plan.order(parts), &rest, &parts.values.map(Value::from)];
    Ok(launch(StockKernel::DraftValues, &arguments.concat())?)
}

fn prepare(plan: &Plan, parts: &Parts, [q, k, _]: [TensorView; 3], launch: Launcher) -> Result<(), Error> {
    let ([q, k], centres) = ([q.index(0, 0)?, k.index(0, 0)?].map(Value::from), parts.centres(plan));
    if let Some(centres) = centres {
        launch(StockKernel::DraftCentre, &[k, centres.into()])?;
    }
    let order = plan.order(parts);
    let arguments = [
        &[q, k][..],
        &order,
        &[centres.into(), plan.scale().into()],
        &parts.queries_and_keys.map(Value::from),
        &[parts.live.into(), parts.pools.index(2, 0)?.into()],
    ];
    launch(StockKernel::DraftPrepare, &arguments.concat())?;
    let sides = match plan.way {
        Way::Mean => 0..0,
        Way::OneTail | Way::TwoTails => 1..2,
        Way::Jensen | Way::Maxpool => 0..2,
    };
    for side in sides {
        let rest = [number(plan.way as usize), parts.pools.index(1, side)?.into()];
        launch(StockKernel::DraftPool, &[&[[q, k][side]][..], &order, &rest].concat())?;
    }
    Ok(())
}

fn draft_map(plan: &Plan, parts: &Parts, launch: Launcher) -> Result<(), Error> {
    let [q, k, map] = [parts.pools.index(1, 0)?, parts.pools.index(1, 1)?, parts.map].map(Value::from);
    // Only the ways that need blocks of one group read this.
    let live = parts.live.slice(0, plan.prefix_blocks..plan.prefix_blocks + plan.blocks)?.into();
    launch(
        StockKernel::DraftLogits,
        &[q, k, live, number(plan.way as usize), plan.scale().into(), parts.logits.into()],
    )?;
    launch(StockKernel::DraftMap, &[parts.logits.into(), (plan.call.maxpool_weight as f32).into(), map])?;
    if plan.call.enable_anchors {
        plan.frame.anchors.write(parts.anchors, launch)?;
        launch(StockKernel::DraftAnchors, &[parts.anchors.into(), number(plan.frame.patches), map])?;
    }
    Ok(())
}

/// Each class ends where the pairs of it and the higher ones fill their budget. Anchors displace the worst pairs of the
/// lowest class, which is the same as ranking them first for its cut alone.
fn route(plan: &Plan, parts: &Parts, returned: &[TensorView], launch: Launcher) -> Result<(), Error> {
    let anchored = plan.call.enable_anchors.then_some(plan.lowest_class());
    let mut cuts = [Value::Nothing; 3];
    for class in (0..cuts.len()).filter(|&class| plan.budgets[class] > 0) {
        let map = parts.map.reshape(&[plan.heads, parts.map.shape()[1..].iter().product()])?.into();
        let (budget, anchors_first) = (number(plan.budgets[..=class].iter().sum()), (anchored == Some(class)).into());
        for pass in 0..COUNTS[0] {
            launch(StockKernel::DraftCount, &[map, number(pass), budget, anchors_first, parts.counts.into()])?;
        }
        cuts[class] = parts.cuts.index(1, class)?.into();
        launch(StockKernel::DraftCut, &[map, parts.counts.into(), budget, anchors_first, cuts[class]])?;
    }
    let [indices, counts, classes] = [0, 1, 2].map(|at| returned.get(at).map(|view| view.index(0, 0)).transpose());
    let anchored_class = number(anchored.map_or(0, |class| cuts.len() - class));
    let arguments = [
        &[parts.map.into()][..],
        &cuts,
        &[anchored_class, number(plan.prefix_blocks), number(cuts.len() - plan.prefix_class() as usize)],
        &parts.lists.map(Value::from),
        &[parts.lengths.into(), indices?.into(), counts?.into(), classes?.into()],
    ];
    launch(StockKernel::DraftLists, &arguments.concat())?;
    Ok(launch(StockKernel::DraftOrder, &[parts.lengths.into(), parts.turns.into()])?)
}

//! The scratch of a call, and the launches that fill and use it.

use super::plan::{Plan, Way};
use crate::quantized::{KEY_GROUP, MOST_PIECES};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, StockKernel, attention};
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
    /// `survey` writes a centre of rotated keys here, which `draft_centre` replaces.
    centres: Part,
    peaks: Part,
    /// `q8`, `q_scales`, `offsets`, `k8`, `k_scales` and `k16`.
    queries_and_keys: [Option<Part>; 6],
    /// `v8`, `v_scales` and `v16`.
    values: [Part; 3],
    /// For each head, those of the queries and of the keys.
    pools: Part,
    live: Part,
    logits: Part,
    map: Part,
    counts: Part,
    /// For each class.
    cuts: Part,
    /// `exact`, `coarse` and `lengths`.
    lists: [Part; 3],
    turns: Part,
}

impl Parts {
    pub fn take(plan: &Plan, scratch: &mut Scratch) -> Result<Self, Error> {
        let &Plan { call, heads, head_size, blocks, .. } = plan;
        let (quantizes, all_blocks) = (plan.quantizes(), plan.prefix_blocks + blocks);
        let coarse_blocks = if quantizes { all_blocks } else { 0 };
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
            centres: each_head(F32, &[head_size])?,
            peaks: each_head(F32, &[MOST_PIECES, head_size])?,
            queries_and_keys: [
                Some(each_head(I8, &[queries, head_size])?),
                Some(each_head(F32, &[queries])?),
                (quantizes && call.smooth_k).then_some(each_head(F32, &[queries])?),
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
                each_head(I32, &[blocks, plan.exact_blocks()])?,
                each_head(I32, &[blocks, coarse_blocks + 1])?,
                each_head(I32, &[2, blocks])?,
            ],
            turns: each_head(I32, &[blocks])?,
        })
    }
}

fn number(value: usize) -> Value<'static> {
    Value::Integer(value as i64)
}

impl Plan<'_> {
    fn scale(&self) -> Value<'static> {
        ((self.head_size as f64).sqrt().recip() as f32).into()
    }

    /// The arguments that say where each block's tokens lie.
    fn order(&self, parts: &Parts) -> [Value<'static>; 4] {
        let [_, height, width] = self.call.video_shape;
        [
            parts.cells.into(),
            number(self.call.prefix_tokens),
            number(height * width),
            number(self.call.query_block_size),
        ]
    }
}

pub(super) fn all(plan: &Plan, parts: &Parts, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
    let call = plan.call;
    let [q, k, v, o] = [call.q, call.k, call.v, outputs[0]].map(|view| view.transpose(1, 2));
    let (q, k, v, o) = (q?, k?, v?, o?);
    plan.frame.cells.write(parts.cells, launch)?;
    prepare(plan, parts, [q, k, v], launch)?;
    draft_map(plan, parts, launch)?;
    route(plan, parts, &outputs[1..outputs.len() - 1], launch)?;
    let prefix = 0..call.prefix_tokens;
    attention(q.slice(2, prefix.clone())?, k, v).launches(&[o.slice(2, prefix)?], launch)?;
    let arguments = [
        &[q.index(0, 0)?.into()][..],
        &plan.order(parts),
        &[plan.scale(), plan.is_nearly_full().into()],
        &parts.queries_and_keys.map(Value::from),
        &[parts.live.into()],
        &parts.values.map(Value::from),
        &parts.lists.map(Value::from),
        &[parts.turns.into(), o.index(0, 0)?.into()],
    ];
    Ok(launch(StockKernel::DraftAttention, &arguments.concat())?)
}

fn prepare(plan: &Plan, parts: &Parts, [q, k, v]: [TensorView; 3], launch: Launcher) -> Result<(), Error> {
    let in_batch = |part: Part| part.broadcast(&[&[1], part.shape()].concat()).map(Value::from);
    launch(StockKernel::Survey, &[k.into(), v.into(), in_batch(parts.centres)?, in_batch(parts.peaks)?])?;
    let [q, k, v] = [q.index(0, 0)?, k.index(0, 0)?, v.index(0, 0)?].map(Value::from);
    let centres = (plan.quantizes() && plan.call.smooth_k).then_some(parts.centres);
    if let Some(centres) = centres {
        launch(StockKernel::DraftCentre, &[k, centres.into()])?;
    }
    let order = plan.order(parts);
    let arguments = [
        &[q, k][..],
        &order,
        &[centres.into(), plan.scale()],
        &parts.queries_and_keys.map(Value::from),
        &[parts.live.into(), parts.pools.index(2, 0)?.into()],
    ];
    launch(StockKernel::DraftPrepare, &arguments.concat())?;
    let groups = number(parts.live.shape()[0]);
    let arguments = [&[v][..], &order, &[groups, parts.peaks.into()], &parts.values.map(Value::from)];
    launch(StockKernel::DraftValues, &arguments.concat())?;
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
    launch(StockKernel::DraftLogits, &[q, k, live, number(plan.way as usize), plan.scale(), parts.logits.into()])?;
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
        &[anchored_class, number(plan.prefix_blocks), plan.has_exact_prefix().into()],
        &parts.lists.map(Value::from),
        &[indices?.into(), counts?.into(), classes?.into()],
    ];
    launch(StockKernel::DraftLists, &arguments.concat())?;
    Ok(launch(StockKernel::DraftOrder, &[parts.lists[2].into(), parts.turns.into()])?)
}

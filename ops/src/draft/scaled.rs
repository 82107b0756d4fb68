//! The classes that run in NVFP4 and MXFP8, on the GPUs that have those.

use super::launches::Parts;
use super::plan::{Class, Plan};
use crate::attention::quantized::Sizes;
use crate::attention::scaled_operands::{Centring, Format, ScaledOperands, Survey};
use crate::floats::retyped;
use crate::operator::number;
use crate::scratch::Scratch;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{F16, F32};
use warploom_runtime::{TensorView, Value};

pub(super) struct ScaledParts {
    surveys: [Survey; 3],
    classes: Vec<(Class, ScaledOperands)>,
    /// f32 `[H, video slots]`: with `o`, the result of the classes so far.
    pub lse: TensorView<'static>,
}

impl ScaledParts {
    pub fn take(plan: &Plan, scratch: &mut Scratch) -> Result<Option<Self>, Error> {
        if plan.scaled_classes().next().is_none() {
            return Ok(None);
        }
        let (heads, size, tokens, block) =
            (plan.heads, plan.head_size, plan.call.q.shape()[1], plan.call.query_block_size);
        let sizes = Sizes { batch: 1, heads, key_heads: heads, queries: tokens, keys: tokens, size, value_size: size };
        let slots = Sizes { queries: plan.blocks * block, keys: (plan.prefix_blocks + plan.blocks) * block, ..sizes };
        let (surveys, lse) = (Survey::take_all(scratch, sizes)?, scratch.take(F32, &[heads, slots.queries])?);
        // One class is done before the next is quantized, so they share their memory.
        let start = scratch.clone();
        let mut take = |(class, format): (Class, Format)| {
            let mut own = start.clone();
            let operands = ScaledOperands::take(&mut own, slots, format)?;
            scratch.reach(&own);
            Ok((class, operands))
        };
        Ok(Some(Self { surveys, classes: plan.scaled_classes().map(&mut take).collect::<Result<_, Error>>()?, lse }))
    }

    /// `inputs` and `o` are `[1, H, tokens, D]`.
    pub fn attend(
        &self,
        plan: &Plan,
        parts: &Parts,
        (inputs, o): ([TensorView; 3], TensorView),
        launch: Launcher,
    ) -> Result<(), Error> {
        let centres = parts.centres(plan).map(|centres| centres.reshape(&[1, plan.heads, 1, 1, plan.head_size]));
        let centrings = [None, centres.transpose()?].map(Centring::on);
        let [cells, prefix, area, block_size] = plan.order(parts);
        let first = |side| number(if side == 0 { plan.prefix_blocks * plan.call.query_block_size } else { 0 });
        Survey::fill_all(&self.surveys, inputs, launch)?;
        for ((_, operands), arguments) in self.classes.iter().zip(self.main_loops(plan, parts, o)?) {
            let order = |side| [cells, prefix, area, block_size, first(side)];
            operands.quantize(inputs, &self.surveys, centrings, order, launch)?;
            launch(StockKernel::DraftScaledAttention, &arguments)?;
        }
        Ok(())
    }

    /// The arguments of [`StockKernel::DraftScaledAttention`] for each class in turn.
    pub fn main_loops<'a>(&self, plan: &Plan, parts: &Parts, o: TensorView<'a>) -> Result<Vec<Vec<Value<'a>>>, Error> {
        let arguments = |(turn, (class, operands)): (usize, &(Class, ScaledOperands))| {
            let rest = [
                parts.live.into(),
                parts.lists[*class as usize].into(),
                parts.lengths.index(1, *class as usize)?.into(),
                parts.turns.into(),
                (turn > 0 || plan.has_unscaled_classes()).into(),
                retyped(o, F16)?.index(0, 0)?.into(),
                self.lse.into(),
            ];
            let format = [number(operands.format as usize)];
            Ok([&operands.arguments(plan.scale(), o)[..], &format, &plan.order(parts), &rest].concat())
        };
        self.classes.iter().enumerate().map(arguments).collect()
    }
}

//! A report of what the compiler chose, and why.

use crate::layout::Conversion;
use crate::package::entry_name;
use crate::plan::{Op, Plan, judge};
use crate::variants::{Choice, Job, describe};
use crate::{Error, Options, llvm, lower};
use std::str::FromStr;
use warploom_dsl::Module;

/// A form of a kernel on its way to PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Tile,
    Plan,
    Machine,
    Llvm,
    Ptx,
}

impl FromStr for Stage {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let stages = [Self::Tile, Self::Plan, Self::Machine, Self::Llvm, Self::Ptx];
        let found = stages.into_iter().find(|stage| format!("{stage:?}").eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("unknown stage `{name}`; the stages are tile, plan, machine, llvm and ptx"))
    }
}

/// For each specialisation and target: the variants that [`compile`](crate::compile) would build, each also in the stages
/// of `show`, and the schedules that were refused.
pub fn explain(module: &Module, options: &Options, show: &[Stage]) -> Result<String, Error> {
    let mut lines = Vec::new();
    for job in Job::all(module, options)? {
        let sources = job.sources()?;
        let search = job.search(&sources)?;
        let (choices, legal) = (describe(&job.specialization.choices), search.legal);
        lines.push(format!(
            "{} on {}: {legal} legal schedules",
            format!("{} {choices}", job.kernel.name).trim(),
            job.target.name
        ));
        for choice in &search.chosen {
            let plan = choice.plan();
            lines.push(format!("  chosen: {}", format!("{} {}", describe(choice.tiling), plan.schedule).trim()));
            lines.extend(
                resources(choice, &plan)
                    .into_iter()
                    .chain(moves(module, &plan))
                    .chain(unstreamed(module, &plan))
                    .map(|line| format!("    {line}")),
            );
            lines.extend(show.iter().map(|&stage| format!("--- {stage:?} ---\n{}", listing(&plan, options, stage))));
        }
        lines.extend(
            search.refused.iter().map(|r| {
                format!("  refused: {}: {}", format!("{} {}", describe(r.tiling), r.settings).trim(), r.reason)
            }),
        );
        lines.push(String::new());
    }
    Ok(lines.join("\n"))
}

fn resources(choice: &Choice, plan: &Plan) -> Vec<String> {
    let (signature, memory, registers) = (&plan.source.kernel.signature, &plan.memory, plan.registers);
    let limit = registers.traded.map_or(registers.at_entry, |(consumer, _)| consumer);
    let mut lines = vec![
        format!("{} threads; about {} of {limit} registers", registers.threads, plan.draft.registers),
        format!("estimated cycles an instance: {}", choice.candidate.cost.0.show(signature)),
        format!("shared memory: {} bytes", memory.bytes),
    ];
    for (ring, slots) in memory.rings.iter().enumerate() {
        let channels = plan.draft.channels.iter().filter(|channel| channel.ring == ring);
        let tensors: Vec<&str> = channels
            .flat_map(|channel| channel.load.windows())
            .map(|own| signature.param(own.tensor).name.as_str())
            .collect();
        let multicast = if plan.draft.rings[ring].multicast { ", multicast" } else { "" };
        lines.push(format!("  {} × {} for {}{multicast}", slots.depth, slots.bytes, tensors.join(", ")));
    }
    let (staging, scratch) = (memory.staging, plan.draft.needs.scratch_bytes);
    lines
        .extend((staging.bytes > 0).then(|| format!("  {} × {} for each warp's stores", staging.depth, staging.bytes)));
    lines.extend((scratch > 0).then(|| format!("  {scratch} of scratch")));
    lines.extend((memory.tensor_columns > 0).then(|| format!("tensor memory: {} columns", memory.tensor_columns)));
    lines
}

/// The matrices on their way to a dot that no schedule can stream.
fn unstreamed(module: &Module, plan: &Plan) -> Vec<String> {
    let matrices = judge(plan.source).into_iter().filter(|verdict| verdict.load.shape.len() > 1);
    let lines = matrices.filter_map(|verdict| {
        let name = &plan.source.kernel.signature.param(verdict.load.window.tensor).name;
        Some(format!("{}: `{name}` does not stream: {}", module.locate(verdict.span), verdict.channel.err()?))
    });
    lines.collect()
}

/// The dots, and every place where elements change threads.
fn moves(module: &Module, plan: &Plan) -> Vec<String> {
    let (program, mut lines) = (&plan.draft.sequential, Vec::new());
    program.body.walk(&mut |inst| {
        let how = match inst.op() {
            Some(Op::Start(product)) => {
                let product = &plan.draft.products[*product];
                return lines.push(format!(
                    "{}: dot of {} and {} on the {:?} unit",
                    module.locate(inst.span),
                    product.a,
                    product.b,
                    product.unit
                ));
            }
            Some(Op::Convert(Conversion::Shuffle { .. })) => "by shuffles",
            Some(Op::Convert(Conversion::Shared) | Op::Exchange(_)) => "through shared memory",
            Some(Op::Write) => "as an operand",
            _ => return,
        };
        let [from, to] = [inst.args[0], inst.results[0]].map(|value| program.type_of(value));
        lines.push(format!("{}: layout conversion {how}, {from} to {to}", module.locate(inst.span)));
    });
    lines
}

fn listing(plan: &Plan, options: &Options, stage: Stage) -> String {
    let function = || lower::function(plan, &entry_name(&plan.source.kernel.name), options.all_aligned).0;
    match (stage, &plan.producer) {
        (Stage::Tile, _) => plan.source.kernel.to_string(),
        (Stage::Plan, Some(producer)) => format!("producer:\n{producer}\nconsumers:\n{}", plan.compute),
        (Stage::Plan, None) => plan.compute.to_string(),
        (Stage::Machine, _) => function().program.to_string(),
        (Stage::Llvm, _) => llvm::to_text(&function(), plan.source.target),
        (Stage::Ptx, _) => llvm::to_ptx(&function(), plan.source.target),
    }
}

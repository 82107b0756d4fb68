//! Builds the chosen variants, and describes each to the runtime.

use crate::plan::Plan;
use crate::translations::Translations;
use crate::variants::{Choice, Job, describe};
use crate::{Error, lower};
use itertools::Itertools;
use rayon::prelude::*;
use warploom_runtime::Bundle;
use warploom_runtime::manifest::{Architecture, Argument, Grid, Specialization, Variant};
use warploom_targets::Feature;
use warploom_types::{ParamId, ParamKind, Signature};

const MOST_PARAMETER_BYTES: usize = 4096;

/// The variants of one specialisation with their PTX. `jobs` has it on each target, oldest first.
pub fn build(jobs: &[Job]) -> Result<(Signature, Vec<(Variant, String)>), Error> {
    let (unprepared, translations, mut variants) = (jobs[0].sources()?, Translations::default(), Vec::new());
    let mut add = |job: &Job, chosen: &[Choice]| {
        variants.par_extend(chosen.par_iter().map(|choice| variant(job, choice, &translations)));
    };
    // Searching takes longer than building, so a target tries what the one before it chose, if the two are alike.
    for family in jobs.chunk_by(Job::is_like) {
        let sources = unprepared.for_target(family[0].target);
        let chosen = family[0].search(&sources)?.chosen;
        add(&family[0], &chosen);
        for job in &family[1..] {
            let own = unprepared.for_target(job.target);
            match chosen.iter().map(|choice| job.repeat(choice, &own)).collect::<Option<Vec<_>>>() {
                Some(repeated) => add(job, &repeated),
                None => add(job, &job.search(&own)?.chosen),
            }
        }
    }
    Ok((unprepared.signature().clone(), variants.into_iter().collect::<Result<_, _>>()?))
}

/// A line for each specialisation that has a variant whose tiles do not fit in registers.
pub fn warnings(bundle: &Bundle) -> Vec<String> {
    let mut lines = Vec::new();
    for kernel in &bundle.manifest().kernels {
        for Specialization { choices, variants, .. } in &kernel.specializations {
            let targets = variants.iter().filter(|variant| variant.spills).map(|variant| &variant.target.name);
            let (subject, targets) = (format!("`{}` {}", kernel.name, describe(choices)), targets.dedup().join(", "));
            lines.extend((!targets.is_empty()).then(|| {
                format!(
                    "the tiles of {} do not fit in registers on {targets}, so it will spill and run slowly; offer \
                     smaller tiles with `tune`",
                    subject.trim()
                )
            }));
        }
    }
    lines
}

impl<'a> Choice<'a> {
    pub fn plan(&'a self) -> Plan<'a> {
        Plan::new(self.source, &self.candidate.draft, self.candidate.schedule)
            .expect("only legal candidates are chosen")
    }
}

/// A name that is legal in PTX and in a file name, whatever the kernel is called.
pub fn entry_name(kernel: &str) -> String {
    format!("warploom_{}", kernel.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
}

/// Leaves out the version and the target, so that the names of two modules tell whether they hold the same code.
fn digest_of_body(ptx: &str) -> String {
    let (_, body) = ptx.split_once(".address_size").expect("LLVM ends the head with it");
    blake3::hash(body.as_bytes()).to_string()
}

pub fn variant(job: &Job, choice: &Choice, translations: &Translations) -> Result<(Variant, String), Error> {
    let (plan, target, entry) = (choice.plan(), job.target, entry_name(&job.kernel.name));
    let (function, arguments) = lower::function(&plan, &entry, job.options.all_aligned);
    let tensors = (0..).zip(&plan.source.kernel.signature.params);
    let tensors =
        tensors.filter(|(_, param)| matches!(param.kind, ParamKind::Tensor { .. })).map(|(at, _)| ParamId(at));
    // A tensor map takes 128 bytes, and up to 56 more to align it.
    let bytes: usize =
        arguments.iter().map(|argument| if let Argument::TensorMap { .. } = argument { 184 } else { 8 }).sum();
    if bytes > MOST_PARAMETER_BYTES {
        return Err(job.error(format!(
            "a launch would pass {bytes} bytes of arguments, and may pass {MOST_PARAMETER_BYTES}; split the kernel"
        )));
    }
    let ptx = translations.to_ptx(&function, target);
    let variant = Variant {
        target: Architecture { ptx_version: function.ptx_version, ..target.architecture() },
        tiles: choice.tiling.clone(),
        schedule: plan.schedule.to_string(),
        module: format!("{entry}-{}-{:.12}", target.name, digest_of_body(&ptx)),
        entry,
        aligned: if job.options.all_aligned { tensors.collect() } else { choice.aligned() },
        threads: function.threads,
        shared_bytes: plan.memory.bytes,
        spills: plan.registers.spills,
        grid: Grid {
            extents: lower::grid_extents(&plan),
            cluster: function.cluster,
            blocks_per_sm: function.blocks_per_sm,
            persistent: plan.schedule.persistent,
            starts_early: target.has(Feature::EarlyStart),
        },
        arguments,
        cycles: choice.candidate.cost.0.clone(),
    };
    Ok((variant, ptx))
}

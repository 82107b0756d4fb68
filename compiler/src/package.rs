//! Builds the chosen variants, and describes each to the runtime.

use crate::plan::Plan;
use crate::variants::{Choice, Job};
use crate::{Error, llvm, lower};

use rayon::prelude::*;
use warploom_runtime::manifest::{Architecture, Argument, Grid, Variant};
use warploom_targets::Feature;
use warploom_types::Signature;

const MOST_PARAMETER_BYTES: usize = 4096;

/// The variants with their PTX.
pub fn build(job: &Job) -> Result<(Signature, Vec<(Variant, String)>), Error> {
    let sources = job.sources()?;
    let variants: Vec<_> = job.search(&sources)?.chosen.par_iter().map(|choice| variant(job, choice)).collect();
    Ok((sources[0].kernel.signature.clone(), variants.into_iter().collect::<Result<_, _>>()?))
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

pub fn variant(job: &Job, choice: &Choice) -> Result<(Variant, String), Error> {
    let (plan, target, entry) = (choice.plan(), job.target, entry_name(&job.kernel.name));
    let (function, arguments) = lower::function(&plan, &entry);
    // A tensor map takes 128 bytes, and up to 56 more to align it.
    let bytes: usize =
        arguments.iter().map(|argument| if let Argument::TensorMap { .. } = argument { 184 } else { 8 }).sum();
    if bytes > MOST_PARAMETER_BYTES {
        return Err(job.error(format!(
            "a launch would pass {bytes} bytes of arguments, and may pass {MOST_PARAMETER_BYTES}; split the kernel"
        )));
    }
    let ptx = llvm::to_ptx(&function, target);
    let variant = Variant {
        target: Architecture {
            name: target.name.clone(),
            capability: target.capability,
            exclusive: target.exclusive,
            ptx_version: function.ptx_version,
        },
        tiles: choice.tiling.clone(),
        schedule: plan.schedule.to_string(),
        module: format!("{entry}-{}-{:.12}", target.name, blake3::hash(ptx.as_bytes()).to_hex().as_str()),
        entry,
        aligned: choice.aligned(),
        threads: function.threads,
        shared_bytes: plan.memory.bytes,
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

//! Compiles tile kernels to PTX.
//!
//! ```
//! use warploom_compiler::{Options, compile};
//!
//! let source = "
//!     kernel double(x: f32[N], out y: f32[N]) {
//!         grid n in tiles(N, 1024) { y[n] = x[n] * 2.0; }
//!     }";
//! let module = warploom_dsl::Module::parse("double.tile", source)?;
//! let bundle = compile(&module, &Options::for_targets("sm80,sm90")?)?;
//! assert_eq!(bundle.manifest().kernels[0].specializations[0].variants[0].target.name, "sm80");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod embed;
mod explain;
mod layout;
mod limits;
mod llvm;
mod lower;
mod machine;
mod options;
mod package;
mod plan;
mod schedule;
mod search;
mod tile;
mod translations;
mod variants;

pub use explain::{Stage, explain};
pub use options::{Options, default_targets};
pub use package::warnings;
use rayon::prelude::*;
pub use schedule::{Cluster, Pins, Request, Schedule, Schedules};
pub use search::{DEFAULT_BREADTH, pin, search};
use std::collections::BTreeMap;
use std::path::PathBuf;
use variants::Job;
use warploom_dsl::{Diagnostics, Module};
use warploom_runtime::Bundle;
use warploom_runtime::manifest::{FORMAT_VERSION, Kernel, Manifest, Specialization};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A mistake in a kernel, or a kernel that no schedule fits.
    #[error(transparent)]
    Source(#[from] Diagnostics),
    #[error("{}: {cause}", path.display())]
    ScheduleFile { path: PathBuf, cause: String },
    #[error(transparent)]
    Target(#[from] warploom_targets::UnknownTarget),
    #[error(transparent)]
    Device(#[from] warploom_targets::NoTarget),
    /// The options name a kernel or a choice that the source lacks.
    #[error("{0}")]
    Selection(String),
    /// From a search, which runs what it compiles.
    #[error(transparent)]
    Runtime(#[from] warploom_runtime::Error),
}

/// Compiles the kernels of `module` that `options` select, in parallel. Equal input gives equal bytes.
pub fn compile(module: &Module, options: &Options) -> Result<Bundle, Error> {
    let jobs = Job::all(module, options)?;
    Job::check_count(&jobs)?;
    let on_each_target: Vec<_> = jobs.chunks(options.targets.len().max(1)).collect();
    let built: Vec<_> = on_each_target.par_iter().map(|jobs| package::build(jobs)).collect();
    let (mut kernels, mut modules) = (Vec::<Kernel>::new(), BTreeMap::new());
    for (job, built) in on_each_target.iter().map(|jobs| &jobs[0]).zip(built) {
        let (signature, variants) = built?;
        if kernels.last().is_none_or(|kernel| kernel.name != job.kernel.name) {
            kernels.push(Kernel {
                name: job.kernel.name.clone(),
                doc: job.kernel.doc.clone(),
                specializations: Vec::new(),
            });
        }
        let (variants, texts): (Vec<_>, Vec<_>) = variants.into_iter().unzip();
        modules.extend(variants.iter().map(|variant| variant.module.clone()).zip(texts));
        let specialization = Specialization { choices: job.specialization.choices.clone(), signature, variants };
        kernels.last_mut().expect("it was just added").specializations.push(specialization);
    }
    Ok(Bundle::new(Manifest { format_version: FORMAT_VERSION, kernels }, modules))
}

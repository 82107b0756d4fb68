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
mod llvm;
mod lower;
mod machine;
mod options;
mod package;
mod plan;
mod schedule;
mod search;
mod tile;
mod variants;

pub use explain::{Stage, explain};
pub use options::{Options, default_targets};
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
    let built: Vec<_> = jobs.par_iter().map(package::build).collect();
    let (mut kernels, mut modules) = (Vec::<Kernel>::new(), BTreeMap::new());
    for (job, built) in jobs.iter().zip(built) {
        let (signature, variants) = built?;
        if kernels.last().is_none_or(|kernel| kernel.name != job.kernel.name) {
            kernels.push(Kernel {
                name: job.kernel.name.clone(),
                doc: job.kernel.doc.clone(),
                specializations: Vec::new(),
            });
        }
        let specializations = &mut kernels.last_mut().expect("it was just added").specializations;
        if specializations.last().is_none_or(|last| last.choices != job.specialization.choices) {
            specializations.push(Specialization {
                choices: job.specialization.choices.clone(),
                signature,
                variants: Vec::new(),
            });
        }
        for (variant, ptx) in variants {
            modules.insert(variant.module.clone(), ptx);
            specializations.last_mut().expect("it was just added").variants.push(variant);
        }
    }
    Ok(Bundle::new(Manifest { format_version: FORMAT_VERSION, kernels }, modules))
}

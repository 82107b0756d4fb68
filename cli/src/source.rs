//! A `.tile` file, and the options that say what to compile of it.

use crate::{
    call::{Call, CallOptions},
    pairs,
};
use anyhow::Result;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use warploom_compiler::{Options, Schedules};
use warploom_dsl::{KernelInfo, Module};
use warploom_runtime::{Bundle, Device, Kernel};
use warploom_targets::Target;

/// What `build` and `explain` compile.
#[derive(clap::Args)]
pub struct BuildOptions {
    /// The .tile file
    file: PathBuf,
    /// The targets, such as sm90,sm80 [default: WARPLOOM_TARGETS, or else all]
    #[arg(long, value_name = "TARGETS")]
    target: Option<String>,
    /// Only this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Only the specialisations with these choices, such as T=bf16,causal=true
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = pairs::parse::<String>)]
    set: Vec<(String, String)>,
    /// Every legal schedule, not just the most promising
    #[arg(long)]
    exhaustive: bool,
    /// Leave out the variant for unaligned views, which is the slowest to compile
    #[arg(long)]
    aligned_only: bool,
    /// Leave out all code for unaligned views, so that every tensor must be aligned
    #[arg(long)]
    all_aligned: bool,
}

/// Which variants `run` and `bench` launch.
#[derive(clap::Args)]
pub struct VariantOptions {
    /// Use this target's code, such as sm80 on a newer GPU [default: the newest that the device runs]
    #[arg(long, value_parser = warploom_targets::by_name)]
    pub target: Option<&'static Target>,
    /// Every variant that can serve the call, not just the one that is selected
    #[arg(long)]
    pub all: bool,
    /// Compile every legal schedule, not just the most promising
    #[arg(long)]
    pub exhaustive: bool,
}

/// A call, and the kernel compiled for it.
pub struct Compiled<'a> {
    pub info: &'a KernelInfo,
    pub call: Call,
    pub kernel: Kernel,
}

impl BuildOptions {
    pub fn load(&self) -> Result<(Module, Options)> {
        let module = Module::load(&self.file)?;
        let specializations = module.kernels().iter().flat_map(|kernel| &kernel.specializations);
        let names: Vec<_> = specializations.flat_map(|own| own.choices.keys()).map(String::as_str).collect();
        let options = Options {
            targets: targets(self.target.as_deref())?,
            schedules: Schedules::beside(&self.file)?,
            kernel: self.kernel.clone(),
            choices: pairs::to_map("--set", &self.set, &names)?,
            exhaustive: self.exhaustive,
            aligned_only: self.aligned_only,
            all_aligned: self.all_aligned,
        };
        Ok((module, options))
    }
}

impl VariantOptions {
    /// Compiles the one specialisation that a call needs, for one target.
    pub fn compile<'a>(
        &self,
        module: &'a Module,
        file: &Path,
        options: &CallOptions,
        device: &Arc<dyn Device>,
    ) -> Result<Compiled<'a>> {
        let (info, call) = resolve(module, options)?;
        let options = Options {
            targets: vec![
                self.target
                    .map_or_else(|| warploom_targets::best_for(device.description(), warploom_targets::all()), Ok)?,
            ],
            schedules: Schedules::beside(file)?,
            kernel: Some(info.name.clone()),
            choices: info.specializations[call.specialization].choices.clone(),
            exhaustive: self.exhaustive,
            aligned_only: false,
            all_aligned: false,
        };
        let bundle = warploom_compiler::compile(module, &options)?;
        warn(&bundle);
        Ok(Compiled { info, call, kernel: bundle.kernel(&info.name, device)? })
    }

    /// How many of the candidates to launch.
    pub fn limit(&self) -> usize {
        if self.all { usize::MAX } else { 1 }
    }
}

pub fn warn(bundle: &Bundle) {
    warploom_compiler::warnings(bundle).iter().for_each(|warning| eprintln!("warning: {warning}"));
}

/// The kernel that the options pick, and the call of it that they describe.
pub fn resolve<'a>(module: &'a Module, options: &CallOptions) -> Result<(&'a KernelInfo, Call)> {
    let info = &module.kernels()[options.pick_kernel(module.kernels().iter().map(|kernel| &kernel.name))?];
    let signatures =
        info.specializations.iter().map(|own| Ok(module.instantiate(info, own, &own.tilings[0])?.signature));
    let signatures = signatures.collect::<Result<Vec<_>>>()?;
    let call =
        options.resolve(&info.specializations.iter().map(|own| &own.choices).zip(&signatures).collect::<Vec<_>>())?;
    Ok((info, call))
}

/// What a `--target` option with these names, or its absence, stands for.
pub fn targets(names: Option<&str>) -> Result<Vec<&'static Target>> {
    Ok(match names {
        Some(names) => Options::for_targets(names)?.targets,
        None => warploom_compiler::default_targets()?,
    })
}

use crate::{
    pairs,
    source::{BuildOptions, warn},
};
use anyhow::Result;
use std::{collections::BTreeMap, path::PathBuf};

#[derive(clap::Args)]
pub struct Build {
    #[command(flatten)]
    source: BuildOptions,
    /// The folder for manifest.ron and the .ptx files
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

impl Build {
    pub fn execute(self) -> Result<()> {
        let (module, options) = self.source.load()?;
        let bundle = warploom_compiler::compile(&module, &options)?;
        warn(&bundle);
        bundle.write_dir(&self.output)?;
        for kernel in &bundle.manifest().kernels {
            let mut counts = BTreeMap::<_, usize>::new();
            for variant in kernel.specializations.iter().flat_map(|specialization| &specialization.variants) {
                *counts.entry((variant.target.capability, &variant.target.name)).or_default() += 1;
            }
            let counts = pairs::show(counts.iter().map(|((_, target), count)| (target, count)));
            say!("{}: variants for each target: {counts}", kernel.name)?;
        }
        Ok(say!("wrote {}", self.output.display())?)
    }
}

use anyhow::Result;
use std::path::PathBuf;
use warploom_dsl::Module;

#[derive(clap::Args)]
pub struct Check {
    /// The .tile file
    file: PathBuf,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let module = Module::load(&self.file)?;
        module.check()?;
        let names: Vec<_> = module.kernels().iter().map(|kernel| &*kernel.name).collect();
        let kernels = if names.is_empty() { "no kernels".to_owned() } else { names.join(", ") };
        Ok(say!("{}: ok ({kernels})", self.file.display())?)
    }
}

use crate::source::BuildOptions;
use anyhow::Result;
use warploom_compiler::Stage;

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    source: BuildOptions,
    /// Also print these forms of each variant: tile, plan, machine, llvm, ptx
    #[arg(long, value_name = "STAGE", value_delimiter = ',')]
    show: Vec<Stage>,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        let (module, options) = self.source.load()?;
        Ok(say!("{}", warploom_compiler::explain(&module, &options, &self.show)?.trim_end())?)
    }
}

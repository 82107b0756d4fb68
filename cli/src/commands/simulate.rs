use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Simulate {
    /// CASE.json, with CASE.ptx and CASE.safetensors beside it
    case: PathBuf,
    /// Chooses the order in which warps and copies run
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Simulate {
    pub fn execute(self) -> Result<()> {
        Ok(say!("{}", warploom_simulator::run_case(&self.case, self.seed)?)?)
    }
}

//! One module for each command.

mod bench;
mod build;
mod check;
mod devices;
mod explain;
mod export;
mod fmt;
mod run;
mod simulate;
mod tune;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Type-check a file
    Check(check::Check),
    /// Make the spaces and indentation of source files regular
    Fmt(fmt::Fmt),
    /// Compile a file to a manifest and readable PTX
    Build(build::Build),
    /// Run a kernel once, and compare its results with the interpreter's
    Run(run::Run),
    /// Time a kernel, from a cold L2 cache
    Bench(bench::Bench),
    /// Find the fastest variant for a call on a GPU, and have later launches use it
    Tune(tune::Tune),
    /// Show which schedules the compiler chose and refused, and why
    Explain(explain::Explain),
    /// Write a crate of compiled kernels and their launchers, which builds without LLVM
    Export(export::Export),
    /// List the GPUs and the simulated devices
    Devices,
    /// Run a PTX test case on the simulator
    Simulate(simulate::Simulate),
}

impl Command {
    pub fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Check(command) => command.execute(),
            Self::Fmt(command) => command.execute(),
            Self::Build(command) => command.execute(),
            Self::Run(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Tune(command) => command.execute(),
            Self::Explain(command) => command.execute(),
            Self::Export(command) => command.execute(),
            Self::Devices => devices::execute(),
            Self::Simulate(command) => command.execute(),
        }
    }
}

//! The `warploom` command.

/// As `println!`, but a closed pipe is an error to return and not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))
    };
}

mod call;
mod commands;
mod compare;
mod device;
mod pairs;
mod resident;
mod source;
mod stock;
mod tensor_file;

use clap::Parser;
use commands::Command;
use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};
use warploom_dsl::Diagnostics;

// inkwell drags in LLVM's interpreter, and with it a library whose name differs between distributions.
#[cfg(all(unix, feature = "static-ffi"))]
#[allow(unsafe_code)]
#[link(name = "ffi", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// Compiles tile kernels to PTX, and runs them on a GPU or on the simulator.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Err(error) = Cli::parse().command.execute() else { return ExitCode::SUCCESS };
    let diagnostics = match error.downcast_ref() {
        Some(warploom_compiler::Error::Source(diagnostics)) => Some(diagnostics),
        _ => error.downcast_ref::<Diagnostics>(),
    };
    match diagnostics {
        Some(errors) if io::stderr().is_terminal() => eprintln!("{}", errors.coloured()),
        Some(errors) => eprintln!("{errors}"),
        None if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) => {}
        None => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}

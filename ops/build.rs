//! Compiles each `kernels/NAME.tile` into `NAME.bundle`, which the library embeds.

use std::{env, ffi::OsStr, fs, path::Path};
use warploom_compiler::{Options, Schedules, compile};
use warploom_dsl::Module;

const DEFAULT_TARGETS: &str = "sm80,sm90";

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed=WARPLOOM_TARGETS");
    let named = env::var("WARPLOOM_TARGETS").ok().filter(|names| !names.is_empty());
    let targets = Options::for_targets(named.as_deref().unwrap_or(DEFAULT_TARGETS))?;
    let out_dir = env::var("OUT_DIR")?;
    for entry in fs::read_dir("kernels")? {
        let entry = entry?;
        let source = entry.path();
        if source.extension() == Some(OsStr::new("tile")) {
            let options = Options { schedules: Schedules::beside(&source)?, ..targets.clone() };
            let bundle = compile(&Module::load(&source)?, &options)?;
            fs::write(Path::new(&out_dir).join(entry.file_name()).with_extension("bundle"), bundle.to_bytes()?)?;
        }
    }
    Ok(())
}

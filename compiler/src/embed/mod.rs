//! Compiles a folder of kernels into a Rust crate. This is a whole `build.rs`:
//!
//! ```no_run
//! # #[allow(clippy::needless_doctest_main)]
//! fn main() {
//!     warploom_compiler::embed::build("kernels");
//! }
//! ```
//!
//! The crate then gets a typed launcher for each kernel from `warploom_runtime::include_kernels!()`.

mod cache;
mod cubin;
mod folder;
mod generics;
mod launchers;
mod text;

pub use cache::Cache;
pub use cubin::add_cubins;
pub use folder::{compile_sources, merge};

use crate::{Options, default_targets};
use itertools::Itertools;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, io};
use warploom_runtime::{Bundle, BundleError};
use warploom_targets::Target;

const LAUNCHERS_FILE: &str = "kernels.rs";
const BUNDLE_FILE: &str = "kernels.bundle";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Compile(#[from] crate::Error),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    /// One for each source file that failed.
    #[error("{}", .0.iter().join("\n\n"))]
    Several(Vec<Error>),
    #[error("{0}")]
    Refused(String),
}

/// Compiles every `.tile` file under `folder`, for the targets that `WARPLOOM_TARGETS` names or else for all. Call it
/// once, from a build script. What goes wrong is reported to cargo, which then fails the build.
pub fn build(folder: impl AsRef<Path>) {
    report(folder.as_ref(), default_targets());
}

/// As [`build`], for `targets`, such as `sm80,sm90`, unless `WARPLOOM_TARGETS` names others.
pub fn build_for(folder: impl AsRef<Path>, targets: &str) {
    let is_overridden = env::var_os("WARPLOOM_TARGETS").is_some_and(|names| !names.is_empty());
    let named = || Ok(Options::for_targets(targets)?.targets);
    report(folder.as_ref(), if is_overridden { default_targets() } else { named() });
}

/// The names and contents of two files that belong side by side: the Rust source of the launchers, and their bundle.
pub fn generate(bundle: &Bundle) -> Result<[(&'static str, Vec<u8>); 2], Error> {
    Ok([(LAUNCHERS_FILE, launchers::source(bundle.manifest())?.into_bytes()), (BUNDLE_FILE, bundle.to_bytes()?)])
}

fn report(folder: &Path, targets: Result<Vec<&'static Target>, crate::Error>) {
    println!("cargo::rerun-if-changed={}", folder.display());
    println!("cargo::rerun-if-env-changed=WARPLOOM_TARGETS");
    match targets.map_err(Error::from).and_then(|targets| build_in_out_dir(folder, &targets)) {
        Ok(launchers) => println!("cargo::rustc-env=WARPLOOM_LAUNCHERS={}", launchers.display()),
        Err(error) => {
            // Cargo puts its own "error:" before each line.
            for line in error.to_string().lines() {
                println!("cargo::error={}", line.strip_prefix("error: ").unwrap_or(line));
            }
        }
    }
}

/// Gives the path of the launchers.
fn build_in_out_dir(folder: &Path, targets: &[&'static Target]) -> Result<PathBuf, Error> {
    static CALLED: AtomicBool = AtomicBool::new(false);
    if CALLED.swap(true, Ordering::Relaxed) {
        return Err(Error::Refused("a crate embeds one folder of kernels; make the others its subfolders".into()));
    }
    let out_dir =
        env::var_os("OUT_DIR").ok_or_else(|| Error::Refused("`embed::build` belongs in a build script".into()))?;
    let out_dir = Path::new(&out_dir).join("warploom");
    // The running program holds the compiler, its libraries and LLVM, so no change to any of them goes unnoticed.
    let compiler = env::current_exe().map_err(at("the build script"))?;
    let cache = Cache::open(&out_dir.join("cache"), &compiler)?;
    let bundle = compile_sources(folder, targets, Some(&cache))?;
    crate::warnings(&bundle).iter().for_each(|warning| println!("cargo::warning={warning}"));
    for (name, contents) in generate(&bundle)? {
        let path = out_dir.join(name);
        fs::write(&path, contents).map_err(at(&path))?;
    }
    Ok(out_dir.join(LAUNCHERS_FILE))
}

fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::File { path: path.into(), cause }
}

//! Links LLVM. llvm-sys could, but it would stop the build without saying what to install, and copy all of LLVM into
//! its library.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const PREFIX_VARIABLE: &str = "LLVM_SYS_221_PREFIX";
const COMPONENTS: [&str; 3] = ["nvptx", "passes", "executionengine"];
const ADVICE: &str = "\
Compiling .tile source needs LLVM 22 with its static libraries. Install it in one of these ways:
  Debian, Ubuntu:  apt-get install llvm-22-dev libzstd-dev zlib1g-dev (https://apt.llvm.org has them too)
  without root:    conda create -p DIR -c conda-forge llvmdev=22 zlib libxml2-devel
If its llvm-config is not on PATH, set LLVM_SYS_221_PREFIX to the folder that holds bin/llvm-config.
A crate that `warploom export` wrote needs no LLVM.";

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX_VARIABLE}");
    if let Err(cause) = find_llvm_config().and_then(|program| link(&program)) {
        cause.lines().chain(ADVICE.lines()).for_each(|line| println!("cargo::error={line}"));
    }
}

fn find_llvm_config() -> Result<PathBuf, String> {
    let folder = env::var_os(PREFIX_VARIABLE).map(|prefix| Path::new(&prefix).join("bin"));
    let programs = ["llvm-config-22", "llvm-config"].map(|name| folder.clone().unwrap_or_default().join(name));
    let is_22 = |program: &PathBuf| ask(program, &["--version"]).is_ok_and(|version| version.starts_with("22."));
    programs.into_iter().find(is_22).ok_or_else(|| match folder {
        Some(folder) => format!("There is no llvm-config of LLVM 22 in {}.", folder.display()),
        None => "There is no llvm-config of LLVM 22 on PATH.".to_owned(),
    })
}

fn link(llvm_config: &Path) -> Result<(), String> {
    let list = |what| ask(llvm_config, &[&["--link-static", what][..], &COMPONENTS].concat());
    let folder = ask(llvm_config, &["--libdir"])?;
    println!("cargo::rustc-link-search=native={folder}");
    let cpp_library = match env::var("CARGO_CFG_TARGET_OS").as_deref() {
        _ if env::var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("msvc") => "",
        Ok("macos") => "-lc++",
        _ => "-lstdc++",
    };
    // With no `static=`, they follow every Rust library on the link line, as GNU ld needs for inkwell's calls.
    for library in [&list("--libnames")?, &list("--system-libs")?, cpp_library].join(" ").split_whitespace() {
        if let Some(parent) = Path::new(library).parent().filter(|parent| parent.is_absolute()) {
            println!("cargo::rustc-link-search=native={}", parent.display());
        }
        println!("cargo::rustc-link-lib={}", library_name(library));
    }
    Ok(())
}

/// Gives `z` for `-lz`, `libz.a`, `/usr/lib/libz.so` and `z.lib`.
fn library_name(library: &str) -> &str {
    let stem = Path::new(library).file_stem().and_then(|stem| stem.to_str()).unwrap_or(library);
    let prefix = if library.starts_with("-l") { "-l" } else { "lib" };
    if library.ends_with(".lib") { stem } else { stem.strip_prefix(prefix).unwrap_or(stem) }
}

fn ask(llvm_config: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(llvm_config).args(arguments).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    // It names each missing library on a line of its own.
    Err(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("llvm-config failed").to_owned())
}

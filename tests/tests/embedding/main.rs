mod cache;
#[cfg(target_os = "linux")]
mod guide;
mod launchers;
#[cfg(target_os = "linux")]
mod outside;
#[cfg(target_os = "linux")]
mod sandbox;
mod sources;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};
use warploom_compiler::embed::{self, Cache};
use warploom_runtime::Bundle;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn write(folder: &Path, file: &str, text: &str) {
    let path = folder.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// The source of a kernel that stores `value`, an expression in `x[n]`.
fn kernel(name: &str, value: &str) -> String {
    format!(
        "kernel {name}(x: f32[N], out y: f32[N]) {{\n    tune B = 128 | 256;\n    grid n in tiles(N, B) {{ y[n] = {value}; }}\n}}\n"
    )
}

fn compile(path: &Path, target: &str, cache: Option<&Cache>) -> Result<Bundle, embed::Error> {
    embed::compile_sources(path, &[warploom_targets::by_name(target).unwrap()], cache)
}

/// The files in a cache, with the times at which they were written.
fn cache_entries(root: &Path) -> BTreeSet<(PathBuf, SystemTime)> {
    let files = fs::read_dir(root).unwrap().flat_map(|compiler| fs::read_dir(compiler.unwrap().path()).unwrap());
    files.map(Result::unwrap).map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())).collect()
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

//! Lists the source of the crates that `export` copies, so that the program carries it.

use std::{env, fs, path::Path};
use walkdir::WalkDir;

const CRATES: [&str; 5] = ["types", "runtime", "targets", "simulator", "ops"];
/// What a library does not need once its kernels are compiled.
const LEFT_OUT: [&str; 6] = ["Cargo.", "build.rs", "kernels", "tests", "target", "."];

fn main() -> anyhow::Result<()> {
    let mut list = String::new();
    for name in CRATES.into_iter().filter(|&name| name != "ops" || cfg!(feature = "stock")) {
        let root = env::var(format!("DEP_WARPLOOM_{}_ROOT", name.to_uppercase()))?;
        let root = Path::new(&root);
        let manifest = root.join("Cargo.toml");
        // A packaged manifest stands alone, and one in the repository inherits from the workspace's.
        let inherits = fs::read_to_string(&manifest)?.contains("workspace = true");
        let workspace =
            if inherits { format!("include_str!({:?})", root.join("../Cargo.toml")) } else { "\"\"".into() };
        let files = files(root)?;
        list += &format!(
            "Crate {{ name: {name:?}, manifest: include_str!({manifest:?}), workspace: {workspace}, files: &[{files}] }},\n"
        );
        println!("cargo::rerun-if-changed={}", root.display());
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("crates.rs"), format!("&[{list}]"))?)
}

fn files(root: &Path) -> anyhow::Result<String> {
    let is_left_out = |name: &str| LEFT_OUT.iter().any(|start| name.starts_with(start));
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    let mut list = String::new();
    for entry in entries.filter_entry(|entry| entry.depth() != 1 || !is_left_out(&entry.file_name().to_string_lossy()))
    {
        let path = entry?.into_path();
        if path.is_file() {
            list += &format!("({:?}, include_bytes!({path:?})),\n", path.strip_prefix(root)?);
        }
    }
    Ok(list)
}

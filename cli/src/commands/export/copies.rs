//! The copies of Warploom's run-time crates that an export carries.

use super::Files;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use toml::{Table, Value};

pub const FOLDER: &str = "warploom";
pub static CRATES: &[Crate] = include!(concat!(env!("OUT_DIR"), "/crates.rs"));

/// Stands in for the build script that compiles the stock kernels.
const OPS_BUILD_SCRIPT: &str = r#"fn main() {
    println!("cargo::rustc-env=WARPLOOM_LAUNCHERS={}/kernels.rs", std::env::var("CARGO_MANIFEST_DIR").unwrap());
}
"#;

pub struct Crate {
    /// Less `warploom-`.
    pub name: &'static str,
    manifest: &'static str,
    /// The manifest that it inherits from.
    workspace: &'static str,
    files: &'static [(&'static str, &'static [u8])],
}

pub fn folder(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

/// A copy's package is named after its export, so that one workspace can hold several exports and the originals.
pub fn dependency(export: &str, name: &str, copies: &str) -> Table {
    let (package, path) = (format!("{export}-{name}"), format!("{copies}/{name}"));
    let version = env!("CARGO_PKG_VERSION");
    toml::toml! {
        package = package
        path = path
        version = version
    }
}

impl Crate {
    pub fn copy(&self, export: &str) -> Result<Files> {
        let manifest = self.standalone_manifest(export)?.to_string();
        let mut files = [self.files, &[("Cargo.toml", manifest.as_bytes())]].concat();
        if self.name == "ops" {
            files.push(("build.rs", OPS_BUILD_SCRIPT.as_bytes()));
        }
        Ok(files.into_iter().map(|(path, contents)| (folder(self.name).join(path), contents.to_vec())).collect())
    }

    fn standalone_manifest(&self, export: &str) -> Result<Table> {
        let mut package = self.section("package")?;
        package.retain(|key, _| ["description", "edition", "license", "rust-version", "version"].contains(&key));
        package.insert("name".into(), format!("{export}-{}", self.name).into());
        let mut dependencies = self.section("dependencies")?;
        for (key, value) in dependencies.iter_mut() {
            if let Some(name) = key.strip_prefix("warploom-") {
                *value = dependency(export, name, "..").into();
            }
        }
        Ok(toml::toml! {
            package = package
            dependencies = dependencies
            [lib]
            test = false
            doctest = false
        })
    }

    /// A table of the manifest, with what it inherits filled in.
    fn section(&self, name: &str) -> Result<Table> {
        let (manifest, workspace): (Table, Table) = (self.manifest.parse()?, self.workspace.parse()?);
        let mut section =
            manifest.get(name).and_then(Value::as_table).context("a copied manifest is incomplete")?.clone();
        for (key, value) in section.iter_mut().filter(|(_, value)| value.get("workspace").is_some()) {
            *value = workspace["workspace"][name][key].clone();
        }
        Ok(section)
    }
}

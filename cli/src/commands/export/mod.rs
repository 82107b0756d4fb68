//! Writes a crate that needs neither the compiler nor any other part of Warploom from elsewhere.

mod copies;

use anyhow::{Context, Result, bail, ensure};
use std::{
    fs,
    path::{Path, PathBuf},
};
use warploom_compiler::embed;
use warploom_runtime::Bundle;
use warploom_targets::Target;

/// The first line of the manifest, by which an earlier export is known.
const MARK: &str = "# Written by `warploom export`, which replaces this file.";

#[cfg(feature = "stock")]
const STOCK: Option<fn() -> &'static Bundle> = Some(warploom_ops::bundle);
#[cfg(not(feature = "stock"))]
const STOCK: Option<fn() -> &'static Bundle> = None;

/// Contents by path within the crate.
type Files = Vec<(PathBuf, Vec<u8>)>;

#[derive(clap::Args)]
pub struct Export {
    /// A .tile file, or a folder of them
    #[arg(required_unless_present = "stock")]
    source: Option<PathBuf>,
    /// Include the stock operators, with their Rust API
    #[arg(long)]
    stock: bool,
    /// The folder for the crate: a new one, an empty one, or an earlier export
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The crate's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// The targets, such as sm90,sm80 [default: WARPLOOM_TARGETS, or else all]
    #[arg(long, value_name = "TARGETS")]
    target: Option<String>,
    /// Add code assembled by the ptxas on PATH, which spares the driver that work
    #[arg(long)]
    cubin: bool,
}

impl Export {
    pub fn execute(self) -> Result<()> {
        let name = self.crate_name()?;
        check_replaceable(&self.output)?;
        let targets = crate::source::targets(self.target.as_deref())?;
        let mut files = self.skeleton(&name)?;
        if let Some(source) = &self.source {
            files.extend(self.generate("kernels", embed::compile_sources(source, &targets, None)?, "src".as_ref())?);
        }
        if self.stock {
            files.extend(self.generate("stock operators", self.stock_bundle(&targets)?, &copies::folder("ops"))?);
        }
        write(&self.output, files).with_context(|| format!("cannot write to {}", self.output.display()))?;
        Ok(say!("wrote the crate {name} to {}", self.output.display())?)
    }

    fn crate_name(&self) -> Result<String> {
        let folder = std::path::absolute(&self.output)?;
        let name = self.name.clone().unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into());
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        ensure!(
            is_plain && name.starts_with(|letter: char| letter.is_ascii_alphabetic()),
            "{name:?} cannot name a crate; give --name a letter followed by letters, digits, - and _"
        );
        Ok(name)
    }

    /// Every file but the compiled ones. The manifest is first, so that an interrupted export can be run again.
    fn skeleton(&self, name: &str) -> Result<Files> {
        let mut dependencies = toml::Table::new();
        let mut copied = Files::new();
        for part in copies::CRATES.iter().filter(|part| self.stock || part.name != "ops") {
            let mut dependency = copies::dependency(name, part.name, copies::FOLDER);
            if ["simulator", "targets"].contains(&part.name) {
                dependency.insert("optional".into(), true.into());
            }
            dependencies.insert(format!("warploom-{}", part.name), dependency.into());
            copied.extend(part.copy(name)?);
        }
        let package = toml::toml! {
            [package]
            name = name
            version = "0.1.0"
            edition = "2024"
        };
        let needs = toml::toml! {
            dependencies = dependencies
            [features]
            simulator = ["dep:warploom-simulator", "dep:warploom-targets"]
        };
        let own = [("Cargo.toml", format!("{MARK}\n\n{package}\n{needs}")), ("src/lib.rs", self.library())];
        Ok(own.into_iter().map(|(path, text)| (path.into(), text.into())).chain(copied).collect())
    }

    fn library(&self) -> String {
        let kernels = if self.source.is_some() { "/// A launcher for each kernel.\npub mod kernels;\n\n" } else { "" };
        let stock = if self.stock { "pub use warploom_ops as ops;\n" } else { "" };
        format!(
            "//! Compiled GPU kernels, and the runtime that launches them. `warploom export` replaces this file.\n\n\
             {kernels}{stock}pub use warploom_runtime as runtime;\n\
             #[cfg(feature = \"simulator\")]\npub use {{warploom_simulator as simulator, warploom_targets as targets}};\n"
        )
    }

    /// The stock kernels come from this program, as they were compiled when it was.
    fn stock_bundle(&self, targets: &[&Target]) -> Result<Bundle> {
        let stock = STOCK.context("this program was built without its feature `stock`")?();
        let built = stock.targets();
        let lacked: Vec<_> = targets.iter().map(|target| &*target.name).filter(|name| !built.contains(name)).collect();
        if lacked.len() == targets.len() || self.target.is_some() && !lacked.is_empty() {
            let (built, lacked) = (built.join(","), lacked.join(","));
            bail!("this program has the stock operators for {built}; reinstall it with {lacked} in WARPLOOM_TARGETS");
        }
        Ok(embed::merge(std::slice::from_ref(stock), targets)?)
    }

    fn generate(&self, what: &str, bundle: Bundle, folder: &Path) -> Result<Files> {
        let bundle = if self.cubin { embed::add_cubins(&bundle)? } else { bundle };
        say!("{what}: {}", bundle.targets().join(", "))?;
        Ok(embed::generate(&bundle)?.map(|(name, contents)| (folder.join(name), contents)).into())
    }
}

fn check_replaceable(folder: &Path) -> Result<()> {
    let is_export = fs::read_to_string(folder.join("Cargo.toml")).is_ok_and(|manifest| manifest.contains(MARK));
    let is_free = !folder.exists() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_export || is_free,
        "{} is neither an empty folder nor an earlier export; choose another",
        folder.display()
    );
    Ok(())
}

fn write(folder: &Path, files: Files) -> std::io::Result<()> {
    let copies = folder.join(copies::FOLDER);
    if copies.exists() {
        fs::remove_dir_all(copies)?;
    }
    for (path, contents) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, contents)?;
    }
    Ok(())
}

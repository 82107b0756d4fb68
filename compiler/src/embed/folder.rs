//! One bundle from many source files.

use super::{Cache, Error, at};
use crate::{Options, Schedules};
use itertools::Itertools;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};
use warploom_dsl::Module;
use warploom_runtime::Bundle;
use warploom_targets::Target;

/// Compiles a `.tile` file, or all of those under a folder, in parallel and each with its schedules.
pub fn compile_sources(path: &Path, targets: &[&'static Target], cache: Option<&Cache>) -> Result<Bundle, Error> {
    let sources = find_sources(path)?;
    let compiled: Vec<_> = sources.par_iter().map(|source| compile_file(source, targets, cache)).collect();
    let (bundles, errors): (Vec<_>, Vec<_>) = compiled.into_iter().partition_result();
    if !errors.is_empty() {
        // A mistake in an imported file is met once for each importer.
        return Err(Error::Several(errors.into_iter().unique_by(Error::to_string).collect()));
    }
    let mut origins = BTreeMap::new();
    for (source, bundle) in sources.iter().zip(&bundles) {
        for kernel in &bundle.manifest().kernels {
            if let Some(earlier) = origins.insert(&kernel.name, source) {
                let (name, first, second) = (&kernel.name, earlier.display(), source.display());
                return Err(Error::Refused(format!(
                    "{first} and {second} both define `{name}`; rename one of the kernels"
                )));
            }
        }
    }
    if origins.is_empty() {
        return Err(Error::Refused(format!("{} has no .tile file with a kernel in it", path.display())));
    }
    merge(&bundles, targets)
}

/// The kernels of all these bundles, with their variants for these targets.
pub fn merge(bundles: &[Bundle], targets: &[&Target]) -> Result<Bundle, Error> {
    Ok(Bundle::merge(bundles, |variant| targets.iter().any(|target| target.name == variant.target.name)))
}

fn find_sources(path: &Path) -> Result<Vec<PathBuf>, Error> {
    // Editors and file systems leave hidden files that end in `.tile`, some of them links to nowhere.
    let is_visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut sources = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let file = entry.map_err(|error| at(path)(error.into()))?.into_path();
        if file.extension().is_some_and(|extension| extension == "tile") {
            sources.push(file);
        } else if let Some(stem) = file.to_string_lossy().strip_suffix(".schedules.ron")
            && !Path::new(&format!("{stem}.tile")).exists()
        {
            return Err(Error::Refused(format!("{} would have no effect, as there is no {stem}.tile", file.display())));
        }
    }
    Ok(sources)
}

fn compile_file(source: &Path, targets: &[&'static Target], cache: Option<&Cache>) -> Result<Bundle, Error> {
    let module = Module::load(source).map_err(crate::Error::from)?;
    let options = Options { targets: targets.to_vec(), schedules: Schedules::beside(source)?, ..Options::default() };
    // Compiling stops at the first mistake, and checking finds them all.
    let compile =
        || Ok(crate::compile(&module, &options).map_err(|first| module.check().err().map_or(first, Into::into))?);
    match cache {
        Some(cache) => cache.get_or_compile(&module, &options, compile),
        None => compile(),
    }
}

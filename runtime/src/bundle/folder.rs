//! A bundle as a folder that people can read and edit: `manifest.ron`, and `NAME.ptx` for each module.

use super::{Bundle, BundleError, MAX_BUNDLE_BYTES, MAX_TEXT_BYTES, check_size, check_version, malformed, ron};
use crate::manifest::Manifest;
use ron::ser::PrettyConfig;
use serde::Deserialize;
use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

const MANIFEST_FILE: &str = "manifest.ron";
/// One line for each field of a variant and each parameter of a signature.
const PRETTY_DEPTH: usize = 7;

impl Bundle {
    /// Creates the folder if need be. A bundle that was there is replaced; other files are left alone.
    /// Cubins are not written, as they would override edits to the PTX.
    pub fn write_dir(&self, folder: impl AsRef<Path>) -> Result<(), BundleError> {
        let folder = folder.as_ref();
        let previous = read_manifest(folder).ok();
        fs::create_dir_all(folder).map_err(at(folder))?;
        for name in self.module_names() {
            let path = module_path(folder, name)?;
            fs::write(&path, &*self.ptx(name)?).map_err(at(&path))?;
        }
        let style = PrettyConfig::new().depth_limit(PRETTY_DEPTH).new_line("\n").indentor("  ");
        let path = folder.join(MANIFEST_FILE);
        fs::write(&path, ron().to_string_pretty(self.manifest(), style).map_err(malformed)? + "\n")
            .map_err(at(&path))?;
        for stale in previous.iter().flat_map(used_modules).filter(|name| !self.0.modules.contains_key(*name)) {
            // A module that cannot be removed is only clutter: the new manifest does not name it.
            let _ = module_path(folder, stale).map(fs::remove_file);
        }
        Ok(())
    }

    /// Reads a folder, or a file that holds what [`Bundle::to_bytes`] gave.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, BundleError> {
        let path = path.as_ref();
        if path.is_dir() {
            return Self::read_dir(path);
        }
        check_size(path.display(), size_of_file(path)?, MAX_BUNDLE_BYTES)?;
        Self::from_bytes(fs::read(path).map_err(at(path))?)
    }

    pub fn read_dir(folder: impl AsRef<Path>) -> Result<Self, BundleError> {
        let folder = folder.as_ref();
        let manifest = read_manifest(folder)?;
        let sizes = used_modules(&manifest).into_iter().map(|name| size_of_file(&module_path(folder, name)?));
        check_size(folder.display(), sizes.sum::<Result<_, _>>()?, MAX_BUNDLE_BYTES)?;
        let read = |name: &str| Ok((name.to_owned(), read_text(&module_path(folder, name)?)?));
        let modules = used_modules(&manifest).into_iter().map(read).collect::<Result<_, BundleError>>()?;
        Ok(Self::new(manifest, modules))
    }
}

fn read_manifest(folder: &Path) -> Result<Manifest, BundleError> {
    /// What every format has in common.
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let path = folder.join(MANIFEST_FILE);
    let text = read_text(&path)?;
    let invalid = |cause| malformed(format_args!("{}:{cause}", path.display()));
    let manifest = ron().from_str::<Manifest>(&text);
    check_version(match &manifest {
        Ok(manifest) => manifest.format_version,
        Err(_) => ron().from_str::<Versioned>(&text).map_err(invalid)?.format_version,
    })?;
    manifest.map_err(invalid)
}

fn used_modules(manifest: &Manifest) -> BTreeSet<&str> {
    let specializations = manifest.kernels.iter().flat_map(|kernel| &kernel.specializations);
    specializations.flat_map(|specialization| &specialization.variants).map(|variant| &*variant.module).collect()
}

/// Refuses a name that could lead out of the folder.
fn module_path(folder: &Path, name: &str) -> Result<PathBuf, BundleError> {
    if name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter)) {
        Ok(folder.join(format!("{name}.ptx")))
    } else {
        Err(malformed(format_args!("the module name {name:?} is not a plain file name")))
    }
}

fn size_of_file(path: &Path) -> Result<u64, BundleError> {
    Ok(fs::metadata(path).map_err(at(path))?.len())
}

fn read_text(path: &Path) -> Result<String, BundleError> {
    check_size(path.display(), size_of_file(path)?, MAX_TEXT_BYTES)?;
    Ok(warploom_types::plain_text(&fs::read_to_string(path).map_err(at(path))?))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> BundleError {
    |cause| BundleError::File { path: path.to_owned(), cause }
}

//! A `.tile` file as it was when it was read, and the compiler process that builds parts of it.

use crate::error::{self, CompileError};
use pyo3::prelude::*;
use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};
use warploom_dsl::{Diagnostics, Module};
use warploom_runtime::{
    Bundle,
    manifest::{self, FORMAT_VERSION, Manifest},
};
use warploom_targets::Target;

/// Ample for the deepest source that the language admits, however small the stack of the calling thread is.
const FRONT_END_STACK_BYTES: usize = 64 << 20;

/// What names a specialisation.
pub type Choices = BTreeMap<String, String>;

/// Which calls a build serves. The code for unaligned views is the slowest to compile, and few calls need it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    Aligned,
    Any,
}

pub struct Source {
    pub path: PathBuf,
    compiler: PathBuf,
    /// The name and the contents of the file, then of its imports and its schedules, which all lie beside it.
    files: Vec<(OsString, Vec<u8>)>,
}

impl Source {
    /// Also gives a bundle that has the signatures of the kernels, and no variants.
    pub fn read(path: &Path, compiler: PathBuf) -> PyResult<(Self, Bundle)> {
        let with_path =
            |path: &Path, cause: io::Error| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()));
        fs::metadata(path).map_err(|cause| with_path(path, cause))?;
        let declared = thread::scope(|scope| {
            let front_end =
                thread::Builder::new().stack_size(FRONT_END_STACK_BYTES).spawn_scoped(scope, || declare(path));
            front_end.map(|thread| thread.join())
        });
        let (mut paths, kernels) = declared?
            .map_err(|_| CompileError::new_err(format!("the compiler failed on {}; this is a bug", path.display())))?
            .map_err(|diagnostics| CompileError::new_err(diagnostics.to_string()))?;
        paths.extend(Some(path.with_extension("schedules.ron")).filter(|schedules| schedules.exists()));
        let read = |path: &PathBuf| {
            let contents = fs::read(path).map_err(|cause| with_path(path, cause))?;
            Ok((path.file_name().expect("it is a file").to_owned(), contents))
        };
        let source = Self {
            path: std::path::absolute(path)?,
            compiler,
            files: paths.iter().map(read).collect::<io::Result<_>>()?,
        };
        Ok((source, Bundle::new(Manifest { format_version: FORMAT_VERSION, kernels }, BTreeMap::new())))
    }

    /// One specialisation for one target, from the cache if it is there.
    pub fn build(&self, kernel: &str, choices: &Choices, target: &Target, coverage: Coverage) -> PyResult<Bundle> {
        let mut options = vec![format!("--kernel={kernel}"), format!("--target={}", target.name)];
        options.extend(choices.iter().map(|(name, value)| format!("--set={name}={value}")));
        options.extend((coverage == Coverage::Aligned).then(|| "--all-aligned".to_owned()));
        let entry = self.cache_entry(&options);
        // A damaged entry fails its checksum, and is built again.
        if let Some(cached) = entry.as_ref().and_then(|entry| Bundle::from_bytes(fs::read(entry).ok()?).ok()) {
            return Ok(cached);
        }
        let bundle = self.run_compiler(&options)?;
        if let Some(entry) = entry {
            // A cache that cannot be written only costs the next process some time.
            let _ = store(&entry, &bundle);
        }
        Ok(bundle)
    }

    fn run_compiler(&self, options: &[String]) -> PyResult<Bundle> {
        let folder = tempfile::tempdir()?;
        let (sources, output) = (folder.path().join("sources"), folder.path().join("bundle"));
        fs::create_dir(&sources)?;
        self.files.iter().try_for_each(|(name, contents)| fs::write(sources.join(name), contents))?;
        let mut command = Command::new(&self.compiler);
        command.current_dir(&sources).stdin(Stdio::null()).arg("build").args(options);
        let ran = command.arg("--output").arg(&output).arg("--").arg(&self.files[0].0).output();
        let ran =
            ran.map_err(|cause| CompileError::new_err(format!("cannot run {}: {cause}", self.compiler.display())))?;
        let message = String::from_utf8_lossy(&ran.stderr);
        match ran.status.code() {
            Some(0) => Bundle::read_dir(output).map_err(error::from_runtime),
            Some(1) => Err(CompileError::new_err(message.trim_end().to_owned())),
            _ => Err(CompileError::new_err(format!("the compiler stopped ({})\n{message}", ran.status))),
        }
    }

    /// Named by all that decides the result. The compiler is known by its size and date, as it is too large to hash.
    fn cache_entry(&self, options: &[String]) -> Option<PathBuf> {
        let compiler = fs::metadata(&self.compiler).ok()?;
        let mut hasher = blake3::Hasher::new();
        let names: Vec<_> = self.files.iter().map(|(name, contents)| (name, contents.len())).collect();
        write!(hasher, "{:?}", (env!("CARGO_PKG_VERSION"), compiler.len(), compiler.modified().ok()?, options, names))
            .ok()?;
        self.files.iter().for_each(|(_, contents)| _ = hasher.update(contents));
        let named = env::var_os("WARPLOOM_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = named.or_else(|| Some(dirs::cache_dir()?.join("warploom").join("kernels")))?;
        Some(folder.join(format!("{:.32}.bundle", hasher.finalize().to_hex().as_str())))
    }
}

/// Checks one tiling of each specialisation. Gives the files that were read, and the kernels without variants.
fn declare(path: &Path) -> Result<(Vec<PathBuf>, Vec<manifest::Kernel>), Diagnostics> {
    let module = Module::load(path)?;
    let mut kernels = Vec::new();
    for info in module.kernels() {
        let specializations = info.specializations.iter().map(|own| {
            let signature = module.instantiate(info, own, &own.tilings[0])?.signature;
            Ok(manifest::Specialization { choices: own.choices.clone(), signature, variants: Vec::new() })
        });
        let specializations = specializations.collect::<Result<_, Diagnostics>>()?;
        kernels.push(manifest::Kernel { name: info.name.clone(), doc: info.doc.clone(), specializations });
    }
    Ok((module.files().to_vec(), kernels))
}

/// The entry appears whole or not at all, however many processes write it.
fn store(entry: &Path, bundle: &Bundle) -> io::Result<()> {
    let folder = entry.parent().expect("an entry is in the cache");
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&bundle.to_bytes().map_err(io::Error::other)?)?;
    draft.persist(entry)?;
    Ok(())
}

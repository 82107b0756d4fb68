//! A manifest and its PTX, in memory, as one file or as a folder.

mod differences;
mod folder;
mod packed;
mod validate;

pub(crate) use validate::MAX_TENSOR_MAP_RANK;

use crate::{
    Device, Error, Kernel,
    manifest::{FORMAT_VERSION, Manifest, Variant},
};
use packed::{FILE_VERSION, Frame, Packed};
use std::{borrow::Cow, collections::BTreeMap, fmt, io, path::PathBuf, sync::Arc};

/// The most that a file, or the modules of a folder, may take up.
const MAX_BUNDLE_BYTES: u64 = 1 << 30;
/// The most that a manifest, a module or a group of modules may take up.
const MAX_TEXT_BYTES: u64 = 256 << 20;
/// Size expressions nest deeper than RON allows by default.
const MAX_RON_DEPTH: usize = 512;

/// Compiled kernels. Clones share the contents.
#[derive(Clone)]
pub struct Bundle(Arc<Contents>);

struct Contents {
    manifest: Manifest,
    modules: BTreeMap<String, Part<String, Packed>>,
    /// What ptxas made of some or all of the modules.
    cubins: BTreeMap<String, Part<Vec<u8>, Frame>>,
}

#[derive(Clone)]
enum Part<Plain, Compressed> {
    Plain(Plain),
    Compressed(Compressed),
}

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("this is not a Warploom bundle")]
    NotABundle,
    #[error(
        "the bundle has format version {0}, but this Warploom reads files up to version {FILE_VERSION} and folders of version {FORMAT_VERSION}; rebuild the bundle, or use the release that built it"
    )]
    Version(u32),
    #[error("the bundle is truncated: it has {found} of {expected} bytes")]
    Truncated { found: u64, expected: u64 },
    #[error("the bundle is damaged: its checksum does not match")]
    Checksum,
    #[error("{what} is over the limit of {} MiB", limit_bytes >> 20)]
    TooLarge { what: String, limit_bytes: u64 },
    #[error("the bundle is malformed: {0}")]
    Malformed(String),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
}

impl Bundle {
    /// `modules` holds the PTX under each name that the manifest uses.
    pub fn new(manifest: Manifest, modules: BTreeMap<String, String>) -> Self {
        Self::with_cubins(manifest, modules, BTreeMap::new())
    }

    /// As [`Bundle::new`], with assembled code that a GPU loads in place of the module of the same name where it can.
    pub fn with_cubins(
        manifest: Manifest,
        modules: BTreeMap<String, String>,
        cubins: BTreeMap<String, Vec<u8>>,
    ) -> Self {
        let modules = modules.into_iter().map(|(name, ptx)| (name, Part::Plain(ptx))).collect();
        let cubins = cubins.into_iter().map(|(name, cubin)| (name, Part::Plain(cubin))).collect();
        Self(Arc::new(Contents { manifest, modules, cubins }))
    }

    /// The kernels of all these bundles, with the variants that `keep` accepts and no cubins. Nothing is decompressed.
    pub fn merge(bundles: &[Self], keep: impl Fn(&Variant) -> bool) -> Self {
        let (mut kernels, mut modules) = (Vec::new(), BTreeMap::new());
        for bundle in bundles {
            for mut kernel in bundle.manifest().kernels.iter().cloned() {
                for specialization in &mut kernel.specializations {
                    specialization.variants.retain(&keep);
                    let used = specialization.variants.iter().map(|variant| &variant.module);
                    let parts = used.filter_map(|name| bundle.0.modules.get_key_value(name));
                    modules.extend(parts.map(|(name, part)| (name.clone(), part.clone())));
                }
                kernels.push(kernel);
            }
        }
        let manifest = Manifest { format_version: FORMAT_VERSION, kernels };
        Self(Arc::new(Contents { manifest, modules, cubins: BTreeMap::new() }))
    }

    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// The names of the targets that it has code for, oldest first.
    pub fn targets(&self) -> Vec<&str> {
        let specializations = self.manifest().kernels.iter().flat_map(|kernel| &kernel.specializations);
        let targets = specializations.flat_map(|own| &own.variants).map(|variant| &variant.target);
        targets.map(|target| (target.capability, &*target.name)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn module_names(&self) -> impl Iterator<Item = &str> {
        self.0.modules.keys().map(String::as_str)
    }

    /// The text of a module, decompressed if need be.
    pub fn ptx(&self, module: &str) -> Result<Cow<'_, str>, BundleError> {
        match self.0.modules.get(module) {
            Some(Part::Plain(ptx)) => Ok(ptx.into()),
            Some(Part::Compressed(packed)) => Ok(packed.text(module)?.into()),
            None => Err(BundleError::Malformed(format!("it has no module `{module}`"))),
        }
    }

    /// The assembled code of a module, if the bundle has it.
    pub fn cubin(&self, module: &str) -> Result<Option<Cow<'_, [u8]>>, BundleError> {
        Ok(match self.0.cubins.get(module) {
            Some(Part::Plain(cubin)) => Some(cubin.into()),
            Some(Part::Compressed(frame)) => Some(frame.decompress(module)?.into()),
            None => None,
        })
    }

    /// Readies a kernel for launches on a device. Its variants are loaded on first use, so keep the result.
    pub fn kernel(&self, name: &str, device: &Arc<dyn Device>) -> Result<Kernel, Error> {
        let kernels = &self.manifest().kernels;
        let index = kernels.iter().position(|kernel| kernel.name == name).ok_or_else(|| Error::UnknownKernel {
            name: name.to_owned(),
            known: kernels.iter().map(|kernel| kernel.name.clone()).collect(),
        })?;
        validate::kernel(&kernels[index]).map_err(|cause| BundleError::Malformed(format!("in `{name}`, {cause}")))?;
        Ok(Kernel::new(self.clone(), index, device.clone()))
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernels: Vec<_> = self.manifest().kernels.iter().map(|kernel| &kernel.name).collect();
        f.debug_struct("Bundle").field("kernels", &kernels).field("modules", &self.0.modules.len()).finish()
    }
}

fn check_version(version: u32) -> Result<(), BundleError> {
    if version == FORMAT_VERSION { Ok(()) } else { Err(BundleError::Version(version)) }
}

fn check_size(what: impl fmt::Display, bytes: u64, limit_bytes: u64) -> Result<(), BundleError> {
    if bytes <= limit_bytes { Ok(()) } else { Err(BundleError::TooLarge { what: what.to_string(), limit_bytes }) }
}

fn malformed(cause: impl fmt::Display) -> BundleError {
    BundleError::Malformed(cause.to_string())
}

fn ron() -> ron::Options {
    ron::Options::default().with_recursion_limit(MAX_RON_DEPTH)
}

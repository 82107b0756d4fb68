//! The file of results for one GPU.

use super::{
    Key, bad_file,
    file::{read_text, to_ron},
    key::show_pairs,
    lookup, update_file,
};
use crate::{Error, Kernel, VariantId, device::Description, manifest::Variant};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, path::Path};

const FORMAT_VERSION: u32 = 1;
/// Gives each key and each variant a line.
const RON_DEPTH: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Results {
    format_version: u32,
    pub gpu: Gpu,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub name: String,
    pub capability: u32,
    pub sm_count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub key: Key,
    /// The variants that clearly beat the untuned choice, fastest first, and then that choice.
    pub ranking: Vec<Timed>,
    /// A digest of the code that was raced. Only resuming looks at it.
    pub raced: String,
}

/// A variant of the key's target, and how long it took.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timed {
    /// Those that differ from the key's, as where a larger bucket serves the call.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub choices: BTreeMap<String, String>,
    pub tiles: BTreeMap<String, i64>,
    pub schedule: String,
    pub microseconds: f64,
}

impl Results {
    /// `origin` names the text in errors.
    pub fn parse(origin: impl AsRef<Path>, text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let (path, text) = (origin.as_ref(), &warploom_types::plain_text(text));
        let damaged =
            |cause| bad_file(path, format!("these tuning results are damaged ({cause}); mend or delete the file"));
        match ron::from_str::<Header>(text).map_err(damaged)?.format_version {
            FORMAT_VERSION => ron::from_str(text).map_err(damaged),
            other => Err(bad_file(
                path,
                format!(
                    "it has format version {other}, but this Warploom reads version {FORMAT_VERSION}; move it away"
                ),
            )),
        }
    }

    /// `None` if there is no such file.
    pub fn read(path: impl AsRef<Path>) -> Result<Option<Self>, Error> {
        read_text(path.as_ref())?.map(|text| Self::parse(path, &text)).transpose()
    }

    /// What `text`, the contents of `path`, holds for a device that is to add to it.
    pub(super) fn to_extend(path: &Path, text: Option<&str>, device: &Description) -> Result<Self, Error> {
        let Some(text) = text else {
            return Ok(Self { format_version: FORMAT_VERSION, gpu: Gpu::of(device), entries: Vec::new() });
        };
        match Self::parse(path, text)? {
            results if results.gpu.is_like(device) => Ok(results),
            Self { gpu, .. } => {
                Err(bad_file(path, format!("it is for {gpu}, not {}; name another file", Gpu::of(device))))
            }
        }
    }

    /// Adds an entry to the file as it now is, in place of one with the same key.
    pub(super) fn store(path: &Path, device: &Description, entry: Entry) -> Result<(), Error> {
        update_file(path, |text| {
            let mut results = Self::to_extend(path, text, device)?;
            results.entries.retain(|old| old.key != entry.key);
            results.entries.push(entry);
            results.entries.sort_by(|left, right| left.key.cmp(&right.key));
            Ok::<_, Error>(to_ron(&results, RON_DEPTH) + "\n")
        })?;
        lookup::forget_files();
        Ok(())
    }
}

impl Gpu {
    fn of(device: &Description) -> Self {
        Self { name: device.name.clone(), capability: device.capability, sm_count: device.sm_count }
    }

    /// One chip is sold under many names, so the name does not count.
    pub(super) fn is_like(&self, device: &Description) -> bool {
        (self.capability, self.sm_count) == (device.capability, device.sm_count)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (sm{}, {} SMs)", self.name, self.capability, self.sm_count)
    }
}

impl Timed {
    pub(super) fn new(key: &Key, kernel: &Kernel, id: VariantId, microseconds: f64) -> Self {
        let Variant { tiles, schedule, .. } = kernel.entries(id).1;
        Self { choices: key.other_choices(kernel, id), tiles: tiles.clone(), schedule: schedule.clone(), microseconds }
    }

    /// Whether it names this variant of the key's kernel.
    pub fn names(&self, key: &Key, kernel: &Kernel, id: VariantId) -> bool {
        kernel.variant(id).is_some_and(|(_, variant)| {
            (&variant.target.name, &variant.tiles, &variant.schedule) == (&key.target, &self.tiles, &self.schedule)
                && key.other_choices(kernel, id) == self.choices
        })
    }

    pub(super) fn name(&self) -> String {
        let parts = [show_pairs(&self.choices), show_pairs(&self.tiles), self.schedule.clone()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

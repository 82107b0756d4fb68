//! What to compile, and for which GPUs.

use crate::{Error, Schedules};
use std::collections::BTreeMap;
use warploom_targets::Target;

#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<&'static Target>,
    pub schedules: Schedules,
    /// Only this kernel.
    pub kernel: Option<String>,
    /// Only the specialisations that make these choices, of those that they have.
    pub choices: BTreeMap<String, String>,
    /// Every legal schedule of every tiling, in place of the best or of those that `schedules` lists.
    pub exhaustive: bool,
    /// Leaves out the variant that is otherwise added for unaligned views.
    pub aligned_only: bool,
    /// Leaves out all code for unaligned views, so that every tensor must be aligned. The driver assembles it sooner.
    pub all_aligned: bool,
}

impl Default for Options {
    /// Everything, for every target.
    fn default() -> Self {
        let targets = warploom_targets::all().iter().collect();
        Self {
            targets,
            schedules: Schedules::default(),
            kernel: None,
            choices: BTreeMap::new(),
            exhaustive: false,
            aligned_only: false,
            all_aligned: false,
        }
    }
}

impl Options {
    /// `names` is such as `sm80,sm90`.
    pub fn for_targets(names: &str) -> Result<Self, Error> {
        let mut targets =
            names.split(',').map(|name| warploom_targets::by_name(name.trim())).collect::<Result<Vec<_>, _>>()?;
        targets.sort_by_key(|target| target.capability);
        targets.dedup_by_key(|target| target.capability);
        Ok(Self { targets, ..Self::default() })
    }
}

/// The targets that `WARPLOOM_TARGETS` names, or else all.
pub fn default_targets() -> Result<Vec<&'static Target>, Error> {
    let named = std::env::var("WARPLOOM_TARGETS").ok().filter(|names| !names.is_empty());
    Ok(named.map_or_else(|| Ok(Options::default()), |names| Options::for_targets(&names))?.targets)
}

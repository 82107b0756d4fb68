//! Finds the stored winner for a call: in the user's file, or else among the shipped results.

use super::{Entry, Key, Results, Timed, key::share_a_bucket};
use crate::{Candidate, Device, Kernel, Value, VariantId, kernel::lock};
use std::{
    collections::BTreeMap,
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};
use warploom_types::{Bindings, SizeExpr};

const VARIABLE: &str = "WARPLOOM_TUNING";

/// Each file is read, and a fault in it reported, once for all kernels.
static FILES: Mutex<BTreeMap<PathBuf, Option<Arc<Results>>>> = Mutex::new(BTreeMap::new());
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Where one kernel looks.
pub(crate) struct Lookup {
    pub file: Option<PathBuf>,
    pub shipped: Vec<Arc<Results>>,
    is_off: bool,
}

/// Changes whenever this process stores a result, so that no selection from before is reused.
pub(crate) fn generation() -> u64 {
    GENERATION.load(Ordering::Acquire)
}

pub(super) fn forget_files() {
    lock(&FILES).clear();
    GENERATION.fetch_add(1, Ordering::Release);
}

impl Lookup {
    /// As the environment says.
    pub fn new(device: &dyn Device) -> Self {
        let setting = env::var_os(VARIABLE).filter(|setting| !setting.is_empty()).map(PathBuf::from);
        let is_off = setting.as_ref().is_some_and(|setting| setting == "off");
        let file = match setting {
            _ if is_off => None,
            Some(file) if file.extension().is_some_and(|extension| extension == "ron") => Some(file),
            Some(folder) => Some(folder.join(file_name(device))),
            // The cache holds measurements alone.
            None if !device.has_clock() => None,
            None => dirs::cache_dir().map(|cache| cache.join("warploom").join("tuning").join(file_name(device))),
        };
        Self { file, shipped: Vec::new(), is_off }
    }

    /// Moves the stored winner, if there is a valid one, to the front of candidates that the estimate has ranked.
    pub fn promote(&self, kernel: &Kernel, candidates: &mut [Candidate], bindings: &Bindings, arguments: &[Value]) {
        let own = self.file.as_deref().and_then(read_once);
        let shipped = self.shipped.iter().filter(|_| !self.is_off);
        let mut sources =
            own.iter().chain(shipped).filter(|results| results.gpu.is_like(kernel.device().description()));
        let winner = sources.find_map(|results| {
            let key = Key::new(kernel, candidates, bindings, arguments);
            let near = results
                .entries
                .iter()
                .filter_map(|entry| Some((key.distance(&entry.key)?, valid_winner(kernel, candidates, &key, entry)?)));
            near.min_by(|left, right| left.0.total_cmp(&right.0))
        });
        if let Some((_, place)) = winner {
            candidates[..=place].rotate_right(1);
        }
    }
}

fn file_name(device: &dyn Device) -> String {
    let device = device.description();
    let name = device.name.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    format!("{name}-sm{}-{}.ron", device.capability, device.sm_count)
}

fn read_once(path: &Path) -> Option<Arc<Results>> {
    let read = || {
        // Results only make launches faster, so a launch goes on without them.
        let warn = |error: &_| _ = writeln!(io::stderr(), "warploom: not using {error}");
        Results::read(path).inspect_err(warn).ok()?.map(Arc::new)
    };
    lock(&FILES).entry(path.to_owned()).or_insert_with(read).clone()
}

/// The place of the entry's best variant among the candidates. Its lead over the untuned choice is taken to hold while
/// both run as many waves as they did when it was measured.
fn valid_winner(kernel: &Kernel, candidates: &[Candidate], key: &Key, entry: &Entry) -> Option<usize> {
    let untuned = candidates[0].id;
    let place_of = |timed: &Timed| candidates.iter().position(|other| timed.names(key, kernel, other.id));
    let place = entry.ranking.iter().find_map(place_of)?;
    let keeps_waves = |id| share_a_bucket(waves(kernel, id, key), waves(kernel, id, &entry.key));
    (keeps_waves(untuned) && keeps_waves(candidates[place].id)).then_some(place)
}

/// How many times over the grid fills the GPU.
fn waves(kernel: &Kernel, id: VariantId, key: &Key) -> i64 {
    let (signature, variant) = kernel.entries(id);
    let (sizes, scalars) = key.values(signature);
    let extent = |extent: &SizeExpr| extent.evaluate(&sizes, &scalars).unwrap_or(i64::MAX).max(0);
    let instances = variant.grid.extents.iter().map(extent).fold(1, i64::saturating_mul) as u64;
    let at_once = u64::from(kernel.device().description().sm_count) * u64::from(variant.grid.blocks_per_sm);
    instances.div_ceil(at_once.max(1)) as i64
}

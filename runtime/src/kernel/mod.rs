//! A kernel on a device: checks a call, selects a variant, and launches it.

mod accept;
mod memory;
mod parameters;
mod select;

pub use select::Candidate;

use crate::{
    Bundle, CallError, Device, Error, Stream, Value,
    device::{BlockShape, Function, Launch},
    manifest::{self, Specialization, Variant},
    tuning::{self, Lookup, Results},
    view::ALIGNMENT_BYTES,
};
use parameters::Filled;
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use warploom_types::{Bindings, Element, ParamKind, Signature};

/// When so many kinds of call are remembered, all are forgotten.
const MAX_REMEMBERED_CALLS: usize = 1024;

thread_local! {
    // Each launch leaves it to the thread's next one, which then allocates nothing.
    static KEY: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// One kernel of a bundle, on one device. It can be shared between threads.
///
/// Every method takes one [`Value`] for each parameter, in order; [`Kernel::arguments`] builds that list from names.
pub struct Kernel {
    bundle: Bundle,
    index: usize,
    device: Arc<dyn Device>,
    architecture: Option<String>,
    tuned: Lookup,
    /// Whether the value of a float can decide between specialisations.
    has_static_float: bool,
    loaded: Mutex<FxHashMap<VariantId, Loaded>>,
    /// Checking and selecting cost more than a launch, so each kind of call pays for them once.
    remembered: Mutex<FxHashMap<Vec<u64>, Arc<Selection>>>,
}

/// A variant's place in the manifest of its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VariantId {
    pub specialization: usize,
    pub variant: usize,
}

/// A checked call, which can be launched any number of times at the cost of the driver's call alone.
pub struct Prepared<'a> {
    device: &'a dyn Device,
    variant: VariantId,
    /// `None` for an empty grid.
    launch: Option<Launch>,
}

#[derive(Clone, Copy)]
struct Loaded {
    function: Function,
    max_blocks: u32,
}

/// All of a launch that does not depend on where the tensors lie.
struct Selection {
    variant: VariantId,
    bindings: Bindings,
    /// The function and the number of blocks, unless the grid is empty.
    grid: Option<(Function, u32)>,
    /// The latest launch, most of which serves the next.
    latest: Mutex<Option<Filled>>,
}

impl Kernel {
    pub(crate) fn new(bundle: Bundle, index: usize, device: Arc<dyn Device>) -> Self {
        let has_static_float = (bundle.manifest().kernels[index].specializations.iter())
            .flat_map(|specialization| &specialization.signature.params)
            .any(|param| {
                param.element == Element::F32 && matches!(param.kind, ParamKind::Scalar { fixed: Some(_), .. })
            });
        let (loaded, remembered) = Default::default();
        let tuned = Lookup::new(&*device);
        Self { bundle, index, device, architecture: None, tuned, has_static_float, loaded, remembered }
    }

    /// Considers the variants of one target alone, such as `sm80` on a newer GPU.
    pub fn restrict_to(self, architecture: &str) -> Self {
        Self { architecture: Some(architecture.to_owned()), remembered: Mutex::default(), ..self }
    }

    /// Consults this file of tuning results, or none, in place of the user's.
    pub fn with_results_file(mut self, file: Option<PathBuf>) -> Self {
        self.tuned.file = file;
        Self { remembered: Mutex::default(), ..self }
    }

    /// Consults these tuning results where the file has none, if they are for this GPU.
    pub fn with_shipped_results(mut self, results: Arc<Results>) -> Self {
        self.tuned.shipped.push(results);
        Self { remembered: Mutex::default(), ..self }
    }

    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    pub(crate) fn device(&self) -> &dyn Device {
        &*self.device
    }

    pub fn manifest(&self) -> &manifest::Kernel {
        &self.bundle.manifest().kernels[self.index]
    }

    /// The manifest's entries for an id, if it is one of this kernel's.
    pub fn variant(&self, id: VariantId) -> Option<(&Specialization, &Variant)> {
        let specialization = self.manifest().specializations.get(id.specialization)?;
        Some((specialization, specialization.variants.get(id.variant)?))
    }

    /// Puts named arguments in the order of the parameters, with [`Value::Nothing`] for those left out.
    pub fn arguments<'a, 'n>(
        &self,
        named: impl IntoIterator<Item = (&'n str, Value<'a>)>,
    ) -> Result<Vec<Value<'a>>, Error> {
        let signature = self.signature(0);
        let mut values = vec![None; signature.params.len()];
        for (name, value) in named {
            let Some(id) = signature.find(name) else {
                let known = signature.params.iter().map(|param| param.name.clone()).collect();
                return Err(self.refuse(CallError::UnknownArgument { name: name.to_owned(), known }));
            };
            if values[id.0 as usize].replace(value).is_some() {
                return Err(self.refuse(CallError::RepeatedArgument(name.to_owned())));
            }
        }
        Ok(values.into_iter().map(Value::from).collect())
    }

    /// Checks the call and queues the best variant on `stream`. It neither waits nor allocates device memory.
    pub fn launch(&self, arguments: &[Value], stream: Stream) -> Result<(), Error> {
        let selection = self.recall_or_select(arguments, None)?;
        let latest = lock(&selection.latest).take();
        let filled = self.fill(&selection, arguments, latest)?;
        if tuning::is_recording() {
            tuning::record(self, arguments, stream)?;
        }
        filled.launch.iter().try_for_each(|launch| self.device.launch(launch, stream))?;
        *lock(&selection.latest) = Some(filled);
        Ok(())
    }

    /// The variants that can serve the call, in order of preference. There is at least one.
    pub fn candidates(&self, arguments: &[Value]) -> Result<Vec<Candidate>, Error> {
        Ok(self.prefer(arguments)?.0)
    }

    /// Does all that [`Kernel::launch`] does but the launch itself.
    pub fn prepare<'a>(&'a self, arguments: &[Value<'a>]) -> Result<Prepared<'a>, Error> {
        self.prepare_among(arguments, None)
    }

    /// As [`Kernel::prepare`], with this variant. It is refused unless it is among the call's candidates.
    pub fn prepare_variant<'a>(&'a self, arguments: &[Value<'a>], variant: VariantId) -> Result<Prepared<'a>, Error> {
        self.prepare_among(arguments, Some(variant))
    }

    fn prepare_among(&self, arguments: &[Value], only: Option<VariantId>) -> Result<Prepared<'_>, Error> {
        let selection = self.recall_or_select(arguments, only)?;
        let launch = self.fill(&selection, arguments, None)?.launch;
        Ok(Prepared { device: &*self.device, variant: selection.variant, launch })
    }

    fn recall_or_select(&self, arguments: &[Value], only: Option<VariantId>) -> Result<Arc<Selection>, Error> {
        let recalled = KEY.with_borrow_mut(|key| {
            self.write_key(key, arguments, only);
            lock(&self.remembered).get(key).cloned().ok_or_else(|| key.clone())
        });
        let key = match recalled {
            Ok(selection) => return Ok(selection),
            Err(key) => key,
        };
        let selection = Arc::new(self.select(arguments, only)?);
        let mut remembered = lock(&self.remembered);
        if remembered.len() >= MAX_REMEMBERED_CALLS {
            remembered.clear();
        }
        remembered.insert(key, selection.clone());
        Ok(selection)
    }

    /// Everything about a call that [`Kernel::select`] looks at.
    fn write_key(&self, key: &mut Vec<u64>, arguments: &[Value], only: Option<VariantId>) {
        key.clear();
        key.extend(only.map_or([0, tuning::generation(), 0], |id| [1, id.specialization as u64, id.variant as u64]));
        for argument in arguments {
            match *argument {
                Value::Nothing => key.push(0),
                Value::Bool(truth) => key.extend([1, truth.into()]),
                Value::Integer(number) => key.extend([2, number as u64]),
                Value::Float(number) => {
                    key.extend([3, if self.has_static_float { number.to_bits().into() } else { 0 }])
                }
                Value::Tensor(ref view) => {
                    let (is_null, misalignment) = (view.address() == 0, view.address() % ALIGNMENT_BYTES);
                    let (element, rank) = (view.element() as u8, view.shape().len() as u8);
                    key.push(u64::from_le_bytes([4, element, rank, is_null.into(), misalignment as u8, 0, 0, 0]));
                    key.extend(view.shape().iter().map(|&size| size as u64));
                    key.extend(view.strides().iter().map(|&stride| stride as u64));
                }
            }
        }
    }

    fn select(&self, arguments: &[Value], only: Option<VariantId>) -> Result<Selection, Error> {
        let (candidates, bindings) = if only.is_some() { self.rank(arguments, only) } else { self.prefer(arguments) }?;
        let Candidate { id, instances, .. } = candidates[0];
        memory::check_layouts(self.signature(id.specialization), arguments).map_err(|cause| self.refuse(cause))?;
        let loaded = (instances > 0).then(|| self.load(id)).transpose()?;
        let grid = loaded.map(|Loaded { function, max_blocks }| (function, instances.min(max_blocks)));
        Ok(Selection { variant: id, bindings, grid, latest: Mutex::default() })
    }

    fn load(&self, id: VariantId) -> Result<Loaded, Error> {
        if let Some(&loaded) = lock(&self.loaded).get(&id) {
            return Ok(loaded);
        }
        let variant = self.entries(id).1;
        let function = self.load_function(variant)?;
        let block = block_shape(variant);
        let max_blocks = match variant.grid.persistent {
            true => self.device.resident_blocks(function, block)? / block.cluster * block.cluster,
            false => u32::MAX,
        };
        if max_blocks == 0 {
            let reason = format!("the device cannot hold one cluster of `{}`", variant.module);
            return Err(self.no_variant(vec![reason]));
        }
        Ok(*lock(&self.loaded).entry(id).or_insert(Loaded { function, max_blocks }))
    }

    fn load_function(&self, variant: &Variant) -> Result<Function, Error> {
        // Unlike PTX, assembled code serves one major architecture alone.
        if variant.target.capability / 10 == self.device.description().capability / 10
            && let Some(cubin) = self.bundle.cubin(&variant.module)?
            && let Some(function) = self.device.load_cubin(&cubin, &variant.entry)
        {
            return Ok(function);
        }
        Ok(self.device.load(&self.bundle.ptx(&variant.module)?, &variant.entry)?)
    }

    pub(crate) fn signature(&self, specialization: usize) -> &Signature {
        &self.manifest().specializations[specialization].signature
    }

    pub(crate) fn entries(&self, id: VariantId) -> (&Signature, &Variant) {
        let specialization = &self.manifest().specializations[id.specialization];
        (&specialization.signature, &specialization.variants[id.variant])
    }

    pub(crate) fn refuse(&self, cause: CallError) -> Error {
        Error::Call { kernel: self.manifest().name.clone(), cause }
    }
}

impl Prepared<'_> {
    pub fn variant(&self) -> VariantId {
        self.variant
    }

    /// What the device is given, unless the grid is empty.
    pub fn as_launch(&self) -> Option<&Launch> {
        self.launch.as_ref()
    }

    pub fn launch(&self, stream: Stream) -> Result<(), Error> {
        Ok(self.launch.iter().try_for_each(|launch| self.device.launch(launch, stream))?)
    }
}

fn block_shape(variant: &Variant) -> BlockShape {
    BlockShape { threads: variant.threads, shared_bytes: variant.shared_bytes, cluster: variant.grid.cluster }
}

/// For tables that are whole between any two statements, and so outlive a panic in another thread.
pub(crate) fn lock<T>(table: &Mutex<T>) -> MutexGuard<'_, T> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

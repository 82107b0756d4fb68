//! The devices that tests run on, and how a call is checked on one.

use crate::memory::{Layout, Memory, View, indices};
use crate::reference::{Reference, compare};
use crate::watched::Watched;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use warploom_ops::runtime::device::Description;
use warploom_ops::runtime::manifest::{self, Variant};
use warploom_ops::runtime::{Candidate, Cuda, Device, Stream};
use warploom_ops::{Error, Operator, Operators, StockKernel, bundle};
use warploom_simulator::Simulator;

static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| setting("WARPLOOM_DEVICE"));

fn setting(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Shared, so that the driver assembles each module once.
static GPU: LazyLock<Option<(usize, Arc<dyn Device>)>> = LazyLock::new(|| {
    let ordinal = match CHOSEN.as_deref() {
        Some(name) => name.strip_prefix("cuda:")?.parse().expect("WARPLOOM_DEVICE is such as cuda:0 or sim:sm90"),
        None => Cuda::count().is_ok_and(|count| count > 0).then_some(0)?,
    };
    Some((ordinal, Arc::new(Cuda::open(ordinal).unwrap()) as _))
});

pub struct Rig {
    pub name: String,
    pub gpu_ordinal: Option<usize>,
    /// The target that is simulated, or that a GPU is restricted to.
    pub target: Option<&'static str>,
    pub device: Arc<Watched>,
    pub operators: Operators,
    memory: Memory,
}

/// A simulated target is passed over if the test has just run the very same code on another of its generation.
pub fn on_each_device(test: impl Fn(&Rig)) {
    let is_chosen = |target: &&str| CHOSEN.as_ref().is_none_or(|name| *name == format!("sim:{target}"));
    let (mut simulated, mut results) = (Vec::<(&str, BTreeSet<String>)>::new(), Vec::new());
    for target in bundle().targets().into_iter().filter(is_chosen) {
        if !simulated.iter().any(|(earlier, entries)| have_equal_code([earlier, target], entries)) {
            let rig = Rig::simulated(target);
            results.push(attempt(&rig, &test));
            simulated.push((target, rig.device.loaded_entries()));
        }
    }
    conclude(results.into_iter().chain(gpus().map(|rig| attempt(&rig, &test))).collect());
}

pub fn on_each_gpu(test: impl Fn(&Rig)) {
    conclude(gpus().map(|rig| attempt(&rig, &test)).collect());
}

/// Gives the device's name if the test fails, so that it does not hide failures on the others.
fn attempt(rig: &Rig, test: impl Fn(&Rig)) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(|| test(rig))).map_err(|_| rig.name.clone())
}

fn conclude(results: Vec<Result<(), String>>) {
    assert!(!results.is_empty(), "there is no device for this test; WARPLOOM_DEVICE is {:?}", *CHOSEN);
    let failed: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(failed.is_empty(), "failed on {failed:?}");
}

/// Whether two targets of one generation have the same variants of the kernels with these entries.
fn have_equal_code(targets: [&str; 2], entries: &BTreeSet<String>) -> bool {
    let [left, right] = targets.map(|target| {
        let variants = bundle().manifest().kernels.iter().flat_map(|kernel| &kernel.specializations);
        let own = variants.flat_map(|own| &own.variants).filter(|variant| variant.target.name == target);
        // The rest of a module's name is the entry and a digest of the code.
        let code = own.filter(|variant| entries.contains(&variant.entry)).map(|own| own.module.replace(target, ""));
        (warploom_targets::by_name(target).unwrap().capability / 10, code.collect::<Vec<_>>())
    });
    !entries.is_empty() && left == right
}

/// The GPU as it is, and then with the code of each older target that it can hold.
fn gpus() -> impl Iterator<Item = Rig> {
    let (restricted, targets) = (setting("WARPLOOM_RESTRICT_TO"), bundle().targets().into_iter().map(Some));
    [None].into_iter().chain(targets).filter_map(move |target| {
        let (ordinal, device) = GPU.clone()?;
        let is_wanted = match &restricted {
            Some(name) => target == Some(name),
            None => target.is_none_or(|name| holds_older_code(device.description(), name)),
        };
        let name = format!("cuda:{ordinal}{}", target.map(|target| format!(" as {target}")).unwrap_or_default());
        let rig = is_wanted.then(|| Rig::new(name, Some(ordinal), target, Watched::new(device)))?;
        Some(Rig { operators: target.into_iter().fold(rig.operators, Operators::restrict_to), ..rig })
    })
}

fn holds_older_code(gpu: &Description, name: &str) -> bool {
    let target = warploom_targets::by_name(name).unwrap();
    let fits = target.shared_bytes_per_block <= gpu.shared_bytes_per_block;
    fits && target.capability < gpu.capability && !target.exclusive
}

pub fn manifest_of(kernel: StockKernel) -> &'static manifest::Kernel {
    bundle().manifest().kernels.iter().find(|entry| entry.name == kernel.name()).unwrap()
}

pub fn variants_of(kernel: StockKernel) -> impl Iterator<Item = &'static Variant> {
    manifest_of(kernel).specializations.iter().flat_map(|specialization| &specialization.variants)
}

fn simulator(target: &str) -> Watched {
    Watched::new(Arc::new(Simulator::new(warploom_targets::by_name(target).unwrap())))
}

impl Rig {
    fn new(name: String, gpu_ordinal: Option<usize>, target: Option<&'static str>, device: Watched) -> Self {
        let device = Arc::new(device);
        let erased: Arc<dyn Device> = device.clone();
        Self { name, gpu_ordinal, target, device, operators: Operators::new(&erased), memory: Memory::new(erased) }
    }

    pub fn simulated(target: &'static str) -> Self {
        Self::new(format!("sim:{target}"), None, Some(target), simulator(target))
    }

    /// Simulated, with a driver that takes PTX up to this version.
    pub fn with_driver(target: &str, ptx_version: u32) -> Self {
        Self::new(format!("sim:{target}"), None, None, simulator(target).with_driver(ptx_version))
    }

    #[track_caller]
    pub fn check(&self, call: &impl Reference) {
        self.check_into(call, &self.results(call, Layout::Contiguous));
    }

    /// Runs a call, and checks all of its outputs and the memory round them.
    #[track_caller]
    pub fn check_into(&self, call: &impl Reference, outputs: &[View]) {
        let launched = self.operators.run(call, outputs, Stream::DEFAULT);
        self.pass(call, self.judge(call, outputs, launched, &all_rows(&outputs[0])));
    }

    #[track_caller]
    pub fn pass<T>(&self, call: &impl Reference, verdict: Result<T, String>) -> T {
        match verdict {
            Ok(value) => value,
            Err(fault) => panic!("on {}: {fault}\nin {call:?}", self.name),
        }
    }

    /// Checks these rows of what a launch on the default stream wrote, and gives their relative L2 error.
    pub fn judge(
        &self,
        call: &impl Reference,
        outputs: &[View],
        launched: Result<(), Error>,
        rows: &[Vec<usize>],
    ) -> Result<f64, String> {
        let fetched = launched.map_err(|error| error.to_string());
        let fetched = fetched.and_then(|()| self.fetch(Stream::DEFAULT).map_err(|error| error.to_string()));
        let compared = fetched.and_then(|()| compare(call, self, outputs, rows));
        let retired = self.retire(outputs);
        compared.and_then(|error| retired.and(Ok(error)))
    }

    pub fn outputs(&self, call: &impl Operator, layout: Layout) -> Vec<View> {
        call.outputs().unwrap().iter().map(|output| self.output(output.element, &output.shape, layout)).collect()
    }

    /// The outputs but for the scratch.
    pub fn results(&self, call: &impl Operator, layout: Layout) -> Vec<View> {
        let results = call.outputs().unwrap().into_iter().filter(|output| !output.is_scratch());
        results.map(|output| self.output(output.element, &output.shape, layout)).collect()
    }

    /// The variants that can serve a call of one launch, best first.
    pub fn candidates(&self, call: &impl Operator, outputs: &[View]) -> Vec<(Candidate, &Variant)> {
        let mut found = Vec::new();
        call.launches(outputs, &mut |kernel, arguments| {
            let kernel = self.operators.kernel(kernel)?;
            found.extend(kernel.candidates(arguments)?.into_iter().map(|one| (one, kernel.variant(one.id).unwrap().1)));
            Ok(())
        })
        .unwrap();
        found
    }
}

impl Deref for Rig {
    type Target = Memory;

    fn deref(&self) -> &Memory {
        &self.memory
    }
}

pub fn all_rows(output: &View) -> Vec<Vec<usize>> {
    indices(output.shape().split_last().unwrap().1).collect()
}

//! The devices that tests run on, and how a call is checked on one.

use crate::memory::{Layout, Memory, View, indices};
use crate::reference::{Reference, compare};
use crate::watched::Watched;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use warploom_ops::runtime::manifest::{self, Variant};
use warploom_ops::runtime::{Candidate, Cuda, Device, Stream};
use warploom_ops::{Error, Operator, Operators, StockKernel};
use warploom_simulator::Simulator;

/// The target whose code every supported GPU can run.
const PORTABLE: &str = "sm80";

static CHOSEN: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("WARPLOOM_DEVICE").ok().filter(|name| !name.is_empty()));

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

pub fn on_each_device(test: impl Fn(&Rig)) {
    let is_chosen = |target: &&str| CHOSEN.as_ref().is_none_or(|name| *name == format!("sim:{target}"));
    on_each(shipped_targets().into_iter().filter(is_chosen).map(Rig::simulated).chain(gpus()), test);
}

pub fn on_each_gpu(test: impl Fn(&Rig)) {
    on_each(gpus(), test);
}

/// A failure on one device does not hide those on the others.
fn on_each(rigs: impl Iterator<Item = Rig>, test: impl Fn(&Rig)) {
    let results: Vec<_> = rigs.map(|rig| (catch_unwind(AssertUnwindSafe(|| test(&rig))).is_ok(), rig.name)).collect();
    assert!(!results.is_empty(), "there is no device for this test; WARPLOOM_DEVICE is {:?}", *CHOSEN);
    let failed: Vec<_> = results.iter().filter(|(passed, _)| !passed).map(|(_, name)| name).collect();
    assert!(failed.is_empty(), "failed on {failed:?}");
}

fn gpus() -> impl Iterator<Item = Rig> {
    let portable = shipped_targets().contains(PORTABLE).then_some(Some(PORTABLE));
    [None].into_iter().chain(portable).filter_map(|target| {
        let (ordinal, device) = GPU.clone()?;
        let name = format!("cuda:{ordinal}{}", target.map(|target| format!(" as {target}")).unwrap_or_default());
        let rig = Rig::new(name, Some(ordinal), target, device);
        Some(Rig { operators: target.into_iter().fold(rig.operators, Operators::restrict_to), ..rig })
    })
}

pub fn manifest_of(kernel: StockKernel) -> &'static manifest::Kernel {
    warploom_ops::bundle().manifest().kernels.iter().find(|entry| entry.name == kernel.name()).unwrap()
}

pub fn variants_of(kernel: StockKernel) -> impl Iterator<Item = &'static Variant> {
    manifest_of(kernel).specializations.iter().flat_map(|specialization| &specialization.variants)
}

fn shipped_targets() -> BTreeSet<&'static str> {
    variants_of(StockKernel::Linear).map(|variant| variant.target.name.as_str()).collect()
}

impl Rig {
    fn new(name: String, gpu_ordinal: Option<usize>, target: Option<&'static str>, device: Arc<dyn Device>) -> Self {
        let device = Arc::new(Watched::new(device));
        let erased: Arc<dyn Device> = device.clone();
        Self { name, gpu_ordinal, target, device, operators: Operators::new(&erased), memory: Memory::new(erased) }
    }

    fn simulated(target: &'static str) -> Self {
        let simulator = Simulator::new(warploom_targets::by_name(target).unwrap());
        Self::new(format!("sim:{target}"), None, Some(target), Arc::new(simulator))
    }

    #[track_caller]
    pub fn check(&self, call: &impl Reference) {
        self.check_into(call, &self.outputs(call, Layout::Contiguous));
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

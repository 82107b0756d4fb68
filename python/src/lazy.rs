//! A kernel that gains variants, device by device, as calls turn out to need them.

use crate::{
    error,
    site::Site,
    source::{Choices, Coverage, Source},
};
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use std::{
    collections::BTreeMap,
    ptr,
    sync::{Arc, Mutex},
};
use warploom_runtime::{
    Bundle, CallError, Error, Kernel, Stream, Value,
    manifest::{self, Manifest},
};

pub struct LazyKernel {
    /// With a source, it has signatures but no variants.
    bundle: Bundle,
    index: usize,
    source: Option<Arc<Source>>,
    ready: Mutex<Vec<Ready>>,
}

struct Ready {
    site: &'static Site,
    kernel: Arc<Kernel>,
    built: BTreeMap<Choices, (Coverage, Bundle)>,
}

impl LazyKernel {
    pub fn new(bundle: Bundle, index: usize, source: Option<Arc<Source>>) -> Self {
        Self { bundle, index, source, ready: Mutex::default() }
    }

    pub fn declared(&self) -> &manifest::Kernel {
        &self.bundle.manifest().kernels[self.index]
    }

    pub fn launch(&self, site: &'static Site, arguments: &[Value], stream: Stream) -> PyResult<()> {
        let is_aligned = |argument: &Value| !matches!(argument, Value::Tensor(view) if !view.is_aligned());
        let mut attempts = [Coverage::Aligned, Coverage::Any].into_iter();
        loop {
            let kernel = self.with_ready(site, |ready| Ok(ready.kernel.clone()))?;
            let outcome = site.launch(&kernel, self.source.as_ref().map(|source| &*source.path), arguments, stream);
            if let (Err(Error::Call { cause: CallError::NoVariant { .. }, .. }), Some(source)) =
                (&outcome, &self.source)
                && let Some(coverage) = attempts.find(|&next| next == Coverage::Any || arguments.iter().all(is_aligned))
            {
                self.build(
                    source,
                    site,
                    &kernel.specialization(arguments).map_err(error::from_runtime)?.choices,
                    coverage,
                )?;
            } else {
                return outcome.map_err(error::from_runtime);
            }
        }
    }

    fn build(&self, source: &Source, site: &'static Site, choices: &Choices, coverage: Coverage) -> PyResult<()> {
        let is_wanting = |ready: &Ready| ready.built.get(choices).is_none_or(|&(built, _)| built < coverage);
        if !self.with_ready(site, |ready| Ok(is_wanting(ready)))? {
            return Ok(());
        }
        let target = warploom_targets::best_for(site.device.description(), warploom_targets::all())
            .map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        let declared = self.declared();
        // No lock is held meanwhile, so calls that need nothing new go ahead.
        let bundle = source.build(&declared.name, choices, target, coverage)?;
        self.with_ready(site, |ready| {
            if is_wanting(ready) {
                ready.built.insert(choices.clone(), (coverage, bundle));
                ready.kernel = Arc::new(self.merge(&ready.built)?.kernel(&declared.name, &site.device)?);
            }
            Ok(())
        })
    }

    /// The declared kernel, with the variants that have been built.
    fn merge(&self, built: &BTreeMap<Choices, (Coverage, Bundle)>) -> Result<Bundle, Error> {
        let (mut kernel, mut modules) = (self.declared().clone(), BTreeMap::new());
        for own in &mut kernel.specializations {
            let Some((_, bundle)) = built.get(&own.choices) else { continue };
            let all = bundle.manifest().kernels.iter().flat_map(|kernel| &kernel.specializations);
            for variant in all.filter(|built| built.choices == own.choices).flat_map(|built| &built.variants) {
                modules.insert(variant.module.clone(), bundle.ptx(&variant.module)?.into_owned());
                own.variants.push(variant.clone());
            }
        }
        Ok(Bundle::new(Manifest { format_version: manifest::FORMAT_VERSION, kernels: vec![kernel] }, modules))
    }

    fn with_ready<T>(&self, site: &'static Site, work: impl FnOnce(&mut Ready) -> Result<T, Error>) -> PyResult<T> {
        let mut all = self.ready.lock().expect("nothing panics while it holds the lock");
        let index = all.iter().position(|ready| ptr::eq(ready.site, site)).unwrap_or(all.len());
        if index == all.len() {
            let kernel = self.bundle.kernel(&self.declared().name, &site.device).map_err(error::from_runtime)?;
            all.push(Ready { site, kernel: Arc::new(kernel), built: BTreeMap::new() });
        }
        work(&mut all[index]).map_err(error::from_runtime)
    }
}

//! Notes what a run launches, with the device and the code of each call, and tunes it.

use crate::{error, site::Site};
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
};
use warploom_runtime::{
    Bundle, Error, Kernel, Stream, Value,
    tuning::{self, Call, Tuner},
};

/// By device, source file and kind of call. `None` unless a run is being recorded.
type Recording = Option<BTreeMap<(String, Option<PathBuf>, String), RecordedCall>>;

#[pyclass(frozen, module = "warploom._native")]
pub struct RecordedCall {
    site: &'static Site,
    bundle: Bundle,
    call: Call,
    #[pyo3(get)]
    source: Option<PathBuf>,
}

fn recording() -> MutexGuard<'static, Recording> {
    static RECORDING: Mutex<Recording> = Mutex::new(None);
    RECORDING.lock().expect("nothing panics while it holds the lock")
}

/// The distinct calls that any thread makes while `run` runs.
#[pyfunction]
pub fn record(run: &Bound<PyAny>) -> PyResult<Vec<RecordedCall>> {
    match &mut *recording() {
        Some(_) => return Err(PyRuntimeError::new_err("another run is being recorded for tuning")),
        idle => *idle = Some(BTreeMap::new()),
    }
    let outcome = run.call0();
    let calls = recording().take().expect("this call started it");
    outcome.map(|_| calls.into_values().collect())
}

/// Is told of each launch, before it is queued.
pub fn note(
    site: &'static Site,
    kernel: &Kernel,
    source: Option<&Path>,
    arguments: &[Value],
    stream: Stream,
) -> Result<(), Error> {
    if let Some(calls) = &mut *recording() {
        let source = source.map(Path::to_owned);
        let key = (site.name(), source.clone(), Call::outline(kernel, arguments).identity());
        if let Entry::Vacant(entry) = calls.entry(key) {
            let call = Call::capture(kernel, arguments, stream)?;
            entry.insert(RecordedCall { site, bundle: kernel.bundle().clone(), call, source });
        }
    }
    Ok(())
}

#[pymethods]
impl RecordedCall {
    /// As the command line names it.
    #[getter]
    fn device(&self) -> String {
        self.site.name()
    }

    /// Adds the call to a log that the command line reads.
    fn append_to(&self, log: PathBuf) -> PyResult<()> {
        Ok(tuning::append_call(&log, self.call.clone())?)
    }

    /// Races the variants that have been built, and gives the report as JSON.
    fn tune(&self, py: Python, results: Option<PathBuf>, again: bool) -> PyResult<String> {
        let interruption = Arc::new(OnceLock::new());
        let noted = interruption.clone();
        let outcome = py.detach(|| {
            let mut tuner = Tuner::new(&self.site.device, Stream::DEFAULT)?;
            (tuner.file, tuner.again) = (results.or(tuner.file), again);
            tuner.on_progress = Box::new(move |_| match Python::attach(|py| py.check_signals()) {
                Ok(()) => ControlFlow::Continue(()),
                Err(signal) => ControlFlow::Break(_ = noted.set(signal)),
            });
            tuner.tune(&self.bundle, &self.call)
        });
        let explain =
            |failure| interruption.get().map_or_else(|| error::from_runtime(failure), |own| own.clone_ref(py));
        Ok(serde_json::to_string(&outcome.map_err(explain)?).expect("a report's keys are strings"))
    }
}

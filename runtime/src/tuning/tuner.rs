//! Tunes calls on one device, and keeps the results.

use super::{
    Call, Entry, Key, Lookup, Race, Report, Results, TuningError, digest,
    file::{read_text, take_turn},
    race::contenders,
};
use crate::{Bundle, Device, Error, Stream, Timer};
use std::{fmt, ops::ControlFlow, path::PathBuf, sync::Arc};

/// Finds the fastest variant for a call. It works on tensors of its own, and waits for its stream.
pub struct Tuner {
    /// Where results are kept, if anywhere. At first it is the file that kernels on this device consult.
    pub file: Option<PathBuf>,
    /// Whether to measure a call again although the file has a result for it from the same code.
    pub again: bool,
    /// The relative error that a candidate may have, in place of the one that follows from the element types.
    pub tolerance: Option<f64>,
    /// Is told of each step, and can stop the tuning.
    pub on_progress: Box<dyn Fn(Progress) -> ControlFlow<()> + Send + Sync>,
    pub(super) device: Arc<dyn Device>,
    pub(super) stream: Stream,
    /// `None` if the device has no clock.
    pub(super) timer: Option<Timer>,
}

/// The step that is about to be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Such as `loading`.
    pub stage: &'static str,
    pub done: usize,
    pub total: usize,
}

impl Tuner {
    pub fn new(device: &Arc<dyn Device>, stream: Stream) -> Result<Self, Error> {
        Ok(Self {
            file: Lookup::new(&**device).file,
            again: false,
            tolerance: None,
            on_progress: Box::new(|_| ControlFlow::Continue(())),
            device: device.clone(),
            stream,
            timer: device.has_clock().then(|| Timer::new(device, stream)).transpose()?,
        })
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// Races the bundle's variants for the call, and stores the result.
    pub fn tune(&self, bundle: &Bundle, call: &Call) -> Result<Report, Error> {
        self.tune_with(bundle, call, "", |_| Ok::<_, Error>(()))
    }

    /// As [`Tuner::tune`], where `widen` enters more variants once the bundle's have run.
    /// `effort` says how it does so: a result that was stored with another is measured again.
    pub fn tune_with<E: From<Error>>(
        &self,
        bundle: &Bundle,
        call: &Call,
        effort: &str,
        widen: impl FnOnce(&mut Race) -> Result<(), E>,
    ) -> Result<Report, E> {
        let kernel = bundle.kernel(&call.kernel, &self.device)?;
        let placeholders = call.placeholders(&kernel)?;
        let (candidates, bindings) = kernel.estimate(&placeholders)?;
        let key = Key::new(&kernel, &candidates, &bindings, &placeholders);
        let modules = contenders(&key, &kernel, &candidates).map(|candidate| &*kernel.entries(candidate.id).1.module);
        let raced = digest(modules.chain([effort]).collect::<Vec<_>>().join(" "));
        let is_done =
            |entry: &Entry| !self.again && entry.key == key && entry.raced == raced && !entry.ranking.is_empty();
        if let Some(entry) = self.stored()?.into_iter().find(is_done) {
            return Ok(Report::new(key, entry.ranking, Vec::new(), self.timer.is_some()));
        }
        let mut race = Race::start(self, kernel, call, key)?;
        widen(&mut race)?;
        let report = race.finish()?;
        if let Some(path) = &self.file {
            let entry = Entry { key: report.key.clone(), ranking: report.ranking().to_vec(), raced };
            Results::store(path, self.device.description(), entry)?;
        }
        Ok(report)
    }

    /// Tells [`Tuner::on_progress`] of a step.
    pub fn announce(&self, stage: &'static str, done: usize, total: usize) -> Result<(), Error> {
        match (self.on_progress)(Progress { stage, done, total }) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(TuningError::Interrupted.into()),
        }
    }

    /// What the file holds. It is an error if the file could not take another result.
    pub fn stored(&self) -> Result<Vec<Entry>, Error> {
        let Some(path) = &self.file else { return Ok(Vec::new()) };
        let results = Results::to_extend(path, read_text(path)?.as_deref(), self.device.description())?;
        take_turn(path).map(|_| results.entries)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.stage, self.done, self.total)
    }
}

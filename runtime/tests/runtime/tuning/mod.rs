mod calls;
mod lookup;
mod race;
mod results;
mod scripted;

use crate::fixture::*;
use scripted::{Scripted, baseline, scripted};
use std::{path::PathBuf, sync::Arc};
use tempfile::TempDir;
use warploom_runtime::{
    Bundle, Device, Error, Kernel, Stream, Value,
    tuning::{Call, Report, Tuner},
};

/// A scripted GPU of 10 SMs, with a file of results of its own.
struct Bench {
    gpu: Arc<Scripted>,
    device: Arc<dyn Device>,
    folder: TempDir,
}

/// The first script is the untuned choice for up to 640 rows. Each later one has a row more to a tile.
fn field(scripts: &[&str]) -> Bundle {
    let variants = scripts.iter().zip(64..).map(|(script, rows)| scripted(script, rows));
    bundle(&variants.chain([baseline()]).collect::<Vec<_>>())
}

impl Bench {
    fn new() -> Self {
        let gpu = Scripted::with_sms(10);
        Self { device: gpu.clone(), gpu, folder: TempDir::new().unwrap() }
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("née cache").join("results.ron")
    }

    fn tuner(&self) -> Tuner {
        let mut tuner = Tuner::new(&self.device, Stream::DEFAULT).unwrap();
        tuner.file = Some(self.file());
        tuner
    }

    fn kernel(&self, bundle: &Bundle) -> Kernel {
        bundle.kernel("scale", &self.device).unwrap().with_results_file(Some(self.file()))
    }

    fn call(&self, bundle: &Bundle, rows: usize) -> Call {
        Call::capture(&self.kernel(bundle), &call_with_rows(rows), Stream::DEFAULT).unwrap()
    }

    fn tune(&self, bundle: &Bundle, rows: usize) -> Result<Report, Error> {
        self.tuner().tune(bundle, &self.call(bundle, rows))
    }
}

/// The module that a launch would run.
fn selected(kernel: &Kernel, arguments: &[Value]) -> String {
    let id = kernel.prepare(arguments).unwrap().variant();
    assert_eq!(kernel.candidates(arguments).unwrap()[0].id, id);
    kernel.variant(id).unwrap().1.module.clone()
}

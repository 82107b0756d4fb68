//! Measures which variant serves a call best on a GPU, and has later launches use it.
//!
//! A [`Call`] describes a launch, a [`Tuner`] races the variants on tensors of its own, and the outcome is stored as
//! [`Results`], which every [`Kernel`](crate::Kernel) consults. A launch never tunes.

mod call;
mod check;
mod file;
mod key;
mod lookup;
mod race;
mod record;
mod report;
mod results;
mod stand_in;
mod tuner;
mod workload;

pub use call::{Argument, Call, Contents, is_index};
pub use file::update_file;
pub use key::Key;
pub(crate) use lookup::{Lookup, generation};
pub use race::Race;
pub use record::{Recording, append_call, read_calls};
pub(crate) use record::{is_recording, record};
pub use report::{Rejection, Report};
pub use results::{Entry, Gpu, Results, Timed};
pub use stand_in::StandIn;
pub use tuner::{Progress, Tuner};
pub use workload::Workload;

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum TuningError {
    /// The file is as it was.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("cannot tune `{kernel}`: {cause}")]
    Call { kernel: String, cause: String },
    #[error("tuning was interrupted")]
    Interrupted,
}

fn bad_file(path: &Path, cause: impl ToString) -> crate::Error {
    TuningError::File { path: path.to_owned(), cause: cause.to_string() }.into()
}

fn bad_call(kernel: &str, cause: impl ToString) -> crate::Error {
    TuningError::Call { kernel: kernel.to_owned(), cause: cause.to_string() }.into()
}

/// Twelve hexadecimal digits that stand for some bytes.
fn digest(bytes: impl AsRef<[u8]>) -> String {
    blake3::hash(bytes.as_ref()).to_hex()[..12].to_owned()
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Maps on all cores, and keeps the order.
fn map_in_parallel<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads()).max(1));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().map(&map).collect::<Vec<_>>())).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no worker panics")).collect()
    })
}

//! Tunes the stock kernels, and holds the results that ship with them.

use crate::StockKernel;
use std::sync::{Arc, LazyLock};
use warploom_runtime::Error;
use warploom_runtime::tuning::{Call, Report, Results, Tuner};

static H100: LazyLock<Arc<Results>> = LazyLock::new(|| {
    Results::parse("h100.ron", include_str!("../tuning/h100.ron")).expect("the shipped results are sound").into()
});

/// What [`Operators`](crate::Operators) consult where the user has no result.
pub fn shipped_results() -> Arc<Results> {
    H100.clone()
}

/// Calls of the sizes that image and video models make.
pub fn typical_calls() -> Vec<Call> {
    Call::parse_log("calls.ron", include_str!("../tuning/calls.ron")).expect("the typical calls are sound")
}

/// Tunes a call of a stock kernel, such as a [`Recording`](warploom_runtime::tuning::Recording) of an operator holds.
pub fn tune(tuner: &Tuner, call: &Call) -> Result<Report, Error> {
    let kernel = StockKernel::ALL.into_iter().find(|kernel| kernel.name() == call.kernel);
    let known = || StockKernel::ALL.map(|kernel| kernel.name().to_owned()).into();
    let kernel = kernel.ok_or_else(|| Error::UnknownKernel { name: call.kernel.clone(), known: known() })?;
    tuner.tune(kernel.bundle(), call)
}

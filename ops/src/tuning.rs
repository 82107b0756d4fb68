//! Tunes the stock kernels, and holds the results that ship with them.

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
    tuner.tune(crate::bundle(), call)
}

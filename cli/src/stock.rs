//! The stock operators, which a build may leave out.

use anyhow::Result;
use std::sync::Arc;
use warploom_runtime::{
    Bundle,
    tuning::{Call, Results},
};

pub struct Stock {
    pub bundle: Bundle,
    pub typical_calls: Vec<Call>,
    pub shipped_results: Arc<Results>,
}

#[cfg(feature = "stock")]
pub fn load() -> Result<Stock> {
    use warploom_ops::{bundle, tuning};
    Ok(Stock {
        bundle: bundle().clone(),
        typical_calls: tuning::typical_calls(),
        shipped_results: tuning::shipped_results(),
    })
}

#[cfg(not(feature = "stock"))]
pub fn load() -> Result<Stock> {
    anyhow::bail!("this warploom was built without the feature `stock`")
}

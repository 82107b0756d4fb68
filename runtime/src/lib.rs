//! Selects and launches compiled kernels.

pub mod device;
pub mod manifest;

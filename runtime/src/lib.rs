//! Selects and launches compiled kernels.

pub mod manifest;

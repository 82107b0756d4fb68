//! Kernels that the build script compiled.

pub mod kernels {
    warploom_runtime::include_kernels!();
}

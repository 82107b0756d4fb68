//! The launchers that the tests call. Running this crate's doc-tests shows that no kernel's comment became one.

pub mod kernels {
    warploom_runtime::include_kernels!();
}

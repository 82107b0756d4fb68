//! Builds the mock CUDA driver. The tests of the command line use it too.

use std::{fs, process::Command};
use tempfile::TempDir;

/// A folder with the library, for `LD_LIBRARY_PATH`. It reports the version that MOCK_CUDA_VERSION gives, such as 12080.
pub fn build() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cuda.rs"), include_str!("libcuda.rs")).unwrap();
    let mut rustc = Command::new("rustc");
    rustc
        .args(["--edition=2024", "--crate-type=cdylib", "--out-dir"])
        .arg(folder.path())
        .arg(folder.path().join("cuda.rs"));
    assert!(rustc.status().unwrap().success());
    folder
}

//! A folder to run commands in.

use crate::mock;
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};
use tempfile::TempDir;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

const SCALE: &str = "
kernel scale<T: f32 | f16>(x: T[M, N], out y: T[M, N], factor: f32) {
    tune BM = 8 | 16;
    grid m in tiles(M, BM), n in tiles(N, 64) {
        y[m, n] = (x[m, n] as f32 * factor) as T;
    }
}";

/// A line of a log of calls, in which `x` has 64 columns.
pub fn scale_call(rows: usize, columns: usize) -> String {
    let tensor = |columns| format!("Tensor(element: f16, shape: [{rows}, {columns}])");
    format!(r#"(kernel: "scale", arguments: {{"x": {}, "y": {}, "factor": Float(2)}})"#, tensor(64), tensor(columns))
}

/// It starts with `scale.tile` and the example kernels.
pub struct Workspace {
    folder: TempDir,
    driver: Option<TempDir>,
}

impl Workspace {
    pub fn new() -> Self {
        let workspace = Self { folder: tempfile::tempdir().unwrap(), driver: None };
        workspace.write("scale.tile", SCALE);
        let examples = workspace.path("examples/kernels");
        fs::create_dir_all(&examples).unwrap();
        for file in fs::read_dir(Path::new(REPOSITORY).join("examples/kernels")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), examples.join(file.file_name())).unwrap();
        }
        workspace
    }

    /// From here on the GPU is a mock H100, on which a launch does nothing and takes 2.5 ms.
    pub fn with_mock_gpu(self) -> Self {
        Self { driver: Some(mock::build()), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warploom"));
        command.args(line.split_whitespace()).current_dir(&self.folder).env_remove("WARPLOOM_TARGETS");
        command.env("WARPLOOM_TUNING", self.path("tuning"));
        if let Some(driver) = &self.driver {
            command.env("LD_LIBRARY_PATH", driver.path()).env("MOCK_CUDA_VERSION", "12080");
        }
        command
    }

    /// Gives what it printed.
    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let printed = String::from_utf8(stdout).unwrap();
        assert!(status.success(), "{line}\n{printed}{}", String::from_utf8_lossy(&stderr));
        printed
    }

    #[track_caller]
    pub fn fails(&self, line: &str, expected: &str) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)) && printed.contains(expected), "{line}: {status}\n{printed}");
    }
}

//! A user's machine, away from the checkout: a git repository of Warploom, a registry with its packaged crates, and
//! one build folder.

use crate::{checkout, write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, os::unix::fs::PermissionsExt};
use tempfile::TempDir;
use walkdir::WalkDir;

pub const TARGET: &str = "sm80";
const CRATES: [&str; 8] = ["", "-compiler", "-dsl", "-ops", "-runtime", "-simulator", "-targets", "-types"];

/// With one profile for everything, each dependency is built once.
const CONFIG: &str = r#"
source.crates-io.replace-with = "local"
source.local.directory = "registry"
build = { target-dir = "build", incremental = false }

[profile.dev]
opt-level = 0
debug = false
"#;

pub struct Sandbox(TempDir);

/// Where Warploom comes from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Registry,
    Git,
}

impl Sandbox {
    pub fn new() -> Self {
        let manifest: toml::Table = fs::read_to_string(checkout().join("Cargo.toml")).unwrap().parse().unwrap();
        let sandbox = Self(tempfile::tempdir().unwrap());
        let unoptimised = manifest["profile"]["dev"]["package"].as_table().unwrap().keys();
        let unoptimised: String = unoptimised.map(|name| format!("package.{name:?}.opt-level = 0\n")).collect();
        write(sandbox.0.path(), "home/config.toml", &[CONFIG, &unoptimised].concat());
        for tool in ["toolkit/ptxas", "toolkit/nvcc"] {
            write(sandbox.0.path(), tool, "#!/bin/sh\necho 'the build needs the CUDA toolkit' >&2\nexit 1\n");
            fs::set_permissions(sandbox.path(tool), fs::Permissions::from_mode(0o755)).unwrap();
        }
        sandbox.make_repository();
        sandbox.make_registry();
        sandbox
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn url(&self) -> String {
        format!("file://{}", self.path("repository").display())
    }

    /// From the working tree, so that what is not yet committed is tested too.
    fn make_repository(&self) {
        copy(checkout(), &self.path("repository"));
        keep_only_linear(&self.path("repository/ops/kernels"));
        for step in ["init -q", "add -A", "-c user.name=Test -c user.email=test@example.com commit -q -m Snapshot"] {
            let mut git = Command::new("git");
            succeeds(
                git.args(step.split(' ')).current_dir(self.path("repository")).env("GIT_CONFIG_GLOBAL", "/dev/null"),
            );
        }
    }

    fn make_registry(&self) {
        let cargo = |line: &str| {
            let mut cargo = Command::new(env!("CARGO"));
            cargo
                .args(line.split(' '))
                .current_dir(self.path("repository"))
                .env("CARGO_TARGET_DIR", self.path("packed"));
            cargo
        };
        succeeds(cargo("vendor --locked --respect-source-config").arg(self.path("registry")));
        succeeds(
            cargo("package --no-verify --locked").args(CRATES.map(|suffix| format!("--package=warploom{suffix}"))),
        );
        for package in CRATES.map(|suffix| format!("warploom{suffix}-{}", env!("CARGO_PKG_VERSION"))) {
            let archive = self.path(&format!("packed/package/{package}.crate"));
            succeeds(Command::new("tar").arg("-xzf").arg(&archive).current_dir(self.path("registry")));
            // `cargo install` holds each crate to the checksum in the packaged lock file.
            let sum = succeeds(Command::new("sha256sum").arg(archive));
            let checksums = format!(r#"{{"files": {{}}, "package": "{}"}}"#, &sum[..64]);
            write(&self.path("registry"), &format!("{package}/.cargo-checksum.json"), &checksums);
        }
    }

    /// A copy of the examples that depends on Warploom from `origin`.
    pub fn examples(&self, folder: &str, origin: Origin) -> PathBuf {
        let examples = self.path(folder);
        copy(&checkout().join("examples"), &examples);
        let path = examples.join("embedded/Cargo.toml");
        let mut manifest: toml::Table = fs::read_to_string(&path).unwrap().parse().unwrap();
        let url = self.url();
        for section in ["dependencies", "build-dependencies"] {
            for (_, dependency) in
                manifest[section].as_table_mut().unwrap().iter_mut().filter(|(_, own)| own.get("path").is_some())
            {
                *dependency = match origin {
                    Origin::Registry => env!("CARGO_PKG_VERSION").into(),
                    Origin::Git => toml::Table::from_iter([("git".to_owned(), url.as_str().into())]).into(),
                };
            }
        }
        fs::write(path, manifest.to_string()).unwrap();
        examples
    }

    /// Gives the installed program.
    pub fn install(&self, origin: Origin) -> PathBuf {
        let root = self.path(&format!("{origin:?}"));
        let mut install = self.cargo(self.0.path(), "install warploom --debug --root");
        install.arg(&root);
        if let Origin::Git = origin {
            install.args(["--git", &self.url()]);
        }
        succeeds(&mut install);
        root.join("bin/warploom")
    }

    /// Gives the folder that holds the Python package.
    pub fn pip_install_from_git(&self) -> PathBuf {
        let mut pip = self.command("python3", self.0.path(), "-m pip install --target site");
        succeeds(pip.arg(format!("git+{}", self.url())).env("WARPLOOM_PROFILE", "dev"));
        self.path("site")
    }

    pub fn cargo(&self, folder: &Path, line: &str) -> Command {
        self.command(env!("CARGO"), folder, line)
    }

    /// A program, where no CUDA tool works and two jobs at once cannot have more than 2 GiB of data.
    fn command(&self, program: &str, folder: &Path, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -d 1048576 && exec "$@""#, "sh", program]).args(line.split(' '));
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_")) {
            command.env_remove(name);
        }
        let path = [self.path("toolkit")]
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap()).collect::<Vec<_>>());
        command.env("PATH", env::join_paths(path).unwrap()).env("CARGO_HOME", self.path("home"));
        command.env_remove("WARPLOOM_LAUNCHERS").env("WARPLOOM_TARGETS", TARGET).current_dir(folder);
        // Each thread's stack counts as data.
        command.env("CARGO_BUILD_JOBS", "2").env("RAYON_NUM_THREADS", "2");
        command
    }

    /// The same, where LLVM cannot be found.
    pub fn cargo_without_llvm(&self, folder: &Path, line: &str) -> Command {
        let mut cargo = self.cargo(folder, line);
        cargo.env("LLVM_SYS_221_PREFIX", self.path("toolkit"));
        cargo
    }
}

/// Has clippy compile the crates of the workspace, which lints them at almost no cost.
pub fn linted(cargo: &mut Command) -> &mut Command {
    cargo.env("CARGO_BUILD_RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CARGO_BUILD_WARNINGS", "deny")
}

/// The compiler is unoptimised here, and one file of stock kernels, in one type, shows that they are packaged.
fn keep_only_linear(kernels: &Path) {
    for file in fs::read_dir(kernels).unwrap().map(|entry| entry.unwrap().path()) {
        let text = fs::read_to_string(&file).unwrap();
        let is_library = file.extension().unwrap() == "tile" && !text.lines().any(|line| line.starts_with("kernel "));
        if !is_library && !file.ends_with("linear.tile") {
            fs::remove_file(file).unwrap();
        }
    }
    let linear = fs::read_to_string(kernels.join("linear.tile")).unwrap();
    assert!(linear.contains("where ships<"));
    write(kernels, "linear.tile", &linear.replace("where ships<", "where X == f16 && O == f16 && ships<"));
}

/// Leaves out hidden files and what builds leave behind.
fn copy(from: &Path, to: &Path) {
    let is_kept = |name: &str| !name.starts_with('.') && !["target", "dist", "my-kernels"].contains(&name);
    for entry in
        WalkDir::new(from).min_depth(1).into_iter().filter_entry(|entry| is_kept(&entry.file_name().to_string_lossy()))
    {
        let entry = entry.unwrap();
        let copied = to.join(entry.path().strip_prefix(from).unwrap());
        if entry.file_type().is_file() {
            fs::create_dir_all(copied.parent().unwrap()).unwrap();
            fs::copy(entry.path(), copied).unwrap();
        }
    }
}

/// Gives what it printed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives its errors.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

//! The examples, the command and the wheel, built outside the checkout. It is one test, as its steps share a build folder.

use crate::sandbox::{Origin, Sandbox, TARGET, fails, linted, succeeds};
use crate::{assert_mentions, cache_entries, guide, kernel, write};
use std::path::{Path, PathBuf};
use std::{fs, process::Command};
use walkdir::WalkDir;

const SIMULATED: &str = "y: [10.0, 40.0, 20.0, 50.0, 30.0, 60.0]\n";
const EXPORTED: &str = "scale: [4.0, 8.0]\nlinear: [5.0, 11.0, 11.0, 25.0]\n";

#[test]
fn everything_builds_from_packaged_crates_and_from_git() {
    let sandbox = Sandbox::new();
    let examples = sandbox.examples("edited", Origin::Registry);
    let embedded = examples.join("embedded");
    a_clean_build_with_attention_is_small(&sandbox, &examples);
    an_edit_regenerates_only_its_own_kernels(&sandbox, &embedded);
    rustc_checks_the_arguments(&sandbox, &embedded);
    a_mistake_in_a_kernel_is_a_build_error(&sandbox, &embedded);

    let examples = sandbox.examples("packaged", Origin::Registry);
    the_exported_example_runs(&sandbox, Origin::Registry, &examples.join("exported"));

    let examples = sandbox.examples("cloned", Origin::Git);
    the_embedded_example_runs(&sandbox, linted(&mut sandbox.cargo(&examples.join("embedded"), "build")));
    the_exported_example_runs(&sandbox, Origin::Git, &examples.join("exported"));
    the_python_package_runs(&sandbox.pip_install_from_git(), &examples.join("embedded/kernels"));

    let error = fails(&mut sandbox.cargo_without_llvm(&embedded, "build"));
    assert_mentions(&error, &["There is no llvm-config of LLVM 22", "apt-get install llvm-22-dev", "warploom export"]);
}

fn a_clean_build_with_attention_is_small(sandbox: &Sandbox, examples: &Path) {
    fs::copy(examples.join("kernels/attention.tile"), examples.join("embedded/kernels/attention.tile")).unwrap();
    the_embedded_example_runs(sandbox, &mut sandbox.cargo(&examples.join("embedded"), "build"));
    let bytes: u64 =
        WalkDir::new(sandbox.path("build")).into_iter().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < 2 << 30, "the build takes up {bytes} bytes");
}

fn the_embedded_example_runs(sandbox: &Sandbox, build: &mut Command) {
    succeeds(build);
    runs_with_no_tools(&sandbox.path("build/debug/simulated"), SIMULATED);
}

fn the_exported_example_runs(sandbox: &Sandbox, origin: Origin, example: &Path) {
    let program = sandbox.install(origin);
    for arguments in guide::commands() {
        succeeds(
            Command::new(&program).args(arguments.split(' ')).current_dir(example).env("WARPLOOM_TARGETS", TARGET),
        );
    }
    succeeds(linted(&mut sandbox.cargo_without_llvm(example, "build")));
    let locked = fs::read_to_string(example.join("Cargo.lock")).unwrap();
    assert!(!locked.contains("llvm") && !locked.contains("warploom"), "{locked}");
    runs_with_no_tools(&sandbox.path("build/debug/exported-example"), EXPORTED);
}

fn the_python_package_runs(site: &Path, kernels: &Path) {
    let run = |command: &mut Command| succeeds(command.env("PYTHONPATH", site).current_dir(kernels));
    let source = "import warploom; print(warploom.__file__, warploom.compile('scale.tile').scale.__doc__)";
    let printed = run(Command::new("python3").args(["-c", source]).env("WARPLOOM_CACHE", site.join("cache")));
    assert_mentions(&printed, &[site.to_str().unwrap(), "one bias for each column"]);
    let line = format!("run scale.tile --device sim:{TARGET} --size M=20,N=70 --set T=f32,factor=2");
    assert_mentions(
        &run(Command::new(site.join("bin/warploom")).args(line.split(' '))),
        &["against the interpreter", ": ok"],
    );
}

/// With nothing on PATH it can start no compiler, and it links none.
fn runs_with_no_tools(program: &Path, expected: &str) {
    let printed = succeeds(Command::new(program).env_clear().env("PATH", "/nowhere"));
    assert_eq!(printed, format!("targets: [{TARGET:?}]\n{expected}"));
    let libraries = succeeds(Command::new("ldd").arg(program)).to_lowercase();
    assert!(!["libllvm", "libcuda", "libnv"].iter().any(|name| libraries.contains(name)), "{libraries}");
    let symbol = b"LLVMInitializeNVPTXTarget";
    assert!(!fs::read(program).unwrap().windows(symbol.len()).any(|bytes| bytes == symbol));
}

fn an_edit_regenerates_only_its_own_kernels(sandbox: &Sandbox, example: &Path) {
    let bundle = generated_bundle(sandbox);
    let state = || (fs::metadata(&bundle).unwrap().modified().unwrap(), cache_entries(&bundle.with_file_name("cache")));
    let edit = |file: &str, from: &str, to: &str| {
        write(example, file, &fs::read_to_string(example.join(file)).unwrap().replace(from, to));
        succeeds(&mut sandbox.cargo(example, "run --bin simulated"))
    };
    let before = state();
    assert_mentions(&edit("src/bin/simulated.rs", "factor: 10.0", "factor: 2.0"), &["y: [2.0, 8.0,"]);
    assert_eq!(state(), before);
    assert_mentions(&edit("kernels/scale.tile", "factor * ", "factor + "), &["y: [3.0, 6.0,"]);
    let (_, entries) = state();
    assert!(entries.is_superset(&before.1) && entries.len() == before.1.len() + 1, "{entries:?}");
}

fn generated_bundle(sandbox: &Sandbox) -> PathBuf {
    let mut files = WalkDir::new(sandbox.path("build")).into_iter().map(|entry| entry.unwrap().into_path());
    files.find(|path| path.ends_with("kernels.bundle")).unwrap()
}

fn rustc_checks_the_arguments(sandbox: &Sandbox, example: &Path) {
    for (types, expected) in [
        ("x: View<f16>, y: ViewMut<f32>", ["mismatched types", "expected `ViewMut<'_, f16>`"]),
        ("x: View<bf16>, y: ViewMut<bf16>", ["`scale` is not built for (T) = ", "bf16,)`"]),
        ("x: View<f32>, y: View<f32>", ["mismatched types", "expected `ViewMut<'_, f32>`"]),
    ] {
        let program = format!(
            "use {{embedded_example::kernels::scale::*, warploom_runtime::{{Stream, typed::*}}}};
             fn call(launcher: Launcher, {types}) {{
                 launcher.launch(Stream::DEFAULT, Arguments {{ x, bias: None, factor: 1.0, y }}).unwrap();
             }}
             fn main() {{}}"
        );
        write(example, "examples/wrong.rs", &program);
        assert_mentions(&fails(&mut sandbox.cargo(example, "build --example wrong")), &expected);
    }
}

fn a_mistake_in_a_kernel_is_a_build_error(sandbox: &Sandbox, example: &Path) {
    write(example, "kernels/wrong.tile", &kernel("wrong", "z[n]"));
    let error = fails(&mut sandbox.cargo(example, "build"));
    assert_mentions(&error, &["error: embedded-example", "kernels/wrong.tile:3:", "y[n] = z[n];"]);
    assert!(!error.contains("panicked"), "{error}");
}

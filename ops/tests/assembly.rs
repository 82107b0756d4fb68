//! NVIDIA's assembler takes every shipped module, and finds nothing in it that would make it slow.

use rayon::prelude::*;
use std::{fs, process::Command};

#[test]
fn every_module_assembles_with_no_spill_and_no_performance_warning() {
    let bundle = warploom_ops::bundle();
    let modules: Vec<_> = bundle.module_names().collect();
    assert!(!modules.is_empty());
    let offenders: Vec<_> = (modules.par_iter())
        .filter_map(|name| Some(format!("{name}: {}", assemble(&bundle.ptx(name).unwrap()).err()?)))
        .collect();
    assert!(offenders.is_empty(), "{} of {} modules:\n{}", offenders.len(), modules.len(), offenders.join("\n"));
}

/// The error is what `ptxas` objects to.
fn assemble(ptx: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("module.ptx"), ptx).unwrap();
    let target = ptx.lines().find_map(|line| line.strip_prefix(".target ")).expect("PTX names its target");
    let arguments = ["--verbose", "--gpu-name", target.trim(), "module.ptx", "--output-file", "module.cubin"];
    let output = Command::new("ptxas").args(arguments).current_dir(&folder).output().expect("ptxas is on PATH");
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() || !log.contains("spill stores") {
        return Err(log.into_owned());
    }
    let spills = |line: &str| line.contains("spill") && !line.contains(" 0 bytes spill stores, 0 bytes spill loads");
    let objections: Vec<_> = log.lines().filter(|line| spills(line) || line.contains("(C75")).map(str::trim).collect();
    if objections.is_empty() { Ok(()) } else { Err(objections.join("; ")) }
}

//! NVIDIA's assembler takes every shipped module, and finds nothing in it that would make it slow.

use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{fs, path::Path, process::Command, sync::Mutex};

/// Words that make no difference to the registers that `ptxas` takes. Of the modules that differ in nothing else, one is
/// assembled, and the others are only checked to be legal.
const EQUIVALENTS: [(&str, &str); 6] = [
    ("sm_86", "sm_80"),
    ("sm_89", "sm_80"),
    ("sm_103a", "sm_100a"),
    ("sm_121a", "sm_120a"),
    ("bf16", "f16"),
    ("e5m2", "e4m3"),
];

#[test]
fn every_module_assembles_with_no_spill_and_no_performance_warning() {
    let bundle = warploom_ops::bundle();
    let modules: Vec<_> = bundle.module_names().collect();
    assert!(!modules.is_empty());
    // Code that has passed under this assembler leaves a file here, and is not assembled again.
    let (passed, version) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("assembled"), ptxas(&["--version"]).unwrap());
    fs::create_dir_all(&passed).unwrap();
    let begun = Mutex::new(BTreeSet::new());
    let check = |name: &str| {
        let ptx = bundle.ptx(name).unwrap();
        let (_, code) = ptx.split_once(".target").expect("PTX names its target");
        let code = EQUIVALENTS.iter().fold(code.to_owned(), |code, (word, like)| code.replace(word, like));
        let mark = passed.join(BuildHasherDefault::<DefaultHasher>::new().hash_one((&version, code)).to_string());
        let only_check = mark.exists() || !begun.lock().unwrap().insert(mark.clone());
        assemble(&ptx, only_check)?;
        if only_check { Ok(()) } else { fs::write(mark, "").map_err(|cause| cause.to_string()) }
    };
    let faults: BTreeMap<_, _> = modules.par_iter().filter_map(|&name| Some((name, check(name).err()?))).collect();
    let kernels = bundle.manifest().kernels.iter();
    let report = kernels.flat_map(|kernel| &kernel.specializations).flat_map(|own| {
        own.variants.iter().filter_map(|variant| {
            let (name, fault) = faults.get_key_value(&*variant.module)?;
            Some(format!("{name} {:?} {:?} {}: {fault}\n", own.choices, variant.tiles, variant.schedule))
        })
    });
    assert!(faults.is_empty(), "{} of {} modules:\n{}", faults.len(), modules.len(), report.collect::<String>());
}

/// The error is what `ptxas` objects to.
fn assemble(ptx: &str, only_check: bool) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let [source, cubin] = ["module.ptx", "module.cubin"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&source, ptx).unwrap();
    let target = ptx.lines().find_map(|line| line.strip_prefix(".target ")).expect("PTX names its target");
    if only_check {
        return ptxas(&["--gpu-name", &target.replace("sm_", "compute_"), &source, "--output-file", &cubin]).map(drop);
    }
    let log = ptxas(&["--verbose", "--gpu-name", target, &source, "--output-file", &cubin])?;
    if !log.contains("spill stores") {
        return Err(log);
    }
    let spills = |line: &str| line.contains("spill") && !line.contains(" 0 bytes spill stores, 0 bytes spill loads");
    let objections: Vec<_> = log.lines().filter(|line| spills(line) || line.contains("(C75")).map(str::trim).collect();
    if objections.is_empty() { Ok(()) } else { Err(objections.join("; ")) }
}

/// Gives all that it prints, as an error if it fails.
fn ptxas(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("ptxas");
    // Huge pages save a tenth of its time.
    command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
    let output = command.args(arguments).output().expect("ptxas is on PATH");
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(log) } else { Err(log) }
}

//! Kernels from an independent compiler, with answers computed from their mathematical definition.

use libtest_mimic::{Arguments, Failed, Trial};
use std::fs;
use std::path::{Path, PathBuf};
use warploom_simulator::{CaseError, Error, run_case};

fn main() {
    let trials = match std::env::var_os("WARPLOOM_VECTORS") {
        Some(vectors) => trials(&Path::new(&vectors).join("ptx")),
        None => vec![Trial::test("golden_cases", || Err("WARPLOOM_VECTORS is not set".into())).with_ignored_flag(true)],
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trials(folder: &Path) -> Vec<Trial> {
    let paths = fs::read_dir(folder).expect("the vectors have a ptx folder").map(|entry| entry.unwrap().path());
    let mut cases: Vec<PathBuf> = paths.filter(|path| path.extension().is_some_and(|end| end == "json")).collect();
    assert!(!cases.is_empty(), "{} has no cases", folder.display());
    cases.sort();
    let trial = |case: &PathBuf, name: &str, test: fn(&Path) -> Result<(), Failed>| {
        let case = case.clone();
        Trial::test(format!("{}::{name}", case.file_stem().unwrap().display()), move || test(&case))
    };
    let both = |case| [trial(case, "passes", passes), trial(case, "needs_its_waits", needs_its_waits)];
    cases.iter().flat_map(both).collect()
}

fn passes(case: &Path) -> Result<(), Failed> {
    Ok((0..8).try_for_each(|seed| run_case(case, seed).map(drop))?)
}

/// Each kind of wait, and what takes its place.
const WAITS: [(&str, &str); 9] = [
    ("bar.sync", ""),
    ("cp.async.wait_group", ""),
    ("cp.async.bulk.wait_group", ""),
    ("mbarrier.try_wait", "mov.pred complete, 1;"),
    ("fence.proxy.async", ""),
    ("wgmma.fence", ""),
    ("wgmma.wait_group", ""),
    ("tcgen05.wait::ld", ""),
    ("tcgen05.wait::st", ""),
];

/// Without all its waits of one kind, a kernel is stopped by a check, and not merely by a wrong answer.
fn needs_its_waits(case: &Path) -> Result<(), Failed> {
    let (folder, ptx) = (tempfile::tempdir()?, fs::read_to_string(case.with_extension("ptx"))?);
    let copy = folder.path().join("case.json");
    fs::copy(case, &copy)?;
    fs::copy(case.with_extension("safetensors"), copy.with_extension("safetensors"))?;
    // A proxy fence between ordinary reads and a TMA load is only a precaution.
    let has_async_reader = ["wgmma", "tcgen05", "bulk_group"].iter().any(|reader| ptx.contains(reader));
    let is_needed = |wait: &str| ptx.contains(wait) && (has_async_reader || wait != "fence.proxy.async");
    for (wait, stand_in) in WAITS.into_iter().filter(|(wait, _)| is_needed(wait)) {
        let lines: Vec<_> = ptx.lines().map(|line| if line.contains(wait) { stand_in } else { line }).collect();
        fs::write(copy.with_extension("ptx"), lines.join("\n"))?;
        match run_case(&copy, 0) {
            Err(CaseError::Run(Error::Fault { .. })) => {}
            other => return Err(format!("without {wait}: {other:?}").into()),
        }
    }
    Ok(())
}

//! Lets targets that get the same machine IR share its PTX, which then differs only in its head.

use crate::llvm;
use crate::machine::Function;
use std::collections::HashMap;
use std::sync::Mutex;
use warploom_runtime::device::Tenths;
use warploom_targets::Target;

/// The PTX of each function so far. Targets have to come oldest first, as LLVM may use all that the first one has.
#[derive(Default)]
pub struct Translations(Mutex<HashMap<blake3::Hash, String>>);

impl Translations {
    pub fn to_ptx(&self, function: &Function, target: &Target) -> String {
        let Function { name, params, threads, blocks_per_sm, cluster, ptx_version, program } = function;
        let key = blake3::hash(format!("{name} {params:?} {threads} {blocks_per_sm} {cluster} {program}").as_bytes());
        let known = || self.0.lock().expect("nothing panics while it holds the lock");
        if let Some(ptx) = known().get(&key) {
            let retarget = |line: &str| match line.split_once(' ') {
                Some((".version", _)) => format!(".version {}\n", Tenths(*ptx_version)),
                Some((".target", _)) => format!(".target {}\n", target.ptx_name()),
                _ => line.to_owned(),
            };
            return ptx.split_inclusive('\n').map(retarget).collect();
        }
        let ptx = llvm::to_ptx(function, target);
        known().insert(key, ptx.clone());
        ptx
    }
}

//! Lets targets that get the same machine IR share its PTX, which then differs only in its head.

use crate::llvm;
use crate::machine::Function;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use warploom_runtime::device::Tenths;
use warploom_targets::Target;

/// The PTX of each function so far. Targets have to come oldest first, as LLVM may use all that the first one has.
#[derive(Default)]
pub struct Translations(Mutex<HashMap<blake3::Hash, String>>);

impl Translations {
    pub fn to_ptx(&self, function: &Function, target: &Target) -> String {
        let Function { name, params, threads, blocks_per_sm, cluster, ptx_version, program } = function;
        let key = digest((name, params, threads, blocks_per_sm, cluster, program));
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

/// A hash that is long enough to stand for the value, which cannot be kept itself as threads do not share it.
fn digest(value: impl Hash) -> blake3::Hash {
    struct Bytes(Vec<u8>);
    impl Hasher for Bytes {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }

        fn finish(&self) -> u64 {
            unreachable!("`Hash` only writes")
        }
    }
    let mut bytes = Bytes(Vec::new());
    value.hash(&mut bytes);
    blake3::hash(&bytes.0)
}

//! The bundle of each source file, stored under a hash of all that it was made from.

use super::{Error, at};
use crate::Options;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use warploom_dsl::Module;
use warploom_runtime::Bundle;

/// What one compiler has built.
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// The cache owns `root`, and drops from it what was built by any program but the one in the file `compiler`.
    pub fn open(root: &Path, compiler: &Path) -> Result<Self, Error> {
        let mut identity = blake3::Hasher::new();
        identity.update_reader(File::open(compiler).map_err(at(compiler))?).map_err(at(compiler))?;
        let folder = root.join(short_name(&identity));
        if root.exists() && !folder.exists() {
            fs::remove_dir_all(root).map_err(at(root))?;
        }
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        Ok(Self { folder })
    }

    pub(super) fn get_or_compile(
        &self,
        module: &Module,
        options: &Options,
        compile: impl FnOnce() -> Result<Bundle, Error>,
    ) -> Result<Bundle, Error> {
        let mut key = blake3::Hasher::new();
        key.update(format!("{options:?} {:?}", module.texts().collect::<Vec<_>>()).as_bytes());
        let path = self.folder.join(short_name(&key)).with_extension("bundle");
        // An entry that an interrupted build left behind fails its checksum.
        if let Some(bundle) = fs::read(&path).ok().and_then(|bytes| Bundle::from_bytes(bytes).ok()) {
            return Ok(bundle);
        }
        let bytes = compile()?.to_bytes()?;
        fs::write(&path, &bytes).map_err(at(&path))?;
        // Compressed, it takes little memory, and goes into the crate's bundle as it is.
        Ok(Bundle::from_bytes(bytes)?)
    }
}

/// 128 bits, which leaves room under the limit that Windows sets on paths.
fn short_name(hasher: &blake3::Hasher) -> String {
    hasher.finalize().to_hex()[..32].to_owned()
}

//! Reads and replaces the text files that tuning keeps.

use super::bad_file;
use crate::Error;
use serde::Serialize;
use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Replaces a text file by what `change` makes of it, which is given `None` if there is no file yet.
///
/// Readers see the old text or the new, and writers take turns through a lock on `PATH.lock`.
pub fn update_file<E: From<Error>>(
    path: &Path,
    change: impl FnOnce(Option<&str>) -> Result<String, E>,
) -> Result<(), E> {
    // Renaming over a symbolic link would cut it.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let _turn = take_turn(path)?;
    let text = change(read_text(path)?.as_deref())?;
    Ok(replace(path, text.as_bytes()).map_err(|cause| bad_file(path, cause))?)
}

/// Waits until no other writer holds the file that this returns.
pub(super) fn take_turn(path: &Path) -> Result<File, Error> {
    let lock = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::create(path.with_added_extension("lock"))?;
        file.lock().map(|()| file)
    };
    lock().map_err(|cause| bad_file(path, format!("cannot write here: {cause}")))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    if let Ok(old) = fs::metadata(path) {
        file.set_permissions(old.permissions())?;
    }
    file.sync_all()?;
    fs::rename(draft, path)
}

/// `None` if there is no such file.
pub(super) fn read_text(path: &Path) -> Result<Option<String>, Error> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes as u64 > MAX_TEXT_BYTES => {
            Err(bad_file(path, format!("it is over the limit of {} MiB", MAX_TEXT_BYTES >> 20)))
        }
        Ok(_) => Ok(Some(text)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(bad_file(path, cause)),
    }
}

/// RON in which values nested deeper than `depth` stay on one line.
pub(super) fn to_ron(value: &impl Serialize, depth: usize) -> String {
    let style = ron::ser::PrettyConfig::new().depth_limit(depth).new_line("\n");
    ron::ser::to_string_pretty(value, style).expect("plain data can be written")
}

//! A bundle as one file.
//!
//! After the header come parts, each a length and a zstd frame: first the manifest with the names of the modules and of
//! the cubins, as RON, then the modules and the cubins in that order. Numbers are little-endian.

use super::{Bundle, BundleError, Contents, MAX_TEXT_BYTES, Part, check_size, check_version, malformed, ron};
use crate::manifest::Manifest;
use std::{borrow::Cow, collections::BTreeMap, io::Read, ops::Range, sync::Arc};

const MAGIC: &[u8; 8] = b"WARPLOOM";
/// The magic, the format version, the length of the file, and the BLAKE3 hash of all that follows.
const HEADER_BYTES: usize = 8 + 4 + 8 + blake3::OUT_LEN;
const MAX_FILE_BYTES: u64 = 1 << 30;
const COMPRESSION_LEVEL: i32 = 7;

impl Bundle {
    /// Equal bundles give equal bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>, BundleError> {
        let index =
            (self.manifest(), self.module_names().collect::<Vec<_>>(), self.0.cubins.keys().collect::<Vec<_>>());
        let mut body = Vec::new();
        append_part(&mut body, ron().to_string(&index).map_err(malformed)?.as_bytes(), "the manifest")?;
        for name in self.module_names() {
            append_part(&mut body, self.ptx(name)?.as_bytes(), name)?;
        }
        for name in self.0.cubins.keys() {
            append_part(&mut body, &self.cubin(name)?.unwrap_or_default(), name)?;
        }
        let length = (HEADER_BYTES + body.len()) as u64;
        check_size("the bundle", length, MAX_FILE_BYTES)?;
        let version = self.manifest().format_version.to_le_bytes();
        Ok([MAGIC, &version[..], &length.to_le_bytes(), blake3::hash(&body).as_bytes(), &body].concat())
    }

    /// Takes a `Vec<u8>`, or what `include_bytes!` gives without copying it. Modules stay compressed until used.
    pub fn from_bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self, BundleError> {
        let packed = bytes.into();
        check_header(&packed)?;
        let mut position = HEADER_BYTES;
        let index = decompress(&packed[next_part(&packed, &mut position)?], "the manifest")?;
        let (manifest, modules, cubins): (Manifest, _, _) = ron().from_bytes(&index).map_err(malformed)?;
        let modules = named_parts(modules, &packed, &mut position)?;
        let cubins = named_parts(cubins, &packed, &mut position)?;
        Ok(Self(Arc::new(Contents { manifest, modules, cubins, packed })))
    }
}

fn check_header(file: &[u8]) -> Result<(), BundleError> {
    let found = file.len() as u64;
    let truncated = |expected| BundleError::Truncated { found, expected };
    let rest = file.strip_prefix(MAGIC).ok_or(BundleError::NotABundle)?;
    let (version, rest) = rest.split_first_chunk().ok_or(truncated(HEADER_BYTES as u64))?;
    check_version(u32::from_le_bytes(*version))?;
    let (length, rest) = rest.split_first_chunk().ok_or(truncated(HEADER_BYTES as u64))?;
    let length = u64::from_le_bytes(*length);
    check_size("the bundle", length.max(found), MAX_FILE_BYTES)?;
    let (checksum, body) = rest.split_first_chunk().filter(|_| found >= length).ok_or(truncated(length))?;
    if found == length && blake3::hash(body) == *checksum { Ok(()) } else { Err(BundleError::Checksum) }
}

fn append_part(body: &mut Vec<u8>, bytes: &[u8], what: &str) -> Result<(), BundleError> {
    check_size(what, bytes.len() as u64, MAX_TEXT_BYTES)?;
    let frame = zstd::bulk::compress(bytes, COMPRESSION_LEVEL).map_err(malformed)?;
    body.extend((frame.len() as u32).to_le_bytes());
    body.extend(frame);
    Ok(())
}

fn named_parts<T>(
    names: Vec<String>,
    file: &[u8],
    position: &mut usize,
) -> Result<BTreeMap<String, Part<T>>, BundleError> {
    names.into_iter().map(|name| Ok((name, Part::Compressed(next_part(file, position)?)))).collect()
}

fn next_part(file: &[u8], position: &mut usize) -> Result<Range<usize>, BundleError> {
    let overrun = || malformed("a part runs past its end");
    let (length, rest) = file[*position..].split_first_chunk().ok_or_else(overrun)?;
    let frame = rest.get(..u32::from_le_bytes(*length) as usize).ok_or_else(overrun)?;
    let start = *position + length.len();
    *position = start + frame.len();
    Ok(start..*position)
}

pub(super) fn decompress(frame: &[u8], what: &str) -> Result<Vec<u8>, BundleError> {
    let mut bytes = Vec::new();
    let decoder = zstd::Decoder::with_buffer(frame).map_err(malformed)?;
    decoder.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).map_err(malformed)?;
    check_size(what, bytes.len() as u64, MAX_TEXT_BYTES)?;
    Ok(bytes)
}

//! A bundle as one file.
//!
//! After the header come parts, each a length and a zstd frame: the index, as RON, then the groups of modules, then the
//! cubins. The variants of a kernel are much alike, so they are compressed together. Numbers are little-endian.

use super::{
    Bundle, BundleError, Contents, MAX_BUNDLE_BYTES, MAX_TEXT_BYTES, Part, check_size, differences, malformed, ron,
};
use crate::manifest::Manifest;
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    io::Read,
    ops::Range,
    sync::Arc,
};

const MAGIC: &[u8; 8] = b"WARPLOOM";
/// In version 1, each module was plain text in a frame of its own.
pub(super) const FILE_VERSION: u32 = 2;
/// The magic, the version, the length of the file, and the BLAKE3 hash of all that follows.
const HEADER_BYTES: usize = 8 + 4 + 8 + blake3::OUT_LEN;
const COMPRESSION_LEVEL: i32 = 9;
/// A group of these is about 4 MB, and takes a few milliseconds to decompress.
const MOST_MODULES_IN_GROUP: usize = 48;

/// The names of a group's modules, with the bytes that each takes up in it.
type Members = Vec<(String, usize)>;

/// A zstd frame, within a file.
#[derive(Clone)]
pub(super) struct Frame {
    file: Arc<Cow<'static, [u8]>>,
    range: Range<usize>,
}

/// Where the text of a module lies.
#[derive(Clone)]
pub(super) enum Packed {
    Alone(Frame),
    Grouped { group: Arc<(Frame, Members)>, index: usize },
}

impl Frame {
    fn bytes(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }

    pub(super) fn decompress(&self, what: &str) -> Result<Vec<u8>, BundleError> {
        let bytes = self.decompress_up_to(MAX_TEXT_BYTES + 1)?;
        check_size(what, bytes.len() as u64, MAX_TEXT_BYTES)?;
        Ok(bytes)
    }

    fn decompress_up_to(&self, most_bytes: u64) -> Result<Vec<u8>, BundleError> {
        let (decoder, mut bytes) = (zstd::Decoder::with_buffer(self.bytes()).map_err(malformed)?, Vec::new());
        decoder.take(most_bytes).read_to_end(&mut bytes).map_err(malformed)?;
        Ok(bytes)
    }
}

impl Packed {
    pub(super) fn text(&self, name: &str) -> Result<String, BundleError> {
        let ((frame, members), index) = match self {
            Self::Alone(frame) => return String::from_utf8(frame.decompress(name)?).map_err(malformed),
            Self::Grouped { group, index } => (&**group, *index),
        };
        let end = members[..=index].iter().fold(0, |end, (_, bytes)| usize::saturating_add(end, *bytes));
        check_size(format_args!("the group of {name}"), end as u64, MAX_TEXT_BYTES)?;
        let bytes = frame.decompress_up_to(end as u64)?;
        let own = bytes.get(end - members[index].1..end);
        own.and_then(differences::decode).ok_or_else(|| malformed(format_args!("`{name}` cannot be decoded")))
    }
}

impl Bundle {
    /// Equal bundles give equal bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>, BundleError> {
        let (mut groups, mut frames) = (Vec::new(), Vec::new());
        for names in self.grouped_names() {
            let (frame, members) = self.pack_group(&names)?;
            append_part(&mut frames, &frame);
            groups.push(members);
        }
        for name in self.0.cubins.keys() {
            append_part(&mut frames, &compress(&self.cubin(name)?.unwrap_or_default(), name)?);
        }
        let index = (self.manifest(), groups, self.0.cubins.keys().collect::<Vec<_>>());
        let mut body = Vec::new();
        append_part(&mut body, &compress(ron().to_string(&index).map_err(malformed)?.as_bytes(), "the manifest")?);
        body.extend(frames);
        let length = (HEADER_BYTES + body.len()) as u64;
        check_size("the bundle", length, MAX_BUNDLE_BYTES)?;
        let hash = blake3::hash(&body);
        Ok([MAGIC, &FILE_VERSION.to_le_bytes()[..], &length.to_le_bytes(), hash.as_bytes(), &body].concat())
    }

    /// The modules of each kernel in the order of its variants, and then those that no variant uses.
    fn grouped_names(&self) -> Vec<Vec<&str>> {
        let mut left: BTreeSet<&str> = self.module_names().collect();
        let mut families: Vec<Vec<&str>> = Vec::new();
        for kernel in &self.manifest().kernels {
            let variants = kernel.specializations.iter().flat_map(|specialization| &specialization.variants);
            families.push(variants.map(|variant| &*variant.module).filter(|name| left.remove(name)).collect());
        }
        families.push(left.into_iter().collect());
        families.iter().flat_map(|names| names.chunks(MOST_MODULES_IN_GROUP)).map(<[_]>::to_vec).collect()
    }

    /// A group that was read from a file is not compressed again.
    fn pack_group(&self, names: &[&str]) -> Result<(Vec<u8>, Members), BundleError> {
        if let Part::Compressed(Packed::Grouped { group, .. }) = &self.0.modules[names[0]]
            && group.1.iter().map(|(name, _)| name).eq(names)
        {
            return Ok((group.0.bytes().to_vec(), group.1.clone()));
        }
        let (mut bytes, mut members) = (Vec::new(), Members::new());
        for &name in names {
            let encoded = differences::encode(&self.ptx(name)?);
            members.push((name.to_owned(), encoded.len()));
            bytes.extend(encoded);
        }
        Ok((compress(&bytes, &format!("the group of {}", names[0]))?, members))
    }

    /// Takes a `Vec<u8>`, or what `include_bytes!` gives without copying it. Modules stay compressed until used.
    pub fn from_bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self, BundleError> {
        let mut parts = Parts { file: Arc::new(bytes.into()), position: HEADER_BYTES };
        let version = check_header(&parts.file)?;
        let (index, mut modules) = (parts.next()?.decompress("the manifest")?, BTreeMap::new());
        let (manifest, cubins): (Manifest, Vec<String>) = if version == 1 {
            let (manifest, names, cubins): (_, Vec<String>, _) = ron().from_bytes(&index).map_err(malformed)?;
            for name in names {
                modules.insert(name, Part::Compressed(Packed::Alone(parts.next()?)));
            }
            (manifest, cubins)
        } else {
            let (manifest, groups, cubins): (_, Vec<Members>, _) = ron().from_bytes(&index).map_err(malformed)?;
            for members in groups {
                let group = Arc::new((parts.next()?, members));
                for (index, (name, _)) in group.1.iter().enumerate() {
                    modules.insert(name.clone(), Part::Compressed(Packed::Grouped { group: group.clone(), index }));
                }
            }
            (manifest, cubins)
        };
        let cubins = cubins.into_iter().map(|name| Ok((name, Part::Compressed(parts.next()?))));
        Ok(Self(Arc::new(Contents { manifest, modules, cubins: cubins.collect::<Result<_, BundleError>>()? })))
    }
}

/// Gives the version.
fn check_header(file: &[u8]) -> Result<u32, BundleError> {
    let found = file.len() as u64;
    let truncated = |expected| BundleError::Truncated { found, expected };
    let rest = file.strip_prefix(MAGIC).ok_or(BundleError::NotABundle)?;
    let (version, rest) = rest.split_first_chunk().ok_or(truncated(HEADER_BYTES as u64))?;
    let version = u32::from_le_bytes(*version);
    if !(1..=FILE_VERSION).contains(&version) {
        return Err(BundleError::Version(version));
    }
    let (length, rest) = rest.split_first_chunk().ok_or(truncated(HEADER_BYTES as u64))?;
    let length = u64::from_le_bytes(*length);
    check_size("the bundle", length.max(found), MAX_BUNDLE_BYTES)?;
    let (checksum, body) = rest.split_first_chunk().filter(|_| found >= length).ok_or(truncated(length))?;
    if found == length && blake3::hash(body) == *checksum { Ok(version) } else { Err(BundleError::Checksum) }
}

fn compress(bytes: &[u8], what: &str) -> Result<Vec<u8>, BundleError> {
    check_size(what, bytes.len() as u64, MAX_TEXT_BYTES)?;
    zstd::bulk::compress(bytes, COMPRESSION_LEVEL).map_err(malformed)
}

fn append_part(body: &mut Vec<u8>, frame: &[u8]) {
    body.extend((frame.len() as u32).to_le_bytes());
    body.extend(frame);
}

/// Reads a file's parts in turn.
struct Parts {
    file: Arc<Cow<'static, [u8]>>,
    position: usize,
}

impl Parts {
    fn next(&mut self) -> Result<Frame, BundleError> {
        let overrun = || malformed("a part runs past its end");
        let (length, rest) = self.file[self.position..].split_first_chunk().ok_or_else(overrun)?;
        let frame = rest.get(..u32::from_le_bytes(*length) as usize).ok_or_else(overrun)?;
        let start = self.position + length.len();
        self.position = start + frame.len();
        Ok(Frame { file: self.file.clone(), range: start..self.position })
    }
}

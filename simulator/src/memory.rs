//! Global memory: buffers far apart, whose pages come into being when first written.

use crate::error::{Fault, ensure};
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The bits of an address above these name its buffer. Region 0 holds the windows of the other state spaces.
const REGION_BITS: u32 = 40;
/// Buffers begin just below a multiple of 2^32, so an address sum that drops its carry goes out of bounds.
const START_IN_REGION: u64 = (1 << 39) - 256;
const MOST_BYTES: u64 = 1 << 38;
const PAGE_BYTES: usize = 1 << 16;
/// NaN in every float format, so that a result that was never written shows.
const UNWRITTEN: u8 = 0xff;

/// A clone shares the buffers.
#[derive(Clone, Default)]
pub struct GlobalMemory {
    buffers: Vec<Option<Arc<Buffer>>>,
}

struct Buffer {
    bytes: u64,
    pages: Vec<Page>,
}

/// Atomic, since blocks run in parallel.
struct Page {
    /// What every byte holds until one is written.
    fill: AtomicU8,
    words: OnceLock<Box<[AtomicU32]>>,
}

impl Buffer {
    fn page_bytes(&self, page: usize) -> usize {
        (self.bytes as usize - page * PAGE_BYTES).min(PAGE_BYTES)
    }

    fn materialise(&self, index: usize) -> &[AtomicU32] {
        let Page { fill, words } = &self.pages[index];
        words.get_or_init(|| {
            let fill = u32::from_le_bytes([fill.load(Relaxed); 4]);
            (0..self.page_bytes(index).div_ceil(4)).map(|_| AtomicU32::new(fill)).collect()
        })
    }
}

impl GlobalMemory {
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Fault> {
        ensure!(bytes <= MOST_BYTES, "a buffer of {bytes} bytes is past the simulator's limit of 256 GiB");
        let pages = (0..bytes.div_ceil(PAGE_BYTES as u64))
            .map(|_| Page { fill: AtomicU8::new(UNWRITTEN), words: OnceLock::new() })
            .collect();
        self.buffers.push(Some(Arc::new(Buffer { bytes, pages })));
        Ok(((self.buffers.len() as u64) << REGION_BITS) + START_IN_REGION)
    }

    pub fn free(&mut self, address: u64) -> Result<(), Fault> {
        ensure!(self.locate(address, 0)?.1 == 0, "{address:#x} is not the start of a buffer");
        self.buffers[buffer_index(address)] = None;
        Ok(())
    }

    pub fn fill(&self, address: u64, value: u8, length: usize) -> Result<(), Fault> {
        let (buffer, offset) = self.locate(address, length)?;
        for (page, start, range) in pieces(offset, length) {
            if range.len() == buffer.page_bytes(page) && buffer.pages[page].words.get().is_none() {
                buffer.pages[page].fill.store(value, Relaxed);
            } else {
                store(buffer.materialise(page), start, &vec![value; range.len()]);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), Fault> {
        let (buffer, offset) = self.locate(address, data.len())?;
        for (page, start, range) in pieces(offset, data.len()) {
            match buffer.pages[page].words.get() {
                Some(page) => load(page, start, &mut data[range]),
                None => data[range].fill(buffer.pages[page].fill.load(Relaxed)),
            }
        }
        Ok(())
    }

    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), Fault> {
        let (buffer, offset) = self.locate(address, data.len())?;
        for (page, start, range) in pieces(offset, data.len()) {
            store(buffer.materialise(page), start, &data[range]);
        }
        Ok(())
    }

    pub fn check(&self, address: u64, length: usize) -> Result<(), Fault> {
        self.locate(address, length).map(drop)
    }

    #[inline]
    fn locate(&self, address: u64, length: usize) -> Result<(&Buffer, u64), Fault> {
        let Some(Some(buffer)) = self.buffers.get(buffer_index(address)) else {
            return Err(format!("out of bounds: the global address {address:#x} is in no live buffer"));
        };
        let offset = (address % (1 << REGION_BITS)) as i64 - START_IN_REGION as i64;
        ensure!(
            offset >= 0 && (offset as u64).saturating_add(length as u64) <= buffer.bytes,
            "out of bounds: {length} bytes at offset {offset} of a global buffer of {} bytes",
            buffer.bytes
        );
        Ok((buffer, offset as u64))
    }
}

#[inline]
fn load(page: &[AtomicU32], start: usize, data: &mut [u8]) {
    if (start | data.len()).is_multiple_of(4) {
        let words = data.as_chunks_mut().0.iter_mut().zip(&page[start / 4..]);
        words.for_each(|(to, word)| *to = word.load(Relaxed).to_le_bytes());
    } else {
        (start..).zip(data).for_each(|(at, to)| *to = page[at / 4].load(Relaxed).to_le_bytes()[at % 4]);
    }
}

#[inline]
fn store(page: &[AtomicU32], start: usize, data: &[u8]) {
    if (start | data.len()).is_multiple_of(4) {
        let words = data.as_chunks().0.iter().zip(&page[start / 4..]);
        return words.for_each(|(&bytes, word)| word.store(u32::from_le_bytes(bytes), Relaxed));
    }
    for (at, &byte) in (start..).zip(data) {
        // Another block may be writing the rest of the word.
        let (word, shift) = (&page[at / 4], at % 4 * 8);
        word.update(Relaxed, Relaxed, |old| old & !(0xff << shift) | u32::from(byte) << shift);
    }
}

fn buffer_index(address: u64) -> usize {
    ((address >> REGION_BITS) as usize).wrapping_sub(1)
}

/// Cuts an access at page ends. A piece is a page, a start in that page, and a range of the data.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset as usize + done;
        let range = done..length.min(done + PAGE_BYTES - at % PAGE_BYTES);
        done = range.end;
        (!range.is_empty()).then_some((at / PAGE_BYTES, at % PAGE_BYTES, range))
    })
}

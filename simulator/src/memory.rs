//! Global memory: buffers far apart, whose pages come into being when first written.

use crate::error::{Fault, ensure};
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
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
    bytes: OnceLock<Box<[AtomicU8]>>,
}

impl Buffer {
    fn page_bytes(&self, page: usize) -> usize {
        (self.bytes as usize - page * PAGE_BYTES).min(PAGE_BYTES)
    }

    fn materialise(&self, index: usize) -> &[AtomicU8] {
        let Page { fill, bytes } = &self.pages[index];
        bytes.get_or_init(|| {
            let fill = fill.load(Relaxed);
            (0..self.page_bytes(index)).map(|_| AtomicU8::new(fill)).collect()
        })
    }
}

impl GlobalMemory {
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Fault> {
        ensure!(bytes <= MOST_BYTES, "a buffer of {bytes} bytes is past the simulator's limit of 256 GiB");
        let pages = (0..bytes.div_ceil(PAGE_BYTES as u64))
            .map(|_| Page { fill: AtomicU8::new(UNWRITTEN), bytes: OnceLock::new() })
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
            if range.len() == buffer.page_bytes(page) && buffer.pages[page].bytes.get().is_none() {
                buffer.pages[page].fill.store(value, Relaxed);
            } else {
                buffer.materialise(page)[start..][..range.len()].iter().for_each(|at| at.store(value, Relaxed));
            }
        }
        Ok(())
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), Fault> {
        let (buffer, offset) = self.locate(address, data.len())?;
        for (page, start, range) in pieces(offset, data.len()) {
            match buffer.pages[page].bytes.get() {
                Some(page) => data[range].iter_mut().zip(&page[start..]).for_each(|(to, at)| *to = at.load(Relaxed)),
                None => data[range].fill(buffer.pages[page].fill.load(Relaxed)),
            }
        }
        Ok(())
    }

    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), Fault> {
        let (buffer, offset) = self.locate(address, data.len())?;
        for (page, start, range) in pieces(offset, data.len()) {
            let page = buffer.materialise(page);
            data[range].iter().zip(&page[start..]).for_each(|(&byte, at)| at.store(byte, Relaxed));
        }
        Ok(())
    }

    pub fn check(&self, address: u64, length: usize) -> Result<(), Fault> {
        self.locate(address, length).map(drop)
    }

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

//! Tensor maps: the rules of `cuTensorMapEncodeTiled`, and the rows that a box covers.

use crate::error::{Fault, ensure};
use std::ops::Range;

/// The first word of every map that the simulator has encoded.
const MAGIC: u64 = u64::from_le_bytes(*b"tiledmap");

/// Axes are listed innermost first.
pub struct TensorMap {
    pub address: u64,
    pub element_bytes: u64,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u64,
    pub sizes: Vec<u64>,
    /// For every axis but the innermost.
    pub byte_strides: Vec<u64>,
    pub tile: Vec<u64>,
}

/// The part of a row of a box that lies inside the tensor.
pub struct Span {
    pub address: u64,
    /// Its place in the row.
    pub bytes: Range<usize>,
}

impl TensorMap {
    pub fn encode(&self) -> Result<[u8; 128], Fault> {
        self.check().map_err(|rule| format!("bad tensor map: {rule}"))?;
        let small = [self.sizes.len() as u64, self.element_bytes, self.swizzle_bytes];
        let axes = self.sizes.iter().zip(&self.tile).map(|(size, tile)| size << 16 | tile);
        let words = [MAGIC, self.address].into_iter().chain(small).chain(axes).chain(self.byte_strides.iter().copied());
        let mut bytes = [0; 128];
        bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(chunk, word)| *chunk = word.to_le_bytes());
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8; 128]) -> Result<TensorMap, Fault> {
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|chunk| u64::from_le_bytes(*chunk)).collect();
        ensure!(words[0] == MAGIC && (1..=5).contains(&words[2]), "the address does not hold a tensor map");
        let (axes, strides) = words[5..4 + 2 * words[2] as usize].split_at(words[2] as usize);
        let (sizes, tile) = axes.iter().map(|axis| (axis >> 16, axis & 0xffff)).unzip();
        let (element_bytes, swizzle_bytes) = (words[3], words[4]);
        let map =
            TensorMap { address: words[1], element_bytes, swizzle_bytes, sizes, byte_strides: strides.to_vec(), tile };
        map.check().map(|()| map)
    }

    fn check(&self) -> Result<(), Fault> {
        let TensorMap { address, element_bytes, swizzle_bytes, sizes, byte_strides, tile } = self;
        ensure!((1..=5).contains(&sizes.len()), "the rank {} is not from 1 to 5", sizes.len());
        ensure!(
            tile.len() == sizes.len() && byte_strides.len() + 1 == sizes.len(),
            "sizes, strides and box differ in rank"
        );
        ensure!(matches!(element_bytes, 1 | 2 | 4 | 8), "an element cannot have {element_bytes} bytes");
        ensure!(matches!(swizzle_bytes, 0 | 32 | 64 | 128), "there is no swizzle of {swizzle_bytes} bytes");
        ensure!(address.is_multiple_of(16), "the address {address:#x} is not a multiple of 16");
        ensure!(
            sizes.iter().all(|size| (1..=1 << 32).contains(size)),
            "the sizes {sizes:?} are not all from 1 to 2^32"
        );
        ensure!(
            byte_strides.iter().all(|stride| stride.is_multiple_of(16) && *stride < 1 << 40),
            "the byte strides {byte_strides:?} are not all multiples of 16 below 2^40"
        );
        ensure!(
            tile.iter().all(|extent| (1..=256).contains(extent)),
            "the box {tile:?} is not from 1 to 256 on every axis"
        );
        let row = self.row_bytes() as u64;
        ensure!(row.is_multiple_of(16), "a row of the box has {row} bytes, which is not a multiple of 16");
        ensure!(
            *swizzle_bytes == 0 || row <= *swizzle_bytes,
            "a row of {row} bytes exceeds the swizzle of {swizzle_bytes}"
        );
        Ok(())
    }

    pub fn row_bytes(&self) -> usize {
        (self.tile[0] * self.element_bytes) as usize
    }

    /// Each row of the box at `origin`, in the order of shared memory. None is a row wholly outside the tensor.
    pub fn rows<'a>(&'a self, origin: &'a [i64]) -> impl Iterator<Item = Option<Span>> + 'a {
        let inside = origin[0].max(0)..(origin[0] + self.tile[0] as i64).min(self.sizes[0] as i64);
        let in_row = move |index: i64| (index - origin[0]) as usize * self.element_bytes as usize;
        (0..self.tile[1..].iter().product()).map(move |mut row: u64| {
            let mut address = self.address.wrapping_add(inside.start as u64 * self.element_bytes);
            for (axis, stride) in (1..).zip(&self.byte_strides) {
                let index = u64::try_from(origin[axis] + (row % self.tile[axis]) as i64).ok();
                address = address.wrapping_add(index.filter(|&index| index < self.sizes[axis])?.wrapping_mul(*stride));
                row /= self.tile[axis];
            }
            (!inside.is_empty()).then(|| Span { address, bytes: in_row(inside.start)..in_row(inside.end) })
        })
    }
}

/// Where a swizzle of that span puts a shared address. TMA and the matrix units agree on it.
#[inline]
pub fn swizzle(address: u32, span_bytes: u32) -> u32 {
    address ^ ((address >> 7) & (span_bytes / 16).saturating_sub(1)) << 4
}

//! Strided views of device memory.

use crate::Error;
use std::{fmt, marker::PhantomData, ops::Range};
use warploom_types::Element;

/// The most axes that a view can have.
pub const MAX_RANK: usize = 8;

/// No view reaches further than this from its address, so offsets in bytes cannot overflow.
const MAX_REACH_BYTES: u64 = 1 << 56;
/// What vector accesses and tensor maps need of addresses and strides.
pub(crate) const ALIGNMENT_BYTES: u64 = 16;
const TENSOR_MAP_STRIDES_BYTES: Range<i64> = 0..1 << 40;

/// An address, an element type, a shape, and strides in elements, which may be zero or negative.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    address: u64,
    element: Element,
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [i64; MAX_RANK],
    memory: PhantomData<&'a [u8]>,
}

impl TensorView<'_> {
    /// A view of memory that the caller owns. All its elements must lie in live memory of the device that it is
    /// launched on, until that launch has finished.
    pub fn from_raw(address: u64, element: Element, shape: &[usize], strides: &[i64]) -> Result<Self, Error> {
        let rank = check_rank(shape)?;
        if strides.len() != rank {
            return Err(Error::View(format!("shape {shape:?} and strides {strides:?} differ in length")));
        }
        if element.bits() < 8 {
            return Err(Error::View(format!("{element} is narrower than a byte; pass it packed, as u8")));
        }
        let mut view =
            Self { address, element, rank, shape: [1; MAX_RANK], strides: [0; MAX_RANK], memory: PhantomData };
        let (is_empty, mut reach) = (shape.contains(&0), 0u64);
        for (axis, (&size, &stride)) in shape.iter().zip(strides).enumerate() {
            // Libraries disagree on the stride of an axis that is never stepped along.
            let stride = if size > 1 && !is_empty { stride } else { 0 };
            (view.shape[axis], view.strides[axis]) = (size, stride);
            reach = reach.saturating_add(stride.unsigned_abs().saturating_mul(size as u64));
        }
        if reach.saturating_mul(element.bytes() as u64) > MAX_REACH_BYTES || address >= 1 << 62 {
            return Err(Error::View(format!("{view:?} reaches beyond any memory")));
        }
        Ok(view)
    }

    /// A row-major view of memory that the caller owns, under the terms of [`TensorView::from_raw`].
    pub fn contiguous(address: u64, element: Element, shape: &[usize]) -> Result<Self, Error> {
        let rank = check_rank(shape)?;
        let mut strides = [1i64; MAX_RANK];
        for axis in (1..rank).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].try_into().unwrap_or(i64::MAX));
        }
        Self::from_raw(address, element, shape, &strides[..rank])
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// In elements. An axis of size 1, and every axis of an empty view, has stride 0.
    pub fn strides(&self) -> &[i64] {
        &self.strides[..self.rank]
    }

    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the fastest variants can take it, as [`Argument::Aligned`](crate::manifest::Argument::Aligned) defines.
    pub fn is_aligned(&self) -> bool {
        let width = self.element.bytes() as i64;
        let Some((1, outer)) = self.strides().split_last() else { return false };
        let is_whole = |bytes: i64| (bytes as u64).is_multiple_of(ALIGNMENT_BYTES);
        is_whole(self.address as i64)
            && is_whole(self.shape[outer.len()] as i64 * width)
            && outer
                .iter()
                .all(|stride| is_whole(stride * width) && TENSOR_MAP_STRIDES_BYTES.contains(&(stride * width)))
    }

    /// Keeps a range of one axis.
    pub fn slice(mut self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
        if axis >= self.rank || range.start > range.end || range.end > self.shape[axis] {
            return Err(Error::View(format!("cannot take {range:?} along axis {axis} of {self:?}")));
        }
        let offset_bytes = range.start as i64 * self.strides[axis] * self.element.bytes() as i64;
        self.shape[axis] = range.len();
        Self::from_raw(self.address.wrapping_add_signed(offset_bytes), self.element, self.shape(), self.strides())
    }

    /// Keeps one index of an axis, and drops the axis.
    pub fn index(self, axis: usize, index: usize) -> Result<Self, Error> {
        Ok(self.slice(axis, index..index.saturating_add(1))?.pick((0..self.rank).filter(|&other| other != axis)))
    }

    /// Axis `i` of the result is axis `order[i]` of this view.
    pub fn permute(self, order: &[usize]) -> Result<Self, Error> {
        if order.len() != self.rank || !(0..self.rank).all(|axis| order.contains(&axis)) {
            return Err(Error::View(format!("{order:?} is not an order of the axes of {self:?}")));
        }
        Ok(self.pick(order.iter().copied()))
    }

    /// Swaps two axes.
    pub fn transpose(mut self, first: usize, second: usize) -> Result<Self, Error> {
        if first.max(second) >= self.rank {
            return Err(Error::View(format!("cannot swap axes {first} and {second} of {self:?}")));
        }
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        Ok(self)
    }

    /// Repeats axes of size 1 and adds leading axes, as NumPy does.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self, Error> {
        let rank = check_rank(shape)?;
        let mut sizes = self.shape().iter().rev().zip(shape.iter().rev());
        if rank < self.rank || sizes.any(|(&own, &wanted)| own != wanted && own != 1) {
            return Err(Error::View(format!("cannot broadcast {self:?} to {shape:?}")));
        }
        let mut strides = [0; MAX_RANK];
        strides[rank - self.rank..rank].copy_from_slice(self.strides());
        Self::from_raw(self.address, self.element, shape, &strides[..rank])
    }

    /// The same elements in row-major order under another shape. Axes can be split freely, and merged where one
    /// stride steps through both.
    pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
        let rank = check_rank(shape)?;
        let refusal = || Error::View(format!("cannot reshape {self:?} to {shape:?} without a copy"));
        if self.element.tensor_bytes(shape).is_none_or(|bytes| Some(bytes) != self.element.tensor_bytes(self.shape())) {
            return Err(refusal());
        }
        let mut strides = [0; MAX_RANK];
        let mut sources = self.axes().rev().filter(|&(size, _)| size > 1);
        // The part of the source axes taken so far that no new axis covers yet.
        let (mut left, mut stride) = (1, 0);
        for axis in (0..rank).rev().filter(|_| !self.is_empty()) {
            while left % shape[axis] != 0 {
                match sources.next() {
                    Some(source) if left == 1 => (left, stride) = source,
                    Some((size, outer)) if outer == stride * left as i64 => left *= size,
                    _ => return Err(refusal()),
                }
            }
            strides[axis] = stride;
            (left, stride) = (left / shape[axis], stride * shape[axis] as i64);
        }
        Self::from_raw(self.address, self.element, shape, &strides[..rank])
    }

    pub(crate) fn offset_by(self, bytes: u64) -> Self {
        Self { address: self.address + bytes, ..self }
    }

    /// The size and stride of each axis.
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, i64)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    fn pick(self, axes: impl Iterator<Item = usize>) -> Self {
        let mut picked = Self { rank: 0, ..self };
        for axis in axes {
            (picked.shape[picked.rank], picked.strides[picked.rank]) = (self.shape[axis], self.strides[axis]);
            picked.rank += 1;
        }
        picked
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with strides {:?} at {:#x}", self.element, self.shape(), self.strides(), self.address)
    }
}

fn check_rank(shape: &[usize]) -> Result<usize, Error> {
    match shape.len() {
        rank @ ..=MAX_RANK => Ok(rank),
        rank => Err(Error::View(format!("it has {rank} axes, but the limit is {MAX_RANK}"))),
    }
}

//! Tensors for a test: on the device, with a copy on the host from which any view of them can be read.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use warploom_ops::runtime::{Buffer, Device, DeviceError, Element, HostTensor, Stream, TensorView};
use warploom_types::Literal;

pub type View = TensorView<'static>;

/// A NaN in every float type. It fills outputs before a call, and the gaps in every tensor.
const POISON: u8 = 0xff;
/// On both sides of an output. Inputs have none, so that a read beyond them is out of bounds.
const GUARD_BYTES: usize = 256;
/// A prime, so that the rows of a tensor that repeats its random values all differ.
const POOL: usize = 65521;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Contiguous,
    /// A gap after each row and each matrix, which keeps rows aligned.
    Padded,
    /// The two axes before the last change places, as when `[B, H, S, D]` is stored as `[B, S, H, D]`.
    Interleaved,
    OneElementOff,
    OddRowStride,
    /// The last two axes change places.
    Transposed,
    /// A last stride of 2.
    Spread,
    /// Every stride is negative.
    Reversed,
}

impl Layout {
    pub const STRIDED: [Self; 7] = [
        Self::Padded,
        Self::Interleaved,
        Self::OneElementOff,
        Self::OddRowStride,
        Self::Transposed,
        Self::Spread,
        Self::Reversed,
    ];

    /// The place of the first element, the strides, and the length of the storage, all in elements.
    fn arrange(self, shape: &[usize]) -> (usize, Vec<i64>, usize) {
        let mut inner_first: Vec<_> = (0..shape.len()).rev().collect();
        match self {
            Self::Transposed if shape.len() > 1 => inner_first.swap(0, 1),
            Self::Interleaved if shape.len() > 2 => inner_first.swap(1, 2),
            _ => {}
        }
        let (mut strides, mut length) = (vec![0; shape.len()], if self == Self::Spread { 2 } else { 1 });
        for (depth, axis) in inner_first.into_iter().enumerate() {
            strides[axis] = if self == Self::Reversed { -(length as i64) } else { length as i64 };
            length *= match (self, depth) {
                (Self::Padded, 0) => (shape[axis] + 1).next_multiple_of(16),
                (Self::Padded, 1) => shape[axis] + 1,
                (Self::OddRowStride, 0) => shape[axis] | 1,
                _ => shape[axis],
            };
        }
        match self {
            Self::OneElementOff => (1, strides, length + 1),
            Self::Reversed => (length.saturating_sub(1), strides, length),
            _ => (0, strides, length),
        }
    }
}

/// A view with no memory behind it, for a call that is checked or planned but never run.
pub fn unbacked(element: Element, shape: &[usize]) -> View {
    at(0, element, shape)
}

/// As [`unbacked`]. Views in different places do not overlap.
pub fn at(place: u64, element: Element, shape: &[usize]) -> View {
    TensorView::contiguous(place << 40, element, shape).unwrap()
}

pub struct Memory {
    device: Arc<dyn Device>,
    buffers: RefCell<Vec<Buffer>>,
    /// The host's copy of each piece of device memory, by address.
    pieces: RefCell<BTreeMap<u64, Vec<u8>>>,
    /// The pieces that hold outputs which are yet to be checked.
    awaited: RefCell<Vec<u64>>,
    seed: Cell<u64>,
}

impl Memory {
    pub fn new(device: Arc<dyn Device>) -> Self {
        let (buffers, pieces, awaited, seed) = Default::default();
        Self { device, buffers, pieces, awaited, seed }
    }

    /// From the standard normal distribution.
    pub fn random(&self, element: Element, shape: &[usize]) -> View {
        self.normal(element, shape, 1.0)
    }

    pub fn normal(&self, element: Element, shape: &[usize], deviation: f64) -> View {
        let length: usize = shape.iter().product();
        let samples = HostTensor::random(Element::F32, &[length.clamp(1, POOL)], self.next_seed()).to_f64();
        let pool = HostTensor::from_fn(element, &[samples.len()], |index| samples[index] * deviation);
        let mut bytes = pool.bytes().repeat(length.div_ceil(pool.len()));
        bytes.truncate(length * element.bytes());
        TensorView::contiguous(self.store(bytes), element, shape).unwrap()
    }

    /// Takes each value from its row-major index.
    pub fn tensor(&self, element: Element, shape: &[usize], value: impl FnMut(usize) -> f64) -> View {
        let bytes = HostTensor::from_fn(element, shape, value).bytes().to_vec();
        TensorView::contiguous(self.store(bytes), element, shape).unwrap()
    }

    /// `change` takes the number of a row, which for one head is the token; the channel; and the value.
    pub fn changed(&self, view: View, change: impl Fn(usize, usize, f64) -> f64) -> View {
        let (values, size) = (self.values(&view), view.shape()[view.shape().len() - 1]);
        self.tensor(view.element(), view.shape(), |index| change(index / size, index % size, values[index]))
    }

    pub fn next_seed(&self) -> u64 {
        self.seed.replace(self.seed.get() + 1)
    }

    /// The same values in another layout.
    pub fn copy(&self, source: View, layout: Layout) -> View {
        let (copy, start) = self.poisoned(source.element(), source.shape(), layout, 0);
        self.assign(&copy, &source);
        self.upload(start);
        copy
    }

    pub fn output(&self, element: Element, shape: &[usize], layout: Layout) -> View {
        let (view, start) = self.poisoned(element, shape, layout, GUARD_BYTES);
        self.upload(start);
        self.awaited.borrow_mut().push(start);
        view
    }

    /// Copies of tensors that are each one matrix, and an output like the first. Their rows lie side by side and `stride`
    /// elements from the next, and the memory between is never touched.
    pub fn far_apart<const N: usize>(&self, sources: [View; N], stride: usize) -> ([View; N], View) {
        let like = sources[0];
        let &[.., rows, columns] = like.shape() else { panic!("{like:?} is no matrix") };
        let (width, rank) = (like.element().bytes(), like.shape().len());
        let base = self.allocate(rows * stride * width);
        let mut strides = vec![0; rank];
        strides[rank - 2..].copy_from_slice(&[stride as i64, 1]);
        let place = |slot: usize, source: Option<&View>| {
            let address = base + (slot * 2 * columns * width) as u64;
            let view = TensorView::from_raw(address, like.element(), like.shape(), &strides).unwrap();
            let starts = (0..rows).map(|row| address + (row * stride * width) as u64);
            self.pieces.borrow_mut().extend(starts.clone().map(|start| (start, vec![POISON; 2 * columns * width])));
            match source {
                Some(source) => self.assign(&view, source),
                None => self.awaited.borrow_mut().extend(starts.clone()),
            }
            starts.for_each(|start| self.upload(start));
            view
        };
        (std::array::from_fn(|slot| place(slot, Some(&sources[slot]))), place(N, None))
    }

    /// The first `length` values along the last axis. Indices and axes are matched from the end, so the view broadcasts.
    pub fn line(&self, view: &TensorView, outer: &[usize], length: usize) -> Vec<f64> {
        let mut values = Vec::with_capacity(length);
        let decode = |bytes: &[u8]| Literal(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)));
        self.visit(view, outer, length, |bytes| values.push(view.element().decode(decode(bytes))));
        values
    }

    /// In row-major order.
    pub fn values(&self, view: &View) -> Vec<f64> {
        let (&length, leading) = view.shape().split_last().unwrap();
        indices(leading).flat_map(|row| self.line(view, &row, length)).collect()
    }

    pub fn at(&self, view: &TensorView, index: &[usize]) -> f64 {
        let single = TensorView::contiguous(address(view, index), view.element(), &[]).unwrap();
        self.line(&single, &[], 1)[0]
    }

    /// Waits for the stream, and brings the outputs to the host.
    pub fn fetch(&self, stream: Stream) -> Result<(), DeviceError> {
        self.device.synchronize(stream)?;
        let mut pieces = self.pieces.borrow_mut();
        let awaited = self.awaited.borrow();
        awaited.iter().try_for_each(|start| self.device.download(*start, pieces.get_mut(start).unwrap(), stream))
    }

    /// Checks that a call wrote every element of its outputs and nothing round them, and forgets their values.
    pub fn retire(&self, outputs: &[View]) -> Result<(), String> {
        let is_poison = |bytes: &[u8]| bytes.iter().all(|&byte| byte == POISON);
        let mut unwritten = 0;
        for view in outputs {
            self.visit_all(view, |bytes| {
                unwritten += usize::from(is_poison(bytes));
                bytes.fill(POISON);
            });
        }
        let mut pieces = self.pieces.borrow_mut();
        let spoilt = self.awaited.take().iter().filter(|start| !is_poison(&pieces.remove(start).unwrap())).count();
        match (unwritten, spoilt) {
            (0, 0) => Ok(()),
            (0, _) => Err("memory outside the outputs was written".to_owned()),
            _ => Err(format!("{unwritten} elements of the outputs were not written")),
        }
    }

    /// Excuses an output from `retire`, which still checks the memory round it.
    pub fn forget(&self, view: &View) {
        self.visit_all(view, |bytes| bytes.fill(POISON));
    }

    fn allocate(&self, bytes: usize) -> u64 {
        let buffer = Buffer::new(&self.device, bytes).unwrap();
        self.buffers.borrow_mut().push_mut(buffer).address()
    }

    fn store(&self, bytes: Vec<u8>) -> u64 {
        let start = self.allocate(bytes.len());
        self.pieces.borrow_mut().insert(start, bytes);
        self.upload(start);
        start
    }

    /// A view of a new piece that is not uploaded yet, and the start of that piece.
    fn poisoned(&self, element: Element, shape: &[usize], layout: Layout, guard_bytes: usize) -> (View, u64) {
        let (first, strides, length) = layout.arrange(shape);
        let bytes = length * element.bytes() + 2 * guard_bytes;
        let start = self.allocate(bytes);
        self.pieces.borrow_mut().insert(start, vec![POISON; bytes]);
        let address = start + (guard_bytes + first * element.bytes()) as u64;
        (TensorView::from_raw(address, element, shape, &strides).unwrap(), start)
    }

    fn upload(&self, start: u64) {
        let bytes = &self.pieces.borrow()[&start];
        if !bytes.is_empty() {
            self.device.upload(start, bytes, Stream::DEFAULT).unwrap();
        }
    }

    /// On the host alone.
    fn assign(&self, to: &View, from: &View) {
        let mut packed = Vec::new();
        self.visit_all(from, |bytes| packed.extend_from_slice(bytes));
        let mut elements = packed.chunks(from.element().bytes());
        self.visit_all(to, |bytes| bytes.copy_from_slice(elements.next().unwrap()));
    }

    fn visit_all(&self, view: &View, mut each: impl FnMut(&mut [u8])) {
        let (&length, outer) = view.shape().split_last().unwrap_or((&1, &[]));
        indices(outer).for_each(|index| self.visit(view, &index, length, &mut each));
    }

    fn visit(&self, view: &TensorView, outer: &[usize], length: usize, mut each: impl FnMut(&mut [u8])) {
        if length == 0 {
            return;
        }
        let (first, width) = (address(view, &[outer, &[0]].concat()), view.element().bytes());
        let step = view.strides().last().map_or(0, |stride| stride * width as i64);
        let mut pieces = self.pieces.borrow_mut();
        let (start, bytes) = pieces.range_mut(..=first).next_back().unwrap();
        for column in 0..length as i64 {
            each(&mut bytes[(first - start).wrapping_add_signed(column * step) as usize..][..width]);
        }
    }
}

fn address(view: &TensorView, index: &[usize]) -> u64 {
    let offset: i64 = view.strides().iter().rev().zip(index.iter().rev()).map(|(stride, &at)| stride * at as i64).sum();
    view.address().wrapping_add_signed(offset * view.element().bytes() as i64)
}

/// Every index of a shape, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(|flat| unflatten(flat, shape))
}

pub fn unflatten(flat: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

//! Tensors in host memory.

use crate::{Element, Given, Literal};
use std::f64::consts::TAU;

/// A contiguous, row-major tensor of little-endian elements. A 4-bit element takes a byte of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostTensor {
    element: Element,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("{bytes} bytes do not make a tensor of type {element}{shape:?}")]
pub struct ShapeError {
    element: Element,
    shape: Vec<usize>,
    bytes: usize,
}

/// Random tensors longer than this draw their elements from so many samples, which is ten times faster.
const SAMPLES: usize = 1 << 16;

impl HostTensor {
    pub fn from_bytes(element: Element, shape: &[usize], bytes: Vec<u8>) -> Result<Self, ShapeError> {
        let shape = shape.to_vec();
        if element.tensor_bytes(&shape) != Some(bytes.len()) {
            return Err(ShapeError { element, shape, bytes: bytes.len() });
        }
        Ok(Self { element, shape, bytes })
    }

    /// Converts each value as [`Element::encode`] does.
    pub fn from_f64(element: Element, shape: &[usize], values: &[f64]) -> Result<Self, ShapeError> {
        Self::from_bytes(element, shape, Self::from_fn(element, &[values.len()], |index| values[index]).bytes)
    }

    /// Takes each value from its row-major index.
    pub fn from_fn(element: Element, shape: &[usize], mut value: impl FnMut(usize) -> f64) -> Self {
        let mut tensor = Self::zeros(element, shape);
        (0..tensor.len()).for_each(|index| tensor.set(index, element.encode(value(index))));
        tensor
    }

    /// All bits zero.
    pub fn zeros(element: Element, shape: &[usize]) -> Self {
        Self { element, shape: shape.to_vec(), bytes: vec![0; shape.iter().product::<usize>() * element.bytes()] }
    }

    /// Floats from the standard normal distribution, bools evenly, and integers evenly over at most 8 bits.
    /// Equal seeds give equal tensors.
    pub fn random(element: Element, shape: &[usize], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        if shape.iter().product::<usize>() <= SAMPLES {
            return Self::from_fn(element, shape, |_| sample(element, &mut random));
        }
        let samples = Self::from_fn(element, &[SAMPLES], |_| sample(element, &mut random)).bytes;
        let mut tensor = Self::zeros(element, shape);
        match element.bytes() {
            1 => draw::<1>(&mut tensor.bytes, &samples, random),
            2 => draw::<2>(&mut tensor.bytes, &samples, random),
            4 => draw::<4>(&mut tensor.bytes, &samples, random),
            _ => draw::<8>(&mut tensor.bytes, &samples, random),
        }
        tensor
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major index, which must be below [`HostTensor::len`].
    pub fn get(&self, index: usize) -> Literal {
        let width = self.element.bytes();
        Literal(self.bytes[index * width..][..width].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    pub fn set(&mut self, index: usize, value: Literal) {
        let width = self.element.bytes();
        self.bytes[index * width..][..width].copy_from_slice(&value.0.to_le_bytes()[..width]);
    }

    pub fn to_f64(&self) -> Vec<f64> {
        (0..self.len()).map(|index| self.element.decode(self.get(index))).collect()
    }

    /// A copy in which axis `i` is axis `order[i]` of this tensor. `order` must list each axis once.
    pub fn permute(&self, order: &[usize]) -> Self {
        if order.is_sorted() {
            return self.clone();
        }
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides: Vec<usize> = order.iter().map(|&axis| self.shape[axis + 1..].iter().product()).collect();
        let mut permuted = Self::zeros(self.element, &shape);
        for index in 0..permuted.len() {
            let step = |(rest, offset), (size, stride)| (rest / size, offset + rest % size * stride);
            let (_, source) = shape.iter().zip(&strides).rev().fold((index, 0), step);
            permuted.set(index, self.get(source));
        }
        permuted
    }

    /// The tensor as an argument of [`Signature::bind`](crate::Signature::bind).
    pub fn given(&self) -> Given<'_> {
        Given::Tensor { element: self.element, shape: &self.shape }
    }
}

impl Element {
    /// The size of a contiguous tensor, or `None` if no address space holds it.
    pub fn tensor_bytes(self, shape: &[usize]) -> Option<usize> {
        shape
            .iter()
            .try_fold(self.bytes(), |bytes, &size| bytes.checked_mul(size))
            .filter(|&bytes| bytes <= isize::MAX as usize)
    }
}

fn sample(element: Element, random: &mut fastrand::Rng) -> f64 {
    if element.is_float() {
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
    } else if element == Element::Bool {
        random.bool().into()
    } else if element.is_signed_integer() {
        element.decode(element.encode_integer(random.i8(..).into()))
    } else {
        element.decode(Literal(random.u8(..).into()))
    }
}

fn draw<const WIDTH: usize>(bytes: &mut [u8], samples: &[u8], mut random: fastrand::Rng) {
    let samples = samples.as_chunks::<WIDTH>().0;
    for four in bytes.as_chunks_mut::<WIDTH>().0.chunks_mut(4) {
        let mut indices = random.u64(..);
        for element in four {
            *element = samples[indices as usize % SAMPLES];
            indices >>= 16;
        }
    }
}

//! Strided views with an element type.

use super::ElementType;
use crate::{Device, Element, Error, TensorView};
use cudarc::driver::{CudaSlice, CudaViewMut, DevicePtr, DeviceSlice};
use std::{ops::Range, sync::Arc};

/// A tensor that a kernel reads.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(super) layout: TensorView<'a>,
    pub(super) memory: Memory<'a, &'a dyn DevicePtr<T>>,
}

/// A tensor that a kernel writes.
pub struct ViewMut<'a, T> {
    pub(super) layout: TensorView<'a>,
    pub(super) memory: Memory<'a, CudaViewMut<'a, T>>,
}

#[derive(Clone, Copy)]
pub(super) enum Memory<'a, Slice> {
    Raw,
    On(&'a Arc<dyn Device>),
    /// The layout's address is an offset: cudarc gives out the slice's own only for use on a stream.
    Cudarc(Slice),
}

/// What cudarc lets a kernel write. A `&mut dyn DevicePtrMut` would stop a view's lifetime from being shortened.
pub trait WritableSlice<T>: DeviceSlice<T> {
    fn whole(&mut self) -> CudaViewMut<'_, T>;
}

impl<T> WritableSlice<T> for CudaSlice<T> {
    fn whole(&mut self) -> CudaViewMut<'_, T> {
        self.as_view_mut()
    }
}

impl<T> WritableSlice<T> for CudaViewMut<'_, T> {
    fn whole(&mut self) -> CudaViewMut<'_, T> {
        self.slice_mut(..)
    }
}

macro_rules! view_methods {
    ($view:ident, $slice:ty, $hold:expr) => {
        impl<'a, T: ElementType> $view<'a, T> {
            /// The whole of a cudarc slice or view, in row-major order.
            pub fn new(slice: $slice, shape: &[usize]) -> Result<Self, Error> {
                check_length(T::ELEMENT, slice.len(), shape)?;
                Ok(Self { layout: TensorView::contiguous(0, T::ELEMENT, shape)?, memory: Memory::Cudarc($hold(slice)) })
            }

            /// A view of any device memory. Strides are in elements, and may be zero or negative.
            ///
            /// # Safety
            /// Every element lies in memory of the device that the view is launched on, and that memory stays alive
            /// until the launch has finished.
            #[allow(unsafe_code)]
            pub unsafe fn from_raw(address: u64, shape: &[usize], strides: &[i64]) -> Result<Self, Error> {
                Ok(Self { layout: TensorView::from_raw(address, T::ELEMENT, shape, strides)?, memory: Memory::Raw })
            }

            pub fn shape(&self) -> &[usize] {
                self.layout.shape()
            }
        }

        rearrangements!($view:
            slice(axis: usize, range: Range<usize>),
            index(axis: usize, index: usize),
            permute(order: &[usize]),
            transpose(first: usize, second: usize),
            broadcast(shape: &[usize]),
            reshape(shape: &[usize])
        );
    };
}

macro_rules! rearrangements {
    ($view:ident: $($method:ident($($argument:ident: $type:ty),*)),*) => {
        impl<T> $view<'_, T> {$(
            #[doc = concat!("As [`TensorView::", stringify!($method), "`].")]
            pub fn $method(self, $($argument: $type),*) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.$method($($argument),*)?, memory: self.memory })
            }
        )*}
    };
}

view_methods!(View, &'a impl DevicePtr<T>, |slice| slice as _);
view_methods!(ViewMut, &'a mut impl WritableSlice<T>, WritableSlice::whole);

pub(super) fn check_length(element: Element, length: usize, shape: &[usize]) -> Result<(), Error> {
    if element.tensor_bytes(shape) == Some(length * element.bytes()) {
        Ok(())
    } else {
        Err(Error::View(format!("{length} elements do not make the shape {shape:?}")))
    }
}

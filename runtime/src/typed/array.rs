//! Typed memory on any device, the simulator included.

use super::{ElementType, View, ViewMut, view::Memory};
use crate::{Device, Error, HostTensor, Stream, Tensor};
use std::{marker::PhantomData, sync::Arc};

/// A contiguous tensor that owns its memory.
pub struct Array<T> {
    tensor: Tensor,
    device: Arc<dyn Device>,
    element: PhantomData<T>,
}

impl<T: ElementType> Array<T> {
    /// Queues the clearing on `stream`.
    pub fn zeros(device: &Arc<dyn Device>, shape: &[usize], stream: Stream) -> Result<Self, Error> {
        let tensor = Tensor::uninitialized(device, T::ELEMENT, shape)?;
        if let Some(bytes @ 1..) = T::ELEMENT.tensor_bytes(shape) {
            device.fill(tensor.view().address(), 0, bytes, stream)?;
        }
        Ok(Self { tensor, device: device.clone(), element: PhantomData })
    }

    /// `values` are in row-major order.
    pub fn upload(device: &Arc<dyn Device>, values: &[T], shape: &[usize], stream: Stream) -> Result<Self, Error> {
        super::view::check_length(T::ELEMENT, values.len(), shape)?;
        let mut host = HostTensor::zeros(T::ELEMENT, shape);
        values.iter().enumerate().for_each(|(index, value)| host.set(index, value.to_literal()));
        Ok(Self { tensor: Tensor::upload(device, &host, stream)?, device: device.clone(), element: PhantomData })
    }

    /// Waits for the work on `stream`, and gives the values in row-major order.
    pub fn download(&self, stream: Stream) -> Result<Vec<T>, Error> {
        let host = self.tensor.download(stream)?;
        Ok((0..host.len()).map(|index| T::from_literal(host.get(index))).collect())
    }

    pub fn view(&self) -> View<'_, T> {
        View { layout: self.tensor.view(), memory: Memory::On(&self.device) }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut { layout: self.tensor.view(), memory: Memory::On(&self.device) }
    }
}

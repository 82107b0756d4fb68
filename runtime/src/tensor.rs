//! Device memory that the runtime owns, for callers with no allocator of their own.

use crate::{Device, Error, Stream, TensorView};
use std::sync::Arc;
use warploom_types::{Element, HostTensor};

/// An allocation. Dropping it waits for the device, and frees it.
pub struct Buffer {
    device: Arc<dyn Device>,
    address: u64,
}

impl Buffer {
    /// Uninitialised memory.
    pub fn new(device: &Arc<dyn Device>, bytes: usize) -> Result<Self, Error> {
        Ok(Self { device: device.clone(), address: device.allocate(bytes.max(1))? })
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // Freeing fails only after a fault, which the next call on the device reports.
        let _ = self.device.free(self.address);
    }
}

/// A contiguous tensor in a [`Buffer`] of its own.
pub struct Tensor {
    buffer: Buffer,
    view: TensorView<'static>,
}

impl Tensor {
    pub fn uninitialized(device: &Arc<dyn Device>, element: Element, shape: &[usize]) -> Result<Self, Error> {
        let bytes = element.tensor_bytes(shape);
        let bytes = bytes.ok_or_else(|| Error::View(format!("{element}{shape:?} is larger than any memory")))?;
        let buffer = Buffer::new(device, bytes)?;
        Ok(Self { view: TensorView::contiguous(buffer.address, element, shape)?, buffer })
    }

    pub fn upload(device: &Arc<dyn Device>, host: &HostTensor, stream: Stream) -> Result<Self, Error> {
        let tensor = Self::uninitialized(device, host.element(), host.shape())?;
        if !host.is_empty() {
            device.upload(tensor.buffer.address, host.bytes(), stream)?;
        }
        Ok(tensor)
    }

    /// Waits for the work on `stream`, and copies the tensor to the host.
    pub fn download(&self, stream: Stream) -> Result<HostTensor, Error> {
        let mut host = HostTensor::zeros(self.view.element(), self.view.shape());
        if !host.is_empty() {
            self.buffer.device.download(self.buffer.address, host.bytes_mut(), stream)?;
        }
        Ok(host)
    }

    pub fn view(&self) -> TensorView<'_> {
        self.view
    }
}

//! Launches on tensors in host memory, by copying them to the simulator and back.
#![allow(unsafe_code)]

use std::{cmp::Reverse, slice, sync::Arc};
use warploom_runtime::{Buffer, Device, DeviceError, Error, Kernel, Stream, TensorView, Value};

/// A copy keeps its address modulo this, so that it selects the variant that it would on a GPU.
const KEPT_ALIGNMENT: u64 = 256;

/// The tensors of `arguments` lie in live host memory, which can be written where the kernel writes.
pub fn with_copies(
    device: &Arc<dyn Device>,
    kernel: &Kernel,
    arguments: &[Value],
    launch: impl FnOnce(&[Value]) -> Result<(), Error>,
) -> Result<(), Error> {
    // Copies never overlap, so the call is checked on the originals.
    let (specialization, _) = kernel.variant(kernel.prepare(arguments)?.variant()).expect("the kernel chose it");
    let (mut staged, mut mirrors) = (arguments.to_vec(), Vec::new());
    for (argument, param) in staged.iter_mut().zip(&specialization.signature.params) {
        if let Value::Tensor(view) = argument
            && !view.is_empty()
        {
            let mirror = Mirror::new(device, *view)?;
            // SAFETY: the caller's promise.
            mirror.each_run(|host, bytes, to| {
                device.upload(to, unsafe { slice::from_raw_parts(host, bytes) }, Stream::DEFAULT)
            })?;
            *view = TensorView::from_raw(mirror.address, view.element(), view.shape(), view.strides())?;
            mirrors.push((mirror, param.is_written()));
        }
    }
    launch(&staged)?;
    for (mirror, _) in mirrors.iter().filter(|(_, is_written)| *is_written) {
        // SAFETY: the caller's promise.
        mirror.each_run(|host, bytes, from| {
            device.download(from, unsafe { slice::from_raw_parts_mut(host, bytes) }, Stream::DEFAULT)
        })?;
    }
    Ok(())
}

/// Room on the device for a host view, with the same strides.
struct Mirror<'a> {
    original: TensorView<'a>,
    address: u64,
    _buffer: Buffer,
}

impl<'a> Mirror<'a> {
    fn new(device: &Arc<dyn Device>, original: TensorView<'a>) -> Result<Self, Error> {
        let reaches = || byte_axes(&original).into_iter().map(|(size, stride)| (size - 1) * stride);
        let below = reaches().map(|reach| reach.min(0).unsigned_abs()).sum::<u64>();
        let above = reaches().map(|reach| reach.max(0) as u64).sum::<u64>() + original.element().bytes() as u64;
        let start = original.address().wrapping_sub(below) % KEPT_ALIGNMENT + below;
        let buffer = Buffer::new(device, (start + above) as usize)?;
        Ok(Self { original, address: buffer.address() + start, _buffer: buffer })
    }

    /// Gives `copy` the host address, the length and the device address of each unbroken run of elements. The gaps
    /// between them are not the caller's to read or write.
    fn each_run(&self, copy: impl Fn(*mut u8, usize, u64) -> Result<(), DeviceError>) -> Result<(), DeviceError> {
        let (mut axes, mut run_bytes) = (byte_axes(&self.original), self.original.element().bytes() as i64);
        while let Some((size, _)) = axes.pop_if(|&mut (_, stride)| stride == run_bytes) {
            run_bytes *= size;
        }
        (0..axes.iter().map(|&(size, _)| size).product()).try_for_each(|run: i64| {
            let step = |(offset, rest), &(size, stride): &(i64, i64)| (offset + rest % size * stride, rest / size);
            let (offset, _) = axes.iter().rev().fold((0, run), step);
            let host = self.original.address().wrapping_add_signed(offset) as *mut u8;
            copy(host, run_bytes as usize, self.address.wrapping_add_signed(offset))
        })
    }
}

/// The size and the stride in bytes of each axis that moves, the widest stride first.
fn byte_axes(view: &TensorView) -> Vec<(i64, i64)> {
    let moving = view.shape().iter().zip(view.strides()).filter(|&(_, &stride)| stride != 0);
    let mut axes: Vec<_> =
        moving.map(|(&size, stride)| (size as i64, stride * view.element().bytes() as i64)).collect();
    axes.sort_by_key(|&(_, stride)| Reverse(stride.abs()));
    axes
}

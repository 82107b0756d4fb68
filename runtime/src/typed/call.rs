//! One launch through a generated launcher.

use super::{View, ViewMut, view::Memory};
use crate::{CallError, Device, Error, Kernel, Stream, TensorView, Value};
use cudarc::driver::{CudaStream, DeviceSlice, SyncOnDrop};
use std::{ptr, sync::Arc};

/// What a launcher takes as its stream: a [`Stream`], or a reference to one of cudarc's.
#[derive(Clone, Copy)]
pub enum AnyStream<'a> {
    Raw(Stream),
    Cudarc(&'a CudaStream),
}

impl From<Stream> for AnyStream<'_> {
    fn from(stream: Stream) -> Self {
        Self::Raw(stream)
    }
}

impl<'a> From<&'a CudaStream> for AnyStream<'a> {
    fn from(stream: &'a CudaStream) -> Self {
        Self::Cudarc(stream)
    }
}

impl<'a> From<&'a Arc<CudaStream>> for AnyStream<'a> {
    fn from(stream: &'a Arc<CudaStream>) -> Self {
        Self::Cudarc(stream)
    }
}

/// A kernel and the stream that it is about to be launched on.
#[doc(hidden)]
pub struct Call<'a> {
    kernel: &'a Kernel,
    stream: AnyStream<'a>,
}

/// An argument with its final address.
#[doc(hidden)]
pub struct Bound<'a> {
    value: Value<'a>,
    /// Tells cudarc, once dropped, that the slice is in use up to this point of the stream.
    _use: Option<SyncOnDrop<'a>>,
}

/// A view, a scalar, or an `Option` of either.
#[doc(hidden)]
pub trait Argument<'a> {
    fn bind(self, name: &str, call: &Call<'a>) -> Result<Bound<'a>, Error>;
}

impl<'a> Call<'a> {
    pub fn new(kernel: &'a Kernel, stream: AnyStream<'a>) -> Result<Self, Error> {
        let call = Self { kernel, stream };
        match stream {
            AnyStream::Cudarc(stream) if !call.shares_context(stream) => {
                Err(kernel.refuse(CallError::OtherDevice("the stream".to_owned())))
            }
            _ => Ok(call),
        }
    }

    /// Takes the arguments in the order of the parameters.
    pub fn launch<const N: usize>(&self, arguments: [Bound; N]) -> Result<(), Error> {
        let stream = match self.stream {
            AnyStream::Raw(stream) => stream,
            AnyStream::Cudarc(stream) => Stream(stream.cu_stream() as usize),
        };
        self.kernel.launch(&arguments.each_ref().map(|argument| argument.value), stream)
    }

    fn shares_context(&self, stream: &CudaStream) -> bool {
        self.kernel.device().cuda_context() == Some(stream.context().cu_ctx() as usize)
    }

    fn shares_memory(&self, other: &Arc<dyn Device>) -> bool {
        let own = self.kernel.device();
        ptr::addr_eq(own, &**other) || own.cuda_context().is_some_and(|context| other.cuda_context() == Some(context))
    }

    /// `owner` gives a slice's own stream, and `acquire` orders its earlier uses before this one.
    fn bind_view<Slice>(
        &self,
        name: &str,
        layout: TensorView<'a>,
        memory: Memory<Slice>,
        owner: impl FnOnce(&Slice) -> &CudaStream,
        acquire: impl FnOnce(Slice, &'a CudaStream) -> (u64, SyncOnDrop<'a>),
    ) -> Result<Bound<'a>, Error> {
        let cause = match (memory, self.stream) {
            (Memory::Raw, _) => return Ok(Bound::plain(layout)),
            (Memory::On(device), _) if self.shares_memory(device) => return Ok(Bound::plain(layout)),
            (Memory::Cudarc(slice), AnyStream::Cudarc(stream)) if self.shares_context(owner(&slice)) => {
                let (address, slice_use) = acquire(slice, stream);
                return Ok(Bound { value: layout.offset_by(address).into(), _use: Some(slice_use) });
            }
            (Memory::Cudarc(_), AnyStream::Raw(_)) => CallError::NeedsCudarcStream(name.to_owned()),
            _ => CallError::OtherDevice(format!("`{name}`")),
        };
        Err(self.kernel.refuse(cause))
    }
}

impl<'a> Bound<'a> {
    fn plain(value: impl Into<Value<'a>>) -> Self {
        Self { value: value.into(), _use: None }
    }
}

impl<'a, 'view: 'a, T> Argument<'a> for View<'view, T> {
    fn bind(self, name: &str, call: &Call<'a>) -> Result<Bound<'a>, Error> {
        let View { layout, memory } = self;
        call.bind_view(name, layout, memory, |slice| slice.stream(), |slice, stream| slice.device_ptr(stream))
    }
}

impl<'a, 'view: 'a, T> Argument<'a> for ViewMut<'view, T> {
    fn bind(self, name: &str, call: &Call<'a>) -> Result<Bound<'a>, Error> {
        let ViewMut { layout, memory } = self;
        call.bind_view(name, layout, memory, |slice| slice.stream(), |slice, stream| slice.view_ptr_mut(stream))
    }
}

impl<'a, A: Argument<'a>> Argument<'a> for Option<A> {
    fn bind(self, name: &str, call: &Call<'a>) -> Result<Bound<'a>, Error> {
        self.map_or(Ok(Bound::plain(Value::Nothing)), |given| given.bind(name, call))
    }
}

macro_rules! scalar_arguments {
    ($($scalar:ty),*) => {$(
        impl<'a> Argument<'a> for $scalar {
            fn bind(self, _: &str, _: &Call<'a>) -> Result<Bound<'a>, Error> {
                Ok(Bound::plain(self))
            }
        }
    )*};
}

scalar_arguments!(bool, i32, u32, i64, f32);

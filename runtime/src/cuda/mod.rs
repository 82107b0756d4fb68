//! A GPU, through the CUDA driver, which is loaded at run time.
#![allow(unsafe_code)]

mod context;
mod driver;
mod launch;
mod module;
mod tensor_map;

use crate::{device::*, kernel::lock};
use context::Context;
use cudarc::driver::sys;
use driver::call;
use std::{
    collections::HashMap,
    ffi::{CString, c_void},
    ptr,
    sync::{Arc, Mutex},
    time::Duration,
};

/// One GPU, in one context. Calls work from any thread, and leave its current context as they found it.
///
/// Dropping it waits for the GPU and unloads its kernels, so it must outlive any graph that captured a launch.
pub struct Cuda {
    context: Context,
    description: Description,
    /// Each `CUmodule`, by the hash of its PTX or cubin.
    modules: Mutex<HashMap<blake3::Hash, Arc<Mutex<Option<usize>>>>>,
}

impl Cuda {
    /// How many GPUs the driver offers.
    pub fn count() -> Result<usize, DeviceError> {
        context::count()
    }

    /// Opens a GPU in its primary context, the one that PyTorch and the CUDA runtime use.
    pub fn open(ordinal: usize) -> Result<Self, DeviceError> {
        Self::within(Context::primary(ordinal)?)
    }

    /// Works in the caller's `CUcontext`.
    ///
    /// # Safety
    /// The context must outlive the result.
    pub unsafe fn borrow(context: *mut c_void) -> Result<Self, DeviceError> {
        // SAFETY: the caller's promise.
        Self::within(unsafe { Context::borrowed(context.cast()) }?)
    }

    fn within(context: Context) -> Result<Self, DeviceError> {
        Ok(Self { description: context.describe()?, context, modules: Mutex::default() })
    }

    fn load_image(&self, image: &[u8], entry: &str) -> Result<Function, DeviceError> {
        let current = self.context.enter()?;
        // Assembling is slow, so only threads that want the same module wait for each other.
        let slot = lock(&self.modules).entry(blake3::hash(image)).or_default().clone();
        let module = match &mut *lock(&slot) {
            Some(module) => *module,
            empty => *empty.insert(module::load(&current, image, entry)? as usize),
        };
        // SAFETY: the module was loaded in this context, which is current.
        unsafe { module::function(module as sys::CUmodule, entry, self.description.shared_bytes_per_block) }
    }
}

// SAFETY, for every block below: `enter` makes the live context current, and each host pointer refers to a local or an
// argument that outlives the driver's use of it. Handles and device addresses are the caller's, as the trait says.
impl Device for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn cuda_context(&self) -> Option<usize> {
        Some(self.context.raw() as usize)
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let _current = self.context.enter()?;
        let mut address = 0;
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(address)
    }

    fn free(&self, address: u64) -> Result<(), DeviceError> {
        let _current = self.context.enter()?;
        // The driver does not promise that freeing waits. If the wait is refused, the memory may still be in use.
        unsafe { call!(cuCtxSynchronize()).and_then(|()| call!(cuMemFree_v2(address))) }
    }

    fn upload(&self, to: u64, bytes: &[u8], stream: Stream) -> Result<(), DeviceError> {
        let _current = self.context.enter()?;
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), raw(stream))) }?;
        // Pinned memory is read only when the stream gets there.
        self.synchronize(stream)
    }

    fn download(&self, from: u64, bytes: &mut [u8], stream: Stream) -> Result<(), DeviceError> {
        let _current = self.context.enter()?;
        unsafe { call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), raw(stream))) }?;
        self.synchronize(stream)
    }

    fn fill(&self, to: u64, value: u8, bytes: usize, stream: Stream) -> Result<(), DeviceError> {
        let _current = self.context.enter()?;
        unsafe { call!(cuMemsetD8Async(to, value, bytes, raw(stream))) }
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Function, DeviceError> {
        let text = CString::new(ptx).map_err(|error| module::cannot_load(entry, error))?;
        self.load_image(text.as_bytes_with_nul(), entry)
    }

    fn load_cubin(&self, cubin: &[u8], entry: &str) -> Option<Function> {
        self.load_image(cubin, entry).ok()
    }

    fn encode_tensor_map(&self, request: &TensorMapRequest) -> Result<TensorMap, DeviceError> {
        let map = tensor_map::encode(&self.context.enter()?, request)?;
        Ok(tensor_map::mend(map, request, &self.description))
    }

    fn resident_blocks(&self, function: Function, block: BlockShape) -> Result<u32, DeviceError> {
        let _current = self.context.enter()?;
        unsafe { module::resident_blocks(function.0 as sys::CUfunction, block, self.description.sm_count) }
    }

    fn launch(&self, launch: &Launch, stream: Stream) -> Result<(), DeviceError> {
        let _current = self.context.enter()?;
        unsafe { launch::queue(launch, raw(stream), &self.description) }
    }

    fn synchronize(&self, stream: Stream) -> Result<(), DeviceError> {
        let _current = self.context.enter()?;
        unsafe { call!(cuStreamSynchronize(raw(stream))) }
    }

    fn record_event(&self, stream: Stream) -> Result<Event, DeviceError> {
        let _current = self.context.enter()?;
        let mut event = ptr::null_mut();
        unsafe {
            call!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DEFAULT as u32))?;
            call!(cuEventRecord(event, raw(stream))).inspect_err(|_| _ = sys::cuEventDestroy_v2(event))?;
        }
        Ok(Event(event as usize))
    }

    fn elapsed(&self, start: Event, end: Event) -> Result<Duration, DeviceError> {
        let _current = self.context.enter()?;
        let (start, end) = (start.0 as sys::CUevent, end.0 as sys::CUevent);
        let mut milliseconds = 0.0;
        unsafe {
            let measured =
                call!(cuEventSynchronize(end)).and_then(|()| call!(cuEventElapsedTime(&mut milliseconds, start, end)));
            measured.and(call!(cuEventDestroy_v2(start))).and(call!(cuEventDestroy_v2(end)))?;
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let modules = lock(&self.modules);
        if let (false, Ok(_current)) = (modules.is_empty(), self.context.enter()) {
            // SAFETY: the modules were loaded in this context, and their kernels have finished.
            unsafe {
                if call!(cuCtxSynchronize()).is_err() {
                    return;
                }
                modules
                    .values()
                    .filter_map(|slot| *lock(slot))
                    .for_each(|module| _ = sys::cuModuleUnload(module as sys::CUmodule));
            }
        }
    }
}

fn raw(stream: Stream) -> sys::CUstream {
    stream.0 as sys::CUstream
}

//! Queues a kernel.

use super::driver::call;
use crate::device::{Description, DeviceError, Launch};
use cudarc::driver::sys;
use std::{cell::Cell, ffi::c_void, mem, ptr};

/// Graphs can capture a kernel that starts early from CUDA 12.3 on.
const EARLY_START_PTX_VERSION: u32 = 83;

thread_local! {
    /// Kept between launches, so that they allocate nothing.
    static SPARE_POINTERS: Cell<Vec<*mut c_void>> = const { Cell::new(Vec::new()) };
}

/// # Safety
/// The function and the stream belong to the current context.
pub(super) unsafe fn queue(launch: &Launch, stream: sys::CUstream, device: &Description) -> Result<(), DeviceError> {
    // The driver only reads through these, and has copied the values when it returns.
    let mut pointers = SPARE_POINTERS.take();
    pointers.clear();
    pointers.extend(launch.parameters.iter().map(|parameter| parameter.as_ptr().cast_mut()));
    let parameters = if pointers.is_empty() { ptr::null_mut() } else { pointers.as_mut_ptr() };
    // The cluster needs no attribute, as the PTX declares it.
    let mut early_start = sys::CUlaunchAttribute {
        id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
        pad: [0; 4],
        // SAFETY: the union has a member that is plain bytes.
        value: unsafe { mem::zeroed() },
    };
    early_start.value.programmaticStreamSerializationAllowed = 1;
    let config = sys::CUlaunchConfig {
        gridDimX: launch.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: launch.block.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: launch.block.shared_bytes,
        hStream: stream,
        attrs: &mut early_start,
        numAttrs: (launch.starts_early && device.ptx_version >= EARLY_START_PTX_VERSION).into(),
    };
    // SAFETY: the caller's promise, and all that `config` and `parameters` point to outlives the call.
    unsafe { call!(cuLaunchKernelEx(&config, launch.function.0 as sys::CUfunction, parameters, ptr::null_mut())) }?;
    SPARE_POINTERS.set(pointers);
    Ok(())
}

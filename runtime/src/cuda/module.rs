//! Loads modules, and asks the driver about its entries.

use super::driver::{Current, call};
use crate::device::{BlockShape, DeviceError, Function};
use cudarc::driver::sys::{self, CUfunction_attribute::*, CUjit_option::*};
use std::{
    ffi::{CStr, CString, c_void},
    fmt, mem, ptr,
};

const LOG_BYTES: usize = 16 << 10;

/// `image` is a cubin, or PTX and a NUL. `entry` only names it in an error.
pub(super) fn load(_: &Current, image: &[u8], entry: &str) -> Result<sys::CUmodule, DeviceError> {
    let mut log = vec![0u8; LOG_BYTES];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    // An option that is a number is passed in place of a pointer.
    let mut values = [log.as_mut_ptr().cast(), (LOG_BYTES - 1) as *mut c_void];
    let (mut module, count) = (ptr::null_mut(), options.len() as u32);
    // SAFETY: a context is current, the image marks its own end, and the log is as long as stated.
    let loaded = unsafe {
        call!(cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), count, options.as_mut_ptr(), values.as_mut_ptr()))
    };
    loaded.map(|()| module).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        cannot_load(entry, format!("{error}\n{log}").trim_end())
    })
}

/// Finds an entry, and lifts its limit on dynamic shared memory from the default of 48 KiB.
///
/// # Safety
/// The module belongs to the current context.
pub(super) unsafe fn function(
    module: sys::CUmodule,
    entry: &str,
    shared_bytes_per_block: u32,
) -> Result<Function, DeviceError> {
    let name = CString::new(entry).map_err(|error| cannot_load(entry, error))?;
    let (mut function, mut static_bytes) = (ptr::null_mut(), 0);
    // SAFETY: the caller's promise.
    unsafe {
        call!(cuModuleGetFunction(&mut function, module, name.as_ptr())).map_err(|error| cannot_load(entry, error))?;
        call!(cuFuncGetAttribute(&mut static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
        let dynamic_bytes = shared_bytes_per_block as i32 - static_bytes;
        call!(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes))?;
    }
    Ok(Function(function as usize))
}

/// # Safety
/// The function belongs to the current context.
pub(super) unsafe fn resident_blocks(
    function: sys::CUfunction,
    block: BlockShape,
    sm_count: u32,
) -> Result<u32, DeviceError> {
    let BlockShape { threads, shared_bytes, cluster } = block;
    let mut count = 0;
    if cluster == 1 {
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut count,
                function,
                threads as i32,
                shared_bytes as usize
            ))
        }?;
        return Ok(count as u32 * sm_count);
    }
    // A cluster lies within one group of SMs, and only the driver knows how the groups divide.
    let mut attribute = sys::CUlaunchAttribute {
        id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        pad: [0; 4],
        // SAFETY: the union has a member that is plain bytes.
        value: unsafe { mem::zeroed() },
    };
    attribute.value.clusterDim = sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x: cluster, y: 1, z: 1 };
    let config = sys::CUlaunchConfig {
        gridDimX: cluster * sm_count,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes,
        hStream: ptr::null_mut(),
        attrs: &mut attribute,
        numAttrs: 1,
    };
    // SAFETY: the caller's promise, and `attribute` outlives the call.
    unsafe { call!(cuOccupancyMaxActiveClusters(&mut count, function, &config)) }?;
    Ok(count as u32 * cluster)
}

pub(super) fn cannot_load(entry: &str, cause: impl fmt::Display) -> DeviceError {
    DeviceError::Load { entry: entry.to_owned(), message: cause.to_string() }
}

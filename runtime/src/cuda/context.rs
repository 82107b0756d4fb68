//! The context that a device works in, and what its GPU offers.

use super::driver::{self, Current, call};
use crate::device::{Description, DeviceError};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use std::{ffi::CStr, ptr};

/// A live context of a started driver.
pub(super) struct Context {
    raw: sys::CUcontext,
    /// The GPU whose primary context this retains, unless it is borrowed.
    retained: Option<sys::CUdevice>,
}

// SAFETY: a context may be current on any number of threads, and the driver's functions are thread-safe.
unsafe impl Send for Context {}
unsafe impl Sync for Context {}

pub(super) fn count() -> Result<usize, DeviceError> {
    driver::start()?;
    let mut count = 0;
    // SAFETY: the driver has started.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

impl Context {
    pub(super) fn primary(ordinal: usize) -> Result<Self, DeviceError> {
        let count = count()?;
        if ordinal >= count {
            return Err(DeviceError::Unavailable(format!("there is no GPU {ordinal}; the driver offers {count}")));
        }
        let (mut gpu, mut raw) = (0, ptr::null_mut());
        // SAFETY: the driver has started.
        unsafe {
            call!(cuDeviceGet(&mut gpu, ordinal as i32))?;
            call!(cuDevicePrimaryCtxRetain(&mut raw, gpu))?;
        }
        Ok(Self { raw, retained: Some(gpu) })
    }

    /// # Safety
    /// The context must outlive the result.
    pub(super) unsafe fn borrowed(raw: sys::CUcontext) -> Result<Self, DeviceError> {
        driver::start()?;
        Ok(Self { raw, retained: None })
    }

    pub(super) fn raw(&self) -> sys::CUcontext {
        self.raw
    }

    pub(super) fn enter(&self) -> Result<Current, DeviceError> {
        // SAFETY: this type's invariant.
        unsafe { Current::enter(self.raw) }
    }

    pub(super) fn describe(&self) -> Result<Description, DeviceError> {
        let _current = self.enter()?;
        let (mut gpu, mut name) = (0, [0u8; 256]);
        // SAFETY: the context is current, and the driver is told the length of `name`.
        unsafe {
            call!(cuCtxGetDevice(&mut gpu))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, gpu))?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the driver gave us `gpu`.
            unsafe { call!(cuDeviceGetAttribute(&mut value, which, gpu)) }.map(|()| value as u32)
        };
        Ok(Description {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            sm_count: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes_per_block: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shared_bytes_per_sm: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            ptx_version: driver::start()?,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(gpu) = self.retained {
            // SAFETY: this undoes the retain in `primary`.
            let _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(gpu) };
        }
    }
}

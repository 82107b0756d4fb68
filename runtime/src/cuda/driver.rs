//! Finds the driver, and wraps its conventions: status codes, results through pointers, and the current context.

use crate::DeviceError;
use cudarc::driver::{DriverError, sys};
use std::{ffi::CStr, ptr, sync::OnceLock};

/// CUDA 12.0 has every function that we call. cudarc panics on a missing one.
const OLDEST_VERSION: i32 = 12_000;

/// Calls a function of the driver, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use call;

pub(super) fn check(operation: &'static str, status: sys::CUresult) -> Result<(), DeviceError> {
    status.result().map_err(|error| DeviceError::failed(operation, describe(error)))
}

fn describe(error: DriverError) -> String {
    // A newer driver has codes that the bindings cannot name, so the driver is asked.
    let text = error.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    format!("{text} (CUDA error {}){}", error.0 as u32, advice(error.0))
}

/// For errors whose cause lies outside the call that reports them.
fn advice(status: sys::CUresult) -> &'static str {
    use sys::CUresult::*;
    match status {
        CUDA_ERROR_STUB_LIBRARY => {
            "; the toolkit's stub was loaded in place of the driver: take it off the library path"
        }
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND | CUDA_ERROR_JIT_COMPILATION_DISABLED => {
            "; the driver needs its PTX compiler, libnvidia-ptxjitcompiler, and CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT unset"
        }
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ASSERT
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_LAUNCH_FAILED => "; an earlier kernel of this process failed, and it must be restarted",
        _ => "",
    }
}

/// Starts the driver once, and gives the newest PTX version that it takes, times ten.
pub(super) fn start() -> Result<u32, DeviceError> {
    static STARTED: OnceLock<Result<u32, DeviceError>> = OnceLock::new();
    let unavailable =
        |cause: &dyn std::fmt::Display| DeviceError::Unavailable(format!("CUDA is not available: {cause}"));
    // SAFETY: the library is NVIDIA's, nothing is called unless it loads, and only its oldest functions are
    // called before its version is known.
    let started = STARTED.get_or_init(|| unsafe {
        if !sys::is_culib_present() {
            return Err(unavailable(&"no NVIDIA driver is installed"));
        }
        call!(cuInit(0)).map_err(|error| unavailable(&error))?;
        let mut version = 0;
        call!(cuDriverGetVersion(&mut version)).map_err(|error| unavailable(&error))?;
        let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
        if version < OLDEST_VERSION {
            return Err(unavailable(&format!(
                "the driver is for CUDA {major}.{minor}; update it to 12.0 (r525) or later"
            )));
        }
        Ok(newest_ptx(major, minor))
    });
    started.clone()
}

/// CUDA 12.0 brought PTX 8.0, and each release since has brought the next, but for 12.6.
fn newest_ptx(major: u32, minor: u32) -> u32 {
    (major - 4) * 10 + minor.min(9) - u32::from(major == 12 && minor >= 6)
}

/// Keeps a context current on this thread, and puts back the one that it found.
pub(super) struct Current {
    was_pushed: bool,
}

impl Current {
    /// # Safety
    /// The driver has started, and the context is alive.
    pub(super) unsafe fn enter(context: sys::CUcontext) -> Result<Self, DeviceError> {
        let mut found = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuCtxGetCurrent(&mut found))?;
            if found != context {
                call!(cuCtxPushCurrent_v2(context))?;
            }
        }
        Ok(Self { was_pushed: found != context })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.was_pushed {
            // SAFETY: `enter` pushed a context on this thread.
            let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}

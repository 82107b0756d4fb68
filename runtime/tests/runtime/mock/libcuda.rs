//! A stand-in for the CUDA driver, with two GPUs. It runs nothing, and can print the calls that matter.
//!
//! It is written from the driver's C interface, with plain integers, to be independent of the bindings.
#![allow(non_snake_case)]

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, c_char},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const NOT_INITIALIZED: u32 = 3;
const INVALID_IMAGE: u32 = 200;
const INVALID_CONTEXT: u32 = 201;
const INVALID_PTX: u32 = 218;
const ILLEGAL_ADDRESS: u32 = 700;
const CAPTURE_UNSUPPORTED: u32 = 900;

static STARTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The primary context of GPU `n` is `100 + n`.
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static NEXT_ADDRESS: Cell<u64> = const { Cell::new(1 << 40) };
    /// Set by a fill of address 0.
    static FAULTED: Cell<bool> = const { Cell::new(false) };
    /// The clock: each launch takes 2.5 ms.
    static LAUNCHES: Cell<u32> = const { Cell::new(0) };
}

fn current() -> usize {
    CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

/// Waits, and all that allocates or copies.
fn breaks_a_capture(function: &str) -> bool {
    function.starts_with("cuMem") || function.ends_with("Synchronize")
}

/// Prints only where MOCK_CUDA_LOG is set, and otherwise reads none of its arguments.
macro_rules! log {
    ($($text:tt)*) => {
        if std::env::var_os("MOCK_CUDA_LOG").is_some() {
            println!("driver: {}", format_args!($($text)*))
        }
    };
}

/// Defines functions that succeed unless their body returns, after an optional check for a current context.
macro_rules! driver {
    ($needs_context:literal: $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            if $needs_context && current() == 0 {
                return INVALID_CONTEXT;
            }
            if breaks_a_capture(stringify!($name)) && std::env::var_os("MOCK_CUDA_CAPTURING").is_some() {
                return CAPTURE_UNSUPPORTED;
            }
            $body;
            0
        }
    )*};
}

driver! { false:
    fn cuInit(_: u32) { STARTED.store(true, Relaxed) }
    fn cuDriverGetVersion(version: &mut i32) {
        if !STARTED.load(Relaxed) {
            return NOT_INITIALIZED;
        }
        *version = std::env::var("MOCK_CUDA_VERSION").unwrap().parse().unwrap()
    }
    fn cuGetErrorString(_: u32, text: &mut *const c_char) { *text = c"mock error".as_ptr() }
    fn cuDeviceGetCount(count: &mut i32) { *count = 2 }
    fn cuDeviceGet(gpu: &mut i32, ordinal: i32) { *gpu = ordinal }
    fn cuDeviceGetName(name: &mut [u8; 64], _: i32, gpu: i32) {
        let text = std::env::var("MOCK_CUDA_NAME").unwrap_or(format!("Mock {gpu}")) + "\0";
        name[..text.len()].copy_from_slice(text.as_bytes())
    }
    fn cuDeviceGetAttribute(value: &mut i32, which: i32, _: i32) {
        let sm = std::env::var("MOCK_CUDA_CAPABILITY").map_or(90, |text| text.parse().unwrap());
        *value = match which { 16 => 132, 75 => sm / 10, 76 => sm % 10, 115 => 0, 81 => 233_472, 97 => 232_448, _ => return 1 }
    }
    fn cuDevicePrimaryCtxRetain(context: &mut usize, gpu: i32) { *context = 100 + gpu as usize }
    fn cuDevicePrimaryCtxRelease_v2(gpu: i32) { log!("release {gpu}") }
    fn cuCtxGetCurrent(context: &mut usize) { *context = current() }
    fn cuCtxSetCurrent(context: usize) { CONTEXTS.set(vec![context]) }
    fn cuCtxPushCurrent_v2(context: usize) { CONTEXTS.with_borrow_mut(|stack| stack.push(context)) }
}

driver! { true:
    fn cuCtxPopCurrent_v2(context: &mut usize) { *context = CONTEXTS.with_borrow_mut(Vec::pop).unwrap() }
    fn cuCtxGetDevice(gpu: &mut i32) { *gpu = current() as i32 - 100 }
    fn cuCtxSynchronize() {
        if FAULTED.get() {
            return ILLEGAL_ADDRESS;
        }
        log!("synchronize")
    }
    fn cuModuleLoadDataEx(module: &mut usize, ptx: *const c_char, _: u32, options: &[u32; 2], values: &[*mut u8; 2]) {
        let ptx = unsafe { CStr::from_ptr(ptx) };
        if ptx == c"nonsense" && *options == [5, 6] {
            let log = b"line 1: syntax error\0";
            unsafe { values[0].copy_from(log.as_ptr(), log.len().min(values[1] as usize)) };
            return INVALID_PTX;
        }
        if ptx == c"too new" {
            return INVALID_IMAGE;
        }
        *module = 7;
        log!("load {ptx:?} in {}", current())
    }
    fn cuModuleUnload(module: usize) { log!("unload {module}") }
    fn cuModuleGetFunction(function: &mut usize, _: usize, _: *const c_char) { *function = 8 }
    fn cuFuncGetAttribute(value: &mut i32, which: i32, _: usize) { *value = if which == 1 { 48 } else { return 1 } }
    fn cuFuncSetAttribute(_: usize, which: i32, value: i32) { log!("attribute {which} = {value}") }
    fn cuOccupancyMaxActiveClusters(count: &mut i32, _: usize, config: &Config) {
        log!("clusters of {:?}, attribute {:?}", &config.numbers[3..], (config.attribute[0], &config.attribute[2..]));
        *count = 64
    }
    fn cuTensorMapEncodeTiled(
        map: *mut u64, kind: u32, rank: u32, address: u64, sizes: *const [u64; 2], stride: &u64, tile: *const [u32; 2],
        steps: &[u32; 2], interleave: u32, swizzle: u32, promotion: u32, fill: u32
    ) {
        let modes = [interleave, swizzle, promotion, fill];
        log!("map {:?}", unsafe { (map as usize % 64, kind, rank, *sizes, stride, *tile, steps, modes) });
        unsafe { *map = address }
    }
    fn cuLaunchKernelEx(config: &Config, _: usize, parameters: *const Parameters, extra: usize) {
        LAUNCHES.set(LAUNCHES.get() + 1);
        let values = || unsafe { ((*parameters).map >> 44, (*parameters).size, (*parameters).stride, extra) };
        log!("launch {:?} {:?} on {} in {}", config.numbers, values(), config.stream, current());
        if config.attributes > 0 {
            log!("attribute {} = {}", config.attribute[0], config.attribute[2])
        }
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(count: &mut i32, _: usize, _: i32, _: usize) { *count = 1 }
    fn cuMemAlloc_v2(address: &mut u64, bytes: u64) {
        *address = NEXT_ADDRESS.replace(NEXT_ADDRESS.get() + bytes.next_multiple_of(256))
    }
    fn cuMemFree_v2(_: u64) { log!("free") }
    fn cuMemcpyHtoDAsync_v2(_: u64, _: *const u8, _: usize, _: usize) {}
    fn cuMemcpyDtoHAsync_v2(_: *mut u8, _: u64, _: usize, _: usize) {}
    fn cuMemsetD8Async(to: u64, _: u8, _: usize, _: usize) { FAULTED.set(FAULTED.get() || to == 0) }
    fn cuStreamCreate(stream: &mut usize, _: u32) { *stream = 9 }
    fn cuStreamDestroy_v2(_: usize) {}
    fn cuStreamWaitEvent(stream: usize, launches: &u32, _: u32) { log!("{stream} waits for {launches} launches") }
    fn cuStreamSynchronize(_: usize) {}
    fn cuEventCreate(event: *mut Box<u32>, _: u32) { unsafe { event.write(Box::new(0)) } }
    fn cuEventRecord(event: &mut u32, _: usize) { *event = LAUNCHES.get() }
    fn cuEventSynchronize(_: &u32) {}
    fn cuEventElapsedTime(milliseconds: &mut f32, start: &u32, end: &u32) { *milliseconds = 2.5 * (end - start) as f32 }
    fn cuEventDestroy_v2(_: Box<u32>) {}
}

/// `CUlaunchConfig`: the grid, the block and the shared bytes; the stream; the attributes.
#[repr(C)]
struct Config {
    numbers: [u32; 7],
    stream: usize,
    attribute: &'static [u32; 5],
    attributes: u32,
}

/// Those of the one kernel whose launches are logged.
#[repr(C)]
struct Parameters {
    map: &'static u64,
    size: &'static u32,
    stride: &'static u64,
}

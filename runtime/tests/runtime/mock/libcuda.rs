//! A stand-in for the CUDA driver, with two GPUs. It runs nothing, and prints the calls that matter.
//!
//! It is written from the driver's C interface, with plain integers, to be independent of the bindings.
#![allow(non_snake_case)]

use std::{cell::RefCell, ffi::{CStr, c_char}, slice};

const INVALID_CONTEXT: u32 = 201;
const INVALID_PTX: u32 = 218;

thread_local! {
    /// The primary context of GPU `n` is `100 + n`.
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

fn current() -> usize {
    CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

/// Defines functions that succeed unless their body returns, after an optional check for a current context.
macro_rules! driver {
    ($needs_context:literal: $(fn $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            if $needs_context && current() == 0 {
                return INVALID_CONTEXT;
            }
            $body;
            0
        }
    )*};
}

driver! { false:
    fn cuDriverGetVersion(version: &mut i32) { *version = std::env::var("MOCK_CUDA_VERSION").unwrap().parse().unwrap() }
    fn cuInit(_: u32) {}
    fn cuGetErrorString(_: u32, text: &mut *const c_char) { *text = c"mock error".as_ptr() }
    fn cuDeviceGetCount(count: &mut i32) { *count = 2 }
    fn cuDeviceGet(gpu: &mut i32, ordinal: i32) { *gpu = ordinal }
    fn cuDeviceGetName(name: &mut [u8; 7], _: i32, gpu: i32) { *name = [b'M', b'o', b'c', b'k', b' ', b'0' + gpu as u8, 0] }
    fn cuDeviceGetAttribute(value: &mut i32, which: i32, _: i32) {
        *value = match which { 16 => 132, 75 => 9, 76 => 0, 81 => 233_472, 97 => 232_448, _ => return 1 }
    }
    fn cuDevicePrimaryCtxRetain(context: &mut usize, gpu: i32) { *context = 100 + gpu as usize }
    fn cuDevicePrimaryCtxRelease_v2(gpu: i32) { println!("driver: release {gpu}") }
    fn cuCtxGetCurrent(context: &mut usize) { *context = current() }
    fn cuCtxPushCurrent_v2(context: usize) { CONTEXTS.with_borrow_mut(|stack| stack.push(context)) }
}

driver! { true:
    fn cuCtxPopCurrent_v2(context: &mut usize) { *context = CONTEXTS.with_borrow_mut(Vec::pop).unwrap() }
    fn cuCtxGetDevice(gpu: &mut i32) { *gpu = current() as i32 - 100 }
    fn cuCtxSynchronize() { println!("driver: synchronize") }
    fn cuModuleLoadDataEx(module: &mut usize, ptx: *const c_char, _: u32, options: &[u32; 2], values: &[*mut u8; 2]) {
        let ptx = unsafe { CStr::from_ptr(ptx) };
        if ptx == c"nonsense" && *options == [5, 6] {
            let log = b"line 1: syntax error\0";
            unsafe { values[0].copy_from(log.as_ptr(), log.len().min(values[1] as usize)) };
            return INVALID_PTX;
        }
        *module = 7;
        println!("driver: load {ptx:?} in {}", current())
    }
    fn cuModuleUnload(module: usize) { println!("driver: unload {module}") }
    fn cuModuleGetFunction(function: &mut usize, _: usize, _: *const c_char) { *function = 8 }
    fn cuFuncGetAttribute(value: &mut i32, which: i32, _: usize) { *value = if which == 1 { 48 } else { return 1 } }
    fn cuFuncSetAttribute(_: usize, which: i32, value: i32) { println!("driver: attribute {which} = {value}") }
    fn cuOccupancyMaxActiveClusters(count: &mut i32, _: usize, config: &Config) {
        println!("driver: clusters of {:?}, attribute {:?}", &config.numbers[3..], (config.attribute[0], &config.attribute[2..]));
        *count = 64
    }
    fn cuTensorMapEncodeTiled(map: *mut u64, kind: u32, rank: u32, address: u64, sizes: &[u64; 2], stride: &u64, tile: &[u32; 2], steps: &[u32; 2], interleave: u32, swizzle: u32, promotion: u32, fill: u32) {
        println!("driver: map {:?}", (map as usize % 64, kind, rank, sizes, stride, tile, steps, [interleave, swizzle, promotion, fill]));
        unsafe { *map = address }
    }
    fn cuLaunchKernel(_: usize, x: u32, y: u32, z: u32, threads: u32, height: u32, depth: u32, shared: u32, stream: usize, parameters: *const *const u8, extra: usize) {
        let [map, size, stride] = unsafe { slice::from_raw_parts(parameters, 3) }.try_into().unwrap();
        let values = unsafe { (*map.cast::<u64>() >> 44, *size.cast::<u32>(), *stride.cast::<u64>(), extra) };
        println!("driver: launch {:?} {values:?} on {stream} in {}", [x, y, z, threads, height, depth, shared], current())
    }
}

/// `CUlaunchConfig`: the grid, the block and the shared bytes; the stream; the attributes.
#[repr(C)]
struct Config {
    numbers: [u32; 7],
    stream: usize,
    attribute: &'static [u32; 5],
}

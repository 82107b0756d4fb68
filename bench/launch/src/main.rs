//! Times the host's part of a launch through the runtime, against a raw `cuLaunchKernel` of the same kernel.
//!
//! Its argument is the folder that `warploom build bench/kernels.tile` wrote.
#![allow(unsafe_code)]

use anyhow::{Context, Result};
use cudarc::driver::{result::launch_kernel, sys};
use std::{env, ptr, sync::Arc, time::Instant};
use warploom_runtime::{
    Bundle, Cuda, Device, Element, Kernel, Stream, Tensor, Value,
    device::{Launch, Parameter},
};

/// Few enough launches that the driver's queue never fills, which would make the host wait for the GPU.
const BURST_LAUNCHES: u32 = 200;
const BURSTS: usize = 101;

fn main() -> Result<()> {
    let bundle = Bundle::read_dir(env::args_os().nth(1).context("usage: launch-bench BUNDLE_FOLDER")?)?;
    let device: Arc<dyn Device> = Arc::new(Cuda::open(0)?);
    // SAFETY: the driver has started. A program that launches by hand keeps its context current.
    unsafe { sys::cuCtxPushCurrent_v2(cudarc::driver::result::primary_ctx::retain(0)?) }.result()?;
    let matrix = || Tensor::uninitialized(&device, Element::Bf16, &[64, 64]);
    let tensors = [matrix()?, matrix()?, matrix()?];
    println!("microseconds of host time for a launch on {}", device.description().name);
    for name in ["add", "gemm"] {
        compare(&*device, &bundle.kernel(name, &device)?, &tensors.each_ref().map(Value::from))?;
    }
    Ok(())
}

fn compare(device: &dyn Device, kernel: &Kernel, arguments: &[Value]) -> Result<()> {
    let prepared = kernel.prepare(arguments)?;
    let Launch { function, blocks, block, parameters, .. } = prepared.as_launch().context("the grid is empty")?;
    let mut pointers: Vec<_> = parameters.iter().map(|parameter| parameter.as_ptr().cast_mut()).collect();
    let (function, grid, threads) = (function.0 as sys::CUfunction, (*blocks, 1, 1), (block.threads, 1, 1));
    let ways: [&mut dyn FnMut() -> Result<()>; 3] = [
        // SAFETY: the runtime checked this very launch, and `prepared` holds its parameters.
        &mut || {
            Ok(unsafe { launch_kernel(function, grid, threads, block.shared_bytes, ptr::null_mut(), &mut pointers) }?)
        },
        &mut || Ok(prepared.launch(Stream::DEFAULT)?),
        &mut || Ok(kernel.launch(arguments, Stream::DEFAULT)?),
    ];
    let [raw, again, checked] = microseconds(device, ways)?;
    let maps = parameters.iter().filter(|parameter| matches!(parameter, Parameter::TensorMap(_))).count();
    println!(
        "{}: raw {raw:.2}; Prepared::launch {:+.2}; Kernel::launch {:+.2}; {maps} tensor maps",
        kernel.manifest().name,
        again - raw,
        checked - raw
    );
    Ok(())
}

/// The median for each way, over bursts that take turns.
fn microseconds<const N: usize>(
    device: &dyn Device,
    mut ways: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    let mut times = [[0.0; BURSTS]; N];
    for burst in 0..BURSTS {
        for (launch, times) in ways.iter_mut().zip(&mut times) {
            device.synchronize(Stream::DEFAULT)?;
            let start = Instant::now();
            (0..BURST_LAUNCHES).try_for_each(|_| launch())?;
            times[burst] = start.elapsed().as_secs_f64() * 1e6 / f64::from(BURST_LAUNCHES);
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(BURSTS / 2, f64::total_cmp).1))
}

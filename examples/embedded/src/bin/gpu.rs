//! Launches a kernel on the first GPU, with cudarc's slices and stream.

use cudarc::driver::CudaContext;
use embedded_example::kernels::scale;
use std::{error::Error, sync::Arc};
use warploom_runtime::{
    Cuda, Device,
    typed::{View, ViewMut},
};

fn main() -> Result<(), Box<dyn Error>> {
    let device: Arc<dyn Device> = Arc::new(Cuda::open(0)?);
    let launcher = scale::load(&device)?;

    let stream = CudaContext::new(0)?.new_stream()?;
    let x = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let mut y = stream.alloc_zeros(6)?;
    let arguments =
        scale::Arguments { x: View::new(&x, &[2, 3])?, bias: None, factor: 10.0, y: ViewMut::new(&mut y, &[2, 3])? };
    launcher.launch(&stream, arguments)?;
    println!("y: {:?}", stream.clone_dtoh(&y)?);
    Ok(())
}

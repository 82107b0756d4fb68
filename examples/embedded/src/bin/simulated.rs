//! Launches a kernel on the simulator.

use embedded_example::kernels::{self, scale};
use std::{error::Error, sync::Arc};
use warploom_runtime::{Device, Stream, typed::Array};
use warploom_simulator::Simulator;

fn main() -> Result<(), Box<dyn Error>> {
    let targets = kernels::bundle()?.targets();
    println!("targets: {targets:?}");
    let device: Arc<dyn Device> = Arc::new(Simulator::new(warploom_targets::by_name(targets[0])?));

    let stream = Stream::DEFAULT;
    let x = Array::upload(&device, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3], stream)?;
    let mut y = Array::zeros(&device, &[3, 2], stream)?;
    let arguments = scale::Arguments { x: x.view().transpose(0, 1)?, bias: None, factor: 10.0, y: y.view_mut() };
    scale::load(&device)?.launch(stream, arguments)?;
    println!("y: {:?}", y.download(stream)?);
    Ok(())
}

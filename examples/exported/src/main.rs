//! Runs an exported kernel and a stock operator on the simulator. First write the crate that holds them:
//! `warploom export ../embedded/kernels --stock -o my-kernels`

use my_kernels::kernels::{self, scale};
use my_kernels::runtime::{Device, Element, HostTensor, Stream, Tensor, typed::Array};
use my_kernels::{ops, simulator::Simulator, targets};
use std::{error::Error, sync::Arc};

fn main() -> Result<(), Box<dyn Error>> {
    let built = kernels::bundle()?.targets();
    println!("targets: {built:?}");
    let device: Arc<dyn Device> = Arc::new(Simulator::new(targets::by_name(built[0])?));
    let stream = Stream::DEFAULT;

    let row = Array::upload(&device, &[1.0f32, 2.0], &[2], stream)?;
    let mut y = Array::zeros(&device, &[1, 2], stream)?;
    let arguments =
        scale::Arguments { x: row.view().reshape(&[1, 2])?, bias: Some(row.view()), factor: 3.0, y: y.view_mut() };
    scale::load(&device)?.launch(stream, arguments)?;
    println!("scale: {:?}", y.download(stream)?);

    let matrix = Tensor::upload(&device, &HostTensor::from_f64(Element::F16, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?, stream)?;
    let product = Tensor::uninitialized(&device, Element::F16, &[2, 2])?;
    ops::Operators::new(&device).run(&ops::linear(matrix.view(), matrix.view()), &[product.view()], stream)?;
    println!("linear: {:?}", product.download(stream)?.to_f64());
    Ok(())
}

use std::{path::Path, sync::Arc};
use warploom_runtime::{Bundle, Device, Element, Error, HostTensor, Stream, Tensor};

pub fn linear_gelu(device: &Arc<dyn Device>, bundle: &Path) -> Result<HostTensor, Error> {
    let kernel = Bundle::read_dir(bundle)?.kernel("linear_gelu", device)?;
    let stream = Stream::DEFAULT;
    let filled = |shape, value| Tensor::upload(device, &HostTensor::from_fn(Element::F16, shape, |_| value), stream);
    let (a, b) = (filled(&[100, 64], 0.5)?, filled(&[72, 64], 0.25)?);
    let c = Tensor::uninitialized(device, Element::F16, &[40, 72])?;

    let first_rows = a.view().slice(0, 0..40)?;
    let arguments = kernel.arguments([("a", first_rows.into()), ("b", b.view().into()), ("c", c.view().into())])?;
    kernel.launch(&arguments, stream)?;
    c.download(stream)
}

//! Arguments that may have one of several types.

use crate::check::{self, ensure};
use crate::parts::each_part;
use crate::{Error, Launcher, StockKernel};
use warploom_runtime::Element::{self, Bf16, F16, F32};
use warploom_runtime::{TensorView, Value};

/// In the order in which kernels list their tensors of each.
pub(crate) const FLOATS: [Element; 3] = [F16, Bf16, F32];

/// The arguments of a kernel that has an optional tensor for each of `types`.
pub(crate) fn by_type<'a, const N: usize>(view: Option<TensorView<'a>>, types: [Element; N]) -> [Value<'a>; N] {
    types.map(|element| view.filter(|view| view.element() == element).into())
}

pub(crate) fn check_float(name: &'static str, view: &TensorView) -> Result<(), Error> {
    check::element(name, view, &FLOATS, "")
}

/// One f32 on the device, as `[1]`.
pub(crate) fn scalar_tensor<'a>(name: &'static str, view: TensorView<'a>) -> Result<TensorView<'a>, Error> {
    check::element(name, &view, &[F32], "")?;
    let shape = view.shape();
    ensure!(shape.iter().all(|&size| size == 1), name, "has shape {shape:?}, but must hold one number");
    Ok(view.reshape(&[1])?)
}

pub(crate) fn copy_to_f32(from: TensorView, to: TensorView, launch: Launcher) -> Result<(), Error> {
    each_part([to, from], &mut |[to, from]| {
        let [f16, bf16, f32] = by_type(Some(from), FLOATS);
        launch(StockKernel::CopyToF32, &[f16, bf16, f32, to.into()])
    })
}

/// The same memory as another type of the same width, so that one kernel serves both.
pub(crate) fn retyped<'a>(view: TensorView<'a>, element: Element) -> Result<TensorView<'a>, Error> {
    Ok(TensorView::from_raw(view.address(), element, view.shape(), view.strides())?)
}

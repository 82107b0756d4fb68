//! Matrix products of quantized operands, under the names and signatures of Comfy Kitchen.

mod awq;
mod block_scaled;
mod int8;
mod padding;
mod probe;
mod queue;
mod svdquant;

pub use awq::{GemvAwqW4a16, gemv_awq_w4a16};
pub use block_scaled::{ScaledMmMxfp8, ScaledMmNvfp4, scaled_mm_mxfp8, scaled_mm_nvfp4};
pub use int8::{Int8Linear, MmInt8, int8_linear, mm_int8};
pub(crate) use padding::{pad, room_to_pad};
pub(crate) use probe::probe;
pub use svdquant::{QuantizeSvdquantW4a4, ScaledMmSvdquantW4a4, quantize_svdquant_w4a4, scaled_mm_svdquant_w4a4};

use crate::check::{self, Input, ensure, rows_of};
use crate::floats::{FLOATS, retyped};
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operators, Output, Outputs};
use queue::Queue;
use warploom_runtime::Element::{self, Bf16, U8};
use warploom_runtime::TensorView;

/// An operator that measures its scratch by going through its launches without making them.
trait Product {
    /// Checks the call, and gives its outputs but for the scratch.
    fn results(&self) -> Result<Outputs, Error>;

    fn inputs(&self) -> impl AsRef<[Input<'_>]>;

    /// Launches a checked call. What it takes of the scratch must not depend on the strides of `results`, and
    /// a native kernel must not take more.
    fn queue(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error>;

    fn with_scratch(&self) -> Result<Outputs, Error> {
        let mut outputs = self.results()?;
        let anywhere = |output: &Output| TensorView::contiguous(0, output.element, &output.shape);
        let results: Vec<_> = outputs.iter().map(anywhere).collect::<Result<_, _>>()?;
        let scratch = Scratch::measure(|scratch| self.queue_any(&results, &mut Queue::measuring(scratch)))?;
        outputs.extend((scratch.shape[0] > 0).then_some(scratch));
        Ok(outputs)
    }

    fn launch(&self, operators: Option<&Operators>, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let wanted = self.with_scratch()?;
        let mut scratch = Scratch::checked(&wanted, outputs, self.inputs().as_ref())?;
        let results = &outputs[..wanted.iter().filter(|output| !output.is_scratch()).count()];
        self.queue_any(results, &mut Queue::new(operators, &mut scratch, launch))
    }

    fn queue_any(&self, results: &[TensorView], queue: &mut Queue) -> Result<(), Error> {
        if results.iter().all(TensorView::is_empty) { Ok(()) } else { self.queue(results, queue) }
    }
}

macro_rules! operators {
    ($($call:ident),+) => {$(
        impl crate::Operator for $call<'_> {
            fn outputs(&self) -> Result<Outputs, Error> {
                self.with_scratch()
            }

            fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
                self.launch(None, outputs, launch)
            }

            fn launches_on(&self, on: &Operators, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
                self.launch(Some(on), outputs, launch)
            }
        }
    )+};
}

operators!(ScaledMmNvfp4, ScaledMmMxfp8, GemvAwqW4a16, MmInt8, Int8Linear, QuantizeSvdquantW4a4, ScaledMmSvdquantW4a4);

fn check_shape(name: &'static str, view: &TensorView, wanted: &[usize], meaning: &str) -> Result<(), Error> {
    ensure!(view.shape() == wanted, name, "has shape {:?}, but must be {wanted:?}, {meaning}", view.shape());
    Ok(())
}

/// An optional float for each column of the result.
fn check_per_column(name: &'static str, view: Option<TensorView>, columns: usize) -> Result<(), Error> {
    view.iter().try_for_each(|view| {
        check::element(name, view, &FLOATS, "")?;
        check_shape(name, view, &[columns], "one for each column of the result")
    })
}

/// The type that `out_dtype` asks for.
fn result_type(out_dtype: Option<Element>) -> Result<Element, Error> {
    let element = out_dtype.unwrap_or(Bf16);
    check::one_of("out_dtype", element, &FLOATS)?;
    Ok(element)
}

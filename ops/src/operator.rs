//! What all operators have in common, and how they reach a device.

use crate::{Error, StockKernel, check::ensure, tuning::shipped_results};
use arrayvec::ArrayVec;
use std::sync::{Arc, OnceLock};
use warploom_runtime::{self as runtime, Device, Element, Kernel, MAX_RANK, Stream, TensorView, Value};

/// A call of an operator, but for its outputs. Only `launches_on` needs a device.
pub trait Operator {
    /// Checks the call, and says what it writes. Only types and shapes count, so the views may have any address.
    fn outputs(&self) -> Result<Outputs, Error>;

    /// The size of the scratch among the outputs, or 0 if the call needs none.
    fn scratch_bytes(&self) -> Result<usize, Error> {
        Ok(self.outputs()?.iter().find(|output| output.is_scratch()).map_or(0, |scratch| scratch.shape[0]))
    }

    /// Checks the call, and then hands each of its launches in turn to `launch`.
    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error>;

    /// As [`Operator::launches`], which suits every GPU, but with any faster kernels that the device of `operators` has.
    fn launches_on(&self, _operators: &Operators, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        self.launches(outputs, launch)
    }
}

/// Takes a kernel and its arguments.
pub type Launcher<'a> = &'a mut dyn FnMut(StockKernel, &[Value]) -> Result<(), runtime::Error>;

/// A size or an index as an argument.
pub(crate) fn number(value: usize) -> Value<'static> {
    Value::Integer(value as i64)
}

pub type Outputs = ArrayVec<Output, 8>;

/// A tensor for the caller to allocate. It may have any strides, unless it is the scratch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub name: &'static str,
    pub element: Element,
    pub shape: ArrayVec<usize, MAX_RANK>,
}

impl Output {
    pub(crate) const SCRATCH: &str = "scratch";

    /// Scratch comes last. It is contiguous bytes from a multiple of 16, which the call needs only until it has run.
    pub fn is_scratch(&self) -> bool {
        self.name == Self::SCRATCH
    }

    pub(crate) fn new(name: &'static str, element: Element, shape: impl IntoIterator<Item = usize>) -> Self {
        Self { name, element, shape: shape.into_iter().collect() }
    }

    /// With the type and shape of `view`.
    pub(crate) fn like(name: &'static str, view: &TensorView) -> Self {
        Self::new(name, view.element(), view.shape().iter().copied())
    }
}

pub(crate) fn check_outputs(wanted: &[Output], given: &[TensorView]) -> Result<(), Error> {
    ensure!(
        given.len() == wanted.len(),
        "outputs",
        "has length {}, but this call writes {:?}",
        given.len(),
        wanted.iter().map(|output| output.name).collect::<Vec<_>>()
    );
    for (Output { name, element, shape }, view) in wanted.iter().zip(given) {
        let fits = view.element() == *element && view.shape() == &shape[..];
        ensure!(fits, name, "is {}{:?}, but must be {element}{shape:?}", view.element(), view.shape());
    }
    Ok(())
}

/// The stock operators on one device. Kernels load on first use, so keep it. It can be shared between threads.
pub struct Operators {
    device: Arc<dyn Device>,
    architecture: Option<String>,
    kernels: [OnceLock<Kernel>; StockKernel::ALL.len()],
}

impl Operators {
    pub fn new(device: &Arc<dyn Device>) -> Self {
        Self { device: device.clone(), architecture: None, kernels: [const { OnceLock::new() }; _] }
    }

    /// Uses the code of one target alone, such as `sm80` on a newer GPU.
    pub fn restrict_to(self, architecture: &str) -> Self {
        Self { architecture: Some(architecture.to_owned()), kernels: [const { OnceLock::new() }; _], ..self }
    }

    /// Whether the device's tensor cores take this float type as it is. Kernels widen one that they do not.
    pub fn multiplies(&self, element: Element) -> bool {
        let first = match element {
            // A later GPU with no target of its own runs older code.
            Element::E2m1 => return self.best_code(StockKernel::NativeScaledProduct).is_some(),
            Element::E4m3 | Element::E5m2 => 89,
            Element::Bf16 => 80,
            Element::F16 => 0,
            _ => return false,
        };
        self.capability() >= first
    }

    pub(crate) fn capability(&self) -> u32 {
        self.device.description().capability
    }

    /// Whether some variant serves these arguments on this device.
    pub(crate) fn can_launch(&self, kernel: StockKernel, arguments: &[Value]) -> bool {
        self.kernel(kernel).is_ok_and(|kernel| kernel.candidates(arguments).is_ok())
    }

    /// How well the best code that `kernel` has suits the device, if any loads. The highest is that of its own target.
    pub(crate) fn best_code(&self, kernel: StockKernel) -> Option<u32> {
        let (device, manifest) = (self.device.description(), self.kernel(kernel).ok()?.manifest());
        let targets = manifest.specializations.iter().flat_map(|own| &own.variants).map(|variant| &variant.target);
        targets
            .filter(|target| self.architecture.as_ref().is_none_or(|only| *only == target.name))
            .filter(|target| device.runs(target.capability, target.exclusive) && device.check_loads(target).is_ok())
            .map(|target| device.preference(target.capability))
            .max()
    }

    /// Checks the call and queues it on `stream`. It neither waits nor allocates device memory.
    pub fn run(&self, call: &(impl Operator + ?Sized), outputs: &[TensorView], stream: Stream) -> Result<(), Error> {
        call.launches_on(self, outputs, &mut |kernel, arguments| self.kernel(kernel)?.launch(arguments, stream))
    }

    /// With [`Operator::launches`], this lets a caller list, time or force the variants that can serve a call.
    pub fn kernel(&self, kernel: StockKernel) -> Result<&Kernel, runtime::Error> {
        let slot = &self.kernels[kernel as usize];
        if let Some(ready) = slot.get() {
            return Ok(ready);
        }
        let fresh = crate::bundle().kernel(kernel.name(), &self.device)?.with_shipped_results(shipped_results());
        Ok(slot.get_or_init(|| match &self.architecture {
            Some(architecture) => fresh.restrict_to(architecture),
            None => fresh,
        }))
    }
}

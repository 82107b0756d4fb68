//! Memory that the launches of one call share. The caller allocates it, as the last of the outputs.

use crate::check::{self, Input, ensure, refusal};
use crate::{Error, Output};
use warploom_runtime::{Element, TensorView};

/// Keeps every part on a cache line of its own.
const PART_ALIGNMENT: usize = 128;
const ADDRESS_ALIGNMENT: u64 = 16;

/// Hands out one part after another. An operator takes the same parts twice: to measure them, and to launch.
#[derive(Clone)]
pub(crate) struct Scratch {
    address: u64,
    bytes: usize,
}

impl Scratch {
    /// The output that holds all the parts that `take_all` takes.
    pub fn measure<T>(take_all: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<Output, Error> {
        let mut scratch = Self { address: 0, bytes: 0 };
        take_all(&mut scratch)?;
        Ok(Output::new(Output::SCRATCH, Element::U8, [scratch.bytes]))
    }

    /// The scratch among `outputs`, once they have passed [`check::outputs_apart`]. Without one, nothing may be taken.
    pub fn checked(wanted: &[Output], outputs: &[TensorView], inputs: &[Input]) -> Result<Self, Error> {
        check::outputs_apart(wanted, outputs, inputs)?;
        match wanted.iter().position(Output::is_scratch) {
            Some(at) => Self::within(Output::SCRATCH, &outputs[at]),
            None => Ok(Self { address: 0, bytes: 0 }),
        }
    }

    /// Parts of the bytes that the argument `name` holds.
    pub fn within(name: &'static str, view: &TensorView) -> Result<Self, Error> {
        let is_plain = view.is_empty() || view.strides() == [1] && view.address().is_multiple_of(ADDRESS_ALIGNMENT);
        ensure!(is_plain, name, "is {view:?}, but must be contiguous from a multiple of {ADDRESS_ALIGNMENT} bytes");
        Ok(Self { address: view.address(), bytes: 0 })
    }

    /// Moves past all that a clone has taken.
    pub fn reach(&mut self, clone: &Self) {
        self.bytes = self.bytes.max(clone.bytes);
    }

    /// A contiguous tensor, which holds anything until a launch writes it.
    pub fn take(&mut self, element: Element, shape: &[usize]) -> Result<TensorView<'static>, Error> {
        let too_large = || refusal!(Output::SCRATCH, "would hold {element}{shape:?}, which is beyond any memory");
        let bytes = element.tensor_bytes(shape).ok_or_else(too_large)?;
        let part = TensorView::contiguous(self.address + self.bytes as u64, element, shape)?;
        self.bytes += bytes.next_multiple_of(PART_ALIGNMENT);
        Ok(part)
    }
}

//! Memory that the launches of one call share. The caller allocates it, as the last of the outputs.

use crate::check::{ensure, refusal};
use crate::operator::check_outputs;
use crate::parts::check_apart;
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

    /// The last of `outputs`, which `check_outputs` has passed. No one launch sees all of it and all of `inputs`, so
    /// overlap is refused here.
    pub fn of<'a>(outputs: &[TensorView], inputs: impl IntoIterator<Item = TensorView<'a>>) -> Result<Self, Error> {
        let (view, results) = outputs.split_last().expect("scratch is an output");
        let scratch = Self::within(Output::SCRATCH, view)?;
        let shares = results.iter().any(|result| view.may_overlap(result))
            || inputs.into_iter().any(|input| view.may_overlap(&input));
        ensure!(!shares, Output::SCRATCH, "shares memory with another argument; give it memory of its own");
        Ok(scratch)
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

/// A tensor that a call may read, under its name.
pub(crate) type Input<'a> = (&'static str, Option<TensorView<'a>>);

/// The scratch of a call. No one launch sees all that the call reads and all that it writes, so overlap is refused here.
pub(crate) fn checked_scratch(wanted: &[Output], outputs: &[TensorView], inputs: &[Input]) -> Result<Scratch, Error> {
    check_outputs(wanted, outputs)?;
    let written: Vec<_> = wanted.iter().map(|output| output.name).zip(outputs.iter().copied()).collect();
    check_apart(&written, inputs)?;
    Scratch::of(outputs, [])
}

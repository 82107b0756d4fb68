//! Checks where the tensors of a call lie.

use crate::{CallError, TensorView, Value};
use warploom_types::{Param, Signature};

/// Checks each tensor by itself.
pub(super) fn check_layouts(signature: &Signature, arguments: &[Value]) -> Result<(), CallError> {
    for (param, view) in tensors(signature, arguments).filter(|(_, view)| !view.is_empty()) {
        let (address, bytes) = (view.address(), view.element().bytes());
        if address == 0 || !address.is_multiple_of(bytes as u64) {
            return Err(CallError::Address { name: param.name.clone(), address, bytes });
        }
        if param.is_written() && view.may_repeat_an_element() {
            return Err(CallError::SelfOverlap(param.name.clone()));
        }
    }
    Ok(())
}

/// Checks each written tensor against all others.
pub(super) fn check_overlaps(signature: &Signature, arguments: &[Value]) -> Result<(), CallError> {
    for (index, (written, view)) in
        tensors(signature, arguments).enumerate().filter(|(_, (param, _))| param.is_written())
    {
        for (other_index, (other, other_view)) in tensors(signature, arguments).enumerate() {
            let is_new_pair = other_index > index || !other.is_written();
            if is_new_pair && view.may_overlap(other_view) {
                return Err(CallError::Overlap { written: written.name.clone(), other: other.name.clone() });
            }
        }
    }
    Ok(())
}

fn tensors<'a>(
    signature: &'a Signature,
    arguments: &'a [Value],
) -> impl Iterator<Item = (&'a Param, &'a TensorView<'a>)> {
    signature.params.iter().zip(arguments).filter_map(|(param, argument)| Some((param, argument.view()?)))
}

//! Turns the arguments of a call into the parameters of a PTX entry.

use super::{Kernel, Selection, block_shape, memory};
use crate::{
    Device, DeviceError, Error, TensorView, Value,
    bundle::MAX_TENSOR_MAP_RANK,
    device::{Launch, Parameter, TensorMap, TensorMapRequest},
    manifest::Argument,
};
use warploom_types::{BindError, Element, ParamId};

const L2_PROMOTION_BYTES: u32 = 128;

/// A launch, and what it was made from beyond its selection.
pub(super) struct Filled {
    /// `None` for an empty grid.
    pub launch: Option<Launch>,
    /// The [`variable_part`] of each argument.
    variable_parts: Vec<u64>,
    /// Each parameter that follows from one of those, and its argument. Most are sizes and strides, which do not.
    variable_parameters: Vec<(usize, usize)>,
}

/// What can differ between two calls that share a selection.
fn variable_part(argument: &Value) -> u64 {
    match argument {
        Value::Tensor(view) => view.address(),
        Value::Float(number) => number.to_bits().into(),
        _ => 0,
    }
}

impl Kernel {
    /// Checks where the tensors lie, and makes the launch. `earlier` is one of the same selection, to start from.
    pub(super) fn fill(
        &self,
        selection: &Selection,
        arguments: &[Value],
        earlier: Option<Filled>,
    ) -> Result<Filled, Error> {
        let parts = || arguments.iter().map(variable_part);
        let (signature, variant) = self.entries(selection.variant);
        if earlier.as_ref().is_none_or(|earlier| !parts().eq(earlier.variable_parts.iter().copied())) {
            memory::check_overlaps(signature, arguments).map_err(|cause| self.refuse(cause))?;
        }
        let parameter = |argument| self.parameter(selection, arguments, argument);
        let Some(mut filled) = earlier else {
            let launch = selection.grid.map(|(function, blocks)| {
                let parameters = variant.arguments.iter().map(parameter).collect::<Result<_, _>>()?;
                let (block, starts_early) = (block_shape(variant), variant.grid.starts_early);
                Ok::<_, Error>(Launch { function, blocks, block, parameters, starts_early })
            });
            let sources = variant.arguments.iter().enumerate().filter_map(|(at, argument)| match *argument {
                Argument::Address(id) | Argument::Scalar(id) | Argument::TensorMap { tensor: id, .. } => {
                    Some((at, id.0 as usize))
                }
                _ => None,
            });
            let (variable_parts, variable_parameters) = (parts().collect(), sources.collect());
            return Ok(Filled { launch: launch.transpose()?, variable_parts, variable_parameters });
        };
        if let Some(launch) = &mut filled.launch {
            for &(at, source) in &filled.variable_parameters {
                if variable_part(&arguments[source]) != filled.variable_parts[source] {
                    launch.parameters[at] = parameter(&variant.arguments[at])?;
                }
            }
        }
        filled.variable_parts.iter_mut().zip(parts()).for_each(|(kept, part)| *kept = part);
        Ok(filled)
    }

    fn parameter(&self, selection: &Selection, arguments: &[Value], argument: &Argument) -> Result<Parameter, Error> {
        let signature = self.signature(selection.variant.specialization);
        let view = |tensor: ParamId| arguments[tensor.0 as usize].view();
        let aligned = |tensor: ParamId| view(tensor).filter(|view| view.is_aligned());
        Ok(match *argument {
            Argument::Address(tensor) => Parameter::Bits64(view(tensor).map_or(0, TensorView::address)),
            Argument::Stride { tensor, axis } => {
                Parameter::Bits64(view(tensor).map_or(0, |view| view.strides()[axis as usize] as u64))
            }
            Argument::Size(ref size) => match selection.bindings.evaluate(size).map(i32::try_from) {
                Some(Ok(value)) => Parameter::Bits32(value as u32),
                _ => return Err(self.refuse(BindError::Overflow(size.show(signature)).into())),
            },
            Argument::Scalar(id) => match (arguments[id.0 as usize], signature.param(id).element) {
                // Calls that differ in floats alone share a selection, so its bindings may hold another's.
                (Value::Float(number), _) => Parameter::Bits32(number.to_bits()),
                (_, Element::I64) => Parameter::Bits64(selection.bindings.scalar(id).0),
                _ => Parameter::Bits32(selection.bindings.scalar(id).0 as u32),
            },
            Argument::Present(tensor) => Parameter::Bits32(view(tensor).is_some().into()),
            Argument::Aligned(tensor) => Parameter::Bits32(aligned(tensor).is_some().into()),
            Argument::TensorMap { tensor, ref tile, swizzle_bytes } => Parameter::TensorMap(match aligned(tensor) {
                Some(view) => tensor_map(&*self.device, view, tile, swizzle_bytes)?,
                None => TensorMap([0; 128]),
            }),
        })
    }
}

fn tensor_map(
    device: &dyn Device,
    view: &TensorView,
    tile: &[u32],
    swizzle_bytes: u32,
) -> Result<TensorMap, DeviceError> {
    let (rank, width) = (tile.len(), view.element().bytes() as u64);
    let (mut sizes, mut byte_strides) = ([0; MAX_TENSOR_MAP_RANK], [0; MAX_TENSOR_MAP_RANK]);
    let mut reversed_tile = [0; MAX_TENSOR_MAP_RANK];
    for (axis, (size, stride)) in view.axes().rev().enumerate() {
        sizes[axis] = size as u64;
        // Any legal stride serves an axis of size 1, and the length of an aligned row is one. The driver asks only for
        // multiples of 16 under 2⁴⁰, so strides of 0 and strides in any order pass.
        byte_strides[axis] = width * if size == 1 { sizes[0] } else { stride as u64 };
        reversed_tile[axis] = tile[rank - 1 - axis];
    }
    device.encode_tensor_map(&TensorMapRequest {
        element_bytes: width as u32,
        address: view.address(),
        sizes: &sizes[..rank],
        byte_strides: &byte_strides[1..rank],
        tile: &reversed_tile[..rank],
        swizzle_bytes,
        l2_promotion_bytes: L2_PROMOTION_BYTES,
    })
}

//! Checks that a kernel's manifest refers only to things that exist, so that launching can index without care.

use crate::manifest::{Argument, Kernel, Specialization, Variant};
use warploom_types::{ParamId, ParamKind, Signature, SizeExpr};

pub(crate) const MAX_TENSOR_MAP_RANK: usize = 5;

pub(super) fn kernel(kernel: &Kernel) -> Result<(), String> {
    let first = &kernel.specializations.first().ok_or("there is no specialisation")?.signature;
    for Specialization { choices, signature, variants } in &kernel.specializations {
        if !names(signature).eq(names(first)) || !signature_is_sound(signature) {
            return Err(format!("the signature for {choices:?} is inconsistent"));
        }
        if let Some(variant) = variants.iter().find(|variant| !variant_is_sound(variant, signature)) {
            return Err(format!("the variant in module `{}` does not fit its signature", variant.module));
        }
    }
    Ok(())
}

fn names(signature: &Signature) -> impl Iterator<Item = &String> {
    signature.params.iter().map(|param| &param.name)
}

fn signature_is_sound(signature: &Signature) -> bool {
    let axes = (0..signature.params.len() as u32).flat_map(|id| shape(signature, ParamId(id)).unwrap_or_default());
    let conditions = signature.requirements.iter().map(|requirement| &requirement.condition);
    axes.chain(conditions).all(|expression| expression_is_sound(expression, signature))
}

fn variant_is_sound(variant: &Variant, signature: &Signature) -> bool {
    variant.grid.cluster > 0
        && variant.grid.extents.iter().chain([&variant.cycles]).all(|extent| expression_is_sound(extent, signature))
        && variant.aligned.iter().all(|&tensor| shape(signature, tensor).is_some())
        && variant.arguments.iter().all(|argument| argument_is_sound(argument, signature))
}

fn argument_is_sound(argument: &Argument, signature: &Signature) -> bool {
    let rank = |tensor: &ParamId| shape(signature, *tensor).map(<[_]>::len);
    match argument {
        Argument::Address(tensor) | Argument::Present(tensor) | Argument::Aligned(tensor) => rank(tensor).is_some(),
        Argument::Stride { tensor, axis } => rank(tensor) > Some(*axis as usize),
        Argument::Size(expression) => expression_is_sound(expression, signature),
        Argument::Scalar(id) => is_scalar(signature, *id),
        Argument::TensorMap { tensor, tile, .. } => {
            rank(tensor) == Some(tile.len()) && tile.len() <= MAX_TENSOR_MAP_RANK
        }
    }
}

fn expression_is_sound(expression: &SizeExpr, signature: &Signature) -> bool {
    expression.leaves().into_iter().all(|leaf| match leaf {
        SizeExpr::Size(id) => (id.0 as usize) < signature.sizes.len(),
        SizeExpr::Scalar(id) => is_scalar(signature, *id),
        _ => true,
    })
}

fn is_scalar(signature: &Signature, id: ParamId) -> bool {
    (id.0 as usize) < signature.params.len() && shape(signature, id).is_none()
}

fn shape(signature: &Signature, id: ParamId) -> Option<&[SizeExpr]> {
    match &signature.params.get(id.0 as usize)?.kind {
        ParamKind::Tensor { shape, .. } => Some(shape),
        ParamKind::Scalar { .. } => None,
    }
}

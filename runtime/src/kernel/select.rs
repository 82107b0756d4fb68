//! Ranks the variants that can serve a call.

use super::{Kernel, VariantId, accept};
use crate::{
    CallError, Error, Value,
    device::Description,
    manifest::{Grid, Specialization, Variant, start_cycles},
};
use std::cmp::Reverse;
use warploom_types::Bindings;

const MAX_INSTANCES: i64 = i32::MAX as i64;

/// A variant that can serve a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub id: VariantId,
    /// The size of its grid.
    pub instances: u32,
    /// How long the busiest SM should take.
    pub estimated_cycles: i64,
}

impl Kernel {
    /// As [`Kernel::estimate`], with the winner of a tuning first.
    pub(super) fn prefer(&self, arguments: &[Value]) -> Result<(Vec<Candidate>, Bindings), Error> {
        let (mut candidates, bindings) = self.estimate(arguments)?;
        self.tuned.promote(self, &mut candidates, &bindings, arguments);
        // The winner may be of another specialisation.
        let bindings = self.rank(arguments, Some(candidates[0].id))?.1;
        Ok((candidates, bindings))
    }

    /// The first specialisation that accepts the call, whether or not it has a variant.
    pub fn specialization(&self, arguments: &[Value]) -> Result<&Specialization, Error> {
        let specializations = &self.manifest().specializations;
        let accepted = accept::accepting(specializations, arguments).map_err(|cause| self.refuse(cause))?;
        Ok(&specializations[accepted[0].0])
    }

    /// All the candidates, as [`Kernel::rank`] gives them.
    pub(crate) fn estimate(&self, arguments: &[Value]) -> Result<(Vec<Candidate>, Bindings), Error> {
        self.rank(arguments, None)
    }

    /// The candidates, best first by their estimates, and the bindings of the first.
    pub(super) fn rank(
        &self,
        arguments: &[Value],
        only: Option<VariantId>,
    ) -> Result<(Vec<Candidate>, Bindings), Error> {
        let specializations = &self.manifest().specializations;
        let accepted = accept::accepting(specializations, arguments).map_err(|cause| self.refuse(cause))?;
        let (mut ranked, mut reasons) = (Vec::new(), Vec::new());
        for &(specialization, ref bindings) in &accepted {
            let ids = (0..specializations[specialization].variants.len())
                .map(|variant| VariantId { specialization, variant });
            for id in ids.filter(|&id| only.is_none_or(|only| only == id)) {
                match self.consider(id, bindings, arguments) {
                    Ok(candidate) => ranked.push((candidate, bindings)),
                    Err(reason) if !reasons.contains(&reason) => reasons.push(reason),
                    Err(_) => {}
                }
            }
        }
        ranked.sort_by_key(|(candidate, _)| {
            let preference = self.device.description().preference(self.entries(candidate.id).1.target.capability);
            (Reverse(preference), candidate.estimated_cycles)
        });
        match ranked.first() {
            Some(&(_, bindings)) => Ok((ranked.iter().map(|&(candidate, _)| candidate).collect(), bindings.clone())),
            None if reasons.is_empty() => Err(self.no_variant(vec![match only {
                Some(id) => format!("{id:?} is not a variant of a specialisation that accepts these arguments"),
                None => "none was built for these types and choices".to_owned(),
            }])),
            None => Err(self.no_variant(reasons)),
        }
    }

    pub(super) fn no_variant(&self, reasons: Vec<String>) -> Error {
        let Description { name, capability, .. } = self.device.description();
        self.refuse(CallError::NoVariant { device: format!("{name} (sm{capability})"), reasons })
    }

    /// The error is the reason to pass the variant over.
    fn consider(&self, id: VariantId, bindings: &Bindings, arguments: &[Value]) -> Result<Candidate, String> {
        let (signature, variant) = self.entries(id);
        let (device, target) = (self.device.description(), &variant.target.name);
        if let Some(wanted) = self.architecture.as_ref().filter(|&wanted| wanted != target) {
            return Err(format!("{target} code is ruled out, as {wanted} was asked for"));
        }
        check_device(variant, device)?;
        let instances = count_instances(&variant.grid, bindings)
            .ok_or_else(|| format!("the grid has over {MAX_INSTANCES} instances; split the call"))?;
        let is_unaligned = |tensor: u32| arguments[tensor as usize].view().is_some_and(|view| !view.is_aligned());
        if let Some(&tensor) = variant.aligned.iter().find(|tensor| instances > 0 && is_unaligned(tensor.0)) {
            return Err(format!(
                "{target} code needs `{}` to be aligned: not empty, a last stride of 1, and an address, rows and other \
                 strides that are multiples of 16 bytes",
                signature.param(tensor).name
            ));
        }
        let on_busiest_sm = instances.div_ceil(device.sm_count.max(1)).max(variant.grid.blocks_per_sm);
        let cycles = bindings.evaluate(&variant.cycles).unwrap_or(i64::MAX);
        let start = start_cycles(variant.grid.cluster > 1, variant.grid.persistent);
        Ok(Candidate {
            id,
            instances,
            estimated_cycles: cycles.saturating_mul(on_busiest_sm.into()).saturating_add(start),
        })
    }
}

fn check_device(variant: &Variant, device: &Description) -> Result<(), String> {
    device.check_loads(&variant.target)?;
    if device.shared_bytes_per_block < variant.shared_bytes {
        let (name, needed, limit) = (&variant.target.name, variant.shared_bytes, device.shared_bytes_per_block);
        Err(format!("{name} code needs {needed} bytes of shared memory, and a block can have {limit}"))
    } else {
        Ok(())
    }
}

/// `None` if there are too many.
fn count_instances(grid: &Grid, bindings: &Bindings) -> Option<u32> {
    let extents = grid.extents.iter().map(|extent| bindings.evaluate(extent).unwrap_or(i64::MAX).max(0));
    let instances = extents.fold(1, i64::saturating_mul);
    (instances <= MAX_INSTANCES).then_some(instances as u32)
}

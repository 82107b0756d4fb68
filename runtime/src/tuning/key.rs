//! What a result was measured for.

use super::digest;
use crate::{Candidate, Kernel, Value, VariantId};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};
use warploom_types::{Bindings, Element, Param, ParamId, ParamKind, Presence, Signature};

/// Sizes up to `2 ^ BUCKET_BITS` have a bucket each, and larger ones round up to so many leading bits.
const BUCKET_BITS: u32 = 4;

/// All that tuning tells calls apart by. It names no PTX, so results outlive a change to the compiler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub kernel: String,
    /// Those of the first specialisation that serves the call.
    pub choices: BTreeMap<String, String>,
    /// The symbolic sizes, and the integer and bool scalars that are not static.
    pub sizes: BTreeMap<String, i64>,
    /// The optional tensors that are passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaligned: Vec<String>,
    /// The newest target that serves the call.
    pub target: String,
    /// A digest of the parameters' names, types and shapes.
    pub signature: String,
}

impl Key {
    /// Takes what [`Kernel::estimate`] gives.
    pub(super) fn new(kernel: &Kernel, candidates: &[Candidate], bindings: &Bindings, arguments: &[Value]) -> Self {
        let (signature, variant) = kernel.entries(candidates[0].id);
        let first = candidates.iter().map(|candidate| candidate.id.specialization).fold(usize::MAX, usize::min);
        let first = &kernel.manifest().specializations[first];
        let mut key = Self {
            kernel: kernel.manifest().name.clone(),
            choices: first.choices.clone(),
            sizes: signature.sizes.iter().cloned().zip(bindings.sizes().iter().copied()).collect(),
            given: Vec::new(),
            unaligned: Vec::new(),
            target: variant.target.name.clone(),
            signature: digest(
                first.signature.params.iter().map(|param| spell(param, &first.signature)).collect::<String>(),
            ),
        };
        for (index, (Param { name, element, kind }, argument)) in signature.params.iter().zip(arguments).enumerate() {
            match (kind, argument.view()) {
                (ParamKind::Scalar { fixed: None, .. }, _) if *element != Element::F32 => {
                    key.sizes.insert(name.clone(), element.decode_integer(bindings.scalar(ParamId(index as u32))));
                }
                (ParamKind::Tensor { presence, .. }, Some(view)) => {
                    key.given.extend((*presence == Presence::Optional).then(|| name.clone()));
                    key.unaligned.extend((!view.is_aligned()).then(|| name.clone()));
                }
                _ => {}
            }
        }
        key
    }

    /// The sizes and the scalars by id, as [`SizeExpr::evaluate`](warploom_types::SizeExpr::evaluate) takes them.
    pub fn values(&self, signature: &Signature) -> (Vec<i64>, Vec<i64>) {
        let value = |name: &String| self.sizes.get(name).copied().unwrap_or(0);
        let scalar = |param: &Param| match param.kind {
            ParamKind::Scalar { fixed: Some(bits), .. } => param.element.decode_integer(bits),
            _ => value(&param.name),
        };
        (signature.sizes.iter().map(value).collect(), signature.params.iter().map(scalar).collect())
    }

    /// Where the choices of a variant's specialisation differ from the key's.
    pub(super) fn other_choices(&self, kernel: &Kernel, id: VariantId) -> BTreeMap<String, String> {
        let mut choices = kernel.manifest().specializations[id.specialization].choices.clone();
        choices.retain(|name, choice| self.choices.get(name) != Some(choice));
        choices
    }

    /// How far apart the sizes are, if that is the only difference and each pair shares a bucket.
    pub(super) fn distance(&self, other: &Self) -> Option<f64> {
        let pairs = || self.sizes.values().copied().zip(other.sizes.values().copied());
        let is_alike = self.kind() == other.kind()
            && self.sizes.keys().eq(other.sizes.keys())
            && pairs().all(|(own, other)| own.signum() == other.signum() && share_a_bucket(own, other));
        is_alike.then(|| pairs().map(|(own, other)| own.abs_diff(other) as f64 / (own as f64).abs().max(1.0)).sum())
    }

    fn kind(&self) -> impl PartialEq {
        let Self { kernel, choices, sizes: _, given, unaligned, target, signature } = self;
        (kernel, choices, given, unaligned, target, signature)
    }
}

pub(super) fn share_a_bucket(left: i64, right: i64) -> bool {
    let bucket = |value: i64| {
        let size = value.unsigned_abs();
        size.next_multiple_of(1 << (u64::BITS - size.leading_zeros()).saturating_sub(BUCKET_BITS))
    };
    bucket(left) == bucket(right)
}

fn spell(Param { name, element, kind }: &Param, signature: &Signature) -> String {
    match kind {
        ParamKind::Tensor { shape, access, .. } => {
            format!("{access:?} {name}: {element}[{}],", signature.show_axes(shape))
        }
        ParamKind::Scalar { .. } => format!("{name}: {element},"),
    }
}

/// Such as `BM=128,BN=64`.
pub(super) fn show_pairs(pairs: &BTreeMap<String, impl fmt::Display>) -> String {
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kernel)?;
        let (choices, sizes) = (show_pairs(&self.choices), show_pairs(&self.sizes));
        let parts =
            [("", choices), ("", sizes), ("with ", self.given.join(",")), ("unaligned ", self.unaligned.join(","))];
        parts.iter().filter(|(_, text)| !text.is_empty()).try_for_each(|(label, text)| write!(f, " {label}{text}"))
    }
}

//! Floats to saturated bytes, a word at a time.

use super::Held;
use crate::machine::Emitter;
use warploom_dsl::ssa::Value;
use warploom_targets::{Feature, Target};
use warploom_types::Element;

/// `round(x) as to`, if the target has something better than doing one after the other.
pub fn round(m: &Emitter, target: &Target, floats: &[Value], to: Element) -> Option<Held> {
    let whole: fn(&Emitter, Value) -> Value = match to {
        Element::U8 | Element::I8 if target.has(Feature::ByteConversion) => Emitter::round_to_integer,
        Element::U8 => Emitter::round_to_subnormal,
        _ => return None,
    };
    let word = |quad: &[Value]| m.saturate_bytes(to, [0, 1, 2, 3].map(|at| whole(m, quad[at.min(quad.len() - 1)])));
    Some(floats.chunks(4).map(word).collect())
}

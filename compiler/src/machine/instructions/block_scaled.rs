//! Block-scaled `mma.sync`, and the conversions of its types.

use super::MatrixTypes;
use crate::machine::Register::{F32, I32};
use crate::machine::{Effect, Emitter};
use warploom_dsl::ssa::Value;
use warploom_targets::Scales;

const BYTES: &str = "pair0, pair1, pair2, pair3";

/// Which lanes of each quad supply an operand's scales, and from which byte of `word` on.
#[derive(Clone, Copy)]
pub struct ScaleSelector {
    pub word: Value,
    pub byte: usize,
    pub thread: usize,
}

pub struct WarpScales {
    pub format: Scales,
    /// For `a` and for `b`.
    pub selectors: [ScaleSelector; 2],
}

/// The modifiers that make a product block-scaled, on either unit.
pub(super) fn scaled_kind(types: MatrixTypes, scales: Scales) -> String {
    let kind = if types.a.bits() == 8 { "mxf8f6f4" } else { "mxf4nvf4" };
    format!("kind::{kind}.block_scale.scale_vec::{}X", types.k() / scales.block)
}

impl Emitter {
    /// One m16n8 product.
    pub fn scaled_mma(
        &self,
        types: MatrixTypes,
        a: &[Value],
        b: &[Value],
        sum: &[Value],
        scales: WarpScales,
    ) -> Vec<Value> {
        let (kind, [left, right]) = (scaled_kind(types, scales.format), scales.selectors);
        let name =
            format!("m16n8k{}.row.col.{kind}.f32.{}.{}.f32.u{}", types.k(), types.a, types.b, scales.format.element);
        let operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}";
        let selectors = format!("$14, {{{}, {}}}, $15, {{{}, {}}}", left.byte, left.thread, right.byte, right.thread);
        let text = format!("mma.sync.aligned.{name} {operands}, {selectors};");
        self.asm(text, Effect::Collective, &[a, b, sum, &[left.word, right.word]].concat(), &[F32; 4])
    }

    /// Rounds up to eight floats to e2m1, saturating, into one word.
    pub fn round_e2m1_word(&self, values: &[Value]) -> Value {
        let operand = |at: usize| at.min(values.len() - 1) + 1;
        let pair = |at: usize| {
            format!("cvt.rn.satfinite.e2m1x2.f32 pair{at}, ${}, ${}; ", operand(2 * at + 1), operand(2 * at))
        };
        let text = format!("{{ .reg .b8 {BYTES}; {}mov.b32 $0, {{{BYTES}}}; }}", (0..4).map(pair).collect::<String>());
        self.asm(text, Effect::None, values, &[I32])[0]
    }

    /// Rounds the magnitudes of up to four floats up to powers of two, saturating, into one word.
    pub fn round_up_e8m0_word(&self, values: &[Value]) -> Value {
        let magnitudes = [0, 1, 2, 3].map(|at| self.float_function("abs", values[at.min(values.len() - 1)]));
        let convert = "cvt.rp.satfinite.ue8m0x2.f32";
        let text = format!(
            "{{ .reg .b16 low, high; {convert} low, $2, $1; {convert} high, $4, $3; mov.b32 $0, {{low, high}}; }}"
        );
        self.asm(text, Effect::None, &magnitudes, &[I32])[0]
    }

    /// Eight e2m1 values as four words of f16.
    pub fn widen_e2m1_word(&self, word: Value) -> Vec<Value> {
        let pairs: String = (0..4).map(|at| format!("cvt.rn.f16x2.e2m1x2 ${at}, pair{at}; ")).collect();
        self.asm(format!("{{ .reg .b8 {BYTES}; mov.b32 {{{BYTES}}}, $4; {pairs}}}"), Effect::None, &[word], &[I32; 4])
    }
}

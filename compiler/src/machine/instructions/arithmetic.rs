//! Conversions, special functions and exchanges between lanes.

use super::type_suffix;
use crate::machine::Register::{F32, I32};
use crate::machine::{Effect, Emitter, Register};
use warploom_dsl::ssa::Value;
use warploom_types::Element;

impl Emitter {
    fn pure(&self, text: impl Into<String>, args: &[Value], result: Register) -> Value {
        self.asm(text, Effect::None, args, &[result])[0]
    }

    /// Reads a special register, such as `tid.x`.
    pub fn special(&self, name: &str) -> Value {
        self.pure(format!("mov.u32 $0, %{name};"), &[], I32)
    }

    /// An f32 instruction of one operand, such as `ex2.approx.ftz`.
    pub fn float_function(&self, name: &str, value: Value) -> Value {
        self.pure(format!("{name}.f32 $0, $1;"), &[value], F32)
    }

    /// Each nibble of `selector` picks one of the eight bytes of `low` and `high`.
    pub fn permute_bytes(&self, low: Value, high: Value, selector: u32) -> Value {
        self.pure(format!("prmt.b32 $0, $1, $2, {selector:#x};"), &[low, high], I32)
    }

    /// The same, by a selector that is known only at run time.
    pub fn pick_bytes(&self, low: Value, high: Value, selector: Value) -> Value {
        self.pure("prmt.b32 $0, $1, $2, $3;", &[low, high, selector], I32)
    }

    /// The low word of a pair that is shifted right by `bits` modulo 32.
    pub fn shift_pair(&self, low: Value, high: Value, bits: Value) -> Value {
        self.pure("shf.r.wrap.b32 $0, $1, $2, $3;", &[low, high, bits], I32)
    }

    /// `word` shifted left by one, with the top bit of `source` coming in.
    pub fn shift_in_sign(&self, word: Value, source: Value) -> Value {
        self.pure("shf.l.wrap.b32 $0, $2, $1, 1;", &[word, source], I32)
    }

    pub fn integer_to_float(&self, from: Element, value: Value) -> Value {
        self.pure(format!("cvt.rn.f32.{} $0, $1;", type_suffix(from)), &[value], F32)
    }

    /// Toward zero, saturating.
    pub fn float_to_integer(&self, to: Element, value: Value) -> Value {
        let register = if to == Element::I64 { Register::I64 } else { I32 };
        self.pure(format!("cvt.rzi.{}.f32 $0, $1;", type_suffix(to)), &[value], register)
    }

    /// To nearest even, saturating. NaN gives 0.
    pub fn round_to_integer(&self, value: Value) -> Value {
        self.pure("cvt.rni.s32.f32 $0, $1;", &[value], I32)
    }

    /// The same from 0 to 2²⁴, at the rate of a multiplication. Below that it gives at most 0, and above it more.
    pub fn round_to_subnormal(&self, value: Value) -> Value {
        self.reinterpret(self.pure("mul.rn.sat.f32 $0, $1, 0f00000001;", &[value], F32), I32)
    }

    /// Four integers as a word of `i8` or `u8`.
    pub fn saturate_bytes(&self, to: Element, values: [Value; 4]) -> Value {
        let pack = format!("cvt.pack.sat.{}.s32.b32", type_suffix(to));
        self.pure(format!("{{ .reg .b32 high; {pack} high, $4, $3, 0; {pack} $0, $2, $1, high; }}"), &values, I32)
    }

    /// Rounds two floats to f16 or bf16, into one word.
    pub fn round_pair(&self, to: Element, low: Value, high: Value) -> Value {
        self.pure(format!("cvt.rn.{to}x2.f32 $0, $2, $1;"), &[low, high], I32)
    }

    /// As `round_pair` to f16, with a conversion for each.
    pub fn round_f16_singly(&self, low: Value, high: Value) -> Value {
        let text = "{ .reg .b16 low, high; cvt.rn.f16.f32 low, $1; cvt.rn.f16.f32 high, $2; mov.b32 $0, {low, high}; }";
        self.pure(text, &[low, high], I32)
    }

    pub fn widen_f16_pair(&self, word: Value) -> Vec<Value> {
        let text = "{ .reg .b16 low, high; mov.b32 {low, high}, $2; cvt.f32.f16 $0, low; cvt.f32.f16 $1, high; }";
        self.asm(text, Effect::None, &[word], &[F32; 2])
    }

    /// `(value & mask) ^ flips`, which ptxas would make two instructions if both were constants.
    pub fn mask_and_flip(&self, value: Value, mask: u32, flips: Value) -> Value {
        self.pure(format!("lop3.b32 $0, $1, {mask:#x}, $2, 0x6a;"), &[value, flips], I32)
    }

    /// `a · b + c` in f32, rounded down and rounded up.
    pub fn fma_bounds(&self, operands: [Value; 3]) -> [Value; 2] {
        ["rm", "rp"].map(|rounding| self.pure(format!("fma.{rounding}.f32 $0, $1, $2, $3;"), &operands, F32))
    }

    /// `a · b + c` on words of two f16 or bf16.
    pub fn fma_pair(&self, element: Element, operands: [Value; 3]) -> Value {
        self.pure(format!("fma.rn.{element}x2 $0, $1, $2, $3;"), &operands, I32)
    }

    pub fn multiply_f16_pair(&self, left: Value, right: Value) -> Value {
        self.pure("mul.rn.f16x2 $0, $1, $2;", &[left, right], I32)
    }

    /// Rounds four floats to e4m3 or e5m2, saturating, into one word.
    pub fn round_fp8_quad(&self, to: Element, values: [Value; 4]) -> Value {
        let convert = format!("cvt.rn.satfinite.{to}x2.f32");
        let text = format!(
            "{{ .reg .b16 low, high; {convert} low, $2, $1; {convert} high, $4, $3; mov.b32 $0, {{low, high}}; }}"
        );
        self.pure(text, &values, I32)
    }

    /// Four e4m3 values as two words of f16.
    pub fn widen_e4m3_quad(&self, word: Value) -> Vec<Value> {
        let text = "{ .reg .b16 low, high; mov.b32 {low, high}, $2; cvt.rn.f16x2.e4m3x2 $0, low; cvt.rn.f16x2.e4m3x2 $1, high; }";
        self.asm(text, Effect::None, &[word], &[I32; 2])
    }

    /// `sum` plus the four unsigned bytes of `word`.
    pub fn add_bytes(&self, sum: Value, word: Value) -> Value {
        self.pure("dp4a.u32.u32 $0, $1, 0x01010101, $2;", &[word, sum], I32)
    }

    pub fn any_lane(&self, condition: Value) -> Value {
        if self.as_constant(condition).is_some() {
            return condition;
        }
        self.asm("vote.sync.any.pred $0, $1, -1;", Effect::Collective, &[condition], &[Register::Predicate])[0]
    }

    /// `value` as the given lane has it.
    pub fn shuffle(&self, value: Value, lane: Value) -> Value {
        self.shuffle_by("idx", value, lane)
    }

    /// `value` as the lane has it whose number differs by the bits of `mask`.
    pub fn shuffle_xor(&self, value: Value, mask: u32) -> Value {
        self.shuffle_by("bfly", value, self.int(mask))
    }

    fn shuffle_by(&self, mode: &str, value: Value, lane: Value) -> Value {
        let word = |word| self.shuffle_by(mode, self.resize(word, I32, false), lane);
        match self.register_of(value) {
            Register::Predicate => self.nonzero(word(value)),
            Register::I64 => self.join_words(word(value), word(self.shr(value, 32))),
            register => {
                let text = format!("shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;");
                self.asm(text, Effect::Collective, &[value, lane], &[register])[0]
            }
        }
    }

    pub fn join_words(&self, low: Value, high: Value) -> Value {
        self.pure("mov.b64 $0, {$1, $2};", &[low, high], Register::I64)
    }
}

//! How elements sit in registers, and conversions between their types.

use super::{Held, Tile};
use crate::machine::Register::{self, F32, I32, I64};
use crate::machine::{Binary, Compare, Emitter, Op};
use crate::plan::Type;
use itertools::Itertools;
use warploom_dsl::ssa::Value;
use warploom_targets::{Feature, Target};
use warploom_types::Element;

pub fn is_packed(element: Element) -> bool {
    element.bits() < 32 && element != Element::Bool
}

impl Tile<'_> {
    /// One value for each element. A narrow one is its bits, zero-extended.
    pub fn elements(self, m: &Emitter) -> Vec<Value> {
        unpack(m, self.ty.element, self.held, self.ty.layout().count())
    }
}

pub fn unpack(m: &Emitter, element: Element, held: &[Value], count: usize) -> Vec<Value> {
    if is_packed(element) { from_words(m, element, element.bits(), held, count) } else { held.to_vec() }
}

/// The inverse of [`unpack`].
pub fn hold(m: &Emitter, element: Element, elements: Vec<Value>) -> Held {
    if is_packed(element) { to_words(m, element.bits(), &elements) } else { elements }
}

/// The elements as they lie in memory, `bits` apart.
pub fn to_words(m: &Emitter, bits: u32, elements: &[Value]) -> Vec<Value> {
    let word = |value: Value| {
        if m.register_of(value) == F32 { m.reinterpret(value, I32) } else { m.resize(value, I32, false) }
    };
    match bits {
        64 => elements.iter().flat_map(|&value| [word(value), word(m.shr(value, 32))]).collect(),
        32 => elements.iter().map(|&value| word(value)).collect(),
        _ => elements
            .chunks(32 / bits as usize)
            .map(|parts| m.pack(&parts.iter().map(|&part| word(part)).collect::<Vec<_>>(), bits))
            .collect(),
    }
}

/// The inverse of [`to_words`].
pub fn from_words(m: &Emitter, element: Element, bits: u32, words: &[Value], count: usize) -> Vec<Value> {
    let field = |at: u32| m.field(words[(at * bits / 32) as usize], at * bits % 32, element.bits());
    match element {
        Element::I64 => words.chunks(2).map(|halves| m.join_words(halves[0], halves[1])).collect(),
        Element::Bool => (0..count as u32).map(|at| m.nonzero(field(at))).collect(),
        _ if bits == 32 => words.iter().map(|&word| m.reinterpret(word, Register::of(element))).collect(),
        _ => (0..count as u32).map(field).collect(),
    }
}

pub fn bitcast(m: &Emitter, tile: Tile, to: &Type) -> Held {
    let words = to_words(m, tile.ty.element.bits(), &tile.elements(m));
    hold(m, to.element, from_words(m, to.element, to.element.bits(), &words, to.layout().count()))
}

pub fn cast(m: &Emitter, target: &Target, tile: Tile, to: Element) -> Held {
    let (from, count) = (tile.ty.element, tile.ty.layout().count());
    if from == to {
        return tile.held.to_vec();
    }
    if matches!(from, Element::E4m3 | Element::E5m2) && to == Element::F16 {
        return fp8_to_f16(m, target, tile)[..count.div_ceil(2)].to_vec();
    }
    if matches!(from, Element::I4 | Element::U4) && matches!(to, Element::I8 | Element::U8) {
        return tile.held.iter().flat_map(|&word| nibbles_to_bytes(m, from, word)).take(count.div_ceil(4)).collect();
    }
    let has_fp4 = target.has(Feature::Fp4Conversion);
    let e2m1_to_f16 = || tile.held.iter().flat_map(|&word| m.widen_e2m1_word(word));
    if has_fp4 && (from, to) == (Element::E2m1, Element::F16) {
        return e2m1_to_f16().take(count.div_ceil(2)).collect();
    }
    if from.bits() == 4 && crate::tile::has_pairs(target, to) {
        return super::pairs::widen_nibbles(m, tile, to);
    }
    if matches!(from, Element::I8 | Element::U8) && to == Element::F16 && crate::tile::has_pairs(target, to) {
        return super::pairs::widen_bytes(m, tile);
    }
    let wide: Vec<Value> = match from {
        Element::E2m1 if has_fp4 => e2m1_to_f16().flat_map(|word| m.widen_f16_pair(word)).collect(),
        Element::F32 => tile.held.to_vec(),
        Element::F16 => tile.held.iter().flat_map(|&word| m.widen_f16_pair(word)).collect(),
        Element::E4m3 | Element::E5m2 => {
            fp8_to_f16(m, target, tile).into_iter().flat_map(|word| m.widen_f16_pair(word)).collect()
        }
        _ => tile.elements(m).into_iter().map(|bits| widen(m, from, bits)).collect(),
    };
    let wide = wide[..count].iter().copied();
    if from.is_integer() && from.bits() <= 32 && matches!(to, Element::I4 | Element::U4) && count.is_multiple_of(8) {
        // A funnel shift takes the low bits of each, and needs no mask.
        let shift_in = |word, value| m.or(m.shr(word, 4), m.shl(value, 28));
        return wide.chunks(8).into_iter().map(|eight| eight.fold(m.int(0), shift_in)).collect();
    }
    if !to.is_float() {
        return hold(m, to, wide.map(|value| to_integer(m, from, to, value)).collect());
    }
    let source = if matches!(from, Element::U32 | Element::I64) { from } else { Element::I32 };
    let floats: Vec<Value> =
        wide.map(|value| if from.is_float() { value } else { m.integer_to_float(source, value) }).collect();
    let padded = |part: &[Value], at: usize| part[at.min(part.len() - 1)];
    match to {
        Element::F32 => floats,
        Element::F16 | Element::Bf16 => {
            floats.chunks(2).map(|pair| round_pair(m, target, to, [pair[0], padded(pair, 1)])).collect()
        }
        Element::E4m3 | Element::E5m2 if target.has(Feature::Fp8Conversion) => {
            floats.chunks(4).map(|quad| m.round_fp8_quad(to, [0, 1, 2, 3].map(|at| padded(quad, at)))).collect()
        }
        Element::E2m1 if has_fp4 => floats.chunks(8).map(|eight| m.round_e2m1_word(eight)).collect(),
        Element::E2m1 => floats.chunks(8).map(|eight| round_to_e2m1(m, eight)).collect(),
        Element::E8m0 if has_fp4 => floats.chunks(4).map(|quad| m.round_up_e8m0_word(quad)).collect(),
        Element::E8m0 => hold(m, to, floats.into_iter().map(|value| round_up_to_power(m, value)).collect()),
        _ => hold(m, to, floats.into_iter().map(|value| round_to_fp8(m, to, value)).collect()),
    }
}

/// One element as an f32, or as an integer of a whole register.
fn widen(m: &Emitter, from: Element, bits: Value) -> Value {
    let float = |bits| m.reinterpret(bits, F32);
    match from {
        Element::Bool => m.resize(bits, I32, false),
        Element::I4 | Element::I8 => m.binary(Binary::Shr, m.shl(bits, 32 - from.bits()), 32 - from.bits()),
        Element::Bf16 => float(m.shl(bits, 16)),
        // The magnitude lands in the lowest binades, subnormals included, and is scaled up from there.
        Element::E2m1 => m.mul(float(m.or(m.shl(m.and(bits, 7), 22), m.shl(m.and(bits, 8), 28))), 2f32.powi(126)),
        Element::E8m0 => {
            let is_extreme = m.or(m.equal(bits, 0), m.equal(bits, 0xff));
            float(m.or(m.shl(bits, 23), m.select(is_extreme, m.int(1 << 22), 0)))
        }
        _ => bits,
    }
}

fn to_integer(m: &Emitter, from: Element, to: Element, value: Value) -> Value {
    if to == Element::Bool {
        return m.nonzero(value);
    }
    let whole = match (from.is_float(), to) {
        (false, _) => m.resize(value, Register::of(to), from.is_signed_integer()),
        (true, Element::I32 | Element::U32) => m.float_to_integer(to, value),
        (true, Element::I64) => m.select(m.equal(value, value), m.float_to_integer(to, value), m.constant(I64, 0)),
        (true, _) => {
            let least = if to.is_signed_integer() { -1 << (to.bits() - 1) } else { 0i32 };
            let raised = m.binary(Binary::Max, m.float_to_integer(Element::I32, value), least as u32);
            m.binary(Binary::Min, raised, (least + (1 << to.bits()) - 1) as u32)
        }
    };
    if is_packed(to) { m.field(whole, 0, to.bits()) } else { whole }
}

/// Two floats as a word of f16 or bf16, to nearest even.
fn round_pair(m: &Emitter, target: &Target, to: Element, [low, high]: [Value; 2]) -> Value {
    let in_high_half = |value| {
        let bits = m.reinterpret(value, I32);
        m.select(m.equal(value, value), m.add(m.add(bits, m.and(m.shr(bits, 16), 1)), 0x7fff), u32::MAX >> 1)
    };
    match to {
        _ if target.has(Feature::PairedConversion) => m.round_pair(to, low, high),
        Element::F16 => m.round_f16_singly(low, high),
        _ => m.permute_bytes(in_high_half(low), in_high_half(high), 0x7632),
    }
}

/// Eight 4-bit integers as two words of bytes.
fn nibbles_to_bytes(m: &Emitter, from: Element, word: Value) -> [Value; 2] {
    let [even, odd] = [word, m.shr(word, 4)].map(|word| {
        let codes = m.and(word, 0x0f0f_0f0f);
        // Each byte is taken to its value plus 128, where none carries into the next.
        if from == Element::I4 { m.xor(m.add(m.xor(codes, 0x0808_0808), 0x7878_7878), 0x8080_8080) } else { codes }
    });
    [0x5140, 0x7362].map(|selector| m.permute_bytes(even, odd, selector))
}

/// Words of f16, two for each word of the tile.
fn fp8_to_f16(m: &Emitter, target: &Target, tile: Tile) -> Vec<Value> {
    tile.held.iter().flat_map(|&word| widen_fp8_word(m, target, tile.ty.element, word)).collect()
}

/// Four e4m3 or e5m2 values as two words of f16.
pub fn widen_fp8_word(m: &Emitter, target: &Target, from: Element, word: Value) -> Vec<Value> {
    const SIGNS: u32 = 0x8000_8000;
    const TWO_TO_THE_8: u32 = 0x5c00_5c00;
    let in_high_bytes = |word| [0x1404, 0x3424].map(|selector| m.permute_bytes(word, m.int(0), selector));
    let from_e4m3 = |pair| {
        let magnitudes = m.and(pair, !SIGNS);
        // Only the code for NaN carries into the sign's place, and that bit then fills the exponent.
        let nans = m.and(m.add(magnitudes, 0x0100_0100), SIGNS);
        m.multiply_f16_pair(m.or(m.shr(m.or(magnitudes, nans), 1), m.and(pair, SIGNS)), m.int(TWO_TO_THE_8))
    };
    match from {
        Element::E5m2 => in_high_bytes(word).to_vec(),
        _ if target.has(Feature::Fp8Conversion) => m.widen_e4m3_quad(word),
        _ => in_high_bytes(word).map(from_e4m3).to_vec(),
    }
}

/// Up to eight floats as one word, to nearest even, saturating.
///
/// A magnitude `a` has the code min(2a, a + 2, a/2 + 4, 7), rounded. Multiply-adds, which run at twice the rate of
/// integer operations, leave each of those in the last places of an anchor.
fn round_to_e2m1(m: &Emitter, values: &[Value]) -> Value {
    const ANCHOR: f32 = (1 << 23) as f32;
    let shift_in = |word, &value| {
        // This also clears the sign of a NaN.
        let doubled = m.add(value, value);
        let line = |(slope, offset): (f32, f32)| {
            let [slope, offset] = [slope, ANCHOR + offset].map(|number| m.constant(F32, number.to_bits().into()));
            m.reinterpret(m.op(Op::Fma, &[m.float_function("abs", doubled), slope, offset], F32), I32)
        };
        let lines = [(1.0, 0.0), (0.5, 2.0), (0.25, 4.0)].map(line);
        let code = lines.into_iter().fold(m.int((ANCHOR + 7.0).to_bits()), |least, line| m.min(line, least));
        m.add(m.shl(m.shift_in_sign(word, m.reinterpret(doubled, I32)), 3), code)
    };
    let anchors = values.iter().fold(0u32, |sum, _| (sum << 4).wrapping_add(ANCHOR.to_bits()));
    m.sub(values.iter().rev().fold(m.int(0), shift_in), anchors)
}

/// To nearest even, saturating.
fn round_to_fp8(m: &Emitter, to: Element, value: Value) -> Value {
    let (mantissa_bits, bias, largest) = if to == Element::E4m3 { (3, 7, 448.0) } else { (2, 15, 57344.0f32) };
    let bits = m.reinterpret(value, I32);
    let magnitude = m.min(m.and(bits, u32::MAX >> 1), largest.to_bits());
    let dropped = 23 - mantissa_bits;
    let nudge = m.add(m.and(m.shr(magnitude, dropped), 1), (1 << (dropped - 1)) - 1);
    let normal = m.sub(m.shr(m.add(magnitude, nudge), dropped), (127 - bias) << mantissa_bits);
    // Adding a number whose last place is the smallest subnormal lets the adder do the rounding.
    let anchor = f32::from_bits((127 + 24 - bias - mantissa_bits) << 23);
    let subnormal = m.sub(m.reinterpret(m.add(m.reinterpret(magnitude, F32), anchor), I32), anchor.to_bits());
    let code = m.select(m.below(magnitude, (128 - bias) << 23), subnormal, normal);
    let signed = m.or(code, m.shl(m.shr(bits, 31), 7));
    m.select(m.equal(value, value), signed, 0x7f)
}

/// The exponent of the least power of two that is no smaller in magnitude.
fn round_up_to_power(m: &Emitter, value: Value) -> Value {
    let magnitude = m.and(m.reinterpret(value, I32), u32::MAX >> 1);
    let exponent = m.min(m.shr(m.add(magnitude, (1 << 23) - 1), 23), 254);
    let finite = m.select(m.compare(Compare::LessEqualUnsigned, magnitude, 1 << 22), m.int(0), exponent);
    m.select(m.equal(value, value), finite, 0xff)
}

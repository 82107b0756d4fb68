//! Two 16-bit floats in a word: their arithmetic, and how nibbles and bytes become them.

use super::{Held, Tile};
use crate::machine::Emitter;
use warploom_dsl::ir::{BinaryOp, Op};
use warploom_dsl::ssa::Value;
use warploom_types::Element;

/// Times this, a number stands in both halves of a word.
const BOTH_HALVES: u32 = 0x1_0001;
/// Times this, a byte has its low nibble at bit 0 and its high one at bit 16.
const NIBBLES_APART: u32 = 0x1001;

fn pair_of(m: &Emitter, element: Element, number: f64) -> Value {
    m.int(element.encode(number).0 as u32 * BOTH_HALVES)
}

/// All by `fma`, which is all that sm80 has for bf16. The first operand of a sum may be 4-bit integers.
pub fn apply(m: &Emitter, op: &Op, args: &[Tile]) -> Held {
    let element = args[1].ty.element;
    let compute = |left, at: usize| {
        let right = args[1].held[at];
        let operands = match op {
            Op::Binary(BinaryOp::Add) => [left, pair_of(m, element, 1.0), right],
            Op::Binary(BinaryOp::Sub) => [right, pair_of(m, element, -1.0), left],
            Op::Binary(BinaryOp::Mul) => [left, right, pair_of(m, element, -0.0)],
            _ => [left, right, args[2].held[at]],
        };
        m.fma_pair(element, operands)
    };
    if args[0].ty.element.is_integer() {
        return widen_integers(m, args[0], element, compute);
    }
    args[0].held.iter().enumerate().map(|(at, &left)| compute(left, at)).collect()
}

/// Each byte of a 4-bit tile as a word of `to`.
pub fn widen_nibbles(m: &Emitter, tile: Tile, to: Element) -> Held {
    if tile.ty.element.is_integer() {
        return widen_integers(m, tile, to, |undoing, _| undoing);
    }
    // The magnitude lands in the lowest binades, subnormals included, and is scaled up from there.
    let (shift, bias) = (fraction_bits(to) - 1, if to == Element::F16 { 15 } else { 127 });
    let widen = |byte| {
        let signs = m.and(m.mul(byte, NIBBLES_APART << 12), 0x8000 * BOTH_HALVES);
        let tiny = m.mask_and_flip(m.mul(byte, NIBBLES_APART << shift), (7 * BOTH_HALVES) << shift, signs);
        m.fma_pair(to, [tiny, pair_of(m, to, 2f64.powi(bias - 1)), pair_of(m, to, -0.0)])
    };
    bytes(m, tile).map(widen).collect()
}

/// A tile of i8 or u8 as words of f16. Each byte goes into the last places of 1024.
pub fn widen_bytes(m: &Emitter, tile: Tile) -> Held {
    const HIGH_BYTE_OF_1024: u32 = 0x64;
    // Flipping the sign bit of an i8 adds 128 to it.
    let (flips, anchor) = if tile.ty.element == Element::I8 { (0x8080_8080, 1152.0) } else { (0, 1024.0) };
    let [one, undoing] = [1.0, -anchor].map(|number| pair_of(m, Element::F16, number));
    let widen = |&word: &Value| {
        let raised = [0x4140, 0x4342].map(|order| m.permute_bytes(m.xor(word, flips), m.int(HIGH_BYTE_OF_1024), order));
        raised.map(|pair| m.fma_pair(Element::F16, [pair, one, undoing]))
    };
    tile.held.iter().flat_map(widen).take(tile.ty.layout().count().div_ceil(2)).collect()
}

/// Puts each integer into the last places of an anchor. `adjust` takes the word that undoes the anchor, and its number.
fn widen_integers(m: &Emitter, tile: Tile, to: Element, adjust: impl Fn(Value, usize) -> Value) -> Held {
    // Flipping the sign bit of an i4 adds 8 to it.
    let anchor = f64::from(1 << fraction_bits(to)) + if tile.ty.element == Element::I4 { 8.0 } else { 0.0 };
    let widen = |(at, byte)| {
        let raised = m.mask_and_flip(m.mul(byte, NIBBLES_APART), 0xf * BOTH_HALVES, pair_of(m, to, anchor));
        m.fma_pair(to, [raised, pair_of(m, to, 1.0), adjust(pair_of(m, to, -anchor), at)])
    };
    bytes(m, tile).enumerate().map(widen).collect()
}

fn bytes(m: &Emitter, tile: Tile) -> impl Iterator<Item = Value> {
    (0..tile.ty.layout().count().div_ceil(2)).map(move |at| m.field(tile.held[at / 4], at as u32 % 4 * 8, 8))
}

fn fraction_bits(element: Element) -> u32 {
    if element == Element::F16 { 10 } else { 7 }
}

//! Dots, whose operands are loaded, decoded or computed.

use super::writer::{Fill, Value, Writer};
use warploom_types::Element::{self, *};

/// fp8 sums keep only this many whole numbers.
pub const SHORT_LIMIT: f64 = 8191.0;

impl Writer {
    pub fn product_extents(&mut self) -> [u32; 3] {
        if self.chance(0.08) {
            return [(); 3].map(|()| self.extent(24));
        }
        let rows = self.pick(&[16, 32, 48, 64, 64, 64, 64, 128, 128, 128, 128, 128, 192, 256]);
        let columns = self.pick(if rows > 64 { &[8, 16, 16, 32, 32, 32, 64] } else { &[8, 24, 32, 32, 64, 96] });
        [rows, columns, self.pick(&[16, 32, 32, 32, 64, 64, 128])]
    }

    pub fn product(&mut self) {
        let found = self.find(|value| value.shape.len() == 2 && value.shape.iter().all(|&extent| extent <= 192));
        let [rows, columns, _] = if self.chance(0.7) { self.palette } else { self.product_extents() };
        let shape = match &found {
            Some(left) if self.chance(0.7) => [left.shape[0], columns],
            Some(right) if right.shape[1] <= 64 => [rows, right.shape[1]],
            _ => [rows, columns],
        };
        let element = self.pick(&[F32, F32, F32, I32]);
        let sums = self.chance(0.25).then(|| self.partner(&shape, element));
        let sums = sums.map(|sums| if element == F32 { sums.tame(100, F32) } else { sums });
        let result = self.dot(shape, element, sums.as_ref().map(|sums| &*sums.text), 100.0, found);
        self.define(Value { bound: result.bound.map(|bound| bound + 100.0), ..result });
    }

    /// Its bound leaves out `sums`, which stay within `sums_bound` with it or without. `wanted` is an operand if it fits.
    pub fn dot(
        &mut self,
        shape: [u32; 2],
        element: Element,
        sums: Option<&str>,
        sums_bound: f64,
        wanted: Option<Value>,
    ) -> Value {
        let [rows, columns] = shape;
        let (mut left, mut right) = (None, None);
        let depth = match wanted {
            Some(wanted) if wanted.shape[0] == rows => left.insert(wanted).shape[1],
            Some(wanted) if wanted.shape[1] == columns => right.insert(wanted).shape[0],
            _ => self.palette[2],
        };
        let is_long = sums_bound > SHORT_LIMIT;
        let types: &[[Element; 2]] = match element {
            I32 => &[[I8, I8], [I8, I8], [U8, I8], [I8, U8], [U8, U8], [I4, I4], [U4, I4]],
            _ if is_long => &[[F16, F16], [F16, F16], [Bf16, Bf16], [Bf16, Bf16], [E2m1, E2m1]],
            _ => &[[F16, F16], [F16, F16], [Bf16, Bf16], [E4m3, E4m3], [E4m3, E5m2], [E5m2, E5m2]],
        };
        let is_small = rows * columns * depth <= 16384;
        let types = if element == F32 && is_small && self.chance(0.15) { [F32; 2] } else { self.pick(types) };
        let (a, b) = (self.factor([rows, depth], types[0], left), self.factor([depth, columns], types[1], right));
        let (tail, bound) = (sums.map_or(String::new(), |sums| format!(", {sums}")), 4.0 * f64::from(depth));
        let result =
            Value { text: format!("dot({}, {}{tail})", a.text, b.text), element, shape: shape.into(), bound: None };
        let block = match types[0] {
            E2m1 => self.pick(&[16, 16, 32]),
            E4m3 | E5m2 if sums_bound < SHORT_LIMIT && self.chance(0.4) => 32,
            _ => return result.with(result.text.clone(), Some(bound)),
        };
        let (blocks, scale) =
            (if depth.is_multiple_of(block) { depth / block } else { 1 }, if block == 16 { E4m3 } else { E8m0 });
        let [a_scales, b_scales] =
            [[rows, blocks], [blocks, columns]].map(|shape| self.load(&shape, scale, Fill::Scales).text);
        // Scales read outside their tensor are all zero bits, which in e8m0 is too small to sum exactly.
        let whole = |scales: String| if scale == E8m0 { format!("max({scales}, 1 as e8m0)") } else { scales };
        let text = format!("block_dot({}, {}, {}, {}{tail})", a.text, whole(a_scales), b.text, whole(b_scales));
        result.with(text, Some(16.0 * bound))
    }

    /// A float operand has whole numbers from -2 to 2.
    fn factor(&mut self, shape: [u32; 2], element: Element, given: Option<Value>) -> Value {
        let given = given.or_else(|| self.chance(0.3).then(|| self.find(|value| value.shape == shape)).flatten());
        let fill = if element.is_float() { Fill::Small(2) } else { Fill::Bits };
        let value = match given {
            Some(value) => value,
            None if element.bits() == 4 && shape[1].is_multiple_of(2) && self.chance(0.7) => {
                let bytes = self.load(&[shape[0], shape[1] / 2], U8, Fill::Bits).text;
                let bytes = if element == E2m1 { format!("{bytes} & 0xaa") } else { bytes };
                // With that mask an e2m1 is 0 or 1, of either sign.
                return Value {
                    text: format!("bitcast<{element}>({bytes})"),
                    element,
                    shape: shape.into(),
                    bound: None,
                };
            }
            None if element.bits() == 4 || self.chance(0.12) => self.load(&shape, I8, Fill::Small(2)),
            None => self.load(&shape, element, fill),
        };
        if !element.is_float() {
            return value.cast(element);
        }
        let value = value.tame(2, element);
        if element.bits() != 16 || self.chance(0.85) {
            return value;
        }
        let scales = self.pick(&[[1, shape[1]], [shape[0], 1]]);
        value.with(format!("({} * {})", value.text, self.load(&scales, element, Fill::Small(1)).text), value.bound)
    }
}

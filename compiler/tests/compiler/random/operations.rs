//! Steps that compute a tile from others.

use super::writer::{MOST_ELEMENTS, STORED, Value, Writer};
use itertools::Itertools;
use warploom_types::Element::{self, *};

/// Small enough that the sum of any tile is exact.
const SUMMAND_LIMIT: i32 = 255;

impl Writer {
    pub fn operate(&mut self) {
        let x = self.subject();
        let result = match self.random.u8(..17) {
            0 => self.unary(x),
            1..=3 => self.binary(x),
            4 => self.select(x),
            5 => self.mask(x),
            6 => x.cast(self.pick(&[&STORED[..], &[I4, U4, E2m1]].concat())),
            7 => self.bitcast(x),
            8 | 9 => self.reduce(x),
            10 => self.scan(x),
            11 => self.reshape(x),
            12 => self.permute(x),
            13 => self.slice(x),
            14 => self.concat(x),
            15 => self.decode(x),
            _ => self.broadcast(x),
        };
        self.define(result);
    }

    fn unary(&mut self, x: Value) -> Value {
        let functions: &[&str] = match x.element {
            Bool | U4 | U8 | U32 => &["!"],
            I4 | I8 | I32 | I64 => &["!", "-", "abs"],
            _ => &["-", "abs", "floor", "ceil", "round", "sqrt", "exp2"],
        };
        match self.pick(functions) {
            // The approximation is exact on whole numbers.
            "exp2" => {
                let x = x.tame(7, F32);
                x.with(format!("exp2({})", x.text), None)
            }
            function => x.with(format!("({function}({}))", x.text), x.bound.filter(|_| function != "sqrt")),
        }
    }

    pub fn binary(&mut self, x: Value) -> Value {
        let y = self.broadcast_partner(&x.shape, x.element);
        let operators: &[&str] = match x.element {
            Bool => &["&", "|", "^", "&&", "||"],
            element if element.is_float() => &["+", "-", "*", "/", "min", "max", "fma"],
            _ => &["+", "-", "*", "/", "%", "min", "max", "&", "|", "^", "<<", ">>"],
        };
        let (operator, bounds) = (self.pick(operators), x.bound.zip(y.bound));
        let (left, right) = (&x.text, &y.text);
        match operator {
            "min" | "max" => x.with(format!("{operator}({left}, {right})"), bounds.map(|(a, b)| a.max(b))),
            "fma" => {
                let z = self.broadcast_partner(&x.shape, x.element);
                x.with(format!("fma({left}, {right}, {})", z.text), bounds.zip(z.bound).map(|((a, b), c)| a * b + c))
            }
            "/" if x.element.is_float() => x.with(format!("({left} / abs({right}))"), None),
            "*" => x.with(format!("({left} * {right})"), bounds.map(|(a, b)| a * b)),
            _ => x.with(format!("({left} {operator} {right})"), bounds.map(|(a, b)| a + b)),
        }
    }

    /// Nibbles to 16-bit floats, as 4-bit weights are.
    fn decode(&mut self, x: Value) -> Value {
        let (codes, element) = (x.cast(self.pick(&[I4, U4, E2m1])).cast(F32), self.pick(&[F16, Bf16]));
        let [scale, zero] = [(); 2].map(|()| self.broadcast_partner(&codes.shape, element));
        let text = match self.random.u8(..4) {
            0 => format!("fma({}, {}, {})", codes.text, scale.cast(F32).text, zero.cast(F32).text),
            3 => format!("fma(({} - 8.0) as {element}, {}, {})", codes.text, scale.text, zero.text),
            1 => format!("(({} - {}.0) * {})", codes.text, self.pick(&[8, 64, 300]), scale.cast(F32).text),
            _ => format!("({} * {})", codes.text, scale.cast(F32).text),
        };
        codes.with(text, None).cast(element)
    }

    pub fn comparison(&mut self) -> &'static str {
        self.pick(&["<", "<=", ">", ">=", "==", "!="])
    }

    fn select(&mut self, x: Value) -> Value {
        let x = if x.element == Bool { x.cast(I32) } else { x };
        let y = self.broadcast_partner(&x.shape, x.element);
        let test = format!("({} {} {})", x.text, self.comparison(), y.text);
        if self.chance(0.3) {
            return Value { element: Bool, ..x }.with(test, None);
        }
        let other = self.broadcast_partner(&x.shape, x.element);
        let test = if self.chance(0.4) { format!("rarely{test}") } else { test };
        x.with(format!("select({test}, {}, {})", other.text, x.text), x.bound.zip(other.bound).map(|(a, b)| a.max(b)))
    }

    /// The indices along one axis of a tile, shaped to broadcast over it.
    pub fn indices(&mut self, shape: &[u32], axis: usize) -> String {
        let dims = (axis..shape.len()).map(|own| if own == axis { shape[axis] } else { 1 }).join(", ");
        format!("{}.index().reshape[{dims}]", self.span(shape[axis]).0)
    }

    /// A test of indices, as causal and window masks are.
    pub fn index_test(&mut self, shape: &[u32]) -> String {
        let axes = [(); 2].map(|()| self.random.usize(..shape.len()));
        let (left, right) = (self.indices(shape, axes[0]), self.indices(shape, axes[1]));
        let limit = self.pick(&[0, 1, -3, 17, 40, 100, 300, i32::MAX - 20, i32::MIN + 20]);
        let (limit, comparison) = (self.scalar(limit), self.comparison());
        match self.random.u8(..5) {
            0 => format!("{left} {comparison} {limit}"),
            1 => format!("{left} {comparison} {right} + {limit}"),
            2 => format!("abs({left} - {right}) {comparison} {limit}"),
            3 => format!("{left} / 3 {comparison} {right} % 5 * {limit}"),
            _ => format!("({left} {comparison} {right} {} {left} * 2 < {limit})", self.pick(&["&&", "||"])),
        }
    }

    fn mask(&mut self, x: Value) -> Value {
        let (test, other) = (self.index_test(&x.shape), format!("(1 as {})", x.element));
        let [first, second] = if self.chance(0.7) { [&x.text, &other] } else { [&other, &x.text] };
        x.with(format!("select({test}, {first}, {second})"), x.bound.map(|bound| bound.max(1.0)))
    }

    fn bitcast(&mut self, x: Value) -> Value {
        let x = match x.element {
            Bool => x.cast(U8),
            element if element.is_float() => {
                x.with(format!("((max({} as f32, -1e30) + 0.0) as {element})", x.text), None)
            }
            _ => x,
        };
        let row_bits = x.shape[x.shape.len() - 1] * x.element.bits();
        let options = [F32, F16, Bf16, E4m3, E5m2, E8m0, E2m1, I4, U4, I8, U8, I32, U32, I64];
        let fits = |element: &Element| {
            row_bits.is_multiple_of(element.bits()) && x.elements() * x.element.bits() / element.bits() <= 16384
        };
        let element = self.pick(&options.into_iter().filter(fits).collect_vec());
        let shape = [&x.shape[..x.shape.len() - 1], &[row_bits / element.bits()]].concat();
        Value { element, shape, ..x.clone() }.with(format!("bitcast<{element}>({})", x.text), None)
    }

    /// The operand of a sum, and a value like that sum.
    fn summand(x: Value) -> (Value, Value) {
        let x = match x.element {
            F32 | F16 | Bf16 => x.clone().tame(SUMMAND_LIMIT, x.element),
            element if element.is_float() => x.tame(2, if element == E8m0 { F32 } else { element }),
            _ => x,
        };
        let element =
            if x.element.is_float() { F32 } else { Some(x.element).filter(|own| own.bits() >= 32).unwrap_or(I32) };
        let sum = Value { element, bound: x.bound.map(|bound| bound * f64::from(x.elements())), ..x.clone() };
        (x, sum)
    }

    fn reduce(&mut self, x: Value) -> Value {
        let function = self.pick(if x.element == Bool { &["sum", "any", "all"] } else { &["sum", "min", "max"] });
        let (x, mut result) = if function == "sum" { Self::summand(x) } else { (x.clone(), x) };
        let axis = self.random.usize(..x.shape.len());
        result.shape[axis] = 1;
        let text = match self.chance(0.15) {
            true => {
                result.shape.clear();
                format!("{function}({})", x.text)
            }
            false => format!("{function}({}, axis = {axis})", x.text),
        };
        let result = result.with(format!("({text} as {})", result.element), result.bound);
        if self.chance(0.6) {
            return result;
        }
        let x = x.cast(result.element);
        let operator = if x.element == Bool { "^" } else { "-" };
        x.with(format!("({} {operator} {})", x.text, result.text), x.bound.zip(result.bound).map(|(a, b)| a + b))
    }

    fn scan(&mut self, x: Value) -> Value {
        let ((x, sum), axis) = (Self::summand(x.clone()), self.random.usize(..x.shape.len()));
        sum.with(format!("(cumsum({}, axis = {axis}) as {})", x.text, sum.element), sum.bound)
    }

    fn reshape(&mut self, x: Value) -> Value {
        let (mut shape, mut left) = (Vec::new(), x.elements());
        for _ in 0..self.random.u8(..4) {
            shape.push(self.pick(&(1..=left.min(256)).filter(|&extent| left.is_multiple_of(extent)).collect_vec()));
            left /= shape[shape.len() - 1];
        }
        shape.insert(self.random.usize(..=shape.len()), left);
        Value { text: format!("{}.reshape{shape:?}", x.text), shape, ..x }
    }

    fn permute(&mut self, x: Value) -> Value {
        let mut order = (0..x.shape.len()).rev().collect_vec();
        if order.len() > 2 {
            self.random.shuffle(&mut order);
        }
        let shape = order.iter().map(|&axis| x.shape[axis]).collect();
        Value { text: format!("{}.permute({})", x.text, order.iter().join(", ")), shape, ..x }
    }

    fn slice(&mut self, x: Value) -> Value {
        let (mut shape, mut cuts) = (Vec::new(), Vec::new());
        for &extent in &x.shape {
            let (start, half) = (self.random.u32(..extent), extent.div_ceil(2));
            let range = match self.random.u8(..8) {
                0 => {
                    cuts.push(start.to_string());
                    continue;
                }
                1 | 2 => start..self.random.u32(start..extent) + 1,
                3 => 0..half,
                4 => extent - half..extent,
                _ => 0..extent,
            };
            cuts.push(format!("{range:?}"));
            shape.push(range.end - range.start);
        }
        Value { text: format!("{}[{}]", x.text, cuts.join(", ")), shape, ..x }
    }

    fn concat(&mut self, x: Value) -> Value {
        if x.elements() > 4 * MOST_ELEMENTS {
            return self.slice(x);
        }
        let (axis, mut shape) = (self.random.usize(..x.shape.len()), x.shape.clone());
        if self.chance(0.4) {
            shape[axis] = self.extent(shape[axis]);
        }
        let y = self.partner(&shape, x.element);
        shape[axis] += x.shape[axis];
        let [first, second] = if self.chance(0.5) { [&x.text, &y.text] } else { [&y.text, &x.text] };
        let bound = x.bound.zip(y.bound).map(|(a, b)| a.max(b));
        Value { text: format!("concat({first}, {second}, axis = {axis})"), shape, bound, element: x.element }
    }

    fn broadcast(&mut self, x: Value) -> Value {
        let (axis, mut narrow) = (self.random.usize(..=x.shape.len()), x.shape.clone());
        if narrow.len() >= 5 {
            return self.permute(x);
        }
        narrow.insert(axis, 1);
        let mut shape = narrow.clone();
        shape[axis] = self.extent(MOST_ELEMENTS / x.elements());
        Value { text: format!("{}.reshape{narrow:?}.broadcast{shape:?}", x.text), shape, ..x }
    }
}

//! Elementwise arithmetic: how literals adapt, types widen and shapes broadcast.

use super::shapes::{broadcast_shapes, fits};
use super::values::Val;
use super::{Checked, Elaborator};
use crate::diagnostics::error;
use crate::ir::{BinaryOp, CompareOp, Op, Type, UnaryOp, arithmetic};
use crate::ssa::Value;
use crate::syntax::ast::Operator;
use warploom_types::{Element, Literal};

/// Whether every value of `from` is one of `to`, and both are floats or both are integers.
fn widens(from: Element, to: Element) -> bool {
    if from.is_integer() && to.is_integer() {
        let (from, to) = (from.integer_range(), to.integer_range());
        return to.0 <= from.0 && from.1 <= to.1;
    }
    let lossy = to == Element::E8m0 || (from, to) == (Element::E8m0, Element::F16);
    from == to || from.is_float() && to.is_float() && from.bits() < to.bits() && !lossy
}

/// The type in which arithmetic on `element` is done.
pub fn working(element: Element) -> Element {
    match element {
        _ if element.is_float() => Element::F32,
        Element::I4 | Element::U4 | Element::I8 | Element::U8 => Element::I32,
        _ => element,
    }
}

/// The element types that an operation takes.
#[derive(Clone, Copy)]
enum Domain {
    Floats,
    Integers,
    Signed,
    Numbers,
    Bits,
}

impl Domain {
    fn check(self, element: Element) -> Checked<()> {
        let (holds, wanted) = match self {
            Self::Floats => (element.is_float(), "floats"),
            Self::Integers => (element.is_integer(), "integers"),
            Self::Signed => (element.is_float() || element.is_signed_integer(), "floats or signed integers"),
            Self::Numbers => (element != Element::Bool, "numbers"),
            Self::Bits => (!element.is_float(), "integers or bools"),
        };
        if holds {
            return Ok(());
        }
        let target = if matches!(self, Self::Floats) { "f32" } else { "i32" };
        Err(error(format!("this operation takes {wanted}, not `{element}`"))
            .help(format!("convert with `as {target}`")))
    }
}

impl<'m> Elaborator<'m> {
    /// The narrowest type that all of `values` convert to.
    pub(super) fn common_type(&self, values: &[&Val<'m>]) -> Checked<Type> {
        let (mut typed, mut literal, mut shape) = (None, Element::Bool, Vec::new());
        for value in values {
            match **value {
                Val::Float(_) => literal = Element::F32,
                Val::Int(_) if literal == Element::Bool => literal = Element::I32,
                Val::Int(_) | Val::Bool(_) => {}
                Val::Tile(tile) => {
                    let own = self.ir.element(tile);
                    shape = broadcast_shapes(&shape, self.ir.shape(tile))?;
                    typed = Some(match typed {
                        Some(other) if widens(own, other) => other,
                        Some(other) if !widens(other, own) => {
                            let both = if own.is_float() || other.is_float() { Element::F32 } else { Element::I32 };
                            return Err(error(format!("`{other}` and `{own}` do not mix"))
                                .help(format!("convert to one type, as with `as {both}`")));
                        }
                        _ => own,
                    });
                }
                _ => return Err(self.expected("a number or a tile", value)),
            }
        }
        Ok(Type { element: typed.unwrap_or(literal), shape })
    }

    /// The value in its own type: f32, i32 or bool for a literal.
    pub(super) fn tile(&mut self, value: &Val<'m>) -> Checked<Value> {
        let element = self.common_type(&[value])?.element;
        self.widen(value, element)
    }

    /// Converts to `element` where no cast is needed, and keeps the shape.
    pub(super) fn widen(&mut self, value: &Val<'m>, element: Element) -> Checked<Value> {
        let literal = match *value {
            Val::Tile(tile) if widens(self.ir.element(tile), element) => return Ok(self.ir.cast(tile, element)),
            Val::Bool(truth) if element == Element::Bool => Literal(truth.into()),
            Val::Float(number) if element.is_float() => element.encode(number),
            Val::Int(number) if element.is_float() => element.encode_integer(number),
            Val::Int(number) if element.is_integer() => element.encode_exactly(number).ok_or_else(|| {
                error(format!("{number} does not fit in `{element}`")).help("use a wider type, or wrap it with `as`")
            })?,
            _ if !value.is_number() => return Err(self.expected(&format!("`{element}` values"), value)),
            _ => {
                let help = match value {
                    _ if element == Element::Bool => "compare it, as in `x != 0`".into(),
                    Val::Float(_) => "to work in floats, convert the other side with `as f32`".into(),
                    _ => format!("convert it with `as {element}`"),
                };
                return Err(self.expected(&format!("`{element}` values"), value).help(help));
            }
        };
        Ok(self.ir.constant(element, literal))
    }

    /// Widens and broadcasts to `ty`.
    pub(super) fn coerce(&mut self, value: &Val<'m>, ty: &Type) -> Checked<Value> {
        let tile = self.widen(value, ty.element)?;
        fits(self.ir.shape(tile), &ty.shape)?;
        Ok(self.ir.broadcast(tile, &ty.shape))
    }

    pub(super) fn index_scalar(&mut self, value: &Val<'m>) -> Checked<Value> {
        self.coerce(value, &Type::scalar(Element::I32))
    }

    /// Applies `emit` to the operands in their working type, and converts the result back.
    fn apply<const N: usize>(
        &mut self,
        domain: Domain,
        operands: [&Val<'m>; N],
        emit: impl FnOnce(&mut Self, [Value; N]) -> Value,
    ) -> Checked<Val<'m>> {
        let mut ty = self.common_type(&operands)?;
        let all_literals = operands.iter().all(|operand| matches!(operand, Val::Int(_) | Val::Float(_)));
        if all_literals && matches!(domain, Domain::Floats) {
            ty.element = Element::F32;
        }
        domain.check(ty.element)?;
        let values = self.coerce_all(operands, &Type { element: working(ty.element), shape: ty.shape })?;
        let result = emit(self, values);
        Ok(match self.ir.literal(result) {
            Some(bits) if all_literals && ty.element.is_float() => Val::Float(Element::F32.decode(bits)),
            Some(bits) if all_literals => Val::Int(ty.element.decode_integer(bits)),
            _ => Val::Tile(self.ir.cast(result, ty.element)),
        })
    }

    fn coerce_all<const N: usize>(&mut self, operands: [&Val<'m>; N], ty: &Type) -> Checked<[Value; N]> {
        let mut values = [Value(0); N];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = self.coerce(operand, ty)?;
        }
        Ok(values)
    }

    pub(super) fn unary(&mut self, op: UnaryOp, operand: &Val<'m>) -> Checked<Val<'m>> {
        let domain = match (op, operand) {
            (UnaryOp::Neg, &Val::Int(number)) => return Ok(Val::Int(number.wrapping_neg())),
            (UnaryOp::Neg, &Val::Float(number)) => return Ok(Val::Float(-number)),
            (UnaryOp::Not, &Val::Bool(truth)) => return Ok(Val::Bool(!truth)),
            (UnaryOp::Neg | UnaryOp::Abs, _) => Domain::Signed,
            (UnaryOp::Not, _) => Domain::Bits,
            _ => Domain::Floats,
        };
        self.apply(domain, [operand], |own, [value]| own.ir.unary(op, value))
    }

    pub(super) fn binary(&mut self, op: BinaryOp, left: &Val<'m>, right: &Val<'m>) -> Checked<Val<'m>> {
        use BinaryOp::*;
        if matches!(op, Div | Rem) && self.known_integer(right) == Some(0) {
            return Err(error("this divides by zero"));
        }
        if let Some(folded) = fold_literals(op, left, right)? {
            return Ok(folded);
        }
        let domain = match op {
            Add | Sub | Mul | Div | Min | Max => Domain::Numbers,
            Rem | Shl | Shr => Domain::Integers,
            And | Or | Xor => Domain::Bits,
        };
        // A shift keeps the type of what is shifted, whatever that of its count.
        let right = match (left, right) {
            (&Val::Tile(value), &Val::Tile(count))
                if matches!(op, Shl | Shr) && self.ir.element(count).is_integer() =>
            {
                &Val::Tile(self.ir.cast(count, self.ir.element(value)))
            }
            _ => right,
        };
        self.apply(domain, [left, right], |own, [left, right]| own.ir.binary(op, left, right))
    }

    pub(super) fn fma(&mut self, operands: [&Val<'m>; 3]) -> Checked<Val<'m>> {
        let ty = self.common_type(&operands)?;
        let result = if ty.element.is_float() { ty } else { Type::scalar(Element::F32) };
        self.apply(Domain::Floats, operands, |own, values| own.ir.op(Op::Fma, &values, result))
    }

    pub(super) fn ceil_div(&mut self, a: &Val<'m>, b: &Val<'m>) -> Checked<Val<'m>> {
        self.apply(Domain::Integers, [a, b], |own, [a, b]| own.ir.ceil_div(a, b))
    }

    pub(super) fn operator(&mut self, operator: Operator, left: &Val<'m>, right: &Val<'m>) -> Checked<Val<'m>> {
        match (operator, left, right) {
            (Operator::Arithmetic(op @ (BinaryOp::Add | BinaryOp::Sub)), Val::Span(span), offset)
            | (Operator::Arithmetic(op @ BinaryOp::Add), offset, Val::Span(span)) => self.shift_span(span, op, offset),
            (Operator::Arithmetic(op), ..) => self.binary(op, left, right),
            (Operator::Equal, Val::Type(a), Val::Type(b)) => Ok(Val::Bool(a == b)),
            (Operator::NotEqual, Val::Type(a), Val::Type(b)) => Ok(Val::Bool(a != b)),
            (Operator::Equal, ..) => self.compare(CompareOp::Equal, left, right),
            (Operator::NotEqual, ..) => self.compare(CompareOp::NotEqual, left, right),
            (Operator::Less, ..) => self.compare(CompareOp::Less, left, right),
            (Operator::LessEqual, ..) => self.compare(CompareOp::LessEqual, left, right),
            (Operator::Greater, ..) => self.compare(CompareOp::Less, right, left),
            (Operator::GreaterEqual, ..) => self.compare(CompareOp::LessEqual, right, left),
            (Operator::And, ..) => self.logical(BinaryOp::And, left, right),
            (Operator::Or, ..) => self.logical(BinaryOp::Or, left, right),
        }
    }

    fn logical(&mut self, op: BinaryOp, left: &Val<'m>, right: &Val<'m>) -> Checked<Val<'m>> {
        self.widen(left, Element::Bool)?;
        self.widen(right, Element::Bool)?;
        let neutral = op == BinaryOp::And;
        for (own, other) in [(left, right), (right, left)] {
            match self.known_bool(own) {
                Some(truth) if truth == neutral => return Ok(other.clone()),
                Some(_) if self.common_type(&[other])?.shape.is_empty() => return Ok(own.clone()),
                _ => {}
            }
        }
        self.binary(op, left, right)
    }

    fn compare(&mut self, op: CompareOp, left: &Val<'m>, right: &Val<'m>) -> Checked<Val<'m>> {
        if let (&Val::Int(a), &Val::Int(b)) = (left, right) {
            return Ok(Val::Bool(arithmetic::holds(op, a, b)));
        }
        let ty = self.common_type(&[left, right])?;
        let mut values = self.coerce_all([left, right], &Type { element: working(ty.element), shape: ty.shape })?;
        if ty.element == Element::Bool {
            values = values.map(|value| self.ir.cast(value, Element::I32));
        }
        let result = self.ir.compare(op, values[0], values[1]);
        Ok(self.ir.truth(result).map_or(Val::Tile(result), Val::Bool))
    }

    pub(super) fn select(&mut self, condition: &Val<'m>, arms: [&Val<'m>; 2]) -> Checked<Val<'m>> {
        let mask = self.widen(condition, Element::Bool)?;
        let mut ty = self.common_type(&arms)?;
        ty.shape = broadcast_shapes(&ty.shape, self.ir.shape(mask))?;
        if let Some(truth) = self.known_bool(condition) {
            return self.coerce(arms[usize::from(!truth)], &ty).map(Val::Tile);
        }
        let [if_true, if_false] = self.coerce_all(arms, &ty)?;
        let mask = self.ir.broadcast(mask, &ty.shape);
        Ok(Val::Tile(self.ir.select(mask, if_true, if_false)))
    }

    pub(super) fn cast(&mut self, value: &Val<'m>, element: Element) -> Checked<Val<'m>> {
        let tile = match *value {
            Val::Int(number) => self.ir.constant(element, element.encode_integer(number)),
            Val::Float(number) => self.ir.constant(element, element.encode(number)),
            _ => self.tile(value)?,
        };
        Ok(Val::Tile(self.ir.cast(tile, element)))
    }
}

/// Literals are combined in i64 or f64.
fn fold_literals<'m>(op: BinaryOp, left: &Val, right: &Val) -> Checked<Option<Val<'m>>> {
    use BinaryOp::*;
    let (a, b) = match (left, right) {
        (&Val::Int(a), &Val::Int(b)) => {
            let exact = match op {
                Add => a.checked_add(b),
                Sub => a.checked_sub(b),
                Mul => a.checked_mul(b),
                Shl | Shr if !(0..63).contains(&b) => None,
                Shl => a.checked_mul(1 << b),
                _ => Some(arithmetic::binary(op, Element::I64, Literal(a as u64), Literal(b as u64)).0 as i64),
            };
            return exact.map(|number| Some(Val::Int(number))).ok_or_else(|| error("this overflows an i64"));
        }
        (&Val::Int(a), &Val::Float(b)) => (a as f64, b),
        (&Val::Float(a), &Val::Int(b)) => (a, b as f64),
        (&Val::Float(a), &Val::Float(b)) => (a, b),
        _ => return Ok(None),
    };
    Ok(Some(Val::Float(match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        _ => return Ok(None),
    })))
}

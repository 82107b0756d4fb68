//! Arithmetic on each element.

use super::numbers::{cast, hold};
use super::{Held, Tile};
use crate::machine::{self, Binary, Compare, Emitter, Register};
use crate::plan::Type;
use itertools::Itertools;
use warploom_dsl::ir::{BinaryOp, CompareOp, Op, UnaryOp};
use warploom_dsl::ssa::Value;
use warploom_targets::Target;
use warploom_types::Element;

pub fn apply(m: &Emitter, op: &Op, args: &[Tile], ty: &Type) -> Held {
    if matches!(op, Op::Binary(_) | Op::Fma) && args[1].ty.element.bits() == 16 {
        return super::pairs::apply(m, op, args);
    }
    let (element, args) = (args[0].ty.element, args.iter().map(|arg| arg.elements(m)).collect::<Vec<_>>());
    let compute = |at: usize| match op {
        Op::Unary(op) => unary(m, *op, args[0][at]),
        Op::Binary(op) => binary(m, *op, element, args[0][at], args[1][at]),
        Op::Compare(op) => compare(m, *op, element, args[0][at], args[1][at]),
        Op::Select => m.select(args[0][at], args[1][at], args[2][at]),
        _ => m.op(machine::Op::Fma, &[args[0][at], args[1][at], args[2][at]], Register::F32),
    };
    hold(m, ty.element, (0..args[0].len()).map(compute).collect())
}

/// An `fma` of f32 whose result is narrower. The odd one of the two f32 around it rounds as the exact result would.
pub fn narrowing_fma(m: &Emitter, target: &Target, args: &[Tile], to: Element) -> Held {
    let to_odd = |at: usize| {
        let [below, above] = m.fma_bounds([0, 1, 2].map(|operand| args[operand].held[at]));
        m.select(m.nonzero(m.and(m.reinterpret(below, Register::I32), 1)), below, above)
    };
    cast(m, target, Tile { held: &(0..args[0].held.len()).map(to_odd).collect_vec(), ..args[0] }, to)
}

/// If `lazy`, a warp whose factors are all 1 skips the multiplication.
pub fn rescale(m: &Emitter, args: &[Tile], ty: &Type, lazy: bool) -> Held {
    let factors: Vec<Value> = args[1].held.iter().copied().unique().collect();
    let differs = |any, &factor: &Value| m.or(any, m.compare(Compare::NotEqual, factor, 1.0));
    let pays = lazy && factors.len() * 8 <= args[0].held.len();
    let needed = if pays { m.any_lane(factors.iter().fold(m.truth(false), differs)) } else { m.truth(true) };
    m.branch(
        needed,
        |needed| if needed { apply(m, &Op::Binary(BinaryOp::Mul), args, ty) } else { args[0].held.to_vec() },
    )
}

pub fn vote(m: &Emitter, tiles: &[Tile]) -> Held {
    let own = tiles.iter().flat_map(|tile| tile.held).unique().fold(m.truth(false), |any, &element| m.or(any, element));
    vec![m.any_lane(own)]
}

fn unary(m: &Emitter, op: UnaryOp, value: Value) -> Value {
    let register = m.register_of(value);
    let negated = || m.sub(m.constant(register, 0), value);
    let function = match op {
        UnaryOp::Not => return m.not(value),
        UnaryOp::Rarely => return value,
        UnaryOp::Neg if register == Register::F32 => return m.op(machine::Op::Negate, &[value], register),
        UnaryOp::Neg => return negated(),
        UnaryOp::Abs if register != Register::F32 => return m.binary(Binary::Max, value, negated()),
        UnaryOp::Abs => "abs",
        UnaryOp::Floor => "cvt.rmi.f32",
        UnaryOp::Ceil => "cvt.rpi.f32",
        UnaryOp::Round => "cvt.rni.f32",
        UnaryOp::Sqrt => "sqrt.rn",
        UnaryOp::Exp2 => "ex2.approx.ftz",
        UnaryOp::Log2 => "lg2.approx.ftz",
        UnaryOp::Reciprocal => "rcp.approx.ftz",
        UnaryOp::Rsqrt => "rsqrt.approx.ftz",
        UnaryOp::Sin => "sin.approx.ftz",
        UnaryOp::Cos => "cos.approx.ftz",
        UnaryOp::TanhApprox => "tanh.approx",
    };
    m.float_function(function, value)
}

pub fn binary(m: &Emitter, op: BinaryOp, element: Element, left: Value, right: Value) -> Value {
    let by_sign = |signed, unsigned| if element == Element::U32 { unsigned } else { signed };
    let op = match op {
        BinaryOp::Div if element.is_integer() => return divide(m, element, left, right),
        BinaryOp::Rem => return m.sub(left, m.mul(divide(m, element, left, right), right)),
        BinaryOp::Shl => return m.shl(left, m.and(right, element.bits() - 1)),
        BinaryOp::Shr => {
            return m.binary(by_sign(Binary::Shr, Binary::ShrUnsigned), left, m.and(right, element.bits() - 1));
        }
        BinaryOp::Min | BinaryOp::And if element == Element::Bool => Binary::And,
        BinaryOp::Max | BinaryOp::Or if element == Element::Bool => Binary::Or,
        BinaryOp::Add => Binary::Add,
        BinaryOp::Sub => Binary::Sub,
        BinaryOp::Mul => Binary::Mul,
        BinaryOp::Div => Binary::Div,
        BinaryOp::Min => by_sign(Binary::Min, Binary::MinUnsigned),
        BinaryOp::Max => by_sign(Binary::Max, Binary::MaxUnsigned),
        BinaryOp::And => Binary::And,
        BinaryOp::Or => Binary::Or,
        BinaryOp::Xor => Binary::Xor,
    };
    m.binary(op, left, right)
}

/// LLVM leaves division by zero and the one overflow undefined, so neither reaches it.
fn divide(m: &Emitter, element: Element, left: Value, right: Value) -> Value {
    let [zero, one, minus_one] = [0, 1, u64::MAX].map(|bits| m.constant(m.register_of(left), bits));
    let (by_zero, signed) = (m.equal(right, zero), element.is_signed_integer());
    let negates = m.and(m.truth(signed), m.equal(right, minus_one));
    let quotient = m.binary(
        if signed { Binary::Div } else { Binary::DivUnsigned },
        left,
        m.select(m.or(by_zero, negates), one, right),
    );
    m.select(by_zero, zero, m.select(negates, m.sub(zero, left), quotient))
}

fn compare(m: &Emitter, op: CompareOp, element: Element, left: Value, right: Value) -> Value {
    let op = match (op, element == Element::U32) {
        (CompareOp::Equal, _) => Compare::Equal,
        (CompareOp::NotEqual, _) => Compare::NotEqual,
        (CompareOp::Less, false) => Compare::Less,
        (CompareOp::Less, true) => Compare::LessUnsigned,
        (CompareOp::LessEqual, false) => Compare::LessEqual,
        (CompareOp::LessEqual, true) => Compare::LessEqualUnsigned,
    };
    m.compare(op, left, right)
}

/// The value that leaves the other operand of `op` as it is.
pub fn identity(m: &Emitter, op: BinaryOp, element: Element) -> Value {
    let bits = match (op, element) {
        (BinaryOp::Min | BinaryOp::Max, Element::F32) => f32::NAN.to_bits().into(),
        (BinaryOp::Min, Element::I32 | Element::I64) => (1 << (element.bits() - 1)) - 1,
        (BinaryOp::Max, Element::I32 | Element::I64) => 1 << (element.bits() - 1),
        (BinaryOp::Min | BinaryOp::And, _) => u64::MAX,
        _ => 0,
    };
    m.constant(Register::of(element), bits)
}

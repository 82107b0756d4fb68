//! The meaning of the elementwise operations, on the bits of one element.

use super::{BinaryOp, CompareOp, UnaryOp};
use warploom_types::{Element, Literal};

#[inline]
pub fn float(bits: Literal) -> f32 {
    f32::from_bits(bits.0 as u32)
}

#[inline]
pub fn from_float(value: f32) -> Literal {
    Literal(value.to_bits().into())
}

/// The value of a bool, i32, u32 or i64.
#[inline]
fn integer(element: Element, bits: Literal) -> i64 {
    if element == Element::I32 { (bits.0 as i32).into() } else { bits.0 as i64 }
}

#[inline]
fn wrap(element: Element, value: i64) -> Literal {
    Literal(value as u64 & (u64::MAX >> (64 - element.bits())))
}

fn flush(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

#[inline]
pub fn unary(op: UnaryOp, element: Element, a: Literal) -> Literal {
    let x = float(a);
    from_float(match op {
        UnaryOp::Rarely => return a,
        UnaryOp::Not if element == Element::Bool => return Literal((a.0 == 0).into()),
        UnaryOp::Not => return wrap(element, !integer(element, a)),
        UnaryOp::Neg if element.is_integer() => return wrap(element, integer(element, a).wrapping_neg()),
        UnaryOp::Abs if element.is_integer() => return wrap(element, integer(element, a).wrapping_abs()),
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp2 => flush(flush(x).exp2()),
        UnaryOp::Log2 => flush(x).log2(),
        UnaryOp::Reciprocal => flush(flush(x).recip()),
        UnaryOp::Rsqrt => f64::from(flush(x)).sqrt().recip() as f32,
        UnaryOp::Sin => flush(x).sin(),
        UnaryOp::Cos => flush(x).cos(),
        UnaryOp::TanhApprox => flush(x).tanh(),
    })
}

#[inline]
pub fn binary(op: BinaryOp, element: Element, a: Literal, b: Literal) -> Literal {
    if element.is_float() {
        return from_float(float_binary(op, float(a), float(b)));
    }
    let (a, b) = (integer(element, a), integer(element, b));
    let count = b as u32 % element.bits();
    let result = match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div if b == 0 => 0,
        BinaryOp::Rem if b == 0 => a,
        BinaryOp::Div => a.wrapping_div(b),
        BinaryOp::Rem => a.wrapping_rem(b),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl => a << count,
        BinaryOp::Shr => a >> count,
    };
    wrap(element, result)
}

#[inline]
fn float_binary(op: BinaryOp, a: f32, b: f32) -> f32 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        // As on the GPU, -0 is below +0.
        BinaryOp::Min if a == b => f32::from_bits(a.to_bits() | b.to_bits()),
        BinaryOp::Max if a == b => f32::from_bits(a.to_bits() & b.to_bits()),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        _ => unreachable!("{op:?} takes no floats"),
    }
}

#[inline]
pub fn compare(op: CompareOp, element: Element, a: Literal, b: Literal) -> Literal {
    let truth = match element {
        Element::F32 => holds(op, float(a), float(b)),
        _ => holds(op, integer(element, a), integer(element, b)),
    };
    Literal(truth.into())
}

#[inline]
pub fn holds<T: PartialOrd>(op: CompareOp, a: T, b: T) -> bool {
    match op {
        CompareOp::Equal => a == b,
        CompareOp::NotEqual => a != b,
        CompareOp::Less => a < b,
        CompareOp::LessEqual => a <= b,
    }
}

#[inline]
pub fn fma(result: Element, a: Literal, b: Literal, c: Literal) -> Literal {
    let [a, b, c] = [a, b, c].map(float);
    match result {
        Element::F32 => from_float(a.mul_add(b, c)),
        _ => result.encode_f32(fma_to_odd(a, b, c)),
    }
}

/// Of the two f32 around an inexact result, the odd one. It rounds to a narrower type as the exact result would.
fn fma_to_odd(a: f32, b: f32, c: f32) -> f32 {
    let (nearest, product, addend) = (a.mul_add(b, c), f64::from(a) * f64::from(b), f64::from(c));
    let [small, large] = if product.abs() < addend.abs() { [product, addend] } else { [addend, product] };
    let sum = large + small;
    let error = (sum - f64::from(nearest)) + (small - (sum - large));
    match nearest.to_bits() % 2 {
        0 if error > 0.0 => nearest.next_up(),
        0 if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

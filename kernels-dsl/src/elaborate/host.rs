//! Reading a scalar back as an expression that the host can evaluate before a launch.

use super::emitter::Emitter;
use super::{Checked, Elaborator};
use crate::diagnostics::error;
use crate::ir::{BinaryOp, CompareOp, Op, UnaryOp};
use crate::limits;
use crate::ssa::Value;
use warploom_types::{Element, SizeExpr, SizeOp};

impl Elaborator<'_> {
    pub(super) fn on_host(&self, value: Value) -> Checked<SizeExpr> {
        Reader { ir: &self.ir, parts: 0 }.read(value, 0).ok_or_else(|| {
            error("this cannot be worked out before the launch").help(
                "use sizes and whole-number parameters, in a short expression of + - * / %, comparisons, \
                 `min`, `max` and `ceil_div`",
            )
        })
    }
}

/// Bundles hold these expressions as nested text, whose readers limit its depth.
const DEPTH: usize = 16;

struct Reader<'a> {
    ir: &'a Emitter,
    parts: usize,
}

impl Reader<'_> {
    fn read(&mut self, value: Value, depth: usize) -> Option<SizeExpr> {
        self.parts += 1;
        let (ir, element) = (self.ir, self.ir.element(value));
        if self.parts > limits::PARTS || depth > DEPTH || element.is_float() {
            return None;
        }
        let mut read = |value| self.read(value, depth + 1);
        if let Some(&[a, b]) = ir.ceil_divs.get(&value) {
            return Some(SizeExpr::binary(SizeOp::CeilDiv, read(a)?, read(b)?));
        }
        let zero = SizeExpr::Constant(0);
        Some(match ir.definition(value)? {
            (&Op::Constant(literal), _) => SizeExpr::Constant(element.decode_integer(literal)),
            (&Op::Size(size), _) => SizeExpr::Size(size),
            (&Op::Scalar(param), _) => SizeExpr::Scalar(param),
            (Op::Cast, &[a]) if element == Element::I64 || ir.element(a) == Element::Bool => read(a)?,
            (Op::Unary(UnaryOp::Neg), &[a]) => SizeExpr::binary(SizeOp::Sub, zero, read(a)?),
            (Op::Unary(UnaryOp::Not), &[a]) if element == Element::Bool => {
                SizeExpr::binary(SizeOp::Equal, read(a)?, zero)
            }
            (Op::Select, &[condition, a, b]) => {
                let difference = SizeExpr::binary(SizeOp::Sub, read(a)?, read(b)?);
                SizeExpr::binary(SizeOp::Add, read(b)?, SizeExpr::binary(SizeOp::Mul, read(condition)?, difference))
            }
            (op, &[a, b]) => SizeExpr::binary(size_op(op, element)?, read(a)?, read(b)?),
            _ => return None,
        })
    }
}

fn size_op(op: &Op, result: Element) -> Option<SizeOp> {
    Some(match op {
        Op::Binary(BinaryOp::Add) => SizeOp::Add,
        Op::Binary(BinaryOp::Sub) => SizeOp::Sub,
        Op::Binary(BinaryOp::Mul) => SizeOp::Mul,
        Op::Binary(BinaryOp::Div) => SizeOp::Div,
        Op::Binary(BinaryOp::Rem) => SizeOp::Rem,
        Op::Binary(BinaryOp::Min) => SizeOp::Min,
        Op::Binary(BinaryOp::Max) => SizeOp::Max,
        Op::Binary(BinaryOp::And) if result == Element::Bool => SizeOp::Min,
        Op::Binary(BinaryOp::Or) if result == Element::Bool => SizeOp::Max,
        Op::Compare(CompareOp::Equal) => SizeOp::Equal,
        Op::Compare(CompareOp::NotEqual) => SizeOp::NotEqual,
        Op::Compare(CompareOp::Less) => SizeOp::Less,
        Op::Compare(CompareOp::LessEqual) => SizeOp::LessEqual,
        _ => return None,
    })
}

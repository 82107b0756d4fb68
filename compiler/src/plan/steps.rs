//! Arithmetic on the index of a loop, for the passes that move work from one step to another.

use super::{Builder, Op, Type};
use warploom_dsl::ir::{self, BinaryOp, CompareOp};
use warploom_dsl::ssa::Value;
use warploom_types::{Element, Literal};

/// The step that comes `count` after `step`.
pub fn later(builder: &mut Builder, step: Value, count: u32) -> Value {
    let counter = builder.type_of(step).clone();
    let count = builder.op(Op::Tile(ir::Op::Constant(Literal(count.into()))), &[], counter.clone());
    builder.op(Op::Tile(ir::Op::Binary(BinaryOp::Add)), &[step, count], counter)
}

/// Whether a loop that stops at `end` has this step.
pub fn exists(builder: &mut Builder, step: Value, end: Value) -> Value {
    let truth = Type { element: Element::Bool, ..builder.type_of(step).clone() };
    builder.op(Op::Tile(ir::Op::Compare(CompareOp::Less)), &[step, end], truth)
}

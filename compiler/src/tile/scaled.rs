//! Turns a block-scaled dot that the target lacks into an ordinary one, whose operands are scaled exactly in 16 bits.

use super::widen::{Unit, cast, transpose, unit_of_dot, untransposed};
use warploom_dsl::ir::{BinaryOp, Builder, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::Target;
use warploom_types::Element;

pub fn expand(program: &Program, target: &Target) -> Program {
    let definitions = program.definitions();
    program.rewrite(|builder, inst| {
        let (Some(Op::Dot), &[a, b, sums, a_scales, b_scales]) = (inst.op(), &inst.args[..]) else { return false };
        if unit_of_dot(target, program, inst) != Unit::Scalar {
            return false;
        }
        let [b, b_scales] = [b, b_scales].map(|tile| untransposed(builder, &definitions, tile));
        let (a, b) = (scale(builder, a, a_scales), scale(builder, b, b_scales));
        let args = vec![a, transpose(builder, b), sums];
        builder.append(Kind::Op(Op::Dot), args, inst.results.clone());
        true
    })
}

/// `values[R, K]` times `scales[R, G]`.
fn scale(builder: &mut Builder, values: Value, scales: Value) -> Value {
    let (Type { element, shape }, blocks) = (builder.type_of(values).clone(), builder.type_of(scales).shape[1]);
    let fits_f16 = (element, builder.type_of(scales).element) == (Element::E2m1, Element::E4m3);
    let floats = |shape: &[u32]| Type { element: Element::F32, shape: shape.to_vec() };
    let mut factors = cast(builder, scales, Element::F32);
    factors = builder.op(Op::Reshape, &[factors], floats(&[shape[0], blocks, 1]));
    factors = builder.op(Op::Broadcast, &[factors], floats(&[shape[0], blocks, shape[1] / blocks]));
    factors = builder.op(Op::Reshape, &[factors], floats(&shape));
    let values = cast(builder, values, Element::F32);
    let scaled = builder.op(Op::Binary(BinaryOp::Mul), &[values, factors], floats(&shape));
    cast(builder, scaled, if fits_f16 { Element::F16 } else { Element::Bf16 })
}

//! Puts dots of fp8 in the form that the target runs fastest.

use super::widen::{Unit, unit_of};
use warploom_dsl::ir::{BinaryOp, Builder, Inst, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{Feature, Scales, Target};
use warploom_types::Element::{E4m3, E5m2, E8m0};

const MXFP8: Scales = Scales { element: E8m0, block: 32 };

fn is_fp8_dot(program: &Program, inst: &Inst) -> bool {
    inst.op() == Some(&Op::Dot) && matches!(program.type_of(inst.args[0]).element, E4m3 | E5m2)
}

/// Kernels write `sums + dot(a, b)` for the units that sum fp8 in few bits. Any other can do that addition itself.
pub fn fuse_sums(program: &Program, target: &Target) -> Program {
    let uses = program.use_counts();
    let mut previous: Option<Inst> = None;
    program.rewrite(|builder, inst| {
        let starts_afresh = is_fp8_dot(program, inst) && inst.args.len() == 2 && target.has(Feature::WholeFp8Sums);
        let Some(dot) = std::mem::replace(&mut previous, starts_afresh.then(|| inst.clone())) else { return false };
        let product = dot.results[0];
        if inst.op() != Some(&Op::Binary(BinaryOp::Add)) || !inst.args.contains(&product) || uses[product.index()] > 1 {
            return false;
        }
        let sums = inst.args[usize::from(inst.args[0] == product)];
        builder.append(Kind::Op(Op::Dot), vec![dot.args[0], dot.args[1], sums], inst.results.clone());
        true
    })
}

/// Scales of 1 change no bit of the result, and some GPUs run the block-scaled form at twice the rate.
pub fn add_unit_scales(program: &Program, target: &Target) -> Program {
    program.rewrite(|builder, inst| {
        if !is_fp8_dot(program, inst) || inst.args.len() > 3 {
            return false;
        }
        let [a, b] = [0, 1].map(|at| program.type_of(inst.args[at]));
        let rate = |scales| target.scaled_atom([a.element, b.element], scales).map(|atom| atom.products_per_cycle);
        if rate(Some(MXFP8)) <= rate(None) || unit_of(target, a, b, Some(MXFP8)) == Unit::Scalar {
            return false;
        }
        let blocks = a.shape[1] / MXFP8.block;
        let sums = inst.args.get(2).copied().unwrap_or_else(|| filled(builder, program.type_of(inst.results[0]), 0.0));
        let ones = [[a.shape[0], blocks], [blocks, b.shape[1]]]
            .map(|shape| filled(builder, &Type { element: MXFP8.element, shape: shape.to_vec() }, 1.0));
        builder.append(Kind::Op(Op::Dot), [&inst.args[..2], &[sums], &ones].concat(), inst.results.clone());
        true
    })
}

fn filled(builder: &mut Builder, ty: &Type, value: f64) -> Value {
    let scalar = builder.op(Op::Constant(ty.element.encode(value)), &[], Type::scalar(ty.element));
    builder.op(Op::Broadcast, &[scalar], ty.clone())
}

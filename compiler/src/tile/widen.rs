//! Fits each dot to the unit that will run it, by exact casts and transposes.

use warploom_dsl::ir::{Builder, Inst, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{MatrixUnit, Target};
use warploom_types::Element;

/// What runs a dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Ordinary multiply-adds, on f32 or i32.
    Scalar,
    Warp,
    Warpgroup,
    TensorMemory,
}

impl Unit {
    pub fn is_asynchronous(self) -> bool {
        matches!(self, Self::Warpgroup | Self::TensorMemory)
    }
}

/// The best unit of `target` that takes these operands as they are.
pub fn unit_of(target: &Target, a: &Type, b: &Type) -> Unit {
    use Element::{Bf16, E4m3, E5m2, F16, I8, U8};
    let (m, k, n, bits) = (a.shape[0], a.shape[1], b.shape[1], a.element.bits());
    let fits = |rows, columns| m.is_multiple_of(rows) && n.is_multiple_of(columns) && (k * bits).is_multiple_of(256);
    let native = target.atom(a.element, b.element).is_some() && n <= 256;
    let integer = a.element.is_integer();
    match target.matrix_unit {
        MatrixUnit::Warpgroup if native && fits(64, if integer { 16 } else { 8 }) => Unit::Warpgroup,
        MatrixUnit::TensorMemory if native && fits(128, 16) => Unit::TensorMemory,
        // What it lacks of these is widened as it is read.
        _ if fits(16, 8) && matches!(a.element, F16 | Bf16 | E4m3 | E5m2 | I8 | U8) => Unit::Warp,
        _ => Unit::Scalar,
    }
}

pub fn dots(program: &Program, target: &Target) -> Program {
    let definitions = program.definitions();
    super::rewrite(program, &mut |builder, inst| {
        if inst.op() != Some(&Op::Dot) {
            return false;
        }
        let [mut a, mut b] = [0, 1].map(|at| program.type_of(inst.args[at]).clone());
        while unit_of(target, &a, &b) == Unit::Scalar && a.element.bits() < 32 {
            (a.element, b.element) = (wider(a.element), wider(b.element));
        }
        let mut args = inst.args.clone();
        args[0] = cast(builder, args[0], a.element);
        // Matrix units read b with n contiguous only if it has 16 bits and whole swizzle panels.
        let reads_rows = b.element.bits() == 16 && b.shape[1].is_multiple_of(16) || b.element.bits() == 32;
        args[1] = match under_transpose(&definitions, args[1]) {
            None if reads_rows => cast(builder, args[1], b.element),
            _ => {
                let k_contiguous = untransposed(builder, &definitions, args[1]);
                let widened = cast(builder, k_contiguous, b.element);
                transpose(builder, widened)
            }
        };
        builder.append(Kind::Op(Op::Dot), args, inst.results.clone());
        true
    })
}

/// The next type that holds every value of `element`.
fn wider(element: Element) -> Element {
    match element {
        Element::I4 | Element::U4 => Element::I8,
        Element::E2m1 | Element::E4m3 | Element::E5m2 => Element::F16,
        _ if element.is_float() => Element::F32,
        _ => Element::I32,
    }
}

pub fn cast(builder: &mut Builder, value: Value, element: Element) -> Value {
    let ty = builder.type_of(value).clone();
    if ty.element == element { value } else { builder.op(Op::Cast, &[value], Type { element, ..ty }) }
}

fn under_transpose(definitions: &[Option<&Inst>], value: Value) -> Option<Value> {
    definitions[value.index()].filter(|def| def.op() == Some(&Op::Permute(vec![1, 0]))).map(|def| def.args[0])
}

/// The tile whose transpose is `value`.
pub fn untransposed(builder: &mut Builder, definitions: &[Option<&Inst>], value: Value) -> Value {
    under_transpose(definitions, value).unwrap_or_else(|| transpose(builder, value))
}

pub fn transpose(builder: &mut Builder, value: Value) -> Value {
    let mut ty = builder.type_of(value).clone();
    ty.shape.reverse();
    builder.op(Op::Permute(vec![1, 0]), &[value], ty)
}

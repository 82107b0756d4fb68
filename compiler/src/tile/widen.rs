//! Fits each dot to the unit that will run it, by exact casts and transposes.

use rustc_hash::FxHashMap;
use warploom_dsl::ir::{BinaryOp, Builder, Inst, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::{MatrixUnit, Scales, Target};
use warploom_types::Element;

/// So many products of bytes add up exactly in f32.
const MOST_BYTES_SUMMED_AS_FLOATS: u32 = 256;
/// The sums of a wider dot would not fit a warpgroup's registers.
const MOST_COLUMNS_IN_TWO_PARTS: u32 = 384;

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
pub fn unit_of(target: &Target, a: &Type, b: &Type, scales: Option<Scales>) -> Unit {
    use Element::{Bf16, E4m3, E5m2, F16, I8, U8};
    let (m, k, n, bits) = (a.shape[0], a.shape[1], b.shape[1], a.element.bits());
    let fits = |rows, columns| m.is_multiple_of(rows) && n.is_multiple_of(columns) && (k * bits).is_multiple_of(256);
    let has_atom = target.scaled_atom([a.element, b.element], scales).is_some();
    let (native, integer) = (has_atom && n <= 256, a.element.is_integer());
    match target.matrix_unit {
        MatrixUnit::Warpgroup if native && fits(64, if integer { 16 } else { 8 }) => Unit::Warpgroup,
        MatrixUnit::Warpgroup if has_atom && n <= MOST_COLUMNS_IN_TWO_PARTS && fits(128, 16) => Unit::Warpgroup,
        MatrixUnit::TensorMemory if native && if scales.is_some() { fits(128, 32) } else { fits(64, 16) } => {
            Unit::TensorMemory
        }
        MatrixUnit::Warp if has_atom && fits(16, 8) => Unit::Warp,
        // What it lacks of these is widened as it is read.
        _ if scales.is_none() && fits(16, 8) && matches!(a.element, F16 | Bf16 | E4m3 | E5m2 | I8 | U8) => Unit::Warp,
        _ => Unit::Scalar,
    }
}

/// The block scales of a dot, if it has any.
pub fn scales_of(program: &Program, dot: &Inst) -> Option<Scales> {
    let (a, scales) = (program.type_of(dot.args[0]), program.type_of(*dot.args.get(3)?));
    Some(Scales { element: scales.element, block: a.shape[1] / scales.shape[1] })
}

pub fn unit_of_dot(target: &Target, program: &Program, dot: &Inst) -> Unit {
    unit_of(target, program.type_of(dot.args[0]), program.type_of(dot.args[1]), scales_of(program, dot))
}

pub fn dots(program: &Program, target: &Target) -> Program {
    let (definitions, early) = (program.definitions(), widened_early(program, target));
    let mut widened = FxHashMap::default();
    program.rewrite(|builder, inst| {
        if let Some(&tile) = inst.results.first().filter(|tile| early.contains(tile)) {
            builder.push(inst.clone());
            widened.insert(tile, cast(builder, tile, Element::F16));
            return true;
        }
        if inst.op() != Some(&Op::Dot) {
            return false;
        }
        let [mut a, mut b] = [0, 1].map(|at| program.type_of(inst.args[at]).clone());
        while unit_of(target, &a, &b, scales_of(program, inst)) == Unit::Scalar && a.element.bits() < 32 {
            (a.element, b.element) = (wider(a.element), wider(b.element));
        }
        let as_floats = is_faster_as_floats(target, &a, &b);
        if as_floats {
            (a.element, b.element) = (Element::F16, Element::F16);
        }
        let mut args = inst.args.clone();
        let ready = widened.get(&args[0]).copied().filter(|_| as_floats);
        args[0] = ready.unwrap_or_else(|| fit(builder, &definitions, args[0], a.element));
        // Matrix units read b with n contiguous only if it has 16 bits and whole swizzle panels.
        let reads_rows = b.element.bits() == 16 && b.shape[1].is_multiple_of(16) || b.element.bits() == 32;
        args[1] = match under_transpose(&definitions, args[1]) {
            None if reads_rows => cast(builder, args[1], b.element),
            _ => {
                let k_contiguous = untransposed(builder, &definitions, args[1]);
                let widened = fit(builder, &definitions, k_contiguous, b.element);
                transpose(builder, widened)
            }
        };
        if as_floats {
            multiply_as_floats(builder, &args, inst.results[0]);
        } else {
            builder.append(Kind::Op(Op::Dot), args, inst.results.clone());
        }
        true
    })
}

/// The loads that a loop would widen again in every step, to be `a`.
fn widened_early(program: &Program, target: &Target) -> Vec<Value> {
    let (definitions, mut loads) = (program.definitions(), Vec::new());
    program.body.walk(&mut |inst| {
        if let (Some(Op::Dot), &[a, b, ..]) = (inst.op(), &inst.args[..])
            && is_faster_as_floats(target, program.type_of(a), program.type_of(b))
            && matches!(definitions[a.index()].and_then(Inst::op), Some(Op::Load(_)))
            && super::precedes_its_loop(program, a)
        {
            loads.push(a);
        }
    });
    loads
}

/// Whether these are bytes that only `mma.sync` would take, beside a far faster unit for floats.
fn is_faster_as_floats(target: &Target, a: &Type, b: &Type) -> bool {
    let [wide_a, wide_b] = [a, b].map(|ty| Type { element: Element::F16, ..ty.clone() });
    matches!(a.element, Element::I8 | Element::U8)
        && target.atom(a.element, b.element).is_none()
        && a.shape[1] <= MOST_BYTES_SUMMED_AS_FLOATS
        && unit_of(target, &wide_a, &wide_b, None).is_asynchronous()
}

/// Defines the integer `result` of a dot whose operands have become floats.
fn multiply_as_floats(builder: &mut Builder, args: &[Value], result: Value) {
    let floats = Type { element: Element::F32, ..builder.type_of(result).clone() };
    let product = builder.op(Op::Dot, &args[..2], floats);
    let (op, args) = match args.get(2) {
        Some(&sums) => (Op::Binary(BinaryOp::Add), vec![sums, cast(builder, product, Element::I32)]),
        None => (Op::Cast, vec![product]),
    };
    builder.append(Kind::Op(op), args, vec![result]);
}

/// An operand with k contiguous, as `element`. Units read 4-bit ones packed, so those are made a bitcast of bytes.
fn fit(builder: &mut Builder, definitions: &[Option<&Inst>], value: Value, element: Element) -> Value {
    let value = cast(builder, value, element);
    let bitcast = definitions.get(value.index()).copied().flatten().filter(|def| def.op() == Some(&Op::Bitcast));
    if element.bits() >= 8 || bitcast.is_some_and(|def| builder.type_of(def.args[0]).element.bits() == 8) {
        return value;
    }
    let ty = builder.type_of(value).clone();
    let bytes = builder.op(Op::Bitcast, &[value], ty.bitcast(Element::U8).expect("a unit takes whole bytes of k"));
    builder.op(Op::Bitcast, &[bytes], ty)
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

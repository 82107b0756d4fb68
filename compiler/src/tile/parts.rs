//! Splits an operation that takes in a wide load into column parts, so that only one part's worth is in registers beside
//! the accumulator that it joins.

use super::{Facts, is_input};
use warploom_dsl::ir::{BinaryOp, Builder, Index, Inst, Kernel, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_types::{Element, Literal};

/// Cuts at multiples of this fall between the repeats of every accumulator.
const COLUMN_STEP: u32 = 64;
/// The most bytes of each row that a part loads.
const MOST_ROW_BYTES: u32 = 256;

pub fn split(kernel: &Kernel) -> Program {
    let (program, facts) = (&kernel.program, Facts::of(kernel));
    let definitions = program.definitions();
    // A thread holds few columns of a transposed accumulator, and no cut falls between their repeats.
    let mut transposed = Vec::new();
    program.body.walk(&mut |inst| {
        if matches!(inst.op(), Some(Op::Permute(_))) && facts.data(&inst.args).on_dots {
            transposed.push(&program.type_of(inst.results[0]).shape);
        }
    });
    program.rewrite(|builder, inst| {
        let (Some(op @ Op::Binary(_)), &[sums, loaded]) = (inst.op(), &inst.args[..]) else { return false };
        let can_cut = facts.data(&[sums]).on_dots && !transposed.contains(&&program.type_of(sums).shape);
        let Some(chain) = load_chain(kernel, &definitions, loaded).filter(|_| can_cut) else { return false };
        let (load, shape) = (program.type_of(chain[0].results[0]), &program.type_of(sums).shape);
        // A single row is shared by the two rows that a thread holds.
        let most_columns =
            MOST_ROW_BYTES * 8 / load.element.bits() * if load.elements() == shape[shape.len() - 1] { 2 } else { 1 };
        let (axis, columns) = (shape.len() as u32 - 1, shape[shape.len() - 1]);
        let widths = (COLUMN_STEP..=most_columns).rev().filter(|width| width.is_multiple_of(COLUMN_STEP));
        let Some(width) = widths.filter(|_| columns > most_columns).find(|&width| columns.is_multiple_of(width)) else {
            return false;
        };
        let (ty, starts) = (narrowed(program.type_of(sums), width), (0..columns).step_by(width as usize));
        let mut parts: Vec<Value> =
            starts.clone().map(|start| builder.op(Op::Slice { axis, start }, &[sums], ty.clone())).collect();
        for (part, start) in parts.iter_mut().zip(starts) {
            let loaded = load_part(builder, &chain, start, width);
            *part = builder.op(op.clone(), &[*part, loaded], ty.clone());
        }
        builder.append(Kind::Op(Op::Concat { axis }), parts, inst.results.clone());
        true
    })
}

/// A load of an input, then the operations that make `value` of it and leave its last axis alone.
fn load_chain<'a>(kernel: &Kernel, definitions: &[Option<&'a Inst>], value: Value) -> Option<Vec<&'a Inst>> {
    let columns = |value| kernel.program.type_of(value).shape.last();
    let inst = definitions[value.index()]?;
    match inst.op()? {
        Op::Load(window) if is_input(&kernel.signature, window.tensor) => {
            matches!(window.axes.last()?, Index::Span { pieces: 1, .. }).then(|| vec![inst])
        }
        Op::Cast | Op::Broadcast | Op::Reshape if columns(inst.args[0]) == columns(value) => {
            Some([load_chain(kernel, definitions, inst.args[0])?, vec![inst]].concat())
        }
        _ => None,
    }
}

fn narrowed(ty: &Type, width: u32) -> Type {
    Type { element: ty.element, shape: [&ty.shape[..ty.shape.len() - 1], &[width]].concat() }
}

fn load_part(builder: &mut Builder, chain: &[&Inst], start: u32, width: u32) -> Value {
    let mut args = chain[0].args.clone();
    let offset = builder.op(Op::Constant(Literal(start.into())), &[], Type::scalar(Element::I32));
    let first_column = args.pop().expect("the last axis has a start");
    args.push(builder.op(Op::Binary(BinaryOp::Add), &[first_column, offset], Type::scalar(Element::I32)));
    for inst in chain {
        let mut op = inst.op().expect("a chain has only operations").clone();
        if let Op::Load(window) = &mut op {
            window.axes.pop();
            window.axes.push(Index::Span { length: width, pieces: 1 });
        }
        args = vec![builder.op(op, &args, narrowed(builder.type_of(inst.results[0]), width))];
    }
    args[0]
}

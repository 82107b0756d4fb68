//! Finds arithmetic whose operands and result all fit in 16 bits, so that one instruction can do two elements.
//!
//! f32 has more than twice the precision of either type, so a sum or a product that is rounded to it and then to 16 bits
//! is the same as one that is rounded once. That does not hold for an `fma`, which must itself have the narrow type.

use warploom_dsl::ir::{BinaryOp, Builder, Inst, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::Target;
use warploom_types::Element::{self, Bf16, E2m1, E4m3, E5m2, F16, F32, I4, U4};

/// A nibble plus an integer up to this is exact in both types.
const MOST_OFFSET: f64 = 64.0;

/// The result has operations on 16-bit tiles, which Tile IR otherwise lacks, and so this pass comes last.
pub fn narrow(program: &Program, target: &Target) -> Program {
    let definitions = program.definitions();
    program.rewrite(|builder, inst| {
        let (source, result) = match (inst.op(), &inst.args[..], &inst.results[..]) {
            (Some(Op::Cast), &[source], &[result]) => (source, result),
            (Some(Op::Fma), _, &[result]) => (result, result),
            _ => return false,
        };
        let Type { element, ref shape } = *program.type_of(result);
        let narrower = Narrower { program, definitions: &definitions, element };
        let narrows = has_pairs(target, element)
            && !shape.is_empty()
            && (source == result || program.type_of(source).element == F32)
            && narrower.rounds_once(source);
        if narrows {
            let (op, args) = narrower.narrowed(builder, source);
            builder.append(Kind::Op(op), args, vec![result]);
        }
        narrows
    })
}

/// Whether the target does arithmetic on two of these at once. That came with the type's matrix instruction.
pub fn has_pairs(target: &Target, element: Element) -> bool {
    matches!(element, F16 | Bf16) && target.atom(element, element).is_some()
}

struct Narrower<'a> {
    program: &'a Program,
    definitions: &'a [Option<&'a Inst>],
    element: Element,
}

impl Narrower<'_> {
    /// The operation behind any that only move elements, and its operands.
    fn origin(&self, value: Value) -> Option<(&Op, &[Value])> {
        let inst = self.definitions[value.index()]?;
        match inst.op()? {
            Op::Broadcast | Op::Reshape | Op::Permute(_) => self.origin(inst.args[0]),
            op => Some((op, &inst.args)),
        }
    }

    fn rounds_once(&self, value: Value) -> bool {
        let Some((op, args)) = self.origin(value) else { return false };
        let is_short = match op {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) => true,
            Op::Fma => self.program.type_of(value).element == self.element,
            _ => false,
        };
        is_short && args.iter().all(|&arg| self.is_exact(arg))
    }

    fn is_exact(&self, value: Value) -> bool {
        let fits = |from| matches!(from, E4m3 | E5m2) || from == self.element;
        self.is_nibble(value)
            || self.cast_from(value).is_some_and(fits)
            || self.constant(value).is_some_and(|number| self.element.decode(self.element.encode(number)) == number)
    }

    /// A 4-bit number, or a 4-bit integer with a small offset.
    fn is_nibble(&self, value: Value) -> bool {
        match self.origin(value) {
            Some((Op::Binary(BinaryOp::Add | BinaryOp::Sub), &[code, offset])) => {
                matches!(self.cast_from(code), Some(U4 | I4))
                    && self.constant(offset).is_some_and(|offset| offset.fract() == 0.0 && offset.abs() <= MOST_OFFSET)
            }
            _ => matches!(self.cast_from(value), Some(U4 | I4 | E2m1)),
        }
    }

    fn cast_from(&self, value: Value) -> Option<Element> {
        let (Op::Cast, args) = self.origin(value)? else { return None };
        Some(self.program.type_of(args[0]).element)
    }

    fn constant(&self, value: Value) -> Option<f64> {
        let (&Op::Constant(literal), _) = self.origin(value)? else { return None };
        Some(F32.decode(literal))
    }

    fn rebuild(&self, builder: &mut Builder, value: Value) -> Value {
        match self.narrowed(builder, value) {
            (Op::Cast, args) if self.program.type_of(args[0]).element == self.element => args[0],
            (op, args) => builder.op(op, &args, Type { element: self.element, ..self.program.type_of(value).clone() }),
        }
    }

    /// The operation and the operands that give `value` in 16 bits.
    fn narrowed(&self, builder: &mut Builder, value: Value) -> (Op, Vec<Value>) {
        let inst = self.definitions[value.index()].expect("only operations are narrowed");
        match inst.op().expect("a definition is an operation") {
            Op::Cast => (Op::Cast, inst.args.clone()),
            &Op::Constant(literal) => (Op::Constant(self.element.encode(F32.decode(literal))), Vec::new()),
            op => {
                let mut args: Vec<Value> = inst.args.iter().map(|&arg| self.rebuild(builder, arg)).collect();
                // Widening an integer ends in an addition, which can take the offset too.
                let first = self.definitions[inst.args[0].index()].filter(|first| first.op() == Some(&Op::Cast));
                if let (Op::Binary(_), Some(cast), true) = (op, first, self.is_nibble(value)) {
                    args[0] = cast.args[0];
                }
                (op.clone(), args)
            }
        }
    }
}

//! Range analysis on index tiles. A `select` whose mask can be judged from scalars gets a uniform test in front, so
//! tiles that the mask leaves alone pay nothing for it.

use rustc_hash::FxHashMap;
use warploom_dsl::ir::{BinaryOp, Builder, CompareOp, Inst, Op, Program, Type, UnaryOp};
use warploom_dsl::ssa::{Kind, Value};
use warploom_types::{Element, Literal};

/// A smaller tile is masked faster than it is tested.
const FEWEST_GUARDED_ELEMENTS: u32 = 1024;
/// Bounds the search, which meets a shared operand once for each of its uses.
const MOST_VISITS: u32 = 256;

pub fn guard(program: &Program) -> Program {
    let definitions = program.definitions();
    program.rewrite(|builder, inst| {
        if inst.op() != Some(&Op::Select) || program.type_of(inst.results[0]).elements() < FEWEST_GUARDED_ELEMENTS {
            return false;
        }
        let is_broadcast = |value: Value| definitions[value.index()].and_then(Inst::op) == Some(&Op::Broadcast);
        let is_load = |value: &Value| matches!(definitions[value.index()].and_then(Inst::op), Some(Op::Load(_)));
        if is_broadcast(inst.args[0]) && inst.args[1..].iter().all(is_load) {
            // It may stream as one load.
            return false;
        }
        let usual = !is_broadcast(inst.args[1]) || is_broadcast(inst.args[2]);
        let mut ranges = Ranges { builder, definitions: &definitions, visits: 0 };
        let Some(uniform) = ranges.always(inst.args[0], usual) else { return false };

        builder.open(Vec::new());
        let unmasked = builder.close(vec![inst.args[if usual { 1 } else { 2 }]]);
        builder.open(Vec::new());
        let mut renamed = FxHashMap::default();
        copy_index_tiles(builder, &definitions, inst.args[0], &mut renamed);
        builder.copy(inst, &mut renamed);
        let masked = builder.close(vec![renamed[&inst.results[0]]]);
        builder.append(Kind::If(Box::new([unmasked, masked])), vec![uniform], inst.results.clone());
        true
    })
}

/// Recomputes a mask where it is needed; the original is then dead.
fn copy_index_tiles(
    builder: &mut Builder,
    definitions: &[Option<&Inst>],
    value: Value,
    renamed: &mut FxHashMap<Value, Value>,
) {
    let Type { element, shape } = builder.type_of(value);
    let is_index =
        matches!(element, Element::Bool | Element::I32) && !shape.is_empty() && !renamed.contains_key(&value);
    let Some(inst) = definitions[value.index()].filter(|_| is_index) else { return };
    if inst
        .op()
        .is_some_and(|op| op.tensor().is_none() && !matches!(op, Op::Dot | Op::Reduce { .. } | Op::PrefixSum { .. }))
    {
        inst.args.iter().for_each(|&arg| copy_index_tiles(builder, definitions, arg, renamed));
        builder.copy(inst, renamed);
    }
}

/// Bounds on a tile's elements, as i64 scalars. They hold if none of the sums behind them wrapped: see `sound`.
#[derive(Clone, Copy)]
struct Range {
    low: Value,
    high: Value,
    sound: Value,
}

struct Ranges<'a> {
    builder: &'a mut Builder,
    definitions: &'a [Option<&'a Inst>],
    visits: u32,
}

impl<'a> Ranges<'a> {
    fn definition(&mut self, value: Value) -> Option<(&'a Op, &'a [Value])> {
        self.visits += 1;
        let inst = self.definitions[value.index()].filter(|_| self.visits < MOST_VISITS)?;
        Some((inst.op()?, &inst.args))
    }

    fn constant(&mut self, element: Element, value: i64) -> Value {
        self.builder.op(Op::Constant(Literal(value as u64)), &[], Type::scalar(element))
    }

    fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Value {
        self.builder.op(Op::Binary(op), &[left, right], self.builder.type_of(left).clone())
    }

    fn compare(&mut self, op: CompareOp, left: Value, right: Value) -> Value {
        self.builder.op(Op::Compare(op), &[left, right], Type::scalar(Element::Bool))
    }

    /// A scalar that is true only if every element of `mask` is `wanted`.
    fn always(&mut self, mask: Value, wanted: bool) -> Option<Value> {
        if self.builder.type_of(mask).shape.is_empty() {
            let negated = || Op::Unary(UnaryOp::Not);
            return Some(if wanted { mask } else { self.builder.op(negated(), &[mask], Type::scalar(Element::Bool)) });
        }
        match self.definition(mask)? {
            (Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Slice { .. }, args) => self.always(args[0], wanted),
            (Op::Unary(UnaryOp::Not), args) => self.always(args[0], !wanted),
            (Op::Binary(op @ (BinaryOp::And | BinaryOp::Or)), args) => {
                let needs_both = (*op == BinaryOp::And) == wanted;
                match (self.always(args[0], wanted), self.always(args[1], wanted)) {
                    (Some(left), Some(right)) => {
                        Some(self.binary(if needs_both { BinaryOp::And } else { BinaryOp::Or }, left, right))
                    }
                    (left, right) => left.or(right).filter(|_| !needs_both),
                }
            }
            (Op::Compare(op @ (CompareOp::Less | CompareOp::LessEqual)), args) => {
                let (left, right) = (self.range(args[0])?, self.range(args[1])?);
                let holds = match (wanted, op) {
                    (true, _) => self.compare(*op, left.high, right.low),
                    (false, CompareOp::Less) => self.compare(CompareOp::LessEqual, right.high, left.low),
                    (false, _) => self.compare(CompareOp::Less, right.high, left.low),
                };
                let sound = self.binary(BinaryOp::And, left.sound, right.sound);
                Some(self.binary(BinaryOp::And, holds, sound))
            }
            _ => None,
        }
    }

    fn range(&mut self, value: Value) -> Option<Range> {
        let ty = self.builder.type_of(value).clone();
        if ty.element != Element::I32 {
            return None;
        }
        let sound = self.constant(Element::Bool, 1);
        if ty.shape.is_empty() {
            let wide = self.builder.op(Op::Cast, &[value], Type::scalar(Element::I64));
            return Some(Range { low: wide, high: wide, sound });
        }
        match self.definition(value)? {
            (Op::Iota, _) => {
                let [low, high] = [0, ty.elements() - 1].map(|bound| self.constant(Element::I64, bound.into()));
                Some(Range { low, high, sound })
            }
            (Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Slice { .. }, args) => self.range(args[0]),
            (Op::Concat { .. }, args) => {
                let first = self.range(args[0])?;
                args[1..].iter().try_fold(first, |all, &piece| {
                    let piece = self.range(piece)?;
                    Some(self.combine(all, piece, [BinaryOp::Min, BinaryOp::Max]))
                })
            }
            (Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max | BinaryOp::Add | BinaryOp::Sub)), args) => {
                let (left, mut right) = (self.range(args[0])?, self.range(args[1])?);
                if *op == BinaryOp::Sub {
                    std::mem::swap(&mut right.low, &mut right.high);
                }
                let range = self.combine(left, right, [*op; 2]);
                Some(self.unless_wrapped(range))
            }
            (Op::Unary(UnaryOp::Abs), args) => {
                let (inner, zero) = (self.range(args[0])?, self.constant(Element::I64, 0));
                let [low, high] = [inner.high, inner.low].map(|bound| self.binary(BinaryOp::Sub, zero, bound));
                let range = self.combine(inner, Range { low, high, sound }, [BinaryOp::Max; 2]);
                Some(self.unless_wrapped(range))
            }
            _ => None,
        }
    }

    fn combine(&mut self, left: Range, right: Range, [on_lows, on_highs]: [BinaryOp; 2]) -> Range {
        Range {
            low: self.binary(on_lows, left.low, right.low),
            high: self.binary(on_highs, left.high, right.high),
            sound: self.binary(BinaryOp::And, left.sound, right.sound),
        }
    }

    fn unless_wrapped(&mut self, mut range: Range) -> Range {
        let [least, most] = [i32::MIN, i32::MAX].map(|limit| self.constant(Element::I64, limit.into()));
        for (below, above) in [(least, range.low), (range.high, most)] {
            let fits = self.compare(CompareOp::LessEqual, below, above);
            range.sound = self.binary(BinaryOp::And, range.sound, fits);
        }
        range
    }
}

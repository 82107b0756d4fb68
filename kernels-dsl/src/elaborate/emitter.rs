//! Building Tile IR from operands that are known to fit. Scalar constants fold, and equal scalars are emitted once.

use crate::ir::{self, BinaryOp, Block, CompareOp, Op, Type, UnaryOp, arithmetic};
use crate::ssa::{Span, Value};
use rustc_hash::FxHashMap;
use warploom_types::{Element, Literal, cast};

pub struct Emitter {
    builder: ir::Builder,
    definitions: FxHashMap<Value, Definition>,
    /// The operands of the values that [`Self::ceil_div`] gave.
    pub ceil_divs: FxHashMap<Value, [Value; 2]>,
    /// The pure scalars of each open block.
    scalars: Vec<FxHashMap<(Definition, Element), Value>>,
}

type Definition = (Op, Vec<Value>);

impl Emitter {
    pub fn new() -> Self {
        let (definitions, ceil_divs) = Default::default();
        Self { builder: ir::Builder::new(Vec::new()), definitions, ceil_divs, scalars: vec![FxHashMap::default()] }
    }

    pub fn finish(self) -> ir::Program {
        self.builder.finish()
    }

    pub fn span(&self) -> Span {
        self.builder.span
    }

    pub fn set_span(&mut self, span: Span) {
        self.builder.span = span;
    }

    pub fn values(&self) -> usize {
        self.builder.types.len()
    }

    /// Takes back the values from `count` on, which only a dropped block used.
    pub fn truncate(&mut self, count: usize) {
        for value in (count..self.values()).map(|index| Value(index as u32)) {
            self.definitions.remove(&value);
            self.ceil_divs.remove(&value);
        }
        self.builder.types.truncate(count);
    }

    pub fn fresh(&mut self, ty: Type) -> Value {
        self.builder.fresh(ty)
    }

    /// Makes `block` the one that is appended to.
    pub fn open(&mut self, block: Block) {
        self.builder.open(block.params);
        block.insts.into_iter().for_each(|inst| self.builder.push(inst));
        self.scalars.push(FxHashMap::default());
    }

    pub fn close(&mut self) -> Block {
        self.scalars.pop();
        self.builder.close(Vec::new())
    }

    pub fn append_for(&mut self, [start, end]: [Value; 2], initial: &[Value], body: Block) -> Vec<Value> {
        self.builder.append_for(start, end, initial, body)
    }

    pub fn append_if(&mut self, condition: Value, [then, otherwise]: [Block; 2]) -> Vec<Value> {
        self.builder.append_if(condition, then, otherwise)
    }

    pub fn effect(&mut self, op: Op, args: &[Value]) {
        self.builder.effect(op, args);
    }

    pub fn type_of(&self, value: Value) -> &Type {
        self.builder.type_of(value)
    }

    pub fn element(&self, value: Value) -> Element {
        self.type_of(value).element
    }

    pub fn shape(&self, value: Value) -> &[u32] {
        &self.type_of(value).shape
    }

    /// The operation that gave a scalar, unless it touches memory.
    pub fn definition(&self, value: Value) -> Option<(&Op, &[Value])> {
        self.definitions.get(&value).map(|(op, args)| (op, args.as_slice()))
    }

    pub fn literal(&self, value: Value) -> Option<Literal> {
        if let (Op::Constant(literal), _) = self.definition(value)? { Some(*literal) } else { None }
    }

    pub fn integer(&self, value: Value) -> Option<i64> {
        let element = self.element(value);
        self.literal(value).filter(|_| element.is_integer()).map(|literal| element.decode_integer(literal))
    }

    pub fn truth(&self, value: Value) -> Option<bool> {
        self.literal(value).filter(|_| self.element(value) == Element::Bool).map(|literal| literal.0 != 0)
    }

    pub fn op(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        if !ty.shape.is_empty() || matches!(op, Op::Load(_) | Op::Gather(_) | Op::Atomic(..)) {
            return self.builder.op(op, args, ty);
        }
        if let Some(value) = self.fold(&op, args, ty.element) {
            return value;
        }
        let key = ((op, args.to_vec()), ty.element);
        if let Some(&known) = self.scalars.iter().find_map(|scalars| scalars.get(&key)) {
            return known;
        }
        let value = self.builder.op(key.0.0.clone(), args, ty);
        self.definitions.insert(value, key.0.clone());
        self.scalars.last_mut().expect("the body is open").insert(key, value);
        value
    }

    fn fold(&mut self, op: &Op, args: &[Value], result: Element) -> Option<Value> {
        use BinaryOp::{Add, Div, Mul, Sub};
        let is = |at: usize, number| self.integer(args[at]) == Some(number);
        match op {
            Op::Binary(Add | Sub) if is(1, 0) => return Some(args[0]),
            Op::Binary(Mul | Div) if is(1, 1) => return Some(args[0]),
            Op::Binary(Add) if is(0, 0) => return Some(args[1]),
            Op::Binary(Mul) if is(0, 1) => return Some(args[1]),
            _ => {}
        }
        let element = self.element(*args.first()?);
        let literals: Vec<_> = args.iter().map(|&arg| self.literal(arg)).collect::<Option<_>>()?;
        let folded = match (op, literals.as_slice()) {
            (&Op::Unary(op), &[a]) => arithmetic::unary(op, element, a),
            (&Op::Binary(op), &[a, b]) => arithmetic::binary(op, element, a, b),
            (&Op::Compare(op), &[a, b]) => arithmetic::compare(op, element, a, b),
            (Op::Fma, &[a, b, c]) => arithmetic::fma(result, a, b, c),
            (Op::Cast, &[a]) => cast(a, element, result),
            (Op::Bitcast, &[a]) => a,
            _ => return None,
        };
        Some(self.constant(result, folded))
    }

    pub fn constant(&mut self, element: Element, literal: Literal) -> Value {
        self.op(Op::Constant(literal), &[], Type::scalar(element))
    }

    pub fn int(&mut self, number: i64) -> Value {
        self.constant(Element::I32, Element::I32.encode_integer(number))
    }

    pub fn iota(&mut self, length: u32) -> Value {
        self.op(Op::Iota, &[], Type { element: Element::I32, shape: vec![length] })
    }

    /// An operation whose result has the type of its last operand.
    pub fn elementwise(&mut self, op: Op, args: &[Value]) -> Value {
        self.op(op, args, self.type_of(args[args.len() - 1]).clone())
    }

    pub fn unary(&mut self, op: UnaryOp, value: Value) -> Value {
        self.elementwise(Op::Unary(op), &[value])
    }

    pub fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Value {
        self.elementwise(Op::Binary(op), &[left, right])
    }

    /// `left op right` for an i32 scalar and a constant.
    pub fn binary_with(&mut self, op: BinaryOp, left: Value, right: i64) -> Value {
        let right = self.int(right);
        self.binary(op, left, right)
    }

    pub fn compare(&mut self, op: CompareOp, left: Value, right: Value) -> Value {
        self.op(Op::Compare(op), &[left, right], Type { element: Element::Bool, shape: self.shape(left).to_vec() })
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.elementwise(Op::Select, &[condition, if_true, if_false])
    }

    /// For `a ≥ 0` and `b > 0`.
    pub fn ceil_div(&mut self, a: Value, b: Value) -> Value {
        let (one, shape) = (self.constant(self.element(b), Literal(1)), self.shape(b).to_vec());
        let one = self.broadcast(one, &shape);
        let slack = self.binary(BinaryOp::Sub, b, one);
        let padded = self.binary(BinaryOp::Add, a, slack);
        let quotient = self.binary(BinaryOp::Div, padded, b);
        if quotient != a && self.literal(quotient).is_none() {
            self.ceil_divs.insert(quotient, [a, b]);
        }
        quotient
    }

    pub fn cast(&mut self, value: Value, element: Element) -> Value {
        if self.element(value) == element {
            return value;
        }
        self.op(Op::Cast, &[value], Type { element, shape: self.shape(value).to_vec() })
    }

    /// An operation whose result has the element type of its first operand.
    pub fn rearrange(&mut self, op: Op, args: &[Value], shape: &[u32]) -> Value {
        self.op(op, args, Type { element: self.element(args[0]), shape: shape.to_vec() })
    }

    pub fn reshape(&mut self, value: Value, shape: &[u32]) -> Value {
        match self.shape(value) {
            own if own == shape => value,
            [] => self.rearrange(Op::Broadcast, &[value], shape),
            _ => self.rearrange(Op::Reshape, &[value], shape),
        }
    }

    /// Adds leading axes as needed.
    pub fn broadcast(&mut self, mut value: Value, shape: &[u32]) -> Value {
        let own = self.shape(value);
        if !own.is_empty() && own.len() < shape.len() {
            let padded = [&vec![1; shape.len() - own.len()], own].concat();
            value = self.reshape(value, &padded);
        }
        if self.shape(value) == shape { value } else { self.rearrange(Op::Broadcast, &[value], shape) }
    }
}

//! Appending instructions to a program.

use super::{Block, Inst, Kind, Program, Span, Value};
use rustc_hash::FxHashMap;

/// Builds a [`Program`]. Instructions go to the innermost open block and carry the current `span`.
pub struct Builder<Op, Type> {
    pub types: Vec<Type>,
    pub span: Span,
    open: Vec<Block<Op>>,
}

impl<Op: Clone, Type: Clone> Builder<Op, Type> {
    /// Starts an empty body. A pass that keeps the values of an earlier program passes that program's `types`.
    pub fn new(types: Vec<Type>) -> Self {
        Self { types, span: Span::default(), open: vec![Block::default()] }
    }

    pub fn finish(mut self) -> Program<Op, Type> {
        Program { body: self.close(Vec::new()), types: self.types }
    }

    pub fn type_of(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    pub fn fresh(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value(self.types.len() as u32 - 1)
    }

    /// A new value of the same type for each of `values`.
    pub fn fresh_like(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.fresh(self.type_of(value).clone())).collect()
    }

    pub fn push(&mut self, inst: Inst<Op>) {
        self.open.last_mut().expect("the body is open").insts.push(inst);
    }

    pub fn append(&mut self, kind: Kind<Op>, args: Vec<Value>, results: Vec<Value>) {
        self.push(Inst { kind, args, results, span: self.span });
    }

    /// Appends an operation with one result.
    pub fn op(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        let result = self.fresh(ty);
        self.append(Kind::Op(op), args.to_vec(), vec![result]);
        result
    }

    /// Appends an operation with no result.
    pub fn effect(&mut self, op: Op, args: &[Value]) {
        self.append(Kind::Op(op), args.to_vec(), Vec::new());
    }

    pub fn open(&mut self, params: Vec<Value>) {
        self.open.push(Block { params, ..Block::default() });
    }

    pub fn close(&mut self, yields: Vec<Value>) -> Block<Op> {
        Block { yields, ..self.open.pop().expect("a block is open") }
    }

    /// Appends a loop over `body`, and returns its results.
    pub fn append_for(&mut self, start: Value, end: Value, initial: &[Value], body: Block<Op>) -> Vec<Value> {
        let results = self.fresh_like(initial);
        self.append(Kind::For(Box::new(body)), [&[start, end], initial].concat(), results.clone());
        results
    }

    /// Appends a branch, and returns its results.
    pub fn append_if(&mut self, condition: Value, then: Block<Op>, otherwise: Block<Op>) -> Vec<Value> {
        let results = self.fresh_like(&then.yields);
        self.append(Kind::If(Box::new([then, otherwise])), vec![condition], results.clone());
        results
    }

    /// Appends a copy of `inst` that reads through `renamed` and records its own new values there.
    pub fn copy(&mut self, inst: &Inst<Op>, renamed: &mut FxHashMap<Value, Value>) {
        let mut inst = inst.clone();
        self.rename(&mut inst, renamed);
        self.push(inst);
    }

    fn rename(&mut self, inst: &mut Inst<Op>, renamed: &mut FxHashMap<Value, Value>) {
        let read = |values: &mut [Value], renamed: &FxHashMap<Value, Value>| {
            values.iter_mut().for_each(|value| *value = *renamed.get(value).unwrap_or(value));
        };
        read(&mut inst.args, renamed);
        for block in inst.blocks_mut() {
            self.redefine(&mut block.params, renamed);
            block.insts.iter_mut().for_each(|inner| self.rename(inner, renamed));
            read(&mut block.yields, renamed);
        }
        self.redefine(&mut inst.results, renamed);
    }

    fn redefine(&mut self, values: &mut Vec<Value>, renamed: &mut FxHashMap<Value, Value>) {
        let fresh = self.fresh_like(values);
        renamed.extend(values.iter().copied().zip(fresh.iter().copied()));
        *values = fresh;
    }
}

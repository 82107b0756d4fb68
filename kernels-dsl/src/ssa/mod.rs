//! SSA with structured control flow: the frame that Tile IR, the plan and machine IR each fill with their own
//! operations and types.

mod builder;
mod prune;
mod rewrite;
mod text;
mod verify;

pub use builder::Builder;
pub use rewrite::Rewriter;

/// Where in the source an operation came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

/// An SSA value, as an index into [`Program::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What the generic passes need to know about an operation.
pub trait Operation: Clone + std::fmt::Debug {
    /// Whether it must run even if nothing uses its results.
    fn has_effect(&self) -> bool;
}

#[derive(Clone, Debug, Hash)]
pub struct Program<Op, Type> {
    pub types: Vec<Type>,
    pub body: Block<Op>,
}

#[derive(Clone, Debug, Hash)]
pub struct Block<Op> {
    pub params: Vec<Value>,
    pub insts: Vec<Inst<Op>>,
    pub yields: Vec<Value>,
}

#[derive(Clone, Debug, Hash)]
pub struct Inst<Op> {
    pub kind: Kind<Op>,
    pub args: Vec<Value>,
    pub results: Vec<Value>,
    pub span: Span,
}

#[derive(Clone, Debug, Hash)]
pub enum Kind<Op> {
    Op(Op),
    /// Arguments: `start`, `end`, then the initial carried values. The block takes the index, which rises by one,
    /// then the carried values, and yields their next values. The results are the last carried values.
    For(Box<Block<Op>>),
    /// Argument: the condition. The results are what the taken block, then or else, yields.
    If(Box<[Block<Op>; 2]>),
}

impl<Op, Type> Program<Op, Type> {
    pub fn type_of(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    /// The plain operation that defines each value. Block parameters and results of control flow have none.
    pub fn definitions(&self) -> Vec<Option<&Inst<Op>>> {
        let mut definitions = vec![None; self.types.len()];
        self.body.walk(&mut |inst| {
            if inst.op().is_some() {
                inst.results.iter().for_each(|result| definitions[result.index()] = Some(inst));
            }
        });
        definitions
    }

    /// How often each value is read or yielded.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.types.len()];
        self.body.insts.iter().flat_map(Inst::uses).for_each(|used| counts[used.index()] += 1);
        counts
    }
}

impl<Op> Default for Block<Op> {
    fn default() -> Self {
        Self { params: Vec::new(), insts: Vec::new(), yields: Vec::new() }
    }
}

impl<Op> Block<Op> {
    /// Visits every instruction in program order, each before those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst<Op>)) {
        self.insts.iter().for_each(|inst| inst.walk(visit));
    }

    /// Whether `test` holds for an instruction in it, at any depth.
    pub fn any(&self, test: &impl Fn(&Inst<Op>) -> bool) -> bool {
        self.insts.iter().any(|inst| inst.any(test))
    }
}

impl<Op> Inst<Op> {
    pub fn op(&self) -> Option<&Op> {
        match &self.kind {
            Kind::Op(op) => Some(op),
            _ => None,
        }
    }

    pub fn blocks(&self) -> &[Block<Op>] {
        match &self.kind {
            Kind::Op(_) => &[],
            Kind::For(body) => std::slice::from_ref(body),
            Kind::If(arms) => &arms[..],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block<Op>] {
        match &mut self.kind {
            Kind::Op(_) => &mut [],
            Kind::For(body) => std::slice::from_mut(body),
            Kind::If(arms) => &mut arms[..],
        }
    }

    /// Visits this instruction, then those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst<Op>)) {
        visit(self);
        self.blocks().iter().for_each(|block| block.walk(visit));
    }

    /// Whether `test` holds for this instruction, or for one nested in it.
    pub fn any(&self, test: &impl Fn(&Inst<Op>) -> bool) -> bool {
        test(self) || self.blocks().iter().any(|block| block.any(test))
    }

    /// Every value that this instruction, or one nested in it, reads or yields.
    pub fn uses(&self) -> Vec<Value> {
        let mut used = Vec::new();
        self.walk(&mut |inst| {
            used.extend(&inst.args);
            used.extend(inst.blocks().iter().flat_map(|block| &block.yields));
        });
        used
    }
}

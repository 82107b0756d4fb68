//! Machine IR: what one thread does, close to PTX.

mod emitter;
pub mod instructions;

pub use emitter::Emitter;
use std::fmt;
use std::rc::Rc;
use warploom_dsl::ssa::{self, Operation};
use warploom_types::Element;

pub type Program = ssa::Program<Op, Register>;

/// A kernel entry.
pub struct Function {
    pub name: String,
    /// `None` is a tensor map.
    pub params: Vec<Option<Register>>,
    pub threads: u32,
    pub blocks_per_sm: u32,
    pub cluster: u32,
    pub ptx_version: u32,
    pub program: Program,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    Predicate,
    I32,
    I64,
    F32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(u64),
    /// The value of an entry parameter, or the address of a tensor map.
    Param(u32),
    SharedBase,
    /// Reads an i32 variable. Variables hold state that runs on through all control flow, such as a ring's position.
    Get(u32),
    Set(u32),
    Binary(Binary),
    Compare(Compare),
    Select,
    Fma,
    Negate,
    /// Changes an integer's width, or turns a predicate into 0 or 1.
    Resize {
        signed: bool,
    },
    Reinterpret,
    /// Some bits of an i32, zero-extended.
    Field {
        offset: u32,
        bits: u32,
    },
    Asm(Rc<Asm>),
}

/// On floats, `Div`, `Min` and `Max` stand for the float operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    DivUnsigned,
    Min,
    MinUnsigned,
    Max,
    MaxUnsigned,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    ShrUnsigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    NotEqual,
    Less,
    LessUnsigned,
    LessEqual,
    LessEqualUnsigned,
}

/// PTX text. `$0`, `$1`, … name the results and then the arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Asm {
    pub text: String,
    pub effect: Effect,
    /// How many of the last arguments share registers with the results.
    pub tied: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    None,
    /// None, but the whole warp runs it together.
    Collective,
    /// Keeps its order among all others of this kind.
    Ordered,
}

impl Operation for Op {
    fn has_effect(&self) -> bool {
        match self {
            Self::Set(_) => true,
            Self::Asm(asm) => asm.effect == Effect::Ordered,
            _ => false,
        }
    }
}

impl Register {
    /// What holds an element. Narrow ones share a word.
    pub fn of(element: Element) -> Self {
        match element {
            Element::Bool => Self::Predicate,
            Element::F32 => Self::F32,
            Element::I64 => Self::I64,
            _ => Self::I32,
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Checks scopes, and that operands which must agree in type do.
pub fn verify(program: &Program) -> Result<(), Vec<String>> {
    program.verify(|op, inst| {
        let types = |values: &[ssa::Value]| values.iter().map(|&value| *program.type_of(value)).collect::<Vec<_>>();
        let (args, results) = (types(&inst.args), types(&inst.results));
        let sound = match op {
            Op::Binary(_) | Op::Fma | Op::Negate => args.iter().all(|&arg| arg == results[0]),
            Op::Compare(_) => args[0] == args[1],
            Op::Select => args == [Register::Predicate, results[0], results[0]],
            Op::Field { .. } | Op::Set(_) => args == [Register::I32],
            Op::Asm(asm) => args[args.len() - asm.tied..] == results[..asm.tied],
            _ => true,
        };
        if sound { Ok(()) } else { Err(format!("takes {args:?} and gives {results:?}")) }
    })
}

//! PTX as it is written: entries, scopes, statements and operands. No instruction has a meaning yet.

mod lexer;
mod parser;

pub use parser::parse;
use rustc_hash::FxHashMap;

pub struct Module<'a> {
    pub architecture: Architecture,
    pub entries: Vec<Entry<'a>>,
}

/// What a `.target` names.
#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    pub capability: u32,
    /// `a` for this GPU alone, `f` for its family.
    pub suffix: Option<char>,
}

impl Architecture {
    fn from_name(name: &str) -> Option<Architecture> {
        let number = name.strip_prefix("sm_")?;
        let suffix = number.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        let capability = number[..number.len() - usize::from(suffix.is_some())].parse().ok()?;
        Some(Architecture { capability, suffix })
    }

    pub fn loads_on(self, capability: u32) -> bool {
        match self.suffix {
            None => capability >= self.capability,
            Some('f') => capability >= self.capability && capability / 10 == self.capability / 10,
            Some(_) => capability == self.capability,
        }
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "sm_{}{}", self.capability, String::from_iter(self.suffix))
    }
}

#[derive(Default)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub params: Vec<Variable<'a>>,
    pub shared: Vec<Variable<'a>>,
    pub bounds: Bounds,
    /// The first is the body itself.
    pub scopes: Vec<Scope<'a>>,
    pub statements: Vec<Statement<'a>>,
}

/// The directives that restrict how an entry may be launched.
#[derive(Clone, Default)]
pub struct Bounds {
    pub most_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub required_cluster: Option<[u32; 3]>,
    pub explicit_cluster: bool,
    pub least_blocks_per_sm: Option<u32>,
    pub most_registers: Option<u32>,
}

#[derive(Clone)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub alignment: u32,
    /// Zero for an array whose size the launch gives.
    pub bytes: u32,
}

#[derive(Default)]
pub struct Scope<'a> {
    pub parent: Option<usize>,
    pub depth: usize,
    /// The width of each register that is declared by its full name.
    pub registers: FxHashMap<&'a str, u32>,
    /// The width and the count of each family such as `%r<8>`.
    pub families: FxHashMap<&'a str, (u32, u32)>,
    /// The statement that follows each label.
    pub labels: FxHashMap<&'a str, usize>,
    pub branch_tables: FxHashMap<&'a str, Vec<&'a str>>,
}

pub struct Statement<'a> {
    pub line: u32,
    pub scope: usize,
    pub guard: Option<Operand<'a>>,
    /// With its modifiers, as in `add.s32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub enum Operand<'a> {
    Name(&'a str),
    /// `!p`
    Negated(&'a str),
    /// An integer, or the bits of an f32.
    Number(u64),
    /// `{a, b}` or `a|b`
    List(Vec<Operand<'a>>),
    /// `[base + offset]` or `[base, {coordinates}]`
    Address {
        base: Box<Operand<'a>>,
        offset: u64,
        coordinates: Vec<Operand<'a>>,
    },
}

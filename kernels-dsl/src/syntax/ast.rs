//! The syntax tree.

use crate::ir::BinaryOp;
use crate::ssa::Span;
use warploom_types::Access;

#[derive(Default)]
pub struct File {
    pub uses: Vec<Use>,
    pub constants: Vec<Constant>,
    pub functions: Vec<Function>,
    pub records: Vec<Record>,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

pub struct Use {
    pub from_std: bool,
    pub module: Name,
    pub names: Vec<Name>,
}

pub struct Constant {
    pub name: Name,
    pub value: Expr,
}

pub struct Function {
    /// The record whose `impl` holds it.
    pub owner: Option<Name>,
    pub name: Name,
    pub generics: Vec<Generic>,
    pub params: Vec<Binding>,
    pub result: Option<Annotation>,
    pub body: Block,
}

pub struct Record {
    pub name: Name,
    pub fields: Vec<(Name, Option<Annotation>)>,
}

/// A type parameter. With no options, it takes any element type.
pub struct Generic {
    pub name: Name,
    pub options: Vec<Name>,
}

pub struct Kernel {
    pub name: Name,
    pub doc: String,
    pub generics: Vec<Generic>,
    pub params: Vec<Param>,
    pub buckets: Vec<Bucket>,
    pub tunes: Vec<Tune>,
    pub header: Vec<Header>,
    pub grid: Vec<(Name, Expr)>,
    pub body: Block,
}

pub struct Param {
    pub name: Name,
    pub is_static: bool,
    pub kind: ParamKind,
}

pub enum ParamKind {
    Tensor { element: Name, shape: Vec<Expr>, access: Access, optional: bool },
    Scalar { element: Name, default: Option<Expr> },
    Choice { options: Vec<i64>, default: Option<Expr> },
}

pub struct Bucket {
    pub name: Name,
    pub options: Vec<i64>,
    pub size: Expr,
}

/// Constants that vary together: each option has a value for each name.
pub struct Tune {
    pub names: Vec<Name>,
    pub options: Vec<Vec<Expr>>,
}

/// What runs before `grid`, in order.
pub enum Header {
    Where(Expr),
    Require(Expr),
    Statement(Statement),
}

pub struct Binding {
    pub pattern: Pattern,
    pub annotation: Option<Annotation>,
}

pub enum Pattern {
    Name { name: Name, mutable: bool },
    Tuple(Vec<Pattern>, Span),
}

pub enum Annotation {
    /// An element type, a record, `span` or `fn`.
    Named(Name),
    /// `T[R, C]`, or `T[..]` for any shape.
    Shaped(Name, Vec<Expr>),
    Tuple(Vec<Annotation>),
}

pub struct Block {
    pub statements: Vec<Statement>,
    pub tail: Option<Box<Expr>>,
}

pub enum Statement {
    Let(Binding, Expr),
    Const(Binding, Expr),
    Assign { place: Expr, operator: Option<Operator>, value: Expr },
    For { pattern: Pattern, unrolled: bool, sequence: Expr, body: Block },
    Expr(Expr),
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

pub enum ExprKind {
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    Name(String),
    /// `Record::function`.
    Path(Name, Name),
    /// `function<T, U>`.
    Generic(Box<Expr>, Vec<Expr>),
    Tuple(Vec<Expr>),
    Record(Name, Vec<(Name, Expr)>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Cast(Box<Expr>, Box<Expr>),
    Range(Box<Expr>, Box<Expr>),
    /// `..` alone.
    Whole,
    /// `axis = n`, as an argument.
    Axis(Box<Expr>),
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Vec<Expr>),
    Call(Box<Expr>, Vec<Expr>),
    Closure(Vec<Binding>, Box<Expr>),
    If(Box<Expr>, Box<Expr>, Option<Box<Expr>>),
    Block(Block),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Arithmetic(BinaryOp),
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    And,
    Or,
}

impl Function {
    /// If it is a method: whether it takes `mut self`.
    pub fn receiver(&self) -> Option<bool> {
        match &self.params.first()?.pattern {
            Pattern::Name { name, mutable } if name.text == "self" => Some(*mutable),
            _ => None,
        }
    }
}

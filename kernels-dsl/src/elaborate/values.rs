//! What an expression can stand for at compile time.

use super::memory::View;
use super::sequences::{IndexSpan, Sequence};
use super::{Checked, Elaborator, Variable};
use crate::diagnostics::{Error, counted, error};
use crate::ir::Type;
use crate::limits;
use crate::ssa::Value;
use crate::syntax::ast;
use std::rc::Rc;
use warploom_types::Element;

#[derive(Clone, PartialEq)]
pub enum Val<'m> {
    /// What a variable holds when its definition had an error. Its uses report nothing more.
    Poison,
    /// `Int`, `Float` and `Bool` are literals: they take the type of what they meet.
    Int(i64),
    Float(f64),
    Bool(bool),
    /// A typed tile or scalar.
    Tile(Value),
    Text(&'m str),
    Type(Element),
    /// A function's type parameter that no argument has fixed yet.
    Generic(Same<&'m ast::Generic>),
    Tuple(Vec<Val<'m>>),
    Record(Same<&'m ast::Record>, Vec<Val<'m>>),
    Span(Rc<IndexSpan>),
    View(Rc<View>),
    Sequence(Rc<Sequence>),
    /// `..`
    Whole,
    /// `axis = n`
    Axis(i64),
    /// With its explicit type arguments.
    Function(Same<&'m ast::Function>, Vec<Element>),
    Builtin(&'static str, Vec<Element>),
    Closure(Same<Rc<Closure<'m>>>),
    /// `full<T>[…]`, waiting for its value.
    Fill(Type),
}

pub struct Closure<'m> {
    pub params: &'m [ast::Binding],
    pub body: &'m ast::Expr,
    pub captured: Vec<Variable<'m>>,
}

/// A pointer that is compared by address.
#[derive(Clone, Copy)]
pub struct Same<P>(pub P);

impl<P: std::ops::Deref<Target: Sized>> PartialEq for Same<P> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(&*self.0, &*other.0)
    }
}

impl Val<'_> {
    pub const NOTHING: Self = Self::Tuple(Vec::new());

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int(_) | Self::Float(_) | Self::Bool(_) | Self::Tile(_))
    }

    pub fn parts(&self) -> Option<&[Self]> {
        if let Self::Tuple(parts) | Self::Record(_, parts) = self { Some(parts) } else { None }
    }

    pub fn parts_mut(&mut self) -> Option<&mut [Self]> {
        if let Self::Tuple(parts) | Self::Record(_, parts) = self { Some(parts) } else { None }
    }

    /// The value, with its tuples and records opened.
    pub fn leaves(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Tuple(parts) | Self::Record(_, parts) => parts.iter_mut().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// Whether both are the same nest of tuples and records, and differ in their numbers alone.
    pub fn is_like(&self, other: &Self) -> bool {
        let alike = |a: &[Self], b: &[Self]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_like(b));
        match (self, other) {
            (Self::Tuple(a), Self::Tuple(b)) => alike(a, b),
            (Self::Record(own, a), Self::Record(others, b)) => own == others && alike(a, b),
            _ => self.is_number() && other.is_number() || self == other,
        }
    }

    /// Unlike `!=`, it tells 0.0 from -0.0.
    pub fn differs_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() != b.to_bits(),
            _ => self != other,
        }
    }

    pub fn size(&self) -> usize {
        1 + self.parts().map_or(0, |parts| parts.iter().map(Self::size).sum())
    }

    pub fn within_limit(self) -> Checked<Self> {
        if self.size() > limits::PARTS {
            return Err(error(format!("a tuple or record has at most {} parts", limits::PARTS)));
        }
        Ok(self)
    }
}

impl Elaborator<'_> {
    /// The value as a noun phrase.
    pub(super) fn describe(&self, value: &Val) -> String {
        match value {
            Val::Int(number) => format!("the number {number}"),
            Val::Float(number) => format!("the number {number:?}"),
            Val::Bool(truth) => format!("`{truth}`"),
            Val::Tile(tile) => format!("`{}`", self.ir.type_of(*tile)),
            Val::Text(_) => "text".into(),
            Val::Type(element) => format!("the type `{element}`"),
            Val::Poison | Val::Generic(_) => "an unknown value".into(),
            Val::Tuple(parts) if parts.is_empty() => "nothing".into(),
            Val::Tuple(parts) => format!("a tuple of {}", parts.len()),
            Val::Record(record, _) => format!("a `{}`", record.0.name.text),
            Val::Span(_) => "a span".into(),
            Val::View(view) => format!("the tensor `{}`", self.signature.param(view.tensor).name),
            Val::Sequence(_) => "a sequence".into(),
            Val::Whole => "`..`".into(),
            Val::Axis(_) => "an axis".into(),
            Val::Function(..) | Val::Builtin(..) | Val::Closure(_) | Val::Fill(_) => "a function".into(),
        }
    }

    pub(super) fn expected(&self, what: &str, found: &Val) -> Box<Error> {
        let mismatch = error(format!("expected {what}, found {}", self.describe(found)));
        match found {
            Val::Span(_) => mismatch.help("`.index()` gives a span's indices as a tile, and `.start` its first one"),
            Val::View(view) => {
                let rest = counted(self.axes_left(view).len(), "more index", "more indices");
                mismatch.help(format!("a tensor gives a tile once each axis is indexed; this needs {rest}"))
            }
            _ => mismatch,
        }
    }

    /// A whole number that is known at compile time.
    pub(super) fn known_integer(&self, value: &Val) -> Option<i64> {
        match *value {
            Val::Int(number) => Some(number),
            Val::Tile(tile) => self.ir.integer(tile),
            _ => None,
        }
    }

    pub(super) fn known_bool(&self, value: &Val) -> Option<bool> {
        match *value {
            Val::Bool(truth) => Some(truth),
            Val::Tile(tile) => self.ir.truth(tile),
            _ => None,
        }
    }

    pub(super) fn integer(&self, value: &Val) -> Checked<i64> {
        self.known_integer(value).ok_or_else(|| match value {
            Val::Tile(tile) if *self.ir.type_of(*tile) == Type::scalar(Element::I32) => {
                error("this must be known at compile time, but it is only known at run time")
                    .help("use a number or a `tune` constant, or pad the size with `bucket`")
            }
            _ => self.expected("a whole number", value),
        })
    }

    pub(super) fn element(&self, value: &Val) -> Checked<Element> {
        if let Val::Type(element) = value { Ok(*element) } else { Err(self.expected("an element type", value)) }
    }
}

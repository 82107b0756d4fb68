//! The functions that need no import.

use super::memory::View;
use super::sequences::IndexSpan;
use super::shapes::checked_shape;
use super::values::Val;
use super::{Checked, Elaborator};
use crate::diagnostics::{Error, error};
use crate::habits;
use crate::ir::{AtomicOp, BinaryOp, Op, Type, UnaryOp};
use crate::ssa::Value;
use crate::syntax::ast::{Expr, Name};
use warploom_types::{Element, Literal};

const UNARY: [(&str, UnaryOp); 12] = [
    ("abs", UnaryOp::Abs),
    ("floor", UnaryOp::Floor),
    ("ceil", UnaryOp::Ceil),
    ("round", UnaryOp::Round),
    ("sqrt", UnaryOp::Sqrt),
    ("exp2", UnaryOp::Exp2),
    ("log2", UnaryOp::Log2),
    ("reciprocal", UnaryOp::Reciprocal),
    ("rsqrt", UnaryOp::Rsqrt),
    ("sin", UnaryOp::Sin),
    ("cos", UnaryOp::Cos),
    ("tanh_approx", UnaryOp::TanhApprox),
];

const ATOMICS: [(&str, AtomicOp); 7] = [
    ("atomic_add", AtomicOp::Add),
    ("atomic_min", AtomicOp::Min),
    ("atomic_max", AtomicOp::Max),
    ("atomic_and", AtomicOp::And),
    ("atomic_or", AtomicOp::Or),
    ("atomic_xor", AtomicOp::Xor),
    ("atomic_exchange", AtomicOp::Exchange),
];

const REDUCTIONS: [(&str, BinaryOp); 5] = [
    ("sum", BinaryOp::Add),
    ("min", BinaryOp::Min),
    ("max", BinaryOp::Max),
    ("any", BinaryOp::Or),
    ("all", BinaryOp::And),
];

/// The others, with how they are written.
const OTHERS: [(&str, &str); 29] = [
    ("arange", "`arange(LENGTH)`"),
    ("assert", "`assert(condition, \"message\")`, with a condition that is known at compile time"),
    ("bitcast", "`bitcast<T>(x)`"),
    ("bits", "`bits(T)`"),
    ("block_dot", "`block_dot(a, a_scales, b, b_scales)` or `block_dot(a, a_scales, b, b_scales, accumulator)`"),
    ("blocks", "`blocks(list, count, LENGTH)` or `blocks(list, count, LENGTH, ENTRIES)`"),
    ("broadcast", "`x.broadcast[ROWS, COLUMNS]`"),
    ("ceil_div", "`ceil_div(a, b)`"),
    ("column", "`x.column()`"),
    ("concat", "`concat(a, b, axis = 1)`"),
    ("cumsum", "`cumsum(x, axis = 1)`"),
    ("dot", "`dot(a, b)` or `dot(a, b, accumulator)`"),
    ("fma", "`fma(a, b, c)`"),
    ("full", "`full<T>[ROWS, COLUMNS](value)`"),
    ("given", "`given(tensor)`"),
    ("index", "`span.index()`"),
    ("is_float", "`is_float(T)`"),
    ("permute", "`x.permute(1, 0, 2)`"),
    ("print", "`print(\"label\", x)`"),
    ("rarely", "`rarely(condition)`"),
    ("reshape", "`x.reshape[ROWS, COLUMNS]`"),
    ("row", "`x.row()`"),
    ("scatter", "`scatter(tensor[indices], values, mask)`"),
    ("select", "`select(condition, if_true, if_false)`"),
    ("span", "`span(start, LENGTH)`"),
    ("t", "`x.t()`"),
    ("tiles", "`tiles(end, LENGTH)` or `tiles(start, end, LENGTH)`"),
    ("valid", "`span.valid()`"),
    ("zeros", "`zeros<T>[ROWS, COLUMNS]`"),
];

/// These make good names for variables, and a slip should not find a function.
const METHODS_ONLY: [&str; 5] = ["column", "index", "row", "t", "valid"];

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(own, _)| *own == name).map(|&(_, entry)| entry)
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    let tables = UNARY.iter().map(|entry| entry.0).chain(ATOMICS.iter().map(|entry| entry.0));
    tables.chain(REDUCTIONS.iter().map(|entry| entry.0)).chain(OTHERS.iter().map(|entry| entry.0))
}

pub fn global<'m>(name: &str) -> Option<Val<'m>> {
    match names().find(|own| *own == name && !METHODS_ONLY.contains(own)) {
        Some(name) => Some(Val::Builtin(name, Vec::new())),
        None if name == "inf" => Some(Val::Float(f64::INFINITY)),
        None => name.parse().ok().map(Val::Type),
    }
}

/// Whether its first argument names a part of a tensor to be written.
pub fn writes(name: &str) -> bool {
    name == "scatter" || find(&ATOMICS, name).is_some()
}

pub fn usage(name: &str) -> Option<String> {
    let pairwise = if matches!(name, "min" | "max") { format!("`{name}(a, b)`, ") } else { String::new() };
    (find(&OTHERS, name).map(String::from))
        .or_else(|| find(&UNARY, name).map(|_| format!("`{name}(x)`")))
        .or_else(|| find(&REDUCTIONS, name).map(|_| format!("{pairwise}`{name}(x, axis = 1)` or `{name}(x)`")))
        .or_else(|| find(&ATOMICS, name).map(|_| format!("`{name}(tensor[indices], values)`, with a mask if wanted")))
}

pub fn misuse(name: &str) -> Box<Error> {
    error(format!("`{name}` is not used this way")).help(format!("write {}", usage(name).unwrap_or_default()))
}

impl<'m> Elaborator<'m> {
    pub(super) fn builtin(&mut self, name: &str, types: &[Element], args: &[Val<'m>]) -> Checked<Val<'m>> {
        if types.len() != usize::from(name == "bitcast") {
            return Err(misuse(name));
        }
        match (find(&UNARY, name), find(&REDUCTIONS, name), args) {
            (Some(op), _, [x]) => return self.unary(op, x),
            (_, Some(op), [x]) => return self.reduce(op, x, None).map(Val::Tile),
            (_, Some(op), [x, Val::Axis(axis)]) => return self.reduce(op, x, Some(*axis)).map(Val::Tile),
            (_, Some(op @ (BinaryOp::Min | BinaryOp::Max)), [a, b]) => return self.binary(op, a, b),
            _ => {}
        }
        match (name, args) {
            ("assert", [condition, Val::Text(message)]) => match self.known_bool(condition) {
                Some(true) => Ok(Val::NOTHING),
                Some(false) => Err(error(format!("assertion failed: {message}"))),
                None => Err(misuse(name)),
            },
            ("bits", [ty]) => Ok(Val::Int(self.element(ty)?.bits().into())),
            ("blocks", [list, count, length]) => self.blocks(list, count, self.length(length)?, 1),
            ("blocks", [list, count, length, entries]) => {
                self.blocks(list, count, self.length(length)?, self.integer(entries)?)
            }
            ("ceil_div", [a, b]) => self.ceil_div(a, b),
            ("fma", [a, b, c]) => self.fma([a, b, c]),
            ("given", [Val::View(view)]) => Ok(self.is_given(view)),
            ("is_float", [ty]) => Ok(Val::Bool(self.element(ty)?.is_float())),
            ("print", _) => self.print(args),
            ("rarely", [condition]) => {
                let condition = self.widen(condition, Element::Bool)?;
                Ok(Val::Tile(self.ir.unary(UnaryOp::Rarely, condition)))
            }
            ("select", [condition, a, b]) => self.select(condition, [a, b]),
            ("span", [start, length]) => {
                Ok(Val::Span(IndexSpan::new(self.index_scalar(start)?, self.length(length)?).into()))
            }
            ("tiles", [to, length]) => self.tiles(&Val::Int(0), to, length),
            ("tiles", [from, to, length]) => self.tiles(from, to, length),
            _ => self.tile_builtin(name, types, args).map(Val::Tile),
        }
    }

    fn tile_builtin(&mut self, name: &str, types: &[Element], args: &[Val<'m>]) -> Checked<Value> {
        match (name, args) {
            ("arange", [length]) => Ok(self.ir.iota(self.length(length)?)),
            ("bitcast", [x]) => self.tile(x).and_then(|tile| self.bitcast(tile, types[0])),
            ("block_dot", [a, a_scales, b, b_scales, rest @ ..]) if rest.len() <= 1 => {
                let (values, scales) = ([self.tile(a)?, self.tile(b)?], [self.tile(a_scales)?, self.tile(b_scales)?]);
                self.block_dot(values, scales, rest.first())
            }
            ("column" | "row", [x]) => self.tile(x).and_then(|tile| self.orient(tile, name == "column")),
            ("concat", [parts @ .., Val::Axis(axis)]) if !parts.is_empty() => self.concat(parts, *axis),
            ("cumsum", [x, Val::Axis(axis)]) => self.tile(x).and_then(|tile| self.prefix_sum(tile, *axis)),
            ("dot", [a, b, rest @ ..]) if rest.len() <= 1 => {
                let (a, b) = (self.tile(a)?, self.tile(b)?);
                self.dot(a, b, rest.first())
            }
            ("index", [Val::Span(span)]) => Ok(self.indices(&span.starts, span.length)),
            ("permute", [x, order @ ..]) => self.tile(x).and_then(|tile| self.permute(tile, &self.integers(order)?)),
            ("t", [x]) => self.tile(x).and_then(|tile| self.permute(tile, &[1, 0])),
            ("valid", [Val::Span(span)]) => self.valid(span),
            _ => Err(misuse(name)),
        }
    }

    /// `x.name(…)` is `name(x, …)`.
    pub(super) fn builtin_method(&mut self, name: &Name, args: &[Val<'m>]) -> Checked<Val<'m>> {
        match (name.text.as_str(), args) {
            // `x.max(1)` reads as a reduction along axis 1, and must not pass for `max(x, 1)`.
            (name @ ("min" | "max"), [_, Val::Int(_)]) => Err(misuse(name)),
            (known, _) if usage(known).is_some() => self.builtin(known, &[], args),
            (other, _) => {
                let missing = error(format!("{} has no method `{other}`", self.describe(&args[0]))).at(name.span);
                Err(missing
                    .help(format!("call a function of your own or of `std` as `{other}(x)`"))
                    .suggest(other, names())
                    .advise(habits::for_member(other)))
            }
        }
    }

    pub(super) fn write_builtin(&mut self, name: &str, view: &View, args: &[Val<'m>]) -> Checked<Val<'m>> {
        let (values, mask) = match args {
            [values] => (values, &Val::Bool(true)),
            [values, mask] => (values, mask),
            _ => return Err(misuse(name)),
        };
        match find(&ATOMICS, name) {
            Some(op) => self.atomic(op, view, values, mask).map(Val::Tile),
            None => self.store(view, values, mask).map(|()| Val::NOTHING),
        }
    }

    fn eval_shape(&mut self, extents: &'m [Expr]) -> Checked<Vec<u32>> {
        let mut shape = Vec::new();
        for extent in extents {
            shape.extend(self.eval_then(extent, |own, value| own.integers(&[value]))?);
        }
        checked_shape(shape)
    }

    /// `zeros<T>[…]` and `full<T>[…]`.
    pub(super) fn shaped_builtin(&mut self, name: &str, types: &[Element], extents: &'m [Expr]) -> Checked<Val<'m>> {
        match (name, types) {
            ("zeros", &[element]) => {
                let (shape, zero) = (self.eval_shape(extents)?, self.ir.constant(element, Literal(0)));
                Ok(Val::Tile(self.ir.broadcast(zero, &shape)))
            }
            ("full", &[element]) => Ok(Val::Fill(Type { element, shape: self.eval_shape(extents)? })),
            _ => Err(misuse(name)),
        }
    }

    /// `x.reshape[…]` and `x.broadcast[…]`.
    pub(super) fn shaped_method(&mut self, name: &str, value: &Val<'m>, extents: &'m [Expr]) -> Checked<Value> {
        let (tile, shape) = (self.tile(value)?, self.eval_shape(extents)?);
        let element = self.ir.element(tile);
        if name == "reshape" { self.reshape(tile, &shape) } else { self.coerce(value, &Type { element, shape }) }
    }

    fn print(&mut self, args: &[Val<'m>]) -> Checked<Val<'m>> {
        self.effect()?;
        let (mut words, mut tiles) = (Vec::new(), Vec::new());
        for arg in args {
            match arg {
                Val::Text(text) => words.push(text.to_string()),
                Val::Type(element) => words.push(element.to_string()),
                _ => tiles.push(self.tile(arg)?),
            }
        }
        self.ir.effect(Op::Print(words.join(" ")), &tiles);
        Ok(Val::NOTHING)
    }
}

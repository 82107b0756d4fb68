//! Evaluating expressions.

use super::sequences::Sequence;
use super::shapes::position;
use super::values::{Closure, Same, Val};
use super::{Checked, Elaborator, Variable, builtins, reported};
use crate::diagnostics::{Error, error};
use crate::habits;
use crate::ir::UnaryOp;
use crate::module::{Item, std_module_defining};
use crate::ssa::Span;
use crate::syntax::ast::{self, Expr, ExprKind, Name, Operator};
use std::rc::Rc;
use warploom_types::Element;

impl<'m> Elaborator<'m> {
    pub(super) fn eval(&mut self, expr: &'m Expr) -> Checked<Val<'m>> {
        self.at(expr.span, |own| own.eval_kind(expr))
    }

    /// Evaluates `expr` and passes it to `then`, whose errors point at it.
    pub(super) fn eval_then<T>(
        &mut self,
        expr: &'m Expr,
        then: impl FnOnce(&mut Self, Val<'m>) -> Checked<T>,
    ) -> Checked<T> {
        self.at(expr.span, |own| own.eval_kind(expr).and_then(|value| then(own, value)))
    }

    pub(super) fn eval_integer(&mut self, expr: &'m Expr) -> Checked<i64> {
        self.eval_then(expr, |own, value| own.integer(&value))
    }

    fn eval_element(&mut self, expr: &'m Expr) -> Checked<Element> {
        self.eval_then(expr, |own, value| own.element(&value))
    }

    pub(super) fn eval_all(&mut self, exprs: &'m [Expr]) -> Checked<Vec<Val<'m>>> {
        exprs.iter().map(|expr| self.eval(expr)).collect()
    }

    fn eval_kind(&mut self, expr: &'m Expr) -> Checked<Val<'m>> {
        match &expr.kind {
            ExprKind::Int(number) => Ok(Val::Int(*number)),
            ExprKind::Float(number) => Ok(Val::Float(*number)),
            ExprKind::Bool(truth) => Ok(Val::Bool(*truth)),
            ExprKind::Text(text) => Ok(Val::Text(text)),
            ExprKind::Whole => Ok(Val::Whole),
            ExprKind::Name(name) => self.lookup(name, expr.span),
            ExprKind::Path(record, member) => self.path(record, member),
            ExprKind::Generic(function, types) => self.with_types(function, types),
            ExprKind::Tuple(parts) => Val::Tuple(self.eval_all(parts)?).within_limit(),
            ExprKind::Record(name, fields) => self.construct(name, fields),
            ExprKind::Negate(operand) => self.eval(operand).and_then(|value| self.unary(UnaryOp::Neg, &value)),
            ExprKind::Not(operand) => self.eval(operand).and_then(|value| self.unary(UnaryOp::Not, &value)),
            ExprKind::Binary(operator, left, right) => self.infix(*operator, left, right),
            ExprKind::Cast(value, target) => {
                let value = self.eval(value)?;
                self.eval_element(target).and_then(|element| self.cast(&value, element))
            }
            ExprKind::Range(start, end) => {
                let mut bound = |expr| self.eval_then(expr, |own, value| own.index_scalar(&value));
                Ok(Val::Sequence(Rc::new(Sequence::Range([bound(start)?, bound(end)?]))))
            }
            ExprKind::Axis(axis) => self.eval_integer(axis).map(Val::Axis),
            ExprKind::Field(base, name) => self.eval(base).and_then(|base| self.field(&base, name)),
            ExprKind::Index(base, indices) => self.index(base, indices),
            ExprKind::Call(callee, args) => self.call_expr(callee, args, expr.span),
            ExprKind::Closure(params, body) => Ok(self.closure(params, body)),
            ExprKind::If(condition, then, otherwise) => self.branch(condition, then, otherwise.as_deref()),
            ExprKind::Block(block) => self.block(block),
        }
    }

    fn infix(&mut self, operator: Operator, left: &'m Expr, right: &'m Expr) -> Checked<Val<'m>> {
        let left = self.eval(left)?;
        if let (Operator::And, Some(false)) | (Operator::Or, Some(true)) = (operator, self.known_bool(&left)) {
            return Ok(left);
        }
        let right = self.eval(right)?;
        self.operator(operator, &left, &right)
    }

    fn closure(&mut self, params: &'m [ast::Binding], body: &'m Expr) -> Val<'m> {
        self.steps += self.variables.iter().map(|variable| variable.value.size()).sum::<usize>();
        let captured = self.variables.iter().map(|variable| Variable { mutable: false, ..variable.clone() }).collect();
        Val::Closure(Same(Rc::new(Closure { params, body, captured })))
    }

    pub(super) fn lookup(&mut self, name: &str, span: Span) -> Checked<Val<'m>> {
        if let Some(slot) = self.variable(name) {
            return match &self.variables[slot].value {
                Val::Poison => Err(reported()),
                Val::Generic(_) => {
                    let unknown = error(format!("no argument tells what type `{name}` is"));
                    Err(unknown.help("give it in the call, as in `function<f16>(…)`"))
                }
                value => {
                    self.steps += value.size() - 1;
                    Ok(value.clone())
                }
            };
        }
        match self.library.item(span, name) {
            Some(Item::Constant(constant)) => {
                self.enter(name, constant.name.span, span, Vec::new(), |own| own.constant(&constant.value))
            }
            Some(Item::Function(function)) => Ok(Val::Function(Same(function), Vec::new())),
            Some(Item::Record(_)) => {
                Err(error(format!("`{name}` is a record, not a value")).help(format!("make one with `{name} {{ … }}`")))
            }
            None => builtins::global(name).ok_or_else(|| self.unknown(name, span)),
        }
    }

    fn unknown(&self, name: &str, span: Span) -> Box<Error> {
        let unknown = error(format!("`{name}` is not defined")).at(span);
        if let Some(module) = std_module_defining(name) {
            return unknown.help(format!("add `use std::{module}::{{{name}}};`"));
        }
        let elements = Element::ALL.map(|element| element.to_string());
        let own = self.variables.iter().rev().map(|variable| variable.name).chain(self.library.names(span));
        let globals = builtins::names().filter(|own| builtins::global(own).is_some());
        let help = match self.in_grid || !self.calls.is_empty() {
            true => "declare it with `let`, or import it with `use`",
            false => {
                "a size is declared by being a whole dimension, as in `f32[N]`, and a type as in `<T: f16 | bf16>`"
            }
        };
        let known = own.chain(globals).chain(elements.iter().map(String::as_str));
        unknown.help(help).suggest(name, known).advise(habits::for_name(name))
    }

    pub(super) fn named_element(&mut self, name: &Name) -> Checked<Element> {
        self.at(name.span, |own| own.lookup(&name.text, name.span).and_then(|value| own.element(&value)))
    }

    fn record_named(&self, name: &Name) -> Checked<&'m ast::Record> {
        match self.library.item(name.span, &name.text) {
            Some(Item::Record(record)) => Ok(record),
            Some(_) => Err(error(format!("`{}` is not a record", name.text)).at(name.span)),
            None => Err(self.unknown(&name.text, name.span)),
        }
    }

    fn path(&self, record: &Name, member: &Name) -> Checked<Val<'m>> {
        Ok(Val::Function(Same(self.member(self.record_named(record)?, member)?), Vec::new()))
    }

    pub(super) fn member(&self, record: &'m ast::Record, name: &Name) -> Checked<&'m ast::Function> {
        self.library.methods(record).find(|method| method.name.text == name.text).ok_or_else(|| {
            let known = self.library.methods(record).map(|method| method.name.text.as_str());
            let missing = error(format!("`{}` has no function `{}`", record.name.text, name.text));
            missing.at(name.span).suggest(&name.text, known)
        })
    }

    fn with_types(&mut self, function: &'m Expr, types: &'m [Expr]) -> Checked<Val<'m>> {
        let types = types.iter().map(|ty| self.eval_element(ty)).collect::<Checked<_>>()?;
        match self.eval(function)? {
            Val::Function(function, _) => Ok(Val::Function(function, types)),
            Val::Builtin(name, _) => Ok(Val::Builtin(name, types)),
            other => Err(self.expected("a generic function", &other)),
        }
    }

    fn construct(&mut self, name: &'m Name, fields: &'m [(Name, Expr)]) -> Checked<Val<'m>> {
        let record = self.record_named(name)?;
        let mut values = vec![None; record.fields.len()];
        for (field, expr) in fields {
            let at = field_position(record, field)?;
            let value = self.eval_then(expr, |own, value| match &record.fields[at].1 {
                Some(annotation) => own
                    .enter(&name.text, record.name.span, expr.span, Vec::new(), |own| own.annotate(value, annotation)),
                None => Ok(value),
            })?;
            if values[at].replace(value).is_some() {
                return Err(error(format!("`{}` is given twice", field.text)).at(field.span));
            }
        }
        let missing = |field: &Name| error(format!("this `{}` lacks its field `{}`", name.text, field.text));
        let values =
            values.into_iter().zip(&record.fields).map(|(value, (field, _))| value.ok_or_else(|| missing(field)));
        Val::Record(Same(record), values.collect::<Checked<_>>()?).within_limit()
    }

    fn field(&self, base: &Val<'m>, name: &Name) -> Checked<Val<'m>> {
        let of_array = |element, shape: Vec<Val<'m>>| match name.text.as_str() {
            "element" => Some(Val::Type(element)),
            "rank" => Some(Val::Int(shape.len() as i64)),
            "shape" => Some(Val::Tuple(shape)),
            _ => None,
        };
        let (found, known): (_, &[&str]) = match base {
            Val::Record(record, values) => return Ok(values[field_position(record.0, name)?].clone()),
            Val::Tuple(parts) => ((name.text == "length").then_some(Val::Int(parts.len() as i64)), &["length"]),
            Val::Span(span) => (self.span_field(span, &name.text)?, &["start", "starts", "length", "number"]),
            _ if base.is_number() || matches!(base, Val::View(_)) => {
                let (element, shape) = self.element_and_shape(base)?;
                (of_array(element, shape), &["element", "rank", "shape"])
            }
            _ => (None, &[]),
        };
        found.ok_or_else(|| {
            let missing = error(format!("{} has no field `{}`", self.describe(base), name.text)).at(name.span);
            match builtins::usage(&name.text) {
                Some(usage) => missing.help(format!("it is a function: {usage}")),
                None => missing
                    .suggest(&name.text, known.iter().copied().chain(builtins::names()))
                    .advise(habits::for_member(&name.text)),
            }
        })
    }

    /// Of a number, a tile, or the axes of a tensor that are not yet indexed.
    pub(super) fn element_and_shape(&self, value: &Val<'m>) -> Checked<(Element, Vec<Val<'m>>)> {
        if let Val::View(view) = value {
            return Ok((self.tensor_element(view), self.axes_left(view).to_vec()));
        }
        let ty = self.common_type(&[value])?;
        Ok((ty.element, ty.shape.iter().map(|&extent| Val::Int(extent.into())).collect()))
    }

    fn index(&mut self, base: &'m Expr, indices: &'m [Expr]) -> Checked<Val<'m>> {
        if let ExprKind::Field(tile, method) = &base.kind
            && matches!(method.text.as_str(), "reshape" | "broadcast")
        {
            let tile = self.eval(tile)?;
            return self.shaped_method(&method.text, &tile, indices).map(Val::Tile);
        }
        match self.eval(base)? {
            Val::View(view) => {
                let view = self.narrow(&view, indices)?;
                if self.axes_left(&view).is_empty() {
                    self.load(&view).map(Val::Tile)
                } else {
                    Ok(Val::View(view.into()))
                }
            }
            Val::Tile(tile) => self.eval_all(indices).and_then(|cuts| self.slice(tile, &cuts)).map(Val::Tile),
            Val::Tuple(mut parts) => self.part_position(parts.len(), indices).map(|at| parts.swap_remove(at)),
            Val::Builtin(name, types) => self.shaped_builtin(name, &types, indices),
            other => Err(self.expected("a tensor, a tile or a tuple", &other).at(base.span)),
        }
    }

    pub(super) fn part_position(&mut self, count: usize, indices: &'m [Expr]) -> Checked<usize> {
        let [index] = indices else { return Err(error("a tuple takes one index")) };
        position(self.eval_integer(index)?, count, "part")
    }
}

pub fn field_position(record: &ast::Record, name: &Name) -> Checked<usize> {
    let fields = || record.fields.iter().map(|(field, _)| field.text.as_str());
    fields().position(|field| field == name.text).ok_or_else(|| {
        error(format!("`{}` has no field `{}`", record.name.text, name.text))
            .at(name.span)
            .suggest(&name.text, fields())
    })
}

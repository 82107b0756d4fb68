//! Blocks, declarations and assignments.

use super::expressions::field_position;
use super::memory::View;
use super::values::Val;
use super::{Checked, Elaborator, Variable};
use crate::diagnostics::error;
use crate::ssa::Span;
use crate::syntax::ast::{Binding, Block, Expr, ExprKind, Operator, Pattern, Statement};

/// What can be assigned to.
pub enum Place {
    /// A variable, and the way to a part of it through tuples and records.
    Variable {
        slot: usize,
        path: Vec<usize>,
    },
    Tensor(View),
}

impl<'m> Elaborator<'m> {
    pub(super) fn block(&mut self, block: &'m Block) -> Checked<Val<'m>> {
        self.scoped(|own| {
            block.statements.iter().try_for_each(|statement| own.statement(statement))?;
            block.tail.as_deref().map_or(Ok(Val::NOTHING), |tail| own.eval(tail))
        })
    }

    /// A block that gives no value.
    pub(super) fn body(&mut self, block: &'m Block) -> Checked<()> {
        self.scoped(|own| {
            block.statements.iter().try_for_each(|statement| own.statement(statement))?;
            let result = block.tail.as_deref().map_or(Ok(()), |tail| own.discard(tail));
            own.recover(result)
        })
    }

    /// Records an error and goes on, except in `std`, whose errors belong to the call that led there.
    pub(super) fn recover(&mut self, result: Checked<()>) -> Checked<()> {
        if self.past_limit || self.calls.last().is_some_and(|call| self.library.is_std(call.callee)) {
            return result;
        }
        self.record(result);
        Ok(())
    }

    pub(super) fn statement(&mut self, statement: &'m Statement) -> Checked<()> {
        let result = match statement {
            Statement::Let(binding, expr) => {
                let result = self.eval_then(expr, |own, value| own.bind(binding, value));
                result.inspect_err(|_| self.poison(&binding.pattern))
            }
            Statement::Const(binding, expr) => {
                let result = self.constant(expr).and_then(|value| self.at(expr.span, |own| own.bind(binding, value)));
                result.inspect_err(|_| self.poison(&binding.pattern))
            }
            Statement::Assign { place, operator, value } => {
                self.at(place.span.to(value.span), |own| own.assignment(place, *operator, value))
            }
            Statement::For { pattern, unrolled, sequence, body } => self.walk(pattern, *unrolled, sequence, body),
            Statement::Expr(expr) => self.discard(expr),
        };
        self.recover(result)
    }

    pub(super) fn discard(&mut self, expr: &'m Expr) -> Checked<()> {
        let effects = self.effects;
        if self.eval(expr)? == Val::NOTHING || self.effects > effects {
            return Ok(());
        }
        Err(error("this value is never used")
            .at(expr.span)
            .help("operations give new values: assign it, as in `x = …;`"))
    }

    pub(super) fn constant(&mut self, expr: &'m Expr) -> Checked<Val<'m>> {
        self.eval_then(expr, |own, mut value| {
            let varies = |leaf: &&mut Val| matches!(**leaf, Val::Tile(tile) if own.ir.literal(tile).is_none());
            if value.leaves().iter().any(varies) {
                return Err(error("a `const` must be a scalar that is known at compile time").help("use `let`"));
            }
            Ok(value)
        })
    }

    pub(super) fn bind(&mut self, binding: &'m Binding, value: Val<'m>) -> Checked<()> {
        let value = match &binding.annotation {
            Some(annotation) => self.annotate(value, annotation)?,
            None => value,
        };
        self.destructure(&binding.pattern, value)
    }

    pub(super) fn destructure(&mut self, pattern: &'m Pattern, value: Val<'m>) -> Checked<()> {
        match (pattern, value) {
            (Pattern::Name { name, mutable: true }, _) if !self.in_grid && self.calls.is_empty() => {
                let shared = error("instances share nothing, so a variable outside `grid` cannot be `mut`");
                Err(shared.at(name.span).help("declare it inside `grid`"))
            }
            (Pattern::Name { name, mutable }, value) => {
                self.variables.push(Variable { name: &name.text, value, mutable: *mutable, tuned: false });
                Ok(())
            }
            (Pattern::Tuple(patterns, _), Val::Tuple(parts)) if patterns.len() == parts.len() => {
                patterns.iter().zip(parts).try_for_each(|(pattern, part)| self.destructure(pattern, part))
            }
            (Pattern::Tuple(patterns, span), value) => {
                Err(self.expected(&format!("a tuple of {}", patterns.len()), &value).at(*span))
            }
        }
    }

    fn poison(&mut self, pattern: &'m Pattern) {
        match pattern {
            Pattern::Name { name, .. } => self.declare(&name.text, Val::Poison),
            Pattern::Tuple(patterns, _) => patterns.iter().for_each(|pattern| self.poison(pattern)),
        }
    }

    fn assignment(&mut self, target: &'m Expr, operator: Option<Operator>, value: &'m Expr) -> Checked<()> {
        let value = self.eval(value)?;
        if let (ExprKind::Tuple(targets), None) = (&target.kind, operator) {
            return match value {
                Val::Tuple(parts) if parts.len() == targets.len() => {
                    targets.iter().zip(parts).try_for_each(|(target, part)| self.update(target, None, part))
                }
                _ => Err(self.expected(&format!("a tuple of {}", targets.len()), &value)),
            };
        }
        self.update(target, operator, value)
    }

    fn update(&mut self, target: &'m Expr, operator: Option<Operator>, mut value: Val<'m>) -> Checked<()> {
        let place = self.place(target)?;
        if let Some(operator) = operator {
            let old = self.read(&place)?;
            value = self.operator(operator, &old, &value)?;
        }
        self.write(&place, value, target.span)
    }

    pub(super) fn place(&mut self, expr: &'m Expr) -> Checked<Place> {
        self.at(expr.span, |own| {
            let base = match &expr.kind {
                ExprKind::Name(name) => {
                    return match (own.lookup(name, expr.span)?, own.variable(name)) {
                        (Val::View(view), _) => Ok(Place::Tensor(View::clone(&view))),
                        (_, Some(slot)) => Ok(Place::Variable { slot, path: Vec::new() }),
                        _ => Err(error(format!("`{name}` is not a variable"))),
                    };
                }
                ExprKind::Field(base, _) | ExprKind::Index(base, _) => own.place(base)?,
                _ => return Err(error("only a variable, a part of one, or a part of a tensor can be changed")),
            };
            own.part_of(base, &expr.kind)
        })
    }

    fn part_of(&mut self, base: Place, selector: &'m ExprKind) -> Checked<Place> {
        let whole = match &base {
            Place::Tensor(view) => Val::View(view.clone().into()),
            variable => self.read(variable)?,
        };
        let at = match (&whole, selector) {
            (Val::View(view), ExprKind::Index(_, indices)) => return self.narrow(view, indices).map(Place::Tensor),
            (Val::Record(record, _), ExprKind::Field(_, name)) => field_position(record.0, name)?,
            (Val::Tuple(parts), ExprKind::Index(_, indices)) => self.part_position(parts.len(), indices)?,
            _ => {
                return Err(error(format!("a part of {} cannot be changed", self.describe(&whole)))
                    .help("build a new tile with `select` or `concat`"));
            }
        };
        let Place::Variable { slot, path } = base else { unreachable!("a tensor holds no tuples or records") };
        Ok(Place::Variable { slot, path: [path, vec![at]].concat() })
    }

    fn part_mut(&mut self, slot: usize, path: &[usize]) -> &mut Val<'m> {
        let whole = &mut self.variables[slot].value;
        path.iter().fold(whole, |value, &at| &mut value.parts_mut().expect("assignment keeps a value's structure")[at])
    }

    pub(super) fn read(&mut self, place: &Place) -> Checked<Val<'m>> {
        match place {
            Place::Variable { slot, path } => Ok(self.part_mut(*slot, path).clone()),
            Place::Tensor(view) => self.load(view).map(Val::Tile),
        }
    }

    pub(super) fn write(&mut self, place: &Place, mut value: Val<'m>, span: Span) -> Checked<()> {
        let (slot, path) = match place {
            Place::Tensor(view) => return self.store(view, &value, &Val::Bool(true)),
            Place::Variable { slot, path } => (*slot, path),
        };
        let (Variable { name, mutable, .. }, mut old) = (self.variables[slot].clone(), self.read(place)?);
        if !mutable {
            let help = match self.calls.last() {
                Some(call) if slot < call.captured => "a closure has only a copy: return the new value instead".into(),
                _ => format!("declare it as `mut {name}`"),
            };
            return Err(error(format!("`{name}` cannot be changed")).at(span).help(help));
        }
        if !old.is_like(&value) {
            return Err(error(format!("{} cannot be replaced by {}", self.describe(&old), self.describe(&value)))
                .help("only numbers and tiles change; declare anything else anew with `let`"));
        }
        for (old, new) in old.leaves().into_iter().zip(value.leaves()) {
            if let Val::Tile(tile) = *old {
                *new = Val::Tile(self.coerce(new, &self.ir.type_of(tile).clone())?);
            }
        }
        self.effects += 1;
        *self.part_mut(slot, path) = value;
        Ok(())
    }
}

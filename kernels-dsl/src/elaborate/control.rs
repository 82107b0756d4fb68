//! Branches and loops. The variables that they change become their results.

use super::sequences::Sequence;
use super::values::Val;
use super::{Checked, Elaborator, reported};
use crate::diagnostics::error;
use crate::ir::{self, Type};
use crate::ssa::Value;
use crate::syntax::ast::{Block, Expr, Pattern};
use warploom_types::Element;

impl<'m> Elaborator<'m> {
    /// The parts of every `mut` variable. An assignment never changes how many there are.
    fn state_mut(&mut self) -> impl Iterator<Item = &mut Val<'m>> {
        self.variables.iter_mut().filter(|variable| variable.mutable).flat_map(|variable| variable.value.leaves())
    }

    fn state(&mut self) -> Vec<Val<'m>> {
        let state: Vec<_> = self.state_mut().map(|leaf| leaf.clone()).collect();
        self.steps += state.len();
        state
    }

    fn set_state(&mut self, state: &[Val<'m>]) {
        self.state_mut().zip(state).for_each(|(leaf, value)| leaf.clone_from(value));
    }

    pub(super) fn branch(&mut self, test: &'m Expr, then: &'m Expr, otherwise: Option<&'m Expr>) -> Checked<Val<'m>> {
        let condition = self.eval_then(test, |own, value| {
            let condition = own.widen(&value, Element::Bool)?;
            if own.ir.shape(condition).is_empty() {
                return Ok(condition);
            }
            Err(own.expected("one bool", &value).help("choose by element with `select`, or fold with `any` or `all`"))
        })?;
        let arm = |own: &mut Self, taken: bool| match (taken, otherwise) {
            (true, Some(_)) => own.eval(then),
            (true, None) => own.discard(then).map(|()| Val::NOTHING),
            (false, _) => otherwise.map_or(Ok(Val::NOTHING), |otherwise| own.eval(otherwise)),
        };
        if let Some(taken) = self.ir.truth(condition) {
            return arm(self, taken);
        }
        let before = self.state();
        let [(first, then_block), (second, else_block)] = [true, false].map(|taken| {
            let known = self.given.len();
            self.given.extend(ir::shown_present(condition, taken, |value| self.ir.definition(value)));
            self.ir.open(ir::Block::default());
            let outcome = arm(self, taken).map(|value| Val::Tuple(vec![value, Val::Tuple(self.state())]));
            self.set_state(&before);
            self.given.truncate(known);
            (outcome, self.ir.close())
        });
        match (first, second) {
            (Ok(first), Ok(second)) => self.join(condition, [first, second], [then_block, else_block]),
            (Err(first), Err(second)) => self.recover(Err(first)).and(Err(second)),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    /// Emits a branch whose arms ended with `outcomes`, each a pair of its value and the state.
    fn join(&mut self, condition: Value, outcomes: [Val<'m>; 2], blocks: [ir::Block; 2]) -> Checked<Val<'m>> {
        let [mut joined, mut other] = outcomes;
        if !joined.is_like(&other) {
            let [a, b] = [&joined, &other].map(|outcome| self.describe(&outcome.parts().expect("a pair")[0]));
            return Err(error(format!("one arm of this `if` gives {a}, and the other {b}"))
                .help("when the condition is known only at run time, the arms may differ in numbers and tiles alone"));
        }
        let differing: Vec<_> =
            joined.leaves().into_iter().zip(other.leaves()).filter(|(a, b)| a.differs_from(b)).collect();
        let types = differing.iter().map(|(a, b)| self.common_type(&[a, b])).collect::<Checked<Vec<_>>>()?;
        let [then, otherwise] = blocks;
        let then = self.finish_block(then, differing.iter().map(|(a, _)| Val::clone(a)), &types)?;
        let otherwise = self.finish_block(otherwise, differing.iter().map(|(_, b)| Val::clone(b)), &types)?;
        for ((leaf, _), result) in differing.into_iter().zip(self.ir.append_if(condition, [then, otherwise])) {
            *leaf = Val::Tile(result);
        }
        let Some([value, Val::Tuple(state)]) = joined.parts() else { unreachable!("an outcome is a pair") };
        self.set_state(state);
        Ok(value.clone())
    }

    fn finish_block(
        &mut self,
        block: ir::Block,
        yields: impl Iterator<Item = Val<'m>>,
        types: &[Type],
    ) -> Checked<ir::Block> {
        self.ir.open(block);
        let yields: Checked<Vec<_>> = yields.zip(types).map(|(value, ty)| self.coerce(&value, ty)).collect();
        let block = self.ir.close();
        Ok(ir::Block { yields: yields?, ..block })
    }

    pub(super) fn walk(
        &mut self,
        pattern: &'m Pattern,
        unrolled: bool,
        over: &'m Expr,
        body: &'m Block,
    ) -> Checked<()> {
        let pass =
            |own: &mut Self, item| own.scoped(|own| own.destructure(pattern, item).and_then(|()| own.body(body)));
        self.eval_then(over, |own, value| match value {
            Val::Tuple(parts) if unrolled => parts.into_iter().try_for_each(|part| pass(own, part)),
            _ if unrolled => {
                let sequence = own.sequence(value)?;
                own.unroll(&sequence, |own, item| pass(own, own.known_integer(&item).map_or(item, Val::Int)))
            }
            _ => own.sequence(value).and_then(|sequence| own.repeat(&sequence, pass)),
        })
    }

    fn unroll(&mut self, sequence: &Sequence, pass: impl Fn(&mut Self, Val<'m>) -> Checked<()>) -> Checked<()> {
        let [Some(start), Some(end)] = self.bounds(sequence).map(|bound| self.ir.integer(bound)) else {
            return Err(error("`for const` needs bounds that are known at compile time").help("drop the `const`"));
        };
        let errors = self.errors.len();
        for number in start..end {
            self.step()?;
            let number = self.ir.int(number);
            let item = self.item(sequence, number)?;
            pass(self, item)?;
            if self.errors.len() > errors {
                return Err(reported());
            }
        }
        Ok(())
    }

    /// Which variables a loop changes shows only once its body is elaborated, and can depend on which others are no
    /// longer constant. So the body is elaborated anew until all that it changes is carried.
    fn repeat(&mut self, sequence: &Sequence, pass: impl Fn(&mut Self, Val<'m>) -> Checked<()>) -> Checked<()> {
        let (bounds, before) = (self.bounds(sequence), self.state());
        if matches!(bounds.map(|bound| self.ir.integer(bound)), [Some(start), Some(end)] if end - start <= 1) {
            return self.unroll(sequence, pass);
        }
        let (mut carried, mut types, mut initial) = (Vec::<usize>::new(), Vec::<Type>::new(), Vec::new());
        loop {
            let (values, errors) = (self.ir.values(), self.errors.len());
            let mut state = before.clone();
            let counter = self.ir.fresh(Type::scalar(Element::I32));
            let mut params = vec![counter];
            for (&at, ty) in carried.iter().zip(&types) {
                params.push(self.ir.fresh(ty.clone()));
                state[at] = Val::Tile(params[params.len() - 1]);
            }
            self.set_state(&state);
            self.ir.open(ir::Block { params, ..ir::Block::default() });
            let outcome = self.item(sequence, counter).and_then(|item| pass(self, item));
            let (after, block) = (self.state(), self.ir.close());
            self.set_state(&before);
            // The errors of this pass may be dropped below, but not one that ended the work.
            outcome.and_then(|()| self.step())?;
            let changed: Vec<_> =
                (0..state.len()).filter(|at| state[*at].differs_from(&after[*at]) && !carried.contains(at)).collect();
            if changed.is_empty() {
                let block = self.finish_block(block, carried.iter().map(|&at| after[at].clone()), &types)?;
                for (&at, result) in carried.iter().zip(self.ir.append_for(bounds, &initial, block)) {
                    state[at] = Val::Tile(result);
                }
                self.set_state(&state);
                return Ok(());
            }
            for &at in &changed {
                types.push(self.common_type(&[&before[at], &after[at]])?);
            }
            self.ir.truncate(values);
            self.errors.truncate(errors);
            for at in changed {
                initial.push(self.coerce(&before[at], &types[carried.len()])?);
                carried.push(at);
            }
        }
    }
}

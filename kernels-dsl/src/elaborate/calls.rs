//! Inlining calls, and checking values against annotations.

use super::statements::Place;
use super::values::{Closure, Same, Val};
use super::{Call, Checked, Elaborator, Variable, builtins};
use crate::diagnostics::{counted, error};
use crate::limits;
use crate::module::Item;
use crate::ssa::Span;
use crate::syntax::ast::{Annotation, Binding, Expr, ExprKind, Function, Name, Pattern};
use warploom_types::Element;

impl<'m> Elaborator<'m> {
    pub(super) fn call_expr(&mut self, callee: &'m Expr, args: &'m [Expr], site: Span) -> Checked<Val<'m>> {
        if let ExprKind::Field(receiver, method) = &callee.kind {
            return self.call_method(receiver, method, args, site);
        }
        let callee = self.eval(callee)?;
        if let (Val::Builtin(name, _), [target, rest @ ..]) = (&callee, args)
            && builtins::writes(name)
        {
            let Place::Tensor(view) = self.place(target)? else {
                return Err(error(format!("`{name}` writes to a tensor, such as `y[indices]`")).at(target.span));
            };
            let rest = self.eval_all(rest)?;
            return self.write_builtin(name, &view, &rest);
        }
        let args = self.eval_all(args)?;
        self.call(callee, args, site)
    }

    fn call(&mut self, callee: Val<'m>, args: Vec<Val<'m>>, site: Span) -> Checked<Val<'m>> {
        match (callee, args.as_slice()) {
            (Val::Function(function, types), _) => Ok(self.inline(function.0, &types, args, site)?.0),
            (Val::Builtin(name, types), _) => self.builtin(name, &types, &args),
            (Val::Closure(closure), _) => self.inline_closure(&closure.0, args, site),
            (Val::Fill(ty), [value]) => self.coerce(value, &ty).map(Val::Tile),
            (Val::Fill(_), _) => Err(builtins::misuse("full")),
            (Val::View(_), _) => Err(error("a tensor is indexed with square brackets, as in `x[i]`")),
            (other, _) => Err(self.expected("a function", &other)),
        }
    }

    fn call_method(&mut self, target: &'m Expr, name: &'m Name, args: &'m [Expr], site: Span) -> Checked<Val<'m>> {
        let receiver = self.eval(target)?;
        let mut args = self.eval_all(args)?;
        let Val::Record(Same(record), ref fields) = receiver else {
            args.insert(0, receiver);
            return self.builtin_method(name, &args);
        };
        if let Some(at) = record.fields.iter().position(|(field, _)| field.text == name.text) {
            return self.call(fields[at].clone(), args, site);
        }
        let method = self.member(record, name)?;
        let Some(changes_self) = method.receiver() else {
            let help = format!("call it as `{}::{}(…)`", record.name.text, name.text);
            return Err(error(format!("`{}` takes no `self`", name.text)).at(name.span).help(help));
        };
        let place = changes_self.then(|| self.place(target)).transpose()?;
        // An argument may itself have changed the receiver.
        args.insert(0, place.as_ref().map_or(Ok(receiver), |place| self.read(place))?);
        let (result, changed) = self.inline(method, &[], args, site)?;
        if let Some((place, changed)) = place.zip(changed) {
            self.write(&place, changed, target.span)?;
        }
        Ok(result)
    }

    /// Runs `work` as the body of what is defined at `callee`, with `variables` alone in scope.
    pub(super) fn enter<T>(
        &mut self,
        name: &str,
        callee: Span,
        site: Span,
        variables: Vec<Variable<'m>>,
        work: impl FnOnce(&mut Self) -> Checked<T>,
    ) -> Checked<T> {
        if self.calls.len() == limits::INLINING {
            self.past_limit = true;
            if self.calls.iter().any(|call| call.callee == callee) {
                return Err(error(format!("`{name}` is defined in terms of itself"))
                    .help("calls are inlined, so there is no recursion: use a loop"));
            }
            return Err(error(format!("calls are nested more than {} deep", limits::INLINING)));
        }
        self.steps += variables.iter().map(|variable| variable.value.size()).sum::<usize>();
        let outer = std::mem::replace(&mut self.variables, variables);
        self.calls.push(Call { callee, site, captured: self.variables.len() });
        let result = work(self).map_err(|mut error| {
            let in_std = error.span.is_some_and(|span| self.library.is_std(span));
            if in_std && !self.library.is_std(site) && !error.message.is_empty() {
                error.message = format!("in `{name}`: {}", error.message);
                (error.span, error.call) = (Some(site), None);
            }
            self.with_call_site(error.at(site))
        });
        self.calls.pop();
        self.variables = outer;
        result
    }

    /// Gives the result, and for a method what became of `self`.
    fn inline(
        &mut self,
        function: &'m Function,
        types: &[Element],
        args: Vec<Val<'m>>,
        site: Span,
    ) -> Checked<(Val<'m>, Option<Val<'m>>)> {
        let name = &function.name.text;
        if types.len() > function.generics.len() {
            return Err(error(format!("`{name}` takes {}", counted(function.generics.len(), "type", "types"))));
        }
        check_count(name, &function.params, args.len(), usize::from(function.receiver().is_some()))?;
        self.enter(name, function.name.span, site, Vec::new(), |own| {
            function.generics.iter().for_each(|generic| own.declare(&generic.name.text, Val::Generic(Same(generic))));
            types.iter().enumerate().try_for_each(|(slot, &element)| own.fix_generic(slot, element))?;
            own.bind_arguments(name, &function.params, args)?;
            let mut result = own.block(&function.body)?;
            if let Some(annotation) = &function.result {
                let span = function.body.tail.as_ref().map_or(function.name.span, |tail| tail.span);
                result = own.at(span, |own| own.annotate(result, annotation))?;
            }
            Ok((result, own.variable("self").map(|slot| own.variables[slot].value.clone())))
        })
    }

    fn inline_closure(&mut self, closure: &Closure<'m>, args: Vec<Val<'m>>, site: Span) -> Checked<Val<'m>> {
        let name = self.library.text(site).split('(').next().unwrap_or_default();
        check_count(name, closure.params, args.len(), 0)?;
        self.enter(name, closure.body.span, site, closure.captured.clone(), |own| {
            own.bind_arguments(name, closure.params, args)?;
            own.eval(closure.body)
        })
    }

    fn bind_arguments(&mut self, name: &str, params: &'m [Binding], args: Vec<Val<'m>>) -> Checked<()> {
        params.iter().zip(args).try_for_each(|(param, arg)| {
            self.bind(param, arg).map_err(|mut error| {
                if error.span.is_none() && !error.message.is_empty() {
                    error.message = format!("for `{}` of `{name}`: {}", label(param), error.message);
                }
                error
            })
        })
    }

    fn fix_generic(&mut self, slot: usize, element: Element) -> Checked<()> {
        let Val::Generic(Same(generic)) = self.variables[slot].value else { return Ok(()) };
        let options = generic.options.iter().map(|name| self.named_element(name)).collect::<Checked<Vec<_>>>()?;
        if !options.is_empty() && !options.contains(&element) {
            let options: Vec<_> = options.iter().map(Element::to_string).collect();
            return Err(error(format!("`{}` must be {}, not {element}", generic.name.text, options.join(" or "))));
        }
        self.variables[slot].value = Val::Type(element);
        Ok(())
    }

    /// Checks `value`, fixing the type parameters and declaring the extents that the annotation is the first to name.
    pub(super) fn annotate(&mut self, value: Val<'m>, annotation: &'m Annotation) -> Checked<Val<'m>> {
        let (name, extents) = match (annotation, &value) {
            (Annotation::Tuple(annotations), Val::Tuple(parts)) if annotations.len() == parts.len() => {
                let parts = parts.iter().zip(annotations).map(|(part, own)| self.annotate(part.clone(), own));
                return parts.collect::<Checked<_>>().map(Val::Tuple);
            }
            (Annotation::Tuple(annotations), _) => {
                return Err(self.expected(&format!("a tuple of {}", annotations.len()), &value));
            }
            (Annotation::Named(name), _) => (name, &[][..]),
            (Annotation::Shaped(name, extents), _) => (name, &extents[..]),
        };
        let holds = match (name.text.as_str(), self.library.item(name.span, &name.text)) {
            ("fn", _) => matches!(value, Val::Function(..) | Val::Builtin(..) | Val::Closure(_)),
            ("span", _) => matches!(value, Val::Span(_)),
            (_, Some(Item::Record(record))) => matches!(value, Val::Record(own, _) if own == Same(record)),
            _ => return self.annotate_array(value, name, extents),
        };
        if holds { Ok(value) } else { Err(self.expected(&format!("a `{}`", name.text), &value)) }
    }

    fn annotate_array(&mut self, value: Val<'m>, name: &'m Name, extents: &'m [Expr]) -> Checked<Val<'m>> {
        let (own_element, shape) = self.element_and_shape(&value)?;
        if let Some(slot) = self.variable(&name.text) {
            self.fix_generic(slot, own_element)?;
        }
        let element = self.named_element(name)?;
        let any_shape = matches!(extents, [Expr { kind: ExprKind::Whole, .. }]);
        let mismatch = |own: &Self, detail: &str| {
            let written: Vec<_> = extents.iter().map(|extent| own.library.text(extent.span)).collect();
            let brackets = if written.is_empty() { String::new() } else { format!("[{}]", written.join(", ")) };
            own.expected(&format!("`{element}{brackets}`{detail}"), &value)
        };
        if !any_shape && extents.len() != shape.len() || matches!(value, Val::View(_)) && element != own_element {
            return Err(mismatch(self, ""));
        }
        for (extent, actual) in extents.iter().zip(shape).filter(|_| !any_shape) {
            match &extent.kind {
                ExprKind::Name(name) if self.is_free(name, extent.span) => self.declare(name, actual),
                _ => {
                    let wanted = self.eval(extent)?;
                    if let (Some(wanted), Some(actual)) = (self.known_integer(&wanted), self.known_integer(&actual))
                        && wanted != actual
                    {
                        return Err(mismatch(self, &format!(" with {} = {wanted}", self.library.text(extent.span))));
                    }
                }
            }
        }
        if value.is_number() { self.widen(&value, element).map(Val::Tile) } else { Ok(value) }
    }

    /// Whether no variable or item has this name.
    pub(super) fn is_free(&self, name: &str, span: Span) -> bool {
        self.variable(name).is_none() && self.library.item(span, name).is_none()
    }
}

fn label(param: &Binding) -> &str {
    if let Pattern::Name { name, .. } = &param.pattern { &name.text } else { "(…)" }
}

/// The first `implicit` parameters are not written between the brackets of a call.
fn check_count(name: &str, params: &[Binding], given: usize, implicit: usize) -> Checked<()> {
    if given == params.len() {
        return Ok(());
    }
    let labels: Vec<_> = params[implicit..].iter().map(label).collect();
    let wanted = counted(labels.len(), "argument", "arguments");
    Err(error(format!("`{name}` takes {wanted}, not {}", given.saturating_sub(implicit)))
        .help(format!("write `{name}({})`", labels.join(", "))))
}

//! Type checking by elaboration: one configuration of a kernel is run at compile time. Whatever is known then (numbers,
//! types, functions, tuples) is computed, calls are inlined, and the rest is emitted as Tile IR.

mod builtins;
mod calls;
mod control;
mod emitter;
mod expressions;
mod header;
mod host;
mod memory;
mod numbers;
mod sequences;
mod shapes;
mod statements;
mod values;

use crate::diagnostics::{Error, error};
use crate::module::{Library, Tiling};
use crate::ssa::{Span, Value};
use crate::syntax::ast;
use crate::{ir, limits};
use emitter::Emitter;
use std::cell::Cell;
use std::collections::BTreeMap;
use values::Val;
use warploom_types::{ParamId, Signature};

type Choices = BTreeMap<String, String>;
type Checked<T> = Result<T, Box<Error>>;

pub struct Failure {
    pub errors: Vec<Error>,
    /// Whether a limit on the work done cut it short.
    pub past_limit: bool,
}

pub fn kernel(
    library: &Library,
    tree: &ast::Kernel,
    choices: &Choices,
    tiling: &Tiling,
) -> Result<ir::Kernel, Failure> {
    let (grid, done) = Elaborator::run(library, |own| {
        own.header(tree, choices, tiling)?;
        own.grid(tree)
    })?;
    let mut program = done.ir.finish();
    program.prune();
    Ok(ir::Kernel { name: tree.name.text.clone(), signature: done.signature, grid, program })
}

/// What the `where` lines say of a configuration.
pub enum Verdict {
    Admitted(Signature),
    RuledOut,
    /// No `tune` constant had a part in it, so no other tiling would fare better.
    RuledOutAtAnyTiling,
}

pub fn verdict(library: &Library, tree: &ast::Kernel, choices: &Choices, tiling: &Tiling) -> Result<Verdict, Failure> {
    let (admitted, done) = Elaborator::run(library, |own| own.header(tree, choices, tiling))?;
    Ok(match (admitted, done.has_read_tiling.get()) {
        (true, _) => Verdict::Admitted(done.signature),
        (false, true) => Verdict::RuledOut,
        (false, false) => Verdict::RuledOutAtAnyTiling,
    })
}

/// For each `tune` group, each option's values.
pub fn tune_options(library: &Library, tree: &ast::Kernel, choices: &Choices) -> Result<Vec<Vec<Vec<i64>>>, Failure> {
    let (options, _) = Elaborator::run(library, |own| {
        own.parameters(tree, choices)?;
        let groups = tree.tunes.iter().map(|tune| {
            tune.options.iter().map(|option| option.iter().map(|value| own.eval_integer(value)).collect()).collect()
        });
        groups.collect()
    })?;
    Ok(options)
}

struct Elaborator<'m> {
    library: &'m Library,
    ir: Emitter,
    signature: Signature,
    /// The sizes of each parameter's axes.
    dimensions: Vec<Vec<Val<'m>>>,
    /// Run-time sizes, and the lengths that they are padded to.
    buckets: Vec<(Value, u32)>,
    /// The optional tensors that the enclosing branches show to be there.
    given: Vec<ParamId>,
    in_grid: bool,
    /// Those of the innermost call, oldest first.
    variables: Vec<Variable<'m>>,
    calls: Vec<Call>,
    has_read_tiling: Cell<bool>,
    /// Counts stores and assignments, to tell a statement that does nothing.
    effects: usize,
    steps: usize,
    depth: usize,
    past_limit: bool,
    errors: Vec<Error>,
}

#[derive(Clone)]
struct Variable<'m> {
    name: &'m str,
    value: Val<'m>,
    mutable: bool,
    /// Whether it is a `tune` constant.
    tuned: bool,
}

struct Call {
    callee: Span,
    site: Span,
    /// How many of its variables a closure brought along.
    captured: usize,
}

/// A failure whose cause is already recorded.
fn reported() -> Box<Error> {
    Box::default()
}

impl<'m> Elaborator<'m> {
    fn run<T>(library: &'m Library, work: impl FnOnce(&mut Self) -> Checked<T>) -> Result<(T, Self), Failure> {
        let mut own = Self {
            library,
            ir: Emitter::new(),
            signature: Signature { sizes: Vec::new(), params: Vec::new(), requirements: Vec::new() },
            dimensions: Vec::new(),
            buckets: Vec::new(),
            given: Vec::new(),
            in_grid: false,
            variables: Vec::new(),
            calls: Vec::new(),
            has_read_tiling: Cell::new(false),
            effects: 0,
            steps: 0,
            depth: 0,
            past_limit: false,
            errors: Vec::new(),
        };
        let result = work(&mut own);
        match own.record(result) {
            Some(value) if own.errors.is_empty() => Ok((value, own)),
            _ => Err(Failure { errors: own.errors, past_limit: own.past_limit }),
        }
    }

    /// Keeps an error for the report, so that checking can go on.
    fn record<T>(&mut self, result: Checked<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => self.with_call_site(error),
        };
        if !error.message.is_empty() && self.errors.iter().all(|known| known.span != error.span) {
            self.errors.push(*error);
            self.past_limit |= self.errors.len() > limits::ERRORS;
        }
        None
    }

    fn with_call_site(&self, mut error: Box<Error>) -> Box<Error> {
        let outermost = self.calls.first().map(|call| call.site);
        let holds = |site: &Span, span: Span| site.file == span.file && site.range().contains(&(span.start as usize));
        error.call = error.call.or(outermost.filter(|site| !error.span.is_some_and(|span| holds(site, span))));
        error
    }

    /// Runs `work` on the source at `span`, which its errors point to. So do its operations, unless it is in `std`.
    fn at<T>(&mut self, span: Span, work: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let outer = self.ir.span();
        if !self.library.is_std(span) {
            self.ir.set_span(span);
        }
        self.depth += 1;
        let result = self.step().and_then(|()| work(self)).map_err(|error| error.at(span));
        self.depth -= 1;
        self.ir.set_span(outer);
        result
    }

    fn step(&mut self) -> Checked<()> {
        self.steps += 1;
        let (what, limit) = if self.past_limit {
            return Err(reported());
        } else if self.steps > limits::STEPS {
            ("steps to compile", limits::STEPS)
        } else if self.ir.values() > limits::OPERATIONS {
            ("operations", limits::OPERATIONS)
        } else if self.depth > limits::INLINED_NESTING {
            ("levels of nesting", limits::INLINED_NESTING)
        } else if self.variables.len() > limits::PARTS {
            ("variables in one function", limits::PARTS)
        } else {
            return Ok(());
        };
        self.past_limit = true;
        Err(error(format!("this kernel takes more than {limit} {what}"))
            .help("calls and `for const` are expanded in place; use a plain `for`, or split the kernel"))
    }

    fn declare(&mut self, name: &'m str, value: Val<'m>) {
        self.variables.push(Variable { name, value, mutable: false, tuned: false });
    }

    fn variable(&self, name: &str) -> Option<usize> {
        let slot = self.variables.iter().rposition(|variable| variable.name == name)?;
        self.has_read_tiling.update(|earlier| earlier || self.variables[slot].tuned);
        Some(slot)
    }

    /// Runs `work`, then forgets the variables that it declared.
    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.variables.len();
        let result = work(self);
        self.variables.truncate(known);
        result
    }
}

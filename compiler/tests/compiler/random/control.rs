//! The grid, loops and branches, and the variables that they carry.

use super::products::SHORT_LIMIT;
use super::writer::{Counter, Fill, STORED, Scope, Value, Variable, Writer};
use warploom_types::Element::*;

const MOST_NESTING: usize = 3;
const LONG_LIMIT: f64 = 4e6;

impl Writer {
    pub fn grid_axes(&mut self) -> String {
        let counts = self.pick::<&[u32]>(&[&[1], &[2], &[3], &[5], &[1, 2], &[2, 1], &[2, 2], &[3, 2], &[2, 1, 2]]);
        let mut axes = Vec::new();
        for (axis, &count) in counts.iter().enumerate() {
            let length = if self.favours_dots { self.palette[(axis + counts.len()) % 2] } else { self.extent(64) };
            let (header, counter) = self.plain_sequence(count, count, length);
            axes.push(header);
            self.grid.push(counter);
        }
        axes.join(", ")
    }

    /// `0..n` or `tiles(n, length)`, of `steps` steps out of at most `count`.
    fn plain_sequence(&mut self, steps: u32, count: u32, length: u32) -> (String, Counter) {
        let name = self.name("t");
        if self.chance(0.4) {
            return (
                format!("{name} in 0..{}", self.scalar(steps as i32)),
                Counter { number: name, count, span: None },
            );
        }
        let end = (steps * length) as i32 - self.random.i32(0..length as i32);
        (format!("{name} in tiles({}, {length})", self.scalar(end)), spanned(name, count, length))
    }

    fn sequence(&mut self) -> (String, Counter) {
        let count = if self.scopes.len() > 1 { 2 } else { self.pick(&[2, 3, 4, 6]) };
        let length = if self.favours_dots { self.palette[2] } else { self.extent(64) };
        let (name, outer) = (self.name("t"), self.pick(&self.counters()).number);
        let ranged = |name: String| Counter { number: name, count, span: None };
        match self.random.u8(..12) {
            0 => (format!("{name} in {outer}..{count}"), ranged(name)),
            1 => (
                format!("{name} in tiles(min({outer} + 1, {count}) * {length}, {length})"),
                spanned(name, count, length),
            ),
            2 => (
                format!("{name} in 0..min({}, {count})", self.load(&[], I32, Fill::Indices(count + 1)).text),
                ranged(name),
            ),
            3 => (format!("const {name} in 0..2"), Counter { count: 2, ..ranged(name) }),
            6 => {
                let start = self.pick(&[-32, -5, 7, 16]);
                let (from, to) = (self.scalar(start), self.scalar(start + (count * length) as i32 - 1));
                (format!("{name} in tiles({from}, {to}, {length})"), spanned(name, count, length))
            }
            4 | 5 => {
                let together = self.pick(&[1, 1, 2, 4]);
                let together = if length.is_multiple_of(together) { together } else { 1 };
                let list = self.tensor("", I32, &[3, count * together], Fill::Indices(count * together));
                let entries = self.load(&[], I32, Fill::Indices(count * together + 1)).text;
                let (most, block) = (count * together, length / together);
                let blocks = format!("blocks({list}[{outer}], min({entries}, {most}), {block}, {together})");
                (format!("{name} in {blocks}"), spanned(name, count, length))
            }
            _ => {
                let steps = if self.chance(0.7) { count } else { self.random.u32(..count) };
                self.plain_sequence(steps, count, length)
            }
        }
    }

    fn declare(&mut self) -> Variable {
        let initial = if self.favours_dots && self.chance(0.75) {
            let (shape, element) = (self.palette[..2].to_vec(), self.pick(&[F32, F32, F32, I32]));
            let zeros = Value { text: format!("zeros<{element}>{shape:?}"), element, shape, bound: Some(0.0) };
            if self.chance(0.7) { zeros } else { self.partner(&zeros.shape, element) }
        } else if self.favours_dots && self.chance(0.6) {
            self.partner(&[self.palette[0], 1], F32)
        } else if self.chance(0.15) {
            let element = self.pick(&STORED);
            self.partner(&[], element)
        } else {
            self.subject()
        };
        let is_summed =
            initial.element == F32 && (self.favours_dots && initial.shape == self.palette[..2] || self.chance(0.5));
        let initial = if is_summed { initial.tame(100, F32) } else { initial };
        let (name, limit) = (self.name("s"), self.pick(&[SHORT_LIMIT, LONG_LIMIT]));
        self.line(&format!("let mut {name} = {};", initial.text));
        Variable { value: Value { text: name, bound: is_summed.then_some(limit), ..initial }, room: limit - 100.0 }
    }

    fn open(&mut self, header: impl FnOnce(&mut Self) -> (String, Scope)) {
        if self.scopes.len() > MOST_NESTING {
            return self.close();
        }
        let count = self.pick(if self.scopes.len() > 1 { &[0, 0, 1, 1] } else { &[1, 1, 1, 2, 2, 3] });
        let variables: Vec<_> = (0..count).map(|_| self.declare()).collect();
        let values = variables.iter().map(|variable| variable.value.clone()).collect();
        let (header, scope) = header(self);
        self.line(&format!("{header} {{"));
        self.scopes.push(Scope { variables, values, ..scope });
    }

    pub fn open_loop(&mut self) {
        self.open(|writer| {
            let (sequence, counter) = writer.sequence();
            (format!("for {sequence}"), Scope { counter: Some(counter), ..Scope::default() })
        });
    }

    pub fn open_branch(&mut self) {
        self.open(|writer| {
            let (counter, comparison) = (writer.pick(&writer.counters()).number, writer.comparison());
            let test = match writer.random.u8(..4) {
                0 => format!("{counter} % 2 {comparison} {}", writer.scalar(1)),
                1 => format!("{} {comparison} 0", writer.load(&[], I32, Fill::Small(1)).text),
                2 => format!("sum({}) % 3 {comparison} 0", writer.subject().cast(I32).text),
                _ => format!("{counter} {comparison} 1"),
            };
            (format!("if {test}"), Scope { may_have_else: true, ..Scope::default() })
        });
    }

    pub fn close(&mut self) {
        let depth = self.scopes.len() - 1;
        match self.scope().variables.len() {
            0 => self.update_any(),
            count => (0..count).for_each(|index| self.update(depth, index)),
        }
        self.store_unused();
        let mut scope = self.scopes.pop().expect("a loop or branch is open");
        if scope.may_have_else && self.chance(0.5) {
            self.line("} else {");
            scope.values.truncate(scope.variables.len());
            return self.scopes.push(Scope { may_have_else: false, ..scope });
        }
        self.line("}");
        scope.variables.into_iter().for_each(|variable| self.define(variable.value));
    }

    pub fn update_any(&mut self) {
        let depth = self.random.usize(1..self.scopes.len());
        if let Some(index) = self.random.choice(0..self.scopes[depth].variables.len()) {
            self.update(depth, index);
        }
    }

    fn update(&mut self, depth: usize, index: usize) {
        let variable = self.scopes[depth].variables[index].value.clone();
        let takes_dots =
            self.favours_dots && variable.shape == self.palette[..2] && matches!(variable.element, F32 | I32);
        let next = match variable.bound {
            _ if takes_dots && self.chance(0.9) => self.accumulate(&variable),
            Some(_) => {
                let term = self.broadcast_partner(&variable.shape, F32).tame(8, F32);
                Value { text: format!("{} + {}", variable.text, term.text), ..term }
            }
            None => self.binary(variable.clone()),
        };
        let steps: u32 = self.scopes[depth..].iter().filter_map(|scope| Some(scope.counter.as_ref()?.count)).product();
        let growth = variable.bound.and(next.bound).map_or(0.0, |bound| bound * f64::from(steps));
        let room = &mut self.scopes[depth].variables[index].room;
        if growth <= *room {
            *room -= growth;
            self.line(&format!("{} = {};", variable.text, next.text));
        }
    }

    /// The next value of an accumulator, with the bound of what it gains.
    fn accumulate(&mut self, sums: &Value) -> Value {
        let ([rows, columns, depth], name, limit) = (self.palette, &sums.text, sums.bound.unwrap_or(0.0));
        let mut left = self.find(|value| {
            value.shape.len() == 2 && value.shape[0] == rows && value.shape[1] <= 128 && value.text != *name
        });
        if left.is_none() && self.chance(0.3) {
            let element = self.pick(&[F32, F32, I32]);
            let scores = self.dot([rows, depth.min(64)], element, None, 0.0, None);
            self.define(scores);
            left = self.find(|value| value.shape == [rows, depth.min(64)]);
        }
        let keep = match &left {
            Some(left) if self.chance(0.6) => {
                let text = format!("max({} as f32, axis = 1)", left.text);
                self.define(Value { text, element: F32, shape: vec![rows, 1], bound: left.bound });
                self.partner(&[rows, 1], F32).text
            }
            _ => self.broadcast_partner(&[rows, columns], I32).text,
        };
        let rescaled = format!("{name} * (select({keep} as i32 % 3 == 0, -1, 1) as {})", sums.element);
        let shape = [rows, columns];
        match self.random.u8(..10) {
            0 if sums.element == F32 => {
                let (product, factor) = (self.dot(shape, F32, None, limit, left), self.broadcast_partner(&shape, F32));
                Value { text: format!("fma({}, {}, {name})", product.text, factor.tame(1, F32).text), ..product }
            }
            0..=2 => {
                let product = self.dot(shape, sums.element, None, limit, left);
                Value { text: format!("{} + {}", self.pick(&[name, &rescaled]), product.text), ..product }
            }
            3 | 4 => self.dot(shape, sums.element, Some(&rescaled), limit, left),
            _ => self.dot(shape, sums.element, Some(name), limit, left),
        }
    }
}

fn spanned(name: String, count: u32, length: u32) -> Counter {
    Counter { number: format!("{name}.number"), count, span: Some((name, length)) }
}

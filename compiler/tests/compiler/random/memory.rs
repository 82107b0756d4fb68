//! Steps that read and write tensors. Each access has a tensor of its own, sized so that some tiles are cut short.

use super::writer::{Counter, Fill, MOST_ELEMENTS, STORED, Tensor, Value, Writer};
use itertools::Itertools;
use warploom_types::Element::{self, *};

impl Writer {
    /// Adds a parameter with about these sizes. `access` is empty, `out` or `inout`.
    pub fn tensor(&mut self, access: &str, element: Element, reach: &[u32], fill: Fill) -> String {
        let name = self.name(if access.is_empty() { "x" } else { "y" });
        let is_aligned = (access.is_empty() && self.kernel.may_stream) || self.chance(0.6);
        let mut shape = Vec::new();
        for &reach in reach {
            let cut = if self.chance(0.4) { self.random.u32(..=reach / 3) } else { 0 };
            shape.push(if !is_aligned && self.chance(0.02) { 0 } else { (reach - cut) as usize });
        }
        if let Some(last) = shape.last_mut().filter(|_| is_aligned) {
            *last = last.next_multiple_of(16 / element.bytes());
        }
        let mut size = |&size: &usize| if size > 0 && self.chance(0.25) { size.to_string() } else { self.name("S") };
        let sizes = shape.iter().map(&mut size).join(", ");
        self.params.push(format!("{access} {name}: {element}[{sizes}]").trim().to_owned());
        let is_written = !access.is_empty();
        self.kernel.tensors.push(Tensor { name: name.clone(), element, shape, fill, is_written, is_aligned });
        name
    }

    /// A span of that length which moves with a counter, and about how far it reaches.
    pub fn span(&mut self, length: u32) -> (String, u32) {
        let counters = self.counters();
        let fitting = counters
            .iter()
            .filter(|_| self.random.u8(..4) > 0)
            .rfind(|counter| counter.span.as_ref().is_some_and(|span| span.1 == length));
        let counter = match fitting {
            Some(fitting) if self.chance(0.6) => fitting.clone(),
            _ if self.chance(0.2) => return (format!("span(0, {length})"), length),
            _ => self.pick(&[&counters[..], &counters[self.grid.len()..]].concat()),
        };
        let span = match counter.span {
            Some((name, own)) if own == length => name,
            _ => format!("span({} * {length}, {length})", counter.number),
        };
        let shift = self.pick(&[-32, -3, 1, 16]);
        let span = match self.random.u8(..if self.favours_dots { 32 } else { 12 }) {
            0 => format!("({span} + {shift})"),
            1 => format!("({span} + {})", self.scalar(shift)),
            _ => span,
        };
        (span, counter.count * length)
    }

    pub fn load(&mut self, shape: &[u32], element: Element, fill: Fill) -> Value {
        let flips = shape.len() == 2 && self.chance(0.35);
        let extents = if flips { vec![shape[1], shape[0]] } else { shape.to_vec() };
        let mut axes = extents.into_iter().map(|length| self.span(length)).collect_vec();
        if axes.is_empty() || self.chance(0.2) {
            let counter = self.pick(&self.counters());
            let place = if self.chance(0.7) { 0 } else { self.random.usize(..=axes.len()) };
            axes.insert(place, (counter.number, counter.count));
        }
        let (indices, reach): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let name = self.tensor("", element, &reach, fill);
        let text = format!("{name}[{}]{}", indices.join(", "), if flips { ".t()" } else { "" });
        Value { text, element, shape: shape.to_vec(), bound: fill.bound().filter(|_| element != E8m0) }
    }

    pub fn load_any(&mut self, shape: &[u32], element: Element) -> Value {
        let fill = self.pick(&[Fill::Small(2), Fill::Small(8), Fill::Bits]);
        self.load(shape, element, fill)
    }

    pub fn access(&mut self) {
        if self.chance(0.3) {
            let gathered = self.gather();
            return self.define(gathered);
        }
        let x = storable(self.subject());
        match self.random.u8(..6) {
            0 => self.store(x),
            1 => self.scatter(x),
            2 => self.atomic(x),
            3 => self.exchange(x),
            _ => self.round_trip(x),
        }
    }

    fn gather(&mut self) -> Value {
        let (element, size) = (self.pick(&STORED), self.random.u32(1..100));
        let index = match self.find(|value| value.elements() <= MOST_ELEMENTS && value.shape.len() < 4) {
            Some(found) if !found.shape.is_empty() => found.with(format!("({} as i32 % {size})", found.text), None),
            _ => {
                let shape = [self.extent(64)];
                self.load(&shape, I32, Fill::Indices(size))
            }
        };
        let (mut axes, mut shape) = (vec![(index.text.clone(), size)], index.shape.clone());
        let length = self.extent(MOST_ELEMENTS / index.elements());
        match self.random.u8(..4) {
            0 => {}
            1 => {
                axes.insert(0, self.span(length));
                shape.insert(0, length);
            }
            _ => {
                axes.push(self.span(length));
                shape.push(length);
            }
        }
        let (indices, reach): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let text = format!("{}[{}]", self.tensor("", element, &reach, Fill::Bits), indices.join(", "));
        Value { text, element, shape, bound: None }
    }

    /// Indices that no other instance shares, and their reach. The spans are `length` apart.
    fn own_window(&mut self, shape: &[u32]) -> (Vec<String>, Vec<u32>) {
        let mut counters = self.counters();
        counters.truncate(if self.chance(0.6) { counters.len() } else { self.grid.len() });
        let mut axes = shape.iter().map(|&length| (format!("span(0, {length})"), length)).collect_vec();
        for (axis, &length) in axes.iter_mut().zip(shape).rev() {
            if !counters.is_empty() && self.chance(0.7) {
                let counter = counters.remove(self.random.usize(..counters.len()));
                let shift = if self.chance(0.15) { self.pick(&[" - 16", " - 1", " + 3", " + 16"]) } else { "" };
                *axis = (format!("span({} * {length}{shift}, {length})", counter.number), counter.count * length);
            }
        }
        if !counters.is_empty() || axes.is_empty() {
            let flat = |(number, count): (String, u32), next: &Counter| {
                (format!("({number} * {} + {})", next.count, next.number), count * next.count)
            };
            axes.insert(0, counters.iter().fold(("0".to_owned(), 1), flat));
        }
        axes.into_iter().unzip()
    }

    fn store(&mut self, x: Value) {
        let (indices, reach) = self.own_window(&x.shape);
        let name = self.tensor("out", x.element, &reach, Fill::Small(1));
        self.line(&format!("{name}[{}] = {};", indices.join(", "), x.text));
    }

    pub fn store_unused(&mut self) {
        if self.kernel.tensors.is_empty() {
            self.operate();
        }
        for index in std::mem::take(&mut self.scope().unused) {
            let value = self.scope().values[index].clone();
            let is_narrowed = value.element == F32 && self.chance(0.4);
            let narrow = self.pick(&[F16, Bf16, E4m3]);
            self.store(if is_narrowed { value.cast(narrow) } else { storable(value) });
        }
    }

    /// Writes the rows in reverse, under a mask.
    fn scatter(&mut self, x: Value) {
        let (mut indices, reach) = self.own_window(&x.shape);
        let first = indices.len() - x.shape.len();
        indices[first] = format!("{} - 1 - {}.index()", reach[first], indices[first]);
        let (name, mask) = (self.tensor("out", x.element, &reach, Fill::Small(1)), self.index_test(&x.shape));
        self.line(&format!("scatter({name}[{}], {}, {mask});", indices.join(", "), x.text));
    }

    fn atomic(&mut self, x: Value) {
        let (element, size) = (self.pick(&[I32, U32, F32]), self.random.u32(1..40));
        let (operation, fill, x) = match element {
            F32 => ("add", Fill::Small(8), x.tame(2, F32)),
            _ => (self.pick(&["add", "min", "max", "and", "or", "xor"]), Fill::Bits, x.cast(element)),
        };
        let name = self.tensor("inout", element, &[size], fill);
        let index = self.load(&x.shape, I32, Fill::Indices(size));
        self.line(&format!("atomic_{operation}({name}[{}], {});", index.text, x.text));
    }

    /// No element is updated twice at once, so the old values have one right answer.
    fn exchange(&mut self, x: Value) {
        let (element, (indices, reach)) = (self.pick(&[I32, U32]), self.own_window(&x.shape));
        let (name, mask) = (self.tensor("inout", element, &reach, Fill::Bits), self.index_test(&x.shape));
        let (operation, x) = (self.pick(&["add", "exchange", "max"]), x.cast(element));
        self.define(x.with(format!("atomic_{operation}({name}[{}], {}, {mask})", indices.join(", "), x.text), None));
    }

    /// Writes a tile, reads it back in another order, and perhaps writes over it.
    fn round_trip(&mut self, x: Value) {
        let (mut indices, reach) = self.own_window(&x.shape);
        let name = self.tensor("inout", x.element, &reach, Fill::Small(1));
        let window = format!("{name}[{}]", indices.join(", "));
        self.line(&format!("{window} = {};", x.text));
        let last = indices.pop().expect("a tensor has an axis");
        indices.push(format!("2 * {last}.start + {} - {last}.index()", x.shape[x.shape.len() - 1] - 1));
        self.define(Value {
            text: format!("{name}[{}]", indices.join(", ")),
            bound: x.bound.map(|bound| bound.max(1.0)),
            ..x.clone()
        });
        if self.chance(0.5) {
            let next = self.partner(&x.shape, x.element);
            self.line(&format!("{window} = {};", next.text));
        }
    }
}

fn storable(value: Value) -> Value {
    if value.element == Bool || value.element.bits() >= 8 { value } else { value.cast(F16) }
}

impl Fill {
    fn bound(self) -> Option<f64> {
        match self {
            Fill::Small(limit) => Some(limit.into()),
            Fill::Scales => Some(4.0),
            Fill::Bits | Fill::Indices(_) => None,
        }
    }
}

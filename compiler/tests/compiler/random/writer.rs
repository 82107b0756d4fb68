//! The state of a kernel that is being written.
//!
//! Every kernel has one right answer, whatever the order of its sums: floats are summed only while they are known to be
//! small whole numbers, and nothing shows the sign of a zero or the payload of a NaN.

use fastrand::Rng;
use itertools::Itertools;
use std::fmt;
use warploom_types::Element::{self, *};

pub const STORED: [Element; 14] = [F32, F32, F16, F16, Bf16, E4m3, E5m2, E8m0, I8, U8, I32, U32, I64, Bool];
const EXTENTS: [u32; 20] = [1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 24, 32, 32, 33, 48, 64, 96, 100, 256];
/// Of a tile that no dot makes.
pub const MOST_ELEMENTS: u32 = 1536;

#[derive(Clone)]
pub struct Value {
    pub text: String,
    pub element: Element,
    pub shape: Vec<u32>,
    /// If all its elements are whole numbers, a bound on their magnitude.
    pub bound: Option<f64>,
}

/// An index of the grid or of a loop.
#[derive(Clone)]
pub struct Counter {
    pub number: String,
    /// `number` stays below this.
    pub count: u32,
    /// The name and length of its span, if it has one.
    pub span: Option<(String, u32)>,
}

pub struct Variable {
    pub value: Value,
    /// How much may yet be added to it, if it is a float that is summed.
    pub room: f64,
}

#[derive(Default)]
pub struct Scope {
    pub values: Vec<Value>,
    /// Indices into `values`. These are stored when the scope ends.
    pub unused: Vec<usize>,
    pub counter: Option<Counter>,
    /// Those that were declared for this loop or branch, just outside it.
    pub variables: Vec<Variable>,
    pub may_have_else: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// Whole numbers of at most this magnitude.
    Small(i32),
    Bits,
    /// Mostly from 0 to below this.
    Indices(u32),
    Scales,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub element: Element,
    pub shape: Vec<usize>,
    pub fill: Fill,
    pub is_written: bool,
    /// Whether its view must be one that can stream.
    pub is_aligned: bool,
}

pub struct Kernel {
    pub source: String,
    pub tensors: Vec<Tensor>,
    pub scalars: Vec<(String, i32)>,
    pub may_stream: bool,
    pub seed: u64,
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let tensors = self.tensors.iter().map(|tensor| format!("{}={:?}", tensor.name, tensor.shape));
        let scalars = self.scalars.iter().map(|(name, value)| format!("{name}={value}"));
        writeln!(formatter, "{}// {}", self.source, tensors.chain(scalars).join(" "))
    }
}

pub struct Writer {
    pub random: Rng,
    pub kernel: Kernel,
    pub params: Vec<String>,
    pub grid: Vec<Counter>,
    pub scopes: Vec<Scope>,
    /// The rows, columns and depth that dots favour, so that their tiles often match.
    pub palette: [u32; 3],
    pub favours_dots: bool,
    body: String,
    names: u32,
}

impl Writer {
    pub fn kernel(frame: u64, steps: &[u64]) -> Kernel {
        let mut random = Rng::with_seed(frame);
        let (favours_dots, may_stream) = (random.bool(), random.u8(..5) > 0);
        let kernel =
            Kernel { source: String::new(), tensors: Vec::new(), scalars: Vec::new(), may_stream, seed: frame };
        let (params, grid, body) = Default::default();
        let scopes = vec![Scope::default()];
        let mut writer = Writer { random, kernel, params, grid, scopes, palette: [0; 3], favours_dots, body, names: 0 };
        writer.palette = writer.product_extents();
        let axes = writer.grid_axes();
        // Dots make large tiles, which are slow to compile.
        if favours_dots && writer.chance(0.5) {
            writer.open_loop();
        }
        for &step in &steps[..steps.len().min(if favours_dots { 5 } else { usize::MAX })] {
            writer.random.seed(step);
            writer.step();
        }
        writer.random.seed(frame);
        while writer.scopes.len() > 1 {
            writer.close();
        }
        writer.store_unused();
        let Writer { params, body, kernel, .. } = writer;
        Kernel {
            source: format!("kernel random({}) {{\n  grid {axes} {{\n{body}  }}\n}}\n", params.join(", ")),
            ..kernel
        }
    }

    fn step(&mut self) {
        if self.chance(if self.favours_dots { 0.3 } else { 0.02 }) {
            return if self.chance(if self.scopes.len() > 1 { 0.3 } else { 0.6 }) {
                self.open_loop()
            } else {
                self.product()
            };
        }
        if self.favours_dots && self.scopes.len() > 1 && self.chance(0.25) {
            return self.close();
        }
        match self.random.u8(..20) {
            0 | 1 => self.open_loop(),
            2 => self.open_branch(),
            3 | 4 if self.scopes.len() > 1 => self.close(),
            5 if self.scopes.len() > 1 => self.update_any(),
            6..=8 => self.access(),
            _ => self.operate(),
        }
    }

    pub fn chance(&mut self, likelihood: f64) -> bool {
        self.random.f64() < likelihood
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())].clone()
    }

    pub fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    pub fn line(&mut self, text: &str) {
        self.body += &format!("{}{text}\n", "  ".repeat(self.scopes.len() + 1));
    }

    pub fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the grid's scope stays")
    }

    pub fn scalar(&mut self, value: i32) -> String {
        let name = self.name("n");
        self.params.push(format!("{name}: i32"));
        self.kernel.scalars.push((name.clone(), value));
        name
    }

    pub fn counters(&self) -> Vec<Counter> {
        self.grid.iter().chain(self.scopes.iter().filter_map(|scope| scope.counter.as_ref())).cloned().collect()
    }

    pub fn extent(&mut self, most: u32) -> u32 {
        self.pick(&EXTENTS[..EXTENTS.partition_point(|&extent| extent <= most.max(1))])
    }

    pub fn shape(&mut self) -> Vec<u32> {
        let (rank, mut room) = (self.pick(&[1, 2, 2, 2, 2, 3, 3, 4]), MOST_ELEMENTS);
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.insert(0, self.extent(room));
            room /= shape[0];
        }
        shape
    }

    /// Names a value, which later steps may use.
    pub fn define(&mut self, value: Value) {
        let (name, text) = (self.name("v"), if self.chance(0.1) { self.if_given(&value) } else { value.text.clone() });
        self.line(&format!("let {name} = {text};"));
        let scope = self.scope();
        scope.unused.push(scope.values.len());
        scope.values.push(Value { text: name, ..value });
    }

    /// Makes the latest input optional, if only this value reads it, and perhaps leaves it out of the launch.
    fn if_given(&mut self, Value { text, element, shape, .. }: &Value) -> String {
        let input = self.kernel.tensors.last().filter(|last| !last.is_written && !shape.is_empty());
        let is_read_in = |text: &str, name: &str| text.contains(&format!("{name}["));
        let name = input.map(|input| input.name.clone());
        let Some(name) = name.filter(|name| is_read_in(text, name) && !is_read_in(&self.body, name)) else {
            return text.clone();
        };
        let declaration = self.params.iter_mut().find(|param| param.starts_with(&format!("{name}:")));
        declaration.expect("each tensor is a parameter").push('?');
        if self.chance(0.4) {
            self.kernel.tensors.pop();
        }
        format!("if given({name}) {{ {text} }} else {{ zeros<{element}>{shape:?} }}")
    }

    /// Takes a value in scope that suits, favouring the latest.
    pub fn find(&mut self, suits: impl Fn(&Value) -> bool) -> Option<Value> {
        let places = self.scopes.iter().enumerate().flat_map(|(depth, scope)| {
            scope.values.iter().positions(&suits).map(move |index| (depth, index)).collect_vec()
        });
        let places = places.collect_vec();
        let latest = *places.last()?;
        let (depth, index) = if self.chance(0.6) { latest } else { self.pick(&places) };
        self.scopes[depth].unused.retain(|&unused| unused != index);
        Some(self.scopes[depth].values[index].clone())
    }

    /// A value in scope, or a new load.
    pub fn subject(&mut self) -> Value {
        let found = if self.chance(0.9) { self.find(|value| !value.shape.is_empty()) } else { None };
        found.unwrap_or_else(|| {
            let (shape, element) = (self.shape(), self.pick(&STORED));
            self.load_any(&shape, element)
        })
    }

    /// A value of this shape and type.
    pub fn partner(&mut self, shape: &[u32], element: Element) -> Value {
        let found = if self.chance(0.6) { self.find(|value| value.shape == shape) } else { None };
        found.unwrap_or_else(|| self.load_any(shape, if element.bits() < 8 { I8 } else { element })).cast(element)
    }

    /// The same, or one that broadcasts to the shape.
    pub fn broadcast_partner(&mut self, shape: &[u32], element: Element) -> Value {
        let mut shape = shape.to_vec();
        if self.chance(0.5) {
            shape.iter_mut().for_each(|extent| *extent = if self.random.bool() { 1 } else { *extent });
            shape.drain(..self.pick(&[0, 0, 1, 4]).min(shape.len()));
        }
        self.partner(&shape, element)
    }
}

impl Value {
    /// A value of the same shape and type.
    pub fn with(&self, text: String, bound: Option<f64>) -> Value {
        // Rounding a whole number to a float leaves it whole, and arithmetic on integers may wrap.
        let bound = match self.element {
            Bool => Some(1.0),
            E8m0 => None,
            F32 => bound.filter(|&bound| bound < 1e7),
            element if element.is_float() => {
                bound.map(|bound| if bound > 4.0 { 2.0 * bound } else { bound }).filter(|&bound| bound < 6e4)
            }
            element => (element.bits() <= 8).then_some(255.0),
        };
        Value { text, bound, ..self.clone() }
    }

    pub fn cast(self, element: Element) -> Value {
        if element == self.element {
            return self;
        }
        Value { element, ..self.clone() }.with(format!("({} as {element})", self.text), self.bound)
    }

    /// Whole numbers from `-limit` to `limit`, in a signed type that holds them.
    pub fn tame(self, limit: i32, element: Element) -> Value {
        let bound = self.bound.filter(|&bound| bound <= limit.into());
        let text = if bound.is_some() { self.text.clone() } else { format!("({} as i32 % {})", self.text, limit + 1) };
        let from = if bound.is_some() { self.element } else { I32 };
        Value { bound: bound.or(Some(limit.into())), ..Value { text, element: from, ..self }.cast(element) }
    }

    pub fn elements(&self) -> u32 {
        self.shape.iter().product()
    }
}

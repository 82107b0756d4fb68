//! Runs Tile IR on the CPU, one instance after another. What it computes is what a kernel means.

mod memory;
mod tiles;

use crate::ir::{Block, Inst, Kernel, Op, Type};
use crate::ssa::{Kind, Span, Value};
use memory::{Clash, Memory};
use std::rc::Rc;
use warploom_types::{BindError, Bindings, Element, Given, HostTensor, Literal};

/// What is passed for one parameter.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// Leaves out an optional tensor, or takes a scalar's default.
    Nothing,
    Scalar(Literal),
    Tensor(HostTensor),
}

#[derive(Debug, thiserror::Error)]
pub enum InterpretError {
    #[error(transparent)]
    Arguments(#[from] BindError),
    #[error("the grid has more than {} instances", i32::MAX)]
    Grid,
    /// The result would depend on an order that the language leaves open. [`Module::error`](crate::Module::error)
    /// shows where.
    #[error("{message}")]
    Conflict { span: Span, message: String },
}

/// Runs a [verified](crate::ir::verify) kernel on one argument for each parameter, and changes its outputs in place.
/// `print` writes to standard error.
pub fn interpret(kernel: &Kernel, arguments: &mut [Argument]) -> Result<(), InterpretError> {
    interpret_printing(kernel, arguments, &mut |line| eprintln!("{line}"))
}

/// As [`interpret`], and passes each line of `print` to `print`.
pub fn interpret_printing(
    kernel: &Kernel,
    arguments: &mut [Argument],
    print: &mut dyn FnMut(&str),
) -> Result<(), InterpretError> {
    let bindings = kernel.signature.bind(&arguments.iter().map(Argument::given).collect::<Vec<_>>())?;
    let extent = |extent| bindings.evaluate(extent).map(|count| count.max(0) as usize);
    let grid: Vec<_> = kernel.grid.iter().map(extent).collect::<Option<_>>().ok_or(InterpretError::Grid)?;
    let instances = grid.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent));
    let instances = i32::try_from(instances).map_err(|_| InterpretError::Grid)? as u32;
    let values = vec![Tile::default(); kernel.program.types.len()];
    let mut machine =
        Machine { kernel, bindings, grid, memory: Memory::new(&kernel.signature, arguments), values, print };
    (0..instances).try_for_each(|instance| {
        machine.memory.instance = instance;
        machine.block(&kernel.program.body, Vec::new()).map(drop)
    })
}

impl Argument {
    pub fn given(&self) -> Given<'_> {
        match self {
            Self::Nothing => Given::Nothing,
            Self::Scalar(value) => Given::Scalar(*value),
            Self::Tensor(tensor) => tensor.given(),
        }
    }

    pub fn tensor(&self) -> Option<&HostTensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<HostTensor> for Argument {
    fn from(tensor: HostTensor) -> Self {
        Self::Tensor(tensor)
    }
}

/// Elements in row-major order.
type Tile = Rc<[Literal]>;

#[derive(Clone, Copy)]
struct Operand<'a> {
    ty: &'a Type,
    data: &'a [Literal],
}

struct Machine<'a> {
    kernel: &'a Kernel,
    bindings: Bindings,
    grid: Vec<usize>,
    memory: Memory<'a>,
    values: Vec<Tile>,
    print: &'a mut dyn FnMut(&str),
}

impl Machine<'_> {
    fn read(&self, values: &[Value]) -> Vec<Tile> {
        values.iter().map(|value| self.values[value.index()].clone()).collect()
    }

    fn define(&mut self, values: &[Value], tiles: Vec<Tile>) {
        values.iter().zip(tiles).for_each(|(value, tile)| self.values[value.index()] = tile);
    }

    fn block(&mut self, block: &Block, arguments: Vec<Tile>) -> Result<Vec<Tile>, InterpretError> {
        self.define(&block.params, arguments);
        for inst in &block.insts {
            let args = self.read(&inst.args);
            let results = match &inst.kind {
                Kind::Op(op) => vec![self.op(op, inst, &args).map_err(|clash| self.conflict(clash, inst.span))?],
                Kind::If(arms) => self.block(&arms[usize::from(args[0][0].0 == 0)], Vec::new())?,
                Kind::For(body) => (args[0][0].0 as i32..args[1][0].0 as i32)
                    .try_fold(args[2..].to_vec(), |carried, counter| {
                        self.block(body, [vec![integer(counter.into())], carried].concat())
                    })?,
            };
            self.define(&inst.results, results);
        }
        Ok(self.read(&block.yields))
    }

    fn op(&mut self, op: &Op, inst: &Inst, args: &[Tile]) -> Result<Tile, Clash> {
        let program = &self.kernel.program;
        let args: Vec<_> =
            inst.args.iter().zip(args).map(|(&arg, data)| Operand { ty: program.type_of(arg), data }).collect();
        Ok(match *op {
            Op::Constant(literal) => Rc::new([literal]),
            Op::Size(size) => integer(self.bindings.sizes()[size.0 as usize]),
            Op::Scalar(param) => Rc::new([self.bindings.scalar(param)]),
            Op::Present(tensor) => integer(self.memory.has(tensor).into()),
            Op::GridIndex(axis) => integer(self.position(self.memory.instance)[axis as usize] as i64),
            Op::Load(ref window) => self.memory.load(window.tensor, &self.memory.window(window, &args))?,
            Op::Gather(tensor) => self.memory.load(tensor, &self.memory.gathered(tensor, &args))?,
            Op::Store(ref window) => {
                self.memory.store(window.tensor, &self.memory.window(window, &args), args[args.len() - 1].data)?
            }
            Op::Scatter(tensor) => {
                self.memory.store(tensor, &self.memory.scattered(tensor, &args), args[args.len() - 2].data)?
            }
            Op::Atomic(tensor, op) => {
                self.memory.update(tensor, op, &self.memory.scattered(tensor, &args), args[args.len() - 2].data)?
            }
            Op::Print(ref label) => {
                let head = [format!("{:?}", self.position(self.memory.instance)), label.clone()];
                let words =
                    head.into_iter().chain(args.iter().map(|arg| show(arg.ty.element, &arg.ty.shape, arg.data)));
                (self.print)(&words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "));
                Tile::default()
            }
            _ => tiles::compute(op, &args, program.type_of(inst.results[0])),
        })
    }

    fn position(&self, instance: u32) -> Vec<usize> {
        unflatten(instance as usize, &self.grid)
    }

    fn conflict(&self, clash: Clash, span: Span) -> InterpretError {
        let name = &self.kernel.signature.param(clash.tensor).name;
        let (own, element) = (self.position(self.memory.instance), format!("{name}{:?}", clash.element));
        let message = match clash.earlier {
            Some((other, touch)) => format!(
                "instance {own:?} {} `{element}`, which instance {:?} {}; instances run in no fixed order",
                clash.touch.verb(),
                self.position(other),
                touch.verb()
            ),
            None => format!("instance {own:?} writes different values to `{element}` in one store; mask all but one"),
        };
        InterpretError::Conflict { span, message }
    }
}

fn integer(value: i64) -> Tile {
    Rc::new([Element::I32.encode_integer(value)])
}

/// The coordinates of a row-major index.
fn unflatten(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, extent) in coordinates.iter_mut().zip(shape).rev() {
        (index, *coordinate) = (index / extent, index % extent);
    }
    coordinates
}

fn show(element: Element, shape: &[u32], data: &[Literal]) -> String {
    let Some((&extent, inner)) = shape.split_first() else { return element.show_literal(data[0]) };
    let parts: Vec<_> = data.chunks(data.len() / extent as usize).map(|part| show(element, inner, part)).collect();
    format!("[{}]", parts.join(", "))
}

//! Tile IR: one specialisation of a kernel, inlined, as SSA over tiles. It knows no target.

pub mod arithmetic;
mod verify;

pub(crate) use verify::shown_present;
pub use verify::{accumulator, takes_scales, verify};

use crate::ssa::{self, Operation};
use std::fmt;
use warploom_types::{Element, Literal, ParamId, ParamKind, Signature, SizeExpr, SizeId};

pub type Program = ssa::Program<Op, Type>;
pub type Block = ssa::Block<Op>;
pub type Inst = ssa::Inst<Op>;
pub type Builder = ssa::Builder<Op, Type>;

/// A kernel with its types, static choices and tile sizes fixed.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    pub signature: Signature,
    /// The number of instances along each grid axis.
    pub grid: Vec<SizeExpr>,
    /// What one instance does. Loop bounds are i32 scalars and conditions are bool scalars.
    pub program: Program,
}

/// A tile. A scalar has no axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub element: Element,
    pub shape: Vec<u32>,
}

/// Elementwise operands have the shape of the result, and one element type: nothing is implicit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A scalar.
    Constant(Literal),
    /// An i32 scalar.
    Size(SizeId),
    /// The value of a scalar parameter.
    Scalar(ParamId),
    /// Whether an optional tensor was given. It is only accessed where this holds.
    Present(ParamId),
    /// This instance's i32 position along a grid axis.
    GridIndex(u32),
    /// The i32 tile 0, 1, 2, … of one axis.
    Iota,
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// Gives bool. Only `NotEqual` holds for a NaN.
    Compare(CompareOp),
    /// `condition, if_true, if_false`.
    Select,
    /// `a · b + c` of f32 operands, rounded once to the float type of the result. Nothing else is ever fused.
    Fma,
    /// Converts the value. To a float: through f32, to nearest even; e2m1, e4m3 and e5m2 saturate, and e8m0 rounds up.
    /// Float to integer: toward zero, saturating, NaN to 0. Integer to integer: wraps. To bool: `x != 0`.
    Cast,
    /// Reinterprets the bits, never of bools. The last axis scales by the ratio of widths; element 0 is the low bits.
    Bitcast,
    /// Repeats a scalar, or the axes of extent 1 of a tile of the result's rank.
    Broadcast,
    /// Keeps row-major order.
    Reshape,
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Permute(Vec<u32>),
    /// As many elements from `start` as the result has along `axis`.
    Slice {
        axis: u32,
        start: u32,
    },
    /// Joins any number of operands.
    Concat {
        axis: u32,
    },
    /// Folds `axis` to extent 1, in any order, with `Add`, `Min`, `Max`, `And`, `Or` or `Xor`.
    /// Elements are f32, i32, u32, i64 or bool.
    Reduce {
        op: BinaryOp,
        axis: u32,
    },
    /// The inclusive running sum of f32, i32, u32 or i64.
    PrefixSum {
        axis: u32,
    },
    /// `a[M, K], b[K, N]` and optionally `acc[M, N]`: the product, plus `acc`. Floats accumulate in f32 and integers of
    /// up to 8 bits in i32. `a` and `b` have one type, or are e4m3 and e5m2, or differ in sign alone.
    ///
    /// `acc` may be followed by `a_scales[M, G]` and `b_scales[G, N]`, which multiply the `G` equal blocks along K.
    /// [`takes_scales`] says of which types.
    Dot,
    /// Operands: the window's coordinates. Elements outside the tensor read as zero bits.
    Load(Window),
    /// Operands: the window's coordinates, then the tile. Elements outside the tensor are dropped.
    Store(Window),
    /// Operands: one i32 tile of the result's shape for each axis of the tensor.
    Gather(ParamId),
    /// Operands: as for `Gather`, then the values, then a bool mask, all of one shape.
    Scatter(ParamId),
    /// Operands: as for `Scatter`. Gives the old values, and zero where masked or outside. i32 and u32; f32 too for
    /// `Add` and `Exchange`.
    Atomic(ParamId, AtomicOp),
    /// Shows the label and any operands in the interpreter. It does nothing on a device.
    Print(String),
}

/// A box of a tensor. The tile has one axis for each [`Index::Span`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub tensor: ParamId,
    pub axes: Vec<Index>,
}

/// How a window cuts one axis. Coordinates are i32 scalars, in axis order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    /// One coordinate.
    Point,
    /// `pieces` runs of `length` elements laid end to end, with one coordinate for the start of each.
    Span { length: u32, pieces: u32 },
}

/// `Neg` and `Abs` take f32 or a signed integer of 32 or 64 bits, `Not` a bool or an integer of that width, and the
/// rest f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    Abs,
    Not,
    /// Gives its bool as it is, and says that it is seldom true.
    Rarely,
    Floor,
    Ceil,
    /// To nearest even.
    Round,
    /// Correctly rounded.
    Sqrt,
    /// This and those below are the hardware's approximations, which flush subnormals to zero.
    Exp2,
    Log2,
    Reciprocal,
    Rsqrt,
    Sin,
    Cos,
    /// Relative error up to 2⁻¹¹.
    TanhApprox,
}

/// On f32, i32, u32 and i64, and `And`, `Or` and `Xor` on bool: narrower types are cast up and back. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Correctly rounded for f32. Integers round toward zero, and dividing by zero gives 0.
    Div,
    /// Integers only: `a - a / b * b`.
    Rem,
    /// `Min` and `Max` ignore a NaN operand.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Shifts take their count modulo the width. `Shr` keeps the sign of a signed type.
    Shl,
    Shr,
}

/// On f32, i32, u32 and i64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CompareOp {
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
}

impl Op {
    /// The tensor that it reads or writes.
    pub fn tensor(&self) -> Option<ParamId> {
        match self {
            Self::Load(window) | Self::Store(window) => Some(window.tensor),
            Self::Gather(tensor) | Self::Scatter(tensor) | Self::Atomic(tensor, _) => Some(*tensor),
            _ => None,
        }
    }
}

impl Operation for Op {
    fn has_effect(&self) -> bool {
        matches!(self, Self::Store(_) | Self::Scatter(_) | Self::Atomic(..) | Self::Print(_))
    }
}

impl Type {
    pub fn scalar(element: Element) -> Self {
        Self { element, shape: Vec::new() }
    }

    pub fn elements(&self) -> u32 {
        self.shape.iter().product()
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signature = &self.signature;
        writeln!(f, "kernel {}", self.name)?;
        for (id, param) in signature.params.iter().enumerate() {
            write!(f, "param {id} {}: {}", param.name, param.element)?;
            match &param.kind {
                ParamKind::Tensor { shape, access, presence } => {
                    writeln!(f, "[{}] {access:?} {presence:?}", signature.show_axes(shape))?;
                }
                ParamKind::Scalar { fixed: Some(value), .. } => {
                    writeln!(f, " = {}", param.element.show_literal(*value))?
                }
                ParamKind::Scalar { .. } => writeln!(f)?,
            }
        }
        signature.requirements.iter().try_for_each(|requirement| writeln!(f, "require {}", requirement.text))?;
        writeln!(f, "sizes {}\ngrid {}", signature.sizes.join(", "), signature.show_axes(&self.grid))?;
        self.program.fmt(f)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shape.is_empty() {
            write!(f, "{}", self.element)
        } else {
            write!(f, "{}{:?}", self.element, self.shape)
        }
    }
}

impl Index {
    /// How many coordinates it takes.
    pub fn coordinates(self) -> usize {
        match self {
            Self::Point => 1,
            Self::Span { pieces, .. } => pieces as usize,
        }
    }
}

impl Window {
    /// Pairs each axis with its share of an instruction's `operands`.
    pub fn split<'a, T>(&'a self, mut operands: &'a [T]) -> impl Iterator<Item = (Index, &'a [T])> {
        self.axes.iter().map(move |&index| {
            let (own, rest) = operands.split_at(index.coordinates());
            operands = rest;
            (index, own)
        })
    }
}

//! What each value depends on, and what divides it.

use super::is_pure;
use std::ops::BitOr;
use warploom_dsl::ir::{BinaryOp, Block, Inst, Kernel, Op};
use warploom_dsl::ssa::{Kind, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dependence {
    /// One bit for each grid axis.
    pub grid_axes: u32,
    pub on_loads: bool,
    /// On a tile or a written tensor, so that only the computing warps know it.
    pub on_tiles: bool,
    pub on_dots: bool,
}

impl BitOr for Dependence {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            grid_axes: self.grid_axes | other.grid_axes,
            on_loads: self.on_loads | other.on_loads,
            on_tiles: self.on_tiles | other.on_tiles,
            on_dots: self.on_dots | other.on_dots,
        }
    }
}

impl Dependence {
    pub fn on_axis(self, axis: u32) -> bool {
        self.grid_axes.checked_shr(axis).is_some_and(|bits| bits & 1 == 1)
    }
}

/// Side tables under the ids of values.
pub struct Facts {
    data: Vec<Dependence>,
    control: Vec<Dependence>,
    trailing_zeros: Vec<u32>,
    carried: Vec<bool>,
    changed: bool,
}

impl Facts {
    pub fn of(kernel: &Kernel) -> Self {
        let values = kernel.program.types.len();
        let none = vec![Dependence::default(); values];
        let mut facts = Self {
            data: none.clone(),
            control: none,
            trailing_zeros: vec![0; values],
            carried: vec![false; values],
            changed: true,
        };
        while std::mem::take(&mut facts.changed) {
            facts.visit(kernel, &kernel.program.body, Dependence::default());
        }
        facts
    }

    /// What the values depend on.
    pub fn data(&self, values: &[Value]) -> Dependence {
        values.iter().fold(Dependence::default(), |all, value| all | self.data[value.index()])
    }

    /// What decides whether, and how often, a value is computed.
    pub fn control(&self, value: Value) -> Dependence {
        self.control[value.index()]
    }

    /// Whether an integer is known to be a multiple of `divisor`, a power of two.
    pub fn divides(&self, divisor: u32, value: Value) -> bool {
        self.trailing_zeros[value.index()] >= divisor.trailing_zeros()
    }

    /// Whether a loop hands the value from one step to the next.
    pub fn is_carried(&self, value: Value) -> bool {
        self.carried[value.index()]
    }

    fn add(&mut self, value: Value, dependence: Dependence) {
        let known = &mut self.data[value.index()];
        self.changed |= *known != *known | dependence;
        *known = *known | dependence;
    }

    fn visit(&mut self, kernel: &Kernel, block: &Block, control: Dependence) {
        for inst in &block.insts {
            inst.results.iter().for_each(|result| self.control[result.index()] = control);
            match &inst.kind {
                Kind::Op(op) => self.visit_op(kernel, op, inst),
                Kind::For(body) => {
                    let bounds = self.data(&inst.args[..2]);
                    self.add(body.params[0], self.data(&inst.args[..1]));
                    for (slot, &result) in inst.results.iter().enumerate() {
                        let carried = self.data(&[inst.args[slot + 2], body.yields[slot]]);
                        self.carried[body.params[slot + 1].index()] = true;
                        self.add(body.params[slot + 1], carried);
                        self.add(result, carried | bounds);
                    }
                    self.visit(kernel, body, control | bounds);
                }
                Kind::If(arms) => {
                    arms.iter().for_each(|arm| self.visit(kernel, arm, control | self.data(&inst.args)));
                    for (slot, &result) in inst.results.iter().enumerate() {
                        self.add(result, self.data(&[inst.args[0], arms[0].yields[slot], arms[1].yields[slot]]));
                    }
                }
            }
        }
    }

    fn visit_op(&mut self, kernel: &Kernel, op: &Op, inst: &Inst) {
        let &[result] = &inst.results[..] else { return };
        let own = Dependence {
            grid_axes: if let Op::GridIndex(axis) = op { 1 << axis } else { 0 },
            on_loads: op.tensor().is_some(),
            on_tiles: !kernel.program.type_of(result).shape.is_empty() || !is_pure(&kernel.signature, op),
            on_dots: *op == Op::Dot,
        };
        self.add(result, own | self.data(&inst.args));
        let zeros = |at: usize| self.trailing_zeros[inst.args[at].index()];
        self.trailing_zeros[result.index()] = match op {
            Op::Constant(literal) => literal.0.trailing_zeros(),
            Op::Binary(BinaryOp::Mul) => (zeros(0) + zeros(1)).min(u64::BITS),
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max) => zeros(0).min(zeros(1)),
            Op::Select => zeros(1).min(zeros(2)),
            _ => 0,
        };
    }
}

//! Finds the gathers and scatters that take whole rows, such as `x[ids, span]`. Those can move vectors.

use crate::plan::{Inst, Op, Program};
use warploom_dsl::ir::{self, BinaryOp};
use warploom_dsl::ssa::Value;

/// Whether the last index counts up from one scalar along the tile's last axis, and no other index or mask varies along it.
pub fn takes_rows(program: &Program, access: &Inst) -> bool {
    let (indices, mask) = match &access.args[..] {
        [indices @ .., _, mask] if access.results.is_empty() => (indices, Some(mask)),
        indices => (indices, None),
    };
    let (&columns, others) = indices.split_last().expect("a tensor has an axis");
    let tiles = Tiles { program, definitions: program.definitions() };
    tiles.counts_up(columns) && others.iter().chain(mask).all(|&tile| tiles.width(tiles.unbroadcast(tile)) == 1)
}

struct Tiles<'a> {
    program: &'a Program,
    definitions: Vec<Option<&'a Inst>>,
}

impl Tiles<'_> {
    fn shape(&self, tile: Value) -> &[u32] {
        &self.program.type_of(tile).layout().shape
    }

    fn width(&self, tile: Value) -> u32 {
        self.shape(tile).last().copied().unwrap_or(1)
    }

    fn definition(&self, tile: Value) -> Option<(&ir::Op, &[Value])> {
        let inst = self.definitions[tile.index()]?;
        if let Some(Op::Tile(op)) = inst.op() { Some((op, &inst.args)) } else { None }
    }

    fn unbroadcast(&self, tile: Value) -> Value {
        match self.definition(tile) {
            Some((ir::Op::Broadcast, &[source])) => self.unbroadcast(source),
            _ => tile,
        }
    }

    fn counts_up(&self, tile: Value) -> bool {
        let shifts = |counter, by| self.counts_up(counter) && self.shape(self.unbroadcast(by)).is_empty();
        match self.definition(tile) {
            Some((ir::Op::Iota, _)) => true,
            Some((ir::Op::Broadcast | ir::Op::Reshape, &[source])) => {
                self.width(source) == self.width(tile) && self.counts_up(source)
            }
            Some((ir::Op::Binary(BinaryOp::Add), &[left, right])) => shifts(left, right) || shifts(right, left),
            _ => false,
        }
    }
}

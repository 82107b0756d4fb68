//! Finds the gathers and scatters that take whole rows, such as `x[ids, span]`. Those can move vectors.

use warploom_dsl::ir::{BinaryOp, Op};
use warploom_dsl::ssa::{Inst, Program, Value};

/// A program, with what defines each of its values.
pub struct Defined<'a, O, T> {
    pub program: &'a Program<O, T>,
    pub definitions: Vec<Option<&'a Inst<O>>>,
}

impl<'a, O, T> Defined<'a, O, T> {
    pub fn new(program: &'a Program<O, T>) -> Self {
        Self { program, definitions: program.definitions() }
    }
}

/// Tile IR, or a later form that keeps its operations.
pub trait Tiles {
    fn shape(&self, tile: Value) -> &[u32];

    fn definition(&self, tile: Value) -> Option<(&Op, &[Value])>;

    /// The scalars whose sum the last index counts up from along the tile's last axis, if it does, and if no other index
    /// or `mask` varies along that axis.
    fn row_start(&self, indices: &[Value], mask: Option<&Value>) -> Option<Vec<Value>> {
        let (&columns, others) = indices.split_last()?;
        let same_along_rows = others.iter().chain(mask).all(|&tile| self.width(self.unbroadcast(tile)) == 1);
        self.counts_up_from(columns).filter(|_| same_along_rows)
    }

    fn width(&self, tile: Value) -> u32 {
        self.shape(tile).last().copied().unwrap_or(1)
    }

    fn unbroadcast(&self, tile: Value) -> Value {
        match self.definition(tile) {
            Some((Op::Broadcast, &[source])) => self.unbroadcast(source),
            _ => tile,
        }
    }

    fn counts_up_from(&self, tile: Value) -> Option<Vec<Value>> {
        let shifted = |counter, by| {
            let by = Some(self.unbroadcast(by)).filter(|&by| self.shape(by).is_empty())?;
            Some([self.counts_up_from(counter)?, vec![by]].concat())
        };
        match self.definition(tile)? {
            (Op::Iota, _) => Some(Vec::new()),
            (Op::Broadcast | Op::Reshape, &[source]) if self.width(source) == self.width(tile) => {
                self.counts_up_from(source)
            }
            (Op::Binary(BinaryOp::Add), &[left, right]) => shifted(left, right).or_else(|| shifted(right, left)),
            _ => None,
        }
    }
}

pub type TileIr<'a> = Defined<'a, Op, warploom_dsl::ir::Type>;

impl Tiles for TileIr<'_> {
    fn shape(&self, tile: Value) -> &[u32] {
        &self.program.type_of(tile).shape
    }

    fn definition(&self, tile: Value) -> Option<(&Op, &[Value])> {
        let inst = self.definitions[tile.index()]?;
        Some((inst.op()?, &inst.args))
    }
}

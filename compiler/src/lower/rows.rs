//! Tells the gathers and scatters of a plan that take whole rows.

use crate::plan::{Inst, Op, Type};
use crate::tile::{Defined, Tiles};
use warploom_dsl::ir;
use warploom_dsl::ssa::Value;

pub fn takes_rows(tiles: &Defined<Op, Type>, access: &Inst) -> bool {
    match &access.args[..] {
        [indices @ .., _, mask] if access.results.is_empty() => tiles.row_start(indices, Some(mask)).is_some(),
        indices => tiles.row_start(indices, None).is_some(),
    }
}

impl Tiles for Defined<'_, Op, Type> {
    fn shape(&self, tile: Value) -> &[u32] {
        &self.program.type_of(tile).layout().shape
    }

    fn definition(&self, tile: Value) -> Option<(&ir::Op, &[Value])> {
        let inst = self.definitions[tile.index()]?;
        if let Some(Op::Tile(op)) = inst.op() { Some((op, &inst.args)) } else { None }
    }
}

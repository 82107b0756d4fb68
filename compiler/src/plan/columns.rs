//! Shares out a warpgroup's tensor memory. Only products that are in flight together need columns of their own.

use super::{Block, Inst, Op, Place, Product, Program};
use crate::tile::Unit;

const SUMS_ALIGNMENT: u32 = 32;
const OPERAND_ALIGNMENT: u32 = 8;
/// A chained product starts while its last run, one or two products back, still reads its scales.
const CHAINED_SCALE_COPIES: u32 = 3;

/// Where the parts of a product start.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    pub sums: u32,
    pub a: u32,
    pub scales: u32,
    /// Successive products take turns among this many copies of the scales.
    pub scale_copies: u32,
}

/// Gives each product's columns, and how many there are in all.
pub fn share_columns(program: &Program, products: &[Product]) -> (Vec<Columns>, u32) {
    let mut columns = vec![Columns { scale_copies: 1, ..Columns::default() }; products.len()];
    let mut sets: Vec<Vec<usize>> = (0..products.len()).map(|product| vec![product]).collect();
    program.body.walk(&mut |inst| {
        sets.extend(inst.blocks().iter().filter_map(overlapping));
        let is_chained =
            inst.args.get(2).is_some_and(|&sums| matches!(program.type_of(sums).place, Place::InFlight(_)));
        if let Some(product) = started(inst).filter(|_| is_chained) {
            columns[product].scale_copies = CHAINED_SCALE_COPIES;
        }
    });
    let mut most = 0;
    for mut set in sets {
        set.retain(|&product| products[product].unit == Unit::TensorMemory);
        most = lay_out(&set, products, &mut columns).max(most);
    }
    (columns, most.next_multiple_of(SUMS_ALIGNMENT))
}

fn started(inst: &Inst) -> Option<usize> {
    if let Some(&Op::Start(product)) = inst.op() { Some(product) } else { None }
}

/// The products of a block, if one of them is not awaited at once.
fn overlapping(block: &Block) -> Option<Vec<usize>> {
    let runs_on = |pair: &[Inst]| started(&pair[0]).is_some() && pair[1].args != pair[0].results;
    block.insts.windows(2).any(runs_on).then(|| block.insts.iter().filter_map(started).collect())
}

/// Puts the products of `set` side by side, and gives where they end.
fn lay_out(set: &[usize], products: &[Product], columns: &mut [Columns]) -> u32 {
    let mut end = 0;
    let mut take = |count: u32, alignment| {
        end += count.next_multiple_of(alignment);
        end - count.next_multiple_of(alignment)
    };
    for &at in set {
        columns[at].sums = take(products[at].bands() * products[at].b.shape[1], SUMS_ALIGNMENT);
    }
    for &at in set {
        let (product, own) = (&products[at], &mut columns[at]);
        own.a = take(if product.a_in_registers { product.bands() * product.a_words() } else { 0 }, OPERAND_ALIGNMENT);
        own.scales = take(own.scale_copies * product.all_scale_columns(), OPERAND_ALIGNMENT);
    }
    end
}

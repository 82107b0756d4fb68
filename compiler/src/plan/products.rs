//! Gives each dot its unit, and the layouts that the unit dictates.

use super::{Product, Source};
use crate::layout::{LANE_BITS, Layout, Step, WARPS_PER_GROUP, radices};
use crate::schedule::Refusal;
use crate::tile::{Unit, unit_of};
use std::collections::BTreeMap;
use warploom_dsl::ir::{Inst, Op};
use warploom_dsl::ssa::Value;
use warploom_targets::Target;
use warploom_types::Element;

const ROWS: usize = 0;
const COLUMNS: usize = 1;
const FRAGMENT_LANES: [(usize, u32); LANE_BITS] = [(COLUMNS, 2), (COLUMNS, 4), (ROWS, 1), (ROWS, 2), (ROWS, 4)];

/// The products under the values that they give.
pub type Products = BTreeMap<Value, Product>;

pub fn choose(source: &Source, warps: u32) -> Result<Products, Refusal> {
    let program = &source.kernel.program;
    let definitions = program.definitions();
    let (mut dots, mut by_rows) = (Vec::new(), false);
    program.body.walk(&mut |inst| {
        // What follows a dot, be it a reduction or another dot, wants whole rows in one warp.
        by_rows |= matches!(inst.op(), Some(Op::Dot | Op::Reduce { .. })) && source.facts.data(&inst.args[..1]).on_dots;
        dots.extend((inst.op() == Some(&Op::Dot)).then_some(inst));
    });
    let product = |dot: &Inst| {
        let [a, b] = [0, 1].map(|at| program.type_of(dot.args[at]).clone());
        let unit = unit_of(source.target, &a, &b);
        let [(a_source, a_transposed), (_, b_transposed)] = [0, 1].map(|at| peel_transpose(&definitions, dot.args[at]));
        let a_is_loaded = matches!(definitions[a_source.index()].and_then(Inst::op), Some(Op::Load(_) | Op::Gather(_)));
        let a_in_registers =
            unit != Unit::Scalar && (!a_is_loaded || a_transposed && (a.element.bits() != 16 || unit == Unit::Warp));
        let accumulator = accumulator(unit, [a.shape[0], b.shape[1]], warps, by_rows)?;
        Ok((
            dot.results[0],
            Product { unit, a, b, transposed: [a_transposed, b_transposed], a_in_registers, accumulator },
        ))
    };
    dots.into_iter().map(product).collect()
}

/// The tile under a transpose, which in shared memory is only another way of reading.
pub fn peel_transpose(definitions: &[Option<&Inst>], value: Value) -> (Value, bool) {
    match definitions[value.index()] {
        Some(inst) if inst.op() == Some(&Op::Permute(vec![1, 0])) => (inst.args[0], true),
        _ => (value, false),
    }
}

fn accumulator(unit: Unit, shape: [u32; 2], warps: u32, by_rows: bool) -> Result<Layout, Refusal> {
    let mut steps: Vec<Option<(usize, u32)>> = match unit {
        Unit::Scalar => return Ok(Layout::coalesced(&shape, warps)),
        Unit::TensorMemory => (0..LANE_BITS).map(|bit| Some((ROWS, 1 << bit))).collect(),
        Unit::Warp | Unit::Warpgroup => FRAGMENT_LANES.map(Some).to_vec(),
    };
    let mut spans = [if unit == Unit::TensorMemory { 32 } else { 16 }, 16];
    if unit.is_asynchronous() && !shape[ROWS].is_multiple_of(spans[ROWS] * warps) {
        let (rows, groups) = (spans[ROWS] * WARPS_PER_GROUP, warps / WARPS_PER_GROUP);
        return Err(
            format!("a dot of {} rows does not divide among {groups} warpgroups of {rows} rows", shape[ROWS]).into()
        );
    }
    for radix in radices(warps).skip(LANE_BITS) {
        let rows_first =
            by_rows || unit.is_asynchronous() || shape[ROWS] / spans[ROWS] >= shape[COLUMNS] / spans[COLUMNS];
        let order = if rows_first { [ROWS, COLUMNS] } else { [COLUMNS, ROWS] };
        let axis = order.into_iter().find(|&axis| shape[axis].is_multiple_of(spans[axis] * radix));
        steps.push(axis.map(|axis| {
            spans[axis] *= radix;
            (axis, spans[axis] / radix)
        }));
    }
    Ok(Layout::new(&shape, warps, steps))
}

impl Product {
    /// Whether it is of bf16 and has to go through a unit for f16, a band of exponents at a time.
    pub fn is_banded(&self, target: &Target) -> bool {
        self.a.element == Element::Bf16 && target.atom(self.a.element, self.b.element).is_none()
    }

    /// Where the unit wants `a` if it is in registers: the accumulator's rows, and words of neighbours along k.
    pub fn a_layout(&self) -> Layout {
        let mut layout = Layout { shape: self.a.shape.clone(), ..self.accumulator.clone() };
        let per_word = 32 / self.a.element.bits();
        for (at, digit) in
            layout.digits.iter_mut().enumerate().filter(|(_, d)| d.step.is_some_and(|step| step.axis == COLUMNS))
        {
            digit.step = (at < LANE_BITS).then_some(Step { axis: COLUMNS, stride: per_word << at });
        }
        layout
    }
}

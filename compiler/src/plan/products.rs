//! Gives each dot its unit, and the layouts that the unit dictates.

use super::{Load, Product, Source};
use crate::layout::{LANE_BITS, LANES, Layout, Step, WARPS_PER_GROUP, radices};
use crate::schedule::Refusal;
use crate::tile::{TileIr, Unit, precedes_its_loop, scales_of, unit_of_dot};
use std::collections::BTreeMap;
use warploom_dsl::ir::{Inst, Op, Program};
use warploom_dsl::ssa::Value;
use warploom_targets::{Atom, CopyEngine, MatrixUnit, Target};
use warploom_types::Element;

pub(super) const ROWS: usize = 0;
pub(super) const COLUMNS: usize = 1;
const MOST_INSTRUCTION_COLUMNS: u32 = 256;
/// It ends on a panel of `b`, whichever way that lies.
const FIRST_PART_COLUMNS: u32 = 192;
const FRAGMENT_LANES: [(usize, u32); LANE_BITS] = [(COLUMNS, 2), (COLUMNS, 4), (ROWS, 1), (ROWS, 2), (ROWS, 4)];

/// The products under the values that they give.
pub type Products = BTreeMap<Value, Product>;

pub fn choose(source: &Source, warps: u32) -> Result<Products, Refusal> {
    let program = &source.kernel.program;
    let tiles = TileIr::new(program);
    let (mut dots, mut by_rows) = (Vec::new(), false);
    program.body.walk(&mut |inst| {
        // What follows a dot, be it a reduction or another dot, wants whole rows in one warp.
        by_rows |= matches!(inst.op(), Some(Op::Dot | Op::Reduce { .. })) && source.facts.data(&inst.args[..1]).on_dots;
        dots.extend((inst.op() == Some(&Op::Dot)).then_some(inst));
    });
    let product = |dot: &Inst| {
        let [mut a, mut b] = [0, 1].map(|at| program.type_of(dot.args[at]).clone());
        let (unit, scales) = (unit_of_dot(source.target, program, dot), scales_of(program, dot));
        let elements = [a.element, b.element];
        if a.element.bits() < 8 {
            (a.element, b.element, a.shape[1], b.shape[0]) = (Element::U8, Element::U8, a.shape[1] / 2, b.shape[0] / 2);
        }
        let [(a_source, a_transposed), (_, b_transposed)] =
            [0, 1].map(|at| peel(program, &tiles.definitions, dot.args[at]));
        let a_is_shared = match tiles.definitions[a_source.index()].and_then(Inst::op) {
            // Beside a producer, warps have registers to spare, and the scratch could cost the SM its second block.
            Some(Op::Gather(_)) => !(feeds_warps_by_engine(source.target) && precedes_its_loop(program, a_source)),
            // From registers it would be copied to tensor memory in every step.
            Some(Op::Cast) => unit == Unit::TensorMemory && !a_transposed && precedes_its_loop(program, a_source),
            _ => Load::giving(&tiles, a_source).is_some(),
        };
        let a_in_registers =
            unit != Unit::Scalar && (!a_is_shared || a_transposed && (a.element.bits() != 16 || unit == Unit::Warp));
        // Tensor memory takes 64 rows at half the rate of 128, and not with block scales.
        let row_to_a_lane =
            unit == Unit::TensorMemory && (scales.is_some() || a.shape[0].is_multiple_of(LANES * warps));
        let accumulator = accumulator(unit, [a.shape[0], b.shape[1]], warps, by_rows, row_to_a_lane)?;
        let transposed = [a_transposed, b_transposed];
        Ok((dot.results[0], Product { unit, a, b, elements, scales, transposed, a_in_registers, accumulator }))
    };
    dots.into_iter().map(product).collect()
}

/// Whether a producer does the copies for warps that multiply from their registers.
pub(super) fn feeds_warps_by_engine(target: &Target) -> bool {
    target.copy_engine == CopyEngine::Tensor && target.matrix_unit == MatrixUnit::Warp
}

/// The tile under an operand's transpose and its bitcast of bytes, which are only other ways of reading; and whether
/// there was a transpose.
pub fn peel(program: &Program, definitions: &[Option<&Inst>], value: Value) -> (Value, bool) {
    let under = |op: Op, value: Value| {
        definitions[value.index()].filter(|inst| inst.op() == Some(&op)).map(|inst| inst.args[0])
    };
    let bits = |value: Value| program.type_of(value).element.bits();
    let untransposed = under(Op::Permute(vec![1, 0]), value);
    let tile = untransposed.unwrap_or(value);
    (
        under(Op::Bitcast, tile).filter(|&source| bits(source) == 8 && bits(tile) <= 8).unwrap_or(tile),
        untransposed.is_some(),
    )
}

fn accumulator(unit: Unit, shape: [u32; 2], warps: u32, by_rows: bool, row_to_a_lane: bool) -> Result<Layout, Refusal> {
    let mut steps: Vec<Option<(usize, u32)>> = match unit {
        Unit::Scalar => return Ok(Layout::coalesced(&shape, warps)),
        _ if row_to_a_lane => (0..LANE_BITS).map(|bit| Some((ROWS, 1 << bit))).collect(),
        _ => FRAGMENT_LANES.map(Some).to_vec(),
    };
    let mut spans = [if row_to_a_lane { LANES } else { 16 }, 16];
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
    /// What the target has for these types, if anything.
    pub fn atom<'t>(&self, target: &'t Target) -> Option<&'t Atom> {
        target.scaled_atom(self.elements, self.scales)
    }

    /// The rows of one instruction of an asynchronous unit.
    pub fn band_rows(&self) -> u32 {
        self.accumulator.digits[LANE_BITS].step.map_or(0, |step| step.stride * WARPS_PER_GROUP)
    }

    /// The columns of the widest `wgmma`. A dot that is too wide for one takes two, which share `a`.
    pub fn instruction_columns(&self) -> u32 {
        if self.b.shape[1] > MOST_INSTRUCTION_COLUMNS { FIRST_PART_COLUMNS } else { self.b.shape[1] }
    }

    /// How many bands each warpgroup has.
    pub fn bands(&self) -> u32 {
        self.accumulator.shape[ROWS] / self.accumulator.span(ROWS)
    }

    /// Whether it is of bf16 and has to go through a unit for f16, a band of exponents at a time.
    pub fn is_banded(&self, target: &Target) -> bool {
        self.a.element == Element::Bf16 && self.atom(target).is_none()
    }

    /// The words of a row of `a`.
    pub fn a_words(&self) -> u32 {
        self.a.shape[1] * self.a.element.bits() / 32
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

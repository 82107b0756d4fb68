//! Spans of indices, and the sequences that `grid` and `for` walk.

use super::memory::View;
use super::shapes::checked_shape;
use super::values::Val;
use super::{Checked, Elaborator};
use crate::diagnostics::error;
use crate::ir::{BinaryOp, CompareOp, Op};
use crate::limits;
use crate::ssa::Value;
use std::rc::Rc;
use warploom_types::{Element, MAX_SIZE};

/// An index that no tensor reaches.
const NOWHERE: i64 = MAX_SIZE as i64;

/// Runs of `length` indices, laid end to end.
#[derive(Clone, PartialEq)]
pub struct IndexSpan {
    pub starts: Vec<Value>,
    pub length: u32,
    step: Option<Step>,
}

/// Where in a sequence a span came from.
#[derive(Clone, PartialEq)]
struct Step {
    number: Value,
    /// The starts before any offset was added.
    starts: Vec<Value>,
    /// The first index that is not valid.
    end: Value,
}

#[derive(PartialEq)]
pub enum Sequence {
    Range([Value; 2]),
    Tiles { from: Value, to: Value, length: u32 },
    Blocks { list: Rc<View>, count: Value, length: u32, per_step: u32 },
}

impl IndexSpan {
    pub fn new(start: Value, length: u32) -> Self {
        Self { starts: vec![start], length, step: None }
    }

    pub fn extent(&self) -> u32 {
        self.length * self.starts.len() as u32
    }
}

impl<'m> Elaborator<'m> {
    pub(super) fn tiles(&mut self, from: &Val<'m>, to: &Val<'m>, length: &Val<'m>) -> Checked<Val<'m>> {
        let (from, to, length) = (self.index_scalar(from)?, self.index_scalar(to)?, self.length(length)?);
        Ok(Val::Sequence(Rc::new(Sequence::Tiles { from, to, length })))
    }

    pub(super) fn blocks(&mut self, list: &Val<'m>, count: &Val<'m>, length: u32, per_step: i64) -> Checked<Val<'m>> {
        let is_list = |view: &View| {
            view.is_point() && self.axes_left(view).len() == 1 && self.tensor_element(view) == Element::I32
        };
        let list = match list {
            Val::View(view) if is_list(view) => view.clone(),
            _ => {
                let help = "index every axis of the tensor but its last, as in `indices[b, h, i.number]`";
                return Err(self.expected("a list of i32 block numbers", list).help(help));
            }
        };
        if !(1..=limits::BLOCKS_PER_STEP).contains(&per_step) {
            return Err(error(format!("`blocks` takes 1 to {} entries a step", limits::BLOCKS_PER_STEP)));
        }
        checked_shape([i64::from(length) * per_step])?;
        let (count, most) = (self.index_scalar(count)?, self.index_scalar(&self.axes_left(&list)[0].clone())?);
        let count = self.ir.binary_with(BinaryOp::Max, count, 0);
        let count = self.ir.binary(BinaryOp::Min, count, most);
        Ok(Val::Sequence(Rc::new(Sequence::Blocks { list, count, length, per_step: per_step as u32 })))
    }

    pub(super) fn sequence(&self, value: Val<'m>) -> Checked<Rc<Sequence>> {
        if let Val::Sequence(sequence) = value {
            return Ok(sequence);
        }
        Err(self.expected("something to walk", &value).help("write `0..n`, `tiles(n, LENGTH)` or `blocks(…)`"))
    }

    /// The range of the counter that [`Self::item`] takes.
    pub(super) fn bounds(&mut self, sequence: &Sequence) -> [Value; 2] {
        let (total, per_step) = match *sequence {
            Sequence::Range(bounds) => return bounds,
            Sequence::Tiles { from, to, length } => (self.ir.binary(BinaryOp::Sub, to, from), length),
            Sequence::Blocks { count, per_step, .. } => (count, per_step),
        };
        let per_step = self.ir.int(per_step.into());
        [self.ir.int(0), self.ir.ceil_div(total, per_step)]
    }

    pub(super) fn item(&mut self, sequence: &Sequence, number: Value) -> Checked<Val<'m>> {
        let (starts, length, end) = match *sequence {
            Sequence::Range(_) => return Ok(Val::Tile(number)),
            Sequence::Tiles { from, to, length } => {
                let offset = self.ir.binary_with(BinaryOp::Mul, number, length.into());
                (vec![self.ir.binary(BinaryOp::Add, offset, from)], length, to)
            }
            Sequence::Blocks { ref list, count, length, per_step } => {
                let first = self.ir.binary_with(BinaryOp::Mul, number, per_step.into());
                let starts = (0..per_step).map(|piece| {
                    let place = self.ir.binary_with(BinaryOp::Add, first, piece.into());
                    // The loop's own bound keeps the first entry of a step within the count.
                    self.block_start(list, place, (piece > 0).then_some(count), length)
                });
                (starts.collect::<Checked<_>>()?, length, self.ir.int(NOWHERE))
            }
        };
        Ok(Val::Span(Rc::new(IndexSpan { starts: starts.clone(), length, step: Some(Step { number, starts, end }) })))
    }

    fn block_start(&mut self, list: &View, place: Value, count: Option<Value>, length: u32) -> Checked<Value> {
        let entry = self.load(&list.with_point(place))?;
        let [zero, last, nowhere] = [0, NOWHERE / i64::from(length), NOWHERE].map(|number| self.ir.int(number));
        let not_negative = self.ir.compare(CompareOp::LessEqual, zero, entry);
        let in_range = self.ir.compare(CompareOp::LessEqual, entry, last);
        let mut usable = self.ir.binary(BinaryOp::And, not_negative, in_range);
        if let Some(count) = count {
            let listed = self.ir.compare(CompareOp::Less, place, count);
            usable = self.ir.binary(BinaryOp::And, usable, listed);
        }
        let start = self.ir.binary_with(BinaryOp::Mul, entry, length.into());
        Ok(self.ir.select(usable, start, nowhere))
    }

    pub(super) fn shift_span(&mut self, span: &IndexSpan, op: BinaryOp, offset: &Val<'m>) -> Checked<Val<'m>> {
        let offset = self.index_scalar(offset)?;
        let starts = span.starts.iter().map(|&start| self.ir.binary(op, start, offset)).collect();
        Ok(Val::Span(Rc::new(IndexSpan { starts, ..span.clone() })))
    }

    pub(super) fn indices(&mut self, starts: &[Value], length: u32) -> Value {
        let iota = self.ir.iota(length);
        let mut pieces = Vec::new();
        for &start in starts {
            let start = (self.ir.integer(start) != Some(0)).then(|| self.ir.broadcast(start, &[length]));
            pieces.push(start.map_or(iota, |start| self.ir.binary(BinaryOp::Add, iota, start)));
        }
        match pieces[..] {
            [whole] => whole,
            _ => self.ir.rearrange(Op::Concat { axis: 0 }, &pieces, &[length * starts.len() as u32]),
        }
    }

    pub(super) fn valid(&mut self, span: &IndexSpan) -> Checked<Value> {
        let step = step_of(span)?;
        let (indices, end) = (self.indices(&step.starts, span.length), self.ir.broadcast(step.end, &[span.extent()]));
        Ok(self.ir.compare(CompareOp::Less, indices, end))
    }

    pub(super) fn span_field(&self, span: &IndexSpan, field: &str) -> Checked<Option<Val<'m>>> {
        Ok(Some(match (field, span.starts.as_slice()) {
            ("start", &[start]) => Val::Tile(start),
            ("start", _) => return Err(error("this span has several pieces").help("use `.starts[0]`, or `.index()`")),
            ("starts", starts) => Val::Tuple(starts.iter().copied().map(Val::Tile).collect()),
            ("length", _) => Val::Int(span.extent().into()),
            ("number", _) => Val::Tile(step_of(span)?.number),
            _ => return Ok(None),
        }))
    }
}

fn step_of(span: &IndexSpan) -> Checked<&Step> {
    span.step.as_ref().ok_or_else(|| {
        error("only a span from `tiles` or `blocks` has a number and an end").help("work it out from `.index()`")
    })
}

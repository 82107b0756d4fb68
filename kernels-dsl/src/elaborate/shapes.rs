//! Operations that change a tile's shape: rearrangements, reductions and `dot`.

use super::numbers::working;
use super::sequences::Sequence;
use super::values::Val;
use super::{Checked, Elaborator};
use crate::diagnostics::{counted, error};
use crate::ir::{self, BinaryOp, Op, Type};
use crate::limits;
use crate::ssa::Value;
use warploom_types::Element;

fn broadcast_help(a: &[u32], b: &[u32]) -> &'static str {
    if a.len() == b.len() {
        return "along each axis the extents must be equal, or one of them 1";
    }
    "shapes line up from their last axis; `.column()` turns [N] into [N, 1]"
}

/// A shape within the limits.
pub fn checked_shape(extents: impl IntoIterator<Item = impl Into<i64>>) -> Checked<Vec<u32>> {
    let extents: Vec<i64> = extents.into_iter().map(Into::into).collect();
    if extents.iter().any(|&extent| extent < 1) {
        return Err(error(format!("a tile of shape {extents:?} would be empty")).help("each extent must be at least 1"));
    }
    if extents.len() > limits::RANK {
        return Err(error(format!("a tile has at most {} axes", limits::RANK)));
    }
    if extents.iter().fold(1, |product: u64, &extent| product.saturating_mul(extent as u64)) > limits::TILE_ELEMENTS {
        return Err(error(format!("a tile of shape {extents:?} has more than {} elements", limits::TILE_ELEMENTS))
            .help("a tile lives on chip; loop over smaller ones with `tiles`"));
    }
    Ok(extents.into_iter().map(|extent| extent as u32).collect())
}

pub fn broadcast_shapes(a: &[u32], b: &[u32]) -> Checked<Vec<u32>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent != other && *extent != 1 && other != 1 {
            return Err(error(format!("shapes {a:?} and {b:?} do not broadcast together")).help(broadcast_help(a, b)));
        }
        *extent = other.max(*extent);
    }
    if shape == long { Ok(shape) } else { checked_shape(shape) }
}

/// Checks that `own` broadcasts to `target`.
pub fn fits(own: &[u32], target: &[u32]) -> Checked<()> {
    if own.len() <= target.len() && own.iter().rev().zip(target.iter().rev()).all(|(&a, &b)| a == b || a == 1) {
        return Ok(());
    }
    if target.is_empty() {
        return Err(error(format!("expected a scalar, found a tile of shape {own:?}"))
            .help("`sum(x)`, `max(x)` and `any(x)` fold a whole tile to a scalar"));
    }
    let help = if own.iter().rev().eq(target) {
        "transpose it with `.t()`".into()
    } else if own.iter().product::<u32>() == target.iter().product::<u32>() {
        format!("write `.reshape{target:?}`")
    } else {
        broadcast_help(own, target).into()
    };
    Err(error(format!("expected shape {target:?}, found {own:?}")).help(help))
}

/// The place of `index` among `count` things. A negative one counts from the end.
pub fn position(index: i64, count: usize, what: &str) -> Checked<usize> {
    let from_start = if index < 0 { index + count as i64 } else { index };
    let found = usize::try_from(from_start).ok().filter(|&at| at < count);
    found.ok_or_else(|| error(format!("there is no {what} {index} among {count}")).help("they are counted from 0"))
}

impl<'m> Elaborator<'m> {
    /// Whole numbers. A tuple, such as `x.shape`, stands for its parts.
    pub(super) fn integers(&self, values: &[Val<'m>]) -> Checked<Vec<i64>> {
        let flat = values.iter().flat_map(|value| value.parts().unwrap_or(std::slice::from_ref(value)));
        flat.map(|value| self.integer(value)).collect()
    }

    pub(super) fn length(&self, value: &Val<'m>) -> Checked<u32> {
        Ok(checked_shape([self.integer(value)?])?[0])
    }

    fn axis(&self, tile: Value, axis: i64) -> Checked<usize> {
        position(axis, self.ir.shape(tile).len(), "axis")
    }

    pub(super) fn reshape(&mut self, tile: Value, shape: &[u32]) -> Checked<Value> {
        let (own, wanted) = (self.ir.type_of(tile), shape.iter().product::<u32>());
        if own.elements() != wanted {
            return Err(error(format!("`{own}` has {} elements, but {shape:?} has {wanted}", own.elements()))
                .help("`reshape` keeps every element: slice or reduce to get fewer, and `broadcast` to get more"));
        }
        Ok(self.ir.reshape(tile, shape))
    }

    /// `[N]` as `[N, 1]`, or as `[1, N]`.
    pub(super) fn orient(&mut self, tile: Value, as_column: bool) -> Checked<Value> {
        let &[length] = self.ir.shape(tile) else {
            return Err(self.expected("a tile with one axis", &Val::Tile(tile)).help("use `.reshape[…]`"));
        };
        Ok(self.ir.reshape(tile, &if as_column { [length, 1] } else { [1, length] }))
    }

    pub(super) fn permute(&mut self, tile: Value, order: &[i64]) -> Checked<Value> {
        let own = self.ir.shape(tile);
        if order.len() != own.len() || (0..own.len() as i64).any(|axis| !order.contains(&axis)) {
            return Err(error(format!("{order:?} is no order of the axes of `{}`", self.ir.type_of(tile)))
                .help("`permute` names each axis once, counting from 0, and `.t()` takes two axes"));
        }
        if order.is_sorted() {
            return Ok(tile);
        }
        let shape: Vec<_> = order.iter().map(|&axis| own[axis as usize]).collect();
        Ok(self.ir.rearrange(Op::Permute(order.iter().map(|&axis| axis as u32).collect()), &[tile], &shape))
    }

    /// `tile[…]`, with `..`, constant ranges, and constant indices, which drop their axes.
    pub(super) fn slice(&mut self, mut tile: Value, cuts: &[Val<'m>]) -> Checked<Value> {
        let mut shape = self.ir.shape(tile).to_vec();
        if cuts.len() != shape.len() {
            let wanted = counted(shape.len(), "index", "indices");
            return Err(error(format!("`{}` takes {wanted}, not {}", self.ir.type_of(tile), cuts.len())));
        }
        let mut kept = Vec::new();
        for (axis, cut) in cuts.iter().enumerate() {
            let extent = i64::from(shape[axis]);
            let bounds = match cut {
                Val::Whole => Some((0, extent)),
                Val::Sequence(range) => self.known_range(range),
                _ => self.known_integer(cut).map(|at| (at, at.saturating_add(1))),
            };
            let (start, end) = bounds.ok_or_else(|| {
                error("a tile is cut only by `..`, and by numbers and ranges that are known at compile time")
                    .help("index the tensor itself, or pick with `select` and `sum`")
            })?;
            if start < 0 || end <= start || end > extent {
                return Err(error(format!("{start}..{end} is not a part of axis {axis}, which has {extent} elements")));
            }
            shape[axis] = (end - start) as u32;
            if end - start < extent {
                tile = self.ir.rearrange(Op::Slice { axis: axis as u32, start: start as u32 }, &[tile], &shape);
            }
            kept.extend(matches!(cut, Val::Whole | Val::Sequence(_)).then_some(shape[axis]));
        }
        Ok(self.ir.reshape(tile, &kept))
    }

    pub(super) fn known_range(&self, sequence: &Sequence) -> Option<(i64, i64)> {
        let Sequence::Range([start, end]) = *sequence else { return None };
        self.ir.integer(start).zip(self.ir.integer(end))
    }

    pub(super) fn concat(&mut self, parts: &[Val<'m>], axis: i64) -> Checked<Value> {
        let tiles = parts.iter().map(|part| self.tile(part)).collect::<Checked<Vec<_>>>()?;
        let axis = self.axis(tiles[0], axis)?;
        let first = self.ir.type_of(tiles[0]);
        let mut shape: Vec<i64> = first.shape.iter().map(|&extent| extent.into()).collect();
        for &tile in &tiles[1..] {
            let own = self.ir.type_of(tile);
            if !own.matches_off_axis(first, axis) {
                return Err(error(format!("`{first}` and `{own}` cannot be joined along axis {axis}"))
                    .help("they must have one element type, and agree on every other axis"));
            }
            shape[axis] += i64::from(own.shape[axis]);
        }
        Ok(self.ir.rearrange(Op::Concat { axis: axis as u32 }, &tiles, &checked_shape(shape)?))
    }

    pub(super) fn bitcast(&mut self, tile: Value, element: Element) -> Checked<Value> {
        let own = self.ir.type_of(tile);
        let Some(ty) = own.bitcast(element) else {
            return Err(error(format!("the bits of `{own}` do not make a tile of `{element}`"))
                .help("the last axis must hold a whole number of the new elements, and bools have no bits"));
        };
        checked_shape(ty.shape.iter().copied())?;
        Ok(if ty == *own { tile } else { self.ir.op(Op::Bitcast, &[tile], ty) })
    }

    /// Sums are taken, and given, in 32 bits or more.
    fn summand(&mut self, tile: Value) -> Value {
        let own = self.ir.element(tile);
        self.ir.cast(tile, if own == Element::Bool { Element::I32 } else { working(own) })
    }

    /// With no axis, folds the whole tile to a scalar.
    pub(super) fn reduce(&mut self, op: BinaryOp, value: &Val<'m>, axis: Option<i64>) -> Checked<Value> {
        let logical = matches!(op, BinaryOp::And | BinaryOp::Or);
        let tile = if logical { self.widen(value, Element::Bool)? } else { self.tile(value)? };
        let mut folded = if logical { tile } else { self.summand(tile) };
        let mut shape = self.ir.shape(tile).to_vec();
        let axes = axis.map(|axis| self.axis(tile, axis)).transpose()?.map_or(0..shape.len(), |at| at..at + 1);
        for axis in axes.rev() {
            if std::mem::replace(&mut shape[axis], 1) > 1 {
                folded = self.ir.rearrange(Op::Reduce { op, axis: axis as u32 }, &[folded], &shape);
            }
        }
        if axis.is_none() {
            folded = self.ir.reshape(folded, &[]);
        }
        Ok(if op == BinaryOp::Add { folded } else { self.ir.cast(folded, self.ir.element(tile)) })
    }

    pub(super) fn prefix_sum(&mut self, tile: Value, axis: i64) -> Checked<Value> {
        let (axis, tile) = (self.axis(tile, axis)? as u32, self.summand(tile));
        Ok(self.ir.elementwise(Op::PrefixSum { axis }, &[tile]))
    }

    pub(super) fn dot(&mut self, a: Value, b: Value, accumulator: Option<&Val<'m>>) -> Checked<Value> {
        let (args, ty) = self.dot_operands("dot", [a, b], accumulator)?;
        Ok(self.ir.op(Op::Dot, &args, ty))
    }

    pub(super) fn block_dot(
        &mut self,
        values: [Value; 2],
        scales: [Value; 2],
        accumulator: Option<&Val<'m>>,
    ) -> Checked<Value> {
        let ([a, b], [a_scales, b_scales]) =
            (values.map(|at| self.ir.type_of(at)), scales.map(|at| self.ir.type_of(at)));
        let message = format!("`block_dot` cannot scale `{a}` by `{a_scales}` and `{b}` by `{b_scales}`");
        if a_scales.element != b_scales.element || !ir::takes_scales(a.element, a_scales.element) {
            return Err(
                error(message).help("the values must be e2m1, e4m3 or e5m2, and the scales all e4m3 or all e8m0")
            );
        }
        let fits = matches!((&a.shape[..], &a_scales.shape[..]), (&[m, k], &[rows, blocks])
            if m == rows && k.is_multiple_of(blocks) && b.shape.last().is_some_and(|&n| b_scales.shape == [blocks, n]));
        let (args, ty) = self.dot_operands("block_dot", values, accumulator.or(Some(&Val::Float(0.0))))?;
        if !fits {
            return Err(error(message).help("[M, K] and [K, N] take scales [M, G] and [G, N], where G divides K"));
        }
        Ok(self.ir.op(Op::Dot, &[&args[..], &scales].concat(), ty))
    }

    /// The operands of a dot, and the type of its result.
    fn dot_operands(
        &mut self,
        name: &str,
        [a, b]: [Value; 2],
        accumulator: Option<&Val<'m>>,
    ) -> Checked<(Vec<Value>, Type)> {
        let (left, right) = (self.ir.type_of(a), self.ir.type_of(b));
        let refuse = |help: &str| Err(error(format!("`{name}` cannot multiply `{left}` by `{right}`")).help(help));
        let shape = match (left.shape.as_slice(), right.shape.as_slice()) {
            (&[m, k], &[inner, n]) if k == inner => checked_shape([m, n])?,
            (&[_, k], &[_, last]) if k == last => {
                return refuse("it takes [M, K] and [K, N]: add `.t()` to the second");
            }
            _ => return refuse("it takes shapes [M, K] and [K, N]"),
        };
        let Some(element) = ir::accumulator(left.element, right.element) else {
            return refuse("both must be floats of one type, or integers of one width up to 8 bits: convert with `as`");
        };
        let (ty, mut args) = (Type { element, shape }, vec![a, b]);
        if let Some(accumulator) = accumulator {
            if matches!(*accumulator, Val::Tile(tile) if *self.ir.type_of(tile) != ty) {
                return Err(self
                    .expected(&format!("an accumulator of type `{ty}`"), accumulator)
                    .help(format!("start it as `zeros<{element}>{:?}`", ty.shape)));
            }
            args.push(self.coerce(accumulator, &ty)?);
        }
        Ok((args, ty))
    }
}

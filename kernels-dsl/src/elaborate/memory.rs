//! Indexing tensors: loads, stores, gathers, scatters and atomics.

use super::sequences::IndexSpan;
use super::shapes::{broadcast_shapes, checked_shape};
use super::values::Val;
use super::{Checked, Elaborator};
use crate::diagnostics::{Error, counted, error};
use crate::ir::{AtomicOp, Index, Op, Type, Window};
use crate::ssa::Value;
use crate::syntax::ast::Expr;
use std::rc::Rc;
use warploom_types::{Access, Element, ParamId, ParamKind, Presence};

/// A tensor with some of its leading axes indexed.
#[derive(Clone, PartialEq)]
pub struct View {
    pub tensor: ParamId,
    subscripts: Vec<Subscript>,
}

#[derive(Clone, PartialEq)]
enum Subscript {
    Point(Value),
    Span(Rc<IndexSpan>),
    /// A tile of indices.
    Gather(Value),
}

impl View {
    pub fn whole(tensor: ParamId) -> Self {
        Self { tensor, subscripts: Vec::new() }
    }

    pub fn with_point(&self, point: Value) -> Self {
        Self { tensor: self.tensor, subscripts: [&self.subscripts[..], &[Subscript::Point(point)]].concat() }
    }

    pub fn is_point(&self) -> bool {
        self.subscripts.iter().all(|subscript| matches!(subscript, Subscript::Point(_)))
    }

    /// The box that it covers, and its coordinates, unless it gathers.
    fn window(&self) -> Option<(Window, Vec<Value>)> {
        let (mut axes, mut coordinates) = (Vec::new(), Vec::new());
        for subscript in &self.subscripts {
            let (index, own) = match subscript {
                Subscript::Point(point) => (Index::Point, std::slice::from_ref(point)),
                Subscript::Span(span) => {
                    (Index::Span { length: span.length, pieces: span.starts.len() as u32 }, &span.starts[..])
                }
                Subscript::Gather(_) => return None,
            };
            axes.push(index);
            coordinates.extend(own);
        }
        Some((Window { tensor: self.tensor, axes }, coordinates))
    }
}

impl<'m> Elaborator<'m> {
    pub(super) fn axes_left(&self, view: &View) -> &[Val<'m>] {
        &self.dimensions[view.tensor.0 as usize][view.subscripts.len()..]
    }

    pub(super) fn tensor_element(&self, view: &View) -> Element {
        self.signature.param(view.tensor).element
    }

    fn modes(&self, view: &View) -> (Access, Presence) {
        match self.signature.param(view.tensor).kind {
            ParamKind::Tensor { access, presence, .. } => (access, presence),
            ParamKind::Scalar { .. } => unreachable!("a view is of a tensor"),
        }
    }

    pub(super) fn is_given(&mut self, view: &View) -> Val<'m> {
        match self.modes(view).1 {
            Presence::Optional => Val::Tile(self.ir.op(Op::Present(view.tensor), &[], Type::scalar(Element::Bool))),
            presence => Val::Bool(presence == Presence::Required),
        }
    }

    /// Indexes more of the view's axes.
    pub(super) fn narrow(&mut self, view: &View, indices: &'m [Expr]) -> Checked<View> {
        if indices.len() > self.axes_left(view).len() {
            return Err(self.rank_mismatch(view, view.subscripts.len() + indices.len()));
        }
        let mut view = view.clone();
        for index in indices {
            let subscript = self.eval_then(index, |own, value| own.subscript(&view, value))?;
            view.subscripts.push(subscript);
        }
        Ok(view)
    }

    fn rank_mismatch(&self, view: &View, indices: usize) -> Box<Error> {
        let axes = counted(self.dimensions[view.tensor.0 as usize].len(), "axis", "axes");
        let name = &self.signature.param(view.tensor).name;
        error(format!("`{name}` has {axes}, but this gives {}", counted(indices, "index", "indices")))
            .help("give one index for each axis")
    }

    fn subscript(&mut self, view: &View, index: Val<'m>) -> Checked<Subscript> {
        let (start, length) = match &index {
            Val::Span(span) => return Ok(Subscript::Span(span.clone())),
            Val::Whole => (0, self.whole_length(&self.axes_left(view)[0])?),
            Val::Sequence(range) => self.known_range(range).map(|(from, to)| (from, to - from)).ok_or_else(|| {
                error("a range that indexes a tensor must be known at compile time").help("write `span(start, LENGTH)`")
            })?,
            _ => {
                let tile = self.widen(&index, Element::I32)?;
                return Ok(if self.ir.shape(tile).is_empty() {
                    Subscript::Point(tile)
                } else {
                    Subscript::Gather(tile)
                });
            }
        };
        Ok(Subscript::Span(Rc::new(IndexSpan::new(self.ir.int(start), checked_shape([length])?[0]))))
    }

    fn whole_length(&self, size: &Val<'m>) -> Checked<i64> {
        let bucket = self.buckets.iter().find(|(value, _)| *size == Val::Tile(*value));
        bucket.map(|&(_, length)| length.into()).or(self.known_integer(size)).ok_or_else(|| {
            error("`..` needs an axis whose length is known at compile time")
                .help("pad its size before `grid`, as in `bucket HD = 64 | 128 for D;`, or walk it with `tiles`")
        })
    }

    /// Checks that the view names elements, and that they may be read and written as asked.
    fn permit(&mut self, view: &View, wanted: Access) -> Checked<()> {
        if !self.axes_left(view).is_empty() {
            return Err(self.rank_mismatch(view, view.subscripts.len()));
        }
        let ((access, presence), name) = (self.modes(view), &self.signature.param(view.tensor).name);
        if presence != Presence::Required && !self.given.contains(&view.tensor) {
            return Err(error(format!("`{name}` is optional, and may be missing here"))
                .help(format!("use it inside `if given({name}) {{ … }}`")));
        }
        if access != wanted && access != Access::InOut {
            let (fault, fix) = match (access, wanted) {
                (Access::In, Access::Out) => ("is an input, and cannot be written", "out"),
                (Access::In, _) => ("is an input, and cannot be updated", "inout"),
                _ => ("is `out`, and cannot be read", "inout"),
            };
            return Err(error(format!("`{name}` {fault}")).help(format!("declare it as `{fix} {name}`")));
        }
        if wanted == Access::In { Ok(()) } else { self.effect() }
    }

    pub(super) fn effect(&mut self) -> Checked<()> {
        self.effects += 1;
        if self.in_grid { Ok(()) } else { Err(error("this can only be done inside `grid`")) }
    }

    /// The type of the view's tile, and for each subscript the axis after the last one that it varies along. Tiles of
    /// indices broadcast together, and their axes stand where the first of them does.
    fn layout(&self, view: &View) -> Checked<(Type, Vec<usize>)> {
        let mut gathered = Vec::new();
        for subscript in &view.subscripts {
            if let Subscript::Gather(tile) = subscript {
                gathered = broadcast_shapes(&gathered, self.ir.shape(*tile))?;
            }
        }
        let (mut shape, mut gathered_end) = (Vec::new(), None);
        let ends = view.subscripts.iter().map(|subscript| {
            match subscript {
                Subscript::Point(_) => {}
                Subscript::Span(span) => shape.push(span.extent()),
                Subscript::Gather(_) => {
                    shape.append(&mut gathered);
                    return *gathered_end.get_or_insert(shape.len());
                }
            }
            shape.len()
        });
        let ends = ends.collect();
        Ok((Type { element: self.tensor_element(view), shape: checked_shape(shape)? }, ends))
    }

    /// The type of the view's tile, and a tile of indices of that shape for each axis.
    fn coordinates(&mut self, view: &View) -> Checked<(Type, Vec<Value>)> {
        let (ty, ends) = self.layout(view)?;
        let coordinates = view.subscripts.iter().zip(ends).map(|(subscript, end)| {
            let tile = match subscript {
                Subscript::Point(point) => return self.ir.broadcast(*point, &ty.shape),
                Subscript::Span(span) => self.indices(&span.starts, span.length),
                Subscript::Gather(tile) => *tile,
            };
            let own = self.ir.shape(tile);
            let padded = [&vec![1; end - own.len()], own, &vec![1; ty.shape.len() - end]].concat();
            let placed = self.ir.reshape(tile, &padded);
            self.ir.broadcast(placed, &ty.shape)
        });
        let coordinates = coordinates.collect();
        Ok((ty, coordinates))
    }

    pub(super) fn load(&mut self, view: &View) -> Checked<Value> {
        self.permit(view, Access::In)?;
        if let Some((window, coordinates)) = view.window() {
            return Ok(self.ir.op(Op::Load(window), &coordinates, self.layout(view)?.0));
        }
        let (ty, coordinates) = self.coordinates(view)?;
        Ok(self.ir.op(Op::Gather(view.tensor), &coordinates, ty))
    }

    pub(super) fn store(&mut self, view: &View, value: &Val<'m>, mask: &Val<'m>) -> Checked<()> {
        self.permit(view, Access::Out)?;
        if let Some((window, mut args)) = view.window().filter(|_| self.known_bool(mask) == Some(true)) {
            args.push(self.coerce(value, &self.layout(view)?.0)?);
            self.ir.effect(Op::Store(window), &args);
        } else {
            let (_, args) = self.scatter_operands(view, value, mask)?;
            self.ir.effect(Op::Scatter(view.tensor), &args);
        }
        Ok(())
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, view: &View, value: &Val<'m>, mask: &Val<'m>) -> Checked<Value> {
        self.permit(view, Access::InOut)?;
        let element = self.tensor_element(view);
        if !op.takes(element) {
            return Err(error(format!("this atomic does not work on `{element}`"))
                .help("atomics take i32 and u32; `atomic_add` and `atomic_exchange` take f32 too"));
        }
        let (ty, args) = self.scatter_operands(view, value, mask)?;
        Ok(self.ir.op(Op::Atomic(view.tensor, op), &args, ty))
    }

    fn scatter_operands(&mut self, view: &View, value: &Val<'m>, mask: &Val<'m>) -> Checked<(Type, Vec<Value>)> {
        let (ty, mut args) = self.coordinates(view)?;
        args.push(self.coerce(value, &ty)?);
        args.push(self.coerce(mask, &Type { element: Element::Bool, shape: ty.shape.clone() })?);
        Ok((ty, args))
    }
}

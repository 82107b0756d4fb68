//! A kernel's outline: its parameters, the lines before `grid`, and the grid itself.

use super::memory::View;
use super::values::Val;
use super::{Checked, Choices, Elaborator, Variable, reported};
use crate::diagnostics::error;
use crate::ir::{BinaryOp, Op, Type};
use crate::limits;
use crate::module::Tiling;
use crate::syntax::ast::{self, Expr, ExprKind, Header, Kernel, Name};
use warploom_types::{Element, Literal, MAX_SIZE, Param, ParamId, ParamKind, Presence, Requirement};
use warploom_types::{SizeExpr, SizeId, SizeOp};

impl<'m> Elaborator<'m> {
    /// Declares all that a specialisation fixes, and fills in the signature.
    pub(super) fn parameters(&mut self, kernel: &'m Kernel, choices: &Choices) -> Checked<()> {
        self.ir.set_span(kernel.name.span);
        let choice = |name: &Name| choices.get(&name.text).map(String::as_str);
        let number = |name: &Name| choice(name).and_then(|text| text.parse().ok()).expect("a listed number");
        for generic in &kernel.generics {
            let chosen = generic.options.iter().find(|option| Some(option.text.as_str()) == choice(&generic.name));
            let element = self.named_element(chosen.unwrap_or(&generic.options[0]))?;
            self.declare(&generic.name.text, Val::Type(element));
        }
        for bucket in &kernel.buckets {
            self.declare(&bucket.name.text, Val::Int(number(&bucket.name)));
        }
        for param in &kernel.params {
            let result = self.at(param.name.span, |own| own.parameter(param, choice(&param.name)));
            self.record(result);
        }
        if !self.errors.is_empty() {
            return Err(reported());
        }
        let tensors = kernel.params.iter().enumerate().filter_map(|(at, param)| match &param.kind {
            ast::ParamKind::Tensor { shape, .. } => Some((at, shape)),
            _ => None,
        });
        tensors.clone().flat_map(|(_, shape)| shape).try_for_each(|extent| self.declare_size(kernel, extent))?;
        for (at, shape) in tensors {
            shape.iter().try_for_each(|extent| self.eval_then(extent, |own, size| own.add_axis(at, size)))?;
        }
        kernel.buckets.iter().try_for_each(|bucket| self.bucket(bucket, number(&bucket.name)))
    }

    fn parameter(&mut self, param: &'m ast::Param, choice: Option<&str>) -> Checked<()> {
        let id = ParamId(self.signature.params.len() as u32);
        let (element, default) = match &param.kind {
            ast::ParamKind::Scalar { element, default } => (self.named_element(element)?, default),
            ast::ParamKind::Choice { default, .. } => (Element::I32, default),
            ast::ParamKind::Tensor { element, shape, access, optional } => {
                let presence = match choice {
                    Some("absent") => Presence::Absent,
                    None if *optional => Presence::Optional,
                    _ => Presence::Required,
                };
                let kind = ParamKind::Tensor { shape: Vec::new(), access: *access, presence };
                let element = self.tensor_type(element, shape.len())?;
                self.add_parameter(param, element, kind, Val::View(View::whole(id).into()));
                return Ok(());
            }
        };
        if !matches!(element, Element::Bool | Element::I32 | Element::U32 | Element::I64 | Element::F32) {
            return Err(
                error(format!("a scalar parameter cannot be `{element}`")).help("use bool, i32, u32, i64 or f32")
            );
        }
        let default = default.as_ref().map(|expr| self.default_value(param, expr, element)).transpose()?;
        let fixed =
            choice.map(|text| element.parse_literal(text)).transpose().map_err(|cause| error(cause.to_string()))?;
        let value = match fixed {
            Some(literal) if element == Element::Bool => Val::Bool(literal.0 != 0),
            Some(literal) => Val::Int(element.decode_integer(literal)),
            None => Val::Tile(self.ir.op(Op::Scalar(id), &[], Type::scalar(element))),
        };
        self.add_parameter(param, element, ParamKind::Scalar { fixed, default }, value);
        Ok(())
    }

    fn add_parameter(&mut self, param: &'m ast::Param, element: Element, kind: ParamKind, value: Val<'m>) {
        self.signature.params.push(Param { name: param.name.text.clone(), element, kind });
        self.dimensions.push(Vec::new());
        self.declare(&param.name.text, value);
    }

    fn tensor_type(&mut self, name: &Name, rank: usize) -> Checked<Element> {
        let element = self.named_element(name)?;
        if element.bits() < 8 {
            return Err(error(format!("a tensor cannot hold `{element}`, which is narrower than a byte"))
                .at(name.span)
                .help(format!("pass pairs of them as u8, and unpack a tile with `bitcast<{element}>(x)`")));
        }
        if !(1..=limits::RANK).contains(&rank) {
            return Err(error(format!("a tensor has 1 to {} axes", limits::RANK)));
        }
        Ok(element)
    }

    fn default_value(&mut self, param: &ast::Param, expr: &'m Expr, element: Element) -> Checked<Literal> {
        self.eval_then(expr, |own, value| {
            if let ast::ParamKind::Choice { options, .. } = &param.kind
                && !options.contains(&own.integer(&value)?)
            {
                return Err(error("this default is not one of the listed values"));
            }
            let value = own.widen(&value, element)?;
            own.ir.literal(value).ok_or_else(|| error("a default must be known at compile time"))
        })
    }

    /// A new name that is a whole dimension declares a size.
    fn declare_size(&mut self, kernel: &Kernel, extent: &'m Expr) -> Checked<()> {
        let ExprKind::Name(name) = &extent.kind else { return Ok(()) };
        if kernel.tunes.iter().flat_map(|tune| &tune.names).any(|tuned| tuned.text == *name) {
            return Err(error(format!("`{name}` is a `tune` constant, which a tensor's shape cannot depend on"))
                .at(extent.span)
                .help("make it a `static` parameter"));
        }
        if self.is_free(name, extent.span) {
            let size = Op::Size(SizeId(self.signature.sizes.len() as u32));
            self.signature.sizes.push(name.clone());
            let value = self.ir.op(size, &[], Type::scalar(Element::I32));
            self.declare(name, Val::Tile(value));
        }
        Ok(())
    }

    fn add_axis(&mut self, param: usize, size: Val<'m>) -> Checked<()> {
        if self.known_integer(&size).is_some_and(|size| !(0..=MAX_SIZE as i64).contains(&size)) {
            return Err(error(format!("an axis has 0 to {MAX_SIZE} elements")));
        }
        let value = self.index_scalar(&size)?;
        let on_host = self.on_host(value)?;
        if let ParamKind::Tensor { shape, .. } = &mut self.signature.params[param].kind {
            shape.push(on_host);
        }
        self.dimensions[param].push(size);
        Ok(())
    }

    fn bucket(&mut self, bucket: &'m ast::Bucket, length: i64) -> Checked<()> {
        self.eval_then(&bucket.size, |own, size| {
            let size = own.index_scalar(&size)?;
            own.buckets.push((size, own.length(&Val::Int(length))?));
            let condition = SizeExpr::binary(SizeOp::LessEqual, own.on_host(size)?, SizeExpr::Constant(length));
            let text = format!("{} <= {length}", own.library.text(bucket.size.span));
            own.signature.requirements.push(Requirement { condition, text });
            Ok(())
        })
    }

    /// Runs all that comes before `grid`. Gives whether `where` admits the configuration.
    pub(super) fn header(&mut self, kernel: &'m Kernel, choices: &Choices, tiling: &Tiling) -> Checked<bool> {
        self.parameters(kernel, choices)?;
        for name in kernel.tunes.iter().flat_map(|tune| &tune.names) {
            let value = Val::Int(tiling[&name.text]);
            self.variables.push(Variable { name: &name.text, value, mutable: false, tuned: true });
        }
        for line in &kernel.header {
            match line {
                Header::Statement(statement) => self.statement(statement)?,
                Header::Require(condition) => {
                    let result = self.require(condition);
                    self.recover(result)?;
                }
                Header::Where(condition) if self.admits(condition)? => {}
                Header::Where(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    fn admits(&mut self, condition: &'m Expr) -> Checked<bool> {
        self.eval_then(condition, |own, value| {
            own.widen(&value, Element::Bool)?;
            own.known_bool(&value).ok_or_else(|| {
                error("`where` must be known at compile time").help("state a condition on sizes with `require`")
            })
        })
    }

    fn require(&mut self, expr: &'m Expr) -> Checked<()> {
        self.eval_then(expr, |own, value| {
            let value = own.coerce(&value, &Type::scalar(Element::Bool))?;
            if own.ir.truth(value) != Some(true) {
                let text = own.library.text(expr.span).split_whitespace().collect::<Vec<_>>().join(" ");
                let condition = own.on_host(value)?;
                own.signature.requirements.push(Requirement { condition, text });
            }
            Ok(())
        })
    }

    /// Emits the work of one instance, and gives the number of instances along each axis.
    pub(super) fn grid(&mut self, kernel: &'m Kernel) -> Checked<Vec<SizeExpr>> {
        self.in_grid = true;
        let mut extents = Vec::new();
        for (axis, (name, over)) in kernel.grid.iter().enumerate() {
            let item = self.eval_then(over, |own, value| {
                if axis == limits::RANK {
                    return Err(error(format!("a grid has at most {} axes", limits::RANK)));
                }
                let sequence = own.sequence(value)?;
                let [start, end] = own.bounds(&sequence);
                let count = own.ir.binary(BinaryOp::Sub, end, start);
                extents.push(own.on_host(count)?);
                let position = own.ir.op(Op::GridIndex(axis as u32), &[], Type::scalar(Element::I32));
                let number = own.ir.binary(BinaryOp::Add, position, start);
                own.item(&sequence, number)
            });
            let item = self.record(item).unwrap_or(Val::Poison);
            self.declare(&name.text, item);
        }
        self.body(&kernel.body)?;
        Ok(extents)
    }
}

//! Checks a call against a signature, and finds the values of its sizes.

use crate::{Element, Literal, Param, ParamId, ParamKind, Presence, Requirement, Signature, SizeExpr, SizeId};

/// The longest axis. Kernels index in i32, and this leaves room to step past the end.
pub const MAX_SIZE: usize = 1 << 30;

/// What a caller passed for one parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given<'a> {
    Nothing,
    Tensor {
        element: Element,
        shape: &'a [usize],
    },
    /// The bits of a value of the parameter's type.
    Scalar(Literal),
}

/// The sizes and scalars of a call that its signature accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bindings {
    sizes: Vec<i64>,
    scalars: Vec<Literal>,
    integers: Vec<i64>,
}

/// Why a signature does not accept a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    #[error("{given} arguments were given for {expected} parameters")]
    Count { given: usize, expected: usize },
    #[error("argument `{0}` is missing")]
    Missing(String),
    #[error("`{0}` must be left out")]
    Unwanted(String),
    #[error("`{name}` must be a {expected}")]
    Kind { name: String, expected: &'static str },
    #[error("`{name}` is {given}, but must be {expected}")]
    Element { name: String, given: Element, expected: Element },
    #[error("`{name}` is {given}, but must be {expected}")]
    Fixed { name: String, given: String, expected: String },
    #[error("`{name}` has shape {given:?}, but must have the axes [{expected}]")]
    Rank { name: String, given: Vec<usize>, expected: String },
    #[error("axis {axis} of `{name}` has size {given}, but the limit is {MAX_SIZE}; split the call")]
    TooLong { name: String, axis: usize, given: usize },
    #[error("axis {axis} of `{name}` has size {given}, but must be {expected}")]
    Size { name: String, axis: usize, given: usize, expected: String },
    #[error("`{text}` must hold, but {values}")]
    Requirement { text: String, values: String },
    #[error("`{0}` overflows for these arguments")]
    Overflow(String),
}

impl Bindings {
    /// The value of each size, by id.
    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    /// The value of a scalar parameter: as given, or else its default.
    pub fn scalar(&self, id: ParamId) -> Literal {
        self.scalars[id.0 as usize]
    }

    /// `None` on overflow.
    pub fn evaluate(&self, expression: &SizeExpr) -> Option<i64> {
        expression.evaluate(&self.sizes, &self.integers)
    }
}

impl Signature {
    /// Checks types, ranks, sizes, fixed scalars and requirements. `given` has one entry for each parameter.
    pub fn bind(&self, given: &[Given]) -> Result<Bindings, BindError> {
        if given.len() != self.params.len() {
            return Err(BindError::Count { given: given.len(), expected: self.params.len() });
        }
        let checked = self.params.iter().zip(given).map(|(param, &given)| self.check_param(param, given));
        let scalars = checked.collect::<Result<Vec<_>, _>>()?;
        let integers = self.params.iter().zip(&scalars).map(|(param, &value)| param.element.decode_integer(value));
        let sizes =
            (0..self.sizes.len() as u32).map(|id| self.source(SizeId(id), given).map_or(0, |axis| axis.size as i64));
        let call = Call {
            signature: self,
            given,
            bindings: Bindings { sizes: sizes.collect(), integers: integers.collect(), scalars },
        };
        self.axes(given).try_for_each(|axis| call.check_axis(axis))?;
        self.requirements.iter().try_for_each(|requirement| call.check_requirement(requirement))?;
        Ok(call.bindings)
    }

    /// Checks what needs no other argument. Gives the value of a scalar, and zero for a tensor.
    fn check_param(&self, param: &Param, given: Given) -> Result<Literal, BindError> {
        let name = || param.name.clone();
        match (&param.kind, given) {
            (ParamKind::Scalar { .. }, Given::Tensor { .. }) => {
                Err(BindError::Kind { name: name(), expected: "scalar" })
            }
            (ParamKind::Tensor { .. }, Given::Scalar(_)) => Err(BindError::Kind { name: name(), expected: "tensor" }),
            (
                ParamKind::Scalar { default: None, .. } | ParamKind::Tensor { presence: Presence::Required, .. },
                Given::Nothing,
            ) => Err(BindError::Missing(name())),
            (&ParamKind::Scalar { fixed, .. }, Given::Scalar(value))
            | (&ParamKind::Scalar { fixed, default: Some(value) }, Given::Nothing) => match fixed {
                Some(fixed) if fixed != value => Err(BindError::Fixed {
                    name: name(),
                    given: param.element.show_literal(value),
                    expected: param.element.show_literal(fixed),
                }),
                _ => Ok(value),
            },
            (ParamKind::Tensor { .. }, Given::Nothing) => Ok(Literal(0)),
            (ParamKind::Tensor { presence: Presence::Absent, .. }, _) => Err(BindError::Unwanted(name())),
            (_, Given::Tensor { element, .. }) if element != param.element => {
                Err(BindError::Element { name: name(), given: element, expected: param.element })
            }
            (ParamKind::Tensor { shape: axes, .. }, Given::Tensor { shape, .. }) => {
                if shape.len() != axes.len() {
                    return Err(BindError::Rank {
                        name: name(),
                        given: shape.to_vec(),
                        expected: self.show_axes(axes),
                    });
                }
                match shape.iter().position(|&size| size > MAX_SIZE) {
                    Some(axis) => Err(BindError::TooLong { name: name(), axis, given: shape[axis] }),
                    None => Ok(Literal(0)),
                }
            }
        }
    }

    /// A shape as source text, without its brackets.
    pub fn show_axes(&self, axes: &[SizeExpr]) -> String {
        axes.iter().map(|axis| axis.show(self)).collect::<Vec<_>>().join(", ")
    }

    fn axes<'a>(&'a self, given: &'a [Given]) -> impl Iterator<Item = Axis<'a>> {
        let tensors = self.params.iter().zip(given).filter_map(|(param, given)| match (&param.kind, given) {
            (ParamKind::Tensor { shape: declared, .. }, Given::Tensor { shape, .. }) => {
                Some((&param.name, declared, shape))
            }
            _ => None,
        });
        tensors.flat_map(|(tensor, declared, shape)| {
            declared.iter().zip(*shape).enumerate().map(|(index, (declared, &size))| Axis {
                tensor,
                index,
                declared,
                size,
            })
        })
    }

    /// The axis from which a size takes its value.
    fn source<'a>(&'a self, size: SizeId, given: &'a [Given]) -> Option<Axis<'a>> {
        self.axes(given).find(|axis| matches!(axis.declared, SizeExpr::Size(id) if *id == size))
    }
}

/// One axis of a given tensor.
struct Axis<'a> {
    tensor: &'a str,
    index: usize,
    declared: &'a SizeExpr,
    size: usize,
}

struct Call<'a> {
    signature: &'a Signature,
    given: &'a [Given<'a>],
    bindings: Bindings,
}

impl Call<'_> {
    fn check_axis(&self, axis: Axis) -> Result<(), BindError> {
        let value = self.evaluate(axis.declared)?;
        if value == axis.size as i64 {
            return Ok(());
        }
        let expected = match axis.declared {
            SizeExpr::Constant(_) => value.to_string(),
            SizeExpr::Size(_) | SizeExpr::Scalar(_) => self.show_values(axis.declared),
            compound => format!("{} = {value}, as {}", compound.show(self.signature), self.show_values(compound)),
        };
        Err(BindError::Size { name: axis.tensor.to_owned(), axis: axis.index, given: axis.size, expected })
    }

    fn check_requirement(&self, Requirement { condition, text }: &Requirement) -> Result<(), BindError> {
        match self.evaluate(condition)? {
            0 => Err(BindError::Requirement { text: text.clone(), values: self.show_values(condition) }),
            _ => Ok(()),
        }
    }

    fn evaluate(&self, expression: &SizeExpr) -> Result<i64, BindError> {
        self.bindings.evaluate(expression).ok_or_else(|| BindError::Overflow(expression.show(self.signature)))
    }

    /// The value of each name in an expression, and the axis that it came from.
    fn show_values(&self, expression: &SizeExpr) -> String {
        let mut values = Vec::new();
        for leaf in expression.leaves() {
            let source = match leaf {
                SizeExpr::Size(id) => self.signature.source(*id, self.given),
                SizeExpr::Scalar(_) => None,
                _ => continue,
            };
            let origin = source.map(|axis| format!(" (axis {} of `{}`)", axis.index, axis.tensor)).unwrap_or_default();
            let value =
                format!("{} = {}{origin}", leaf.show(self.signature), self.bindings.evaluate(leaf).unwrap_or(0));
            if !values.contains(&value) {
                values.push(value);
            }
        }
        values.join(" and ")
    }
}

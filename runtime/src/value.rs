//! The arguments of a call.

use crate::{CallError, Tensor, TensorView};
use warploom_types::{Element, Given, Literal, Param, ParamKind};

/// What a caller passes for one parameter. Views, numbers, bools and `Option`s of them convert with `into`.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// Leaves out an optional tensor, or takes a scalar's default.
    Nothing,
    Tensor(TensorView<'a>),
    Bool(bool),
    /// For an integer parameter whose range holds it, or an f32.
    Integer(i64),
    Float(f32),
}

impl<'a> Value<'a> {
    /// The scalar that these bits stand for.
    pub fn scalar(element: Element, bits: Literal) -> Self {
        match element {
            Element::Bool => Self::Bool(bits.0 != 0),
            _ if element.is_float() => Self::Float(element.decode_f32(bits)),
            _ => Self::Integer(element.decode_integer(bits)),
        }
    }

    pub(crate) fn view(&self) -> Option<&TensorView<'a>> {
        match self {
            Self::Tensor(view) => Some(view),
            _ => None,
        }
    }

    /// Converts a scalar to the parameter's type.
    pub(crate) fn given(&self, param: &Param) -> Result<Given<'_>, CallError> {
        let expected = param.element;
        let refuse = |given: String| Err(CallError::Scalar { name: param.name.clone(), given, expected });
        Ok(Given::Scalar(match *self {
            Self::Nothing => return Ok(Given::Nothing),
            Self::Tensor(ref view) => return Ok(Given::Tensor { element: view.element(), shape: view.shape() }),
            // Binding reports that a tensor was expected.
            _ if matches!(param.kind, ParamKind::Tensor { .. }) => Literal(0),
            Self::Bool(truth) if expected == Element::Bool => Literal(truth.into()),
            Self::Float(number) if expected.is_float() => expected.encode_f32(number),
            Self::Integer(number) if expected.is_float() => expected.encode_integer(number),
            Self::Integer(number) => match expected.encode_exactly(number) {
                Some(bits) => bits,
                None => return refuse(number.to_string()),
            },
            Self::Bool(truth) => return refuse(truth.to_string()),
            Self::Float(number) => return refuse(format!("{number:?}")),
        }))
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(TensorView<'a> => Tensor, bool => Bool, i32 => Integer, u32 => Integer, i64 => Integer, f32 => Float);

impl<'a> From<&'a Tensor> for Value<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor.view())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nothing, Into::into)
    }
}

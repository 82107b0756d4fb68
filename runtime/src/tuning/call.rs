//! A launch, described without its memory.

use super::{bad_call, file::to_ron};
use crate::{Error, Kernel, Stream, TensorView, Value};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::PathBuf, sync::Arc};
use warploom_types::{Access, Element, Param, ParamKind};

/// The most memory that a view may span.
const MAX_SPAN_BYTES: usize = 32 << 30;
/// Allocations are aligned to this, so the tuner's tensors can lie as the caller's do.
pub(super) const ALLOCATION_ALIGNMENT: u64 = 256;

/// What to tune.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub kernel: String,
    /// By the names of the parameters.
    pub arguments: BTreeMap<String, Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Argument {
    Tensor {
        element: Element,
        shape: Vec<usize>,
        /// In elements. Row-major, if empty.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        strides: Vec<i64>,
        /// Bytes from a multiple of 16 to the first element.
        #[serde(default, skip_serializing_if = "is_default")]
        misalignment: u8,
        #[serde(default, skip_serializing_if = "is_default")]
        contents: Contents,
    },
    Bool(bool),
    Integer(i64),
    Float(f32),
}

/// What an input holds while it is tuned on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Contents {
    /// As [`HostTensor::random`](crate::HostTensor::random) gives. An index tensor cannot have this.
    #[default]
    Random,
    /// Integers drawn evenly from the first to the second, both included.
    Between(i64, i64),
    /// In each row, `count` different integers from 0 to just under `below`, in rising order, and then zeros.
    Lists { count: u32, below: u32 },
    /// A zstd frame of what [`Contents::Bytes`] would hold.
    File(PathBuf),
    /// The memory from the view's lowest element to its highest.
    #[serde(skip)]
    Bytes(Arc<Vec<u8>>),
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whether a parameter is a tensor of wide integers that the kernel reads. Such values decide how much work it does.
pub fn is_index(param: &Param) -> bool {
    let is_read = matches!(param.kind, ParamKind::Tensor { access: Access::In | Access::InOut, .. });
    is_read && param.element.is_integer() && param.element.bits() >= 32
}

impl Call {
    /// Describes a call, and launches nothing. If it has index tensors, this waits for `stream` and copies them.
    pub fn capture(kernel: &Kernel, arguments: &[Value], stream: Stream) -> Result<Self, Error> {
        let first = kernel.estimate(arguments)?.0[0];
        let mut call = Self::outline(kernel, arguments);
        for (param, value) in kernel.entries(first.id).0.params.iter().zip(arguments) {
            if let (true, Some(view)) = (is_index(param), value.view())
                && let Some(Argument::Tensor { contents, .. }) = call.arguments.get_mut(&param.name)
            {
                let span =
                    Span::of(view).map_err(|cause| bad_call(&call.kernel, format!("`{}` {cause}", param.name)))?;
                let mut bytes = vec![0; span.bytes];
                if !view.is_empty() {
                    kernel.device().download(view.address().wrapping_sub(span.bytes_before), &mut bytes, stream)?;
                }
                *contents = Contents::Bytes(bytes.into());
            }
        }
        Ok(call)
    }

    /// The call with random contents throughout.
    pub fn outline(kernel: &Kernel, arguments: &[Value]) -> Self {
        let names = kernel.signature(0).params.iter().map(|param| param.name.clone());
        let named = names.zip(arguments).filter_map(|(name, value)| Some((name, Argument::of(value)?)));
        Self { kernel: kernel.manifest().name.clone(), arguments: named.collect() }
    }

    /// Equal for calls that differ in contents and floats alone.
    pub fn identity(&self) -> String {
        let mut plain = self.clone();
        for argument in plain.arguments.values_mut() {
            match argument {
                Argument::Tensor { contents, .. } => *contents = Contents::Random,
                Argument::Float(number) => *number = 0.0,
                _ => {}
            }
        }
        to_ron(&plain, 0)
    }

    /// Arguments that `kernel` can check and rank its variants by, but whose addresses are made up.
    pub fn placeholders(&self, kernel: &Kernel) -> Result<Vec<Value<'static>>, Error> {
        let named = self.arguments.iter().map(|(name, argument)| Ok((&**name, argument.placeholder()?)));
        kernel.arguments(named.collect::<Result<Vec<_>, Error>>()?)
    }
}

impl Argument {
    /// Describes a value, with random contents. `None` for [`Value::Nothing`].
    pub fn of(value: &Value) -> Option<Self> {
        Some(match *value {
            Value::Nothing => return None,
            Value::Bool(truth) => Self::Bool(truth),
            Value::Integer(number) => Self::Integer(number),
            Value::Float(number) => Self::Float(number),
            Value::Tensor(view) => Self::Tensor {
                element: view.element(),
                shape: view.shape().to_vec(),
                strides: if is_contiguous(&view) { Vec::new() } else { view.strides().to_vec() },
                misalignment: (view.address() % crate::view::ALIGNMENT_BYTES) as u8,
                contents: Contents::Random,
            },
        })
    }

    /// The value, with an address that is only as aligned as the real one.
    pub fn placeholder(&self) -> Result<Value<'static>, Error> {
        Ok(match *self {
            Self::Bool(truth) => truth.into(),
            Self::Integer(number) => number.into(),
            Self::Float(number) => number.into(),
            Self::Tensor { element, ref shape, ref strides, misalignment, .. } => {
                let address = ALLOCATION_ALIGNMENT + u64::from(misalignment);
                Value::Tensor(match strides[..] {
                    [] => TensorView::contiguous(address, element, shape)?,
                    _ => TensorView::from_raw(address, element, shape, strides)?,
                })
            }
        })
    }
}

pub(super) fn is_contiguous(view: &TensorView) -> bool {
    TensorView::contiguous(0, view.element(), view.shape()).is_ok_and(|dense| dense.strides() == view.strides())
}

/// The memory from a view's lowest element to its highest.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub bytes: usize,
    /// How much of it lies below the first element, as negative strides make it.
    pub bytes_before: u64,
}

impl Span {
    pub fn of(view: &TensorView) -> Result<Self, String> {
        if view.is_empty() {
            return Ok(Self { bytes: 0, bytes_before: 0 });
        }
        let width = view.element().bytes();
        let reaches = || view.axes().map(|(size, stride)| (size - 1) as i64 * stride * width as i64);
        match reaches().map(i64::unsigned_abs).sum::<u64>() as usize + width {
            bytes @ ..=MAX_SPAN_BYTES => {
                Ok(Self { bytes, bytes_before: reaches().map(|reach| reach.min(0).unsigned_abs()).sum() })
            }
            bytes => Err(format!("spans {bytes} bytes, and the limit is {} GiB", MAX_SPAN_BYTES >> 30)),
        }
    }
}

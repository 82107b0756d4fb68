//! Checks of arguments that several operators make.

use crate::Error;
use warploom_runtime::{Element, TensorView};

/// An [`Error::Argument`]. The text continues a sentence that begins with the argument's name.
macro_rules! refusal {
    ($name:expr, $($problem:tt)+) => {
        $crate::Error::Argument { name: $name, problem: format!($($problem)+) }
    };
}

macro_rules! ensure {
    ($condition:expr, $($refusal:tt)+) => {
        if !$condition {
            return Err($crate::check::refusal!($($refusal)+));
        }
    };
}

pub(crate) use {ensure, refusal};

/// Refuses a view whose type is not among `allowed`. `reason` may be empty, or else begins with a comma or a space.
pub(crate) fn element(name: &'static str, view: &TensorView, allowed: &[Element], reason: &str) -> Result<(), Error> {
    let given = view.element();
    ensure!(allowed.contains(&given), name, "is {given}, but must be {}{reason}; convert it", either(allowed));
    Ok(())
}

/// Such as `f16, bf16 or f32`.
pub(crate) fn either(choices: &[impl ToString]) -> String {
    let mut words: Vec<_> = choices.iter().map(ToString::to_string).collect();
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} or {last}", words.join(", ")) }
}

/// The sizes of a view that must have the axes that `axes` names.
pub(crate) fn sizes<const RANK: usize>(
    name: &'static str,
    view: &TensorView,
    axes: [&str; RANK],
) -> Result<[usize; RANK], Error> {
    let shape = view.shape();
    shape.try_into().map_err(|_| refusal!(name, "has shape {shape:?}, but must have the axes [{}]", axes.join(", ")))
}

/// `meaning` says what `shape` is the shape of.
pub(crate) fn broadcast<'a>(
    name: &'static str,
    view: TensorView<'a>,
    shape: &[usize],
    meaning: &str,
) -> Result<TensorView<'a>, Error> {
    let refuse = |_| refusal!(name, "has shape {:?}, but must broadcast to {shape:?}, {meaning}", view.shape());
    view.broadcast(shape).map_err(refuse)
}

/// Refuses a view that does not have this type, which is that of `x`, and this shape.
pub(crate) fn like(name: &'static str, view: &TensorView, wanted: Element, shape: &[usize]) -> Result<(), Error> {
    element(name, view, &[wanted], ", as `x` is")?;
    ensure!(view.shape() == shape, name, "has shape {:?}, but must have {shape:?}", view.shape());
    Ok(())
}

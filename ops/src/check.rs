//! Checks of arguments that several operators make.

use crate::operator::check_outputs;
use crate::{Error, Output};
use arrayvec::ArrayVec;
use std::fmt::Display;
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

/// A tensor that a call may read, under its name.
pub(crate) type Input<'a> = (&'static str, Option<TensorView<'a>>);

/// These fields of a call, optional or not, each as an [`Input`].
macro_rules! inputs {
    ($call:expr; $($field:ident),+) => {
        [$((stringify!($field), Option::<warploom_runtime::TensorView>::from($call.$field))),+]
    };
}

pub(crate) use {ensure, inputs, refusal};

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

/// The choice that `given` names.
pub(crate) fn choice<T, const N: usize>(name: &'static str, given: &str, choices: [(&str, T); N]) -> Result<T, Error> {
    let names = choices.each_ref().map(|choice| choice.0);
    let found = choices.into_iter().find(|choice| choice.0 == given).map(|choice| choice.1);
    found.ok_or_else(|| refusal!(name, "is {given:?}, but must be {}", either(&names)))
}

/// Refuses a setting that is not among `allowed`.
pub(crate) fn one_of<T: PartialEq + Display>(name: &'static str, given: T, allowed: &[T]) -> Result<(), Error> {
    ensure!(allowed.contains(&given), name, "is {given}, but must be {}", either(allowed));
    Ok(())
}

/// The leading axes of `x`, and the length of its rows.
pub(crate) fn rows_of<'a>(x: &'a TensorView) -> Result<(&'a [usize], usize), Error> {
    let (&length, leading) =
        x.shape().split_last().ok_or_else(|| refusal!("x", "has no axes, but needs at least one"))?;
    Ok((leading, length))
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

pub(crate) fn equal_shapes(q: &TensorView, k: &TensorView, v: &TensorView) -> Result<(), Error> {
    for (name, shape) in [("k", k.shape()), ("v", v.shape())] {
        ensure!(shape == q.shape(), name, "has shape {shape:?}, but must have {:?}, as `q` has", q.shape());
    }
    Ok(())
}

/// A launch checks its own arguments alone, so it cannot see that it writes what another reads or writes.
pub(crate) fn apart(written: &[(&'static str, TensorView)], read: &[Input]) -> Result<(), Error> {
    for (at, (name, view)) in written.iter().enumerate() {
        ensure!(!view.may_repeat_an_element(), name, "is written, but its strides may reach an element twice");
        let later = written[at + 1..].iter().map(|(name, view)| (name, view));
        for (other, shared) in later.chain(read.iter().filter_map(|(name, view)| Some((name, view.as_ref()?)))) {
            ensure!(!view.may_overlap(shared), name, "is written, but may share memory with `{other}`");
        }
    }
    Ok(())
}

/// For a call of several launches: `given` are the outputs that it wants, and lie [`apart`] from all else.
pub(crate) fn outputs_apart(wanted: &[Output], given: &[TensorView], read: &[Input]) -> Result<(), Error> {
    check_outputs(wanted, given)?;
    let written: ArrayVec<_, 8> = wanted.iter().map(|output| output.name).zip(given.iter().copied()).collect();
    apart(&written, read)
}

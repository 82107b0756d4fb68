//! What each operator should give, in f64, and how far the number formats let a kernel stray from it.

mod attention;
pub mod draft;
pub mod flux;
mod linear;
pub mod routed;

use crate::memory::{Memory, View};
use std::fmt::Debug;
use warploom_ops::Operator;
use warploom_ops::runtime::Element;

/// The relative error of one step in f32: a whole last place, since tensor cores truncate.
const F32_STEP: f64 = f32::EPSILON as f64;

/// A value before it is rounded to the output's type.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub value: f64,
    pub slack: f64,
}

pub trait Reference: Operator + Debug {
    /// For each index of the first output's leading axes, its row, and then the element of each further output.
    fn expect(&self, memory: &Memory, rows: &[Vec<usize>]) -> Vec<Vec<Expected>>;
}

/// The relative error of rounding to a type, and the absolute error among its subnormals.
pub fn rounding(element: Element) -> (f64, f64) {
    match element {
        Element::F16 => (2f64.powi(-11), 2f64.powi(-25)),
        // These two may flush subnormals to zero.
        Element::Bf16 => (2f64.powi(-8), f32::MIN_POSITIVE.into()),
        Element::F32 => (2f64.powi(-24), f32::MIN_POSITIVE.into()),
        _ => panic!("no result is {element}"),
    }
}

/// Compares rows of fetched outputs with the reference, and gives their relative L2 error.
pub fn compare(call: &impl Reference, memory: &Memory, outputs: &[View], rows: &[Vec<usize>]) -> Result<f64, String> {
    let (first, others) = outputs.split_first().unwrap();
    let (mut wrong, mut error_squares, mut squares) = (Vec::new(), 0.0, 0.0);
    for (row, expected) in rows.iter().zip(call.expect(memory, rows)) {
        let line = memory.line(first, row, first.shape()[row.len()]).into_iter().map(|got| (got, first.element()));
        let line: Vec<_> = line.chain(others.iter().map(|view| (memory.at(view, row), view.element()))).collect();
        assert_eq!(line.len(), expected.len(), "the length of a row");
        for (column, ((got, element), Expected { value, slack })) in line.into_iter().zip(expected).enumerate() {
            let (relative, absolute) = rounding(element);
            let (error, tolerance) = ((got - value).abs(), slack + relative * (value.abs() + slack) + absolute);
            let is_close = got.is_finite() && value.is_finite() && error <= tolerance;
            if !is_close && got != value {
                wrong.push(format!("row {row:?}, column {column} is {got}, not {value} ± {tolerance:.1e}"));
            }
            (error_squares, squares) = (error_squares + error * error, squares + value * value);
        }
    }
    match &wrong[..] {
        [] => Ok((error_squares / squares).sqrt()),
        [first, ..] => Err(format!("{} values are wrong, from {first} to {}", wrong.len(), wrong[wrong.len() - 1])),
    }
}

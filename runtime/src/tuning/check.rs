//! Compares a candidate's outputs with the baseline's.

use super::{map_in_parallel, workload::Workload};
use crate::Error;
use warploom_types::{Element, Literal, Yardstick};

/// So many elements share a [`Yardstick`], so that a small row is not held to a looser standard than a large one.
const RUN: usize = 256;
/// Elements that a thread takes at a time.
const SHARE: usize = RUN << 12;

/// What the baseline wrote.
pub(super) struct Expected {
    outputs: Vec<Vec<u8>>,
    /// Kept between candidates, since fresh pages cost more than the copy.
    found: Vec<Vec<u8>>,
    tolerance: Option<f64>,
}

impl Expected {
    /// Takes the outputs as they now are. `tolerance` replaces that of every output.
    pub fn download(workload: &Workload, tolerance: Option<f64>) -> Result<Self, Error> {
        let mut outputs = Vec::new();
        workload.download(&mut outputs)?;
        Ok(Self { outputs, found: Vec::new(), tolerance })
    }

    /// Whether there is anything to be wrong about.
    pub fn has_a_number(&self, workload: &Workload) -> bool {
        let mut outputs = workload.outputs().zip(&self.outputs);
        outputs.any(|(tensor, bytes)| numbers(tensor.param.element, bytes).any(f64::is_finite))
    }

    /// How the outputs, as they now are, differ by too much.
    pub fn mismatch(&mut self, workload: &Workload) -> Result<Option<String>, Error> {
        workload.download(&mut self.found)?;
        let elements = || workload.values.iter().filter_map(|value| Some(value.view()?.element()));
        let on_the_way = elements().map(tolerance_on_the_way).fold(0.0, f64::max);
        Ok(workload.outputs().zip(self.found.iter().zip(&self.outputs)).find_map(|(tensor, (found, expected))| {
            let element = tensor.param.element;
            let tolerance = self.tolerance.unwrap_or(tolerance_of_output(element, on_the_way));
            let shares: Vec<_> = in_step(found, expected, SHARE * element.bytes()).collect();
            let mismatches = map_in_parallel(&shares, |(found, expected)| {
                in_step(found, expected, RUN * element.bytes()).find_map(|run| mismatch(element, run, tolerance))
            });
            let (value, wanted) = mismatches.into_iter().flatten().next()?;
            Some(format!("`{}` has {value} where the baseline has {wanted} (tolerance {tolerance})", tensor.param.name))
        }))
    }
}

/// Allows for values that a kernel with such a tensor rounds to its type, which other tile sizes round differently.
fn tolerance_on_the_way(element: Element) -> f64 {
    match element {
        Element::F16 => 1.0 / 256.0,
        Element::Bf16 => 1.0 / 32.0,
        Element::E4m3 | Element::E5m2 | Element::I8 | Element::U8 => 1.0 / 16.0,
        // Sums in another order.
        _ => 1e-4,
    }
}

fn tolerance_of_output(element: Element, on_the_way: f64) -> f64 {
    match element {
        Element::F32 | Element::F16 | Element::Bf16 => on_the_way,
        Element::E4m3 => 1.0 / 8.0,
        Element::E5m2 => 1.0 / 4.0,
        _ => 0.0,
    }
}

fn in_step<'a>(found: &'a [u8], expected: &'a [u8], bytes: usize) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    found.chunks(bytes).zip(expected.chunks(bytes))
}

fn number(element: Element, bytes: &[u8]) -> f64 {
    element.decode(Literal(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))))
}

fn numbers(element: Element, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks(element.bytes()).map(move |bytes| number(element, bytes))
}

/// The first value of a run that is too far off, and the expected one.
fn mismatch(element: Element, (found, expected): (&[u8], &[u8]), tolerance: f64) -> Option<(f64, f64)> {
    if found == expected {
        return None;
    }
    let yardstick = Yardstick::new(numbers(element, expected));
    let differing = in_step(found, expected, element.bytes()).filter(|(found, expected)| found != expected);
    differing.map(|(found, expected)| (number(element, found), number(element, expected))).find(|&(value, wanted)| {
        // Integers whose bits differ are unequal, even where an f64 cannot tell.
        let must_be_equal = element.is_integer() && tolerance == 0.0;
        must_be_equal || yardstick.error(value, wanted) > tolerance
    })
}

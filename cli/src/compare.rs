//! Compares a result with the interpreter's.

use std::fmt;
use warploom_types::{Element, HostTensor, Yardstick};

/// Sums in another order, and the hardware's approximate functions.
const F32_TOLERANCE: f64 = 1e-4;
/// A value that is rounded to 16 bits on the way may round the other way, and fp8 products add up with 13 bits.
const MIXED_TOLERANCE: f64 = 1.0 / 256.0;

/// Errors are measured by the [`Yardstick`] of the whole expected tensor.
pub struct Comparison {
    tolerance: f64,
    largest_error: f64,
    mismatches: usize,
    /// The index, the value and the expected value of the element with the largest error.
    worst: (Vec<usize>, f64, f64),
    nans_in_both: usize,
}

/// One step of the output's type, but no less than the arithmetic on the way allows.
pub fn default_tolerance(output: Element, has_narrow_floats: bool) -> f64 {
    let step = match output {
        Element::F32 | Element::F16 => 0.0,
        Element::Bf16 => 1.0 / 128.0,
        Element::E4m3 => 1.0 / 8.0,
        Element::E5m2 => 1.0 / 4.0,
        _ => return 0.0,
    };
    f64::max(step, if has_narrow_floats { MIXED_TOLERANCE } else { F32_TOLERANCE })
}

impl Comparison {
    pub fn new(found: &HostTensor, expected: &HostTensor, tolerance: f64) -> Self {
        let (element, wanted) = (expected.element(), expected.to_f64());
        let yardstick = Yardstick::new(wanted.iter().copied());
        let mut all = Self { tolerance, largest_error: 0.0, mismatches: 0, worst: Default::default(), nans_in_both: 0 };
        for (index, &wanted) in wanted.iter().enumerate() {
            let value = element.decode(found.get(index));
            all.nans_in_both += usize::from(value.is_nan() && wanted.is_nan());
            // An f64 cannot tell all i64s apart.
            let differs = element == Element::I64 && found.get(index) != expected.get(index);
            let error = yardstick.error(value, wanted).max(if differs { f64::MIN_POSITIVE } else { 0.0 });
            all.mismatches += usize::from(error > tolerance);
            if error > all.largest_error {
                (all.largest_error, all.worst) = (error, (coordinates(index, expected.shape()), value, wanted));
            }
        }
        all
    }

    pub fn agrees(&self) -> bool {
        self.mismatches == 0
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tolerance, largest_error, mismatches, worst: (index, value, wanted), nans_in_both } = self;
        write!(f, "error {largest_error:.1e} against the interpreter, tolerance {tolerance:.1e}: ")?;
        match mismatches {
            0 => write!(f, "ok")?,
            _ => write!(f, "MISMATCH in {mismatches} elements; {index:?} is {value}, not {wanted}")?,
        }
        if *nans_in_both > 0 {
            write!(f, " ({nans_in_both} elements are NaN in both)")?;
        }
        Ok(())
    }
}

fn coordinates(index: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| index / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(found: [f64; 4], expected: [f64; 4]) -> String {
        let [found, expected] =
            [found, expected].map(|values| HostTensor::from_f64(Element::F32, &[2, 2], &values).unwrap());
        Comparison::new(&found, &expected, 0.01).to_string()
    }

    #[test]
    fn errors_are_relative_to_the_element_and_its_neighbours() {
        assert!(compare([0.005, 0.0, 0.0, 2.0], [0.0, 0.0, 0.0, 2.0]).starts_with("error 5.0e-3"));
        assert!(compare([0.0, 0.0, 0.5, 2.0], [0.0, 0.0, 0.0, 2.0]).ends_with("in 1 elements; [1, 0] is 0.5, not 0"));
    }

    #[test]
    fn nans_and_infinities_must_be_on_both_sides() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        assert!(
            compare([nan, infinity, 1.0, 1.0], [nan, infinity, 1.0, 1.0]).ends_with("ok (1 elements are NaN in both)")
        );
        assert!(compare([nan, 1.0, infinity, 1.0], [1.0, nan, 1.0, infinity]).contains("MISMATCH in 4 elements"));
    }
}

//! How far a computed number lies from the expected one.

/// Measures an error against the sum of the expected value's magnitude and the root mean square of its neighbours. So a
/// value that cancels to nearly zero is not held to a stricter standard.
#[derive(Clone, Copy)]
pub struct Yardstick {
    typical: f64,
}

impl Yardstick {
    /// Only the finite ones of the expected `neighbours` count.
    pub fn new(neighbours: impl Iterator<Item = f64>) -> Self {
        let finite = neighbours.filter(|value| value.is_finite());
        let (squares, count) =
            finite.fold((0.0, 0.0), |(squares, count), value| (squares + value * value, count + 1.0));
        Self { typical: f64::sqrt(squares / f64::max(count, 1.0)) }
    }

    /// 0 for equal numbers and for two NaNs, and infinite for any other pair that is not finite.
    pub fn error(self, value: f64, expected: f64) -> f64 {
        if value == expected || value.is_nan() && expected.is_nan() {
            return 0.0;
        }
        let error = (value - expected).abs() / (expected.abs() + self.typical);
        if error.is_nan() { f64::INFINITY } else { error }
    }
}
